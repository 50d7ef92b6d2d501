"""Inputs that trip other regression tools, and bad input."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import noisefit as nf

i = np.arange(1.0, 9)
e = 0.1 * np.array([1, -1, -1, 1, 1, -1, -1, 1])
y0 = 1 + 2 * i + e
z = np.array([0, 1, 0, 1, 1, 0, 1, 0])
DATA = {"y": y0, "x": i, "z": z, "g": list("aabbccab")}


def test_units():
    assert nf.fit("y ~ x + z", {"y": y0 + 5 * z, "x": 1e6 * i, "z": z}).coef["z"] == pytest.approx(
        5, rel=1e-13
    )


def test_offsets():
    assert nf.fit("y ~ x", {"y": y0, "x": 1.7e9 + 60 * i}).coef["x"] == pytest.approx(1 / 30, rel=1e-13)


def test_integers_do_not_overflow():
    fit = nf.fit("y ~ I(x**2)", {"y": 1 + i**2 + e, "x": (10_000 * i).astype(np.int32)})
    assert fit.coef["I(x**2)"] == pytest.approx(np.polyfit(i**2, 1 + i**2 + e, 1)[0] * 1e-8, rel=1e-12)


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
def test_dates_are_days(make):
    days = [datetime.date(2024, 2, 25) + datetime.timedelta(day) for day in range(8)]
    fit = nf.fit("y ~ day", make({"y": y0, "day": days}))
    assert fit.coef["day"] == pytest.approx(2)
    assert fit.predict(make({"day": days[:1]})) == pytest.approx(3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_multiple_is_aliased_and_named(dtype):
    x = (i / 7).astype(dtype)
    fit = nf.fit("y ~ x + w", {"y": y0, "x": x, "w": 3 * x})
    assert (fit.aliased, list(fit.coef)) == (("w",), ["Intercept", "x"])
    assert "'w'" in str(fit)
    assert fit.predict({"x": x[:1], "w": 3 * x[:1]}) == pytest.approx(3)
    with pytest.raises(nf.FormulaError, match="'w' is aliased"):
        fit.test("w = x")
    assert fit.test("x = 0").p_value == pytest.approx(fit.p_value["x"])
    with pytest.raises(nf.DataError, match="aliased"):
        fit.predict({"x": [1.0], "w": [1.0]})


def test_zero_weights_count_nowhere():
    fit = nf.fit("y ~ x", {**DATA, "w": [1] * 6 + [0, 0]}, weights="w")
    assert (fit.nobs, fit.n_dropped) == (6, 0)
    assert (fit.se["x"], fit.loglik) == pytest.approx((0.02914, 5.3306), rel=2e-4)


def test_a_row_of_full_leverage_is_named():
    data = pd.DataFrame({**DATA, "last": i == 8})
    forward, backward = (nf.fit("y ~ x + last", rows, cov="HC3") for rows in (data, data[::-1]))
    assert "row 8" in forward.notes[0]
    assert np.isnan(forward.se["last[T.True]"])
    np.testing.assert_allclose(np.asarray(forward.se), np.asarray(backward.se))
    assert forward.se["x"] == pytest.approx(smf.ols("y ~ x", data[:7]).fit(cov_type="HC3").bse["x"])


@pytest.mark.parametrize("noise", ["gaussian", "logistic"])
def test_a_sandwich_without_evidence_is_undefined(noise):
    random = np.random.default_rng(0)
    data = {"y": random.normal(size=300), "t": np.arange(300) % 2 == 0, "g": ["rare", *"ab" * 149, "a"]}
    by_treatment = nf.fit("y ~ t", data, cov="cluster(t)", noise=noise)
    assert np.isnan([*by_treatment.se.values(), by_treatment.test("t[T.True]").p_value]).all()
    assert "NaN" in by_treatment.notes[0]
    alone = nf.fit("y ~ 0 + g", data, cov="HC0", noise=noise)
    assert np.isnan(alone.table()["p_value"].to_numpy()).tolist() == [False, False, True]
    assert "row 1 (position 0)" in alone.notes[0]


def test_prediction_matches_columns_by_name_and_keeps_rows():
    fit = nf.fit("y ~ x + z", {**DATA, "y": y0 + 5 * z})
    np.testing.assert_allclose(fit.predict({"z": [1, 1, 0], "x": [1, np.nan, 3]}), [8, np.nan, 7])
    assert fit.predict({"x": [], "z": []}).shape == (0,)
    with pytest.raises(nf.DataError, match="'z'"):
        fit.predict({"x": [1]})


def test_one_row_of_a_frame_and_flags_as_digits():
    data = pd.DataFrame({**DATA, "z": z > 0})
    fit = nf.fit("y ~ x + z + g", data)
    assert fit.predict(data.iloc[1]) == fit.predict({"x": 2, "z": 1, "g": "a"}) == fit.predict(data[1:2])


def test_an_unseen_level_is_named():
    with pytest.raises(nf.DataError, match=r"row 2 .*'d'"):
        nf.fit("y ~ g", DATA).predict({"g": ["a", "d"]})


def test_light_tails_end_at_the_gaussian_fit():
    fit, gaussian = nf.fit("y ~ x", DATA, noise="student_t"), nf.fit("y ~ x", DATA)
    assert (fit.at_boundary, fit.shape["df"]) == (("df",), np.inf)
    assert (fit.loglik, fit.coef["x"]) == pytest.approx((gaussian.loglik, 2))


def test_an_unbounded_likelihood_is_an_error():
    with pytest.raises(nf.FitError, match="unbounded"):
        nf.fit("y ~ x", {"x": i, "y": [3, 5, 7, 9, 11, 13, 20, 10]}, noise="student_t")


def test_a_fit_through_every_row_has_scale_zero():
    fit = nf.fit("y ~ x", {"x": i, "y": 1 + 2 * i})
    assert (fit.scale, fit.sigma, fit.r2, fit.se["x"]) == (0, 0, 1, 0)
    assert "every row" in str(fit)
    assert fit.predict_interval({"x": [10]}).row(0) == pytest.approx((21, 0, 21, 21))


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"x": [1, 2, "?", 4, 5, 6, 7, 8]}, {}, r"'x' holds '\?' in row 3"),
        ({"y": list("abcdefgh")}, {}, "'y' holds 'a' in row 1"),
        ({"x": np.where(i == 4, np.inf, i)}, {}, "'x' holds an infinity.* row 4"),
        ({"x": np.where(i == 5, -1, i)}, {}, r"log\(x\).* row 5 .*'x' holds -1"),
        ({"w": 3 - i}, {"weights": "w"}, "'w' holds -1 in row 4.*negative"),
        ({"w": np.where(i == 2, np.inf, i)}, {"weights": "w"}, "'w' holds an infinity"),
        ({"w": i / 2}, {"counts": "w"}, "'w' holds 0.5 in row 1.*whole"),
        ({"w": 0 * i}, {"weights": "w"}, "No row is left"),
        ({"x": i * np.nan}, {}, "No row is left"),
        ({name: [] for name in DATA}, {}, "no rows"),
        ({"x": np.where(i > 2, np.nan, i)}, {}, "No residual degrees of freedom"),
        ({"g": ["a"] * 8}, {"cov": "cluster(g)"}, "single cluster"),
        ({}, {"cov": "cluster(gg)"}, "Did you mean 'g'"),
        ({}, {"wieghts": "x"}, "Did you mean 'weights'"),
        ({}, {"cov": "HC4"}, "Choose from"),
        ({}, {"noise": "gausian"}, "Did you mean 'gaussian'"),
        ({}, {"noise": "student_t", "cov": "HC3"}, "no meaning"),
        ({}, {"noise": "skew_normal(inf)"}, "must be finite"),
        ({}, {"scale": -1}, "above 0"),
        ({}, {"scale": "~ y"}, "response"),
        ({}, {"weights": i}, "name a column"),
        ({}, {"censor": (5, 1)}, "below the upper"),
        ({}, {"censor": ("x", 4)}, "row 4"),
        ({}, {"censor": (100, None)}, "Every row is censored"),
    ],
)
def test_bad_input_names_the_cause(changes, options, cause):
    with pytest.raises(nf.NoisefitError, match=cause):
        nf.fit("y ~ log(x)", {**DATA, **changes}, **options)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        (np.ones((7, 2)), y0, "7 rows, but y has 8"),
        (np.ones((8, 2, 2)), y0, "shape"),
        (i, np.ones((8, 2)), "shape"),
        (np.c_[i, np.where(i == 3, -np.inf, z)], y0, "'x1' holds an infinity.* row 3"),
        (np.array([list("ab")] * 8), y0, "real numbers"),
        (i * 1j, y0, "real numbers"),
        (pd.DataFrame({"a": i}), pd.Series(y0)[::-1], "different indexes"),
    ],
)
def test_bad_arrays_name_the_cause(X, y, cause):
    with pytest.raises(nf.DataError, match=cause):
        nf.fit_arrays(X, y)


@pytest.fixture(scope="module")
def large():
    random = np.random.default_rng(0)
    X = random.normal(size=(400_000, 20))
    return X, X.sum(axis=1) + random.normal(size=len(X))


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_late_fault_in_large_data_is_found(large, fault):
    X, y = large[0][:, :3].copy(), large[1]
    X[-5, 2] = fault
    for fit in (
        lambda: nf.fit_arrays(X, y),
        lambda: nf.fit("y ~ .", pd.DataFrame(X).add_prefix("x").assign(y=y)),
    ):
        if np.isinf(fault):
            with pytest.raises(nf.DataError, match=r"'x2' .* row 399996"):
                fit()
        else:
            assert (fit().nobs, fit().n_dropped) == (len(y) - 1, 1)


def test_gaps_in_large_data_to_predict(large):
    X, y = large[0][:, :3].copy(), large[1]
    fit = nf.fit_arrays(X, y)
    X[-5, 2] = np.nan
    np.testing.assert_allclose(fit.predict(X), np.c_[np.ones(len(X)), X] @ np.asarray(fit.coef), atol=1e-12)
    assert fit.predict_interval(X)["upper"].is_nan().arg_true().to_list() == [len(X) - 5]
    X[7, 0] = np.inf
    with pytest.raises(nf.DataError, match=r"'x0' .* row 8"):
        fit.predict(X)


def test_the_design_matrix_is_never_copied(large):
    X, y = large
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, g=np.arange(len(y)) % 50)
    for fit in lambda: nf.fit_arrays(X, y, cov="HC3"), lambda: nf.fit("y ~ . - g + C(g)", table):
        fit()
        tracemalloc.start()
        fit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < X.nbytes / 8


def saved(tmp_path, labels, last=""):
    rows = "".join(f"{label},{x},{y}\n" for label, x, y in zip(labels, i, y0, strict=True))
    (tmp_path / "data.csv").write_text(f"g,x,y\n{rows}{last}", encoding="utf-8")
    return tmp_path / "data.csv"


@pytest.mark.parametrize("variant", ["SÜD", "Sü d", "Süd.", "\uff33üd"])
def test_levels_that_look_alike_are_not_silently_split(tmp_path, variant):
    labels = ["Süd", "Nord"] * 3 + ["Süd", variant]
    with pytest.raises(nf.DataError, match="Spell them alike"):
        nf.fit("y ~ g", saved(tmp_path, labels))
    for fit in nf.fit("y ~ C(g)", saved(tmp_path, labels)), nf.fit("y ~ g", {"y": y0, "g": labels}):
        assert len(fit.coef) == 3 and "look alike" in fit.notes[0]


def test_accents_are_one_level_however_they_are_composed(tmp_path):
    fit = nf.fit("y ~ g", saved(tmp_path, ["Süd", "Nord", "Su\u0308d", "Nord"] * 2))
    assert list(fit.coef) == ["Intercept", "g[T.Süd]"]


def test_a_row_of_totals_is_not_an_observation(tmp_path):
    with pytest.raises(nf.DataError, match=r"row 9 .* totals of 'y', 'x'"):
        nf.fit("y ~ x", saved(tmp_path, "aabbccdd", "Total,36,80\n"))
    assert nf.fit("y ~ x", saved(tmp_path, "aabbccdd", "Total,,80\n")).nobs == 8
    assert nf.fit("y ~ x", saved(tmp_path, "aabbccdd", "e,36,73\n")).nobs == 9
