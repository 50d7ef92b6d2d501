"""Scoring that survives a bad row, for every kind of model, in Python and on the command line."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import noisefit as nf
from noisefit.cli import main
from noisefit.sklearn import NoiseRegressor

NEW = pd.DataFrame({"x": [2, 99, np.nan, 2, -1, np.inf], "g": ["a", "a", "b", "z", "a", "b"], "firm": "f1"})
STATUSES = ["ok", "outside: x", "missing: x", "unseen: g", "outside: x", "outside: x"]


@pytest.fixture(scope="module")
def data():
    random, size = np.random.default_rng(0), 150
    x, firm = random.uniform(1, 5, size), random.integers(6, size=size)
    y = np.exp(np.log(x) + 0.2 * firm + 0.3 * random.normal(size=size))
    firms = np.array(["NA", "f1", "f2", "f3", "f4", "f5"])[firm]
    return pd.DataFrame({"x": x, "g": random.choice(list("abc"), size), "firm": firms, "y": y})


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    data.to_csv("data.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    return lambda *arguments: (main(list(arguments)), *capsys.readouterr())


@pytest.mark.parametrize("rest", ["", " + (1 | firm)", " | firm"])
def test_each_row_gets_its_status_and_only_the_hopeless_get_nan(data, rest, tmp_path):
    fit = nf.fit(f"y ~ log(x) + g{rest}", data)
    fit.save(tmp_path / "fit.json")
    for model in fit, nf.load(tmp_path / "fit.json"):
        assert model.row_status(NEW).tolist() == STATUSES
        table = model.predict_interval(NEW, unknown="missing")
        np.testing.assert_allclose(table[:2], fit.predict_interval(NEW[:2]))
        assert table[2:].isna().all(axis=None)
    with pytest.raises(nf.DataError):
        fit.predict(NEW)


def test_new_groups_and_empty_cells(data):
    row = {"x": [2], "g": ["a"], "firm": ["new"]}
    for rest, predicted in ("+ (1 | firm)", True), ("| firm", False):
        fit = nf.fit(f"y ~ x {rest}", data)
        assert fit.row_status(row).tolist() == ["unseen: firm"]
        assert np.isfinite(fit.predict(row, unknown="missing")[0]) == predicted
    fit = nf.fit("y ~ g * firm", data[(data.g != "b") | (data.firm != "f2")])
    rows = {"g": ["b", "b"], "firm": ["f2", "f3"]}
    assert fit.row_status(rows).tolist() == ["unseen: g:firm", "ok"]
    assert np.isnan(fit.predict(rows, unknown="missing")).tolist() == [True, False]


def test_large_data_and_matrices():
    random = np.random.default_rng(1)
    X = random.uniform(size=(150_000, 2))
    X[::1000, 1] = np.nan
    fit = nf.fit_arrays(X, random.normal(size=len(X)))
    assert fit._fitted.tally.missing == (("x1", 150),)
    assert set(fit.row_status(X)) == {"ok", "missing: x1"}
    X = X.copy()
    X[-1, 0], X[-2, 1] = 2, np.inf
    assert fit.row_status(X)[-2:].tolist() == ["outside: x1", "outside: x0"]
    assert np.isnan(fit.predict(X, unknown="missing")).sum() == 151


def test_a_file_of_version_1_has_no_ranges():
    fit = nf.load(Path(__file__).parents[1] / "models" / "1-laplace.json")
    assert fit.row_status({"income": [1e9], "g": ["a"]}).tolist() == ["ok"]


def test_a_group_called_na_is_read_again(data, run):
    fit = nf.fit("y ~ x | firm", data)
    fit.save("fit.json")
    np.testing.assert_allclose(nf.load("fit.json").predict("data.csv"), fit.fitted)


def test_the_command_counts_and_names_the_rows(data, run):
    nf.fit("log(y) ~ log(x) + g", data).save("fit.json")
    status, out, err = run("predict", "fit.json", "new.csv", "--status")
    table = pd.read_csv(io.StringIO(out))
    assert status == 0 and table.row_status.tolist() == STATUSES and table.estimate.notna().sum() == 2
    assert "logarithms" in err and "4 of 6 rows have no estimate (2 outside: x, " in err
    assert "1 of 6 rows are predicted but not ok (1 outside: x)" in err
    assert run("predict", "fit.json", "data.csv", "--original-scale")[2] == ""
    assert run("show", "fit.json")[1].strip() == str(nf.load("fit.json"))


def test_the_command_says_why_there_is_no_mean(data, run):
    nf.fit("y ~ x", data, noise="student_t(1)").save("fit.json")
    assert "--center median" in run("predict", "fit.json", "data.csv")[2]
    _, out, err = run("predict", "fit.json", "data.csv", "--center", "median")
    assert not err and pd.read_csv(io.StringIO(out)).estimate.notna().all()


@pytest.mark.parametrize(
    ("make", "column"),
    [
        (lambda data: nf.fit_groups("y ~ log(x)", data, by="g"), "estimate"),
        (lambda data: nf.fit_quantiles("y ~ log(x) + g", data, [0.2, 0.8]), "q_0.8"),
        (lambda data: nf.fit_classifier("firm ~ log(x) + g", data, model="lda"), "p_f1"),
    ],
)
def test_every_kind_of_model_is_saved_shown_and_scored(data, run, make, column):
    model = make(data)
    model.save("model.json")
    assert run("show", "model.json")[1].strip() == str(model)
    table = pd.read_csv(io.StringIO(run("predict", "model.json", "new.csv", "--status")[1]))
    assert table[column].notna().tolist() == [True, True, False, False, False, False]
    assert table.row_status[2:].tolist() == STATUSES[2:]


def test_groups_predict_by_their_own_fits(data, tmp_path):
    rows = data.assign(big=data.x > 3)
    rows.loc[0, "g"] = "alone"
    fits = nf.fit_groups("y ~ x", rows, by=["g", "big"])
    fits.save(tmp_path / "fits.json")
    expected = [np.nan, *(fits[row.g, row.big].predict({"x": [row.x]})[0] for row in rows[1:20].itertuples())]
    for model in fits, nf.load(tmp_path / "fits.json"):
        np.testing.assert_allclose(model.predict(rows[:20], unknown="missing"), expected)
        assert model.status == fits.status
        np.testing.assert_allclose(model.table().se, fits.table().se)
        with pytest.raises(nf.DataError, match="no fit for the group"):
            model.predict(rows)
        with pytest.raises(AttributeError, match="cannot be changed"):
            model.by = ()


def test_quantiles_are_checked_and_reported(data, tmp_path):
    fits = nf.fit_quantiles("y ~ x", data, [0.25, 0.75])
    checks = fits.check(iter([data]))
    assert checks[0.75].to_dict() == fits.fits[1].check().to_dict() and "0.25" in str(checks)
    fits.report(tmp_path / "report.html")
    assert "Pictures" in (tmp_path / "report.html").read_text()


def test_the_command_answers(data, run):
    arguments = "fit", "data.csv", "y ~ x + g", "--anova", "--effects", "--means", "g"
    assert all(text in run(*arguments)[1] for text in ("sum_sq", "slope", "a - b"))
    shown, fit = json.loads(run(*arguments, "--json")[1]), nf.fit("y ~ x + g", data)
    assert [row["p_value"] for row in shown["pairs"]["table"]] == pytest.approx(
        fit.means("g").pairs().p_value.tolist()
    )


def test_the_regressor_keeps_a_frames_names(data):
    X = pd.DataFrame({"floor area": data.x, "y": data.x**2})
    for scale in None, "~ `floor area`":
        estimator = NoiseRegressor(scale=scale).fit(X, data.y, sample_weight=np.full(len(X), 2))
        assert list(estimator.fit_.coef) == ["Intercept", "floor area", "y"]
        np.testing.assert_allclose(estimator.predict(X), X @ estimator.coef_ + estimator.intercept_)
    np.testing.assert_allclose(NoiseRegressor(scale="~ x0").fit(X, data.y).coef_, estimator.coef_, rtol=1e-5)


def test_a_forecast_needs_its_time(data):
    fit = nf.fit("y ~ x", data.assign(day=range(len(data))), correlation="ar(1)", order="day")
    with pytest.raises(nf.DataError, match="population=True"):
        fit.predict({"x": [2]})
    assert fit.predict({"x": [2]}, population=True) == pytest.approx(
        fit.coef["Intercept"] + 2 * fit.coef["x"]
    )


def test_errors_of_the_command_are_in_its_spelling(run):
    err = run("fit", "data.csv", "g ~ x")[2]
    assert "--noise binomial" in err and "noisefit classify" in err
    assert "'noise=binomial'" in run("fit", "data.csv", "y ~ `noise=binomial`")[2]
    assert "--event 'x == " in run("fit", "data.csv", "y ~ g", "--event", "x")[2]


def test_a_matrix_takes_an_offset(data):
    rows = data.assign(n=np.round(data.y))
    fit = nf.fit_arrays(rows[["x"]], rows.n, noise="poisson", offset=np.log(rows.x))
    expected = nf.fit("n ~ x + offset(log(x))", rows, noise="poisson")
    np.testing.assert_allclose(fit.predict((rows[["x"]], {"offset": np.log(rows.x)})), expected.fitted)


def test_a_matrix_takes_one_number_of_trials(data):
    successes = np.round(data.x).to_numpy()
    fit = nf.fit_arrays(data.y.to_numpy(), successes, noise="binomial", trials=10)
    assert fit.loglik == pytest.approx(
        nf.fit("s ~ y", data.assign(s=successes), noise="binomial", trials=10).loglik
    )
