import numpy as np
import pytest

from noisefit.errors import FormulaError
from noisefit.formula.evaluate import Learnt, Values
from noisefit.formula.terms import parse_expression, read_formula, term_label


def random_terms(text):
    return [
        (term.label, term.effects.intercept, [term_label(effect) for effect in term.effects.terms])
        for term in read_formula(text).random
    ]


def test_random_terms_expand_as_in_lme4():
    assert random_terms("y ~ x + (x | g)") == [("g", True, ["x"])]
    assert random_terms("y ~ (x || g)") == [("g", True, []), ("g", False, ["x"])]
    assert random_terms("y ~ (1 | a/b/c)") == [("a", True, []), ("a:b", True, []), ("a:b:c", True, [])]
    formula = read_formula("y ~ x + (0 + z | factor(g))")
    assert formula.intercept
    assert [term_label(term) for term in formula.terms] == ["x"]
    assert formula.mentioned == ("y", "x", "z", "g")


def test_absorbed_factors_are_left_out_of_the_dot():
    formula = read_formula("y ~ . | C(firm) + year:region", ("x", "firm", "year", "region"))
    assert formula.absorbed == (("firm",), ("year", "region"))
    assert [term_label(term) for term in formula.terms] == ["x"]


def test_a_bar_inside_i_is_or():
    formula = read_formula("y ~ I(a > 1 | b > 1)")
    assert (formula.random, formula.absorbed, len(formula.terms)) == ((), (), 1)


def test_an_interval_has_two_ends():
    formula = read_formula("interval(low, 2 * high) ~ x")
    assert [end.text for end in formula.interval] == ["low", "2 * high"]
    assert formula.response.columns() == ["low", "high"]
    assert read_formula("y ~ x").interval is None


def test_an_expression_is_evaluated():
    values = Values({"v": np.array([2.0, 4.0])}, 2, int, Learnt())
    assert values.floats(parse_expression("1/v")).tolist() == [0.5, 0.25]
    assert values.floats(parse_expression("v == 2 | v > 9")).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ (1 | g) | h", "both random and absorbed"),
        ("y ~ (1 | g) + (x | g)", "two random terms"),
        ("y ~ (1 | a:b) + (1 | b:a)", "two random terms"),
        ("y ~ x | g + C(g)", "twice"),
        ("y ~ x:(1 | g)", "only be added"),
        ("y ~ x - (1 | g)", "only be added"),
        ("y ~ (0 | g)", "name the effects"),
        ("y ~ x | a | b", "one bar"),
        ("y ~ x > 1 | z > 1", r"inside I\(\)"),
        ("y ~ x | y", "is the response"),
        ("y ~ " + "+".join(f"(1|g{k})" for k in range(21)), "limit"),
        ("y ~ (" + "+".join(f"x{k}" for k in range(10)) + "|g)", "limit"),
        ("y ~ x |" + "+".join(f"g{k}" for k in range(11)), "limit"),
        ("cbind(s, f) ~ x", "trials="),
        ("Surv(t, d) ~ x", "event=.*interval"),
        ("interval(a) ~ x", "two ends"),
        ("y ~ interval(a, b)", "whole response"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(FormulaError, match=message):
        read_formula(text)
