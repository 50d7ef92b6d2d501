"""Formulas that parse to something that nobody would mean."""

import numpy as np
import pandas as pd
import pytest

import noisefit as nf
from noisefit.formula.misreadings import refuse_misreadings
from noisefit.formula.terms import read_formula


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(3)
    names = [
        "y",
        "x",
        "z",
        "pre",
        "post",
        "pre-post",
        "price/kg",
        "2010",
        "1990",
        "log(x)",
        "log(u)",
        "1",
        "2",
    ]
    numbers = {name: random.uniform(1, 2, 30) for name in names}
    return pd.DataFrame({**numbers, "g": list("abc") * 10, "day": pd.date_range("2009-12-20", periods=30)})


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ 1/x", r"I\(1/x\)"),
        ("y ~ z + 1 / sqrt(x)", r"I\(1 / sqrt\(x\)\)"),
        ("y ~ -1/x", r"I\(-1/x\)"),
        ("y ~ 1/(1 + x)", r"I\(1/\(1 \+ x\)\)"),
        ("y ~ 1*x", r"I\(1\*x\)"),
        ("y ~ (x + 1)^2", r"I\(\(x \+ 1\)\^2\)"),
        ("y ~ x - offset(z)", r"offset\(-x\)"),
        ("y ~ pre-post", "`pre-post`"),
        ("y ~ x + pre-post:g", "`pre-post`"),
        ("pre-post ~ x", "`pre-post`"),
        ("y ~ abs(pre-post)", "`pre-post`"),
        ("y ~ price/kg", "`price/kg`"),
        ("y ~ log(u)", r"`log\(u\)`"),
        ("log(2010) ~ log(1990)", "`2010`"),
        ("y ~ log(1990)", "`1990`"),
        ("y ~ I(x / 1990)", "`1990`"),
        ("y ~ I(day >= 2010-01-01)", "quotes"),
        ("y ~ I(day >= 2010/1/5)", "quotes"),
        ("y ~ I(x * (day < 01/05/2010))", "quotes"),
        ("y ~ I(day >= 2011)", "'2011-01-01'"),
        ("y ~ I(x * (20100105 < day))", "'2010-01-01'"),
        ("y ~ I(x == 1 | 2)", "%in%"),
        ("y | z ~ x", "logical or"),
    ],
)
def test_refusals_offer_what_was_meant(table, formula, advice):
    with pytest.raises(nf.FormulaError, match=advice):
        nf.fit(formula, table)


def test_a_scale_formula_is_checked_too(table):
    with pytest.raises(nf.FormulaError, match=r"I\(1/x\)"):
        nf.fit("y ~ x", table, scale="~ 1/x")


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ 1 + poly(x, 2)", ["poly(x, 2)[1]", "poly(x, 2)[2]"]),
        ("y ~ `pre-post` + I(pre-post)", ["pre-post", "I(pre-post)"]),
        ("log(`2010`) ~ log(`1990`) + I(x - 1990.0)", ["log(`1990`)", "I(x - 1990.0)"]),
        ("y ~ log(x) + offset(log(100))", ["log(x)"]),
        ("y ~ (1 + x) * z", ["x", "z", "x:z"]),
        ("y ~ I(day >= '2010-01-01')", ["I(day >= '2010-01-01')[T.True]"]),
        ("y ~ I(day >= 14610)", ["I(day >= 14610)[T.True]"]),
    ],
)
def test_their_sound_neighbours_are_fitted(table, formula, names):
    assert list(nf.fit(formula, table).coef) == ["Intercept", *names]


def test_algebra_that_looks_like_arithmetic_is_noted(table):
    assert "I(x/z)" in nf.fit("y ~ x/z", table).notes[0]
    assert "inside I()" in nf.fit("y ~ x - z", table).notes[0]
    assert not nf.fit("y ~ g/x + x*z - x:z", table).notes


def test_the_formula_of_a_saved_model_is_still_read():
    assert [variable.text for variable in read_formula("y ~ 1/x").variables] == ["x"]


@pytest.mark.parametrize("term", ["(1 | g)", "(1 + x | g)", "(0 + x || g)", "((1 | g/h))"])
def test_random_terms_are_no_misreadings(term):
    refuse_misreadings(f"y ~ x + {term}", "xygh")
    with pytest.raises(nf.FormulaError, match=r"I\(1/x\)"):
        refuse_misreadings(f"y ~ {term} + (1/x | k)", "xyghk")
