"""The printed summary says what was fitted, and shows the fit's own numbers."""

import re

import numpy as np
import pytest

import noisefit as nf


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(12), 10), rng.uniform(1, 3, 120)
    y = 10 + 2 * x + rng.normal(size=12)[g] + rng.normal(size=120)
    hits = rng.binomial(4, x / 4)
    answer = np.where(hits > 2, "yes", "no")
    return {"y": y, "x": x, "g": g, "t": np.arange(120), "hits": hits, "answer": answer, "dose": g % 3}


def flat(fit):
    return " ".join(str(fit).split())


def cells(fit, name):
    (line,) = [line for line in str(fit).splitlines()[1:] if line.startswith(f"{name}  ")]
    return line.split()[1:]


@pytest.mark.parametrize(
    ("response", "options", "said"),
    [
        (
            "answer",
            {"noise": "binomial"},
            "the log odds that answer is 'yes'; exp(coefficient) is the odds ratio",
        ),
        ("I(hits > 1)", {"noise": "binomial(link=probit)"}, "the probit that I(hits > 1) is 1 (true)."),
        ("hits", {"noise": "binomial", "trials": "4 + 0 * x"}, "the log odds that a trial counts in hits"),
        ("hits", {"noise": "poisson"}, "the log of the mean; exp(coefficient) is the rate ratio"),
        ("y", {"noise": "weibull", "event": "t >= 20"}, "Censored: 20 known only by a lower bound"),
        ("y", {"noise": "gamma"}, "gamma noise, adjusted errors"),
        ("y", {"scale": "power"}, "power scale a * |mean|^k"),
        ("y", {"correlation": "ar(1)", "order": "t", "reml": False}, "AR(1) along t, by maximum likelihood"),
    ],
)
def test_the_heading_says_what_was_fitted(data, response, options, said):
    assert said in flat(nf.fit(f"{response} ~ x", data, **options))


def test_a_mixed_model_shows_its_variances_and_each_terms_freedom(data):
    fit = nf.fit("y ~ x + dose + (1 | g)", data)
    assert "g (12 levels), by REML" in flat(fit)
    for term in fit.coef:
        assert float(cells(fit, term)[2]) == pytest.approx(fit.df_by_term[term], rel=5e-3)
    assert float(cells(fit, "sd(Intercept|g)")[0]) == pytest.approx(
        fit.dependence["sd(Intercept|g)"], rel=1e-3
    )
    assert float(cells(fit, "sigma")[0]) == pytest.approx(fit.sigma, rel=1e-3)


def test_absorbed_effects_show_the_within_r2_and_name_what_they_alias(data):
    fit = nf.fit("y ~ x + dose | g", data)
    x, y = (data[name] - data[name].reshape(12, 10).mean(axis=1).repeat(10) for name in "xy")
    assert f"within R2 {np.corrcoef(x, y)[0, 1] ** 2:.4f}" in flat(fit)
    assert "the absorbed effects or earlier terms determine them: 'dose'" in flat(fit)


def test_a_notebook_keeps_the_figures_apart(data):
    assert re.search(r"log-likelihood \S+ &emsp; AIC \S+ &emsp; BIC", nf.fit("y ~ x", data)._repr_html_())


def test_the_columns_that_cost_most_rows_are_named(data):
    gaps = {"x": np.where(data["t"] < 3, np.nan, data["x"]), "y": np.where(data["t"] < 5, np.nan, data["y"])}
    assert "115 rows; 5 dropped for missing values (y 5, x 3)" in flat(nf.fit("y ~ x", gaps))
