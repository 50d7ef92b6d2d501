"""One pass that sums up the loss around a fit: its exact slope, and a bounded sample for its curvature.

Rows near the fit are all kept, and the others collapse into a signed sum (Portnoy and Koenker, 1997).
A thinning sample of the farther rows stands in for those, so the picture is fair at any distance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design, uniform_hash
from noisefit.numerics import Floats, Ints
from noisefit.solvers.quantile.programme import Programme, smallest, stored

_GOLDEN = np.uint32(0x9E3779B1)  # its multiples spread evenly, also along any period of the rows
_DRAWS = 2.0**32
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

    def jitters(self, positions: Ints) -> Floats:
        return (uniform_hash(~positions) - 0.5) * self.jitter

    def moved(self, step: Floats) -> Centre:
        offset = self.offset + step
        if np.abs(offset).max() > 1e-9 * np.abs(self.anchor).max() + 1e4 * self.jitter:
            return Centre(self.anchor + offset, np.zeros(len(step)), self.jitter)
        return Centre(self.anchor, offset, self.jitter)


class Picture(NamedTuple):
    """Some rows, how many of the data's each stands for, and the programme they make around a centre."""

    rows: Block
    stands_for: Floats
    programme: Programme

    @classmethod
    def of(cls, rows: Block, stands_for: Floats, residuals: Floats, centre: Centre, tau: float) -> Picture:
        rows = replace(rows, x=stored(rows.x))
        multipliers = rows.multipliers()
        weights = stands_for if multipliers is None else stands_for * multipliers
        residuals = residuals + centre.jitters(rows.positions())
        return cls(rows, stands_for, Programme(rows.x, residuals, weights, tau, np.zeros(rows.x.width)))


@dataclass(frozen=True, slots=True)
class Sieve:
    """A row's chance to be kept is its importance times `reach / distance`, or times `floor` if more."""

    reach: float
    floor: float
    inverse: Floats | None  # gives leverages that average 1, where rows differ in theirs
    mean_weight: float
    # Where the scale differs between groups of rows, recent steps tell how far each group has yet to move.
    steps: Floats | None = None
    step_reach: float = 0.0

    @classmethod
    def aimed(cls, picture: Picture, size: int, inverse: Floats | None, steps: Floats | None) -> Sieve:
        """To keep about `size` rows around the fit at which the picture's residuals were taken."""
        rows, stands_for, programme = picture
        total = float(stands_for.sum())
        sieve = cls(0.0, _EVEN_SHARE * size / total, inverse, float(programme.weights.sum()) / total, steps)
        importance = sieve.importance(rows)

        def reach(distances: Floats) -> float:
            distances = distances if importance is None else distances / importance
            # The picture's nearest rows are few, and the fit was drawn to them.
            distances = np.maximum(distances, smallest(distances, rows.x.width + 16) or np.inf)
            rates, found = stands_for / distances, 0.0
            for _ in range(3):
                certain = distances < found
                room = max(size - stands_for @ certain, size / 4)
                found = room / max(float(rates @ ~certain), np.finfo(float).tiny)
            return float(found)

        distances = np.abs(programme.residuals)
        step_reach = 0.0 if steps is None else reach(distances / sieve.travel(rows))
        return replace(sieve, reach=reach(distances), step_reach=step_reach)

    def importance(self, block: Block) -> Floats | None:
        multipliers = block.multipliers()
        leverages = None if self.inverse is None else block.x.quadratic(self.inverse)
        if multipliers is None:
            return None if leverages is None else (1 + leverages) / 2
        shares = multipliers / self.mean_weight
        return (1 + shares) / 2 if leverages is None else (1 + shares * (1 + leverages)) / 3

    def travel(self, block: Block) -> Floats:
        assert self.steps is not None
        return np.asarray(np.abs(block.x.times(self.steps)).sum(axis=0)) + np.finfo(float).tiny

    def odds(self, block: Block, distances: Floats) -> Floats:
        """One over each row's chance, before that is capped at 1. `distances` is overwritten."""
        reach: Floats | float = self.reach
        if self.steps is not None:
            reach = np.maximum(reach, self.step_reach * self.travel(block))
        distances /= reach
        np.minimum(distances, 1 / self.floor, out=distances)
        importance = self.importance(block)
        return distances if importance is None else distances / importance


class _Catch(NamedTuple):
    """Rows are kept while their draw times their odds is below `limit`, which falls to bound the memory."""

    pull: Floats
    weight: float
    blocks: list[Block]
    values: list[Floats]  # for each block: residuals, odds and draws times odds
    limit: float = 1.0

    def thinned(self, capacity: int) -> _Catch:
        rows, values = Block.stack(self.blocks), np.concatenate(self.values, axis=1)
        limit = min(self.limit, smallest(values[2], capacity)) if rows.size > capacity else self.limit
        if limit < 1:
            kept = np.flatnonzero(values[2] < limit)
            rows, values = rows.take(kept), values[:, kept]
        return _Catch(self.pull, self.weight, [rows], [values], limit)


def survey(
    design: Design, centre: Centre, tau: float, sieve: Sieve, capacity: int, needed: Ints, number: int
) -> Picture:
    """Of at most `capacity` rows, with those at the positions `needed`. Each `number` draws others."""
    salt = np.uint32(uniform_hash(np.array([number]))[0] * _DRAWS)

    def summarise(block: Block) -> _Catch:
        residuals, positions = centre.residuals(block), block.positions()
        distances, below = np.abs(residuals), np.signbit(residuals)
        close = np.flatnonzero(distances < 64 * centre.jitter)
        if len(close):
            jittered = residuals[close] + centre.jitters(positions[close])
            distances[close], below[close] = np.abs(jittered), np.signbit(jittered)
        multipliers = block.multipliers()
        pulls = tau - below if multipliers is None else (tau - below) * multipliers
        odds = sieve.odds(block, distances)
        if block.size:
            places = positions.searchsorted(needed).clip(max=block.size - 1)
            odds[places[positions[places] == needed]] = 0.0
        draws = positions.astype(np.uint32)
        draws *= _GOLDEN
        draws += salt
        priorities = odds * draws
        kept = np.flatnonzero(priorities < _DRAWS)
        values = np.array([residuals[kept], odds[kept], priorities[kept] / _DRAWS])
        weight = block.size if multipliers is None else float(multipliers.sum())
        rows = replace(block, extras={}, offset=None).take(kept)
        return bounded(_Catch(block.x.t_times(pulls), weight, [rows], [values]))

    def bounded(catch: _Catch) -> _Catch:
        crowded = sum(block.size for block in catch.blocks) > 1.5 * capacity or len(catch.blocks) > 64
        return catch.thinned(capacity) if crowded else catch

    def merge(left: _Catch, right: _Catch) -> _Catch:
        pull, weight, limit = left.pull + right.pull, left.weight + right.weight, min(left.limit, right.limit)
        return bounded(_Catch(pull, weight, left.blocks + right.blocks, left.values + right.values, limit))

    catch = design.fold(summarise, merge).thinned(capacity)
    residuals, odds, _ = catch.values[0]
    picture = Picture.of(catch.blocks[0], np.maximum(odds / catch.limit, 1.0), residuals, centre, tau)
    programme = picture.programme
    programme.rest, programme.rest_weight = catch.pull - programme.x.t_times(programme.pulls()), catch.weight
    return picture
