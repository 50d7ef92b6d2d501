"""R's algebra of terms: from the right side of a formula to a list of interactions of variables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from noisefit.errors import FormulaError, quoted
from noisefit.formula.functions import column_uses, is_call, is_condition
from noisefit.formula.syntax import Node, name_node, parse
from noisefit.sources.base import Role

MAX_TERMS = 5000
MAX_INTERACTION = 10
_MAX_PRODUCTS = 80_000  # pairs of terms multiplied while expanding one formula

Term: TypeAlias = tuple[Node, ...]
_Terms: TypeAlias = dict[frozenset[str], Term]  # by the keys of the variables, whose order does not count


@dataclass(frozen=True, slots=True)
class Formula:
    response: Node | None
    intercept: bool
    terms: tuple[Term, ...]  # main effects first, then by the size of the interaction
    offsets: tuple[Node, ...]
    variables: tuple[Node, ...]  # of the terms
    mentioned: tuple[str, ...]  # every column that was typed, also in a term that was taken out again
    raised: tuple[tuple[Node, str], ...]  # a lone variable under a power, with that power as typed
    doubled: tuple[Node, ...]  # variables crossed with themselves, as in x*x
    has_dot: bool


def term_label(term: Term) -> str:
    return ":".join(variable.label for variable in term)


@lru_cache(maxsize=64)
def read_formula(text: str, dot: tuple[str, ...] = ()) -> Formula:
    """`dot` holds the columns that `.` stands for."""
    response, right = parse(text)
    if response is not None and response.kind == "chain" and "+" in response.value:
        raise FormulaError(
            f"A formula has one response. Fit each on its own, or write I({response.text}) for the sum."
        )
    expansion = _Expansion(dot)
    terms = sorted(expansion.expand(right).values(), key=len)
    offsets = []
    for term in terms:
        if any(is_call(variable, "offset") for variable in term):
            if len(term) > 1 or len(term[0].parts) != 1 or term[0].keywords:
                raise FormulaError(
                    f"In {quoted(term_label(term))}, offset takes one column and stands alone."
                )
            offsets.append(term[0].parts[0])
    terms = [term for term in terms if term and not is_call(term[0], "offset")]
    variables = tuple(dict.fromkeys(variable for term in terms for variable in term))
    if response is not None:
        if response in variables:
            raise FormulaError(
                f"{quoted(response.text)} is on both sides of the '~'. Remove it on the right."
            )
        expansion.mentioned[:0] = [name for name, _ in column_uses(response, Role.FACTOR)]
    mentioned = tuple(dict.fromkeys(expansion.mentioned))
    return Formula(
        response,
        expansion.intercept,
        tuple(terms),
        tuple(offsets),
        variables,
        mentioned,
        tuple(expansion.raised),
        tuple(expansion.doubled),
        expansion.has_dot,
    )


class _Expansion:
    def __init__(self, dot: Sequence[str]) -> None:
        self.dot = dot
        self.intercept = True
        self.has_dot = False
        self.mentioned: list[str] = []
        self.raised: list[tuple[Node, str]] = []
        self.doubled: list[Node] = []
        self.products = 0

    def expand(self, node: Node, adding: bool = True) -> _Terms:
        """`adding` is false under an odd number of minus signs. The empty term is the constant."""
        if node.kind == "group":
            return self.expand(node.parts[0], adding)
        if node.kind == "sign":
            terms = self.expand(node.parts[0], adding == (node.value == "+"))
            return terms if node.value == "+" else {}
        if node.kind == "number":
            if node.value not in (0, 1):
                raise FormulaError(
                    f"The number {node.text} cannot be a term. Put arithmetic inside I(), as in "
                    f"I({node.text}*x), and `backticks` around a name."
                )
            self.intercept = adding == bool(node.value)
            return {frozenset(): ()} if node.value else {}
        if node.kind == "dot":
            self.has_dot = True
            self.spend(len(self.dot))
            return self.gathered((name_node(name),) for name in self.dot)
        if node.kind == "chain" and not is_condition(node):
            return self.chain(node, adding)
        if node.kind == "chain" and node.value[0] == "|":
            raise FormulaError(
                f"Random and fixed effects, as in {quoted(node.text)}, are not supported. Add the column as "
                "a factor. For a logical or, put the condition inside I()."
            )
        if node.kind == "chain" and (node.value[0] == "&" or any(p.kind == "chain" for p in node.parts)):
            raise FormulaError(
                f"It is unclear how far the condition in {quoted(node.text)} reaches. Put it inside I()."
            )
        inner = node.parts[0] if is_call(node, "offset") and node.parts else node
        self.mentioned += [
            name for name, _ in column_uses(inner, Role.EITHER if inner is node else Role.NUMBER)
        ]
        return {frozenset([node.key]): (node,)}

    def chain(self, node: Node, adding: bool) -> _Terms:
        terms = self.expand(node.parts[0], adding)
        if node.value == ("^",):
            return self.power(terms, node)
        for operator, part in zip(node.value, node.parts[1:], strict=True):
            right = self.expand(part, adding != (operator == "-"))
            if operator == "-":
                for key in right:
                    terms.pop(key, None)
                continue
            if operator != "+" and len(right) == 1 and terms == right:
                self.doubled += next(iter(right.values()))
            if operator == ":":
                terms, right = {}, self.product(terms, right)
            elif operator == "*":
                right = self.gathered(self.product(terms, right).values(), dict(right))
            elif operator == "/":
                self.spend(len(terms))
                outer = tuple(dict.fromkeys(variable for term in terms.values() for variable in term))
                right = self.product(self.gathered([outer]), right)
            self.gathered(right.values(), terms)
        return terms

    def power(self, base: _Terms, node: Node) -> _Terms:
        exponent = node.parts[1]
        if exponent.kind != "number" or exponent.value < 1 or not exponent.value.is_integer():
            raise FormulaError(
                f"Outside I(), a power makes interactions and must be a whole number. Write I({node.text})."
            )
        if len(base) == 1 and len(term := next(iter(base.values()))) == 1 and exponent.value > 1:
            self.raised.append((term[0], node.text))
        terms = base
        for _ in range(min(int(exponent.value), len(base)) - 1):
            terms = self.product(terms, base)
        return terms

    def product(self, left: _Terms, right: _Terms) -> _Terms:
        self.spend(len(left) * len(right))
        return self.gathered(
            term + tuple(variable for variable in other if variable.key not in keys)
            for keys, term in left.items()
            for other in right.values()
        )

    def spend(self, products: int) -> None:
        self.products += products
        if self.products > _MAX_PRODUCTS:
            raise _too_many()

    def gathered(self, terms: Iterable[Term], into: _Terms | None = None) -> _Terms:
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
