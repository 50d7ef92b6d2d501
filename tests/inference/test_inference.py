"""Hypotheses, nested models, profiles and the maxima of smooth likelihoods."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats

import noisefit as nf
from noisefit.model.likelihood import Likelihood


@pytest.fixture(scope="module")
def data():
    random, size = np.random.default_rng(2), 250
    x, z, g = random.normal(size=size), random.normal(size=size), random.choice(list("abc"), size)
    y = 1 + x + 0.8 * z + 0.3 * (g == "c") + random.standard_t(4, size)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "firm": random.integers(25, size=size)})


def assert_same_test(got, expected):
    assert got.statistic == pytest.approx(float(expected.fvalue))
    assert got.p_value == pytest.approx(float(expected.pvalue))
    assert got.df == (expected.df_num, expected.df_denom)


@pytest.mark.parametrize("cov", ["model", "HC1", "cluster(firm)"])
def test_hypotheses_use_the_chosen_covariance(data, cov):
    options = {
        "HC1": {"cov_type": "HC1"},
        "cluster(firm)": {"cov_type": "cluster", "cov_kwds": {"groups": data.firm}},
    }
    peer = smf.ols("y ~ g + x + z", data).fit(use_t=True, **options.get(cov, {}))
    fit = nf.fit("y ~ g + x + z", data, cov=cov)
    np.testing.assert_allclose(fit.vcov, peer.cov_params())
    np.testing.assert_allclose(fit.table(0.9)[["lower", "upper"]], peer.conf_int(0.1))
    assert_same_test(fit.test("x = z"), peer.f_test("x = z"))
    assert_same_test(fit.test("2*x - 1 = z/2", "g[T.b]"), peer.f_test("2*x - 1 = z/2, g[T.b] = 0"))
    assert_same_test(fit.f_test, peer.f_test(np.eye(5)[1:]))
    nested = {"y ~ x + z": "g[T.b], g[T.c]", "y ~ g + I(x + z)": "x = z", "y ~ g + z + offset(x)": "x = 1"}
    for formula, restriction in nested.items():
        assert_same_test(nf.anova(nf.fit(formula, data, cov=cov), fit), peer.f_test(restriction))


@pytest.mark.parametrize("text", ["xx = 0", "x * z = 1", "1 = 2", "x = 1, x = 2", "x =", "(x", 3])
def test_bad_hypotheses(data, text):
    with pytest.raises(nf.FormulaError):
        nf.fit("y ~ x + z", data).test(text)


@pytest.mark.parametrize("noise", ["student_t", "logistic", "laplace", "skew_t"])
def test_likelihood_ratio(data, noise):
    small, big = (nf.fit(formula, data, noise=noise) for formula in ("y ~ x + z", "y ~ x + z + g"))
    test, statistic = nf.anova(small, big), 2 * (big.loglik - small.loglik)
    assert (test.statistic, test.df, test.p_value) == pytest.approx(
        (statistic, 2, stats.chi2(2).sf(statistic))
    )


def test_gaussian_noise_lies_on_the_boundary_of_student_t(data):
    test = nf.anova(nf.fit("y ~ x", data), nf.fit("y ~ x", data, noise="student_t"))
    assert test.p_value == pytest.approx(stats.chi2(1).sf(test.statistic) / 2)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ z + g", {}, "cannot make up 'x'"),
        ("y ~ z", {}, "same number"),
        ("I(2 * y) ~ x + z", {}, "different responses"),
        ("y ~ x + z", {"noise": "logistic"}, "not a special case"),
        ("y ~ x + z", {"weights": "firm"}, "weights"),
        ("y ~ x + gappy", {}, "same rows"),
    ],
)
def test_models_that_are_not_nested_are_refused(data, formula, options, cause):
    data = data.assign(gappy=data.z.where(data.index > 0))
    with pytest.raises(nf.NoisefitError, match=cause):
        nf.anova(nf.fit("y ~ x", data), nf.fit(formula, data, **options))


def test_loglik_at_other_values(data):
    fit = nf.fit("y ~ x", data, noise="student_t(4)")
    assert fit.loglik_at(fit.coef) == pytest.approx(fit.loglik)
    assert fit.loglik_at([1, 2], 3) == pytest.approx(stats.t(4, 1 + 2 * data.x, 3).logpdf(data.y).sum())
    varying = nf.fit("y ~ x", data, scale="~ z")
    expected = stats.norm(varying.coef["Intercept"], np.exp(0.5 + 0.1 * data.z)).logpdf(data.y).sum()
    assert varying.loglik_at({"x": 0}, [0.5, 0.1]) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["x", "scale", "df"])
def test_the_profile_falls_by_the_right_amount_at_its_ends(data, name):
    fit = nf.fit("y ~ x + z", data, noise="student_t")
    held = {
        "x": lambda value: nf.fit(
            "y ~ z + offset(part)", data.assign(part=value * data.x), noise="student_t"
        ),
        "scale": lambda value: nf.fit("y ~ x + z", data, noise="student_t", scale=value),
        "df": lambda value: nf.fit("y ~ x + z", data, noise=nf.StudentT(value)),
    }[name]
    for end in fit.profile_interval(name, 0.9):
        assert 2 * (fit.loglik - held(end).loglik) == pytest.approx(stats.chi2(1).ppf(0.9), rel=1e-5)


def assert_near_the_exact_profile(fit, twin, names, level=0.95):
    """The table takes the likelihood to be quadratic while the slant is held, so it is a little off."""
    table = fit.table(level, include_noise=True).select("term", "lower", "upper").rows()
    for name, lower, upper in (row for row in table if row[0] in names):
        exact = twin.profile_interval(name, level)
        assert (lower, upper) == pytest.approx(exact, abs=0.02 * (upper - lower))


def test_a_weak_slant_gets_profile_intervals_even_if_the_data_changes():
    y = stats.skewnorm(0.5).rvs(200, np.random.default_rng(0))
    fit, twin = (nf.fit("y ~ 1", {"y": each}, noise="skew_normal") for each in (y, y.copy()))
    y[:] = 0
    assert_near_the_exact_profile(fit, twin, ["Intercept", "alpha"])
    assert "profile likelihood" in str(fit)


@pytest.mark.parametrize("noise", ["skew_normal", "skew_t"])
@pytest.mark.parametrize("level", [0.8, 0.95, 0.999])
def test_on_many_rows_one_profile_gives_all_the_intervals(noise, level):
    fit = nf.fit("y ~ 1", {"y": np.random.default_rng(0).standard_t(60, 6000)}, noise=noise)
    assert_near_the_exact_profile(fit, fit, ["Intercept", "scale", "alpha"], level)


def test_printing_makes_no_pass_over_the_rows(monkeypatch):
    y = stats.skewnorm(0.5).rvs(200, np.random.default_rng(0))
    fit = nf.fit("y ~ 1", {"y": np.maximum(y, 0)}, noise="skew_t", censor=(0, None))
    monkeypatch.setattr(Likelihood, "local", None)
    assert "Intercept *" in repr(fit)


@pytest.mark.parametrize("cov", ["adjusted", "model", "HC1"])
@pytest.mark.parametrize("scale", [None, "~ x0"])
def test_at_the_limit_of_the_slant_every_coefficient_has_an_interval(cov, scale):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(60, 14)), stats.skewnorm(4).rvs(60, random)
    fit = nf.fit_arrays(X, y, noise="skew_normal", scale=scale, cov=cov)
    table, plain = fit.table(), nf.fit_arrays(X, y).table()
    assert "alpha" in fit.at_boundary
    assert table["se"].is_nan().all()
    # So few rows say little of the noise's shape, and the slopes are about as uncertain as in least squares.
    ratios = ((table["upper"] - table["lower"]) / (plain["upper"] - plain["lower"])).to_numpy()
    assert (ratios[1:] > 0.5).all()
    assert np.median(ratios) < 1.6
    assert np.isfinite(ratios).all()


@pytest.mark.parametrize("noise", ["student_t", "skew_t"])
def test_df_is_held_where_only_the_coefficients_make_the_scale_collapse(noise):
    random = np.random.default_rng(0)
    fits = [nf.fit_arrays(random.normal(size=(24, 8)), random.normal(size=24), noise=noise) for _ in range(5)]
    held = [fit for fit in fits if "df is held" in " ".join(fit.notes)]
    assert held
    for fit in held:
        assert fit.noise.df > 9 / 15  # below p / (n - p) the likelihood is unbounded
        assert np.isfinite(fit.table().select("lower", "upper").to_numpy()).all()


def test_slopes_cover_on_few_rows_under_a_slant():
    """Wald's intervals at the limit, where nearly all these fits end, would have no width."""
    random, covered = np.random.default_rng(0), []
    for _ in range(40):
        table = nf.fit_arrays(
            random.normal(size=(24, 8)), random.normal(size=24), noise="skew_normal"
        ).table()
        covered += list((table["lower"] < 0) & (table["upper"] > 0))[1:]
    assert 0.91 < np.mean(covered) < 0.99


@pytest.mark.parametrize("noise", ["skew_normal", "skew_t"])
def test_the_search_does_not_stall_at_zero_slant(noise):
    """The skew-normal's maximum lies on the side of the sample's skewness, and skew-t contains it."""
    for seed in range(40):
        y = np.random.default_rng(seed).normal(size=100)
        start = stats.skewnorm.fit(y, np.sign(stats.skew(y)))
        assert nf.fit("y ~ 1", {"y": y}, noise=noise).loglik > stats.skewnorm(*start).logpdf(y).sum() - 1e-7


def test_a_scale_formula_finds_the_regular_maximum_beside_a_wild_row():
    random = np.random.default_rng(0)
    x = random.uniform(1, 5, 1000)
    y = x + random.normal(size=1000)
    x[0] = 1000
    fit = nf.fit("y ~ x", {"x": x, "y": y}, scale="~ x")

    def loss(theta):
        return -stats.norm(theta[0] + theta[1] * x, np.exp(theta[2] + theta[3] * x / 1000)).logpdf(y).sum()

    assert fit.loglik == pytest.approx(-optimize.minimize(loss, [0, 1, 0, 7]).fun)


def test_a_runaway_slant_ends_at_the_half_normal():
    y = 5 + np.random.default_rng(0).exponential(size=60)
    fit = nf.fit("y ~ 1", {"y": y}, noise="skew_normal")
    assert (fit.at_boundary, fit.shape["alpha"]) == (("alpha",), np.inf)
    assert fit.loglik == pytest.approx(stats.halfnorm(*stats.halfnorm.fit(y)).logpdf(y).sum())


class Secant(nf.Noise):
    def log_density(self, z):
        return -np.logaddexp(z, -z) - np.log(np.pi / 2)


@pytest.mark.parametrize(("noise", "twin"), [(Secant, stats.hypsecant), (stats.gumbel_r, stats.gumbel_r)])
def test_other_noises_reach_the_maximum_of_a_general_optimiser(data, noise, twin):
    fit = nf.fit("y ~ x", data, noise=noise, scale="~ z", censor=(-1, None))

    def loss(theta):
        law = twin(theta[0] + theta[1] * data.x, np.exp(theta[2] + theta[3] * data.z))
        return -np.where(data.y <= -1, law.logcdf(-1), law.logpdf(data.y)).sum()

    best = optimize.minimize(loss, [0, 1, 0, 0])
    assert fit.loglik == pytest.approx(-best.fun, rel=1e-9)
    np.testing.assert_allclose([*fit.coef.values(), *fit.scale_coef.values()], best.x, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"noise": "student_t"}, {"scale": "~ ."}, {"noise": "skew_normal"}], ids=str
)
def test_large_fits_end_where_the_score_is_zero(options):
    random = np.random.default_rng(0)
    X = random.normal(size=(120_000, 2))
    y = X @ [1, 2] + np.exp(0.2 * X[:, 0]) * stats.skewnorm(3).rvs(len(X), random)
    fit = nf.fit_arrays(X, y, **options)
    for term, error in fit.se.items():
        falls = [fit.loglik - fit.loglik_at({term: fit.coef[term] + side * 0.1 * error}) for side in (-1, 1)]
        assert falls[0] == pytest.approx(falls[1], rel=2e-3)


@pytest.mark.parametrize(
    "noise", ["gaussian", "laplace", "logistic", "huber", "student_t(4)", "skew_normal(5)"]
)
def test_intervals_cover_under_their_own_noise(noise):
    """A quick version of benchmarks/interval_coverage.py, with the exact coverage of each interval."""
    random, law = np.random.default_rng(0), nf.fit_arrays(np.arange(9), np.arange(9) % 4, noise=noise).noise
    new, shares = random.normal(size=(20, 2)), []
    for _ in range(60):
        X = random.normal(size=(200, 2))
        bounds = nf.fit_arrays(X, 100 * law.draw(random, 200), noise=law.name).predict_interval(new)
        shares.append(
            np.mean(law.cdf(bounds["upper"].to_numpy() / 100) - law.cdf(bounds["lower"].to_numpy() / 100))
        )
    assert 0.94 < np.mean(shares) < 0.96


@pytest.mark.parametrize("rows", [30, 400])
def test_a_loaded_fit_has_the_intervals_along_its_slant_at_any_level(rows, tmp_path):
    random = np.random.default_rng(0)
    fit = nf.fit_arrays(random.normal(size=(rows, 4)), random.normal(size=rows), noise="skew_normal")
    fit.save(tmp_path / "fit.json")
    assert "Intercept *" in str(fit)
    assert (
        nf.load(tmp_path / "fit.json")
        .table(0.8, include_noise=True)
        .equals(fit.table(0.8, include_noise=True))
    )
