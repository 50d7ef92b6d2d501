"""Counts, yes-or-no, positive and censored responses: values worked by hand, and what is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, stats

import noisefit as nf

LEVELS = list("aaaabbbb")
X = np.arange(1.0, 13)
Y = 1 + 2 * X + np.array([3, -1, -4, 1, 5, -9, 2, 6, -5, 3, -5, 4]) / 10


@pytest.mark.parametrize(
    ("noise", "y"),
    [
        ("poisson", [2, 4, 1, 3, 0, 0, 0, 0]),
        ("negative_binomial", [2, 9, 0, 3, 0, 0, 0, 0]),
        ("binomial", [0, 1, 0, 1, 1, 1, 1, 1]),
        ("binomial(link=probit)", [0, 1, 0, 1, 0, 0, 0, 0]),
        ("binomial", [1, 1, 1, 1, 0, 1, 0, 1]),
    ],
)
@pytest.mark.parametrize("repeats", [1, 30_000])
def test_a_level_without_a_finite_estimate_is_named(noise, y, repeats):
    with pytest.raises(nf.FitError, match=r"g\[T\.b\].*row [15] "):
        nf.fit("y ~ g", {"y": y * repeats, "g": LEVELS * repeats}, noise=noise)


@pytest.mark.parametrize("seed", range(40))
def test_separation_is_refused_exactly_where_a_linear_programme_finds_it(seed):
    random = np.random.default_rng(seed)
    rows = int(random.integers(8, 25))
    x = random.normal(size=(rows, 3)).round(int(random.integers(0, 3))) * 10.0 ** random.integers(-3, 4, 3)
    y = random.random(rows) < stats.logistic.cdf(2 * (x / x.std(axis=0)).sum(axis=1))
    signed = np.column_stack([np.ones(rows), x / x.std(axis=0)]) * (2 * y - 1)[:, None]
    separated = optimize.linprog(-signed.sum(axis=0), -signed, np.zeros(rows), bounds=(-1, 1)).fun < -1e-7
    if separated:
        with pytest.raises(nf.FitError, match="no finite estimate"):
            nf.fit_arrays(x, y, noise="binomial")
    else:
        assert np.isfinite(np.asarray(nf.fit_arrays(x, y, noise="binomial").se)).all()


def test_one_row_across_the_boundary_is_enough():
    x = np.linspace(-1, 1, 50_001)
    y = (x > 0) ^ (np.arange(len(x)) == 24_990)
    fit = nf.fit_arrays(x, y, noise="binomial")
    residuals = y - fit.predict(x)
    np.testing.assert_allclose([residuals.sum(), residuals @ x * 1e4], 0, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"noise": "negative_binomial"}, {"noise": "poisson", "cov": "HC0"}], ids=["shape", "sandwich"]
)
def test_a_saturated_model_refuses_what_needs_residuals(options):
    with pytest.raises(nf.FitError, match="a coefficient for each row"):
        nf.fit("y ~ x", {"x": [1, 2], "y": [3, 7]}, **options)


def test_a_saturated_rate_model():
    fit = nf.fit("y ~ g + offset(log(n))", {"y": [10, 30], "g": ["a", "b"], "n": [100, 150]}, noise="poisson")
    assert (fit.coef["g[T.b]"], fit.se["g[T.b]"]) == pytest.approx((np.log(2), np.sqrt(1 / 10 + 1 / 30)))
    assert fit.predict({"g": ["b"], "n": [1000]}) == pytest.approx(200)
    assert fit.table(exp=True)["estimate"].to_list() == pytest.approx([0.1, 2])
    assert (fit.link, fit.scale, fit.cov) == ("log", None, "model") and "log of the mean" in str(fit)


def test_counts_that_vary_too_little_put_theta_at_its_limit():
    fit = nf.fit("y ~ 1", {"y": [3, 4, 3, 5, 4, 4, 3, 5, 4, 5]}, noise="negative_binomial")
    assert (fit.shape["theta"], fit.at_boundary) == (np.inf, ("theta",))
    assert fit.loglik == pytest.approx(-16.9982, abs=1e-4)


def test_the_gamma_shape_is_the_maximum():
    fit = nf.fit("y ~ 1", {"y": [0.1, 0.4, 0.9, 2.5, 7, 15]}, noise="gamma")
    assert (fit.scale**-2, fit.loglik) == pytest.approx((0.571889, -13.9867), rel=1e-5)


@pytest.mark.parametrize(("first", "last"), [(0, np.inf), (None, None), (-np.inf, np.nan)])
def test_intervals_with_open_ends(first, last):
    data = {"low": [first, 1, 2, 2, 4, 8, None], "high": [1, 2, 4, 4, 8, last, None]}
    fit = nf.fit("interval(low, high) ~ 1", data, noise="lognormal")
    assert (fit.coef["Intercept"], fit.scale, fit.loglik) == pytest.approx(
        (1.03972, 1.04310, -9.4814), rel=1e-5
    )
    assert (fit.nobs, fit.n_dropped) == (6, 1)


@pytest.mark.parametrize("width", [0, 1e-12, 1e-4])
def test_narrow_intervals_are_exact_values(width):
    fit = nf.fit("interval(low, high) ~ x", {"low": Y - width, "high": Y + width, "x": X})
    np.testing.assert_allclose(fit.coef, np.polyfit(X, Y, 1)[::-1], rtol=1e-7)


@pytest.mark.parametrize("noise", ["gaussian", "logistic", "student_t(df=4)", "weibull", "gamma"])
def test_intervals_that_all_overlap_have_no_maximum(noise):
    with pytest.raises(nf.FitError, match="overlap"):
        nf.fit("interval(low, high) ~ 1", {"low": [1, 2, 3, 2.5], "high": [5, 6, 7, 4]}, noise=noise)


def test_bounds_alone_can_give_a_maximum():
    y, upper = np.arange(1.0, 11), np.isin(np.arange(1, 11), [3, 6, 8, 9, 10])
    data = {"y": y, "low": np.where(upper, -np.inf, y), "high": np.where(upper, y, np.inf)}
    data |= {"below": np.where(upper, y, -np.inf), "above": np.where(upper, np.inf, y)}
    for fit in nf.fit("interval(low, high) ~ 1", data), nf.fit("y ~ 1", data, censor=("below", "above")):
        assert (fit.coef["Intercept"], fit.scale) == pytest.approx((5.43874, 2.99380), rel=1e-5)
    with pytest.raises(nf.FitError, match="grows without end"):
        nf.fit("interval(low, high) ~ 1", {"low": [None, 3, None, 4], "high": [1, None, 2, None]})


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame])
def test_a_float32_value_at_its_bound_is_censored(table):
    fit = nf.fit("y ~ x", table({"x": X, "y": np.clip(Y, 8.1, 20).astype("f4")}), censor=(8.1, 20))
    assert fit.n_censored == (3, 3) and fit.coef["x"] == pytest.approx(1.9706, abs=1e-4)


@pytest.mark.parametrize("digits", ["%.15g", "f4"])
def test_a_bound_that_was_rounded_is_still_the_bound(digits, tmp_path):
    random = np.random.default_rng(0)
    time, hidden = random.lognormal(0, 0.3, 200), random.random(200) < 0.4
    data = pd.DataFrame({"time": time, "bound": np.where(hidden, np.log(time), 99)})
    data.to_csv(tmp_path / "times.csv", float_format="%.15g", index=False)
    given = data.astype("f4") if digits == "f4" else tmp_path / "times.csv"
    assert nf.fit("log(time) ~ 1", given, censor=(None, "bound")).n_censored == (0, hidden.sum())


def test_every_coding_of_yes_or_no_gives_the_same_fit():
    yes = np.array([0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1, 1])
    data = {
        "x": X,
        "y": yes,
        "flag": yes > 0,
        "word": np.where(yes, "yes", "no"),
        "code": yes + 1,
        "one": np.ones(12),
    }
    data["other"] = np.where(yes, "a", "z")
    data["declared"] = pd.Categorical(np.where(yes, "alive", "dead"), ["dead", "alive"])
    want = nf.fit("y ~ x", data, noise="binomial")
    for response in (
        "flag",
        "word",
        "C(code)",
        "I(code == 2)",
        "declared",
        "I(word == 'yes')",
        "C(other, ref='z')",
    ):
        fit = nf.fit(f"{response} ~ x", data, noise="binomial")
        np.testing.assert_allclose(fit.log_density(data), want.log_density(data))
        np.testing.assert_allclose(fit.coef, want.coef)
    np.testing.assert_allclose(nf.fit("y ~ x", data, noise="binomial", trials="one").coef, want.coef)
    np.testing.assert_allclose(nf.fit("y ~ x", data, noise="binomial", trials=1).coef, want.coef)
    assert "other, ref='z') is 'a'" in str(fit)
    assert "word is 'yes'" in str(nf.fit("word ~ x", data, noise="binomial"))


def test_trials_predict_a_probability_and_intervals_of_successes():
    data = {"y": [2, 5, 9, 0], "n": [10, 10, 12, 0], "x": [0, 1, 2, 3]}
    fit = nf.fit("y ~ x", data, noise="binomial", trials="n")
    chance, bounds = fit.predict({"x": [1]}), fit.predict_interval({"x": [1], "n": [1000]})
    assert fit.nobs == 3 and 0.4 < chance < 0.55
    assert (
        bounds["lower"][0] < stats.binom(1000, chance).ppf(0.025) < bounds["estimate"][0] < bounds["upper"][0]
    )


def test_options_take_expressions_unless_a_column_has_that_name():
    data = {"x": X, "y": Y, "v": X + 1, "w": 1 / (X + 1), "status": 1 + (X % 3 > 0), "seen": X % 3 > 0}
    want = nf.fit("y ~ x", data, noise="weibull", weights="w", event="seen")
    fit = nf.fit("y ~ x", data, noise="weibull", weights="1/v", event="status == 2")
    assert fit.loglik == pytest.approx(want.loglik) and fit.n_censored == (0, 4)
    assert nf.fit("y ~ x", data | {"1/v": np.ones(12)}, weights="1/v").loglik == pytest.approx(
        nf.fit("y ~ x", data).loglik
    )


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x", {"noise": "poisson"}, "3.3 in row 1 .*whole numbers"),
        ("x ~ y", {"noise": "binomial"}, "2 in row 2 .*trials="),
        ("x ~ y", {"noise": "binomial", "trials": "status"}, "up to the row's trials"),
        ("I(x - 1) ~ y", {"noise": "gamma"}, "0 in row 1 .*above 0"),
        ("y ~ x", {"noise": "weibull", "event": "status"}, "event='status == 2'"),
        ("word ~ x", {}, "noise='binomial'"),
        ("word ~ x", {"noise": "poisson"}, "noise='binomial'"),
        ("status ~ x", {"noise": "logistic"}, "noise='binomial'"),
        ("three ~ x", {"noise": "binomial"}, "has 3.*fit_classifier"),
        ("x ~ y", {"noise": "poisson", "weights": "y"}, "trials=.*counts=.*offset"),
        ("interval(y, x) ~ 1", {}, "row 1 .*lower end"),
        ("y ~ x", {"noise": "binomial(link=cloglog)"}, "Unknown link"),
        ("y ~ x", {"noise": "weibul"}, "Did you mean 'weibull'"),
    ],
)
def test_what_is_refused_names_its_cause(formula, options, cause):
    data = {"x": X, "y": Y, "status": 1 + X % 2, "word": ["no", "yes"] * 6, "three": list("abc") * 4}
    with pytest.raises(nf.NoisefitError, match=cause):
        nf.fit(formula, data, **options)
