"""Hypotheses, nested models, profiles and the maxima of smooth likelihoods."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats

import noisefit as nf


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


def test_a_weak_slant_gets_profile_intervals_even_if_the_data_changes():
    y = stats.skewnorm(0.5).rvs(200, np.random.default_rng(0))
    fit, twin = (
        nf.fit("y ~ 1", {"y": y}, noise="skew_normal"),
        nf.fit("y ~ 1", {"y": y.copy()}, noise="skew_normal"),
    )
    y[:] = 0
    table = fit.table(include_noise=True).to_pandas().set_index("term")
    for name in "Intercept", "alpha":
        assert tuple(table.loc[name, ["lower", "upper"]]) == pytest.approx(twin.profile_interval(name))
    assert "profile likelihood" in str(fit)


@pytest.mark.parametrize("noise", ["skew_normal", "skew_t"])
def test_on_many_rows_one_profile_gives_all_the_intervals(noise):
    fit = nf.fit("y ~ 1", {"y": np.random.default_rng(0).standard_t(60, 6000)}, noise=noise)
    table = fit.table(include_noise=True)
    for name, lower, upper in table.select("term", "lower", "upper").rows()[:3]:
        assert (lower, upper) == pytest.approx(fit.profile_interval(name), abs=0.01 * (upper - lower))


def test_a_steep_slant_gets_wider_intervals():
    X = np.repeat(np.eye(10)[:, 1:], 50, axis=0)
    fit = nf.fit_arrays(
        X, np.tile(stats.skewnorm(7).ppf((np.arange(50) + 0.5) / 50), 10), noise="skew_normal"
    )
    assert 500 / (8 * 10) < fit.shape["alpha"] < np.inf
    wider = stats.chi2(1).cdf(stats.chi2(3).ppf(0.9))
    intercept, slope, *_ = fit.table(0.9).select("lower", "upper").rows()
    assert intercept == pytest.approx(
        fit.profile_interval("Intercept", wider), abs=0.01 * fit.se["Intercept"]
    )
    assert slope == pytest.approx(stats.norm(fit.coef["x0"], fit.se["x0"]).interval(wider))


@pytest.mark.parametrize("noise", ["skew_normal", "skew_t"])
def test_a_climb_does_not_stall_at_zero_slant(noise):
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
