"""Levels, centres and knots, learnt over all used rows in as few passes as their nesting allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from noisefit.design.screen import Screen
from noisefit.errors import DataError
from noisefit.formula.evaluate import Learnt, Values
from noisefit.formula.functions import transform_of
from noisefit.formula.levels import learn_levels
from noisefit.formula.syntax import Node
from noisefit.numerics import Floats
from noisefit.numerics.passes import Pass, Passes
from noisefit.sources.base import Chunk, Rows

NO_ROW_LEFT = "No row is left to fit: each has a missing value, or a weight or count of zero."
_BLOCK_ROWS = 1 << 17


def learn(
    factors: Sequence[Node], transforms: Sequence[Node], rows: Rows, screen: Screen, learnt: Learnt
) -> None:
    """Add to `learnt` what it lacks."""
    waiting: dict[tuple[Node, bool], Passes[Any]] = {
        (node, True): learn_levels(node, rows.from_text) for node in factors if node.key not in learnt.levels
    }
    for node in transforms:
        if node.key not in learnt.states and (transform := transform_of(node)):
            waiting[node, False] = transform.learn()
    unknown = {node for node, is_factor in waiting if not is_factor}
    asked: dict[tuple[Node, bool], Pass] = {}
    answers: dict[tuple[Node, bool], Any] = {}
    while waiting:
        for job, learner in list(waiting.items()):
            node, is_factor = job
            if unknown.isdisjoint(part for part in node.walk() if part is not node):
                try:
                    asked[job] = learner.send(answers.get(job))
                except StopIteration as finished:
                    (learnt.levels if is_factor else learnt.states)[node.key] = finished.value
                    unknown.discard(node)
                    del waiting[job]
        if asked:
            rows.expect_passes()
            answers, asked = _one_pass(asked, rows, screen, learnt), {}


def _one_pass(
    asked: dict[tuple[Node, bool], Pass], rows: Rows, screen: Screen, learnt: Learnt
) -> dict[tuple[Node, bool], Any]:
    def summarise(chunk: Chunk) -> list[Any]:
        with np.errstate(all="ignore"):
            used = screen.apply(chunk, learnt)
            summaries = (ask[0](*_input(*job, used.values, used.counts)) for job, ask in asked.items())
            return [used.values.size, *summaries]

    merges: list[Callable[[Any, Any], Any]] = [int.__add__, *(merge for _, merge in asked.values())]
    size, *summaries = rows.fold(
        summarise, lambda a, b: [merge(*pair) for merge, *pair in zip(merges, a, b, strict=True)], _BLOCK_ROWS
    )
    if not size:
        raise DataError(NO_ROW_LEFT)
    return dict(zip(asked, summaries, strict=True))


def _input(node: Node, is_factor: bool, values: Values, counts: Floats | None) -> tuple[Any, Floats | None]:
    if is_factor:
        return values.factor(node), counts
    x = values.floats(node.parts[0])
    present = ~np.isnan(x)  # an optional column keeps its missing values
    return (x, counts) if present.all() else (x[present], None if counts is None else counts[present])
