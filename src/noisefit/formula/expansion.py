"""R's algebra of terms: from the right side of a formula to a list of interactions of variables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from noisefit.errors import FormulaError, quoted
from noisefit.formula.functions import column_uses, is_condition
from noisefit.formula.syntax import BARS, REMAINDERS, Node, has_operator, is_call, name_node
from noisefit.sources.base import Role

MAX_TERMS = 5000
MAX_INTERACTION = 10
_MAX_PRODUCTS = 80_000  # pairs of terms multiplied while expanding one formula

Term: TypeAlias = tuple[Node, ...]
_Terms: TypeAlias = dict[frozenset[str], Term]  # by the keys of the variables, whose order does not count


def is_bar(node: Node) -> bool:
    return has_operator(node, *BARS)


class Expansion:
    """Expands one right side, and records what it meets on the way.

    An offset or a random term comes out as a variable like any other.
    """

    def __init__(self, dot: Sequence[str]) -> None:
        self.dot = dot
        self.intercept = True
        self.has_dot = False
        self.mentioned: list[str] = []
        self.raised: list[tuple[Node, str]] = []
        self.doubled: list[Node] = []
        self.absent: list[Node] = []
        self.divided: list[Node] = []
        self.bars: list[Node] = []
        self._products = 0

    def expand(self, node: Node, adding: bool = True) -> _Terms:
        """`adding` is false under an odd number of minus signs. The empty term is the constant."""
        if node.kind == "group":
            return self.expand(node.parts[0], adding)
        if has_operator(node, *REMAINDERS) or (node.kind == "sign" and node.value == "!"):
            raise FormulaError(f"{quoted(node.text)} computes with columns. Put that part inside I().")
        if node.kind == "sign":
            terms = self.expand(node.parts[0], adding == (node.value == "+"))
            return terms if node.value == "+" else {}
        if node.text == "pi":
            return self._variable(name_node("pi"))
        if node.kind == "number":
            return self._constant(node, adding)
        if node.kind == "dot":
            self.has_dot = True
            self._spend(len(self.dot))
            return _gathered((name_node(name),) for name in self.dot)
        if is_bar(node):
            self.bars.append(node)
            return {frozenset([node.key]): (node,)}
        if node.value == ("^",):
            return self._power(self.expand(node.parts[0], adding), node)
        if node.kind == "chain" and not is_condition(node):
            return self._chain(node, adding)
        return self._variable(node)

    def _constant(self, node: Node, adding: bool) -> _Terms:
        if node.value not in (0, 1):
            raise FormulaError(
                f"The number {node.text} cannot be a term. Put arithmetic inside I(), as in "
                f"I({node.text}*x), and `backticks` around a name."
            )
        self.intercept = adding == bool(node.value)
        return {frozenset(): ()} if node.value else {}

    def _variable(self, node: Node) -> _Terms:
        nests_chains = node.kind == "chain" and any(part.kind == "chain" for part in node.operands)
        if nests_chains or has_operator(node, "&"):
            raise FormulaError(
                f"It is unclear how far the condition in {quoted(node.text)} reaches. Put it inside I()."
            )
        is_offset = is_call(node, "offset") and node.parts
        uses = column_uses(node.parts[0], Role.NUMBER) if is_offset else column_uses(node)
        self.mentioned += [name for name, _ in uses]
        return {frozenset([node.key]): (node,)}

    def _chain(self, node: Node, adding: bool) -> _Terms:
        terms = self.expand(node.parts[0], adding)
        if node.value == ("/",):
            self.divided.append(node)
        for operator, part in zip(node.value, node.parts[1:], strict=True):
            right = self.expand(part, adding != (operator == "-"))
            if operator == "-":
                if any(right) and terms.keys().isdisjoint(right):
                    self.absent.append(part)
                for key in right:
                    terms.pop(key, None)
                continue
            if operator != "+" and len(right) == 1 and terms == right:
                self.doubled += next(iter(right.values()))
            if operator == ":":
                terms, right = {}, self._product(terms, right)
            elif operator == "*":
                right = _gathered(self._product(terms, right).values(), dict(right))
            elif operator == "/":
                self._spend(len(terms))
                outer = tuple(dict.fromkeys(variable for term in terms.values() for variable in term))
                right = self._product(_gathered([outer]), right)
            _gathered(right.values(), terms)
        return terms

    def _power(self, base: _Terms, node: Node) -> _Terms:
        exponent = node.parts[1]
        if exponent.kind != "number" or exponent.value < 1 or not exponent.value.is_integer():
            raise FormulaError(
                f"Outside I(), a power makes interactions and must be a whole number. Write I({node.text})."
            )
        first = next(iter(base.values()), ())
        if len(base) == 1 and len(first) == 1 and exponent.value > 1:
            self.raised.append((first[0], node.text))
        terms = base
        for _ in range(min(int(exponent.value), len(base)) - 1):
            terms = self._product(terms, base)
        return terms

    def _product(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right))
        return _gathered(
            term + tuple(variable for variable in other if variable.key not in keys)
            for keys, term in left.items()
            for other in right.values()
        )

    def _spend(self, products: int) -> None:
        self._products += products
        if self._products > _MAX_PRODUCTS:
            raise _too_many()


def _gathered(terms: Iterable[Term], into: _Terms | None = None) -> _Terms:
    into = {} if into is None else into
    for term in terms:
        into.setdefault(frozenset([variable.key for variable in term]), term)
        if len(term) > MAX_INTERACTION:
            raise FormulaError(
                f"The formula has an interaction of over {MAX_INTERACTION} variables, which is the limit."
            )
        if len(into) > MAX_TERMS:
            raise _too_many()
    return into


def _too_many() -> FormulaError:
    return FormulaError(
        f"The formula expands to too many terms: the limit is {MAX_TERMS:,}. "
        "Use fewer columns or a lower order of interaction."
    )
