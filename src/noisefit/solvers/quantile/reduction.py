"""One pass that sums up the loss around a fit: its exact slope, and a bounded sample for its curvature.

Rows near the fit are all kept, and the others collapse into a signed sum (Portnoy and Koenker, 1997).
A thinning sample of the farther rows stands in for those, so the reduced problem is fair at any distance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Floats, Ints
from noisefit.numerics.hashing import uniform_hash
from noisefit.solvers.quantile.programme import Programme, smallest

_TINY = 1e-300
_EVEN_SHARE = 0.1  # This share of the sample is drawn whatever the distance, so that no direction is missed.
_MOST_PIECES = 256  # The pieces of a sample are joined before they are so many that merging them is slow.


class TrialFit(NamedTuple):
    """The fit `anchor + offset` to a response that is moved by up to `jitter`, so that no rows tie.

    The offset stays apart while it is small: it then places the fit among rows that only jitter parts.
    """

    anchor: Floats
    offset: Floats
    jitter: float

    def residuals(self, block: Block) -> Floats:
        """Return the residuals without the jitter."""
        residuals = block.y - block.x.times(self.anchor)
        return residuals - block.x.times(self.offset) if self.offset.any() else residuals

    def moved(self, step: Floats) -> TrialFit:
        offset = self.offset + step
        if np.abs(offset).max() > 1e-9 * np.abs(self.anchor).max() + 1e4 * self.jitter:
            return TrialFit(self.anchor + offset, np.zeros(len(step)), self.jitter)
        return TrialFit(self.anchor, offset, self.jitter)


class ReducedProblem(NamedTuple):
    """Some rows, how many of the data's each stands for, and the programme they make around a fit."""

    rows: Block
    stands_for: Floats
    programme: Programme

    @classmethod
    def of(cls, rows: Block, stands_for: Floats, residuals: Floats, tau: float) -> ReducedProblem:
        weights = rows.times_multipliers(stands_for)
        return cls(rows, stands_for, Programme(rows.x, residuals, weights, tau, np.zeros(rows.x.width)))

    def moved(self, step: Floats) -> ReducedProblem:
        return ReducedProblem(self.rows, self.stands_for, self.programme.moved(step))

    def misplaced(self, moved: ReducedProblem) -> float:
        """Return about how many rows that were left out are on the wrong side after a move."""
        crossed = self.stands_for[
            np.signbit(moved.programme.residuals) != np.signbit(self.programme.residuals)
        ]
        return math.sqrt(self.rows.x.width * float(crossed @ (crossed - 1)))


@dataclass(frozen=True, slots=True)
class RowSampler:
    """A row's chance to be kept is its importance times `reach / distance`, or times `floor` if more."""

    reach: float
    floor: float
    steep: bool  # the chance falls as the square, which leaves room for more of the nearest rows
    inverse: Floats | None  # gives leverages that average 1, where rows differ in theirs
    mean_weight: float
    # Where the scale differs between groups of rows, recent steps tell how far each group has yet to move.
    steps: Floats | None = None
    step_reach: float = 0.0

    @classmethod
    def aimed(
        cls, reduced: ReducedProblem, size: int, steep: bool, inverse: Floats | None, steps: Floats | None
    ) -> RowSampler:
        """Return the sampler that keeps about `size` rows around the fit of a reduced problem."""
        rows, stands_for, programme = reduced
        total, power = float(stands_for.sum()), 2 if steep else 1
        mean_weight = float(programme.weights.sum()) / total
        sampler = cls(0.0, _EVEN_SHARE * size / total, steep, inverse, mean_weight, steps)
        importances = sampler.importances(rows)

        def reach(distances: Floats) -> float:
            # The sample's nearest rows are few, and the fit was drawn to them.
            least = max(smallest(distances, rows.x.width + 16), _TINY)
            odds = np.maximum(distances / least, 1.0) ** power / importances
            rates, found = stands_for / odds, 0.0
            for _ in range(4):
                certain = odds < found
                found = max(size - stands_for @ certain, size / 4) / max(float(rates @ ~certain), _TINY)
            return float(least * found ** (1 / power))

        distances = np.abs(programme.residuals)
        step_reach = 0.0 if steps is None else reach(distances / sampler.travel(rows))
        return replace(sampler, reach=reach(distances), step_reach=step_reach)

    def importances(self, block: Block) -> Floats:
        """Return numbers that average 1 and rise with weight and leverage, or a single 1 for all rows."""
        multipliers = block.multipliers()
        leverages = None if self.inverse is None else block.x.quadratic(self.inverse)
        if multipliers is None:
            return np.ones(1) if leverages is None else (1 + leverages) / 2
        shares = multipliers / self.mean_weight
        return (1 + shares) / 2 if leverages is None else (1 + shares * (1 + leverages)) / 3

    def travel(self, block: Block) -> Floats:
        """Return how far the recent steps moved the fit at each row."""
        assert self.steps is not None
        return np.asarray(np.abs(block.x.times(self.steps)).sum(axis=0) + _TINY)

    def reaches(self, block: Block) -> Floats:
        if self.steps is None:
            return np.array([self.reach])
        return np.asarray(np.fmax(self.reach, self.step_reach * self.travel(block)))


class _Drawn(NamedTuple):
    """Rows are kept while their draw times their odds is below `limit`, which falls to bound the memory."""

    total_score: Floats
    weight: float
    blocks: list[Block]
    values: list[Floats]  # for each row of each block: residual, odds, and draw times odds
    limit: float = 1.0

    def thinned(self, capacity: int) -> _Drawn:
        rows, values = Block.stack(self.blocks), np.concatenate(self.values)
        limit = min(self.limit, smallest(values[:, 2], capacity)) if rows.size > capacity else self.limit
        if limit < 1:
            limit = max(limit, _TINY)
            kept = np.flatnonzero(values[:, 2] < limit)
            rows, values = rows.take(kept), values[kept]
        return _Drawn(self.total_score, self.weight, [rows], [values], limit)


def reduce_rows(
    design: Design, trial: TrialFit, tau: float, sampler: RowSampler, capacity: int, needed: Ints, number: int
) -> ReducedProblem:
    """Return a problem of at most `capacity` rows, with those at `needed`. Each `number` draws other rows."""
    salt = int(uniform_hash(np.array([number]))[0] * 2**50)

    def summarise(block: Block) -> _Drawn:
        from noisefit.solvers.quantile.sampling_kernel import draw_rows

        scores, multipliers = trial.residuals(block), block.multipliers()
        kept, values = np.empty(block.size, np.int64), np.empty((block.size, 3))
        places = np.zeros(0, np.int64) if block.kept is None else block.kept.astype(np.int64)
        importances = sampler.importances(block)
        here = needed[(needed >= block.start) & (needed < block.start + block.span)] - block.start
        if len(here):
            importances = np.broadcast_to(importances, block.size).copy()
            importances[here if block.kept is None else places.searchsorted(here)] = np.inf
        rule = tau, trial.jitter, sampler.floor, sampler.steep, salt
        count = 0
        if block.size:  # The kernel turns the residuals into the slopes of the loss.
            reaches = sampler.reaches(block)
            count = draw_rows(scores, block.start, places, reaches, importances, *rule, kept, values)
        if multipliers is not None:
            scores *= multipliers
        weight = block.size if multipliers is None else float(multipliers.sum())
        rows = replace(block, columns={}, offset=None).take(kept[:count].copy())
        return bounded(_Drawn(block.x.t_times(scores), weight, [rows], [values[:count].copy()]))

    def bounded(drawn: _Drawn) -> _Drawn:
        rows = sum(block.size for block in drawn.blocks)
        crowded = rows > 1.5 * capacity or len(drawn.blocks) > _MOST_PIECES
        return drawn.thinned(capacity) if crowded else drawn

    def merge(left: _Drawn, right: _Drawn) -> _Drawn:
        joined = _Drawn(
            left.total_score + right.total_score,
            left.weight + right.weight,
            left.blocks + right.blocks,
            left.values + right.values,
            min(left.limit, right.limit),
        )
        return bounded(joined)

    drawn = design.fold(summarise, merge).thinned(capacity)
    residuals, odds, _ = drawn.values[0].T.copy()
    reduced = ReducedProblem.of(drawn.blocks[0], np.maximum(odds / drawn.limit, 1.0), residuals, tau)
    programme = reduced.programme
    programme.rest = drawn.total_score - programme.x.t_times(programme.scores())
    programme.rest_weight = drawn.weight
    return reduced
