"""Support, the verdict `unclear`, and advice: it can be run, and following it helps."""

import json
import shlex

import numpy as np
import polars as pl
import pytest
from scipy import signal, stats

import noisefit as nf
from noisefit.checks.advice import rewritten
from noisefit.cli import main
from noisefit.design.arguments import make_spec


def rows_of(seed, draw, rows=600):
    random = np.random.default_rng([seed, rows])
    x, w = random.uniform(size=rows), random.normal(size=rows)
    g = random.choice(["a", "b", "c"], rows)
    return pl.DataFrame({"x": x, "w": w, "g": g, "y": draw(random, x, w, g)})


FAULTS = {
    "curve": ("linearity", lambda r, x, w, g: np.sin(7 * x) + w + r.normal(size=len(x)) / 2),
    "interaction": ("linearity", lambda r, x, w, g: 3 * x + w + 4 * x * w + r.normal(size=len(x))),
    "fan": ("constant_scale", lambda r, x, w, g: w + np.exp(2 * x) * r.normal(size=len(x))),
    "funnel at both ends": ("constant_scale", lambda r, x, w, g: r.normal(w, 0.3 + 6 * (x - 0.5) ** 2)),
    "wide level": ("constant_scale", lambda r, x, w, g: r.normal(w, 1 + 2 * (g == "b"))),
    "relative error": ("constant_scale", lambda r, x, w, g: (20 + 30 * x + 4 * w) * r.normal(1, 0.1, len(x))),
    "heavy tails": ("shape", lambda r, x, w, g: w + r.standard_t(2.5, len(x))),
    "skew": ("shape", lambda r, x, w, g: w + stats.skewnorm(6).rvs(len(x), r)),
    "costs": ("support", lambda r, x, w, g: np.exp(x + w / 3) * r.gamma(1.2, size=len(x))),
    "counts": ("support", lambda r, x, w, g: r.poisson(np.exp(x + w / 3 - 0.5))),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_following_the_advice_removes_the_finding_and_helps_new_rows(fault):
    name, draw = FAULTS[fault]
    data, new = rows_of(0, draw), rows_of(1, draw, 4000)
    before = nf.fit("y ~ x + w + g", data)
    found = before.check()[name]
    assert found.verdict == "fail"
    after = nf.fit(data=data, **({"formula": "y ~ x + w + g"} | found.options))
    assert after.check()[name].verdict != "fail"

    def scores(fit):
        ends, y = fit.predict_interval(new), new["y"].to_numpy()
        lower, upper = ends["lower"].to_numpy(), ends["upper"].to_numpy()
        outside = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
        return np.mean(upper - lower + 40 * outside), np.std(y - np.asarray(fit.predict(new)))

    assert (np.divide(scores(after), scores(before)) < 1.03).all()


def test_a_power_law_over_several_decades_is_sent_to_logs():
    random = np.random.default_rng(0)
    x = random.lognormal(sigma=3, size=100)
    data = {"x": x, "y": x**0.6 * random.lognormal(sigma=0.3, size=100)}
    assert nf.fit("y ~ x", data).check()["constant_scale"].options == {"formula": "log(y) ~ log(x)"}


def test_a_calibration_line_fails_on_its_scale():
    x = np.repeat([0.0, 1, 2, 5, 10, 20, 50, 100], 5)
    for seed in range(10):
        y = 0.02 + 0.1 * x + np.hypot(0.01, 0.004 * x) * np.random.default_rng(seed).normal(size=40)
        check = nf.fit("y ~ x", {"x": x, "y": y}).check()
        assert (
            check["constant_scale"].verdict == "fail" and "'relative'" in check["constant_scale"].suggestion
        )


def test_the_curve_that_is_advised_along_time_forecasts_soundly():
    t = np.arange(144.0)
    data = pl.DataFrame({"t": t, "y": 10 * np.log(t + 12) + np.random.default_rng(0).normal(size=144)})
    after = nf.fit(data=data[:120], **nf.fit("y ~ t", data[:120]).check()["linearity"].options)
    ends = after.predict_interval(data[120:])
    assert ((ends["lower"] < data["y"][120:]) & (data["y"][120:] < ends["upper"])).mean() > 0.85


def test_a_known_scale_gets_the_chi_squared_test_and_a_random_intercept():
    random = np.random.default_rng(0)
    variance, x, noise = random.uniform(0.1, 1, 13), random.normal(size=13), random.normal(size=13)
    design = np.column_stack([np.ones(13), x]) / np.sqrt(variance)[:, None]
    noise -= design @ np.linalg.lstsq(design, noise)[0]
    y = x + noise * np.sqrt(variance * 30.7 / (noise @ noise))
    data = {"study": list("abcdefghijklm"), "x": x, "v": variance, "y": y}
    found = nf.fit("y ~ x", data, weights="1/v", scale=1).check()["dispersion"]
    assert found.verdict == "fail" and found.options == {"formula": "y ~ x + (1 | study)"}
    assert (found.p_value, found.effect) == pytest.approx((2 * stats.chi2.sf(30.7, 11), 30.7 / 11))
    assert nf.fit(data=data, weights="1/v", scale=1, **found.options).check().ok


def test_support_is_the_probability_of_impossible_values():
    data = rows_of(0, FAULTS["costs"][1])
    fit = nf.fit("y ~ x + w", data)
    impossible = stats.norm.cdf(0, np.asarray(fit.predict(data)), fit.scale).mean()
    assert fit.check()["support"].effect == pytest.approx(impossible)
    assert nf.fit("y ~ x + w", data.with_columns(pl.col("y") + 100)).check()["support"].verdict == "ok"


@pytest.mark.parametrize("noise", ["gaussian", "student_t"])
def test_a_code_for_missing_is_told_from_a_limit(noise, tmp_path):
    data = rows_of(0, lambda r, x, w, g: r.normal(15 + 5 * w, 8))
    data.with_columns(y=pl.when(pl.col("x") < 1 / 3).then(-99.99).otherwise("y")).write_csv(
        tmp_path / "a.csv"
    )
    check = nf.fit("y ~ w", tmp_path / "a.csv", noise=noise).check()
    assert check["support"].options == {"missing": [-99.99]}
    assert "missing=[-99.99]" in str(check).split("Next: ")[1] and "censor" not in str(check)
    assert nf.fit("y ~ w", nf.read(tmp_path / "a.csv", **check["support"].options), noise=noise).check().ok
    clipped = nf.fit("y ~ w", data.with_columns(pl.col("y").clip(None, 20.5)), noise=noise).check()
    assert clipped["support"].options == {"censor": (None, 20.5)}


def test_unclear_is_a_material_effect_without_clear_evidence():
    def fan(random, x, w, g):
        return random.normal(w, 1 + 2 * x)

    checks = [nf.fit("y ~ x", rows_of(seed, fan, 120)).check() for seed in range(12)]
    unclear = [check for check in checks if check["constant_scale"].verdict == "unclear" and check.ok]
    assert unclear
    for check in unclear:
        found = check["constant_scale"]
        assert 0.005 <= found.p_value < 0.05 and found.effect >= 1.25 and "too few" in found.message
        assert "unclear whether" in " ".join(str(check).split())


def test_coverage_says_what_an_interval_holds():
    check = nf.fit("y ~ w", rows_of(0, lambda r, x, w, g: r.standard_t(1.5, len(x)))).check()
    assert "where it should hold" in check["coverage"].message


@pytest.mark.parametrize(
    "formula",
    [
        "log(`a b`) ~ 0 + x * C(g, ref='b') + offset(log(n))",
        "y ~ x + (x || `the school`) + (1 | a/b)",
        "y ~ poly(x, 2) | firm + a:b",
        "interval(low, high) ~ 1",
    ],
)
def test_a_rewritten_formula_means_the_same(formula):
    def meaning(mean):
        random = [(term.grouping, term.effects.intercept, term.effects.terms) for term in mean.random]
        return mean.response, mean.intercept, mean.terms, mean.offsets, random, mean.absorbed

    spec = make_spec(formula)
    assert meaning(make_spec(rewritten(spec)).mean) == meaning(spec.mean)


def test_the_command_checks_a_saved_model_and_spells_its_advice(tmp_path, capsys):
    data, model, table = (
        rows_of(0, FAULTS["wide level"][1]),
        str(tmp_path / "m.json"),
        str(tmp_path / "a.csv"),
    )
    data.with_columns(t=pl.int_range(600), s=signal.lfilter([1], [1, -0.8], data["w"])).write_csv(table)
    assert main(["fit", table, "y ~ w + g", "--no-check", "--save", model]) == 0
    capsys.readouterr()
    assert main(["check", model, table]) == 1
    advice = shlex.split(capsys.readouterr().out.split("Next: Try ")[1].split(". For")[0])[:2]
    assert advice == ["--scale", "~ g"]
    assert main(["fit", table, "y ~ w + g", *advice, "--no-check", "--save", model]) == 0
    capsys.readouterr()
    assert main(["check", model, table, "--json", "--order", "t"]) == 0
    assert json.loads(capsys.readouterr().out)["ok"]
    assert main(["check", model, table, "--order", "nothing"]) == 2
    assert main(["classify", table, "g ~ x", "--save", model]) == 0
    assert main(["check", model, table]) == 2 and "classifier" in capsys.readouterr().err
