"""The panels of counts, outcomes, times and dependent rows draw the numbers that they claim to."""

import warnings

import matplotlib.dates
import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import noisefit as nf


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(0, 2, 200), np.repeat(np.arange(10), 20)
    time, limit = np.exp(x) * rng.weibull(1.5, 200), rng.uniform(1, 8, 200)
    tries = rng.integers(5, 12, 200)
    return {
        "x": x,
        "g": g,
        "y": x + rng.normal(size=10)[g] + rng.normal(size=200),
        "yes": rng.binomial(1, special.expit(x - 1)),
        "tries": tries,
        "hits": rng.binomial(tries, special.expit(x - 1)),
        "visits": rng.poisson(np.exp(x)),
        "time": np.minimum(time, limit),
        "died": time < limit,
    }


def panels(fit, *data):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return {axes.get_title("left"): axes for axes in fit.plot(*data).axes}


def keyed(axes, name):
    """The points of the line that has this colour and marker in the legend."""
    legend = axes.get_legend()
    handle = legend.legend_handles[[text.get_text() for text in legend.get_texts()].index(name)]

    def look(line):
        return line.get_color(), line.get_marker(), line.get_linestyle()

    return [line.get_xydata().T for line in axes.lines if look(line) == look(handle)]


def edges(collection):
    corners = collection.get_paths()[0].vertices
    heights = [corners[corners[:, 0] == each, 1] for each in np.unique(corners[:, 0])]
    return np.array([[*map(min, heights)], [*map(max, heights)]])


def test_an_outcome_gets_its_probability_shares_and_calibration(data):
    fit = nf.fit("yes ~ x", data, noise="binomial")
    drawn = panels(fit)
    assert "Calibration" in drawn
    assert "Q-Q plot" not in drawn
    ((x, probability),) = keyed(drawn["The data and the fit"], "probability")
    np.testing.assert_allclose(probability, special.expit(fit.coef["Intercept"] + fit.coef["x"] * x))
    ((_, shares),) = keyed(drawn["The data and the fit"], "observed share")
    np.testing.assert_allclose(shares, data["yes"][np.argsort(data["x"])].reshape(10, 20).mean(axis=1))


def test_successes_are_drawn_as_shares_of_their_trials(data):
    fit = nf.fit("hits ~ x", data, noise="binomial", trials="tries")
    axes, tries = panels(fit)["The data and the fit"], np.median(data["tries"])
    dots = np.concatenate([line.get_ydata() for line in axes.lines if line.get_linestyle() == "None"])
    np.testing.assert_allclose(np.sort(dots), np.sort(data["hits"] / data["tries"]))
    ((x, _),) = keyed(axes, "probability")
    table = fit.predict_interval({"x": x, "tries": np.full(len(x), tries)})
    np.testing.assert_allclose(edges(axes.collections[0]) * tries, [table["lower"], table["upper"]])


def test_counts_are_set_against_their_expected_frequencies(data):
    fit = nf.fit("visits ~ x + offset(x / 2)", data, noise="poisson")
    axes = panels(fit)["Counts against the fit"]
    ((counts, expected),) = keyed(axes, "expected")
    np.testing.assert_allclose(
        expected[:-1], stats.poisson.pmf(counts[:-1, None], fit.predict(data)).mean(axis=1)
    )
    observed = np.bincount(np.minimum(data["visits"], int(counts[-1])), minlength=len(counts)) / 200
    np.testing.assert_allclose([bar.get_height() for bar in axes.patches], observed, atol=1e-12)
    assert expected.sum() == pytest.approx(1)


def test_survival_times_get_kaplan_and_meier(data):
    fit = nf.fit("time ~ 1", data, noise="weibull", event="died")
    steps, curve = (line.get_xydata().T for line in panels(fit)["Survival"].lines)
    reference = stats.ecdf(stats.CensoredData.right_censored(data["time"], ~data["died"])).sf
    np.testing.assert_allclose(steps[1], reference.evaluate(steps[0] + 1e-12))  # just after each step
    law = stats.weibull_min(1 / fit.scale, scale=np.exp(fit.coef["Intercept"]))
    np.testing.assert_allclose(curve[1], law.sf(curve[0]))


def test_an_interval_is_a_stroke_in_the_responses_units(data):
    fit = nf.fit("interval(time, I(2 * time)) ~ x", data, noise="gamma")
    strokes = np.array(panels(fit)["The data and the fit"].collections[-1].get_segments())
    np.testing.assert_allclose(strokes[:, :, 1], np.outer(data["time"], [1, 2]))


CALENDARS = {
    "months": np.arange("2001-01", "2005-01", dtype="datetime64[M]").astype("datetime64[D]"),
    "weekdays": np.busday_offset("2001-01-01", np.arange(48)),
}


@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_forecast_is_the_fits_own_along_the_calendar(calendar):
    days, rng = CALENDARS[calendar], np.random.default_rng(1)
    rows = pl.DataFrame({"day": days[:40], "y": np.cumsum(rng.normal(size=40))})
    fit = nf.fit("y ~ day", rows.sample(fraction=1, shuffle=True, seed=0), correlation="ar(1)", order="day")
    drawn = panels(fit)
    axes, table = drawn["The forecast"], fit.predict_interval(pl.DataFrame({"day": days[40:]}))
    ((times, centre),) = keyed(axes, "forecast")
    np.testing.assert_allclose(times, matplotlib.dates.date2num(days[40:]))
    np.testing.assert_allclose(centre, table["estimate"])
    np.testing.assert_allclose(edges(axes.collections[0]), [table["lower"], table["upper"]])
    assert "Autocorrelation that is left" in drawn
    if calendar == "months":
        assert "2003" in [text.get_text() for text in drawn["The data and the fit"].get_xticklabels()]
        assert "The forecast" not in panels(fit, rows[:30])


def test_random_effects_get_the_population_each_group_and_their_ranks(data, tmp_path):
    fit = nf.fit("y ~ x + (x | g)", data)
    drawn = panels(fit)
    axes = drawn["The data and the fit"]
    ((x, _),) = keyed(axes, "mean")
    table = fit.predict_interval({"x": x}, population=True)
    np.testing.assert_allclose(edges(axes.collections[0]), [table["lower"], table["upper"]])
    tracks = keyed(axes, "single groups")
    assert len(tracks) == 10
    for level, (x, means) in enumerate(tracks):
        np.testing.assert_allclose(means, fit.predict({"x": x, "g": np.full(len(x), level)}))
    fit.save(tmp_path / "fit.json")
    ranks = panels(nf.load(tmp_path / "fit.json"))["Effects of g: x"]
    effects = fit.group_effects("g").filter(term="x").sort("estimate")
    np.testing.assert_allclose(ranks.lines[0].get_xdata(), effects["estimate"])
    assert [text.get_text() for text in ranks.get_yticklabels()] == [str(each) for each in effects["level"]]


def test_absorbed_effects_are_in_the_fitted_values(data):
    axes = panels(nf.fit("y ~ x | g", data))["The data and the fit"]
    drawn = np.concatenate([line.get_xdata() for line in axes.lines if line.get_linestyle() == "None"])
    np.testing.assert_allclose(np.sort(drawn), np.sort(nf.fit("y ~ x + C(g)", data).predict(data)))


def likelihood_curves(fit, term):
    loss, likelihood = fit.plot_likelihood(term).axes
    curves = [line.get_xydata().T for line in likelihood.lines if line.get_linestyle() == "-"]
    return loss.lines[0].get_xydata().T, [curve for curve in curves if curve.shape[1] > 1], likelihood


@pytest.mark.parametrize("term", ["Intercept", "x"])
def test_least_squares_has_the_same_peak_at_every_scale(data, term):
    fit = nf.fit("y ~ x", data)
    (values, squares), curves, axes = likelihood_curves(fit, term)
    lines = [dict(fit.coef) | {term: value} for value in values]
    expected = np.array(
        [np.sum((data["y"] - each["Intercept"] - each["x"] * data["x"]) ** 2) for each in lines]
    )
    np.testing.assert_allclose(squares, expected)
    assert values[squares.argmin()] == pytest.approx(fit.coef[term])
    for (_, drop), factor in zip(curves, (1, 0.5, 2), strict=True):
        np.testing.assert_allclose(
            drop, (expected.min() - expected) / 2 / (factor * fit.scale) ** 2, atol=1e-9
        )
    assert axes.get_title("left").endswith("the same peak")


def test_counts_have_one_likelihood_curve(data):
    fit = nf.fit("visits ~ x", data, noise="poisson")
    _, ((values, drop),), _ = likelihood_curves(fit, "x")
    means = np.exp(fit.coef["Intercept"] + values[:, None] * data["x"])
    np.testing.assert_allclose(
        drop, stats.poisson.logpmf(data["visits"], means).sum(axis=1) - fit.loglik, atol=1e-8
    )


def test_dependent_rows_have_their_joint_likelihood(data):
    fit = nf.fit("y ~ x + (1 | g)", data)
    values, drop = likelihood_curves(fit, "x")[1][0]
    V = fit.sigma**2 * np.eye(200) + fit.dependence["sd(Intercept|g)"] ** 2 * (
        data["g"][:, None] == data["g"]
    )
    residuals = data["y"] - fit.coef["Intercept"] - values[:, None] * data["x"]
    logs = stats.multivariate_normal(cov=V).logpdf(residuals)
    np.testing.assert_allclose(drop, logs - logs.max(), atol=1e-7)


def test_a_term_without_a_coefficient_is_named(data):
    fit = nf.fit("y ~ x + I(2 * x)", data)
    with pytest.raises(nf.NoisefitError, match="aliased"):
        fit.plot_likelihood("I(2 * x)")
    with pytest.raises(nf.NoisefitError, match="'z'"):
        fit.plot_likelihood("z")


def test_a_plateau_does_not_pass_for_a_moving_peak():
    fit = nf.fit("y ~ 1", {"y": [0.1, 0.7, 1.3, 4.9, 5.3, 7.7]}, noise="laplace")
    assert likelihood_curves(fit, "Intercept")[2].get_title("left").endswith("the same peak")
