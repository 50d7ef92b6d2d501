"""Wide factors, aliased columns of wide designs, and many clusters."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import noisefit as nf
from noisefit.numerics.bordered import Bordered, compact_gram
from noisefit.numerics.matrix import Coded, Dense, Matrix
from noisefit.numerics.symmetric import around, firm_inverse, invert, row_squares
from noisefit.solvers.least_squares import solve as least_squares

LEVELS = 220


def panel(rows=4000, levels=LEVELS):
    random = np.random.default_rng(3)
    g = random.permutation(np.arange(rows) % levels)
    frame = pd.DataFrame({"x": random.normal(size=rows), "z": random.normal(size=rows), "g": g})
    frame = frame.assign(c=np.sin(g), up=g // 20, w=random.uniform(0.5, 2, rows), zero=0.0, tenth=0.1)
    frame["h"] = np.where(g % 7 == 3, 0, random.integers(2, size=rows))
    frame["far"] = 1e6 + frame.x / 3 + frame.c
    frame["single"] = (frame.x / 3 + frame.c).astype(np.float32)
    frame["tiny"] = 1e-200 * frame.z
    frame["firm"], frame["year"] = random.integers(rows, size=rows), random.integers(30, size=rows)
    return frame.assign(y=frame.x + frame.c + random.standard_t(5, size=rows))


def dummies(frame):
    return np.c_[np.ones(len(frame)), frame.x, np.eye(frame.g.max() + 1)[frame.g, 1:]]


def eliminated(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch:
        patch.setattr(least_squares, "_solve_rounded", lambda *_: None)
        return nf.fit(*arguments, **options)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "terms",
    [
        "x + C(g) + c",
        "c + x + C(g)",
        "0 + x + C(g) + c + tenth",
        "x + C(g) + C(up)",
        "x + C(up) + C(g)",
        "x + zero + tenth + C(g)",
        "x + C(g) + far",
        "x + C(g) + single",
        "x + C(g) * C(h)",
        "x + C(g) + C(g):h",
    ],
)
def test_aliases_match_the_elimination_without_it(terms, weights, monkeypatch):
    frame = panel()
    expected = eliminated(monkeypatch, f"y ~ {terms}", frame, weights=weights)
    monkeypatch.delattr(least_squares, "_solve_exact")
    fit = nf.fit(f"y ~ {terms}", frame, weights=weights)
    assert fit.aliased == expected.aliased != ()
    assert_allclose(fit.coef, expected.coef, rtol=1e-10, atol=1e-11)
    assert_allclose(fit.se, expected.se, rtol=1e-10)
    assert fit.loglik == pytest.approx(expected.loglik, rel=1e-12)
    found, wanted = (each._fitted.solution.basis.aliases for each in (fit, expected))
    sizes = np.abs(wanted).max(axis=1, keepdims=True)
    assert_allclose(found / sizes, wanted / sizes, atol=1e-6)
    assert_allclose(fit.predict(frame), expected.predict(frame), atol=1e-9)


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 1e-9, 1e-13])
def test_a_nearly_aliased_column_is_kept(gap):
    frame = panel()
    frame["near"] = frame.c + gap * frame.z
    fit = nf.fit("y ~ x + C(g) + c + near", frame)
    assert fit.aliased == ("c",)
    # The subtraction leaves a well-conditioned column. The fit has 30 digits, less twice those of the gap.
    reach = 1e-9 + 1e-30 / gap**2
    X = np.c_[dummies(frame), (frame.near - frame.c) / gap]
    assert fit.coef["near"] * gap == pytest.approx(np.linalg.lstsq(X, frame.y)[0][-1], rel=reach)


def test_one_row_or_a_later_column_keeps_a_column():
    frame = panel()
    frame["odd"], frame["near"] = frame.c + 1e-9 * (frame.index == 3999), frame.c + 1e-9 * frame.z
    assert nf.fit("y ~ C(g) + odd", frame).aliased == ()
    assert nf.fit("y ~ C(g) + near + z", frame).aliased == ("z",)
    assert nf.fit("y ~ C(g) + c + tiny", frame).aliased == ("c",)


def test_a_row_that_breaks_a_dependence_is_refused():
    frame = panel()
    with pytest.raises(nf.NoisefitError, match="row 1"):
        nf.fit("y ~ x + C(g) + c", frame).predict(frame[:1].assign(c=5.0))


def test_saturated_designs_are_refused_without_the_elimination(monkeypatch):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(50, 400)), random.normal(size=50)
    assert len(nf.fit_arrays(X[:, :10] @ random.integers(-3, 4, (10, 400)), y).coef) == 11
    monkeypatch.delattr(least_squares, "_solve_exact")
    with pytest.raises(nf.DataError, match="No residual degrees of freedom: 50 rows"):
        nf.fit_arrays(X, y)
    with pytest.raises(nf.DataError, match="No residual degrees of freedom: 500 rows"):
        nf.fit("y ~ x + C(g)", panel(500, 500))


@pytest.mark.parametrize("cov", ["model", "HC1", "HC3", "firm", "year", "g", "firm, year"])
def test_a_wide_factor_agrees_with_statsmodels(cov):
    frame = panel()
    model = sm.WLS(frame.y, dummies(frame), frame.w)
    if cov.islower() and cov != "model":
        groups = frame[cov.split(", ")].to_numpy().squeeze()
        expected, cov = model.fit(cov_type="cluster", cov_kwds={"groups": groups}), f"cluster({cov})"
    else:
        expected = model.fit(cov_type=cov.replace("model", "nonrobust"))
    fit = nf.fit("y ~ x + C(g)", frame, weights="w", cov=cov)
    assert_allclose(fit.coef, expected.params, atol=1e-11)
    variances = np.diag(expected.cov_params()).copy()
    if cov == "cluster(g)":  # one cluster decides the intercept and each dummy
        variances[np.array(list(fit.se)) != "x"] = np.nan
    assert_allclose(
        np.asarray(fit.se) ** 2, np.where(variances < 0, np.nan, variances), rtol=1e-8, atol=1e-14
    )
    if cov.startswith("HC"):
        assert fit.f_test.statistic == pytest.approx(expected.fvalue, rel=1e-8)
    elif cov in ("cluster(year)", "cluster(g)"):
        assert np.isnan(fit.f_test.statistic)


def test_batches_with_their_own_levels_agree_with_the_whole():
    frame = panel().sort_values("g").astype({"g": str, "up": str, "firm": str})
    batches = [frame[first : first + 700] for first in range(0, len(frame), 700)]
    for cov in "HC1", "cluster(firm, year)":
        whole, split = (nf.fit("y ~ x + g + up + c", data, cov=cov) for data in (frame, batches))
        assert split.aliased == whole.aliased
        assert_allclose(split.se, whole.se, rtol=1e-8)


@pytest.mark.parametrize("text", [False, True])
def test_many_clusters_agree_with_statsmodels(text):
    frame = panel(150_000)
    groups = frame[["firm", "year"]].to_numpy()
    model = sm.OLS(frame.y, sm.add_constant(frame[["x", "z"]]))
    frame["firm"] = "firm " + frame.firm.astype(str) if text else frame.firm * 7919 - 10**8
    for cov, by in ("cluster(firm)", groups[:, 0]), ("cluster(firm, year)", groups):
        expected = model.fit(cov_type="cluster", cov_kwds={"groups": by})
        assert_allclose(nf.fit("y ~ x + z", frame, cov=cov).se, expected.bse, rtol=1e-10)


def test_a_wide_fit_is_saved_to_the_last_bit(tmp_path):
    frame = panel()
    fit = nf.fit("y ~ x + C(g) + c", frame, cov="HC1")
    fit.save(tmp_path / "wide.json")
    assert nf.load(tmp_path / "wide.json").predict_interval(frame).equals(fit.predict_interval(frame))


def test_bordered_matrices_agree_with_dense_ones():
    random = np.random.default_rng(0)
    size, width = 3000, LEVELS + 5
    dense = [Dense(0, None), Dense(width - 1, random.normal(size=size))]
    coded = [
        Coded(random.integers(4, size=size), np.array([-1, 1, 2, 3])),
        Coded(np.arange(size) % LEVELS, np.arange(LEVELS) + 4, random.normal(size=size)),
    ]
    x = Matrix(size, width, dense, coded, True, unit=random.uniform(1, 2, width))
    weights = random.uniform(size=size)
    gram, expected = compact_gram(x, weights), (x.table() * weights) @ x.table().T
    assert isinstance(gram, Bordered)
    assert_allclose(gram, expected, atol=1e-10)
    assert_allclose(gram.pivots(), np.linalg.cholesky(expected).diagonal() ** 2)
    inverse = np.linalg.inv(expected)
    for found in invert(gram), firm_inverse(expected, 1e-9):
        assert_allclose(found, inverse, atol=1e-13)
        assert_allclose(found.inverse(), expected, atol=1e-9)
        assert_allclose(row_squares(found), (inverse**2).sum(axis=1))
        assert_allclose(around(found, gram), inverse, atol=1e-13)
    assert_allclose(firm_inverse(inverse, 1e-9), expected, atol=1e-9)
    assert firm_inverse(expected, 1.0) is firm_inverse(-expected, 0.0) is None


def test_sums_with_different_borders_agree_with_dense_ones():
    random = np.random.default_rng(0)
    matrices = []
    for border in [0, 5], [0, 2, 7]:
        dense = np.diag(random.uniform(size=8))
        dense[border] = random.normal(size=(len(border), 8))
        dense = dense + dense.T
        matrices.append((Bordered(dense.diagonal(), np.array(border), dense[border]), dense))
    (left, dense_left), (right, dense_right) = matrices
    for total in left + right, dense_left + right, left + dense_right:
        assert_allclose(total, dense_left + dense_right)


def test_a_wide_median_fit_passes_through_the_medians():
    frame = panel(1001 * 5, 1001)
    fit = nf.fit("y ~ C(g)", frame, noise="laplace")
    assert_allclose(fit.predict(frame), frame.groupby("g").y.transform("median"), atol=1e-10)
