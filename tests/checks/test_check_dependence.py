"""Independence, asked about or not, and the check of fits whose noise is dependent."""

import numpy as np
import polars as pl
import pytest
from scipy import signal, stats
from statsmodels.tsa.stattools import acf

import noisefit as nf
from noisefit import diagnostics


def series(seed, rows=200, coef=(0.75,)):
    random = np.random.default_rng([seed, rows])
    noise = signal.lfilter([1], [1, *(-c for c in coef)], random.normal(size=rows + 50))[50:]
    t, x = np.arange(rows), random.normal(size=rows)
    return pl.DataFrame({"t": t, "day": np.datetime64("2020-01-01") + t, "x": x, "y": t / 100 + x + noise})


def panel(seed, groups=40, size=5, effects=None):
    random = np.random.default_rng([seed, groups])
    unit, x = np.arange(groups).repeat(size), random.normal(size=groups * size)
    effects = random.normal(size=groups) if effects is None else effects
    y = x + effects[unit] + random.normal(size=len(x))
    return pl.DataFrame(
        {"unit": [f"u{at}" for at in unit], "visit": np.arange(len(x)) % size, "x": x, "y": y}
    )


def shuffled(data):
    return data.sample(fraction=1, shuffle=True, seed=1)


def test_a_date_in_the_model_is_tested_unasked_in_any_row_order():
    check = nf.fit("y ~ x + day", shuffled(series(0))).check()
    assert check["independence"].verdict == "fail" and "fails on independence" in str(check)
    assert check["independence"].options == {"correlation": "ar(1)", "order": "day"}
    assert nf.fit("y ~ x + t", series(0)).check()["independence"].options["order"] == "t"


def test_a_wandering_series_is_not_taken_for_a_curve_nor_a_curve_for_it():
    wandering = [nf.fit("y ~ x + day", series(seed, 150)).check()["linearity"].verdict for seed in range(20)]
    assert wandering.count("fail") <= 1
    bent = series(0, coef=()).with_columns(y=pl.col("y") + (pl.col("t") / 60) ** 2)
    assert str(nf.fit("y ~ x + day", bent).check()).endswith("in place of day.")


def test_repeated_measures_are_found_and_their_column_is_named():
    found = nf.fit("y ~ x", panel(0)).check()["independence"]
    assert found.verdict == "fail" and found.options["formula"] == "y ~ x + (1 | unit)"
    streamed = nf.fit("y ~ x", iter([panel(0)[:90], panel(0)[90:]])).check()["independence"]
    assert streamed.verdict == "fail" and streamed.options


def test_a_mild_likeness_of_neighbouring_rows_is_unclear_unless_their_order_means_something():
    fit = nf.fit("y ~ x", series(0, 1000, (0.2,)).with_columns(pl.col("y") - pl.col("t") / 100))
    found = fit.check()["independence"]
    assert found.verdict == "unclear" and found.p_value < 0.005 and "merely sorted" in found.message
    assert fit.check(order="t")["independence"].verdict == "fail"


def test_a_group_is_tested_by_the_analysis_of_variance():
    data = shuffled(panel(0, 400))
    fit = nf.fit("y ~ x", data)
    assert fit.check()["independence"].verdict == "ok" and "Not tested" in str(fit.check())
    found = fit.check(group="unit")["independence"]
    assert found.verdict == "fail" and found.effect == pytest.approx(0.5, abs=0.06)
    assert fit.check(group="visit")["independence"].verdict == "ok"
    assert nf.fit("y ~ x", data, cov="cluster(unit)").check(group="unit")["independence"].verdict == "minor"
    with pytest.raises(nf.NoisefitError, match="Did you mean 'unit'"):
        fit.check(group="units")


@pytest.mark.parametrize("by", [["y"], ["unit", "y"]])
@pytest.mark.parametrize("descending", [False, True])
def test_a_table_sorted_by_its_response_raises_no_alarm(by, descending):
    data = panel(0, 20, 20, np.zeros(20)).with_columns(yes=pl.col("y") > 0, n=(pl.col("y") / 2).exp().round())
    for response, noise in ("y", "gaussian"), ("yes", "binomial"), ("n", "poisson"):
        keys = [response if name == "y" else name for name in by]
        check = nf.fit(f"{response} ~ x", data.sort(keys, descending=descending), noise=noise).check()
        assert check["independence"].verdict == "skipped", response
        assert "order of the response" in " ".join(str(check).split())
    assert "independence could not be tested" in str(nf.fit("y ~ x", data.sort(by)).check())


def test_hac_is_judged_by_whether_its_lags_suffice():
    data = series(0, 400, (0.77,))
    for cov, verdict in ("hac(0)", "fail"), ("hac(2)", "fail"), ("hac(20)", "minor"), ("hac", "minor"):
        assert nf.fit("y ~ x + t", data, cov=cov).check()["independence"].verdict == verdict, cov
    assert (
        nf.fit("y ~ x + t", shuffled(data), cov="hac(20)").check(order="t")["independence"].verdict == "fail"
    )


def test_autocorrelations_are_those_of_the_residuals():
    data = series(0, coef=(0.4,))
    fit = nf.fit("y ~ x + t", shuffled(data))
    residuals = data["y"].to_numpy() - np.asarray(fit.predict(data))
    table = fit.check(order="t").autocorrelation_table()
    np.testing.assert_allclose(table["correlation"], acf(residuals, nlags=12, adjusted=True)[1:], atol=0.01)


@pytest.mark.parametrize(
    ("formula", "make", "options"),
    [
        ("y ~ x + day", series, {"correlation": "ar(1)", "order": "day"}),
        ("y ~ x + (1 | unit)", panel, {}),
        ("y ~ x | unit", panel, {}),
    ],
)
def test_a_true_dependent_model_seldom_fails_and_a_fault_still_shows(formula, make, options):
    fits = [nf.fit(formula, shuffled(make(seed)), **options) for seed in range(8)]
    alarms = [not check.ok for fit in fits for check in (fit.check(), fit.check(make(99)))]
    assert stats.binomtest(sum(alarms), len(alarms), 0.05, "greater").pvalue > 0.05
    bent = make(0).with_columns(y=pl.col("y") + 0.7 * pl.col("x") ** 2)
    found = nf.fit(formula, bent, **options).check()["linearity"]
    assert found.verdict == "fail"
    assert nf.fit(data=bent, **(options | found.options)).check()["linearity"].verdict != "fail"
    for refused in fits[0].influence, lambda: diagnostics.durbin_watson(fits[0]):
        with pytest.raises(nf.NoisefitError, match="independent rows"):
            refused()


def test_too_low_an_order_of_autoregression_fails():
    data = series(0, 500, (1.0, -0.5))
    found = nf.fit("y ~ x + t", data, correlation="ar(1)", order="t").check()["independence"]
    assert found.verdict == "fail"
    assert nf.fit("y ~ x + t", data, **found.options).check()["independence"].verdict == "ok"


def test_a_far_group_and_lopsided_effects_are_named():
    effects = np.random.default_rng(0).normal(size=40)
    effects[7] = 9
    found = nf.fit("y ~ x + (1 | unit)", panel(0, effects=effects)).check()["group_effects"]
    assert found.verdict == "fail" and "unit = u7" in found.message
    two_kinds = panel(0, 100, effects=np.tile([-2.0, 2.0], 50))
    assert nf.fit("y ~ x + (1 | unit)", two_kinds).check()["group_effects"].verdict == "fail"


def test_large_panels_are_judged_on_whole_groups():
    data = shuffled(panel(0, 30_000))
    found = nf.fit("y ~ x", data).check(order="visit", group="unit")["independence"]
    assert found.verdict == "fail" and found.effect == pytest.approx(0.5, abs=0.02)
