"""One pass that sums up the loss around a fit: its exact slope, and a bounded sample for its curvature.

Rows near the fit are all kept, and the others collapse into a signed sum (Portnoy and Koenker, 1997).
A thinning sample of the farther rows stands in for those, so the picture is fair at any distance.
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
_EVEN_SHARE = 0.1  # of the sample is drawn whatever the distance


class Centre(NamedTuple):
    """The fit `anchor + offset` to a response that is moved by up to `jitter`, so that no rows tie.

    The offset stays apart while it is small: it then places the fit among rows that only jitter parts.
    """

    anchor: Floats
    offset: Floats
    jitter: float

    def residuals(self, block: Block) -> Floats:
        """Without the jitter."""
        residuals = block.y - block.x.times(self.anchor)
        return residuals - block.x.times(self.offset) if self.offset.any() else residuals

    def moved(self, step: Floats) -> Centre:
        offset = self.offset + step
        if np.abs(offset).max() > 1e-9 * np.abs(self.anchor).max() + 1e4 * self.jitter:
            return Centre(self.anchor + offset, np.zeros(len(step)), self.jitter)
        return Centre(self.anchor, offset, self.jitter)


class ReducedProblem(NamedTuple):
    """Some rows, how many of the data's each stands for, and the programme they make around a centre."""

    rows: Block
    stands_for: Floats
    programme: Programme

    @classmethod
    def of(cls, rows: Block, stands_for: Floats, residuals: Floats, tau: float) -> ReducedProblem:
        multipliers = rows.multipliers()
        weights = stands_for if multipliers is None else stands_for * multipliers
        return cls(rows, stands_for, Programme(rows.x, residuals, weights, tau, np.zeros(rows.x.width)))

    def moved(self, step: Floats) -> ReducedProblem:
        return ReducedProblem(self.rows, self.stands_for, self.programme.moved(step))

    def doubt(self, moved: ReducedProblem) -> float:
        """About how many of the data's rows are still on the wrong side after a move, for being left out."""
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
        cls, picture: ReducedProblem, size: int, steep: bool, inverse: Floats | None, steps: Floats | None
    ) -> RowSampler:
        """To keep about `size` rows around the fit at which the picture's residuals were taken."""
        rows, stands_for, programme = picture
        total, power = float(stands_for.sum()), 1 + steep
        mean_weight = float(programme.weights.sum()) / total
        sieve = cls(0.0, _EVEN_SHARE * size / total, steep, inverse, mean_weight, steps)
        importances = sieve.importances(rows)

        def reach(distances: Floats) -> float:
            # The picture's nearest rows are few, and the fit was drawn to them.
            least = max(smallest(distances, rows.x.width + 16), _TINY)
            odds = np.maximum(distances / least, 1.0) ** power / importances
            rates, found = stands_for / odds, 0.0
            for _ in range(4):
                certain = odds < found
                found = max(size - stands_for @ certain, size / 4) / max(float(rates @ ~certain), _TINY)
            return float(least * found ** (1 / power))

        distances = np.abs(programme.residuals)
        step_reach = 0.0 if steps is None else reach(distances / sieve.travel(rows))
        return replace(sieve, reach=reach(distances), step_reach=step_reach)

    def importances(self, block: Block) -> Floats:
        multipliers = block.multipliers()
        leverages = None if self.inverse is None else block.x.quadratic(self.inverse)
        if multipliers is None:
            return np.ones(1) if leverages is None else (1 + leverages) / 2
        shares = multipliers / self.mean_weight
        return (1 + shares) / 2 if leverages is None else (1 + shares * (1 + leverages)) / 3

    def travel(self, block: Block) -> Floats:
        assert self.steps is not None
        return np.asarray(np.abs(block.x.times(self.steps)).sum(axis=0) + _TINY)

    def reaches(self, block: Block) -> Floats:
        if self.steps is None:
            return np.array([self.reach])
        return np.asarray(np.fmax(self.reach, self.step_reach * self.travel(block)))


class _Catch(NamedTuple):
    """Rows are kept while their draw times their odds is below `limit`, which falls to bound the memory."""

    pull: Floats
    weight: float
    blocks: list[Block]
    values: list[Floats]  # for each row of each block: residual, odds, and draw times odds
    limit: float = 1.0

    def thinned(self, capacity: int) -> _Catch:
        rows, values = Block.stack(self.blocks), np.concatenate(self.values)
        limit = min(self.limit, smallest(values[:, 2], capacity)) if rows.size > capacity else self.limit
        if limit < 1:
            limit = max(limit, _TINY)
            kept = np.flatnonzero(values[:, 2] < limit)
            rows, values = rows.take(kept), values[kept]
        return _Catch(self.pull, self.weight, [rows], [values], limit)


def survey(
    design: Design, centre: Centre, tau: float, sieve: RowSampler, capacity: int, needed: Ints, number: int
) -> ReducedProblem:
    """Of at most `capacity` rows, with those at the positions `needed`. Each `number` draws others."""
    salt = int(uniform_hash(np.array([number]))[0] * 2**50)

    def summarise(block: Block) -> _Catch:
        from noisefit.solvers.quantile.sift import sift

        pulls, multipliers = centre.residuals(block), block.multipliers()
        kept, values = np.empty(block.size, np.int64), np.empty((block.size, 3))
        places = np.zeros(0, np.int64) if block.kept is None else block.kept.astype(np.int64)
        importances = sieve.importances(block)
        here = needed[(needed >= block.start) & (needed < block.start + block.span)] - block.start
        if len(here):
            importances = np.broadcast_to(importances, block.size).copy()
            importances[here if block.kept is None else places.searchsorted(here)] = np.inf
        rule = tau, centre.jitter, sieve.floor, sieve.steep, salt
        count = block.size and sift(
            pulls, block.start, places, sieve.reaches(block), importances, *rule, kept, values
        )
        if multipliers is not None:
            pulls *= multipliers
        weight = block.size if multipliers is None else float(multipliers.sum())
        rows = replace(block, columns={}, offset=None).take(kept[:count].copy())
        return bounded(_Catch(block.x.t_times(pulls), weight, [rows], [values[:count].copy()]))

    def bounded(catch: _Catch) -> _Catch:
        crowded = sum(block.size for block in catch.blocks) > 1.5 * capacity or len(catch.blocks) > 256
        return catch.thinned(capacity) if crowded else catch

    def merge(left: _Catch, right: _Catch) -> _Catch:
        pull, weight, limit = left.pull + right.pull, left.weight + right.weight, min(left.limit, right.limit)
        return bounded(_Catch(pull, weight, left.blocks + right.blocks, left.values + right.values, limit))

    catch = design.fold(summarise, merge).thinned(capacity)
    residuals, odds, _ = catch.values[0].T.copy()
    picture = ReducedProblem.of(catch.blocks[0], np.maximum(odds / catch.limit, 1.0), residuals, tau)
    programme = picture.programme
    programme.rest, programme.rest_weight = catch.pull - programme.x.t_times(programme.pulls()), catch.weight
    return picture
