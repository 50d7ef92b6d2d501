"""Columns stored as float32 give what the decimals that they stand for give."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from designs import columns

import noisefit as nf
from noisefit.formula.precision import as_decimals

DOSES = np.tile([0.1, 0.2, 0.3, 0.7], 6)
Y = np.random.default_rng(4).normal(size=len(DOSES))


def test_decimals_are_the_shortest():
    random = np.random.default_rng(0)
    values = (random.normal(size=5000) * 10.0 ** random.integers(-9, 6, 5000)).astype(np.float32)
    np.testing.assert_array_equal(as_decimals(values), values.astype(str).astype(float))


@pytest.mark.parametrize(
    "term",
    [
        "I(dose > 0.2)",
        "I(0.7 <= dose)",
        "I(dose == 0.3)",
        "I(dose == '0.3')",
        "I(dose * 10 > 2)",
        "I(dose - 0.2 > 0)",
        "I(dose > limit)",
        "I(dose %in% c(0.1, 0.3))",
        "I(dose %% 0.2)",
        "sqrt(dose - 0.1)",
        "C(dose, ref=0.2)",
        "C(dose * 10)",
    ],
)
def test_decimal_constants_and_levels(term):
    single, double = (
        columns(f"y ~ {term}", {"y": Y, "dose": DOSES.astype(dtype), "limit": 0.2})
        for dtype in (np.float32, np.float64)
    )
    assert list(single) == list(double)
    np.testing.assert_allclose(list(single.values()), list(double.values()), atol=1e-7)


def test_the_edge_of_a_domain_is_the_same():
    with pytest.raises(nf.DataError, match=r"holds 0\.1\. "):
        nf.fit("y ~ log(dose - 0.1)", {"y": Y, "dose": DOSES.astype(np.float32)})


def test_levels_match_across_precisions():
    forms = DOSES, DOSES.astype(np.float32), DOSES.astype(np.float32).astype(float)
    means = Y.reshape(-1, 4).mean(axis=0)
    for fitted_to in forms:
        fit = nf.fit("y ~ C(dose)", {"y": Y, "dose": fitted_to})
        for new in forms:
            np.testing.assert_allclose(fit.predict({"dose": new[:4]}), means)


@pytest.fixture(scope="module")
def shares():
    return np.random.default_rng(5).dirichlet([400, 300, 200], len(Y)).astype(np.float32)


@pytest.mark.parametrize(
    "stored",
    [
        lambda column: column,
        lambda column: pd.array(column, "Float32"),
        lambda column: np.ma.masked_array(column, np.arange(len(column)) == 0),
        lambda column: column.astype(">f4"),
        lambda column: pl.Series([None, *column[1:]], dtype=pl.Float32),
    ],
)
def test_shares_that_sum_to_one_are_aliased(shares, stored):
    data = {"y": Y, **{name: stored(column) for name, column in zip("abc", shares.T, strict=True)}}
    assert list(nf.fit("y ~ a + b + c", data).aliased) == ["c"]


def test_shares_are_aliased_in_a_matrix(shares):
    masked = np.ma.masked_array(shares, shares == shares[0, 0])
    for X in shares, masked, shares.astype(">f4"), list(shares), pd.DataFrame(shares):
        assert len(nf.fit_arrays(X, Y).aliased) == 1


def test_shares_are_aliased_after_centring_and_in_a_scale_formula(shares):
    data = {"y": Y, **dict(zip("abc", shares.T, strict=True))}
    assert list(nf.fit("y ~ scale(a) + center(b) + I(c - 0.2)", data).aliased) == ["I(c - 0.2)"]
    with_all, with_two = (nf.fit("y ~ 1", data, scale=scale) for scale in ("~ a + b + c", "~ a + b"))
    assert dict(with_all.scale_coef) == pytest.approx(dict(with_two.scale_coef))


def test_whole_numbers_carry_no_rounding():
    years = np.arange(1990, 2021)
    y = np.random.default_rng(6).normal(size=len(years))
    single, double = (
        nf.fit("y ~ poly(year, 3, raw=True)", {"y": y, "year": years.astype(dtype)})
        for dtype in (np.float32, np.float64)
    )
    assert not single.aliased
    np.testing.assert_allclose(single.coef, double.coef, rtol=1e-9)
    assert not nf.fit_arrays(np.float32([years + 8e6, years**2]).T, y).aliased


def test_a_stream_that_only_starts_with_whole_numbers_is_rounded(shares):
    percent = np.vstack([[[20, 30, 50], [10, 10, 80]], 100 * shares[2:]]).astype(np.float32)
    frame = pd.DataFrame(percent, columns=list("abc")).assign(y=Y)
    assert list(nf.fit("y ~ a + b + c", iter([frame[:2], frame[2:]])).aliased) == ["c"]
