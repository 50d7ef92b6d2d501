"""The scores of a block's rows, from which every sandwich is made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from noisefit.numerics import Floats
from noisefit.numerics.bordered import Bordered, compact_gram
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import Gram

# The score of one observation of a row: that row of each matrix times its multiplier, side by side.
Scores: TypeAlias = Sequence[tuple[Matrix, Floats]]


def outer_products(scores: Scores, counts: Floats | None) -> Gram:
    """Return the sum of the outer products of the rows' scores, each as often as its count says."""
    (x, multipliers), *others = scores
    counted = multipliers if counts is None else multipliers * counts
    own = compact_gram(x, counted * multipliers)
    if not others:
        return own
    beside = np.hstack([x.cross(other, counted * factors) for other, factors in others])
    corner = np.asarray(outer_products(others, counts))
    if isinstance(own, Bordered):
        return own.extended(beside, corner)
    return np.vstack([np.hstack([own, beside]), np.hstack([beside.T, corner])])
