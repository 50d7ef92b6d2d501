"""Classifiers against R, SciPy's densities and scikit-learn, and under invariances."""

import io
import json
import pickle

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import assert_matches, cases, data_path
from scipy import special, stats
from sklearn import metrics
from sklearn.covariance import oas
from test_dask import client  # noqa: F401

import noisefit as nf
from noisefit.cli import main
from noisefit.design import dataset
from noisefit.render.explanation import Math
from noisefit.render.latex import typeset

GAUSSIAN = ("lda", "qda", "naive_bayes")
FORMULAS = {
    "lda": "y ~ a + b + c + g",
    "qda": "y ~ a + b + c",
    "naive_bayes": "y ~ a + g + b + flag",
    "multinomial": "y ~ u + v + w",
}
NUMBERS = "y ~ a + b + c"


@pytest.fixture(params=["numpy", "compiled"])
def _both_paths(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(dataset, "COMPILED_FROM_CELLS", 0)
        monkeypatch.setattr("noisefit.classify.features._MOST_BLOCK_ROWS", 256)


both_paths = pytest.mark.usefixtures("_both_paths")


def table(size=600, seed=0):
    """Numbers are multiples of 2^-10, so that large shifts of them are exact."""
    random = np.random.default_rng(seed)
    k = random.choice(3, size, p=[0.2, 0.3, 0.5])
    z = random.normal(size=(size, 3)) @ [[1, 0.5, 0], [0, 1, 0.4], [0, 0, 1]] * (1 + k[:, None] / 3)
    a, b, c = np.round((z + np.eye(3)[k]) * 1024).T / 1024
    u, v, w = random.poisson(2 + 2 * np.eye(3)[k]).T
    g = np.array(["p", "q", "r"])[(k + random.choice(3, size, p=[0.6, 0.2, 0.2])) % 3]
    flag, y = random.random(size) < 0.3 + 0.2 * k, np.array(["one", "three", "two"])[k]
    return pd.DataFrame({"y": y, "a": a, "b": b, "c": c, "u": u, "v": v, "w": w, "g": g, "flag": flag})


def assert_same(left, right, data, rtol=1e-10):
    assert (left.classes, left.nobs, left.model) == (right.classes, right.nobs, right.model)
    np.testing.assert_allclose([left.loglik, left.bic], [right.loglik, right.bic], rtol=rtol)
    np.testing.assert_allclose(left.predict_proba(data), right.predict_proba(data), rtol=rtol)
    np.testing.assert_array_equal(left.confusion(), right.confusion())


def assert_joint(fitted, data, logs):
    """`logs` holds, for each class, the log density of every row."""
    joint = np.array(logs).T + np.log(fitted.priors)
    own = np.searchsorted(fitted.classes, data.y)
    np.testing.assert_allclose(fitted.loglik, joint[np.arange(len(data)), own].sum(), rtol=1e-11)
    np.testing.assert_allclose(fitted.predict_proba(data), special.softmax(joint, axis=1), rtol=1e-9)
    np.testing.assert_allclose(fitted.predict_log_proba(data), special.log_softmax(joint, axis=1), atol=1e-9)
    assert fitted.predict(data).tolist() == [fitted.classes[k] for k in joint.argmax(axis=1)]
    count = len(fitted.classes)
    assert (
        fitted.confusion().ravel().tolist()
        == np.bincount(own * count + joint.argmax(axis=1), minlength=count**2).tolist()
    )


@both_paths
@pytest.mark.parametrize(
    "case", cases("lda", "qda", "gaussian_nb", "categorical_nb", "bernoulli_nb", "multinomial_nb")
)
def test_r_agrees(case):
    data = pd.read_csv(data_path(case))
    formula, expect = case["formula"], case["expect"]
    if case["model"] == "bernoulli_nb":
        data = data.astype(dict.fromkeys(formula.partition("~ ")[2].split(" + "), bool))
    model = {"lda": "lda", "qda": "qda", "multinomial_nb": "multinomial"}.get(case["model"], "naive_bayes")
    fitted = nf.fit_classifier(formula, data, model=model, **case["options"])
    assert list(map(str, fitted.classes)) == expect["classes"]
    assert fitted.nobs == expect["nobs"]
    assert fitted.nobs - np.trace(fitted.confusion()) == expect["n_misclassified"]
    assert_matches(case, "posterior", fitted.predict_proba(data)[expect["rows"]])
    for key in {"priors", "means", "variances"} & set(expect):
        assert_matches(case, key, getattr(fitted, key))


@both_paths
@pytest.mark.parametrize("shrinkage", [None, 0.3, "auto"])
@pytest.mark.parametrize("model", ["lda", "qda"])
@pytest.mark.parametrize("width", [3, 29])
def test_discriminants_match_scipy(model, shrinkage, width):
    data = table(1500)[["y", "a", "b", "c"]]
    data = data.join(pd.DataFrame(np.random.default_rng(1).normal(size=(1500, width - 3))).add_prefix("x"))
    X, groups = (
        data.drop(columns="y").to_numpy(),
        [rows.to_numpy()[:, 1:].astype(float) for _, rows in data.groupby("y")],
    )
    residuals = [rows - rows.mean(axis=0) for rows in groups]
    covariances = []
    for own in [np.vstack(residuals)] * 3 if model == "lda" else residuals:
        amount = oas(own / own.std(axis=0))[1] if shrinkage == "auto" else shrinkage or 0
        covariances.append((1 - amount) * np.cov(own.T, ddof=0) + amount * np.diag(own.var(axis=0)))
    fitted = nf.fit_classifier("y ~ .", data, model=model, shrinkage=shrinkage)
    np.testing.assert_allclose(fitted.covariances, covariances, atol=1e-12)
    assert_joint(
        fitted,
        data,
        [
            stats.multivariate_normal(rows.mean(axis=0), cov).logpdf(X)
            for rows, cov in zip(groups, covariances, strict=True)
        ],
    )
    parameters = 2 + 3 * width + (1 if model == "lda" else 3) * width * (width + 1) / 2
    assert fitted.aic + 2 * fitted.loglik == pytest.approx(2 * parameters)
    assert fitted.bic + 2 * fitted.loglik == pytest.approx(np.log(1500) * parameters)


@both_paths
def test_naive_bayes_mixes_columns_and_does_without_missing_ones():
    data = table().astype({"flag": object})
    data.loc[::7, "a"] = data.loc[:300, "b"] = np.nan
    data.loc[::5, "g"] = data.loc[::11, "flag"] = None
    logs = []
    for _, rows in data.groupby("y"):
        parts = [stats.norm(rows[x].mean(), rows[x].std(ddof=0)).logpdf(data[x]) for x in "ab"]
        for name in "g", "flag":
            counts = rows[name].value_counts() + 0.5
            parts.append(np.log(data[name].map(counts / counts.sum()).astype(float)))
        logs.append(np.nansum(parts, axis=0))
    fitted = nf.fit_classifier(FORMULAS["naive_bayes"], data, model="naive_bayes", smoothing=0.5)
    assert (fitted.nobs, fitted.n_dropped) == (600, 0)
    assert_joint(fitted, data, logs)
    assert fitted.aic + 2 * fitted.loglik == pytest.approx(2 * (2 + 3 * (4 + 2 + 1)))
    nothing = dict.fromkeys(["a", "b", "g", "flag"], (None,))
    np.testing.assert_allclose(fitted.predict_proba(nothing)[0], fitted.priors)


@both_paths
def test_multinomial_matches_scipy():
    data = table()
    data.loc[0, "u"] = 5000
    X = data[["u", "v", "w"]].to_numpy()
    totals = data.groupby("y")[["u", "v", "w"]].sum().to_numpy() + 2
    fitted = nf.fit_classifier(FORMULAS["multinomial"], data, model="multinomial", smoothing=2)
    assert_joint(
        fitted, data, [stats.multinomial(X.sum(axis=1), own / own.sum()).logpmf(X) for own in totals]
    )


@both_paths
@pytest.mark.parametrize("shrinkage", [None, "auto"])
@pytest.mark.parametrize("model", [*GAUSSIAN, "auto"])
def test_units_and_offsets_do_not_matter(model, shrinkage):
    data, options = table(), {"model": model, "shrinkage": None if model == "naive_bayes" else shrinkage}
    usual = nf.fit_classifier(NUMBERS, data, **options)
    for units in [1e-3] * 3, [1e6, 1, 1], [1e-150, 1e150, 1], [1e300, 1e-300, 1e-75], [1e75, 1e-75, -1]:
        changed = data.assign(**{x: data[x] * unit for x, unit in zip("abc", units, strict=True)})
        fitted = nf.fit_classifier(NUMBERS, changed, **options)
        np.testing.assert_allclose(fitted.predict_proba(changed), usual.predict_proba(data), rtol=1e-10)
        np.testing.assert_allclose(fitted.means / units, usual.means, rtol=1e-10)
        assert fitted.loglik + 600 * np.log(np.abs(units)).sum() == pytest.approx(usual.loglik, rel=1e-11)
    moved = data.assign(a=data.a + 2.0**40, b=data.b - 1.7e9)
    fitted = nf.fit_classifier(NUMBERS, moved, **options)
    np.testing.assert_allclose(fitted.predict_proba(moved), usual.predict_proba(data), rtol=1e-10)


@both_paths
@pytest.mark.parametrize("model", GAUSSIAN)
def test_a_distant_class_costs_the_others_no_digits(model):
    data = table()
    far = (data.y == "one").to_numpy()
    near, distant = (data.assign(a=data.a + gap * far) for gap in (2.0**7, 2.0**36))
    want, got = (nf.fit_classifier(NUMBERS, each, model=model) for each in (near, distant))
    np.testing.assert_allclose(got.variances, want.variances, rtol=1e-11)
    np.testing.assert_allclose(got.predict_proba(distant)[:, 1:], want.predict_proba(near)[:, 1:], atol=1e-10)


@both_paths
@pytest.mark.parametrize("model", ["lda", "qda"])
def test_nearly_collinear_columns_keep_their_information(model):
    data = table()
    mixed = data.assign(b=data.a + data.b * 2.0**-27)
    want, got = (nf.fit_classifier(NUMBERS, each, model=model) for each in (data, mixed))
    assert not got.notes
    np.testing.assert_allclose(got.predict_proba(mixed), want.predict_proba(data), atol=1e-6)


@both_paths
@pytest.mark.parametrize("kind", [np.float64, np.float32])
@pytest.mark.parametrize("model", ["lda", "qda"])
def test_redundant_columns_are_named_and_change_nothing(model, kind):
    data = table()
    data = data.assign(same=0.1, total=(0.1 * data.a - data.b / 3 + 7).astype(kind))
    fitted = nf.fit_classifier("y ~ a + same + b + total + c", data, model=model)
    assert_same(fitted, nf.fit_classifier(NUMBERS, data, model=model), data, 1e-9)
    assert "'same'" in fitted.notes[0] and "'total'" in fitted.notes[1]


@both_paths
@pytest.mark.parametrize("model", GAUSSIAN)
def test_a_column_constant_within_classes_keeps_its_information(model):
    data = table()
    one = data.y == "one"
    for d in data.u.mask(one, 3.3), 0.1 + 3.2 * one:
        usual, scaled = data.assign(d=d), data.assign(d=d * 1e-9)
        fitted, other = (
            nf.fit_classifier("y ~ a + d + I(2*a)", each, model=model) for each in (usual, scaled)
        )
        np.testing.assert_allclose(other.predict_proba(scaled), fitted.predict_proba(usual), atol=1e-9)
        separating = d.nunique() == 2
        if separating:
            assert fitted.confusion()[0].tolist() == [one.sum(), 0, 0]
        if separating or model != "lda":
            spread = d.var(ddof=0) if separating else (d - d.groupby(data.y).transform("mean")).var(ddof=0)
            assert fitted.variances[0, 1] == pytest.approx(
                spread / (601 if model == "lda" else one.sum() + 1)
            )
            assert "'d'" in fitted.notes[0]


@both_paths
@pytest.mark.parametrize("model", FORMULAS)
def test_counts_row_order_and_missing_labels(model):
    data, formula = table(), FORMULAS[model]
    data["n"] = np.arange(600) % 4
    repeated = data.loc[data.index.repeat(data.n)].sample(frac=1, random_state=0)
    extra = data[:3].assign(y=[None, "ghost", None], n=[1, 0, 2])
    fitted = nf.fit_classifier(formula, pd.concat([extra, data]), model=model, counts="n")
    assert_same(fitted, nf.fit_classifier(formula, repeated, model=model), data)
    assert fitted.n_dropped == 2
    np.testing.assert_array_equal(fitted.confusion(data), fitted.confusion())


@both_paths
@pytest.mark.parametrize("model", ["lda", "qda", "multinomial"])
def test_a_missing_value_drops_its_row_and_predicts_nothing(model):
    data, formula = table(), FORMULAS[model]
    holed = data.assign(a=data.a.mask(data.index == 400), u=data.u.mask(data.index == 400))
    holed.loc[400, "y"] = "ghost"
    fitted = nf.fit_classifier(formula, holed, model=model)
    assert_same(fitted, nf.fit_classifier(formula, data.drop(400), model=model), data)
    assert np.isnan(fitted.predict_proba(holed)).sum(axis=1).nonzero()[0].tolist() == [400]
    assert fitted.predict(holed)[400] is None


@pytest.mark.parametrize("model", [*FORMULAS, "auto"])
def test_memory_files_streams_and_dask_agree(model, client, tmp_path):  # noqa: F811
    import dask.dataframe as dd

    data, formula = table().sort_values(["y", "g"], ignore_index=True), FORMULAS.get(model, NUMBERS)
    data.loc[::50, "a"] = np.nan
    data.to_csv(tmp_path / "all.csv", index=False)
    pieces = [data[begin:end] for begin, end in ((0, 0), (0, 100), (100, 101), (101, 600))]
    for at, piece in enumerate(pieces[1:]):
        piece.to_parquet(tmp_path / f"{at}.parquet")
    spread = dd.from_map(lambda at: pieces[at], range(4), meta=data[:0])
    want = nf.fit_classifier(formula, data, model=model)
    for source in (
        pl.from_pandas(data),
        tmp_path / "all.csv",
        str(tmp_path / "*.parquet"),
        iter(pieces),
        spread,
    ):
        assert_same(nf.fit_classifier(formula, source, model=model), want, data)
    np.testing.assert_allclose(want.predict_proba(spread), want.predict_proba(data), rtol=1e-10)


def test_auto_finds_the_model_that_made_the_data():
    random = np.random.default_rng(0)
    k, z = np.arange(2000) % 2, random.normal(size=(2000, 4))
    mixed, stretch = z @ (np.eye(4) + 0.4), 1 + k[:, None]
    for model, X in {"lda": mixed, "qda": mixed * stretch, "naive_bayes": z * stretch}.items():
        data = pd.DataFrame(X + k[:, None]).add_prefix("x").assign(y=k)
        chosen = nf.fit_classifier("y ~ .", data, model="auto")
        assert_same(chosen, nf.fit_classifier("y ~ .", data, model=model), data)
        assert chosen.bic == pytest.approx(
            min(nf.fit_classifier("y ~ .", data, model=m).bic for m in GAUSSIAN)
        )
    data.loc[:99, "x0"] = np.nan
    chosen = nf.fit_classifier("y ~ .", data, model="auto")
    assert (chosen.model, chosen.nobs) == ("naive_bayes", 2000) and "1,900 rows" in chosen.notes[-1]


def test_auto_weighs_only_what_applies():
    data = table()
    assert nf.fit_classifier("y ~ a + g", data, model="auto").model == "naive_bayes"
    patchy = data.assign(a=data.a[::2], b=data.b[1::2])
    assert nf.fit_classifier(NUMBERS, patchy, model="auto").nobs == 600
    few = pd.concat([data, data[:2].assign(y="rare")])
    assert "qda was not weighed. Class 'rare' has 2 rows" in str(
        nf.fit_classifier(NUMBERS, few, model="auto")
    )
    assert "naive_bayes was not weighed" in str(nf.fit_classifier("y ~ a + I(2*a)", data, model="auto"))


def test_priors_move_only_the_odds():
    data = table()
    usual = nf.fit_classifier(NUMBERS, data)
    for priors in {"two": 0.5, "one": 0.25, "three": 0.25}, [0.25, 0.25, 0.5], "equal":
        fitted = nf.fit_classifier(NUMBERS, data, priors=priors)
        assert fitted.priors.tolist() == ([1 / 3] * 3 if priors == "equal" else [0.25, 0.25, 0.5])
        odds = usual.predict_proba(data) * fitted.priors / usual.priors
        np.testing.assert_allclose(fitted.predict_proba(data), odds / odds.sum(axis=1, keepdims=True))
        assert fitted.aic + 2 * fitted.loglik == pytest.approx(usual.aic + 2 * usual.loglik - 4)


def test_classes_are_sorted_and_keep_their_type():
    data = table()
    declared = data.astype({"y": pd.CategoricalDtype(["two", "unused", "one", "three"], ordered=True)})
    assert_same(nf.fit_classifier(NUMBERS, declared), nf.fit_classifier(NUMBERS, data), data)
    numbered = nf.fit_classifier(NUMBERS, data.assign(y=data.y.map({"one": 10, "two": 2, "three": -3})))
    assert numbered.classes == [-3, 2, 10] and numbered.predict(data).dtype.kind == "i"
    assert nf.fit_classifier("u > 2 ~ a", data).predict(data).dtype == bool


def test_far_rows_keep_exact_log_probabilities():
    fitted = nf.fit_classifier("y ~ x", {"y": [0, 0, 1, 1], "x": [-1, 1, 8, 12]}, model="qda")
    with mpmath.workdps(50):
        near, wide = mpmath.npdf(5000, 0, 1), mpmath.npdf(5000, 10, 2)
        want = float(mpmath.log(near / (near + wide)))
    assert fitted.predict_log_proba({"x": [5000]})[0] == pytest.approx([want, 0], rel=1e-12)
    assert fitted.predict_proba({"x": [5000]}).tolist() == [[0, 1]]


def test_more_columns_than_rows_need_shrinkage():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 30))).add_prefix("x").assign(y=[0, 1] * 6)
    for model in "lda", "qda":
        with pytest.raises(nf.FitError, match=r"rows, but a covariance of 30 columns.*shrinkage='auto'"):
            nf.fit_classifier("y ~ .", data, model=model)
        assert np.trace(nf.fit_classifier("y ~ .", data, model=model, shrinkage="auto").confusion()) == 12


@both_paths
@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (NUMBERS, {"model": "qdaa"}, "Did you mean 'qda'"),
        (NUMBERS, {"shrinkage": 2}, "from 0 to 1"),
        (NUMBERS, {"smoothing": 2}, "use shrinkage"),
        (NUMBERS, {"model": "naive_bayes", "shrinkage": 0.1}, "has none"),
        (NUMBERS, {"model": "naive_bayes", "smoothing": -1}, "from 0"),
        (NUMBERS, {"priors": [0.5, 0.5]}, "each of 'one', 'three', 'two'"),
        (NUMBERS, {"priors": [0.5, 0.5, 0.5]}, "add up to 1"),
        (NUMBERS, {"priors": {"one": 1}}, "lacks 'three', 'two'"),
        (NUMBERS, {"priors": {"won": 1}}, "Unknown class 'won'"),
        ("y ~ 1", {}, "no column"),
        ("y ~ a + offset(b)", {}, "offset"),
        ("y ~ a + (1 | g)", {}, r"no random effects.*C\(g\)"),
        ("y ~ a | g", {"model": "auto"}, r"no absorbed effects.*C\(g\)"),
        ("interval(a, b) ~ c", {}, r"interval\(\) is a response for nf.fit"),
        ("y ~ a + remark", {"model": "naive_bayes"}, "In 600 of its 600 rows, 'remark' has a value that no"),
        ("y ~ mostly", {"model": "auto"}, "In 400 of its 600 rows, 'mostly'"),
        ("y ~ a * g", {"model": "naive_bayes"}, "'a:g'"),
        ("y ~ u + g", {"model": "multinomial"}, "'g' is a factor"),
        ("y ~ u + a", {"model": "multinomial"}, r"column 'a' holds -.* in row \d"),
        ("u < 99 ~ a", {}, "one class"),
        ("y ~ a + leak", {}, "'leak': a combination .* not between"),
        ("y ~ a + partly", {"model": "qda"}, "'partly': a combination .* class 'one'.*shrinkage"),
        ("rare ~ a + b", {"model": "qda"}, "Class True has 2 rows.* needs 3"),
        ("y ~ a + absent", {"model": "naive_bayes"}, "'absent' is missing in every row of class 'one'"),
        ("y ~ a + endless", {}, "'endless' holds an infinity .* row 401"),
        ("y ~ a + endless", {"model": "naive_bayes"}, "'endless' holds an infinity .* row 401"),
        ("a ~ b", {}, "looks like a quantity"),
        ("y ~ a + C(empty)", {"model": "naive_bayes"}, "missing in every used row"),
        ("y ~ a + empty", {}, "No row is left"),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    data = table()
    one = data.y == "one"
    data = data.assign(
        leak=data.a + one,
        partly=data.b.mask(one, 2 * data.a),
        rare=data.index < 2,
        absent=data.b.mask(one),
        endless=data.b.mask(data.index == 400, np.inf),
        empty=np.nan,
        remark=[f"row {at}" for at in range(600)],
        mostly=[f"row {min(at, 400)}" for at in range(600)],
    )
    with pytest.raises(nf.NoisefitError, match=message):
        nf.fit_classifier(formula, data, **options)


@both_paths
def test_new_rows_that_cannot_be_classified_are_named():
    data = table()
    for model in "lda", "naive_bayes":
        with pytest.raises(nf.DataError, match="Unknown level 'z'"):
            nf.fit_classifier("y ~ a + g", data, model=model).predict({"a": [1], "g": ["z"]})
    for model in "qda", "naive_bayes":
        fitted = nf.fit_classifier("y ~ a + b", data, model=model)
        for value, message in (1e300, "row 2 .* too far"), (-np.inf, "infinity .* row 2"):
            with pytest.raises(nf.DataError, match=message):
                fitted.predict_proba({"a": [0, value], "b": [0, 0]})
    sure = nf.fit_classifier(
        "y ~ u + v", {"y": [0, 1], "u": [3, 0], "v": [0, 2]}, model="multinomial", smoothing=0
    )
    assert sure.predict_log_proba({"u": [1], "v": [0]}).tolist() == [[0, -np.inf]]
    with pytest.raises(nf.DataError, match="smoothing above 0"):
        sure.predict({"u": [1], "v": [1]})


def test_a_numeric_column_of_zeros_and_ones_is_pointed_out():
    data = table().astype({"flag": int})
    assert "C(flag)" in nf.fit_classifier("y ~ a + flag", data, model="naive_bayes").notes[0]
    assert not nf.fit_classifier("y ~ a + u + C(flag)", data, model="naive_bayes").notes


def test_a_confusion_matrix_that_was_put_off_is_never_of_other_rows():
    large = table(60_000)
    data = {name: large[name].to_numpy(copy=True) for name in "yabc"}
    before, after = nf.fit_classifier(NUMBERS, data), nf.fit_classifier(NUMBERS, data)
    assert len(pickle.dumps(before)) < 10_000
    want = pd.crosstab(data["y"], before.predict(data)).to_numpy()
    data["a"][0] += 1
    np.testing.assert_array_equal(before.confusion(), want)
    assert "changed after the fit" in str(after)
    with pytest.raises(nf.DataError, match="changed"):
        after.confusion()


@pytest.mark.parametrize("model", [*FORMULAS, "auto"])
def test_saved_classifiers_predict_print_and_explain_alike(model, tmp_path):
    data, path = table().assign(name="Ada Lovelace"), tmp_path / "model.json"
    fitted = nf.fit_classifier(FORMULAS.get(model, "y ~ bs(a, df=4) + scale(b)"), data, model=model)
    fitted.save(path)
    assert "Lovelace" not in path.read_text()
    for other in nf.load(path), pickle.loads(pickle.dumps(fitted)):
        assert (str(other), str(other.explain()), other.to_dict()) == (
            str(fitted),
            str(fitted.explain()),
            fitted.to_dict(),
        )
        np.testing.assert_array_equal(other.predict_proba(data), fitted.predict_proba(data))
    equations = [
        item.text for step in fitted.explain().steps for item in step.items if isinstance(item, Math)
    ]
    assert equations and all(map(typeset, equations))
    assert f"{fitted.loglik:.2f}" in str(fitted.explain())
    document = json.loads(path.read_text())
    for key in document:
        path.write_text(json.dumps({**document, key: [1]}))
        with pytest.raises(nf.NoisefitError):
            nf.load(path)
    with pytest.raises(AttributeError):
        fitted.priors = None


def test_the_report_keeps_users_text_as_text(tmp_path):
    data = table().replace({"one": "<script>$x^$", "p": "<b>_p"})
    fitted = nf.fit_classifier(FORMULAS["naive_bayes"], data, model="naive_bayes")
    fitted.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;$x^$" in page
    assert page.count("data:image/svg") == 3
    assert f"{np.trace(fitted.confusion()) / 600:.1%}" in page


def test_commands(tmp_path, capfd):
    data, rows, saved = table(), str(tmp_path / "rows.csv"), str(tmp_path / "model.json")
    data.loc[3, "a"] = np.nan
    data.to_csv(rows, index=False)
    options = ["--model", "qda", "--shrinkage", "0.2", "--priors", "two=0.5,one=0.3,three=0.2"]
    assert main(["classify", rows, NUMBERS, *options, "--json", "--save", saved]) == 0
    want = nf.fit_classifier(NUMBERS, data, model="qda", shrinkage=0.2, priors=[0.3, 0.2, 0.5])
    printed = json.loads(capfd.readouterr().out)
    assert (printed["classes"], printed["loglik"]) == (want.classes, pytest.approx(want.loglik))
    assert main(["predict", saved, rows]) == 0
    written = pl.read_csv(io.StringIO(capfd.readouterr().out))
    assert written.columns == [*data, "class", "p_one", "p_three", "p_two"]
    assert written["class"].to_list() == want.predict(data).tolist()
    np.testing.assert_allclose(written[:, -3:], want.predict_proba(data))
    assert (
        main(["predict", saved, rows, "--level", "0.9"])
        == main(["classify", rows, NUMBERS, "--priors", "x"])
        == 2
    )


def test_a_class_that_loses_every_row_is_named():
    random = np.random.default_rng(0)
    labels = np.resize(list("abc"), 60)
    data = {"g": labels, "x": np.where(labels == "a", np.nan, random.normal(size=60))}
    classifier = nf.fit_classifier("g ~ x", data)
    assert list(classifier.classes) == ["b", "c"]
    assert "Every row of 'a'" in classifier.notes[-1]


@both_paths
@pytest.mark.parametrize("model", FORMULAS)
def test_scores_match_scikit_learns_metrics(model):
    fitted = nf.fit_classifier(FORMULAS[model], table().assign(n=1), model=model, counts="n")
    new = table(seed=1).assign(n=np.arange(600) % 3)
    score = fitted.score(pd.concat([new[1:3].assign(y=None), new]))
    predicted, weights = fitted.predict(new), {"sample_weight": new.n}
    assert (score.nobs, score.n_dropped) == (600, 2)
    assert score.log_score == pytest.approx(-metrics.log_loss(new.y, fitted.predict_proba(new), **weights))
    assert score.accuracy == pytest.approx(metrics.accuracy_score(new.y, predicted, **weights))
    assert score.confusion.loc["one", "two"] == new.n[(new.y == "one") & (predicted == "two")].sum()
    np.testing.assert_array_equal(score.confusion, metrics.confusion_matrix(new.y, predicted, **weights))
    precision, recall, *_ = metrics.precision_recall_fscore_support(new.y, predicted, **weights)
    np.testing.assert_allclose(score.table()[["precision", "recall"]].T, [precision, recall])
    from_polars = fitted.score(pl.from_pandas(new)).confusion
    assert from_polars["true_class"].to_list() == from_polars.columns[1:] == fitted.classes
    assert from_polars[:, 1:].to_numpy().tolist() == score.to_dict()["confusion"]
    assert f"accuracy {score.accuracy:.1%}" in str(score)


def test_scores_of_impossible_new_and_absent_classes():
    data = {"y": [0, 1], "u": [3, 0], "v": [0, 2]}
    sure = nf.fit_classifier("y ~ u + v", data, model="multinomial", smoothing=0)
    wrong = sure.score({"y": [1], "u": [1], "v": [0]})
    assert (wrong.log_score, wrong.accuracy) == (-np.inf, 0)
    assert "Class 1 is found in 0 of its 1 rows" in str(wrong)
    with pytest.raises(nf.DataError, match="Unknown level '2'"):
        sure.score({"y": [2], "u": [1], "v": [0]})
    with pytest.raises(nf.DataError, match="No row can be scored"):
        sure.score({"y": [1], "u": [np.nan], "v": [0]})


@pytest.mark.parametrize("model", ["lda", "qda"])
@pytest.mark.parametrize(("gap", "aliased"), [(2.0**-42, False), (2.0**-52, True)])
def test_rank_is_that_of_least_squares(model, gap, aliased):
    data = table().assign(close=lambda rows: rows.a + gap * rows.b)
    fitted = nf.fit_classifier("y ~ a + close", data, model=model)
    assert ("close" not in nf.fit("c ~ y + a + close", data).coef) == aliased
    assert any("'close'" in note for note in fitted.notes) == aliased


@pytest.mark.parametrize(("priors", "tone"), [(None, "fail"), ("equal", "ok")])
def test_the_banner_heeds_a_class_that_is_rarely_found(priors, tone, tmp_path):
    random = np.random.default_rng(0)
    k = random.choice(3, 2000, p=[0.49, 0.49, 0.02])
    data = {"y": np.array(["left", "right", "rare"])[k], "x": random.normal(np.array([0, 8, 1.2])[k])}
    fitted = nf.fit_classifier("y ~ x", data, priors=priors)
    fitted.report(tmp_path / "report.html")
    assert f'class="verdict {tone}"' in (tmp_path / "report.html").read_text()
    assert ("Class 'rare' is found in" in str(fitted)) == (tone == "fail")
