"""Quantile fits with thin levels, with counts in clusters, and with factors of many levels."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.optimize import linprog

import noisefit as nf
from noisefit.solvers.quantile import search


def undefined(fit):
    return [term for term, se in fit.se.items() if np.isnan(se)]


def covers_zero(fit, term):
    lower, upper = fit.table().filter(term=term).select("lower", "upper").row(0)
    return lower < 0 < upper


def levels(random, sizes, spread=1.0):
    """The last level has the spread."""
    g = np.repeat(list("abc"), sizes)
    y = random.laplace(size=len(g)) * np.where(g == "c", spread, 1.0)
    return {"y": y, "g": g, "x": random.normal(size=len(g))}


@pytest.mark.parametrize("cov", ["HC0", "nid"])
@pytest.mark.parametrize("tau", [0.1, 0.9])
def test_a_level_too_thin_for_its_quantile_has_no_error(tau, cov):
    for seed in range(25):
        fit = nf.fit(
            "y ~ g + x", levels(np.random.default_rng(seed), [60, 60, 5]), noise=nf.Quantile(tau), cov=cov
        )
        assert undefined(fit) == ["g[T.c]"]
        assert "needs 10 rows" in fit.notes[-1]


def test_only_what_depends_on_a_thin_level_is_undefined():
    random = np.random.default_rng(0)
    fit = nf.fit("y ~ g + x", levels(random, [9, 60, 10]), noise="quantile(0.9)")
    assert undefined(fit) == ["Intercept", "g[T.b]", "g[T.c]"]
    errors = fit.predict_interval({"g": list("abc"), "x": [0, 0, 0]}, kind="confidence")["se"]
    assert errors.is_nan().to_list() == [True, False, False]


def test_a_row_of_high_leverage_is_no_thin_level():
    random = np.random.default_rng(0)
    x = np.append(random.normal(size=99), 60.0)
    assert not undefined(nf.fit_arrays(x, x + random.normal(size=100), noise="quantile(0.9)"))


def test_intervals_cover_on_a_level_with_a_larger_spread():
    random = np.random.default_rng(0)
    fits = (nf.fit("y ~ g + x", levels(random, [100, 100, 31], 10), noise="laplace") for _ in range(400))
    assert 0.92 < np.mean([covers_zero(fit, "g[T.c]") for fit in fits]) < 0.99


def test_the_error_of_a_level_follows_its_own_spread():
    data = levels(np.random.default_rng(0), [20_000, 20_000, 2000], 1e6)
    # The median of m Laplace rows has a standard error of their scale over the root of m.
    assert nf.fit("y ~ g", data, noise="laplace").se["g[T.c]"] == pytest.approx(1e6 / 2000**0.5, rel=0.25)


def counted(random, size=60):
    x, y = random.normal(size=(2, size))
    return {"x": x, "y": y, "n": random.integers(1, 30, size), "g": np.arange(size) // 2}


def test_intervals_cover_with_counts_in_clusters():
    random = np.random.default_rng(0)
    fits = (
        nf.fit("y ~ x", counted(random), noise="laplace", counts="n", cov="cluster(g)") for _ in range(300)
    )
    assert np.mean([covers_zero(fit, "x") for fit in fits]) > 0.92


def test_counts_in_clusters_equal_repeated_rows():
    data = counted(np.random.default_rng(0))
    repeated = {name: column.repeat(data["n"]) for name, column in data.items()}
    options = {"noise": "quantile(0.3)", "cov": "cluster(g)"}
    np.testing.assert_allclose(
        nf.fit("y ~ x", data, counts="n", **options).se, nf.fit("y ~ x", repeated, **options).se
    )


def test_a_coefficient_of_one_cluster_has_no_clustered_error():
    data = levels(np.random.default_rng(0), [100, 100, 20]) | {"k": np.arange(220) // 20}
    fit = nf.fit("y ~ g + x", data, noise="laplace", cov="cluster(k)")
    assert undefined(fit) == ["g[T.c]"]
    assert "single cluster" in fit.notes[-1]


@pytest.mark.parametrize("by_passes", [False, True])
@pytest.mark.parametrize(("tau", "tied"), [(0.5, False), (0.85, False), (0.4, True)])
def test_a_wide_factor_reaches_the_optimum(tau, tied, by_passes, monkeypatch):
    if by_passes:
        monkeypatch.setattr(search, "sample_size", lambda rows, width: 8 * width)
        monkeypatch.setattr(search, "_HELD_ROWS_PER_LEVEL", 0)
    random, size = np.random.default_rng(0), 8000
    g, h = (250 * random.random(size) ** 2).astype(int), random.integers(4, size=size)
    x, w = random.integers(3, size=size) if tied else random.normal(size=size), random.uniform(0.5, 2, size)
    y = x + g % 7 + h + random.standard_t(3, size) * (1 + g % 3)
    data = {"y": np.round(y) if tied else y, "x": x, "g": g, "h": h, "w": w}
    fit = nf.fit("y ~ C(h) + x + C(g)", data, noise=nf.Quantile(tau), weights="w")
    dummies = [sparse.csr_array((np.ones(size), (np.arange(size), codes))) for codes in (g, h)]
    terms = sparse.hstack([*dummies, x[:, None]])
    bounds = np.column_stack([(tau - 1) * w, tau * w])
    dual = linprog(-data["y"], A_eq=terms.T, b_eq=np.zeros(terms.shape[1]), bounds=bounds, method="highs-ipm")
    residuals = data["y"] - fit.predict(data)
    assert w @ (residuals * (tau - (residuals < 0))) == pytest.approx(-dual.fun, rel=1e-10)


def test_the_errors_of_a_wide_factor_approach_their_theoretical_values():
    random = np.random.default_rng(0)
    g, x = np.arange(300).repeat(101), random.normal(size=30_300)
    errors = np.asarray(
        nf.fit("y ~ 0 + x + C(g)", {"y": random.normal(size=len(g)), "x": x, "g": g}, noise="laplace").se
    )
    of_one_row = 0.5 / stats.norm.pdf(0)
    assert errors[0] == pytest.approx(of_one_row / len(g) ** 0.5, rel=0.1)
    assert np.median(errors[1:]) == pytest.approx(of_one_row / 101**0.5, rel=0.1)


def test_the_error_of_a_slope_that_one_row_decides_is_of_its_noise():
    random = np.random.default_rng(0)
    x = np.append(random.normal(size=199), 1e4)
    # The fit passes through the far row, so the slope's error is that row's noise over 10,000.
    assert 0.5e-4 < nf.fit_arrays(x, random.normal(size=200), noise="laplace").se["x0"] < 3e-4


def test_errors_stay_in_proportion_with_barely_more_rows_than_coefficients():
    random = np.random.default_rng(0)
    for _ in range(40):
        fit = nf.fit_arrays(random.normal(size=(6, 3)), random.normal(size=6), noise="laplace")
        assert 0 < max(fit.se.values()) < 100
