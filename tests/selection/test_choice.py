"""Which candidate wins: by the kind of response, on few rows, beside outliers, and on real data."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from reference import require_folder
from scipy import stats

import noisefit as nf
from noisefit.cli import main


def field(name):
    folder = require_folder() / "field"
    formulas = {case["name"]: case["formula"] for case in json.loads((folder / "index.json").read_text())}
    return formulas[name], pl.read_csv(folder / f"{name}.csv", infer_schema_length=None)


def drawn(draw, rows=1000, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return pl.DataFrame({"x": x, "y": draw(random, 1 + 0.5 * x)})


@pytest.mark.parametrize(
    ("noise", "draw"),
    [
        ("poisson", lambda random, at: random.poisson(np.exp(at))),
        ("negative_binomial", lambda random, at: random.negative_binomial(2, 2 / (2 + np.exp(at)))),
        ("gamma", lambda random, at: random.gamma(3, np.exp(at) / 3)),
        ("lognormal", lambda random, at: random.lognormal(at, 0.6)),
        ("weibull", lambda random, at: np.exp(at) * random.weibull(2, len(at))),
    ],
)
def test_the_true_family_wins(noise, draw):
    assert nf.fit("y ~ x", drawn(draw), noise="auto").noise.name == noise


def test_two_values_get_binomial_noise_however_they_are_spelt():
    data = drawn(lambda random, at: at + random.logistic(size=len(at)) > 1, 200)
    want = list(nf.fit("y ~ x", data, noise="binomial").coef.values())
    yes = pl.col("y")
    for spelt in (
        yes,
        yes.cast(int),
        1 + yes.cast(int),
        pl.when(yes).then(pl.lit("yes")).otherwise(pl.lit("no")),
    ):
        comparison = nf.compare("y ~ x", data.with_columns(y=spelt))
        assert comparison.table()["noise"].to_list() == ["binomial"] and "logit link" in str(comparison)
        np.testing.assert_allclose(list(comparison.best.coef.values()), want)
    assert nf.fit("y ~ x", data, noise="auto(link=probit)").link == "probit"
    assert nf.fit("y ~ x", data, noise="auto(link=identity)").link == "identity"
    successes = drawn(lambda random, at: random.binomial(9, stats.logistic.cdf(at)), 50).with_columns(n=9)
    assert nf.fit("y ~ x", successes, noise="auto", trials="n").noise.name == "binomial"


def test_censored_times_get_the_positive_noises():
    data = drawn(lambda random, at: np.exp(at) * random.weibull(1.2, len(at)), 400)
    data = data.with_columns(seen=pl.col("y") < 6, y=pl.col("y").clip(None, 6))
    data = data.with_columns(low=pl.col("y").floor(), high=pl.when("seen").then(pl.col("y").ceil()))
    for formula, options in ("y ~ x", {"event": "seen"}), ("interval(low, high) ~ x", {}):
        comparison = nf.compare(formula, data, scales=[None], **options)
        assert comparison.best.link == "log"
        assert {"laplace", "poisson"}.isdisjoint(comparison.table()["noise"])


def test_real_survival_times_get_a_noise_for_positive_values():
    lung = require_folder() / "data" / "lung.csv"
    assert nf.fit("time ~ age + sex", lung, noise="auto", event="status == 2").noise.name == "weibull"


def test_beside_counts_a_density_is_integrated_over_the_rounding():
    data = drawn(lambda random, at: random.poisson(np.exp(at - 2)), 300)
    table, plain = (
        nf.compare("y ~ x", data, noises=["gaussian", "poisson"], scales=[None]).table(),
        nf.fit("y ~ x", data),
    )
    law, y = stats.norm(plain.predict(data), plain.scale), data["y"].to_numpy()
    want = np.log(law.sf(y - 0.5) - law.sf(y + 0.5)).sum()
    assert table.filter(noise="gaussian")["loglik"].item() == pytest.approx(want)
    assert table["link"].to_list() == ["log", "identity"]


def test_a_link_needs_a_clear_lead_and_can_be_ruled_out():
    data = drawn(lambda random, at: random.gamma(60, np.exp(at / 10) / 60), 400)
    comparison = nf.compare("y ~ x", data, noises=["gaussian", "gamma"], scales=[None])
    assert -10 < comparison.table().filter(noise="gamma")["difference"].item() < 0
    assert comparison.best.link == "identity" and "A link changes" in comparison.failures[0].reason
    data = drawn(lambda random, at: random.gamma(3, np.exp(at) / 3), 200)
    assert set(nf.compare("y ~ x", data, link="identity").table()["link"].drop_nulls()) == {"identity"}
    for noise, message in (
        ("auto(link=logit)", "No noise with the logit link"),
        ("auto(lnk=log)", "must be 'auto'"),
    ):
        with pytest.raises(nf.NoisefitError, match=message):
            nf.fit("y ~ x", data, noise=noise)


def test_effects_are_those_on_the_mean():
    data = drawn(lambda random, at: random.poisson(np.exp(at)), 300)
    comparison = nf.compare("y ~ x", data, noises=["gaussian", "poisson"], scales=[None])
    slope = comparison.best.coef["x"] * data["y"].mean()
    (line,) = (line for line in str(comparison).splitlines() if line.startswith("x "))
    assert float(line.split()[3]) == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_many_coefficients_on_few_rows_stay_with_least_squares(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(60, 15))
    assert nf.fit_arrays(X, X[:, :3].sum(axis=1) + random.normal(size=60), noise="auto").r2 is not None


@pytest.mark.parametrize(("outliers", "x", "y"), [(10, 10, -20), (20, 6, -10), (4, 15, 0)])
def test_outliers_of_high_leverage_do_not_keep_a_robust_fit_from_winning(outliers, x, y):
    random = np.random.default_rng(0)
    clean = random.normal(size=200)
    rows = np.array([clean, 1 + 2 * clean + random.normal(size=200)])
    rows[:, :outliers] = random.normal([[x], [y]], 0.5, (2, outliers))
    best = nf.fit("y ~ x", dict(zip("xy", rows, strict=True)), noise="auto")
    assert best.coef["x"] == pytest.approx(2, abs=0.25) and best.has_mean


def test_a_line_through_one_far_row_does_not_make_outliers_of_the_rows_beyond():
    random = np.random.default_rng(0)
    x = np.append(random.uniform(0, 10, 30), [1000, 1500, 1800])
    y = np.append(x[:30] + random.normal(size=30), [1000, 10, 10])
    comparison = nf.compare("y ~ x", {"x": x, "y": y}, noises=["gaussian", "student_t"], scales=[None])
    assert comparison.best.noise.name == "gaussian" and "predicts the mean" in str(comparison)


def test_an_instrument_gets_a_scale_that_follows_the_mean():
    x, winners = np.repeat([0.0, 1, 2, 5, 10, 20, 50, 100], 5), []
    for seed in range(5):
        y = 0.02 + 0.1 * x + np.hypot(0.01, 0.004 * x) * np.random.default_rng(seed).normal(size=40)
        winners.append(nf.compare("y ~ x", {"x": x, "y": y}).table()["scale"][0])
    assert winners.count("relative") >= 4


def test_a_logged_response_with_heavy_tails_gets_a_sound_mean():
    data = drawn(lambda random, at: np.exp(at + 0.5 * random.standard_t(4, len(at))))
    comparison = nf.compare(["y ~ x", "log(y) ~ x"], data, scales=[None])
    assert comparison.best.predict(data, original_scale=True).mean() == pytest.approx(
        data["y"].mean(), rel=0.25
    )
    assert any("no mean in the units of y" in failure.reason for failure in comparison.failures)


def test_order_and_group_add_dependent_candidates(tmp_path, capsys):
    random = np.random.default_rng(0)
    firm, year, x = np.arange(200) // 10, np.arange(200) % 10, random.normal(size=200)
    data = pl.DataFrame(
        {"firm": firm, "year": year, "x": x, "y": x + random.normal(size=20)[firm] + random.normal(size=200)}
    )
    comparison = nf.compare("y ~ x", data, noises="gaussian", order="year", group="firm")
    assert comparison.best.formula == "y ~ x + (1 | firm)" and not comparison.failures
    serial = nf.fit("y ~ x", data, correlation="ar(2)", order="year", group="firm")
    assert comparison.table().filter(noise="gaussian, ar(2) within firm")["bic"].item() == pytest.approx(
        serial.bic
    )
    assert str(pickle.loads(pickle.dumps(comparison)).check()) == str(comparison.check())
    assert not nf.compare("y ~ x", data, noises="gaussian").check(group="firm").ok
    for formula in "y ~ x + (1 | firm)", "y ~ x | firm":
        assert nf.compare(formula, data).table()["bic"].to_list() == [
            pytest.approx(nf.fit(formula, data).bic)
        ]
    data.write_csv(tmp_path / "panel.csv")
    assert (
        main(["compare", str(tmp_path / "panel.csv"), "y ~ x", "--noise", "gaussian", "--group", "firm"]) == 0
    )
    assert "Best: y ~ x + (1 | firm)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "noise"), [("creditcard", "gamma"), ("quine", "negative_binomial"), ("houseprices", "gamma")]
)
def test_real_amounts_and_counts_get_their_families(name, noise):
    best = nf.fit(*field(name), noise="auto")
    assert best.noise.name == noise and np.isfinite(np.asarray(best.se)).all()


def test_a_fit_to_the_floor_of_a_bounded_response_does_not_win():
    assert nf.fit(*field("chile"), noise="auto").noise.name == "gaussian"


def test_an_exponential_of_a_long_tailed_predictor_does_not_win():
    formula, data = field("mammals")
    errors = [
        data["brain"] - nf.fit(formula, data, noise=noise).predict(data) for noise in ("auto", "gaussian")
    ]
    assert np.linalg.norm(errors[0]) < 1.3 * np.linalg.norm(errors[1])


def test_a_median_through_many_tied_rows_does_not_win():
    random = np.random.default_rng(0)
    g = random.integers(3, size=400)
    y = 12 + 2 * g + np.where(random.random(400) < 0.7, 0, random.choice([-4, -3, 3, 4], 400))
    data = {"g": g, "y": y + 0.5}
    assert np.isnan(nf.fit("y ~ C(g)", data, noise="laplace").se).all()
    best = nf.fit("y ~ C(g)", data, noise="auto")
    assert np.isfinite(best.se).all() and np.isfinite(best.predict_interval(data)["upper"].to_numpy()).all()


def test_rows_at_a_floor_are_not_taken_for_outliers():
    random = np.random.default_rng(0)
    x = random.normal(size=1000)
    data = {"x": x, "y": np.maximum(500 + 700 * x + random.normal(0, 10, 1000), 0)}
    best, plain = (nf.fit("y ~ x", data, noise=noise).score(data) for noise in ("auto", "gaussian"))
    assert best.interval_score[0.95] <= 1.05 * plain.interval_score[0.95]


def test_an_exponential_that_one_row_holds_in_place_does_not_win():
    random = np.random.default_rng(0)
    x = np.append(random.uniform(0, 3, 59), 8.0)
    logs = 0.6 * x + random.normal(0, 0.4, 60)
    logs[-1] = 3.4  # The curve bends here, and only this row shows it.
    result = nf.compare("y ~ x", {"x": x, "y": np.exp(logs)}, noises=["gaussian", "lognormal"], scales=[None])
    assert result.best.noise.name == "gaussian"
    assert "left out" in " ".join(result.table()["status"])


def test_options_that_a_response_cannot_take():
    data = drawn(lambda random, at: random.normal(at), 50).with_columns(yes=pl.col("y") > 1, w=2.0)
    comparison = nf.compare("y ~ x", data, noises=["gamma", "gaussian"])
    assert comparison.best.link == "identity" and "values above 0" in comparison.failures[-1].reason
    for options, message in ({"weights": "w"}, "Use trials="), ({"scale": "power"}, "no scale"):
        with pytest.raises(nf.NoisefitError, match=message):
            nf.fit("yes ~ x", data, noise="auto", **options)
