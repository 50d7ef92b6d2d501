"""Hypotheses such as "a = 2*b + 1" and expressions such as "-a / (2*b)", read without running anything."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from noisefit.errors import FormulaError, quoted, unknown
from noisefit.numerics import Floats

MAX_LENGTH = 100_000
MAX_NESTING = 50
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
# Each gives a function's value and its derivative.
_FUNCTIONS: Mapping[str, Callable[[float], tuple[float, float]]] = {
    "exp(": lambda x: (np.exp(x), np.exp(x)),
    "log(": lambda x: (np.log(x), 1 / x),
    "log2(": lambda x: (np.log2(x), 1 / (x * math.log(2))),
    "log10(": lambda x: (np.log10(x), 1 / (x * math.log(10))),
    "sqrt(": lambda x: (np.sqrt(x), 0.5 / np.sqrt(x)),
    "abs(": lambda x: (np.abs(x), np.sign(x)),
}


def parse_hypotheses(texts: Sequence[object], names: Sequence[str]) -> Floats:
    """Return a row (c, d) for each equation c'coef + d = 0. A lone expression is set to zero."""
    if not texts:
        raise FormulaError('State at least one hypothesis, such as test("x = 0").')
    rows = []
    for text in texts:
        with np.errstate(all="ignore"):
            equations = list(_LinearReader(text, names, np.zeros(len(names))).equations())
        if not all(np.isfinite(row).all() and row[:-1].any() for row in equations):
            raise FormulaError(
                f"The hypothesis {quoted(text)} must restrict a coefficient by finite numbers."
            )
        rows += equations
    return np.array(rows)


def evaluate_expressions(texts: Sequence[object], names: Sequence[str], point: Floats) -> Floats:
    """Return a row for each expression: its derivatives by the parameters at `point`, then its value."""
    if not texts:
        raise FormulaError('State at least one expression, such as estimate("a + 2*b").')
    with np.errstate(all="ignore"):
        return np.array([_Reader(text, names, point).expression() for text in texts])


class _Reader:
    """Recursive descent. A result is a vector: the derivative by each parameter, and then the value."""

    subject, example = "expression", "-a / (2*b)"
    functions: Sequence[str] = tuple(_FUNCTIONS)

    def __init__(self, text: object, names: Sequence[str], point: Floats) -> None:
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise FormulaError(
                f'The {self.subject} must be text such as "{self.example}", of at most {MAX_LENGTH:,} '
                f"characters, not {quoted(text)}."
            )
        self.text, self.names, self.point = text, names, point
        self.depth = 0
        # Term names hold brackets and operators, so the longest one that stands here wins over those.
        # Spaces around the operators inside a name are free.
        packed = "".join(text.split())
        present = [name for name in names if "".join(name.strip("`").split()) in packed]
        present.sort(key=len, reverse=True)
        self.spellings = {name: _spaced_freely(name) for name in present}
        terms = "".join(rf"{pattern}(?![\w.])|" for pattern in self.spellings.values())
        calls = "".join(f"{re.escape(function)}|" for function in self.functions)
        pattern = rf"{terms}`[^`]+`|{calls}{_NUMBER}|==|\*\*|[-+*/^()=,]|[^-+*/^=,)\s]+"
        self.tokens = re.findall(pattern, text)[::-1]

    def expression(self) -> Floats:
        result = self.sum()
        if self.tokens:
            raise self.error(f"{quoted(self.tokens[-1])} cannot stand there")
        return result

    def sum(self) -> Floats:
        total = self.product()
        while sign := self.takes("+", "-"):
            total = total + self.product() if sign == "+" else total - self.product()
        return total

    def product(self) -> Floats:
        result = self.signed()
        while operator := self.takes("*", "/"):
            other = self.signed()
            result = self.times(result, other) if operator == "*" else self.over(result, other)
        return result

    def signed(self) -> Floats:
        self.depth += 1
        if self.depth > MAX_NESTING + 1:
            raise self.error(f"brackets nest more than {MAX_NESTING} deep")
        direction = 1.0
        while sign := self.takes("+", "-"):
            direction *= 1 if sign == "+" else -1
        result = self.atom()
        if self.takes("^", "**"):
            result = self.power(result, self.signed())
        self.depth -= 1
        return direction * result

    def atom(self) -> Floats:
        opening = self.takes("(", *(function for function in self.functions if function not in self.names))
        if opening is not None:
            inner = self.sum()
            if not self.takes(")"):
                raise self.error("a bracket is not closed")
            if opening == "(":
                return inner
            value, slope = _FUNCTIONS[opening](inner[-1])
            return _chained(value, (slope, inner))
        if not self.tokens:
            raise self.error("it ends too early")
        token = self.tokens.pop()
        result = np.zeros(len(self.names) + 1)
        if re.fullmatch(_NUMBER, token) and token not in self.names:
            result[-1] = float(token)
        else:
            at = self.place_of(token)
            result[at], result[-1] = 1.0, self.point[at]
        return result

    def place_of(self, token: str) -> int:
        exact = [name for name in (token, token.strip("`"), f"`{token}`") if name in self.names]
        alike = exact or [name for name, pattern in self.spellings.items() if re.fullmatch(pattern, token)]
        if not alike:
            raise FormulaError(unknown("coefficient", token, self.names))
        return self.names.index(alike[0])

    def times(self, left: Floats, right: Floats) -> Floats:
        return _chained(left[-1] * right[-1], (right[-1], left), (left[-1], right))

    def over(self, above: Floats, below: Floats) -> Floats:
        ratio = above[-1] / below[-1]
        return _chained(ratio, (1 / below[-1], above), (-ratio / below[-1], below))

    def power(self, base: Floats, exponent: Floats) -> Floats:
        value, by_base = base[-1] ** exponent[-1], exponent[-1] * base[-1] ** (exponent[-1] - 1)
        return _chained(value, (by_base, base), (value * np.log(base[-1]), exponent))

    def takes(self, *symbols: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in symbols else None

    def error(self, cause: str) -> FormulaError:
        return FormulaError(
            f'Cannot read the {self.subject} {quoted(self.text)}: {cause}. Write it like "{self.example}".'
        )


class _LinearReader(_Reader):
    """At the point 0, a linear expression's derivatives and value are its multipliers and its constant."""

    subject, example = "hypothesis", "a = 2*b"
    functions = ()

    def equations(self) -> Iterator[Floats]:
        while True:
            sides = [self.sum()]
            while self.takes("=", "=="):
                sides.append(self.sum())
            yield from [sides[0] - side for side in sides[1:]] or sides
            if not self.tokens:
                return
            if not self.takes(","):
                raise self.error(f"{quoted(self.tokens[-1])} cannot stand there")

    def times(self, left: Floats, right: Floats) -> Floats:
        self.require_constant(right if left[:-1].any() else left)
        return super().times(left, right)

    def over(self, above: Floats, below: Floats) -> Floats:
        self.require_constant(below)
        return super().over(above, below)

    def power(self, base: Floats, exponent: Floats) -> Floats:
        self.require_constant(base)
        self.require_constant(exponent)
        return super().power(base, exponent)

    def require_constant(self, operand: Floats) -> None:
        if operand[:-1].any():
            raise self.error("it must be linear in the coefficients; estimate() takes any expression")


def _chained(value: float, *operands: tuple[float, Floats]) -> Floats:
    """Return a result by the chain rule, from the derivative by each operand. A constant adds nothing."""
    gradient = sum(np.where(operand[:-1] == 0, 0.0, slope * operand[:-1]) for slope, operand in operands)
    return np.append(gradient, value)


def _spaced_freely(name: str) -> str:
    """Return a pattern for a name with any spaces around the operators inside its brackets."""
    pieces = re.split(r"\s*([-+*/^,=<>])\s*", name) if "(" in name else [name]
    return r"\s*".join(re.escape(piece) for piece in pieces if piece)
