"""Predictions against SciPy's distributions and direct integration."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy import integrate, stats

import noisefit as nf

NEW = pd.DataFrame({"x": [-1.0, 0.3, 2.0], "w": [0.5, 1.0, 4.0]}, index=list("pqr"))
TWINS = {
    "gaussian": lambda shape: stats.norm(),
    "laplace": lambda shape: stats.laplace(),
    "logistic": lambda shape: stats.logistic(),
    "student_t": lambda shape: stats.t(shape["df"]),
    "skew_normal": lambda shape: stats.skewnorm(shape["alpha"]),
}


@pytest.fixture(scope="module")
def data():
    random, size = np.random.default_rng(0), 400
    x, w = random.normal(size=size), random.uniform(0.5, 2, size)
    noise = stats.skewnorm(4).rvs(size, random) / np.sqrt(random.chisquare(6, size) / 6)
    y = 3 + 0.5 * x + 0.3 * noise
    return pd.DataFrame({"x": x, "w": w, "y": y, "size": np.exp(y), "area": y**2})


def location(fit):
    return (fit.coef["Intercept"] + fit.coef["x"] * NEW.x).to_numpy()


@pytest.mark.parametrize("noise", TWINS)
def test_means_quantiles_and_densities(data, noise):
    fit = nf.fit("y ~ x", data, noise=noise, weights="w")
    z, scale = TWINS[noise](fit.shape), fit.scale / NEW.w.to_numpy() ** (1 if noise == "laplace" else 0.5)
    np.testing.assert_allclose(fit.predict(NEW), location(fit) + scale * z.mean())
    probs = [0.01, 0.5, 0.9]
    np.testing.assert_allclose(
        fit.predict_quantiles(NEW, probs), location(fit)[:, None] + np.outer(scale, z.ppf(probs))
    )
    expected = z.logpdf((3.2 - location(fit)) / scale) - np.log(scale)
    np.testing.assert_allclose(fit.log_density(NEW.assign(y=3.2)), expected)
    assert fit.log_density(data).sum() == pytest.approx(fit.loglik)
    draws = fit.simulate({"x": np.full(4000, 2.0), "w": 4.0}, seed=1)
    assert stats.kstest((draws - location(fit)[2]) / scale[2], z.cdf).pvalue > 1e-3
    inner, bounds = fit.predict_quantiles(NEW, [0.025, 0.975]), fit.predict_interval(NEW)
    assert (bounds.lower < inner[:, 0]).all() and (inner[:, 1] < bounds.upper).all()


def test_weighted_intervals_match_statsmodels(data):
    fit = nf.fit("y ~ x", data, weights="w")
    expected = (
        smf.wls("y ~ x", data, weights=data.w).fit().get_prediction(NEW, weights=NEW.w).summary_frame(0.2)
    )
    got = fit.predict_interval(NEW, 0.8)
    np.testing.assert_allclose(got, expected[["mean", "mean_se", "obs_ci_lower", "obs_ci_upper"]])
    assert list(got.index) == list("pqr")
    assert isinstance(fit.predict_interval({"x": [1]}, kind="confidence"), pl.DataFrame)
    with pytest.raises(nf.DataError, match="weights"):
        fit.predict_interval({"x": [1]})


def test_a_known_scale_gives_normal_intervals(data):
    fit = nf.fit("y ~ 1", data, scale=2)
    row = fit.predict_interval(NEW).iloc[0]
    assert row.upper - row.estimate == pytest.approx(stats.norm.ppf(0.975) * 2 * np.sqrt(1 + 1 / len(data)))


def test_the_error_of_a_skewed_mean_is_that_of_the_sample_mean(data):
    """The location alone is far less certain than the mean, so this needs every covariance term."""
    y = stats.skewnorm(2).rvs(20_000, np.random.default_rng(0))
    fit = nf.fit("y ~ 1", {"y": y}, noise="skew_normal")
    error = fit.predict_interval({"row": [0]}, kind="confidence")["se"][0]
    assert error == pytest.approx(stats.sem(y), rel=0.01)
    assert fit.se["Intercept"] > 2 * error


@pytest.mark.parametrize("noise", ["gaussian", "logistic", "skew_normal", "laplace"])
@pytest.mark.parametrize(
    ("response", "undo"),
    [
        ("log(size)", np.exp),
        ("log10(size / 2 + 1)", lambda t: 2 * (10**t - 1)),
        ("sqrt(area)", lambda t: max(t, 0) ** 2),
        ("I(1 - log(size))", lambda t: np.exp(1 - t)),
        ("I(y / 1000)", lambda t: 1000 * t),
    ],
)
def test_original_scale(data, noise, response, undo):
    fit = nf.fit(f"{response} ~ x", data, noise=noise)
    z, centre = TWINS[noise](fit.shape), location(fit)[1]
    mean = integrate.quad(lambda t: undo(centre + fit.scale * t) * z.pdf(t), -60, 60, points=[0])[0]
    assert fit.predict(NEW, original_scale=True)[1] == pytest.approx(mean, rel=1e-7)
    ends = sorted(undo(centre + fit.scale * z.ppf(p)) for p in (0.1, 0.9))
    np.testing.assert_allclose(fit.predict_quantiles(NEW, [0.1, 0.9], original_scale=True)[1], ends)
    for kind in "prediction", "confidence":
        bounds = fit.predict_interval(NEW, kind=kind, original_scale=True)
        assert ((bounds.lower < bounds.estimate) & (bounds.estimate < bounds.upper)).all()


def test_the_error_of_a_lognormal_mean(data):
    fit = nf.fit("log(size) ~ 1", data)
    got = fit.predict_interval(NEW, kind="confidence", original_scale=True).iloc[0]
    assert got.se == pytest.approx(got.estimate * np.hypot(fit.se["Intercept"], fit.scale * fit.scale_se))
    expected = stats.lognorm(fit.scale, scale=np.exp(fit.coef["Intercept"])).logpdf(data["size"])
    np.testing.assert_allclose(fit.log_density(data, original_scale=True), expected)


def test_a_mean_that_does_not_exist_offers_the_median(data):
    for formula, noise, original in (
        ("y", "student_t(1)", False),
        ("log(size)", "student_t", True),
        ("sqrt(area)", "student_t(2)", True),
    ):
        fit = nf.fit(f"{formula} ~ x", data, noise=noise)
        with pytest.raises(nf.NoisefitError, match="median"):
            fit.predict(NEW, original_scale=original)
        bounds = fit.predict_interval(NEW, original_scale=original)
        assert bounds.isna().all().tolist() == [True, True, False, False]


@pytest.mark.parametrize(("response", "undo"), [("y", lambda t: t), ("log(size)", np.exp)])
def test_censored_fits_predict_what_is_recorded_on_request(data, response, undo):
    fit = nf.fit(f"{response} ~ x", data, censor=(2.8, 4), noise="logistic")
    np.testing.assert_allclose(fit.predict(NEW), location(fit))
    assert "uncensored" in str(fit)
    z, options = stats.logistic(location(fit)[0], fit.scale), {"observed": True, "original_scale": True}
    mean = integrate.quad(lambda t: undo(np.clip(t, 2.8, 4)) * z.pdf(t), -10, 15, points=[2.8, 4])[0]
    assert fit.predict(NEW, **options)[0] == pytest.approx(mean, rel=1e-8)
    bounds, draws = fit.predict_interval(NEW, **options), fit.simulate(data, seed=0, **options)
    assert (bounds.lower.min(), bounds.upper.max(), draws.min(), draws.max()) == pytest.approx(
        [undo(2.8), undo(4)] * 2
    )
    assert fit.log_density(data).sum() == pytest.approx(fit.loglik)


def test_a_scale_formula_widens_the_intervals(data):
    fit = nf.fit("y ~ x", data, scale="~ w")
    scale = np.exp(fit.scale_coef["Intercept"] + fit.scale_coef["w"] * NEW.w)
    np.testing.assert_allclose(fit.predict_quantiles(NEW, stats.norm.cdf(1))[:, 0], location(fit) + scale)
    np.testing.assert_allclose(fit.predict(NEW[["x"]]), location(fit))


def test_a_quantile_fit_points_to_fit_quantiles(data):
    fit = nf.fit("y ~ x", data, noise="quantile(0.9)")
    np.testing.assert_allclose(fit.predict_interval(NEW, kind="confidence").estimate, location(fit))
    with pytest.raises(nf.NoisefitError, match="fit_quantiles"):
        fit.predict_interval(NEW)


def test_draws_depend_on_the_seed_alone(data):
    fit = nf.fit("y ~ x", data, noise="skew_t")
    np.testing.assert_allclose(fit.simulate(iter([data[:7], data[7:]]), seed=3), fit.simulate(data, seed=3))


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.predict_interval(NEW, level=95),
        lambda fit: fit.predict_interval(NEW, kind="mean"),
        lambda fit: fit.predict_quantiles(NEW, [0.5, 1]),
        lambda fit: fit.predict(NEW, observed=True),
        lambda fit: fit.predict(NEW, original_scale=True),
        lambda fit: fit.simulate(NEW, seed="one"),
        lambda fit: fit.predict({"x": ["low"]}),
        lambda fit: fit.predict({"x": [np.inf]}),
    ],
)
def test_bad_requests(data, call):
    with pytest.raises(nf.NoisefitError):
        call(nf.fit("I(y / w) ~ x", data))
