"""`check`, `influence` and the classical tests for counts, yes-or-no and positive responses."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import special, stats

import noisefit as nf
from noisefit import diagnostics


def rows_of(seed, draw, rows=300):
    random = np.random.default_rng([seed, rows])
    x, w = random.uniform(size=rows), random.normal(size=rows)
    drawn = draw(random, 0.8 * x - 0.4 * w)
    return pl.DataFrame({"x": x, "w": w} | (drawn if isinstance(drawn, dict) else {"y": drawn}))


def poisson(random, eta):
    return random.poisson(np.exp(eta + 0.5))


def overdispersed(random, eta):
    """The variance is twice the mean."""
    return random.negative_binomial(np.exp(eta + 0.5), 0.5)


def binary(random, eta):
    return random.binomial(1, special.expit(2 * eta - 1))


def successes(random, eta):
    trials = random.integers(1, 30, len(eta))
    return {"y": random.binomial(trials, special.expit(eta)), "n": trials}


def gamma(random, eta):
    return np.exp(eta) * random.gamma(2, 0.5, len(eta))


def survival(random, eta):
    times, ends = np.exp(eta) * random.weibull(1.5, len(eta)), random.exponential(2, len(eta))
    return {"y": np.minimum(times, ends), "seen": times <= ends}


def intervals(random, eta):
    low = np.floor(random.lognormal(eta + 0.5))
    return {"low": np.minimum(low, 6), "high": np.where(low >= 6, np.inf, low + 1)}


TRUE_MODELS = {
    "poisson": (poisson, {"noise": "poisson"}),
    "sparse": (lambda random, eta: poisson(random, eta - 2.5), {"noise": "poisson"}),
    "negative_binomial": (
        lambda random, eta: random.poisson(3 * gamma(random, eta)),
        {"noise": "negative_binomial"},
    ),
    "binary": (binary, {"noise": "binomial"}),
    "trials": (successes, {"noise": "binomial", "trials": "n"}),
    "gamma": (gamma, {"noise": "gamma"}),
    "gamma_scale": (
        lambda random, eta: random.gamma(np.exp(eta), np.exp(-eta)),
        {"noise": "gamma", "scale": "~x+w"},
    ),
    "events": (survival, {"noise": "weibull", "event": "seen"}),
    "intervals": (intervals, {"noise": "lognormal", "formula": "interval(low, high) ~ x + w"}),
}


def fit_true(name, data):
    return nf.fit(data=data, **({"formula": "y ~ x + w"} | TRUE_MODELS[name][1]))


@pytest.mark.parametrize("name", TRUE_MODELS)
def test_a_true_family_seldom_fails_on_its_own_rows_or_new_ones(name):
    draw, alarms = TRUE_MODELS[name][0], []
    for seed in range(10):
        fit = fit_true(name, rows_of(seed, draw, 200))
        alarms += [not fit.check().ok, not fit.check(rows_of(seed, draw, 1000)).ok]
    assert stats.binomtest(sum(alarms), len(alarms), 0.05, "greater").pvalue > 0.05


@pytest.mark.parametrize("name", TRUE_MODELS)
def test_quantile_residuals_are_standard_normal_in_any_blocks(name):
    data = rows_of(0, TRUE_MODELS[name][0], 4000)
    check = fit_true(name, data).check()
    assert stats.kstest(check._examination.sample.quantile_residual, "norm").pvalue > 0.01
    split = fit_true(name, [data[:1], data[:0], data[1:777], data[777:]]).check()
    for finding in check:
        np.testing.assert_allclose(check[finding][1:3], split[finding][1:3], rtol=1e-4, atol=1e-8)


def test_overdispersion_is_named_and_measured():
    check = nf.fit("y ~ x + w", rows_of(0, overdispersed, 20_000), noise="poisson").check()
    found = check["dispersion"]
    assert found.verdict == "fail" and found.message.startswith("Overdispersion")
    assert found.effect == pytest.approx(2, rel=0.05) and found.options == {"noise": "negative_binomial"}
    fits = (nf.fit("y ~ x + w", rows_of(seed, overdispersed, 500), noise="poisson") for seed in range(10))
    assert all(fit.check()["dispersion"].verdict == "fail" for fit in fits)
    robust = nf.fit("y ~ x + w", rows_of(0, overdispersed), noise="poisson", cov="HC1").check()
    assert robust["dispersion"].verdict == "minor"


def test_the_remedy_for_overdispersion_is_printed_beside_a_missed_curve():
    data = rows_of(0, lambda random, eta: overdispersed(random, eta**2 + 1), 2000)
    steps = str(nf.fit("y ~ x + w", data, noise="poisson").check()).split("Next: ")[1]
    assert "negative_binomial" in steps and not steps.startswith("Try noise")


def test_too_little_variance_is_named():
    data = rows_of(0, lambda random, eta: random.binomial(8, 0.2 * np.exp(eta / 2) + 0.25), 1000)
    assert nf.fit("y ~ x + w", data, noise="poisson").check()["dispersion"].message.startswith("Under")


@pytest.mark.parametrize("noise", ["poisson", "negative_binomial"])
def test_too_many_zeros_are_named_first(noise):
    data = rows_of(
        0, lambda random, eta: poisson(random, eta + 1) * (random.uniform(size=len(eta)) > 0.2), 1000
    )
    fit = nf.fit("y ~ x + w", data, noise=noise)
    check, mean = fit.check(), np.asarray(fit.predict(data))
    theta = fit.shape.get("theta")
    chances = (
        stats.poisson.pmf(0, mean) if theta is None else stats.nbinom.pmf(0, theta, theta / (theta + mean))
    )
    assert check["zeros"].effect == pytest.approx((data["y"] == 0).mean() - chances.mean())
    assert check["zeros"].message.startswith("Too many zeros") and "fails on zeros" in str(check)


def test_a_wild_count_is_an_outlier():
    data = rows_of(0, poisson).with_row_index().with_columns(y=pl.when(index=7).then(10**6).otherwise("y"))
    check = nf.fit("y ~ x + w", data, noise="poisson").check()
    assert check["outliers"].verdict == "fail"
    few = data.with_columns(pl.col("y").clip(0, 60))
    assert "(position 7)" in nf.fit("y ~ x + w", few, noise="poisson").check()["outliers"].message


def test_a_wrong_positive_family_fails_under_censoring():
    data = rows_of(0, survival, 3000)
    assert nf.fit("y ~ x + w", data, noise="lognormal", event="seen").check()["shape"].verdict == "fail"


def test_calibration_of_a_yes_or_no_response():
    data = rows_of(0, binary, 2000)
    fit = nf.fit("y ~ x + w", data, noise="binomial")
    check = fit.check()
    table, order = check.calibration_table(), np.argsort(np.asarray(fit.predict(data)))
    np.testing.assert_allclose(table["observed"], data["y"].to_numpy()[order].reshape(10, -1).mean(axis=1))
    assert check["shape"].verdict == "skipped" and "could not be tested" not in str(check)
    moved = rows_of(1, lambda random, eta: binary(random, eta + 0.4), 2000)
    assert fit.check(moved)["calibration"].verdict == "fail"
    with pytest.raises(nf.NoisefitError, match="binomial"):
        nf.fit("x ~ w", data).check().calibration_table()


def test_few_rows_of_many_trials_get_several_bins():
    data = rows_of(0, successes, 25)
    assert len(nf.fit("y ~ x + w", data, noise="binomial", trials="n").check().calibration_table()) > 5


def test_curved_log_odds_of_a_rare_event_fail():
    data = rows_of(0, lambda random, eta: random.uniform(size=len(eta)), 20_000)
    data = data.with_columns(y=pl.col("y") < (0.4 * pl.col("w") ** 2 - 5).exp())
    assert "ns(w" in nf.fit("y ~ x + w", data, noise="binomial").check()["linearity"].suggestion


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("poisson", sm.families.Poisson()),
        ("binary", sm.families.Binomial()),
        ("gamma", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_influence_matches_statsmodels(name, family):
    data = rows_of(0, TRUE_MODELS[name][0])
    peer = sm.GLM(data["y"].to_numpy(), sm.add_constant(data.select("x", "w").to_numpy()), family).fit(
        tol=1e-12
    )
    theirs, ours = peer.get_influence(observed=False), fit_true(name, data).influence()
    np.testing.assert_allclose(ours["leverage"], theirs.hat_matrix_diag, rtol=1e-5)
    np.testing.assert_allclose(ours["cooks_distance"], theirs.cooks_distance[0], rtol=1e-4, atol=1e-9)
    np.testing.assert_allclose(ours["fitted"], peer.fittedvalues, rtol=1e-6)
    np.testing.assert_allclose(ours["residual"], peer.resid_response, atol=1e-6)


def test_classical_tests_work_or_are_refused_by_name():
    data = rows_of(0, poisson).with_columns(cost=rows_of(0, gamma)["y"])
    counts = nf.fit("y ~ x + w", data, noise="poisson")
    peer = sm.GLM(
        data["y"].to_numpy(), sm.add_constant(data.select("x", "w").to_numpy()), sm.families.Poisson()
    )
    assert diagnostics.durbin_watson(counts) == pytest.approx(
        sm.stats.durbin_watson(peer.fit().resid_pearson)
    )
    for test in diagnostics.breusch_pagan, diagnostics.shapiro_wilk:
        with pytest.raises(nf.NoisefitError, match="poisson"):
            test(counts)
    logged, lognormal = nf.fit("log(cost) ~ x + w", data), nf.fit("cost ~ x + w", data, noise="lognormal")
    for test in diagnostics.breusch_pagan, diagnostics.reset, diagnostics.shapiro_wilk:
        assert test(lognormal).statistic == pytest.approx(test(logged).statistic, rel=1e-6)
