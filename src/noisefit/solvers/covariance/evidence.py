"""The directions of the coefficients that a single row or cluster decides.

If `X a` is zero outside one cluster, the fit sets that cluster's score along `a` to zero, whatever its noise
was. A sandwich then has no evidence on any combination `c` of the coefficients with `c'a != 0`. The rule
looks at the columns alone, so it holds for every likelihood, and a small variance is never taken for none.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.errors import quoted, row_label
from noisefit.numerics import Floats
from noisefit.numerics.bordered import MANY_LEVELS, compact_gram
from noisefit.numerics.hashing import mix_bits, uniform_hash
from noisefit.numerics.symmetric import Gram, around, invert, null_space, rows_at, scaled
from noisefit.numerics.threads import add
from noisefit.solvers.covariance.clusters import ClusterKeys
from noisefit.solvers.covariance.kinds import Covariance

# A row or cluster with this share of a direction's sum of squares decides it; the rest may be rounding.
FULL_LEVERAGE = 1 - 1e-9
_ROWS_NAMED = 5


class Unidentified(NamedTuple):
    """Directions on which a covariance has no evidence, and the notes that tell the user so."""

    directions: Floats | None = None  # a sum of their outer products, at a trace of 1
    notes: tuple[str, ...] = ()

    def joined(self, directions: Floats | None, notes: Sequence[str] = ()) -> Unidentified:
        """Return these directions together with others, which are a sum of outer products too."""
        all_notes = tuple(dict.fromkeys([*self.notes, *notes]))
        if directions is None or not directions.trace():
            return Unidentified(self.directions, all_notes)
        trace = directions.trace()
        total = directions if np.isclose(trace, 1.0) else directions / trace
        if self.directions is not None:
            total = (total + self.directions) / 2
        return Unidentified(total, all_notes)


def leverage(block: Block, inverse: Floats) -> Floats:
    """Return the leverage of one observation of each row, given the inverse of X'WX."""
    return block.times_weights(block.x.quadratic(inverse))


def without_evidence(design: Design, covariance: Covariance) -> Unidentified:
    """Return the directions that one row, or one of the covariance's clusters, decides.

    The design must be in working coordinates. It costs about two passes for each column of clusters.
    """
    if not covariance.clusters:
        return decided_by_rows(design, covariance)
    found = Unidentified()
    for name in covariance.clusters:
        found = found.joined(*decided_by_clusters(design, name))
    return found


def decided_by_rows(design: Design, covariance: Covariance) -> Unidentified:
    """Return the directions of the rows whose leverage is 1."""
    inverse = invert(design.fold(lambda block: compact_gram(block.x, block.multipliers()), add))
    dense = np.asarray(inverse)

    def full_leverage(block: Block) -> tuple[Gram, list[int]]:
        alone = block.take(np.flatnonzero(leverage(block, dense) > FULL_LEVERAGE))
        return compact_gram(alone.x, alone.weights), alone.positions().tolist()

    gram, positions = design.fold(full_leverage, add)
    if not positions:
        return Unidentified()
    return Unidentified().joined(around(inverse, gram), [single_rows_note(positions, covariance)])


def single_rows_note(positions: Sequence[int], covariance: Covariance) -> str:
    """Return the note on the rows at these positions, whose leverage is 1."""
    rows = ", ".join(map(row_label, positions[:_ROWS_NAMED]))
    if len(positions) > _ROWS_NAMED:
        rows += f" and {len(positions) - _ROWS_NAMED:,} more"
    return (
        f"The leverage is 1 at {rows}: the fit must pass through such a row, so {covariance} errors "
        "are undefined (NaN) for the coefficients that depend on it."
    )


def single_cluster_note(name: str) -> str:
    """Return the note on coefficients that one cluster of this column decides."""
    return (
        f"Some coefficients rest on a single cluster of {quoted(name)}, and one cluster cannot show how "
        "clusters vary, so their clustered errors are undefined (NaN)."
    )


def decided_by_clusters(design: Design, name: str) -> Unidentified:
    """Return the directions that a single cluster decides, without a matrix for each cluster.

    Multiply each cluster's rows by a random number. `X a` then stays among the combinations of the columns
    if it is made of parts that each lie in one cluster, and otherwise only by chance. Draws are added until
    one rules out no further direction.
    """
    keys = ClusterKeys([name])

    def moments(draw: int, powers: Sequence[int]) -> tuple[Gram, ...]:
        def summarise(block: Block) -> tuple[Gram, ...]:
            factors = 4 * uniform_hash(mix_bits(keys(block)) + np.uint64(draw)) - 2
            multipliers = block.multipliers()
            weights = 1.0 if multipliers is None else multipliers
            return tuple(compact_gram(block.x, weights * factors**power) for power in powers)

        return design.fold(summarise, add)

    gram, *first = moments(0, (0, 1, 2))
    units = gram.diagonal() ** -0.5
    inverse, nullity = invert(scaled(gram, units)), len(units)
    draws = [[scaled(each, units) for each in first]]
    for draw in count(1):
        # A column that lies in one cluster needs no algebra, and a factor may bring thousands of them.
        variances = sum(twice.diagonal() - once.diagonal() ** 2 for once, twice in draws)
        inside = np.asarray(variances) < 1 - FULL_LEVERAGE
        rest = np.flatnonzero(~inside)
        unexplained = np.zeros((len(rest), len(rest)))
        for once, twice in draws:
            for first_row in range(0, len(rest), MANY_LEVELS):
                band = slice(first_row, first_row + MANY_LEVELS)
                explained = once @ (inverse @ rows_at(once, rest[band]).T)
                unexplained[band] += (rows_at(twice, rest[band]) - explained.T)[:, rest]
        others = null_space(unexplained, 1 - FULL_LEVERAGE)
        previous, nullity = nullity, int(inside.sum()) + others.shape[1]
        if not nullity:
            return Unidentified()
        if nullity == previous:
            break
        draws.append([scaled(each, units) for each in moments(draw, (1, 2))])
    others *= units[rest, None]
    others /= np.linalg.norm(others, axis=0)
    directions = np.diag(inside / nullity)
    directions[np.ix_(rest, rest)] = others @ others.T / nullity
    return Unidentified(directions, (single_cluster_note(name),))
