"""One contract for every family: its parts agree with each other, with SciPy, and through every interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import noisefit as nf
from noisefit.design.blocks import ABOVE, BELOW, INSIDE, Block
from noisefit.model.families import FAMILIES, parse_family
from noisefit.model.family import LOCATION, LOG_SCALE, Predictors
from noisefit.model.observation import row_derivatives, row_log_likelihoods
from noisefit.noise.free_shapes import starting_shapes
from noisefit.numerics.matrix import Matrix

SPELLINGS = [*FAMILIES, "binomial(link=probit)", "student_t", "logistic"]
# The response's distribution, given the location, the scale and the fit's shape.
SCIPY = {
    "binomial": lambda m, s, shape: stats.bernoulli(stats.logistic.cdf(m)),
    "binomial(link=probit)": lambda m, s, shape: stats.bernoulli(stats.norm.cdf(m)),
    "poisson": lambda m, s, shape: stats.poisson(np.exp(m)),
    "negative_binomial": lambda m, s, shape: stats.nbinom(
        shape["theta"], 1 / (1 + np.exp(m) / shape["theta"])
    ),
    "gamma": lambda m, s, shape: stats.gamma(s**-2, scale=np.exp(m) * s**2),
    "lognormal": lambda m, s, shape: stats.lognorm(s, scale=np.exp(m)),
    "weibull": lambda m, s, shape: stats.weibull_min(1 / s, scale=np.exp(m)),
    "loglogistic": lambda m, s, shape: stats.fisk(1 / s, scale=np.exp(m)),
}
each_family = pytest.mark.parametrize("name", SCIPY)


def filled(name):
    family = parse_family(name)
    return family.with_shape(starting_shapes(family)[0])


def simulated(name, rows=300, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=rows), "g": random.choice(list("abc"), rows)})
    data["t"] = random.uniform(-0.3, 0.3, rows)
    law = SCIPY[name](0.5 + 0.6 * data.x + 0.3 * (data.g == "b") + data.t, 0.4, {"theta": 2.0})
    return data.assign(y=law.rvs(random_state=random))


FORMULA = "y ~ x + g + offset(t)"


def test_every_family_has_a_reference():
    assert set(FAMILIES) <= set(SCIPY)


@pytest.mark.parametrize("kind", [0, BELOW, ABOVE, INSIDE])
@pytest.mark.parametrize("name", SPELLINGS)
def test_derivatives_are_those_of_the_distribution(name, kind):
    family, random = filled(name), np.random.default_rng(0)
    if kind and not family.support.continuous:
        kind, trials = 0, random.integers(1, 3000, 40).astype(float) if "binomial" in name[:8] else None
        location = random.normal(3 * (trials is None), 3, 40)
    else:
        trials, location = None, random.normal(size=40)
    scale = random.uniform(0.3, 1.5, 40) if family.support.continuous else 1.0
    y = family.distribution(Predictors(location, scale, trials)).draw(random)
    block = Block(Matrix.of(np.ones((40, 1))), y, trials=trials)
    if kind:
        block.censored, block.width = np.full(40, kind), random.uniform(0.1, 2, 40) * (kind == INSIDE)
    shapes = {shape.name: shape for shape in family.parameters}

    def moved(**by):
        values = {k: s.value(s.coordinate(family.stated(k)) + by.get(k, 0)) for k, s in shapes.items()}
        at = Predictors(location + scale * by.get(LOCATION, 0), scale * np.exp(by.get(LOG_SCALE, 0)), trials)
        return row_log_likelihoods(family.with_shape(values), block, at)

    found, step = row_derivatives(family, block, Predictors(location, scale, trials), list(shapes)), 2e-4
    np.testing.assert_allclose(found.value, moved(), rtol=1e-9, atol=1e-9)
    for one, slope in found.first.items():
        np.testing.assert_allclose(
            slope, (moved(**{one: step}) - moved(**{one: -step})) / (2 * step), 1e-5, 1e-4
        )
    for (one, other), bend in found.second.items():
        corners = [
            a * b * moved(**({one: (a + b) * step} if one == other else {one: a * step, other: b * step}))
            for a in (1, -1)
            for b in (1, -1)
        ]
        np.testing.assert_allclose(bend, sum(corners) / (4 * step**2), rtol=1e-3, atol=2e-3)


@each_family
def test_a_fit_is_the_maximum_of_scipys_density_and_predicts_by_it(name):
    data = simulated(name)
    fit = nf.fit(FORMULA, data, noise=name)
    X = np.column_stack([np.ones(len(data)), data.x, data.g == "b", data.g == "c"])

    def law(coef):
        return SCIPY[name](X @ coef + data.t.to_numpy(), fit.scale, fit.shape)

    def logs(coef):
        return getattr(law(coef), "logpdf" if fit.scale else "logpmf")(data.y)

    coef = np.array([fit.coef[term] for term in ("Intercept", "x", "g[T.b]", "g[T.c]")])
    assert fit.loglik == pytest.approx(logs(coef).sum(), rel=1e-11)
    assert fit.loglik_at({"x": 0.1}) == pytest.approx(logs(coef * [1, 0, 1, 1] + [0, 0.1, 0, 0]).sum())
    slopes = [(logs(coef + step).sum() - logs(coef - step).sum()) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(slopes, 0, atol=1e-5)
    np.testing.assert_allclose(fit.log_density(data), logs(coef), rtol=1e-9)
    np.testing.assert_allclose(fit.predict(data), law(coef).mean(), rtol=1e-9)
    np.testing.assert_allclose(fit.predict(data, center="median"), law(coef).median(), rtol=1e-9)
    np.testing.assert_allclose(
        fit.predict_quantiles(data, [0.01, 0.9]).T, law(coef).ppf([[0.01], [0.9]]), 1e-9
    )
    bounds = fit.predict_interval(data, 0.9)
    inside = law(coef).cdf(bounds["upper"]) - law(coef).cdf(bounds["lower"] - (not fit.scale))
    assert (inside >= 0.9).all() and (fit.scale is None or (inside < 0.93).all())
    draws = np.array([fit.simulate(data, seed) for seed in range(30)])
    assert abs(((draws - law(coef).mean()) / law(coef).std()).mean()) < 4 / np.sqrt(draws.size)


@each_family
def test_profiles_and_nested_tests_follow_the_likelihood(name):
    data = simulated(name)
    fit, small = (nf.fit(formula, data, noise=name) for formula in (FORMULA, "y ~ x + offset(t)"))
    assert nf.anova(small, fit).statistic == pytest.approx(2 * (fit.loglik - small.loglik))
    for end in fit.profile_interval("x"):
        held = nf.fit(f"y ~ g + offset(t + {end!r} * x)", data, noise=name)
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(stats.chi2(1).ppf(0.95), abs=1e-4)


@each_family
def test_counts_files_streams_groups_and_saving_give_the_same_fit(name, tmp_path):
    data = simulated(name, 9000).assign(n=1 + np.arange(9000) % 2, k=1)
    fit = nf.fit(FORMULA, data, noise=name, counts="n")
    data.to_parquet(tmp_path / "data.parquet")
    others = [
        nf.fit(FORMULA, data.loc[data.index.repeat(data.n)][::-1], noise=name),
        nf.fit(FORMULA, tmp_path / "data.parquet", noise=name, counts="n"),
        nf.fit(FORMULA, (data[at : at + 2000] for at in range(0, 9000, 2000)), noise=name, counts="n"),
        nf.fit_groups(FORMULA, data, "k", noise=name, counts="n")[1],
    ]
    for other in others:
        assert other.loglik == pytest.approx(fit.loglik, rel=1e-10)
        np.testing.assert_allclose(
            [np.asarray(other.coef), np.asarray(other.se)],
            [np.asarray(fit.coef), np.asarray(fit.se)],
            rtol=1e-5,
        )
    fit.save(tmp_path / "fit.json")
    for copy in nf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit)):
        assert str(copy) == str(fit)
        np.testing.assert_array_equal(copy.predict_interval(data[:9]), fit.predict_interval(data[:9]))


@pytest.mark.parametrize("theta", [0.05, 3.0, 1e4, 1e9])
def test_the_negative_binomial_keeps_its_digits_for_any_count(theta):
    import mpmath

    y, location = np.array([0, 1, 1023, 1024, 1025, 5e4, 3e6]), np.log([0.1, 4, 900, 1e3, 1100, 5e4, 3e6])
    with mpmath.workdps(40):
        t = mpmath.mpf(theta)
        want = [
            mpmath.loggamma(k + t)
            - mpmath.loggamma(t)
            - mpmath.loggamma(k + 1)
            + t * mpmath.log(t / (t + m))
            + k * mpmath.log(m / (t + m))
            for k, m in zip(map(mpmath.mpf, y), map(mpmath.exp, location), strict=True)
        ]
    got = FAMILIES["negative_binomial"](theta).derivatives(y, Predictors(location)).value
    assert (np.abs(got - np.array(want, float)) < 1e-11 + 1e-14 * y * location).all()
