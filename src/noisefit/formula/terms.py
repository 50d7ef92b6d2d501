"""R's algebra of terms: from the right side of a formula to a list of interactions of variables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

from noisefit.errors import FormulaError, quoted
from noisefit.formula.functions import column_uses, is_call, is_condition
from noisefit.formula.syntax import BARS, Node, name_node, parse, parse_side
from noisefit.sources.base import Role

MAX_TERMS = 5000
MAX_INTERACTION = 10
MAX_RANDOM_TERMS = 20
MAX_RANDOM_EFFECTS = 10  # in one term, whose covariance has a parameter for each pair
MAX_ABSORBED = 10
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
    random: tuple[RandomTerm, ...] = ()
    absorbed: tuple[tuple[str, ...], ...] = ()  # the columns of each absorbed factor

    @property
    def interval(self) -> tuple[Node, Node] | None:
        """The two ends, where the response is `interval(low, high)`."""
        if self.response is None or not is_call(self.response, "interval"):
            return None
        low, high = self.response.parts
        return low, high

    @property
    def grouping_columns(self) -> tuple[str, ...]:
        """The columns that name the groups of random and absorbed effects. `.` leaves them out."""
        groupings = [*(term.grouping for term in self.random), *self.absorbed]
        return tuple(dict.fromkeys(name for grouping in groupings for name in grouping))


@dataclass(frozen=True, slots=True)
class RandomTerm:
    """Correlated effects that vary between the groups which some columns name together."""

    grouping: tuple[str, ...]
    effects: Formula

    @property
    def label(self) -> str:
        return ":".join(self.grouping)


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
    if response and is_call(response, "interval") and (len(response.parts) != 2 or response.keywords):
        raise FormulaError(f"In {quoted(response.text)}, give the two ends: interval(low, high).")
    absorbed: tuple[tuple[str, ...], ...] = ()
    if _is_bar(right):
        right, absorbed = _split_absorbed(right)
    formula = _expanded(response, right, (), absorbed)
    if formula.has_dot and dot:
        grouping_columns = formula.grouping_columns
        formula = _expanded(response, right, [name for name in dot if name not in grouping_columns], absorbed)
    if formula.random and absorbed:
        raise FormulaError(
            f"The formula {quoted(text)} has both random and absorbed effects, and one fit takes one kind. "
            "Write the absorbed columns as factors, as in C(g), or as random terms, as in (1 | g)."
        )
    if response is not None:
        for name in response.columns():
            if name in formula.grouping_columns:
                raise FormulaError(f"{quoted(name)} is the response, so it cannot name the groups.")
    return formula


@lru_cache(maxsize=64)
def parse_expression(text: str) -> Node:
    """Arithmetic or a condition, as it would stand inside I()."""
    node = parse_side(text)
    if is_call(node, "interval"):
        raise FormulaError(f"{quoted(text)} can only be a response.")
    list(column_uses(node, Role.NUMBER))  # This checks its functions and their arguments.
    return node


def _is_bar(node: Node) -> bool:
    return node.kind == "chain" and node.value[0] in BARS


def _split_absorbed(bar: Node) -> tuple[Node, tuple[tuple[str, ...], ...]]:
    """The terms before the bar, and the factors after it."""
    if bar.value != ("|",):
        raise FormulaError(
            f"Cannot read {quoted(bar.text)}. Absorbed factors follow one bar, as in 'y ~ x | firm + year', "
            "and a random term stands in parentheses, as in (x || g)."
        )
    absorbed = _groupings(bar)
    if len(absorbed) > MAX_ABSORBED:
        raise FormulaError(f"The formula absorbs {len(absorbed)} factors, and the limit is {MAX_ABSORBED}.")
    return bar.parts[0], tuple(absorbed)


def _groupings(bar: Node) -> list[tuple[str, ...]]:
    """The columns of each factor after a bar."""

    def read(node: Node) -> list[tuple[str, ...]]:
        if node.kind == "name":
            return [(node.value,)]
        is_factor = is_call(node, "C", "factor", "as.factor") and len(node.parts) == 1 and not node.keywords
        if node.kind == "group" or is_factor:
            return read(node.parts[0])
        if node.kind != "chain" or not set(node.value) <= {"+", ":", "/"}:
            raise FormulaError(
                f"In {quoted(bar.text)}, only columns that name groups may follow the bar, as in g, a:b, a/b "
                f"or a + b, and {quoted(node.text)} is none. For a logical or, put the condition inside I()."
            )
        groupings = read(node.parts[0])
        for operator, part in zip(node.value, node.parts[1:], strict=True):
            if operator == "+":
                groupings += read(part)
            elif operator == ":":
                groupings = [_joined([outer, inner]) for inner in read(part) for outer in groupings]
            else:
                groupings += [_joined([*groupings, inner]) for inner in read(part)]
            if len(groupings) > MAX_RANDOM_TERMS:
                raise FormulaError(
                    f"{quoted(bar.text)} has too many factors after the bar: the limit is {MAX_ABSORBED} "
                    f"absorbed factors or {MAX_RANDOM_TERMS} random terms."
                )
        return groupings

    groupings = read(bar.parts[1])
    for place, grouping in enumerate(groupings):
        if set(grouping) in map(set, groupings[:place]):
            raise FormulaError(f"{quoted(':'.join(grouping))} stands twice after the bar. Remove one.")
    return groupings


def _joined(groupings: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    columns = tuple(dict.fromkeys(name for grouping in groupings for name in grouping))
    if len(columns) > MAX_INTERACTION:
        raise FormulaError(f"A grouping joins over {MAX_INTERACTION} columns, which is the limit.")
    return columns


def _random_terms(bars: Sequence[Node]) -> tuple[RandomTerm, ...]:
    random: list[RandomTerm] = []
    for bar in bars:
        groupings, parts = _groupings(bar), _random_effects(bar)
        random += [RandomTerm(grouping, effects) for grouping in groupings for effects in parts]
        if len(random) > MAX_RANDOM_TERMS:
            raise _too_many_random()
    seen = set()
    for term in random:
        for effect in _effects_of(term.effects):
            key = frozenset(term.grouping), frozenset(effect)
            if key in seen:
                raise FormulaError(
                    f"{quoted(term_label(effect) or 'Intercept')} varies by {quoted(term.label)} in two "
                    "random terms. Remove one; (0 + x | g) is a slope without an intercept."
                )
            seen.add(key)
    return tuple(random)


def _effects_of(formula: Formula) -> list[Term]:
    """Its terms, with the empty one for the intercept."""
    return [(), *formula.terms] if formula.intercept else list(formula.terms)


def _random_effects(bar: Node) -> list[Formula]:
    """The effects before a bar: one set, or with a double bar a set for each term."""
    if len(bar.value) > 1:
        raise FormulaError(f"A random term has one bar, as in (x | g), unlike {quoted(bar.text)}.")
    effects = _expanded(None, bar.parts[0], (), ())
    terms = _effects_of(effects)
    if not terms or effects.random or effects.offsets or effects.has_dot:
        raise FormulaError(
            f"In {quoted(bar.text)}, name the effects that vary before the bar, as in (1 | g) or (x | g), "
            "without '.', an offset or another bar."
        )
    if len(terms) > MAX_RANDOM_EFFECTS:
        raise FormulaError(
            f"{quoted(bar.text)} has {len(terms)} effects, and the limit is {MAX_RANDOM_EFFECTS}."
        )
    if bar.value == ("|",):
        return [effects]
    return [
        replace(effects, intercept=not term, terms=(term,) if term else (), variables=term) for term in terms
    ]


def _expanded(
    response: Node | None, right: Node, dot: Sequence[str], absorbed: tuple[tuple[str, ...], ...]
) -> Formula:
    expansion = _Expansion(dot)
    terms = sorted(expansion.expand(right).values(), key=len)
    for bar in expansion.bars:
        if [term for term in terms if bar in term] != [(bar,)]:
            raise FormulaError(f"The random term ({bar.text}) can only be added, as in 'y ~ x + (1 | g)'.")
    terms = [term for term in terms if term and not _is_bar(term[0])]
    random = _random_terms(expansion.bars)
    for random_term in random:
        expansion.mentioned += [*random_term.effects.mentioned, *random_term.grouping]
    expansion.mentioned += [name for grouping in absorbed for name in grouping]
    offsets = []
    for term in terms:
        if any(is_call(variable, "offset") for variable in term):
            if len(term) > 1 or len(term[0].parts) != 1 or term[0].keywords:
                raise FormulaError(
                    f"In {quoted(term_label(term))}, offset takes one column and stands alone."
                )
            offsets.append(term[0].parts[0])
    terms = [term for term in terms if not is_call(term[0], "offset")]
    variables = tuple(dict.fromkeys(variable for term in terms for variable in term))
    if response is not None:
        if response in variables or any(response in term.effects.variables for term in random):
            raise FormulaError(
                f"{quoted(response.text)} is on both sides of the '~'. Remove it on the right."
            )
        role = Role.NUMBER if is_call(response, "interval") else Role.FACTOR
        expansion.mentioned[:0] = [name for name, _ in column_uses(response, role)]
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
        random,
        absorbed,
    )


class _Expansion:
    def __init__(self, dot: Sequence[str]) -> None:
        self.dot = dot
        self.intercept = True
        self.has_dot = False
        self.mentioned: list[str] = []
        self.raised: list[tuple[Node, str]] = []
        self.doubled: list[Node] = []
        self.bars: list[Node] = []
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
        if _is_bar(node):
            self.bars.append(node)
            if len(self.bars) > MAX_RANDOM_TERMS:
                raise _too_many_random()
            return {frozenset([node.key]): (node,)}
        if node.kind == "chain" and not is_condition(node):
            return self.chain(node, adding)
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


def _too_many_random() -> FormulaError:
    return FormulaError(f"The formula has over {MAX_RANDOM_TERMS} random terms, which is the limit.")


def _too_many() -> FormulaError:
    return FormulaError(
        f"The formula expands to too many terms: the limit is {MAX_TERMS:,}. "
        "Use fewer columns or a lower order of interaction."
    )
