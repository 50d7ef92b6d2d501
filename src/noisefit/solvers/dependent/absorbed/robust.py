"""What a sandwich needs to know of absorbed effects: what to count, and what one row or cluster decides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.fused import FusedFold
from noisefit.design.grouping import learn_groupings
from noisefit.errors import NoisefitError
from noisefit.numerics import Array, Flags, Floats, Ints
from noisefit.numerics.keyed_sums import KeyedSums
from noisefit.numerics.keys import KeyIndex
from noisefit.numerics.threads import add
from noisefit.solvers.covariance.clusters import ClusterKeys
from noisefit.solvers.covariance.evidence import (
    FULL_LEVERAGE,
    Unidentified,
    leverage,
    single_cluster_note,
    single_rows_note,
)
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.sandwich import SampleSize
from noisefit.solvers.dependent.absorbed.equations import EffectEquations
from noisefit.solvers.dependent.absorbed.variances import INVERTED_LEVELS, EffectVariances
from noisefit.solvers.dependent.absorbed.within import Within, solve_within

_PILOT_ROWS = 1 << 13
# The sweep spreads a term of one row or cluster over others, but leaves it at least these shares of it,
# unless that row or cluster nearly decides the effects as well.
_SUSPECT_ROW, _SUSPECT_CLUSTER = 0.01, 0.2
_BUCKETS = 1 << 12  # clusters are first pooled in these, which is quicker and can only raise their shares


def nested_factors(design: Design, within: Within, name: str) -> list[int]:
    """Return the factors each of whose levels lies within one cluster of a column."""
    groupings, keys = within.factors.groupings, ClusterKeys([name])

    def seems_nested(block: Block, factor: int) -> bool:
        codes, clusters = groupings[factor].codes(block.columns), keys(block)
        of_level = np.empty(groupings[factor].count, np.int64)
        of_level[codes] = clusters
        return bool((of_level[codes] == clusters).all())

    def is_nested(factor: int) -> bool:
        grouping = groupings[factor]
        if name in grouping.names:
            return True
        if not seems_nested(design.first(_PILOT_ROWS), factor):
            return False
        names = [*grouping.names, name]
        return learn_groupings(design, [names])[0].count == grouping.count

    return [factor for factor in range(len(groupings)) if is_nested(factor)]


def sample_size(within: Within, nobs: int, nested: list[int]) -> SampleSize:
    """Return the counts of fixest: without singletons, and without the effects nested in the clusters."""
    equations, factors = within.equations, within.factors
    crossing = equations.crossing
    lone, singletons = crossing.singletons(within.level_counts)
    effects = equations.rank - singletons
    if len(nested) == len(crossing.sizes):
        effects = 1
    elif len(nested) == 1:
        effects -= int(np.count_nonzero(~crossing.by_factor(lone)[nested[0]])) - 1
    elif nested:
        among = crossing.among(nested, crossing.outside(lone))
        effects -= EffectEquations.of(among).rank - 1
    holders = [
        (each, own)
        for each, own in zip(factors.groupings, crossing.by_factor(lone), strict=True)
        if own.any()
    ]

    def silent(block: Block) -> Flags:
        return reduce(np.logical_or, (own.take(each.codes(block.columns)) for each, own in holders))

    coefficients = len(within.start.location) + effects
    return SampleSize(nobs - singletons, coefficients, silent if singletons else None)


def effects_leverage(within: Within, rows: int = 0) -> Callable[[Block], Floats]:
    """Return the function that gives the dummies' share of each row's leverage.

    Raises NoisefitError if it would take too long for so many rows.
    """
    variances, factors = EffectVariances(within.equations), within.factors
    if rows > variances.most_rows:
        raise NoisefitError(
            "HC2 and HC3 need every row's leverage, which is out of reach for so many rows "
            f"where the absorbed factors beside the largest have more than {INVERTED_LEVELS:,} levels. "
            "Use 'HC1' or clustered errors."
        )

    def of_block(block: Block) -> Floats:
        return block.times_weights(variances.of(factors.codes(block.columns)))

    return of_block


def _shares(block: Block, inverse: Floats) -> Floats:
    return block.times_counts(leverage(block, inverse))


class HiddenDecisions:
    """Finds the slopes that one row or cluster decides together with the effects.

    A treatment of a single firm is such a slope, once the years are absorbed too. The sweep spreads it over
    all firms, so the sandwich's own rule cannot see it. Give the sandwich `design`, whose pass also notes
    the rows or clusters of high leverage; `found` then puts only those to the test.
    """

    def __init__(self, rows: Design, within: Within, covariance: Covariance, crossed: list[str]) -> None:
        """`rows` are swept, and `crossed` names the clusters in which some factor is not nested."""
        self._rows, self._within, self._covariance, self._crossed = rows, within, covariance, crossed
        inverse, keys = np.asarray(within.start.inverse), [ClusterKeys([name]) for name in crossed]
        self._inverse = inverse

        def of_rows(block: Block) -> list[Block]:
            return [block.take(np.flatnonzero(leverage(block, inverse) > _SUSPECT_ROW))]

        def of_clusters(block: Block) -> tuple[Array, ...]:
            shares = _shares(block, inverse)
            return tuple(np.bincount(each(block) & (_BUCKETS - 1), shares, _BUCKETS) for each in keys)

        self.design = rows
        if len(inverse) and (crossed or not covariance.clusters):
            self.design = FusedFold(rows, of_clusters if crossed else of_rows, add)

    def found(self, working: Design) -> Unidentified:
        """Return the directions. `working` holds the same rows before the sweep."""
        found = Unidentified()
        if not isinstance(self.design, FusedFold):
            return found
        if self.design.summary is None:
            self.design.fold(lambda block: 0, add)
        if not self._crossed:
            return self._by_rows(Block.stack(self.design.summary))
        for name, buckets in zip(self._crossed, self.design.summary, strict=True):
            if buckets.max() <= _SUSPECT_CLUSTER:
                continue
            for key in self._dominant(name):
                lost = self._lost_without(working, name, key)
                if lost is not None:
                    found = found.joined(lost, [single_cluster_note(name)])
        return found

    def _by_rows(self, rows: Block) -> Unidentified:
        of_effects = effects_leverage(self._within)(rows)
        alone = rows.take(np.flatnonzero(leverage(rows, self._inverse) + of_effects > FULL_LEVERAGE))
        if not alone.size:
            return Unidentified()
        directions = self._inverse @ alone.x.gram(alone.weights) @ self._inverse
        return Unidentified().joined(
            directions, [single_rows_note(alone.positions().tolist(), self._covariance)]
        )

    def _dominant(self, name: str) -> Ints:
        """Return those clusters that hold a large share of some one direction."""
        keys, inverse, lasting = ClusterKeys([name]), self._inverse, self._rows.in_memory

        def leverages(block: Block) -> KeyedSums:
            return KeyedSums(keys(block), [(block.x.ones_like(), _shares(block, inverse))], lasting)

        clusters, sums = self._rows.fold(leverages, add).totals()
        suspects: Ints = clusters[sums[:, 0] > _SUSPECT_CLUSTER]
        if not len(suspects):
            return suspects
        index = KeyIndex(suspects)

        def grams(block: Block) -> Floats:
            places = index.find(keys(block)) + 1  # All other clusters share the place 0.
            return block.x.group_grams(places, len(suspects) + 1, block.multipliers())[1:]

        root = np.linalg.cholesky(self._inverse)
        shares = np.linalg.eigvalsh(root.T @ self._rows.fold(grams, add) @ root)[:, -1]
        return np.compress(shares > _SUSPECT_CLUSTER, suspects)

    def _lost_without(self, working: Design, name: str, key: int) -> Floats | None:
        """Return the directions that are aliased once a cluster is left out, as a sum of outer products."""
        keys, width = ClusterKeys([name]), len(self._inverse)
        layout = replace(working.layout, names=("",) * width, has_intercept=False)
        others = working.mapped(lambda block: block.take(np.flatnonzero(keys(block) != key)), layout)
        aliases = solve_within(others, [each.names for each in self._within.factors.groupings], None).aliases
        if aliases is None:
            return None
        aliases = aliases / np.linalg.norm(aliases, axis=1, keepdims=True)
        return np.asarray(aliases.T @ aliases)
