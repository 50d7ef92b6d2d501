"""Linear hypotheses such as "a = 2*b + 1", read without evaluating anything."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from noisefit.errors import FormulaError, quoted, unknown
from noisefit.numerics import Floats

MAX_LENGTH = 100_000
MAX_NESTING = 50
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"


def parse_hypotheses(texts: Sequence[object], names: Sequence[str]) -> Floats:
    """A row (c, d) for each equation c'coef + d = 0. A lone expression is set to zero."""
    if not texts:
        raise FormulaError('State at least one hypothesis, such as test("x = 0").')
    rows = []
    for text in texts:
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise FormulaError(
                f'A hypothesis is text such as "a = b", of at most {MAX_LENGTH:,} characters, not '
                f"{quoted(text)}."
            )
        with np.errstate(all="ignore"):
            equations = list(_Reader(text, names).equations())
        if not all(np.isfinite(row).all() and row[:-1].any() for row in equations):
            raise FormulaError(
                f"The hypothesis {quoted(text)} must restrict a coefficient by finite numbers."
            )
        rows += equations
    return np.array(rows)


class _Reader:
    """Recursive descent. A value is a vector: a multiplier for each coefficient, then a constant."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text = text
        self.names = names
        self.depth = 0
        # Term names hold brackets and operators, so the longest one that stands here wins over those.
        present = sorted((name for name in names if name.strip("`") in text), key=len, reverse=True)
        terms = "".join(rf"{re.escape(name)}(?![\w.])|" for name in present)
        self.tokens = re.findall(rf"{terms}`[^`]+`|{_NUMBER}|==|[-+*/()=,]|[^-+*/=,)\s]+", text)[::-1]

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

    def sum(self) -> Floats:
        total = self.product()
        while sign := self.takes("+", "-"):
            total = total + self.product() if sign == "+" else total - self.product()
        return total

    def product(self) -> Floats:
        value = self.signed()
        while operator := self.takes("*", "/"):
            other = self.signed()
            if operator == "*" and other[:-1].any():
                value, other = other, value
            if other[:-1].any():
                raise self.error("it must be linear in the coefficients")
            value = value * other[-1] if operator == "*" else value / other[-1]
        return value

    def signed(self) -> Floats:
        direction = 1.0
        while sign := self.takes("+", "-"):
            direction *= 1 if sign == "+" else -1
        return direction * self.atom()

    def atom(self) -> Floats:
        if self.takes("("):
            self.depth += 1
            if self.depth > MAX_NESTING:
                raise self.error(f"brackets nest more than {MAX_NESTING} deep")
            inner = self.sum()
            if not self.takes(")"):
                raise self.error("a bracket is not closed")
            self.depth -= 1
            return inner
        if not self.tokens:
            raise self.error("it ends too early")
        token = self.tokens.pop()
        value = np.zeros(len(self.names) + 1)
        name = next((name for name in (token, token.strip("`"), f"`{token}`") if name in self.names), None)
        if re.fullmatch(_NUMBER, token) and token not in self.names:
            value[-1] = float(token)
        elif name is not None:
            value[self.names.index(name)] = 1.0
        else:
            raise FormulaError(unknown("coefficient", token, self.names))
        return value

    def takes(self, *symbols: str) -> str | None:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in symbols else None

    def error(self, cause: str) -> FormulaError:
        return FormulaError(
            f'Cannot read the hypothesis {quoted(self.text)}: {cause}. Write it like "a = 2*b".'
        )
