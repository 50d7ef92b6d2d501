"""Effects, means, tests of terms, expressions and calibration, against independent computations."""

import pickle
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import noisefit as nf
from noisefit.inference.multiplicity import range_tail


@pytest.fixture(scope="module")
def data():
    random, size = np.random.default_rng(0), 360
    d = pd.DataFrame(
        {
            "x": random.normal(size=size),
            "z": np.exp(random.normal(size=size)),
            "u": random.uniform(size=size),
            "a": random.choice(list("pqr"), size, p=[0.5, 0.3, 0.2]),
            "b": random.choice(["no", "yes"], size),
            "firm": random.integers(12, size=size),
            "year": random.integers(4, size=size),
            "t": np.arange(size),
            "k": random.integers(1, 4, size),
        }
    )
    mean = 0.4 * d.x + 0.3 * np.log(d.z) + 0.5 * (d.a == "q") + 0.3 * d.u + 0.3 * d.x * (d.b == "yes")
    by_firm = random.normal(size=(2, 12))[:, d.firm]
    skewed = np.exp(0.3 * d.x) * stats.skewnorm.rvs(3, size=size, random_state=random)
    return d.assign(
        y=6 + mean + 0.5 * by_firm[0] + 0.3 * by_firm[1] * d.x + 0.5 * random.normal(size=size),
        skewed=6 + mean + skewed,
        n=random.poisson(np.exp(mean + 0.4 * random.normal(size=size)) * d.k),
        yes=random.random(size) < 1 / (1 + np.exp(-mean)),
        positive=np.exp(mean + 0.4 * random.normal(size=size)),
    )


TERMS = "x * b + log(z) + a + u"
FITS = [
    (f"y ~ {TERMS}", {}, {}),
    ("y ~ ns(x, 3) * a + I(z / (1 + z)) + u + b", {"counts": "k", "cov": "HC1"}, {}),
    (f"yes ~ {TERMS}", {"noise": "binomial(link=probit)"}, {}),
    (f"n ~ {TERMS} + offset(log(k))", {"noise": "negative_binomial"}, {}),
    (f"positive ~ {TERMS}", {"noise": "weibull", "scale": "~ x + a"}, {}),
    (f"positive ~ {TERMS}", {"noise": "gamma"}, {"center": "median"}),
    (f"log(positive) ~ {TERMS}", {"scale": "~ u"}, {"original_scale": True}),
    (f"skewed ~ {TERMS}", {"noise": "skew_normal", "scale": "~ x + b"}, {}),
    (f"skewed ~ {TERMS}", {"noise": "skew_normal(3)", "scale": "power"}, {}),
    (f"y ~ {TERMS}", {"noise": "quantile(0.8)"}, {}),
    (f"y ~ {TERMS}", {"censor": (6, None)}, {"observed": True}),
    (f"y ~ {TERMS} + (x | firm)", {}, {}),
    (f"log(y) ~ {TERMS} + (1 | firm)", {}, {"original_scale": True}),
    (f"log(y) ~ {TERMS} | firm + year", {}, {"original_scale": True}),
    (f"y ~ {TERMS}", {"correlation": "ar(1)", "order": "t"}, {}),
]
each_fit = pytest.mark.parametrize(("formula", "options", "scales"), FITS, ids=map(str, range(len(FITS))))


@each_fit
def test_effects_are_differences_of_predictions(data, formula, options, scales):
    fit = nf.fit(formula, data, **options)

    def average(**columns):
        return np.average(
            fit.predict(data.assign(**columns), **scales), weights=data.k if "counts" in options else None
        )

    effects = fit.effects(**scales).set_index(["variable", "contrast"])
    expected = {
        (name, "slope"): (average(**{name: data[name] + 1e-5}) - average(**{name: data[name] - 1e-5})) / 2e-5
        for name in "xzu"
    }
    expected |= {("a", f"{level} - p"): average(a=level) - average(a="p") for level in "qr"}
    expected["b", "yes - no"] = average(b="yes") - average(b="no")
    assert effects.estimate.to_dict() == pytest.approx(expected, rel=1e-5)
    assert (effects.se > 0).all()


@each_fit
def test_means_are_predictions_where_nothing_is_averaged(data, formula, options, scales):
    if "observed" in scales or " | firm + " in formula:
        return
    fit, at = nf.fit(formula, data, **options), {"x": 0.3, "z": 2, "u": 0.5, "b": "yes"}
    means = fit.means("a", at=at, **scales)
    rows = pd.DataFrame({"a": list("pqr"), "k": 1, **at})
    expected = fit.predict_interval(rows, kind="confidence", population=True, **scales)
    np.testing.assert_allclose(means.table()[expected.columns], expected, rtol=1e-7)
    assert np.isfinite(means.pairs().p_value).all() and "Adjusted" in str(means)


def test_errors_of_effects_follow_the_delta_method(data):
    fit = nf.fit("positive ~ x + u", data, noise="lognormal", scale="~ x", cov="model")
    rows = data[:3]
    terms = [
        f"exp(Intercept + x * {x} + u * {u} + exp(2 * (scale:Intercept + scale:x * {x})) / 2)"
        for x, u in zip(rows.x, rows.u, strict=True)
    ]
    by_hand = fit.estimate(f"u * ({' + '.join(terms)}) / 3")
    effects = fit.effects("u", data=rows[["x", "u"]])
    np.testing.assert_allclose(effects[["estimate", "se"]], by_hand[["estimate", "se"]], rtol=1e-6)


def test_the_error_of_a_skewed_mean_allows_for_a_scale_that_follows_it(data):
    fit = nf.fit("skewed ~ x", data, noise="skew_normal(3)", scale="power", cov="model")
    by_hand = fit.estimate(f"Intercept + x + {fit.noise.mean()} * scale:a * (Intercept + x)^scale:k")
    predicted = fit.predict_interval({"x": [1.0]}, kind="confidence")
    np.testing.assert_allclose(predicted["se"], by_hand.se, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"scale": "~ x"}, {"cov": "cluster(firm)"}])
def test_a_plain_coefficient_is_its_own_effect_estimate_and_test(data, options):
    for formula in "y ~ x + a", "y ~ x + a + (1 | firm)":
        if "|" in formula and options:
            continue
        fit = nf.fit(formula, data, **options)
        table = fit.table().set_index("term").loc[["x", "a[T.q]", "a[T.r]"]]
        np.testing.assert_allclose(fit.effects()[table.columns], table, rtol=1e-7)
        np.testing.assert_allclose(fit.estimate(*table.index)[table.columns], table, rtol=1e-7)
        assert fit.anova().p_value[0] == pytest.approx(table.p_value["x"], rel=1e-6)


def test_effects_by_group_from_a_file_and_after_loading(data, tmp_path):
    data.to_csv(tmp_path / "data.csv", index=False)
    fit = nf.fit("yes ~ x * a", tmp_path / "data.csv", noise="binomial")
    effects = fit.effects("x", by="year")
    fit.save(tmp_path / "fit.json")
    loaded = nf.load(tmp_path / "fit.json")
    expected = [loaded.effects("x", data=rows)["se"][0] for _, rows in data.groupby("year")]
    assert isinstance(effects, pl.DataFrame) and effects["year"].to_list() == [0, 1, 2, 3]
    np.testing.assert_allclose(effects["se"], expected, rtol=1e-6)
    assert pickle.loads(pickle.dumps(effects)).plot().axes and loaded.means("a").plot().axes
    assert loaded.means("a").table().equals(fit.means("a").table())


def test_slopes_hold_at_any_size_and_across_a_step():
    random = np.random.default_rng(1)
    x = np.exp(random.normal(0, 5, 300))
    fit = nf.fit("y ~ log(x)", {"x": x, "y": np.log(x) + random.normal(size=300)})
    assert fit.effects()["estimate"][0] == pytest.approx(fit.coef["log(x)"] * np.mean(1 / x), rel=1e-6)
    x = random.integers(0, 9, 300)
    fit = nf.fit("y ~ x * I(x > 4)", {"x": x, "y": 1e9 + x + random.normal(size=300)})
    slope = fit.coef["x"] + fit.coef["x:I(x > 4)[T.True]"] * np.mean(x > 4)
    assert fit.effects("x")["estimate"].to_list() == pytest.approx([slope], rel=1e-7)
    undefined = nf.fit("y ~ sqrt(x)", {"x": x, "y": x + random.normal(size=300)}).effects()
    assert np.isnan(undefined["estimate"][0]) and "undefined" in undefined["note"][0]


def test_effects_of_a_matrix(data):
    X = data[["x", "u"]].to_numpy()
    effects = nf.fit_arrays(X, data.yes.to_numpy(), noise="binomial").effects()
    np.testing.assert_allclose(effects["se"], nf.fit("yes ~ x + u", data, noise="binomial").effects().se)


def test_an_empty_cell_gives_nan_with_a_note(data):
    fit = nf.fit("y ~ a * b + x", data[(data.a != "r") | (data.b != "yes")])
    means = fit.means("a")
    assert means.table().estimate.isna().tolist() == [False, False, True] and "cannot" in str(means)
    assert means.pairs().p_value.isna().tolist() == [False, True, True]
    assert means.pairs().p_value[0] == pytest.approx(means.pairs("none").p_value[0])
    assert fit.effects().estimate.isna().tolist() == [False, True, True, False]
    assert fit.anova().df.tolist() == [2, 1, 1, 1] and fit.anova().note[3]


def test_absorbed_effects_answer_as_their_dummies_do(data):
    absorbed = nf.fit("y ~ x * a + u | firm + year", data)
    dummies = nf.fit("y ~ C(firm) + C(year) + x * a + u", data)
    for answer in (
        lambda fit: fit.means("a").table().iloc[:, 1:],
        lambda fit: fit.means("a").pairs().iloc[:, 1:],
        lambda fit: fit.effects("x", "a").iloc[:, 2:],
        lambda fit: fit.anova(3).iloc[-4:, 1:],
    ):
        np.testing.assert_allclose(answer(absorbed), answer(dummies), rtol=1e-6)
    sized = nf.fit("y ~ x + size | firm", data.assign(size=data.firm**2))
    assert sized.effects().estimate.isna().tolist() == [False, True] and sized.anova().df.tolist() == [1, 0]


def test_means_weight_two_valued_numbers_equally_and_odds_are_ratios(data):
    rows = data.assign(treated=(data.u > 0.8) * 1)
    fit = nf.fit("yes ~ a + treated + x", rows, noise="binomial")
    odds = fit.coef["Intercept"] + fit.coef["treated"] / 2 + fit.coef["x"] * data.x.mean()
    assert fit.means("a").table().estimate[0] == pytest.approx(1 / (1 + np.exp(-odds)))
    pair = fit.means("treated").pairs().iloc[0]
    assert (pair.contrast, pair.estimate) == ("0 / 1", pytest.approx(np.exp(-fit.coef["treated"])))
    with pytest.raises(nf.NoisefitError, match="is a number"):
        fit.means("x")


@pytest.mark.parametrize(("means", "df"), [(2, 1), (3, 2.5), (5, 40), (40, 1000), (7, np.inf)])
def test_the_studentized_range(means, df):
    ranges = np.array([0.5, 3.0, 6.0])
    expected = stats.studentized_range.sf(ranges, means, df)
    np.testing.assert_allclose(range_tail(ranges, means, np.full(3, df)), expected, rtol=1e-6)
    far = range_tail(np.array([30.0]), 2, np.array([float(df)]))
    np.testing.assert_allclose(far, 2 * stats.t.sf(30 / np.sqrt(2), df), rtol=1e-6)


def test_pairs_match_scipys_tukey_test(data):
    expected = stats.tukey_hsd(*(rows.y for _, rows in data.groupby("a")))
    pairs, upper = nf.fit("y ~ a", data).means("a").pairs(), np.triu_indices(3, 1)
    np.testing.assert_allclose(pairs.p_value, expected.pvalue[upper], rtol=1e-5)
    np.testing.assert_allclose(pairs.lower, expected.confidence_interval().low[upper], rtol=1e-6)


def test_too_many_pairs_are_refused_quickly():
    levels = np.arange(900) % 300
    means = nf.fit("y ~ C(g)", {"g": levels, "y": np.sin(np.arange(900))}).means("g")
    began = time.process_time()
    with pytest.raises(nf.NoisefitError, match="44,850 pairs"):
        means.pairs()
    assert time.process_time() - began < 1


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("intercept", ["", "0 + "])
def test_no_test_of_a_term_depends_on_a_baseline(data, kind, intercept):
    statistics = [
        nf.fit(f"n ~ {intercept}{a} * {b} * poly(x, 2) + u", data, noise="poisson", cov="HC0")
        .anova(kind)
        .statistic
        for a, b in [("a", "b"), ("C(a, ref='r')", "C(b, ref='yes')"), ("C(a, Sum)", "C(b, Sum)")]
    ]
    np.testing.assert_allclose(statistics[1:], [statistics[0]] * 2, rtol=1e-6)


def test_sums_of_squares_are_those_of_nested_fits(data):
    rows = data.assign(region=data.firm // 4)

    def residual(terms):
        return np.square(nf.fit(f"y ~ {terms}", rows).residuals).sum()

    table = nf.fit("y ~ C(region) + C(firm) + x * a", rows).anova().set_index("term")
    assert table.df.to_list() == [0, 9, 1, 2, 2]
    assert table.sum_sq["C(firm)"] == pytest.approx(
        residual("C(region) + x * a") - residual("C(firm) + x * a")
    )
    assert table.sum_sq["a"] == pytest.approx(residual("C(firm) + x") - residual("C(firm) + x + a"))


def test_whole_terms_and_the_scale_can_be_tested(data):
    fit = nf.fit("y ~ x + a", data, scale="~ a + x", cov="model")
    assert fit.test("a").statistic == pytest.approx(fit.test("a[T.q] = 0", "a[T.r] = 0").statistic)
    assert fit.test("scale:a").statistic == pytest.approx(fit.test("scale:a[T.q], scale:a[T.r]").statistic)
    assert fit.test("scale:x = 0").statistic == pytest.approx(
        (fit.scale_coef["x"] / fit.scale_coef_se["x"]) ** 2
    )
    crossed = nf.fit("y ~ a * b", data)
    assert crossed.test("a").p_value == pytest.approx(crossed.anova().p_value[0])
    assert crossed.test("b : a").df[0] == 2


@pytest.mark.parametrize(
    "text", ["x +", "x = 1", "sin(x)", "2 + 2", "(" * 500 + "x", "x^" * 500 + "2", 3, "ar1"]
)
def test_a_bad_expression_is_named(data, text):
    with pytest.raises(nf.FormulaError):
        nf.fit("y ~ x", data, correlation="ar(1)").estimate(text)


def test_too_few_clusters_give_no_test_of_a_term_beside_its_interaction(data):
    table = nf.fit("y ~ x * a", data, cov="cluster(k)").anova()
    assert table.p_value.isna().tolist() == [True, True, False]


def test_sigma_can_stand_in_an_expression(data):
    fit = nf.fit("y ~ x", data)
    found = fit.estimate("sigma", "3.3 * sigma / x")
    assert found.estimate.tolist() == pytest.approx([fit.sigma, 3.3 * fit.sigma / fit.coef["x"]])
    assert found.se[0] == pytest.approx(fit.sigma / np.sqrt(2 * fit.nobs), rel=0.01)


def test_anova_of_one_and_of_three_fits(data):
    fits = [nf.fit(f"y ~ {terms}", data) for terms in ("x + a", "1", "x")]
    assert nf.anova(fits[0]).equals(fits[0].anova())
    table = nf.anova(*fits)
    assert table.formula.tolist() == ["y ~ 1", "y ~ x", "y ~ x + a"]
    assert table.p_value[2] == nf.anova(fits[2], fits[0]).p_value


@pytest.mark.parametrize(
    ("formula", "options", "scales", "y"),
    [
        ("y ~ log(z)", {}, {}, 7.5),
        ("log(positive) ~ x", {}, {"original_scale": True}, 2.0),
        ("skewed ~ x", {"noise": "skew_normal(3)", "scale": "power"}, {}, 7.0),
        ("y ~ x + (1 | firm)", {}, {}, 6.0),
        ("yes ~ x", {"noise": "binomial"}, {"kind": "confidence"}, 0.6),
    ],
)
def test_inverse_prediction_inverts_the_band(data, formula, options, scales, y):
    fit = nf.fit(formula, data, **options)
    found = fit.inverse_predict([y, np.nan], level=0.8, **scales)
    rows = dict.fromkeys("xz", found.iloc[0].to_numpy())
    band = fit.predict_interval(rows, 0.8, population=True, **scales)
    np.testing.assert_allclose([band["estimate"][0], band["upper"][1], band["lower"][2]], y, rtol=1e-8)
    assert found.iloc[1].isna().all()


def test_inverse_prediction_where_the_curve_is_flat_or_turns(data):
    flat = nf.fit("y ~ t", data).inverse_predict(6.3)
    assert (flat.lower[0], flat.upper[0]) == (-np.inf, np.inf)
    x = np.linspace(0, 4, 21)
    y = 10 * x - x**2 + 0.05 * np.sin(9 * x)
    found = nf.fit("y ~ x + I(x^2)", {"x": x, "y": y}).inverse_predict([9, 30])
    assert 0.98 < found["lower"][0] < found["upper"][0] < 1.02 and np.isnan(found["estimate"][1])
    with pytest.raises(nf.NoisefitError, match="more than once"):
        nf.fit("y ~ x + I(x^2)", {"x": x, "y": y - 6 * x}).inverse_predict(3)
    with pytest.raises(nf.NoisefitError, match="one numeric predictor"):
        nf.fit("y ~ x + a", data).inverse_predict(6)
    with pytest.raises(nf.NoisefitError, match="one numeric predictor"):
        nf.fit("n ~ offset(log(k))", data, noise="poisson").inverse_predict(3)


def test_fitted_values_and_residuals_are_of_the_used_rows(data):
    rows = data.assign(x=data.x.where(data.t % 7 > 0))
    used = rows.dropna()
    for formula, options in [("positive ~ x + offset(u)", {"noise": "gamma"}), ("y ~ x + (1 | firm)", {})]:
        fit = nf.fit(formula, rows, **options)
        np.testing.assert_allclose(fit.fitted, fit.predict(used))
        np.testing.assert_allclose(fit.fitted + fit.residuals, used[formula.split()[0]])
        assert fit.predict_interval().index.equals(used.index) and fit.summary() == str(fit)


def test_a_skewed_fit_with_a_changing_scale_prints_its_effects_on_the_mean(data, tmp_path):
    rows = {name: data[name].to_numpy().copy() for name in ("x", "skewed")}
    fit = nf.fit("skewed ~ x", rows, noise="skew_normal", scale="~ x")
    effect = f"{fit.effects()['estimate'][0]:.4f}"
    rows["x"][:] = 0
    fit.save(tmp_path / "fit.json")
    assert effect in str(fit) and str(nf.load(tmp_path / "fit.json")) == str(fit)


def test_names_stay_text_side_by_side(data):
    name, title = "<b>_$\\input{x}|[a](b)", "*50% & <i>"
    fit = nf.fit(f"y ~ `{name}` + a", data.rename(columns={"x": name}))
    table = nf.side_by_side({title: fit, "firms": nf.fit("y ~ a | firm", data)}, stars=True)
    assert "<b>" not in table.to_html() + table.to_markdown() and "&lt;i&gt;" in table.to_html()
    assert r"\_\$\\input\{x\}\|\[a\](b)" in table.to_markdown()
    assert r"\input" not in table.to_latex() and r"{*}50\% \&" in table.to_latex()
    assert {line.count(" & ") for line in table.to_latex().splitlines() if " & " in line} == {2}
    kept = nf.side_by_side([fit], keep=["a"]).table()
    assert kept.se.tolist() == [fit.se["a[T.q]"], fit.se["a[T.r]"]]
