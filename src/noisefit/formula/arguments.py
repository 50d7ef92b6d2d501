"""The options of a call, which are constants: numbers, labels, true or false, and lists of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from noisefit.errors import FormulaError, listed, quoted
from noisefit.formula.operators import ELEMENTWISE, OPERATORS
from noisefit.formula.syntax import FLAGS, Node, has_operator, is_call
from noisefit.numerics import EPSILON

MAX_RANGE = 5000  # values in a range such as 6:8
LARGEST_EXACT_INTEGER = 2 / EPSILON

# R spells these options otherwise.
_OPTION_SYNONYMS = {"K": "k", "Boundary.knots": "bounds"}


def arguments_of(call: Node, names: Sequence[str]) -> dict[str, Node]:
    """Return the arguments after the first, by name."""
    keywords = [(_OPTION_SYNONYMS.get(name, name), node) for name, node in call.keywords]
    given = [*zip(names, call.parts[1:], strict=False), *keywords]
    arguments = dict(given)
    if (
        not 0 < len(call.parts) <= len(names) + 1
        or len(arguments) < len(given)
        or set(arguments) - set(names)
    ):
        then = f", and then at most {listed(names)}" if names else ""
        raise FormulaError(f"In {quoted(call.text)}, {call.value} takes one column{then}.")
    return arguments


def options_of(call: Node, names: Sequence[str]) -> dict[str, Any]:
    """Return the values of the arguments after the first, by name."""
    return {name: constant_of(node, call) for name, node in arguments_of(call, names).items()}


def constant_of(node: Node, within: Node) -> Any:
    """Return a constant's value: an int where it is whole, and a tuple for a list or a range."""
    if node.kind == "text":
        return node.value
    if node.text in FLAGS:
        return FLAGS[node.text]
    if node.kind == "list" and not node.keywords:
        values: list[Any] = []
        for part in node.parts:
            value = constant_of(part, within)
            values += value if isinstance(value, tuple) else [value]
            if len(values) > MAX_RANGE:
                raise FormulaError(f"{quoted(node.text)} has over {MAX_RANGE:,} values, which is the limit.")
        return tuple(values)
    if node.value == (":",):
        first, last = (constant_of(end, within) for end in node.parts)
        if type(first) is int and type(last) is int and 0 <= last - first < MAX_RANGE:
            return tuple(range(first, last + 1))
    with np.errstate(all="ignore"):
        number = float(_number(node))
    if not math.isfinite(number):
        raise FormulaError(
            f"In {quoted(within.text)}, {quoted(node.text)} must be a number, a quoted label, True, False "
            "or a list of those."
        )
    return int(number) if number.is_integer() and abs(number) < LARGEST_EXACT_INTEGER else number


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def _number(node: Node) -> Any:
    """Return the value of arithmetic on numbers, such as 365.25 / 7, and NaN for anything else."""
    if node.kind == "number":
        return np.float64(node.value)
    if node.text == "pi":
        return np.float64(math.pi)
    if node.kind == "group" or (node.kind == "sign" and node.value != "!"):
        return -_number(node.parts[0]) if node.value == "-" else _number(node.parts[0])
    if is_call(node, *ELEMENTWISE) and len(node.parts) == 1 and not node.keywords:
        return ELEMENTWISE[node.value](_number(node.parts[0]))
    if not has_operator(node, "+", "-", "*", "/", "^"):
        return np.float64(math.nan)
    value, *others = (_number(part) for part in node.parts)
    if np.isnan([value, *others]).any():  # A power of NaN can be 1.
        return np.float64(math.nan)
    for operator, other in zip(node.value, others, strict=True):
        value = OPERATORS[operator](value, other)
    return value
