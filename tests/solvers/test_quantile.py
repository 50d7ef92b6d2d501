"""Laplace and quantile fits: exact optima, their errors, and several quantiles at once."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import assert_matches, cases, data_path
from scipy import stats
from scipy.optimize import linprog

import noisefit as nf
from noisefit.design import dataset
from noisefit.design.encode import Encoded
from noisefit.solvers.quantile import residuals, search


@pytest.fixture
def by_passes(monkeypatch):
    """Treat a few thousand rows as if they were too many to hold."""
    monkeypatch.setattr(dataset, "COMPILED_FROM_CELLS", 0)
    monkeypatch.setattr(search, "sample_size", lambda rows, width: 200 + 30 * width)


@pytest.fixture(params=["held", "by passes"])
def either_way(request):
    if request.param == "by passes":
        request.getfixturevalue("by_passes")


def fit(X, y, tau=0.5, **options):
    return nf.fit_arrays(X, y, noise=nf.Quantile(tau), **options)


def loss(residuals, tau, weights=1.0):
    return float(np.sum(weights * residuals * (tau - (residuals < 0))))


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def highs(A, y, tau, weights=None):
    """The coefficients, from the dual programme."""
    weights = np.ones(len(y)) if weights is None else weights
    bounds = np.column_stack([(tau - 1) * weights, tau * weights])
    options = {"presolve": False}
    solved = linprog(
        -y, A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=bounds, method="highs-ipm", options=options
    )
    assert solved.success
    return -solved.eqlin.marginals


def plain_data(size, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(size, 3))
    return X, 1 + X @ [1.0, -2.0, 0.5] + random.standard_t(3, size)


def problems(size):
    random = np.random.default_rng(size)
    X, y = plain_data(size)
    noise, uniform = random.standard_t(3, size), random.random(size)
    grid = random.integers(0, 3, (size, 3)).astype(float)
    rare = np.zeros((size, 3))
    rare[size // 2, 0] = rare[-2:, 1] = rare[5:12, 2] = 1
    three, twelve = random.integers(0, 3, size), random.integers(0, 12, size)
    close = np.c_[np.arange(size), np.arange(size) + 1e-4 * X[:, 0], grid[:, 0]]
    order, few = np.argsort(y), uniform < 0.05
    return {
        "plain": (X, y, 0.5, None),
        "high": (X, y, 0.995, None),
        "beyond the rows": (X, y, 1e-4, None),
        "sorted": (X[order], y[order], 0.3, None),
        "all discrete": (grid, np.round(grid.sum(axis=1) + 2 * noise), 0.5, None),
        "counts of events": (grid, random.poisson(1 + 0.7 * grid[:, 0]) * 1.0, 0.75, None),
        "coin tosses": (grid, (uniform < 0.5) * 1.0, 0.5, None),
        "binary": (X, (y > 1) * 1.0, 0.5, None),
        "mostly zero": (X, np.where(uniform < 0.7, 0, np.abs(y)), 0.5, None),
        "edge of the zeros": (X, np.where(uniform < 0.7, 0, np.abs(y)), 0.7, None),
        "mostly on a plane": (X, np.where(uniform < 0.6, 0.1 + X @ [0.3, 0.7, -1.1], y), 0.5, None),
        "rare dummies": (
            np.hstack([X, rare]),
            y + rare @ [50, -30, 10] + 100 * rare[:, 2] * noise,
            0.5,
            None,
        ),
        "rare and high": (np.hstack([X, rare]), y + rare @ [50, -30, 10], 0.995, None),
        "weights": (X, y, 0.25, np.exp(2 * random.normal(size=size))),
        "scales apart": (np.eye(3)[three, 1:], three + noise * np.array([1e-6, 1e-3, 1])[three], 0.4, None),
        "ties in one group": (np.c_[few, X[:, 0] * few], np.where(few, y, np.round(noise / 3)), 0.5, None),
        "leverage": (random.standard_cauchy((size, 3)), random.standard_cauchy(size), 0.9, None),
        "factor": (np.eye(12)[twelve, 1:], np.round(twelve / 3 + noise), 0.5, None),
        "nearly collinear": (close, np.round(close[:, 0] + noise / 3), 0.5, None),
        "gap at the median": (X, y + 100 * (uniform < 0.5), 0.5, None),
    }


def assert_optimal(X, y, tau, weights):
    result, A = fit(X, y, tau, weights=weights), with_ones(X)
    multipliers = 1.0 if weights is None else weights
    ours = y - A @ np.asarray(result.coef)
    best = loss(y - A @ highs(A, y, tau, weights), tau, multipliers)
    assert loss(ours, tau, multipliers) <= best * (1 + 1e-11)
    assert result.scale * len(y) == pytest.approx(loss(ours, tau, multipliers), rel=1e-11)
    on_fit = np.abs(ours) <= 1e-12 * (np.abs(A) @ np.abs(result.coef) + np.median(np.abs(y)) + result.scale)
    assert np.linalg.matrix_rank(A[on_fit]) == A.shape[1], "not a vertex"


@pytest.mark.parametrize("name", problems(150))
@pytest.mark.parametrize("size", [150, 1500])
def test_reaches_the_optimum(size, name):
    assert_optimal(*problems(size)[name])


@pytest.mark.parametrize("name", problems(150))
def test_reaches_the_optimum_by_passes(name, by_passes):
    assert_optimal(*problems(4000)[name])


@pytest.mark.parametrize("name", ["plain", "high", "sorted", "rare dummies", "weights"])
def test_large_fits_meet_the_optimality_condition(name):
    X, y, tau, weights = problems(150_000)[name]
    A = with_ones(X)
    gaps = y - A @ np.asarray(fit(X, y, tau, weights=weights).coef)
    A = A if weights is None else A * weights[:, None]
    vertex = np.argsort(np.abs(gaps))[: A.shape[1]]
    signs = tau - (gaps < 0)
    signs[vertex] = 0
    duals = np.linalg.solve(A[vertex].T, -signs @ A)
    assert np.abs(gaps[vertex]).max() < 1e-11
    assert (duals >= tau - 1 - 1e-7).all()
    assert (duals <= tau + 1e-7).all()


def test_a_wide_factor_gives_the_quantile_of_each_level():
    random = np.random.default_rng(0)
    level = random.permutation(np.arange(120).repeat(401))
    y = level % 7 + random.standard_t(3, len(level))
    result = nf.fit("y ~ C(level)", {"y": y, "level": level}, noise="quantile(0.75)")
    expected = [np.sort(y[level == each])[300] for each in range(120)]
    np.testing.assert_allclose(result.predict({"level": np.arange(120)}), expected, atol=1e-12)
    assert not result.notes


@pytest.mark.parametrize("case", cases("rq_"))
def test_matches_r(case):
    data = pd.read_csv(data_path(case))
    options, expect = case["options"], case["expect"]
    noise = "laplace" if case["noise"] == "laplace" else f"quantile({options['tau']})"
    result = nf.fit(case["formula"], data, noise=noise, weights=options.get("weights"), cov="nid")
    assert result.nobs == expect["nobs"]
    assert_matches(case, "objective", result.scale * result.nobs / (2 if noise == "laplace" else 1))
    assert any("not unique" in note for note in result.notes) != expect["unique"]
    for key, got in ("coef", result.coef), ("se_nid", result.se):
        for term, want in expect.get(key, {}).items():
            assert_matches(case, key, got[term], want)
    if "loglik" in expect:
        assert_matches(case, "loglik", result.loglik)
    for term, (low, high) in expect.get("coef_range", {}).items():
        assert low - 1e-9 <= result.coef[term] <= high + 1e-9


def test_uniqueness_agrees_with_the_range_of_minimisers():
    random, verdicts = np.random.default_rng(3), []
    for _ in range(60):
        X, y = random.integers(0, 3, (12, 2)) * 1.0, random.integers(0, 4, 12) * 1.0
        result, A = fit(X, y), with_ones(X)
        # Over (coef, positive parts, negative parts) with the best loss, how far a random mix can range.
        limits = {
            "A_eq": np.hstack([A, np.eye(12), -np.eye(12)]),
            "b_eq": y,
            "A_ub": [[0] * 3 + [0.5] * 24],
            "b_ub": [result.scale * 12 + 1e-9],
            "bounds": [(None, None)] * 3 + [(0, None)] * 24,
        }
        mix = np.append(random.normal(size=3), np.zeros(24))
        verdicts.append(-linprog(-mix, **limits).fun - linprog(mix, **limits).fun > 1e-5)
        assert any("not unique" in note for note in result.notes) == verdicts[-1]
    assert 10 < sum(verdicts) < 50


@pytest.mark.parametrize(("middle", "unique"), [([1, 2], False), ([2, 2], True)])
def test_uniqueness_of_a_tied_median(middle, unique, either_way):
    y = np.concatenate([np.full(1000, 1.0), middle, np.full(1000, 2.0)])
    result = nf.fit("y ~ 1", {"y": y}, noise="laplace")
    assert result.coef["Intercept"] in middle
    assert any("not unique" in note for note in result.notes) != unique


def assert_same(one, other, rtol=1e-9):
    np.testing.assert_allclose(one.coef, other.coef, rtol=rtol)
    np.testing.assert_allclose(one.se, other.se, rtol=rtol)
    np.testing.assert_allclose(
        [one.loglik, one.scale, one.scale_se], [other.loglik, other.scale, other.scale_se], rtol=rtol
    )


@pytest.mark.parametrize("cov", ["HC0", "HC1", "nid", "hac(3)"])
def test_counts_equal_repeated_rows(cov, either_way):
    X, y = plain_data(2000)
    counts = np.random.default_rng(1).integers(0, 4, len(y))
    assert_same(
        fit(X, y, 0.3, counts=counts, cov=cov), fit(X.repeat(counts, 0), y.repeat(counts), 0.3, cov=cov)
    )


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "w_unit"), [(1e-150, 1, 1), (1e150, 1e150, 1e-100), (1, 1e-150, 1e100)]
)
def test_units_do_not_matter(x_unit, y_unit, w_unit, either_way):
    X, y = plain_data(2000)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    base, scaled = fit(X, y, 0.8, weights=weights), fit(X * x_unit, y * y_unit, 0.8, weights=weights * w_unit)
    units = y_unit / np.array([1, x_unit, x_unit, x_unit])
    np.testing.assert_allclose(np.asarray(scaled.coef) / units, base.coef, rtol=1e-9)
    np.testing.assert_allclose(np.asarray(scaled.se) / units, base.se, rtol=1e-9)
    assert scaled.scale_se / (y_unit * w_unit) == pytest.approx(base.scale_se)
    assert scaled.loglik == pytest.approx(base.loglik - len(y) * np.log(y_unit))


def test_order_sign_and_shifts_do_not_matter(either_way):
    X, y = plain_data(2000)
    base, order = fit(X, y, 0.2), np.argsort(X[:, 0])
    assert_same(fit(X[order], y[order], 0.2), base)
    mirrored, shifted = fit(X, -y, 0.8), fit(X + 1e6, y + 1e7, 0.2)
    np.testing.assert_allclose(-np.asarray(mirrored.coef), base.coef, rtol=1e-9)
    np.testing.assert_allclose(mirrored.se, base.se, rtol=1e-9)
    np.testing.assert_allclose(np.asarray(shifted.coef)[1:], np.asarray(base.coef)[1:], rtol=1e-6)
    np.testing.assert_allclose(np.asarray(shifted.se)[1:], np.asarray(base.se)[1:], rtol=1e-5)


def test_a_wild_value_moves_nothing(either_way):
    X, y = plain_data(2000)
    wild = np.where(y == y.max(), 1e18, y)
    np.testing.assert_allclose(fit(X, wild).coef, fit(X, y).coef, rtol=1e-10)
    np.testing.assert_allclose(fit(X, wild).se, fit(X, y).se, rtol=1e-9)


@pytest.mark.parametrize("kept_values", [1 << 19, 4])
def test_passes_give_the_fit_of_held_rows(kept_values, request, monkeypatch):
    X, y = plain_data(6000)
    X[::7, 1] = np.nan
    weights = np.random.default_rng(2).uniform(0.2, 3, len(y))
    held = [fit(X, y, 0.9), fit(X, y, 0.4, weights=weights, intercept=False)]
    request.getfixturevalue("by_passes")
    monkeypatch.setattr(residuals, "_MAX_VALUES", kept_values)
    data = pl.DataFrame(X, schema=["a", "b", "c"]).with_columns(y=y, w=weights)
    assert_same(nf.fit("y ~ a + b + c", data.iter_slices(700), noise="quantile(0.9)"), held[0])
    assert_same(
        nf.fit("y ~ 0 + a + b + c", data.iter_slices(700), noise="quantile(0.4)", weights="w"), held[1]
    )


@pytest.mark.parametrize(("name", "most"), [("plain", 7), ("mostly zero", 8)])
def test_passes_are_few_and_memory_is_bounded(name, most, monkeypatch):
    X, y, tau, _ = problems(4000)[name]
    X, y = np.tile(X, (500, 1)), np.tile(y, 500) * np.random.default_rng(0).uniform(0.5, 2, 2_000_000)
    fit(X[:100_000], y[:100_000], tau)
    passes, fold = [], Encoded.fold
    monkeypatch.setattr(Encoded, "fold", lambda *given, **more: passes.append(1) or fold(*given, **more))
    monkeypatch.setattr("noisefit.numerics.threads.thread_count", lambda: 1)
    tracemalloc.start()
    try:
        fit(X, y, tau)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(passes) <= most
    assert peak < y.nbytes


def test_offset_no_intercept_and_known_scale(either_way):
    X, y = plain_data(2000)
    data = {"a": X[:, 0], "b": X[:, 1], "o": X[:, 2], "y": y}
    result = nf.fit("y ~ 0 + a + b + offset(o)", data, noise="laplace", scale=2.0)
    coef = highs(X[:, :2], y - X[:, 2], 0.5)
    np.testing.assert_allclose(result.coef, coef, rtol=1e-9)
    assert result.loglik == pytest.approx(stats.laplace.logpdf(y, X @ [*coef, 1], 2).sum())
    assert (result.scale, result.scale_se) == (2.0, None)
    np.testing.assert_allclose(result.se, nf.fit("y ~ 0 + a + b + offset(o)", data, noise="laplace").se)
    assert nf.fit("y ~ 0", data, noise="laplace").scale == pytest.approx(np.abs(y).mean())


def test_weighted_likelihood_is_scipys():
    X, y = plain_data(300)
    weights = np.random.default_rng(1).uniform(0.1, 9, len(y))
    result = fit(X, y, 0.2, weights=weights)
    scales = result.scale / weights / np.sqrt(0.2 * 0.8)
    expected = stats.laplace_asymmetric.logpdf(y, np.sqrt(0.2 / 0.8), result.predict(X), scales).sum()
    assert result.loglik == pytest.approx(expected)
    assert result.loglik_at(result.coef) == pytest.approx(expected)


def test_inputs_that_trip_other_tools():
    years = {"x": 2015.0 + np.arange(1, 9), "y": [3, 5, 7, 9, 11, 13, 15, 60]}
    assert nf.fit("y ~ x", years, noise="laplace").coef["x"] == pytest.approx(2, rel=1e-12)
    heavy = {"y": [1, 2, 3, 4, 50], "w": [1, 1, 1, 1, 10]}
    assert nf.fit("y ~ 1", heavy, noise="laplace", weights="w").coef["Intercept"] == 50
    noise = np.random.default_rng(0).laplace(0, 100, 4000)
    bounds = nf.fit("y ~ 1", {"y": noise[:2000]}, noise="laplace").predict_interval({"y": [0]})
    assert 0.93 < np.mean((noise[2000:] > bounds["lower"][0]) & (noise[2000:] < bounds["upper"][0])) < 0.97


def test_a_fit_through_every_row_has_scale_zero():
    result = nf.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}, noise="laplace")
    assert (result.scale, result.coef["x"], result.se["x"]) == (0, pytest.approx(2), 0)
    assert "every row" in result.notes[0]


def test_undefined_errors_are_nan_with_a_note(either_way):
    X, y, tau, _ = problems(3000)["mostly zero"]
    tied = fit(X, y, tau)
    assert np.isnan(tied.se).all()
    assert "no density" in tied.notes[0]
    assert tied.scale_se > 0
    with pytest.raises(nf.FitError, match="undefined"):
        tied.profile_interval("x0")
    rare = fit(*problems(3000)["rare dummies"][:3])
    assert [term for term, se in rare.se.items() if np.isnan(se)] == ["x3"]
    assert "too few rows" in rare.notes[-1]


@pytest.mark.parametrize(
    ("option", "word"), [({"scale": "~ x0"}, "scale formula"), ({"censor": (0, None)}, "censor")]
)
def test_what_is_no_linear_programme_is_refused(option, word):
    with pytest.raises(nf.NoisefitError, match=f"laplace.*{word}"):
        nf.fit_arrays(*plain_data(50), noise="laplace", **option)


def test_errors_approach_their_theoretical_values():
    random, size, tau = np.random.default_rng(0), 200_000, 0.8
    x = random.uniform(1, 4, size)
    y = x * random.normal(size=size)
    A, density = with_ones(x), stats.norm.pdf(stats.norm.ppf(tau)) / x
    bread = np.linalg.inv((A.T * density) @ A)
    expected = np.sqrt(np.diag(tau * (1 - tau) * bread @ A.T @ A @ bread))
    for cov in "HC0", "nid":
        np.testing.assert_allclose(fit(x, y, tau, cov=cov).se, expected, rtol=0.06)
    result = nf.fit_arrays(x, random.laplace(0, 3, size), noise="laplace")
    assert result.scale_se == pytest.approx(3 / np.sqrt(size), rel=0.02)


def test_a_level_whose_rows_all_tie_has_a_positive_error():
    data = {"g": ["a"] * 4 + ["b"] * 20, "y": [1.0] * 4 + list(range(20))}
    assert nf.fit("y ~ g", data, noise="laplace").se["Intercept"] > 0


def test_sandwiches_agree_where_they_must(either_way):
    X, y = plain_data(2000)
    np.testing.assert_allclose(fit(X, y, cov="hac(0)").se, fit(X, y).se)
    np.testing.assert_allclose(fit(X, y, cov="HC1").se, np.asarray(fit(X, y).se) * np.sqrt(2000 / 1996))
    np.testing.assert_allclose(fit(X, y, clusters=np.arange(2000)).se, fit(X, y, cov="HC1").se)
    copies = fit(X.repeat(4, 0), y.repeat(4), clusters=np.arange(2000).repeat(4))
    np.testing.assert_allclose(copies.se, fit(X, y).se, rtol=0.3)


@pytest.mark.parametrize("noise", [nf.Laplace(), nf.Quantile(0.9)], ids=str)
def test_intervals_cover(noise):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        X = random.normal(size=(200, 2))
        result = nf.fit_arrays(X, 1 + X.sum(axis=1) + noise.draw(random, 200), noise=noise)
        covered.append(np.abs(np.asarray(result.coef) - 1) < stats.t.ppf(0.975, 197) * np.asarray(result.se))
    assert 0.93 < np.mean(covered) < 0.98


def test_laplace_profile_ends_where_the_likelihood_has_fallen():
    X, y = plain_data(200)
    result, A = nf.fit_arrays(X, y, noise="laplace"), with_ones(X)
    for at, term in enumerate(result.coef):
        lower, upper = result.profile_interval(term)
        assert lower < result.coef[term] < upper
        for end in lower, upper:
            others, rest = np.delete(A, at, 1), y - end * A[:, at]
            scale = np.abs(rest - others @ highs(others, rest, 0.5)).mean()
            assert 2 * 200 * np.log(scale / result.scale) == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-5)
    for end in result.profile_interval("scale"):
        fall = result.loglik - stats.laplace.logpdf(y, result.predict(X), end).sum()
        assert 2 * fall == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-5)


def test_quantile_profile_is_calibrated_when_the_noise_is_not_its_own():
    random = np.random.default_rng(0)
    x = random.normal(size=20_000)
    result = fit(x, x + random.normal(size=len(x)), 0.95)
    true_se = np.sqrt(0.95 * 0.05 / len(x)) / stats.norm.pdf(stats.norm.ppf(0.95))
    assert np.ptp(result.profile_interval("x0")) == pytest.approx(2 * 1.96 * true_se, rel=0.25)
    assert np.ptp(result.profile_interval("scale")) == pytest.approx(2 * 1.96 * result.scale_se, rel=0.01)


def test_small_fits_load_no_compiler_or_optimiser():
    code = (
        "import sys, noisefit as nf; data = {'x': [1, 2, 3, 4], 'y': [1, 3, 2, 7]};"
        "nf.fit('y ~ x', data, noise='laplace');"
        "assert not {'numba', 'scipy.optimize', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


CROSSING = {"x": [1, 1, 1, 2, 2, 2, 3, 3, 3], "y": [0, 5, 10, 2, 5, 8, 4, 5, 6]}


def test_several_quantiles_never_cross():
    result = nf.fit_quantiles("y ~ x", CROSSING, [0.9, 0.1, 0.5])
    assert [each.predict({"x": [5]})[0] for each in result.fits] == pytest.approx([2, 8, 5])
    expected = [[10, 0, 5], [np.nan] * 3, [8, 2, 5]]
    for each in result, pickle.loads(pickle.dumps(result)):
        np.testing.assert_allclose(each.predict({"x": [1, None, 5]}), expected, atol=1e-12)


def test_several_quantiles_are_the_single_fits(either_way):
    X, y = plain_data(2000)
    data = pd.DataFrame({"x": X[:, 0], "y": np.exp(y / 5), "w": 1 + X[:, 1] ** 2})
    result = nf.fit_quantiles(
        "log(y) ~ x", iter([data[:900], data[900:]]), [0.25, 0.75], weights="w", cov="HC1"
    )
    for tau, each in zip([0.25, 0.75], result.fits, strict=True):
        assert_same(each, nf.fit("log(y) ~ x", data, noise=nf.Quantile(tau), weights="w", cov="HC1"))
    table = result.table()
    assert list(table["quantile"]) == [0.25, 0.25, 0.75, 0.75]
    assert list(table["se"])[2:] == list(result.fits[1].se.values())
    np.testing.assert_allclose(result.predict(data, original_scale=True), np.exp(result.predict(data)))
    assert "0.75" in str(result)


@pytest.mark.parametrize("probs", [[], [0.5, 1], [0.5, 0.5], "median"])
def test_bad_probs_are_refused(probs):
    with pytest.raises(nf.NoisefitError, match="probs"):
        nf.fit_quantiles("y ~ x", CROSSING, probs)
