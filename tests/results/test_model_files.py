"""Saving and loading."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import noisefit as nf

FORMULA = "log(y) ~ poly(x, 2) * g + bs(z, df=4) + flag + C(k) + offset(z)"
MODELS = [
    {},
    {"weights": "w", "cov": "cluster(k)"},
    {"noise": "laplace", "counts": "k"},
    {"noise": "skew_normal(2)"},
    {"noise": "student_t", "scale": "~ center(x) + g", "censor": (-1, "top")},
    {"noise": stats.gumbel_r, "scale": 2},
]


@pytest.fixture(scope="module")
def data():
    random, size = np.random.default_rng(0), 200
    numbers = {name: random.normal(size=size) for name in "xz"}
    labels = {"g": random.choice(["01", "NA", "é", "b"], size), "flag": random.random(size) < 0.5}
    people = [f"person{row}" for row in range(size)]
    others = {"k": random.integers(1, 9, size), "w": random.uniform(1, 2, size), "top": 3.0, "name": people}
    return pd.DataFrame({"y": np.exp(numbers["z"] + random.normal(size=size)), **numbers, **labels, **others})


@pytest.mark.parametrize("options", MODELS, ids=lambda options: "-".join(options))
def test_a_loaded_fit_predicts_and_prints_identically(data, options, tmp_path):
    fit = nf.fit(FORMULA, data, **options)
    fit.save(tmp_path / "fit.json")
    for other in nf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit)):
        assert str(other) == str(fit)
        assert other.table().equals(fit.table())
        assert other.predict_interval(data).equals(fit.predict_interval(data))
        assert other.influence(data).equals(fit.influence())
        with pytest.raises(nf.NoisefitError, match="holds no rows"):
            other.influence()
        with pytest.raises(nf.DataError, match="other ones"):
            other.influence(data[1:])


def test_a_fresh_process_agrees(data, tmp_path):
    fit = nf.fit(FORMULA, data)
    fit.save(tmp_path / "fit.json")
    data.to_csv(tmp_path / "data.csv", index=False)
    code = "import noisefit as nf; print(nf.load('fit.json').predict('data.csv').tolist())"
    output = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True
    ).stdout
    np.testing.assert_allclose(json.loads(output), fit.predict(data), rtol=1e-12)


def test_no_row_is_saved(data, tmp_path):
    fit = nf.fit("y ~ x + g", data)
    fit.save(tmp_path / "fit.json")
    text = (tmp_path / "fit.json").read_text()
    json.loads(text, parse_constant=pytest.fail)
    assert "person" not in text and b"person" not in pickle.dumps(fit)
    shown = [value for value in [*data.x, *data.y] if repr(value)[:12] in text]
    assert sorted(shown) == [data.x.min(), data.x.max()]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text[: len(text) // 2], "not valid JSON"),
        (lambda text: "[1, 2]", "not a noisefit model"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer noisefit"),
        (lambda text: text.replace('"Intercept": ', '"Intercept": 1'), "damaged"),
        (lambda text: text.replace('"covariance"', '"other"'), "damaged"),
        (lambda text: text.replace("y ~ x", "y ~ __import__('os')"), "Unknown function"),
    ],
)
def test_a_damaged_or_foreign_file_is_named(data, tmp_path, edit, cause):
    path = tmp_path / "fit.json"
    nf.fit("y ~ x", data).save(path)
    path.write_text(edit(path.read_text()))
    with pytest.raises(nf.NoisefitError, match=cause):
        nf.load(path)


def test_code_is_not_saved_and_the_old_file_stays(data, tmp_path):
    class Own(nf.Noise):
        def log_density(self, z):
            return stats.logistic.logpdf(z)

    path = tmp_path / "fit.json"
    path.write_text("old")
    with pytest.raises(nf.NoisefitError, match="never holds code"):
        nf.fit("y ~ x", data, noise=Own).save(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("models/*.json")), ids=lambda path: path.stem
)
def test_files_of_every_released_format_open(path):
    """Beside each file stand new rows, and what the release that saved it predicted for them."""
    expected = json.loads(path.with_suffix(".expected").read_text())
    model = nf.load(path)
    predict = getattr(model, "predict_proba", None) or model.predict_interval
    np.testing.assert_allclose(np.asarray(predict(expected["data"])), expected["predictions"], rtol=1e-9)
    assert model.loglik == expected["loglik"]
