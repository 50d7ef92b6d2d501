"""Fuzzed text gives a result or a NoisefitError, and fits leave their surroundings as they were."""

import contextlib
import copy
import json
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import noisefit as nf
from noisefit.results.storage import _checksum

ROUNDS = int(os.environ.get("NOISEFIT_FUZZ_ROUNDS", "1500"))
RANDOM = np.random.default_rng(0)
DATA = {
    "y": RANDOM.normal(size=40),
    "x": RANDOM.normal(size=40),
    "w": RANDOM.uniform(1, 2, 40),
    "k": np.arange(40) % 4,
    "g": list("abcd") * 10,
    "flag": RANDOM.random(40) < 0.5,
}
LEAVES = [*DATA, *DATA, ".", "0", "1", "2", "0.5", "1e308", "'a'", "True", "[0, 1]", "`x`", "é"]
CALLS = ["I", "C", "offset", "log", "exp", "sqrt", "abs", "center", "scale", "poly", "bs", "c", "np.log"]
OPERATORS = [
    "+",
    "+",
    "-",
    "*",
    "/",
    ":",
    "^",
    "**",
    ">",
    "==",
    "&",
    "|",
    ",",
    ", df=",
    ", ref=",
    ", knots=",
    ", raw=",
]
SCRAPS = [*"()[]~`'\"=,.+-e019 \n\0", "inf", "nan", "-1", "1e999", "df=", "x", "g", "é"]


def expression(random, depth):
    kind = random.integers(6) if depth else 0
    if kind == 0:
        return random.choice(LEAVES)
    inner = expression(random, depth - 1)
    if kind < 3:
        return f"{inner} {random.choice(OPERATORS)} {expression(random, depth - 1)}"
    return f"-({inner})" if kind == 3 else f"{random.choice(CALLS)}({inner})"


def mutated(random, text):
    for _ in range(random.integers(3)):
        at = random.integers(len(text) + 1)
        text = text[:at] + random.choice(SCRAPS) + text[at + random.integers(3) :]
    return text


@contextlib.contextmanager
def result_or_clear_error(case):
    try:
        yield
    except nf.NoisefitError:
        pass
    except Exception as error:
        raise AssertionError(case) from error


def test_formulas():
    random, fitted = np.random.default_rng(1), 0
    for _ in range(3 * ROUNDS):
        formula = f"{expression(random, 2) if random.random() < 0.3 else 'y'} ~ {expression(random, 3)}"
        formula = mutated(random, formula) if random.random() < 0.2 else formula
        with result_or_clear_error(formula):
            fit = nf.fit(formula, DATA)
            assert str(fit) and np.isfinite(fit.predict(DATA)).all()
            fitted += 1
            fit.predict(DATA, original_scale=True)
    assert fitted > ROUNDS / 10


def test_option_strings():
    random, fit = np.random.default_rng(2), nf.fit("y ~ x + g", DATA)
    valid = {
        "noise": ["quantile(0.9)", "student_t(df=4)", "huber(k=2)", "skew_normal(3)", "skew_t(1, 5)"],
        "cov": ["HC3", "cluster(g, k)", "hac(4)"],
        "scale": ["~ x + g", "~ 0 + w"],
    }
    for _ in range(ROUNDS):
        option = random.choice(list(valid))
        text = mutated(random, random.choice(valid[option]))
        with result_or_clear_error(text):
            assert str(nf.fit("y ~ x", DATA, **{str(option): text}))
        with result_or_clear_error(text := mutated(random, "2*x - g[T.b] = (1 + x)/3")):
            assert fit.test(text).df


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nf.fit("y ~ poly(x, 2) + g + C(k) + bs(w)", DATA, cov="HC3"),
        lambda: nf.fit("log(w) ~ x", DATA, noise="student_t", scale="~ flag", censor=(0.1, None)),
    ],
)
def test_model_files_with_a_fresh_checksum(make, tmp_path):
    random, path = np.random.default_rng(3), tmp_path / "model.json"
    make().save(path)
    saved = json.loads(path.read_text())
    del saved["checksum"]
    values = [None, True, -1, 0, 1e308, 10**30, "inf", "", "x", [], [[]], [0], ["a"], {}, {"a": 1}]
    for _ in range(ROUNDS // 3):
        document = copy.deepcopy(saved)
        node, key = (every := list(places(document)))[random.integers(len(every))]
        node[key] = value = values[random.integers(len(values))]
        path.write_text(json.dumps({**document, "checksum": _checksum(document)}))
        with result_or_clear_error((key, value)), np.errstate(all="ignore"):
            model = nf.load(path)
            assert str(model) and len(model.predict(DATA)) == len(model.predict_interval(DATA))


def large_fit(noise="gaussian"):
    random = np.random.default_rng(4)
    X = random.normal(size=(100_000, 3))
    return np.asarray(nf.fit_arrays(X, X[:, 0] + random.standard_t(5, len(X)), noise=noise).se).tolist()


def test_threads_and_forked_children_get_the_same_answers():
    noises = ["gaussian", "laplace", "student_t"] * 2
    expected = [large_fit(noise) for noise in noises]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(large_fit, noises)) == expected
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(large_fit, noises).get(60) == expected


@pytest.mark.parametrize("size", [200, 80_000])
def test_the_surroundings_stay_as_they_were(size):
    random = np.random.default_rng(5)
    data = {"x": random.normal(size=size), "y": random.normal(size=size), "w": random.uniform(1, 2, size)}
    for column in data.values():
        column.flags.writeable = False
    large_fit()

    def surroundings():
        threads = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
        return threads, pickle.dumps(np.random.get_state()), np.geterr()  # noqa: NPY002

    before = surroundings()
    for noise in "gaussian", "laplace", "student_t":
        fit = nf.fit("y ~ x", data, weights="w", noise=noise)
        assert len(fit.simulate(data)) == len(fit.influence()) == size
    after = surroundings()
    assert before[0].items() <= after[0].items() and before[1:] == after[1:]


def test_a_fit_cannot_be_changed_and_notices_changed_data():
    data = {name: np.array(DATA[name]) for name in "xy"}
    fit = nf.fit("y ~ x", data)
    summary = str(fit)
    with pytest.raises(AttributeError):
        fit.coef = {}
    with pytest.raises(TypeError):
        fit.coef["x"] = 0
    np.asarray(fit.coef)[:] = fit.vcov[:] = 0
    data["y"] += 1
    assert str(fit) == summary
    with pytest.raises(nf.DataError, match="changed since the fit"):
        fit.influence()
