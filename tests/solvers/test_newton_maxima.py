"""Likelihoods with several maxima, scales that follow the mean, and adjusted errors."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, stats

import noisefit as nf


def test_no_rare_level_sits_on_its_outlier():
    random = np.random.default_rng(0)
    shares = 1 / np.arange(1, 301)
    g, x = random.choice(300, 50_000, p=shares / shares.sum()), random.normal(size=50_000)
    data = {"g": g, "x": x, "y": random.normal(size=50_000) + 100 * (random.random(50_000) < 0.05)}
    fits = [
        nf.fit("y ~ 0 + C(g) + x", {k: v[::way] for k, v in data.items()}, noise="student_t")
        for way in (1, -1)
    ]
    assert np.abs(fits[0].coef).max() < 2
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, atol=1e-5)


@pytest.mark.parametrize("rows", [200, 20_000])
def test_a_rare_indicator_in_an_array_follows_most_of_its_rows(rows):
    random = np.random.default_rng(1)
    X, y = np.column_stack([random.normal(size=rows), np.arange(rows) < 7]), random.standard_t(3, rows)
    y[:7] = [0.1, -0.2, 0.3, 50, 100, 150, 200]
    assert abs(nf.fit_arrays(X, y, noise="student_t").coef["x1"]) < 1


def test_a_level_of_two_far_rows_takes_the_ordinary_one_and_says_so():
    y = np.append(np.random.default_rng(0).standard_t(3, 60), [100.0, 0.5])
    for way in 1, -1:
        fit = nf.fit("y ~ 0 + g", {"y": y[::way], "g": (["a"] * 60 + ["b"] * 2)[::way]}, noise="student_t")
        assert fit.coef["g[b]"] == pytest.approx(0.5, abs=0.1) and "equally well" in fit.notes[0]


@pytest.mark.parametrize("rows", [23, 200, 6000])
@pytest.mark.parametrize("spoil", [lambda y: y + 100, lambda y: 0 * y - 999])
def test_two_fifths_of_the_rows_in_a_cluster_do_not_leave_gaussian_tails(rows, spoil):
    random = np.random.default_rng(1)
    x = random.normal(size=rows)
    y = 2 * x + random.normal(size=rows)
    y[: 2 * rows // 5] = spoil(y[: 2 * rows // 5])
    fit = nf.fit("y ~ x", {"x": x, "y": y}, noise="student_t")
    assert fit.loglik >= stats.cauchy.logpdf(y - 2 * x).sum()
    assert fit.coef["x"] == pytest.approx(2, abs=1)


@pytest.mark.parametrize("seed", range(3))
def test_hundreds_of_rare_levels_and_a_missing_code_give_one_fit_in_any_order(seed):
    random, rows = np.random.default_rng(seed), 3000
    shares = 1 / np.arange(1, 251)
    g, x = random.choice(250, rows, p=shares / shares.sum()), random.normal(size=rows)
    y = np.where(random.random(rows) < 0.2, -999.0, x + random.normal(size=rows))
    forward, backward = (
        nf.fit("y ~ x + C(g)", {"y": y[::way], "x": x[::way], "g": g[::way]}, noise="student_t")
        for way in (1, -1)
    )
    assert forward.loglik > stats.t.logpdf(y - x, 0.35, scale=0.45).sum()
    assert np.asarray(forward.coef) == pytest.approx(np.asarray(backward.coef), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_few_rows_near_a_collapse_give_one_fit_in_any_order(seed):
    random = np.random.default_rng(seed)
    g, X = random.integers(12, size=80), random.normal(size=(80, 3))
    y = np.where(random.random(80) < 0.25, -999.0, X.sum(axis=1) + random.normal(size=80))
    data = {"y": y, "g": g, "a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}
    given, shuffled = (
        nf.fit(
            "y ~ a + b + c + C(g)", {name: column[order] for name, column in data.items()}, noise="student_t"
        )
        for order in (np.arange(80), random.permutation(80))
    )
    assert given.coef == shuffled.coef


def test_a_fifth_of_the_rows_coded_as_missing_does_not_hide_the_line():
    for seed in range(60):
        random = np.random.default_rng(seed)
        X = random.normal(size=(30, 4))
        y = X.sum(axis=1) + random.normal(size=30)
        y[:6] = -999
        assert np.abs(np.asarray(nf.fit_arrays(X, y, noise="student_t").coef)[1:] - 1).max() < 2, seed


class LogisticDensity:
    def log_density(self, z):
        return stats.logistic.logpdf(z)


@pytest.mark.parametrize(
    ("parent", "arguments"), [(nf.Gaussian, ()), (nf.StudentT, (4,)), (nf.Laplace, ()), (nf.Huber, ())]
)
@pytest.mark.parametrize("mixed_in", [False, True])
def test_a_subclass_is_fitted_by_its_own_density(parent, arguments, mixed_in):
    bases, members = (
        ((LogisticDensity, parent), {})
        if mixed_in
        else ((parent,), {"log_density": LogisticDensity.log_density})
    )
    noise = dataclass(frozen=True)(type(parent)("Own", bases, {**members, "__module__": __name__}))(
        *arguments
    )
    random = np.random.default_rng(0)
    X, y = random.normal(size=(80, 2)), random.logistic(size=80)
    fit, want = (nf.fit_arrays(X, y, noise=each, censor=(None, 2.0)) for each in (noise, "logistic"))
    np.testing.assert_allclose(fit.predict_interval(X), want.predict_interval(X), atol=1e-4)


def calibration(seed=0):
    x = np.repeat([0, 1, 2, 5, 10, 20, 50, 100], 5)
    return {
        "x": x,
        "y": 0.02 + 0.1 * x + np.hypot(0.01, 0.004 * x) * np.random.default_rng(seed).normal(size=40),
    }


@pytest.mark.parametrize(("noise", "law"), [("gaussian", stats.norm), ("logistic", stats.logistic)])
@pytest.mark.parametrize("scale", ["power", "relative"])
def test_each_part_of_a_mean_scale_is_a_maximum_with_the_other_held(noise, law, scale, tmp_path):
    data = calibration()
    fit = nf.fit("y ~ x", data, noise=noise, scale=scale)
    coef, own, mean = np.asarray(fit.coef), np.asarray(fit.scale_coef), fit.predict(data)

    def loss(coef, own):
        scales = own[0] * mean ** own[1] if scale == "power" else np.hypot(own[0], own[1] * mean)
        return -law(coef[0] + coef[1] * data["x"], scales).logpdf(data["y"]).sum()

    assert -loss(coef, own) == pytest.approx(fit.loglik)
    assert optimize.minimize(loss, coef, (own,), "Nelder-Mead").fun > -fit.loglik - 1e-9
    assert optimize.minimize(lambda own: loss(coef, own), own, method="Nelder-Mead").fun > -fit.loglik - 1e-9
    larger = nf.fit("I(-1e6 * y) ~ x", data, noise=noise, scale=scale)
    np.testing.assert_allclose(larger.se, 1e6 * np.asarray(fit.se), rtol=1e-5)
    fit.save(tmp_path / "fit.json")
    assert nf.load(tmp_path / "fit.json").predict_interval(data).equals(fit.predict_interval(data))
    lower, upper = fit.profile_interval(f"scale:{list(fit.scale_coef)[1]}")
    assert lower < own[1] < upper


@pytest.mark.parametrize(("scale", "share"), [("power", 1.0), ("relative", 0.5)])
def test_a_mean_scale_is_tested_against_a_constant_one(scale, share):
    small, big = (nf.fit("y ~ x", calibration(), scale=each) for each in (None, scale))
    want = share * stats.chi2(1).sf(2 * (big.loglik - small.loglik))
    assert nf.anova(small, big).p_value == pytest.approx(want, rel=1e-9, abs=0)


def test_a_power_needs_a_mean_of_one_sign():
    x = np.linspace(-5, 5, 100)
    with pytest.raises(nf.FitError, match=r"scale='power'.*zero"):
        nf.fit("y ~ x", {"x": x, "y": x + np.random.default_rng(0).normal(size=100)}, scale="power")


@pytest.mark.parametrize("rows", [24, 3000])
def test_adjusted_errors_meet_least_squares(rows):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(rows, 4)), random.uniform(size=rows)
    want = nf.fit_arrays(X, y)
    light, logged = nf.fit_arrays(X, y, noise="student_t"), nf.fit_arrays(X, np.exp(y), noise="lognormal")
    assert (light.cov, light.shape["df"]) == ("adjusted", np.inf)
    for fit, undo in (light, np.asarray), (logged, np.log):
        np.testing.assert_allclose(fit.table()[:, 1:], want.table()[:, 1:], rtol=1e-5)
        np.testing.assert_allclose(
            undo(fit.predict_interval(X)[:, 2:]), want.predict_interval(X)[:, 2:], 1e-5, 1e-7
        )


def test_long_tailed_predictors_get_the_full_adjustment_on_many_rows(monkeypatch):
    random = np.random.default_rng(0)
    X = random.standard_t(3, (5000, 5)) / np.sqrt(3)
    data = {f"x{at}": column for at, column in enumerate(X.T)}
    data["y"] = random.normal(size=5000) * np.exp(0.15 * X.sum(axis=1))
    scale = "~ x0 + x1 + x2 + x3 + x4"
    usual = nf.fit("y ~ .", data, scale=scale)
    monkeypatch.setattr("noisefit.solvers.newton.adjusted.needs_adjusting", lambda *_: True)
    assert np.asarray(usual.se) == pytest.approx(np.asarray(nf.fit("y ~ .", data, scale=scale).se), rel=1e-6)


def test_a_scale_for_each_group_gives_welchs_test():
    random = np.random.default_rng(0)
    a, b = random.normal(size=6), 4 * random.normal(size=11)
    fit = nf.fit("y ~ g", {"y": np.append(a, b), "g": ["a"] * 6 + ["b"] * 11}, scale="~ g")
    want = stats.ttest_ind(b, a, equal_var=False)
    assert (fit.p_value["g[T.b]"], fit.df_by_term["g[T.b]"]) == pytest.approx(
        (want.pvalue, want.df), rel=1e-4
    )


@pytest.mark.parametrize("noise", ["logistic", "student_t", "gamma", "weibull", "negative_binomial"])
def test_the_adjustment_fades_and_leaves_the_estimates(noise):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(5000, 3)), 1 + random.poisson(random.gamma(2, 3, 5000))
    adjusted, plain = (nf.fit_arrays(X, y, noise=noise, cov=cov) for cov in (None, "model"))
    assert (adjusted.loglik, adjusted.coef) == (plain.loglik, plain.coef)
    np.testing.assert_allclose(adjusted.se, plain.se, rtol=1e-3)


def test_huber_gives_errors_to_pairs_that_lie_in_its_tails():
    random = np.random.default_rng(0)
    pair, x, y = np.arange(60) // 2, random.normal(size=60), random.normal(size=60)
    y[:2] = -6, 6
    data = {"pair": pair, "x": x, "y": y}
    fit = nf.fit("y ~ 0 + C(pair) + x", data, noise="huber")
    assert "range of values" in " ".join(fit.notes)
    assert np.asarray(fit.se)[0] == pytest.approx(np.median(np.asarray(fit.se)[1:30]), rel=0.3)
    assert np.isnan(np.asarray(nf.fit("y ~ 0 + C(pair) + x", data, noise="huber", cov="model").se)[0])


def test_intervals_cover_where_df_had_to_be_held():
    random, covered = np.random.default_rng(0), []
    while len(covered) < 100:
        fit = nf.fit_arrays(random.normal(size=(24, 8)), random.standard_t(3, 24), noise="student_t")
        if "few rows for each coefficient" in " ".join(fit.notes):
            table = fit.table()[:9]
            covered.append(np.mean((table["lower"].to_numpy() < 0) & (table["upper"].to_numpy() > 0)))
    assert 0.925 < np.mean(covered) < 0.975


def test_a_gross_outlier_does_not_widen_the_errors_at_a_held_df():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(24, 8)), random.normal(size=24)
    y[0] = 1000
    assert np.max(nf.fit_arrays(X, y, noise="student_t").se) < 1
