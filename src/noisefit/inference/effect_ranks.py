"""The effects of a grouping's levels in rising order, for a picture."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from noisefit.inference.fitted import Fitted
from noisefit.inference.tails import LEVEL, critical_values
from noisefit.numerics import Floats, Ints
from noisefit.sources.base import Level

_LEVELS_SHOWN = 200


class RankedEffects(NamedTuple):
    """One term's effects. Of many levels it holds evenly spaced ranks, with the first and the last."""

    grouping: str
    term: str
    level_count: int
    ranks: Ints  # from 1
    levels: list[Level]
    estimate: Floats
    margin: Floats  # half the width of the 95% interval, or NaN


def ranked_effects(fitted: Fitted) -> Iterator[RankedEffects]:
    """Yield those of each term of each grouping."""
    dependence = fitted.solution.dependence
    if dependence is None:
        return
    for grouping in dependence.groupings:
        effects = dependence.group_effects(grouping)
        terms = np.array(effects.term, dtype=object)
        for term in dict.fromkeys(effects.term):
            (rows,) = np.nonzero(terms == term)
            ranks = np.unique(np.linspace(0, len(rows) - 1, _LEVELS_SHOWN).round().astype(int))
            shown = rows[np.argsort(effects.estimate[rows], kind="stable")[ranks]]
            margin = critical_values(LEVEL, fitted.solution.df) * effects.se[shown]
            levels = [effects.level[at] for at in shown]
            yield RankedEffects(grouping, term, len(rows), ranks + 1, levels, effects.estimate[shown], margin)
