"""`Fit.check`: error rates in quick simulations, figures against direct counts, and invariances."""

import json
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.stats.outliers_influence import variance_inflation_factor

import noisefit as nf
from noisefit.checks.scores import NormalScores

FORMULA = "y ~ x + w + g"


def skew_t(rows, random_state):
    return stats.skewnorm(3).rvs(rows, random_state) / np.sqrt(random_state.chisquare(5, rows) / 5)


def huber(rows, random_state):
    grid = np.linspace(-20, 20, 4001)
    density = np.exp(-special.huber(1.345, grid))
    return random_state.choice(grid, rows, p=density / density.sum())


LAWS = {
    "gaussian": stats.norm(),
    "laplace": stats.laplace(),
    "quantile(0.8)": stats.expon(),
    "logistic": stats.logistic(),
    "student_t": stats.t(3),
    "skew_normal": stats.skewnorm(5),
    "skew_t": SimpleNamespace(rvs=skew_t),
    "huber": SimpleNamespace(rvs=huber),
}


def make(seed, rows=1000, law=LAWS["gaussian"], scale=1.0, shift=0.0):
    """`scale` and `shift` are numbers or polars expressions."""
    random = np.random.default_rng([seed, rows])
    columns = {"x": random.uniform(size=rows), "w": random.normal(size=rows), "t": np.arange(rows)}
    columns |= {"g": np.array(["a", "b", "c"])[np.arange(rows) % 3], "e": law.rvs(rows, random_state=random)}
    mean = 1 + 2 * pl.col("x") - pl.col("w") + (pl.col("g") == "b")
    return pl.DataFrame(columns).with_columns(y=mean + shift + scale * pl.col("e"))


def verdicts(check):
    return {name: finding.verdict for name, finding in check.items()}


def assert_same(one, other, rtol=1e-5, but=None):
    assert list(one) == list(other)
    for name in set(one) - {but}:
        assert one[name].verdict == other[name].verdict, name
        np.testing.assert_allclose(one[name][1:3], other[name][1:3], rtol=rtol, atol=1e-9, err_msg=name)


def assert_rare(alarms, rate=0.05):
    """That the alarms are no evidence of a higher rate."""
    assert stats.binomtest(sum(alarms), len(alarms), rate, "greater").pvalue > 0.05


@pytest.mark.parametrize("noise", LAWS)
@pytest.mark.parametrize("rows", [30, 600])
def test_a_true_model_seldom_fails(noise, rows):
    runs = 6 if noise.startswith("skew") else 20
    fits = (nf.fit(FORMULA, make(seed, rows, LAWS[noise]), noise=noise) for seed in range(runs))
    assert_rare([not fit.check(order="t").ok for fit in fits])


def test_p_values_are_near_uniform_although_parameters_are_estimated():
    checks = [
        nf.fit("y ~ x + w", make(seed, 200, shift=-1.0 * (pl.col("g") == "b"))).check() for seed in range(120)
    ]
    for name in "shape", "constant_scale", "linearity", "outliers":
        assert 0.1 < np.mean([check[name].p_value < 0.25 for check in checks]) < 0.37, name


@pytest.mark.parametrize(
    ("finding", "options", "advice"),
    [
        ("shape", {"law": stats.t(3)}, "noise='"),
        ("shape", {"law": stats.skewnorm(5)}, "noise='skew_"),
        ("constant_scale", {"scale": 1 + 3 * pl.col("x")}, "scale='~ x'"),
        ("linearity", {"shift": 4 * pl.col("x") ** 2}, "ns(x, "),
    ],
)
def test_the_right_finding_fails(finding, options, advice):
    found = [nf.fit(FORMULA, make(seed, **options)).check()[finding] for seed in range(20)]
    assert sum(each.verdict == "fail" and advice in each.suggestion for each in found) >= 19


def test_a_changing_scale_is_not_taken_for_a_curve():
    fits = (nf.fit(FORMULA, make(seed, 300, scale=pl.col("w").exp())) for seed in range(30))
    assert_rare([fit.check()["linearity"].verdict != "ok" for fit in fits], 0.01)


def test_detectable_but_harmless_is_minor():
    check = nf.fit(FORMULA, make(0, 100_000, stats.t(30))).check()
    assert check.ok and check["shape"].verdict == "minor" and "harmless" in check["shape"].message


def test_effects_are_in_the_users_terms():
    data = make(0, 20_000, scale=1 + (pl.col("g") == "c"), shift=6 * pl.col("x") ** 2)
    assert nf.fit(f"{FORMULA} + I(x^2)", data).check()["constant_scale"].effect == pytest.approx(2, rel=0.08)
    # What a line leaves of x squared has the variance 1 / 180, and the noise has the variance 2.
    assert nf.fit(FORMULA, data).check()["linearity"].effect == pytest.approx(6 / 360**0.5, rel=0.1)


def test_one_group_can_fail_where_overall_coverage_is_right():
    data = make(0, 9000, scale=1 + 0.4 * (pl.col("g") == "c"))
    check = nf.fit(FORMULA, data).check()
    table = check.coverage_table().filter(level=0.95)
    assert table.filter(by="all")["inside"].item() == pytest.approx(0.95, abs=0.01)
    assert check["coverage"].verdict == "fail" and "g = c" in check["coverage"].message
    assert "scale='~ g'" in check["constant_scale"].suggestion
    assert nf.fit(FORMULA, data, scale="~ g").check().ok


def test_coverage_of_new_rows_is_that_of_the_prediction_intervals():
    fit, new = nf.fit(FORMULA, make(0, 40)), make(1, 3000)
    table = fit.check(new).coverage_table()
    for level in 0.5, 0.95, 0.99:
        ends = fit.predict_interval(new, level)
        inside = (ends["lower"] < new["y"]) & (new["y"] < ends["upper"])
        for group, rows in ("", inside), ("b", inside.filter(new["g"] == "b")):
            got = table.filter(level=level, group=group)["inside"].item()
            assert got == pytest.approx(rows.mean(), abs=1.01 / len(rows))


def test_new_rows_share_the_error_of_the_estimates_but_a_drift_shows():
    assert_rare([not nf.fit(FORMULA, make(s, 60)).check(make(s, 3000), "x").ok for s in range(25)])
    fit = nf.fit(FORMULA, make(0))
    assert fit.check(make(1, shift=1.0))["coverage"].verdict == "fail"
    assert fit.check(make(1).filter(g="a"))["coverage"].verdict == "ok"
    assert set(verdicts(fit.check(make(1)[:2])).values()) == {"skipped"}


def test_tails_estimated_from_few_rows_raise_no_alarm_on_new_ones():
    law = LAWS["student_t"]
    fits = [nf.fit("e ~ x", make(seed, 30, law), noise="student_t") for seed in range(60)]
    assert_rare([not fit.check(make(seed, 2000, law)).ok for seed, fit in enumerate(fits)], 0.03)


def test_outliers_and_collinearity_match_statsmodels():
    data = make(0, 60, shift=12.0 * (pl.col("t") == 17)).with_columns(v=pl.col("x") + pl.col("t") / 400)
    X, y = sm.add_constant(data.select("x", "w", "v").to_numpy()), data["y"].to_numpy()
    peer, without = sm.OLS(y, X).fit(), sm.OLS(np.delete(y, 17), np.delete(X, 17, 0)).fit()
    check = nf.fit("y ~ x + w + v", data).check()
    assert check["outliers"].verdict == "fail" and "row 18 (position 17)" in check["outliers"].message
    assert check["outliers"].p_value == pytest.approx(peer.outlier_test()[17, 2], rel=1e-6)
    moved = np.linalg.norm(X @ (peer.params - without.params)) / np.sqrt(peer.ssr / 60)
    assert check["outliers"].effect == pytest.approx(moved, rel=1e-3)
    assert check["collinearity"].verdict == "minor"
    assert check["collinearity"].effect == pytest.approx(max(variance_inflation_factor(X, k) for k in (1, 3)))
    assert nf.fit("y ~ x + w", data, noise="student_t").check()["outliers"].verdict != "fail"


def line(seed, rows=1000, **wild):
    """`wild` holds values for the leading rows of a column."""
    random = np.random.default_rng(seed)
    x = random.uniform(1, 5, rows)
    data = {"x": x, "y": x + random.normal(size=rows)}
    for name, values in wild.items():
        data[name][: len(values)] = values
    return pl.DataFrame(data)


def next_step(check):
    return " ".join(str(check).split("Next: ")[1].split())


@pytest.mark.parametrize("noise", ["gaussian", "laplace", "logistic", "huber", "skew_normal"])
@pytest.mark.parametrize("wild", [{"x": [100]}, {"x": [1000]}, {"x": [1e9]}, {"x": [999] * 3}, {"y": [1e4]}])
def test_wild_rows_are_named_and_come_first(noise, wild):
    check = nf.fit("y ~ x", line(0, **wild), noise=noise).check()
    count = len(*wild.values())
    assert check["outliers"].verdict == "fail" and check["outliers"].message.startswith(f"{count} row")
    assert any(f"(position {at})" in check["outliers"].message for at in range(count))
    assert next_step(check).startswith("Look at") and "student_t" in next_step(check)
    assert "fail" not in (check["linearity"].verdict, check["constant_scale"].verdict)


def test_a_row_of_high_leverage_is_judged_by_its_deleted_residual():
    data = line(0, 100, x=[1000], y=[1500])
    peer = sm.OLS(data["y"].to_numpy(), sm.add_constant(data["x"].to_numpy())).fit()
    check = nf.fit("y ~ x", data).check()
    assert check["outliers"].p_value == pytest.approx(peer.outlier_test()[0, 2], rel=0.02)
    assert_same(check, nf.fit("y ~ x", [data[:1], data[:0], data[1:]]).check())
    assert nf.fit("y ~ x", line(0, x=[1000], y=[1000])).check().ok
    assert "(position 0)" in nf.fit("y ~ x", line(0, x=[1000]), noise="student_t").check()["outliers"].message


def test_a_levels_only_row_is_no_outlier_and_hides_none():
    lone = pl.Series(["a", "b"] * 499 + ["a", "c"])
    assert nf.fit("y ~ x + g", line(0).with_columns(g=lone)).check().ok
    for x in 1000, 1e9:
        found = nf.fit("y ~ x + g", line(0, x=[x]).with_columns(g=lone)).check()["outliers"]
        assert found.verdict == "fail" and "(position 0)" in found.message


def test_a_real_fault_is_not_put_down_to_outliers():
    data = make(0).with_columns(x=pl.col("w").exp())
    curved, fanned = (
        data.with_columns(y=pl.col("x") ** 1.5 + pl.col("e")),
        data.with_columns(y=pl.col("x") * pl.col("e")),
    )
    assert "ns(x" in next_step(nf.fit("y ~ x", curved).check())
    assert "scale=" in next_step(nf.fit("y ~ x", fanned).check())
    both = nf.fit(FORMULA, make(0, scale=1 + 3 * pl.col("x"), shift=1e4 * (pl.col("t") == 5))).check()
    assert next_step(both).startswith("Look at that row")


@pytest.mark.parametrize("noise", ["gaussian", "student_t", "skew_normal"])
def test_predictions_that_are_off_on_new_rows_fail(noise):
    fit, new, x, y = nf.fit("y ~ x", line(0), noise=noise), line(1, 20_000), pl.col("x"), pl.col("y")
    for moved, words in (
        (y + 0.5, "too low by 0.4"),
        (y - 0.5, "too high by 0.4"),
        (y + 0.3 * (x - 3), "tilt along x"),
        (x + 1.25 * (y - x), "times as wide"),
    ):
        found = fit.check(new.with_columns(y=moved))["coverage"]
        assert found.verdict == "fail" and "predictions are off" in found.message and words in found.message
    assert fit.check(new).ok and fit.check(new.with_columns(y=y + 0.15)).ok


@pytest.mark.parametrize("rows", [2000, 150_000])
def test_independence_follows_the_order_column(rows):
    from scipy.signal import lfilter

    data = make(0, rows)
    data = data.with_columns(y=pl.col("x") + lfilter([1], [1, -0.5], data["e"].to_numpy()))
    fit = nf.fit("y ~ x", data.sample(fraction=1, shuffle=True, seed=1))
    found = fit.check(order="t")["independence"]
    assert found.verdict == "fail" and found.effect == pytest.approx(0.5, abs=0.05)
    assert fit.check(order="w")["independence"].verdict == "ok"
    assert fit.check()["independence"].verdict == "ok"
    assert nf.fit("y ~ x", data, cov="hac(10)").check(order="t")["independence"].verdict == "minor"


def test_order_with_ties_gaps_and_mistakes():
    data = make(0).sort("e").with_columns(day=pl.date(2024, 1, 1), gap=pl.when(pl.col("t") > 9).then("t"))
    fit = nf.fit(FORMULA, data)
    assert fit.check(order="day")["independence"].verdict == "ok"
    assert fit.check(order="gap")["shape"].effect == fit.check()["shape"].effect
    for order, message in ("tt", "Did you mean 't'"), ("g", "number"), ([1, 2], "must name a column"):
        with pytest.raises(nf.NoisefitError, match=message):
            fit.check(order=order)


def test_robust_errors_answer_only_what_they_allow_for():
    check = nf.fit(FORMULA, make(0, scale=1 + 3 * pl.col("x")), cov="HC3").check()
    assert check["constant_scale"].verdict == "minor" and check["coverage"].verdict == "fail"
    shocks = np.random.default_rng(0).normal(size=100)
    data = make(0, shift=pl.Series(shocks.repeat(10))).with_columns(
        firm=pl.col("t") // 10, other=pl.col("t") % 50
    )
    for cluster, verdict in ("firm", "minor"), ("other", "fail"):
        assert (
            nf.fit(FORMULA, data, cov=f"cluster({cluster})").check(order="t")["independence"].verdict
            == verdict
        )


def test_a_quantile_is_judged_on_its_own_claim():
    check = nf.fit(FORMULA, make(0, 3000, stats.t(2), 1 + 3 * pl.col("x")), noise="quantile(0.9)").check()
    assert check.ok and {check[name].verdict for name in ("shape", "constant_scale", "outliers")} == {
        "skipped"
    }
    bent = nf.fit(FORMULA, make(0, 3000, shift=8 * pl.col("x") ** 2), noise="quantile(0.9)").check()
    assert bent["linearity"].verdict == "fail"
    assert nf.fit("e ~ g + x", make(0, 3000, stats.poisson(3)), noise="quantile(0.7)").check().ok


def test_a_wrong_known_scale_is_named():
    assert nf.fit(FORMULA, make(0), scale=1).check().ok
    assert "known scale" in str(nf.fit(FORMULA, make(0), scale=2).check()).splitlines()[-1]


def test_censoring():
    data = make(0, 3000).with_columns(pl.col("y").clip(2.0))
    assert "censor=(2, None)" in str(nf.fit(FORMULA, data).check()).splitlines()[-1]
    fit = nf.fit(FORMULA, data, censor=(2.0, None))
    assert fit.check().ok and str(fit.check()) == str(fit.check())
    assert nf.fit(FORMULA, make(0, 3000, stats.t(3)), censor=(2.0, None)).check()["shape"].verdict == "fail"


def test_counted_rows_that_are_censored_or_rounded_do_not_rest_on_one_draw():
    data = make(0, 200_000, scale=2.0).select(y=(pl.col("e") * 2).round().clip(-1), g="g")
    table = data.group_by("y", "g").len().sort("y", "g")
    assert nf.fit("y ~ g", table, counts="len", censor=(-1.0, None)).check()["outliers"].verdict == "ok"
    exact = data.with_columns(y=(make(0, 200_000)["e"] * 2).round()).group_by("y", "g").len().sort("y", "g")
    assert nf.fit("y ~ g", exact, counts="len").check().ok


def test_rounding_is_harmless_but_a_class_is_not():
    data = make(0, 5000).with_columns(
        r=(pl.col("e") * 1.5).round() / 10, flag=(pl.col("y") > 2).cast(pl.Float64)
    )
    assert nf.fit("r ~ g", data).check().ok
    assert nf.fit("flag ~ x", data).check()["support"].options == {"noise": "binomial"}
    rating = data.with_columns(r=(pl.col("y") / 2).round().clip(0, 2) + 1)
    assert "fit_classifier" in nf.fit("r ~ x", rating).check()["shape"].suggestion


def test_exact_fits_and_tiny_samples_are_skipped():
    exact = nf.fit("y ~ x", {"x": np.arange(20.0), "y": 2 * np.arange(20.0)}).check(order="x")
    tiny = nf.fit("y ~ x", make(0, 6)).check()
    for check, reason in (exact, "every row"), (tiny, "Too few rows"):
        assert check.ok and set(verdicts(check).values()) == {"skipped"} and reason in str(check)


def test_a_factor_with_many_small_levels():
    data = make(0, 2400).with_columns(unit=np.random.default_rng(0).integers(1000, size=2400))
    assert nf.fit(f"{FORMULA} + C(unit)", data).check().ok


@pytest.mark.parametrize("options", [{}, {"noise": "student_t", "scale": "~ w"}, {"censor": (1.0, None)}])
def test_units_and_blocks_do_not_matter(options):
    data = make(0, 500, stats.t(5), 1 + pl.col("x"))
    check = nf.fit(FORMULA, data, **options).check(order="t")
    blocks = [data[:1], data[:0], data[1:77], data[77:]]
    assert_same(check, nf.fit(FORMULA, blocks, **options).check(order="t"))
    moved = data.with_columns(y=(pl.col("y") - 1) * 1e-80 + 1e-78, x=pl.col("x") + 1e5, w=pl.col("w") * 1e40)
    options = options | {"censor": (1e-78, None)} if "censor" in options else options
    # An offset moves the response away from 0, which is the business of support.
    assert_same(check, nf.fit(FORMULA, moved, **options).check(order="t"), rtol=1e-3, but="support")


def test_large_data_is_checked_alike_in_any_blocks():
    data = make(0, 90_000, stats.t(20))
    blocks = list(data.iter_slices(25_001))
    assert_same(nf.fit(FORMULA, data).check(order="x"), nf.fit(FORMULA, blocks).check(order="x"))


def test_dask_partitions_are_checked_alike():
    import dask
    import dask.dataframe as dd

    data = make(0, 600, stats.t(5)).to_pandas()
    with dask.config.set(scheduler="synchronous"):
        spread = nf.fit(FORMULA, dd.from_pandas(data, npartitions=3), noise="logistic").check(order="t")
    assert_same(nf.fit(FORMULA, data, noise="logistic").check(order="t"), spread)


def test_counts_are_repeats_and_weights_are_scales():
    data = make(0, 400, stats.t(8)).with_columns(n=pl.col("t") % 4, p=pl.col("w").exp())
    repeated = data[np.repeat(np.arange(400), data["n"])]
    assert_same(nf.fit(FORMULA, data, counts="n").check(), nf.fit(FORMULA, repeated).check())
    uneven = make(0, scale=(-pl.col("w") / 2).exp()).with_columns(p=pl.col("w").exp() * 1e12)
    assert nf.fit(FORMULA, uneven, weights="p").check().ok and not nf.fit(FORMULA, uneven).check().ok


def test_the_best_fit_to_engels_households_passes_despite_their_filing_order():
    path = __file__.rsplit("tests", 1)[0] + "examples/engel.csv"
    assert nf.compare("foodexp ~ income", path).best.check().ok


def test_a_loaded_fit_takes_the_data():
    data = make(0, 200)
    fit = nf.fit(FORMULA, data, noise="logistic")
    loaded = pickle.loads(pickle.dumps(fit))
    assert str(loaded.check(data)) == str(fit.check())
    with pytest.raises(nf.NoisefitError, match="data="):
        loaded.check()


@pytest.mark.parametrize("noise", ["laplace", "logistic", "student_t", "skew_normal"])
def test_tabulated_normal_scores(noise):
    probs = stats.norm.cdf(scores := np.linspace(-5, 5, 41))
    stated = {"student_t": nf.StudentT(3), "skew_normal": nf.SkewNormal(5), "laplace": nf.Laplace()}
    table = NormalScores(stated.get(noise, nf.Logistic()))
    np.testing.assert_allclose(table(LAWS[noise].ppf(probs)), scores, atol=1e-3)


def test_the_command_ends_with_the_verdict_and_loads_nothing_heavy():
    script = (
        "import sys; from noisefit.cli import main;"
        "arguments = ['fit', 'examples/engel.csv', 'foodexp ~ income'];"
        "main(arguments); main([*arguments, '--json']);"
        "assert not {'scipy.stats', 'scipy.optimize', 'polars', 'numba'} & set(sys.modules)"
    )
    root = __file__.rsplit("tests", 1)[0]
    lines = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=root
    )
    *text, line = lines.stdout.splitlines()
    verdict, advice = " ".join(text).split("Verdict: ")[1].split("Next: ")
    assert verdict.startswith("the model fails on constant_scale") and "scale" in advice
    assert json.loads(line)["check"]["constant_scale"]["verdict"] == "fail"
