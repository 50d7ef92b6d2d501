"""A formula as data: its response, terms and offsets, and its random or absorbed effects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from noisefit.errors import FormulaError, quoted
from noisefit.formula.expansion import Expansion, Term, is_bar
from noisefit.formula.functions import column_uses
from noisefit.formula.groupings import MAX_ABSORBED, MAX_RANDOM_TERMS, GroupingColumns, groupings_after
from noisefit.formula.syntax import Node, has_operator, is_call, name_node, parse, parse_side
from noisefit.sources.base import Role

MAX_RANDOM_EFFECTS = 10  # in one term, whose covariance has a parameter for each pair


@dataclass(frozen=True, slots=True)
class Formula:
    """`terms` and `variables` are those of the fixed part, whose coefficients are reported."""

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
    absorbed: tuple[GroupingColumns, ...] = ()
    absent: tuple[Node, ...] = ()  # taken out with a minus though they were not in
    divided: tuple[Node, ...] = ()  # each a/b, which is a + a:b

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

    grouping: GroupingColumns
    effects: Formula

    @property
    def label(self) -> str:
        return ":".join(self.grouping)


def term_label(term: Term) -> str:
    return ":".join(variable.label for variable in term)


@lru_cache(maxsize=64)
def read_formula(text: str, dot: tuple[str, ...] = (), constants: tuple[str, ...] = ()) -> Formula:
    """Parse and expand a formula.

    `dot` holds the columns that `.` stands for, and `constants` those of pi, T and F that name no column.
    """
    response, right = parse(text, constants)
    absorbed: tuple[GroupingColumns, ...] = ()
    if is_bar(right):
        right, absorbed = right.parts[0], _absorbed(right)
    formula = _right_side(right, (), absorbed)
    if formula.has_dot and dot:
        grouping_columns = formula.grouping_columns
        formula = _right_side(right, [name for name in dot if name not in grouping_columns], absorbed)
    if formula.random and absorbed:
        raise FormulaError(
            f"The formula {quoted(text)} has both random and absorbed effects, and one fit takes one kind. "
            "Write the absorbed columns as factors, as in C(g), or as random terms, as in (1 | g)."
        )
    return formula if response is None else _with_response(formula, response)


@lru_cache(maxsize=64)
def parse_expression(text: str, constants: tuple[str, ...] = ()) -> Node:
    """Parse arithmetic or a condition, as it would stand inside I()."""
    node = parse_side(text, constants)
    if is_call(node, "interval"):
        raise FormulaError(f"{quoted(text)} can only be a response.")
    list(column_uses(node, Role.NUMBER))  # This checks its functions and their arguments.
    return node


def _with_response(formula: Formula, response: Node) -> Formula:
    if response.text == "pi":
        response = name_node("pi")
    if has_operator(response, "+"):
        raise FormulaError(
            f"A formula has one response. Fit each on its own, or write I({response.text}) for the sum."
        )
    is_interval = is_call(response, "interval")
    if is_interval and (len(response.parts) != 2 or response.keywords):
        raise FormulaError(f"In {quoted(response.text)}, give the two ends: interval(low, high).")
    if response in formula.variables or any(response in term.effects.variables for term in formula.random):
        raise FormulaError(f"{quoted(response.text)} is on both sides of the '~'. Remove it on the right.")
    columns = [name for name, _ in column_uses(response, Role.NUMBER if is_interval else Role.FACTOR)]
    for name in columns:
        if name in formula.grouping_columns:
            raise FormulaError(f"{quoted(name)} is the response, so it cannot name the groups.")
    return replace(formula, response=response, mentioned=tuple(dict.fromkeys([*columns, *formula.mentioned])))


def _right_side(right: Node, dot: Sequence[str], absorbed: tuple[GroupingColumns, ...]) -> Formula:
    expansion = Expansion(dot)
    terms = sorted(expansion.expand(right).values(), key=len)
    random = _random_terms(expansion.bars)
    for bar in expansion.bars:
        if [term for term in terms if bar in term] != [(bar,)]:
            raise FormulaError(
                f"The random term {quoted(bar.text)} can only be added, as in 'y ~ x + (1 | g)'."
            )
    offsets = tuple(_offset(term) for term in terms if any(is_call(variable, "offset") for variable in term))
    terms = [term for term in terms if term and not is_bar(term[0]) and not is_call(term[0], "offset")]
    mentioned = expansion.mentioned
    for random_term in random:
        mentioned += [*random_term.effects.mentioned, *random_term.grouping]
    mentioned += [name for grouping in absorbed for name in grouping]
    return Formula(
        response=None,
        intercept=expansion.intercept,
        terms=tuple(terms),
        offsets=offsets,
        variables=tuple(dict.fromkeys(variable for term in terms for variable in term)),
        mentioned=tuple(dict.fromkeys(mentioned)),
        raised=(*expansion.raised, *(power for term in random for power in term.effects.raised)),
        doubled=tuple(expansion.doubled),
        has_dot=expansion.has_dot,
        random=random,
        absorbed=absorbed,
        absent=tuple(expansion.absent),
        divided=tuple(expansion.divided),
    )


def _offset(term: Term) -> Node:
    if len(term) > 1 or len(term[0].parts) != 1 or term[0].keywords:
        raise FormulaError(f"In {quoted(term_label(term))}, offset takes one column and stands alone.")
    return term[0].parts[0]


def _absorbed(bar: Node) -> tuple[GroupingColumns, ...]:
    if bar.value != ("|",):
        raise FormulaError(
            f"Cannot read {quoted(bar.text)}. Absorbed factors follow one bar, as in 'y ~ x | firm + year', "
            "and a random term stands in parentheses, as in (x || g)."
        )
    absorbed = groupings_after(bar)
    if len(absorbed) > MAX_ABSORBED:
        raise FormulaError(f"The formula absorbs {len(absorbed)} factors, and the limit is {MAX_ABSORBED}.")
    return tuple(absorbed)


def _random_terms(bars: Sequence[Node]) -> tuple[RandomTerm, ...]:
    random: list[RandomTerm] = []
    for bar in bars:
        groupings, sets = groupings_after(bar), _random_effects(bar)
        random += [RandomTerm(grouping, effects) for grouping in groupings for effects in sets]
        if len(random) > MAX_RANDOM_TERMS:
            raise FormulaError(f"The formula has over {MAX_RANDOM_TERMS} random terms, which is the limit.")
    seen = set()
    for term in random:
        for effect in _terms_and_intercept(term.effects):
            key = frozenset(term.grouping), frozenset(effect)
            if key in seen:
                raise FormulaError(
                    f"{quoted(term_label(effect) or 'Intercept')} varies by {quoted(term.label)} in two "
                    "random terms. Remove one; (0 + x | g) is a slope without an intercept."
                )
            seen.add(key)
    return tuple(random)


def _random_effects(bar: Node) -> list[Formula]:
    """Return the effects before a bar as one set, or before a double bar as a set for each term."""
    if len(bar.value) > 1:
        raise FormulaError(f"A random term has one bar, as in (x | g), unlike {quoted(bar.text)}.")
    effects = _right_side(bar.parts[0], (), ())
    terms = _terms_and_intercept(effects)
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


def _terms_and_intercept(formula: Formula) -> list[Term]:
    """Return its terms, with the empty one for the intercept."""
    return [(), *formula.terms] if formula.intercept else list(formula.terms)
