"""What follows a bar: the columns that name the groups of random or absorbed effects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from noisefit.errors import FormulaError, quoted
from noisefit.formula.expansion import MAX_INTERACTION
from noisefit.formula.syntax import Node, is_call

MAX_RANDOM_TERMS = 20
MAX_ABSORBED = 10

GroupingColumns: TypeAlias = tuple[str, ...]


def groupings_after(bar: Node) -> list[GroupingColumns]:
    """Return the columns of each factor after a bar: `a:b` is one factor, and `a/b` is `a` and `a:b`."""
    groupings = _groupings(bar.parts[1], bar)
    for place, grouping in enumerate(groupings):
        if set(grouping) in map(set, groupings[:place]):
            raise FormulaError(f"{quoted(':'.join(grouping))} stands twice after the bar. Remove one.")
    return groupings


def _groupings(node: Node, bar: Node) -> list[GroupingColumns]:
    if node.kind == "name":
        return [(node.value,)]
    if node.kind == "group" or (is_call(node, "C") and len(node.parts) == 1 and not node.keywords):
        return _groupings(node.parts[0], bar)
    if node.kind != "chain" or not set(node.value) <= {"+", ":", "/"}:
        raise FormulaError(
            f"In {quoted(bar.text)}, only columns that name groups may follow the bar, as in g, a:b, a/b "
            f"or a + b, and {quoted(node.text)} is none. For a logical or, put the condition inside I()."
        )
    groupings = _groupings(node.parts[0], bar)
    for operator, part in zip(node.value, node.parts[1:], strict=True):
        right = _groupings(part, bar)
        if operator == "+":
            groupings += right
        elif operator == ":":
            groupings = [_joined([outer, inner]) for outer in groupings for inner in right]
        else:
            groupings += [_joined([*groupings, inner]) for inner in right]
        if len(groupings) > MAX_RANDOM_TERMS:
            raise FormulaError(
                f"{quoted(bar.text)} has too many factors after the bar: the limit is {MAX_ABSORBED} "
                f"absorbed factors or {MAX_RANDOM_TERMS} random terms."
            )
    return groupings


def _joined(groupings: Iterable[GroupingColumns]) -> GroupingColumns:
    columns = tuple(dict.fromkeys(name for grouping in groupings for name in grouping))
    if len(columns) > MAX_INTERACTION:
        raise FormulaError(f"A grouping joins over {MAX_INTERACTION} columns, which is the limit.")
    return columns
