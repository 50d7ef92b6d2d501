"""Levels, centres and knots, learnt over all used rows in as few passes as their nesting allows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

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


class _LearningTask(NamedTuple):
    """One thing to learn: the levels of a factor, or the state of a transform."""

    node: Node
    is_factor: bool

    def input(self, values: Values, counts: Floats | None) -> tuple[Any, Floats | None]:
        if self.is_factor:
            return values.factor(self.node), counts
        x = values.floats(self.node.parts[0])
        present = ~np.isnan(x)  # An optional column keeps its missing values.
        return (x, counts) if present.all() else (x[present], None if counts is None else counts[present])


def learn(
    factors: Sequence[Node], transforms: Sequence[Node], rows: Rows, screen: Screen, learnt: Learnt
) -> None:
    """Add to `learnt` what it lacks."""
    waiting: dict[_LearningTask, Passes[Any]] = {}
    for node in factors:
        if node.key not in learnt.levels:
            waiting[_LearningTask(node, is_factor=True)] = learn_levels(node, rows.from_text)
    for node in transforms:
        transform = transform_of(node)
        if transform is not None and node.key not in learnt.states:
            waiting[_LearningTask(node, is_factor=False)] = transform.learn()
    unlearnt = {job.node for job in waiting if not job.is_factor}
    answers: dict[_LearningTask, Any] = {}
    while waiting:
        asked: dict[_LearningTask, Pass] = {}
        for job, learner in list(waiting.items()):
            if any(part in unlearnt for part in job.node.walk() if part is not job.node):
                continue
            try:
                asked[job] = learner.send(answers.get(job))
            except StopIteration as finished:
                (learnt.levels if job.is_factor else learnt.states)[job.node.key] = finished.value
                unlearnt.discard(job.node)
                del waiting[job]
        if asked:
            rows.expect_passes()
            answers = _one_pass(asked, rows, screen, learnt)


def _one_pass(
    asked: dict[_LearningTask, Pass], rows: Rows, screen: Screen, learnt: Learnt
) -> dict[_LearningTask, Any]:
    def summarise_all(chunk: Chunk) -> tuple[int, list[Any]]:
        with np.errstate(all="ignore"):
            used = screen.apply(chunk, learnt)
            return used.values.size, [
                summarise(*job.input(used.values, used.counts)) for job, (summarise, _) in asked.items()
            ]

    def merge_all(left: tuple[int, list[Any]], right: tuple[int, list[Any]]) -> tuple[int, list[Any]]:
        pairs = zip(asked.values(), left[1], right[1], strict=True)
        return left[0] + right[0], [merge(earlier, later) for (_, merge), earlier, later in pairs]

    size, summaries = rows.fold(summarise_all, merge_all, _BLOCK_ROWS)
    if not size:
        raise DataError(NO_ROW_LEFT)
    return dict(zip(asked, summaries, strict=True))
