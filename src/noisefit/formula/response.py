"""A response such as log(y) as a chain of simple steps from one column, which can be undone."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from noisefit.formula.evaluate import Learnt, Values
from noisefit.formula.functions import is_condition, unwrapped
from noisefit.formula.syntax import Node
from noisefit.numerics import Floats


class Step(NamedTuple):
    kind: Literal["line", "log", "exp", "power"]
    number: float = 1.0  # the slope or the power
    shift: float = 0.0

    @property
    def odd(self) -> bool:
        return self.number > 0 and self.number % 2 == 1


_CALLS = {
    "log": [Step("log")],
    "log2": [Step("log"), Step("line", 1 / math.log(2))],
    "log10": [Step("log"), Step("line", 1 / math.log(10))],
    "log1p": [Step("line", 1.0, 1.0), Step("log")],
    "exp": [Step("exp")],
    "sqrt": [Step("power", 0.5)],
}


class Response(NamedTuple):
    column: str
    steps: list[Step]

    @property
    def rising(self) -> bool:
        return math.prod(step.number for step in self.steps) > 0

    @property
    def invertible(self) -> bool:
        """An even power loses the sign, and a negative one has a pole among the values of the noise."""
        powers = [step for step in self.steps if step.kind == "power"]
        return all(step.odd or (step.number > 0 and step.number % 1) for step in powers)

    def undo(self, values: Floats) -> Floats:
        """A value that the response cannot take becomes the nearest that the column can."""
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
        """The log of the Jacobian at each value; NaN where two values could give one response."""
        logs = np.zeros(len(column))
        for step in self.steps:
            logs += math.log(abs(step.number))
            if step.kind == "line":
                column = column * step.number + step.shift
            elif step.kind == "log":
                column = np.log(column)
                logs -= column
            elif step.kind == "exp":
                logs += column
                column = np.exp(column)
            else:
                logs += (step.number - 1) * np.log(np.abs(column) if step.number % 2 == 1 else column)
                column = column**step.number
        return logs


def read_response(node: Node, learnt: Learnt) -> Response | None:
    """None unless the response reads one column once, through functions that can be undone."""
    names = [part.value for part in node.walk() if part.kind == "name"]
    with np.errstate(all="ignore"):
        steps = _steps(node, learnt) if len(names) == 1 else None
    if steps is None or not all(step.number and math.isfinite(step.number) for step in steps):
        return None
    return Response(names[0], [step for step in steps if step[:2] != ("power", 1)])


def _steps(node: Node, learnt: Learnt) -> list[Step] | None:
    node = unwrapped(node)
    if node.kind == "name":
        return []
    at = next(at for at, part in enumerate(node.parts) if part.columns())
    inner = _steps(node.parts[at], learnt)
    if inner is None or is_condition(node):
        return None
    if node.kind == "sign":
        return [*inner, Step("line", -1.0 if node.value == "-" else 1.0)]
    if node.value in ("center", "scale"):
        centre, spread = [*learnt.states[node.key], 1.0][:2]
        return [*inner, Step("line", 1 / spread, -centre / spread)]
    if node.kind == "call":
        return inner + _CALLS[node.value] if node.value in _CALLS else None

    constants = Values({}, 1, int, learnt)
    numbers: list[Any] = [None if k == at else constants.floats(part)[0] for k, part in enumerate(node.parts)]
    if node.value == ("^",):
        return inner + (
            [Step("line", np.log(numbers[0])), Step("exp")] if at else [Step("power", numbers[1])]
        )
    signs = [1.0, *(-1.0 if operator in "-/" else 1.0 for operator in node.value)]
    others = [(sign, number) for sign, number in zip(signs, numbers, strict=True) if number is not None]
    if node.value[0] in "+-":
        return [*inner, Step("line", signs[at], sum(sign * number for sign, number in others))]
    return [
        *inner,
        Step("power", signs[at]),
        Step("line", math.prod(number**sign for sign, number in others)),
    ]
