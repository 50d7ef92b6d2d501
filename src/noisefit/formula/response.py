"""A response such as log(y) as a chain of simple steps from one column, which can be undone."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from noisefit.formula.evaluate import Learnt, Values
from noisefit.formula.functions import is_condition, log_base, unwrapped
from noisefit.formula.syntax import REMAINDERS, Node, has_operator, is_call
from noisefit.numerics import Floats


class ResponseStep(NamedTuple):
    kind: Literal["line", "log", "exp", "power"]
    number: float = 1.0  # the slope or the power
    shift: float = 0.0

    @property
    def odd(self) -> bool:
        return self.number > 0 and self.number % 2 == 1

    def apply(self, values: Floats) -> Floats:
        if self.kind == "line":
            return values * self.number + self.shift
        if self.kind == "log":
            return np.log(np.maximum(values, 0.0))
        if self.kind == "exp":
            return np.exp(values)
        return (np.maximum(values, 0.0) if self.number % 1 else values) ** self.number


def _logarithm(base: float | None) -> list[ResponseStep]:
    natural = [ResponseStep("log")]
    return natural if base is None else [*natural, ResponseStep("line", 1 / math.log(base))]


_CALLS = {
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": [ResponseStep("line", 1.0, 1.0), ResponseStep("log")],
    "exp": [ResponseStep("exp")],
    "sqrt": [ResponseStep("power", 0.5)],
}


class Response(NamedTuple):
    """A response as the steps that lead to it from its column."""

    column: str
    steps: list[ResponseStep]

    @property
    def rising(self) -> bool:
        return math.prod(step.number for step in self.steps) > 0

    @property
    def invertible(self) -> bool:
        """An even power loses the sign, and a negative one has a pole among the values of the noise."""
        powers = [step for step in self.steps if step.kind == "power"]
        return all(step.odd or (step.number > 0 and step.number % 1) for step in powers)

    def apply(self, column: Floats) -> Floats:
        """Return the response at these values. A log or a root takes a value below 0 as 0."""
        with np.errstate(divide="ignore", over="ignore"):
            for step in self.steps:
                column = step.apply(column)
        return column

    def undo(self, values: Floats) -> Floats:
        """Return the column's values. One that the response cannot take becomes the nearest possible."""
        for step in reversed(self.steps):
            if step.kind == "line":
                values = (values - step.shift) / step.number
            elif step.kind == "log":
                values = np.exp(values)
            elif step.kind == "exp":
                values = np.log(np.maximum(values, 0.0))
            else:
                inside = values if step.odd else np.maximum(values, 0.0)
                values = np.copysign(np.abs(inside) ** (1 / step.number), inside)
        return values

    def log_slopes(self, column: Floats) -> Floats:
        """Return the log of the Jacobian at each value, and NaN where two values could give one response."""
        logs = np.zeros(len(column))
        for step in self.steps:
            logs += math.log(abs(step.number))
            if step.kind == "log":
                logs -= np.log(column)
            elif step.kind == "exp":
                logs += column
            elif step.kind == "power":
                logs += (step.number - 1) * np.log(np.abs(column) if step.number % 2 == 1 else column)
            column = step.apply(column)
        return logs


def read_response(node: Node, learnt: Learnt) -> Response | None:
    """Return None unless the response reads one column once, through functions that can be undone."""
    names = [part.value for part in node.walk() if part.kind == "name"]
    with np.errstate(all="ignore"):
        steps = _steps(node, learnt) if len(names) == 1 else None
    if steps is None or not all(step.number and math.isfinite(step.number) for step in steps):
        return None
    return Response(names[0], [step for step in steps if step[:2] != ("power", 1)])


def _steps(node: Node, learnt: Learnt) -> list[ResponseStep] | None:
    node = unwrapped(node)
    if node.kind == "name":
        return []
    at = next(at for at, part in enumerate(node.operands) if part.columns())
    inner = _steps(node.parts[at], learnt)
    if inner is None or is_condition(node) or has_operator(node, *REMAINDERS):
        return None
    if node.kind == "sign":
        return [*inner, ResponseStep("line", -1.0 if node.value == "-" else 1.0)]
    if node.value in ("center", "scale"):
        centre, spread = [*learnt.states[node.key], 1.0][:2]
        return [*inner, ResponseStep("line", 1 / spread, -centre / spread)]
    if is_call(node, "log"):
        return [*inner, *_logarithm(log_base(node))]
    if node.kind == "call":
        return inner + _CALLS[node.value] if node.value in _CALLS else None
    return inner + _arithmetic_steps(node, at, learnt)


def _arithmetic_steps(node: Node, at: int, learnt: Learnt) -> list[ResponseStep]:
    """Return the steps of a chain whose part `at` holds the column, and whose other parts are constants."""
    constants = Values({}, 1, int, learnt)
    numbers: list[Any] = [None if k == at else constants.floats(part)[0] for k, part in enumerate(node.parts)]
    if node.value == ("^",):
        if at == 0:
            return [ResponseStep("power", numbers[1])]
        return [ResponseStep("line", np.log(numbers[0])), ResponseStep("exp")]
    signs = [1.0, *(-1.0 if operator in ("-", "/") else 1.0 for operator in node.value)]
    others = [(sign, number) for sign, number in zip(signs, numbers, strict=True) if number is not None]
    if has_operator(node, "+", "-"):
        return [ResponseStep("line", signs[at], sum(sign * number for sign, number in others))]
    factor = math.prod(number**sign for sign, number in others)
    return [ResponseStep("power", signs[at]), ResponseStep("line", factor)]
