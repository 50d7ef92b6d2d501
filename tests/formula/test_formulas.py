"""The formula language, against formulaic where it has the same rules."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from designs import columns

import noisefit as nf
from noisefit.numerics import passes

ATOMS = [
    "x",
    "z",
    "w",
    "g",
    "h",
    "C(k)",
    "np.log(w)",
    "I(x * z)",
    "center(z)",
    "scale(w)",
    "poly(x, 2)",
    "bs(z, df=4)",
]


@pytest.fixture(scope="module")
def table():
    random, size = np.random.default_rng(1), 120
    numbers = {name: random.normal(size=size) for name in "xyz"}
    labels = {"g": random.choice(list("cab"), size), "h": random.choice(["u", "V"], size)}
    return pd.DataFrame(
        {**numbers, **labels, "w": random.uniform(1, 3, size), "k": random.choice([4, 10, 6], size)}
    )


def generated(random, depth):
    if depth == 0 or random.random() < 0.2:
        return random.choice(ATOMS)
    operator = random.choice(["+", "+", "+", ":", "*", "/", "-", "^"])
    if operator == "^":
        return f"({' + '.join(random.choice(ATOMS, 3, replace=False))})**2"
    return f"({generated(random, depth - 1)} {operator} {generated(random, depth - 1)})"


@pytest.mark.parametrize("seed", range(8))
def test_generated_formulas_match_formulaic(table, seed):
    random = np.random.default_rng(seed)
    for _ in range(15):
        formula = f"y ~ {random.choice(['', '', '0 + '])}{generated(random, 2)} + {random.choice(ATOMS)}"
        expected, got = formulaic.model_matrix(formula, table).rhs, columns(formula, table)
        assert list(got) == list(expected.columns), formula
        np.testing.assert_allclose(np.array(list(got.values())).T, expected, atol=1e-12, err_msg=formula)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ . - g - h - k", "Intercept x z w"),
        ("y ~ -1 + h", "h[V] h[u]"),
        ("y ~ 0 + x + 1", "Intercept x"),
        ("y ~ x - 1", "x"),
        ("y ~ 1", "Intercept"),
        ("y~h^2+x:z+z:x", "Intercept h[T.u] x:z"),
        ("y ~ C(k,ref=6)", "Intercept C(k,ref=6)[T.4] C(k,ref=6)[T.10]"),
        ("y ~ C(g,ref='b'):x + x", "Intercept x C(g,ref='b')[T.a]:x C(g,ref='b')[T.c]:x"),
        ("y ~ I(x>0) + (z<=1)", "Intercept I(x>0)[T.True] z<=1[T.True]"),
        ("y ~ log(w) + np.log( w ) + offset(z)", "Intercept log(w)"),
    ],
)
def test_names(table, formula, names):
    assert list(columns(formula, table)) == names.split()


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(-x^2)", lambda t: -(t.x**2)),
        ("I(w**-2^2)", lambda t: t.w**-4.0),
        ("I(x - z - w / 2 / k)", lambda t: t.x - t.z - t.w / 2 / t.k),
        ("I(k^40)", lambda t: t.k.astype(float) ** 40),
        ("I(x * (z > 0 & w < 2))", lambda t: t.x * ((t.z > 0) & (t.w < 2))),
        ("I(x * (g != 'a'))", lambda t: t.x * (t.g != "a")),
        ("I(center(log(w))^2)", lambda t: (np.log(t.w) - np.log(t.w).mean()) ** 2),
        ("scale(abs(center(x)))", lambda t: ((d := (t.x - t.x.mean()).abs()) - d.mean()) / d.std()),
        ("I(log2(w) + log10(w) + log1p(w))", lambda t: np.log2(t.w) + np.log10(t.w) + np.log1p(t.w)),
        (
            "I(exp(x) + sqrt(w) * sin(z) + cos(z))",
            lambda t: np.exp(t.x) + t.w**0.5 * np.sin(t.z) + np.cos(t.z),
        ),
    ],
)
def test_arithmetic(table, term, expected):
    np.testing.assert_allclose(columns(f"y ~ {term}", table)[term], expected(table), rtol=1e-12)


def test_names_in_any_script():
    values = np.random.default_rng(0).normal(size=(7, 20))
    data = dict(zip(["收入", "Sepal.Length", "a b", "आयु", "größe", "2020", "a`b"], values, strict=True))
    fit = nf.fit("收入 ~ Sepal.Length + `a b` + आयु + log(abs(größe)) + `2020` + `a``b`", data)
    assert list(fit.coef) == ["Intercept", "Sepal.Length", "a b", "आयु", "log(abs(größe))", "2020", "a`b"]
    assert fit.coef["`a b`"] == fit.coef["a b"]
    assert list(nf.fit("收入 ~ .", data).coef)[1:] == list(data)[1:]


def test_declared_levels_keep_their_order_and_unused_ones_go(table):
    declared = table.assign(g=pd.Categorical(table.g, ["c", "never", "a", "b"]))
    assert list(columns("y ~ g", declared)) == ["Intercept", "g[T.a]", "g[T.b]"]
    without = table.assign(x=table.x.where(table.g != "a"))
    assert list(columns("y ~ g + x", without)) == ["Intercept", "g[T.c]", "x"]


def test_the_dot_leaves_out_special_columns(table):
    fit = nf.fit("log(w) ~ .", table[["w", "x", "k", "g"]], weights="k", cov="cluster(g)")
    assert list(fit.coef) == ["Intercept", "x"]


def test_vanishing_terms_are_noted(table):
    assert "single level" in nf.fit("y ~ x + g", table[table.g == "a"]).notes[0]
    assert "I(x^2)" in nf.fit("y ~ x*x", table).notes[0]


def test_splines_on_tied_values_reach_the_last_row():
    x = np.r_[np.linspace(0, 1, 20), np.ones(40)]
    fit = nf.fit("y ~ bs(x, df=5)", {"x": x, "y": x**3 - x})
    np.testing.assert_allclose(fit.predict({"x": [0.5, 1.0, 2.0]}), [-0.375, 0, 6], atol=1e-8)


@pytest.mark.parametrize("gathered", [0, 50, 10_000])
def test_quantiles_by_passes_are_exact(monkeypatch, gathered):
    monkeypatch.setattr(passes, "_GATHERED_ROWS", gathered)
    random = np.random.default_rng(0)
    x, counts = np.r_[random.normal(size=900), np.zeros(100)], random.integers(1, 4, 1000).astype(float)
    probs, summary = np.linspace(0, 1, 12), None
    learner = passes.quantiles(probs, counts.sum())
    with pytest.raises(StopIteration) as done:
        while True:
            summarise, merge = learner.send(summary)
            summary = merge(summarise(x[:300], counts[:300]), summarise(x[300:], counts[300:]))
    np.testing.assert_allclose(
        done.value.value, np.quantile(np.repeat(x, counts.astype(int)), probs), rtol=1e-12
    )


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ log(w)^2", r"I\(log\(w\)\^2\)"),
        ("y ~ w^0.5", r"I\(w\^0.5\)"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ . - gg", "Did you mean 'g'"),
        ("y ~ lgo(w)", "Did you mean 'log'"),
        ("y ~ __import__('os')", "Unknown function"),
        ("y ~ I(__import__('os').system('exit'))", "Cannot read"),
        ("y ~ x z", "backticks"),
        ("y ~ (x + z", "it ends"),
        ("y = x", "no '~'"),
        ("~ x", "no response"),
        ("y + z ~ x", "one response"),
        ("y ~ y + x", "both sides"),
        ("y ~ x + z > 0", r"inside I\(\)"),
        ("y ~ I(0 < x < 1)", "chains comparisons"),
        ("y ~ sqrt(w, 2)", "takes one column"),
        ("y ~ poly(x, 1.5)", "whole number"),
        ("y ~ log(poly(x, 2))", "term of its own"),
        ("y ~ offset(x):z", "stands alone"),
        ("y ~ C(g, ref='d')", "Unknown level 'd'"),
        ("y ~ 'x'", "backticks"),
    ],
)
def test_errors_name_the_cause(table, formula, cause):
    with pytest.raises(nf.FormulaError, match=cause):
        nf.fit(formula, table)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ (.)^40",
        "y ~ " + "(" * 500 + "x0" + ")" * 500,
        "y ~ " + "-" * 5000 + "x0",
        "y ~ x0" + " + x0" * 30_000,
        "y ~ " + ":".join(f"x{k}" for k in range(40)),
        "y ~ C(x0):C(x1)",
        "y ~ " + "+".join(["(.)^2"] * 9000),
    ],
    ids=lambda formula: formula[:16],
)
def test_limits_are_refused(formula):
    data = {name: np.arange(100.0) for name in ["y", *(f"x{k}" for k in range(60))]}
    with pytest.raises(nf.FormulaError, match="limit"):
        nf.fit(formula, data)


def test_an_identifier_is_refused_as_a_factor():
    ids = np.arange(300_000)
    for formula, column in ("y ~ C(id)", ids), ("y ~ id", np.char.add("user", ids.astype(str))):
        with pytest.raises(nf.DataError, match="more than 5,000 levels"):
            nf.fit(formula, {"y": ids, "id": column})
