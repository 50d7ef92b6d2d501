"""`compare` and noise="auto": the choice, the likelihoods behind it, and what it does with failures."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from reference import require_folder
from scipy import stats
from test_checks import FORMULA, LAWS, make

import noisefit as nf
from noisefit.cli import main

ENGEL = str(Path(__file__).resolve().parents[2] / "examples" / "engel.csv")
QUICK = ["gaussian", "laplace", "student_t"]


@pytest.mark.parametrize("noise", ["gaussian", "laplace", "student_t", "skew_normal"])
def test_the_true_noise_wins(noise):
    best = nf.fit(FORMULA, make(0, 5000, LAWS[noise]), noise="auto")
    assert best.noise.name == noise and best.scale is not None


@pytest.mark.parametrize("criterion", ["bic", "aic"])
def test_the_table_is_that_of_separate_fits(criterion):
    data = make(0, 400, stats.t(4), pl.col("x").exp())
    comparison = nf.compare(FORMULA, data, noises=QUICK, criterion=criterion)
    table = comparison.table().filter(status="ok")
    scores = []
    for noise, scale in table.select("noise", "scale").iter_rows():
        alone = nf.fit(FORMULA, data, noise=noise, scale=None if scale == "constant" else scale)
        scores.append(getattr(alone, criterion))
    np.testing.assert_allclose(table[criterion], scores, rtol=1e-9)
    np.testing.assert_allclose(
        [getattr(fit, criterion) for fit in comparison.fits], sorted(scores), rtol=1e-9
    )
    odds = np.exp((min(scores) - np.array(scores)) / 2)
    np.testing.assert_allclose(table["weight"], odds / odds.sum(), rtol=1e-5)
    covered = comparison.best.check().coverage_table().filter(by="all")["inside"]
    assert table.select("coverage_50", "coverage_95", "coverage_99").row(0) == tuple(covered)
    assert all("laplace" not in failure.noise for failure in comparison.failures)


@pytest.mark.parametrize("seed", range(3))
def test_the_scale_formula_is_the_best_subset(seed):
    data = make(seed, 800, scale=(0.3 * pl.col("w") + 0.5 * (pl.col("g") == "c")).exp())
    subsets = [f"~ {' + '.join(terms)}" for size in (1, 2, 3) for terms in combinations("xwg", size)]
    lowest = min(nf.fit(FORMULA, data, scale=scale).bic for scale in subsets)
    assert nf.compare(FORMULA, data, noises="gaussian").best.bic == pytest.approx(lowest)


def test_a_scale_may_be_a_power_or_a_curve():
    for scale, term in (pl.col("x"), "log(x)"), ((0.4 * pl.col("w") ** 2).exp(), "poly(w, 2)"):
        comparison = nf.compare(FORMULA, make(0, 2000, scale=scale), noises="gaussian")
        assert comparison.table()["scale"][0] == f"~ {term}"


def test_one_term_earns_its_place_where_every_term_would_lose_and_repairs_its_group():
    data = make(0, 3000, scale=1 + 0.3 * (pl.col("g") == "c")).with_columns(shop=pl.col("t") % 20)
    formula = f"{FORMULA} + C(shop)"
    best, constant = nf.compare(formula, data, noises="gaussian").best, nf.fit(formula, data)
    assert list(best.scale_coef) == ["Intercept", "g[T.b]", "g[T.c]"]
    assert best.bic < constant.bic < nf.fit(formula, data, scale="~ x + w + g + C(shop)").bic
    assert best.check().ok and not constant.check().ok


def test_on_real_wages_the_winner_is_calibrated_on_held_out_rows():
    data = pl.read_csv(require_folder() / "data" / "cps1985.csv")
    halves, held_out = [data.gather_every(2, offset) for offset in (0, 1)], []
    for train, new in halves, halves[::-1]:
        best = nf.compare("wage ~ education + experience + gender", train, noises=[*QUICK, "skew_t"]).best
        ends = best.predict_interval(new, 0.9)
        held_out.append(
            new.with_columns(inside=(ends["lower"] < new["wage"]) & (new["wage"] < ends["upper"]))
        )
    for group in pl.col("gender"), pl.col("education") > 12:
        for _, inside, rows in (
            pl.concat(held_out).group_by(group).agg(pl.sum("inside"), pl.len()).iter_rows()
        ):
            assert stats.binomtest(inside, rows, 0.9).pvalue > 0.01


def test_the_winner_is_calibrated_on_new_rows_within_groups():
    data = make(0, 12_000, stats.t(4), 1 + (pl.col("g") == "c"))
    best, new = nf.fit(FORMULA, data[:3000], noise="auto"), data[3000:]
    ends = best.predict_interval(new)
    inside = new.with_columns(inside=(ends["lower"] < new["y"]) & (new["y"] < ends["upper"]))
    np.testing.assert_allclose(inside.group_by("g").agg(pl.mean("inside"))["inside"], 0.95, atol=0.02)


def test_the_jacobian_makes_responses_comparable():
    i = np.arange(1.0, 9)
    data = {"i": i, "y": 1000 * (1 + 2 * i + 0.1 * np.array([1, -1, -1, 1, 1, -1, -1, 1]))}
    assert nf.compare(["log(y) ~ i", "y ~ i"], data).best.formula == "y ~ i"
    table = nf.compare(
        ["y ~ i", "I(y / 7) ~ i", "log(y) ~ i"], data, noises="gaussian", scales=[None]
    ).table()
    loglik, logs = dict(table.select("formula", "loglik").iter_rows()), nf.fit("log(y) ~ i", data)
    assert loglik["I(y / 7) ~ i"] == pytest.approx(loglik["y ~ i"])
    want = stats.lognorm.logpdf(data["y"], logs.scale, scale=np.exp(logs.predict(data))).sum()
    assert loglik["log(y) ~ i"] == pytest.approx(want)


def test_all_candidates_use_the_same_rows_and_failures_are_listed():
    data = make(0, 200).with_columns(w=pl.when(pl.col("t") >= 20).then("w"))
    comparison = nf.compare(["y ~ x", "y ~ x + w", "log(y) ~ x", "I(y^2) ~ x"], data, noises=QUICK)
    assert {fit.nobs for fit in comparison.fits} == {180} and comparison.best.formula == "y ~ x + w"
    reasons = {failure.formula: failure.reason for failure in comparison.failures}
    assert "row" in reasons["log(y) ~ x"] and "one-to-one" in reasons["I(y^2) ~ x"]
    assert "one-to-one" in " ".join(str(comparison).split())
    assert all(str(fit.check()) for fit in comparison.fits)


def test_weights_are_precisions_for_laplace_too(tmp_path):
    data = make(0, 3000, stats.laplace(), (-pl.col("w") / 2).exp()).with_columns(p=pl.col("w").exp())
    best = nf.compare(FORMULA, data, noises=QUICK, weights="p").best
    assert best.noise.name == "laplace"
    law = stats.laplace(best.predict(data), best.scale / np.sqrt(data["p"].to_numpy()))
    assert best.loglik == pytest.approx(law.logpdf(data["y"]).sum())
    best.save(tmp_path / "best.json")
    loaded = nf.load(tmp_path / "best.json")
    np.testing.assert_allclose(loaded.predict_quantiles(data, [0.9])[:, 0], law.ppf(0.9), rtol=1e-9)
    assert str(loaded) == str(best) and "power 0.5" in str(best) and loaded.check(data).ok


def test_counts_blocks_and_units_do_not_matter():
    data = make(0, 300, stats.t(4), pl.col("x").exp()).with_columns(n=1 + pl.col("t") % 3)
    want = nf.compare(FORMULA, data[np.repeat(np.arange(300), data["n"])], noises=QUICK).table()
    moved = data.with_columns(y=pl.col("y") * 1e-50, w=pl.col("w") * 1e9)
    for other in data, iter(data.iter_slices(70)), moved:
        got = nf.compare(FORMULA, other, noises=QUICK, counts="n").table()
        assert got.select("noise", "scale").equals(want.select("noise", "scale"))
        np.testing.assert_allclose(got["difference"], want["difference"], atol=1e-5)


def test_a_noise_that_is_cut_off_gives_way_to_one_with_standard_errors():
    noises, left_out = ["gaussian", "skew_normal"], 0
    for seed in range(6):
        comparison = nf.compare(FORMULA, make(seed, 25), noises=noises, scales=[None])
        assert np.isfinite(np.asarray(comparison.best.se)).all()
        left_out += any("extreme rows" in failure.reason for failure in comparison.failures)
    assert left_out
    best = nf.compare(FORMULA, make(0, 300, stats.halfnorm()), noises=noises).best
    assert best.noise.name == "skew_normal" and np.isfinite(np.asarray(best.se)).all()


def test_a_pile_of_zeros_does_not_flatten_the_winner():
    data = make(0, 400).with_columns((pl.col("y") - 3.5).clip(0))
    comparison = nf.compare(FORMULA, data, noises=["gaussian", "skew_normal"], scales=[None])
    assert comparison.best.noise.name == "gaussian" and "censor=(0, None)" in str(comparison)


def test_auto_keeps_a_stated_scale_and_takes_arrays():
    data = make(0, 500, scale=(pl.col("w") / 2).exp())
    X, y = data.select("x", "w").to_numpy(), (data["y"] - (data["g"] == "b")).to_numpy()
    assert list(nf.fit_arrays(X, y, noise="auto").scale_coef) == ["Intercept", "x1"]
    assert list(nf.fit_arrays(X, y, noise="auto", scale=X[:, :1]).scale_coef) == ["Intercept", "z0"]
    assert nf.fit(FORMULA, data, noise="auto", scale=2).scale == 2


def test_censoring_and_covariances_that_only_some_noises_have():
    data = make(0, 600, stats.t(3))
    censored = nf.compare(FORMULA, data, noises=QUICK, censor=(1.0, None), cov="HC3")
    assert censored.best.noise.name == "student_t" and censored.best.cov == "HC1"
    assert "HC3 has no meaning" in str(censored) and "censor" in censored.failures[0].reason


def test_it_says_when_even_the_winner_fails():
    comparison = nf.compare(FORMULA, make(0, shift=8 * pl.col("x") ** 2), noises=QUICK)
    assert "Even the winner fails" in str(comparison) and not comparison.check().ok


def test_an_exact_fit():
    comparison = nf.compare("y ~ x", {"x": np.arange(20.0), "y": 2 * np.arange(20.0)})
    assert comparison.best.noise.name == "gaussian" and "every row" in str(comparison)


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        ([], {}, "formulas is empty"),
        (["y ~ x", "w ~ x"], {}, "same column"),
        (["y ~ x", "exp(y) ~ x"], {"censor": (0, None)}, "Compare one response"),
        ("y ~ x", {"criterion": "dic"}, "'bic', 'aic'"),
        ("y ~ x", {"noises": ["gausian"]}, "Did you mean 'gaussian'"),
        ("y ~ x", {"noises": ["quantile(0.9)"]}, "cannot be ranked"),
        ("y ~ x", {"correlation": "ar(1)"}, "if given order="),
        ("y ~ x", {"scales": ["x"]}, "Unknown scale"),
        ("y ~ x", {"noise": "laplace"}, "Did you mean 'noises'"),
        ("y ~ x", {"noises": "laplace", "scales": "~ x"}, "scale formula"),
        ("log(y - 100) ~ x", {}, "row 1"),
    ],
)
def test_mistakes(formulas, options, message):
    with pytest.raises(nf.NoisefitError, match=message):
        nf.compare(formulas, make(0, 50), **options)


def test_the_command(tmp_path, capsys):
    arguments = ["compare", ENGEL, "foodexp ~ income", "--noise", "gaussian", "--noise", "laplace"]
    arguments += ["--scale", "auto"]
    assert main(arguments) == 0
    text = capsys.readouterr().out
    assert "Best: gaussian noise, log(scale) ~ log(income)" in text and "Verdict:" in text
    assert main([*arguments, "--json", "--save", str(tmp_path / "best.json")]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["best"]["coef"] == dict(nf.load(tmp_path / "best.json").coef)
    assert printed["table"][0]["bic"] == pytest.approx(
        nf.fit("foodexp ~ income", ENGEL, scale="~ log(income)").bic
    )
