"""The functions and operators that a formula may use on columns, and what each asks of its arguments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from noisefit.errors import FormulaError, listed, quoted, unknown
from noisefit.formula.syntax import COMPARISONS, LOGIC, Node
from noisefit.formula.transforms import TRANSFORMS, Transform
from noisefit.sources.base import Role

ELEMENTWISE: dict[str, np.ufunc] = {
    name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
}
OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
FUNCTIONS = ("I", "C", "offset", *ELEMENTWISE, *TRANSFORMS)
FLAGS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_OTHER_RESPONSES = {
    "cbind": "For successes out of trials, write 'successes ~ x' with noise='binomial' and "
    "trials='successes + failures'. Fit several responses one by one.",
    "Surv": "For times of which some are lower bounds, write 'time ~ x' with event='status == 1'. "
    "For times between two bounds, write 'interval(low, high) ~ x'.",
    "interval": "interval(low, high) must be the whole response, on the left of the '~'.",
}


def is_call(node: Node, *functions: str) -> bool:
    return node.kind == "call" and node.value in functions


def unwrapped(node: Node) -> Node:
    while node.kind == "group" or (is_call(node, "I") and node.parts):
        node = node.parts[0]
    return node


def is_condition(node: Node) -> bool:
    """Whether its value is true or false."""
    node = unwrapped(node)
    return node.kind == "chain" and node.value[0] in COMPARISONS + LOGIC


def label_test(node: Node) -> tuple[str, str | bool] | None:
    """The column and the label of a comparison such as `g == "a"`."""
    if node.kind == "chain" and node.value in (("==",), ("!=",)):
        for column, label in node.parts, node.parts[::-1]:
            if column.kind == "name" and (label.kind == "text" or label.text in FLAGS):
                return column.value, _constant(label, node)
    return None


def transform_of(node: Node) -> Transform | None:
    if not is_call(node, *TRANSFORMS):
        return None
    kind = TRANSFORMS[node.value]
    return kind(node.text, **_options(node, [field.name for field in fields(kind)[1:]]))


def baseline_of(node: Node) -> Any:
    return _options(node, ["ref"]).get("ref") if is_call(node, "C") else None


def column_uses(variable: Node, bare: Role = Role.EITHER) -> Iterator[tuple[str, Role]]:
    """The columns that a variable reads and what it needs them to be. It is checked on the way."""
    if variable.kind == "name":
        yield variable.value, bare
    elif is_call(variable, "C") and bare is not Role.NUMBER:
        baseline_of(variable)
        yield from column_uses(variable.parts[0], Role.FACTOR)
    elif is_call(variable, "interval") and bare is Role.NUMBER:
        for end in variable.parts:
            yield from _numeric_uses(end)
    elif bare is Role.EITHER and transform_of(variable):
        yield from _numeric_uses(variable.parts[0])
    else:
        yield from _numeric_uses(variable)


def _numeric_uses(node: Node) -> Iterator[tuple[str, Role]]:
    if node.kind == "name":
        yield node.value, Role.NUMBER
        return
    if test := label_test(node):
        yield test[0], Role.FACTOR
        return
    if node.kind == "call":
        if node.value in _OTHER_RESPONSES:
            raise FormulaError(f"{quoted(node.text)} cannot stand here. {_OTHER_RESPONSES[node.value]}")
        if node.value not in FUNCTIONS:
            hint = " For a factor, write C(x)." if "factor" in node.value else ""
            raise FormulaError(unknown("function", node.value, FUNCTIONS) + hint)
        transform = transform_of(node)
        if node.value in ("C", "offset") or (transform and transform.width):
            raise FormulaError(f"{quoted(node.text)} must be a term of its own, on the right of the '~'.")
        if transform is None:
            _options(node, [])
    elif node.kind in ("text", "list", "dot") or (node.kind == "chain" and ":" in node.value):
        raise FormulaError(
            f"{quoted(node.text)} stands where a number or a column should be. "
            "Column names take `backticks`, not quotes, and '*' multiplies inside a function."
        )
    elif node.kind == "chain" and node.value[0] in COMPARISONS and len(node.value) > 1:
        raise FormulaError(f"{quoted(node.text)} chains comparisons. Join them with '&': (a < x) & (x < b).")
    elif node.kind == "chain" and "||" in node.value:
        raise FormulaError(f"In {quoted(node.text)}, write a single '|' for a logical or.")
    for part in node.operands:
        yield from _numeric_uses(part)


def _options(call: Node, names: Sequence[str]) -> dict[str, Any]:
    """The arguments after the first, by name."""
    given = [*zip(names, call.parts[1:], strict=False), *call.keywords]
    options = {name: _constant(node, call) for name, node in given}
    if (
        not 0 < len(call.parts) <= len(names) + 1
        or len(options) < len(given)
        or not set(options) <= set(names)
    ):
        then = f", and then at most {listed(names)}" if names else ""
        raise FormulaError(f"In {quoted(call.text)}, {call.value} takes one column{then}.")
    return options


def _constant(node: Node, within: Node) -> Any:
    sign, inner = (node.value, node.parts[0]) if node.kind == "sign" else ("+", node)
    if inner.kind == "number":
        number = -inner.value if sign == "-" else inner.value
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    if node.kind == "text":
        return node.value
    if node.text in FLAGS:
        return FLAGS[node.text]
    if node.kind == "list" and not node.keywords:
        values = tuple(_constant(part, within) for part in node.parts)
        if all(type(value) in (int, float) for value in values):
            return values
    raise FormulaError(
        f"In {quoted(within.text)}, {quoted(node.text)} must be a number, a quoted label, True, False "
        "or a list of numbers."
    )
