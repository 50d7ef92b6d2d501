"""`Fit.score` and `cross_validate`, against scores worked out from predictions or by other libraries."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.model_selection import TimeSeriesSplit

import noisefit as nf
from noisefit.cli import main

ENGEL = str(Path(__file__).resolve().parents[2] / "examples" / "engel.csv")


def panel(seed=0, rows=120):
    random = np.random.default_rng(seed)
    x, firm = random.normal(size=rows), np.arange(rows) % 10
    y = np.exp(1 + 0.4 * x + 0.3 * random.normal(size=10)[firm] + 0.3 * random.normal(size=rows))
    return pl.DataFrame({"x": x, "y": y, "firm": firm, "year": np.arange(rows) // 10, "n": 1 + firm % 3})


def test_a_least_squares_score_is_that_of_statsmodels():
    train, new = panel(), panel(1)
    score = nf.fit("y ~ x", train).score(new)
    theirs = sm.OLS(train["y"].to_numpy(), sm.add_constant(train["x"].to_numpy())).fit()
    predicted, y = theirs.get_prediction(sm.add_constant(new["x"].to_numpy())), new["y"].to_numpy()
    errors = y - predicted.predicted_mean
    assert score.log_score == pytest.approx(stats.norm.logpdf(errors, 0, theirs.resid.std()).mean())
    assert (score.rmse, score.mae) == pytest.approx((np.sqrt(np.mean(errors**2)), np.abs(errors).mean()))
    for level in 0.5, 0.95, 0.99:
        lower, upper = predicted.conf_int(obs=True, alpha=1 - level).T
        missed = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
        assert score.coverage[level] == pytest.approx(np.mean(missed == 0))
        assert score.interval_score[level] == pytest.approx(np.mean(upper - lower + 2 / (1 - level) * missed))


def test_a_logged_response_scores_as_a_lognormal_one():
    train, new = panel(), panel(1)
    logged, lognormal = nf.fit("log(y) ~ x", train), nf.fit("y ~ x", train, noise="lognormal")
    want = stats.lognorm.logpdf(new["y"], logged.scale, scale=np.exp(logged.predict(new))).mean()
    one, other = logged.score(new), lognormal.score(new)
    assert one.log_score == pytest.approx(want) and other.log_score == pytest.approx(want)
    assert one.rmse == pytest.approx(other.rmse) and "units of y" in str(one)


def test_counts_and_gaps_in_the_scored_rows():
    fit, new = nf.fit("y ~ x", panel(), counts="n"), panel(1)
    repeated = fit.score(new[np.repeat(np.arange(len(new)), new["n"])].with_columns(n=1))
    score = fit.score(pl.concat([new, new[:2].with_columns(y=None)], how="vertical_relaxed"))
    assert (score.nobs, score.n_dropped) == (repeated.nobs, 2)
    assert (score.rmse, score.log_score) == pytest.approx((repeated.rmse, repeated.log_score))


def test_yes_or_no_and_censored_responses():
    data = panel().with_columns(big=pl.col("y") > 3, seen=pl.col("firm") > 2, top=pl.col("y").clip(None, 4))
    fit = nf.fit("big ~ x", data, noise="binomial")
    assert fit.score(data).rmse ** 2 == pytest.approx(
        np.mean((data["big"].to_numpy() - fit.predict(data)) ** 2)
    )
    survival = nf.fit("y ~ x", data, noise="weibull", event="seen")
    score = survival.score(data)
    assert score.log_score == pytest.approx(survival.loglik / 120) and np.isnan(score.rmse)
    clipped = nf.fit("y ~ x", data, noise="lognormal", censor=(None, 4))
    want = (data["top"] - clipped.predict(data, observed=True)).abs().mean()
    assert clipped.score(data).mae == pytest.approx(want) and clipped.score(data).coverage[0.99] > 0.95
    assert np.isnan(nf.fit("y ~ x", data, noise="quantile(0.9)").score(data).coverage[0.95])


def test_leaving_out_one_row_at_a_time_gives_the_press_statistic():
    data = panel(rows=30)
    theirs = sm.OLS(data["y"].to_numpy(), sm.add_constant(data["x"].to_numpy())).fit().get_influence()
    assert nf.cross_validate("y ~ x", data, folds=30).rmse ** 2 == pytest.approx(theirs.ess_press / 30)


def pooled_rmse(formula, splits, **options):
    errors = [new["y"] - nf.fit(formula, train, **options).predict(new) for train, new in splits]
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))


def test_with_order_only_earlier_rows_are_fitted():
    data = panel(rows=100).with_columns(t=pl.int_range(100))
    splits = [(data[train], data[new]) for train, new in TimeSeriesSplit(5).split(data)]
    shuffled = data.sample(fraction=1, shuffle=True, seed=0)
    assert nf.cross_validate("y ~ x", shuffled, order="t").rmse == pytest.approx(pooled_rmse("y ~ x", splits))
    options = {"correlation": "ar(1)", "order": "year", "group": "firm"}
    splits = [
        (data.filter(pl.col("year") < at), data.filter(pl.col("year").is_between(at, at + 2)))
        for at in (4, 7)
    ]
    score = nf.cross_validate("y ~ x", data, folds=2, **options)
    assert score.rmse == pytest.approx(pooled_rmse("y ~ x", splits, **options))


def test_with_group_whole_groups_are_held_out():
    data, formula = panel(), "y ~ x + (1 | firm)"
    splits = [(data.filter(pl.col("firm") != firm), data.filter(firm=firm)) for firm in range(10)]
    assert nf.cross_validate(formula, data, folds=10, group="firm").rmse == pytest.approx(
        pooled_rmse(formula, splits)
    )


def test_the_kind_of_data_does_not_matter(tmp_path):
    data = panel().select("x", "y", firm=pl.format("f{}", "firm"))
    data.write_csv(tmp_path / "panel.csv")
    for options in {}, {"group": "firm"}:
        want = nf.cross_validate("y ~ .", data, **options)
        for other in data.to_pandas(), iter(data.iter_slices(25)), tmp_path / "panel.csv":
            assert nf.cross_validate("y ~ .", other, **options).log_score == pytest.approx(want.log_score)
    assert nf.cross_validate("y ~ x", data, seed=1).rmse != nf.cross_validate("y ~ x", data).rmse
    assert str(pickle.loads(pickle.dumps(want))) == str(want)


@pytest.mark.parametrize("formula", ["y ~ x + C(firm)", "y ~ x | firm"])
def test_a_level_that_only_a_held_out_row_has_is_counted(formula):
    data = panel().with_columns(firm=pl.when(pl.int_range(120) == 7).then(99).otherwise("firm"))
    score = nf.cross_validate(formula, data)
    assert (score.nobs, score.n_dropped) == (119, 1) and "fitted rows lack: 1" in str(score)


def test_auto_chooses_in_each_fold_and_the_command_agrees(capsys):
    score = nf.cross_validate("foodexp ~ income", ENGEL, noise="auto", folds=2)
    assert score.log_score > nf.cross_validate("foodexp ~ income", ENGEL, folds=2).log_score
    assert score.table()["rows"].to_list() == [118, 117]
    assert main(["validate", ENGEL, "foodexp ~ income", "--noise", "auto", "--folds", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["coverage"]["0.95"] == score.coverage[0.95]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "whole number from 2"),
        ({"folds": 11, "group": "firm"}, "10 groups in firm"),
        ({"folds": 12, "order": "year"}, "12 distinct values"),
        ({"nois": "laplace"}, "Did you mean 'noise'"),
        ({"group": "frim"}, "Did you mean 'firm'"),
        ({"noise": "poisson"}, "In fold 1 of 5: .* whole numbers"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(nf.NoisefitError, match=message):
        nf.cross_validate("y ~ x", panel(), **options)


def test_absorbed_groups_cannot_be_held_out():
    with pytest.raises(nf.NoisefitError, match="no absorbed effect of 'firm'"):
        nf.cross_validate("y ~ x | firm", panel(), group="firm")
