"""How a fit of few rows predicts each of them when it is left out.

A flexible noise suits its own rows better than new ones. An exponential that one row holds in place, in a
link or a scale formula, shows its danger only without that row.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import OneBlock
from noisefit.errors import NoisefitError
from noisefit.inference.prediction import Predictor
from noisefit.inference.tails import LEVEL
from noisefit.numerics import Floats
from noisefit.selection.scores import Scorer, interval_scores
from noisefit.selection.shared_fits import Candidate
from noisefit.solvers.choose import covariance_for, maximise, starting_point

MOST_ROWS = 300  # Beyond these, one row seldom holds a parameter, and the refits would be felt.
_FOLDS = 5
_WORST_RATIO = 1.25  # On so few rows, chance moves the figures of two equally good fits by nearly as much.


class HeldOut(NamedTuple):
    """Each row's figures, which are NaN where its fold could not be fitted."""

    errors: Floats
    interval_scores: Floats


def held_out(candidate: Candidate) -> HeldOut:
    """Refit without each fold, at the shape of the whole fit, and score the fold."""
    scorer, family = Scorer.of(candidate.fitted), candidate.fitted.solution.family
    design = scorer.design(candidate.prepared.dataset)
    rows, layout = design.sample(MOST_ROWS).block, design.layout
    y = scorer.observed(rows)
    # Rows are dealt out by their response, so that the folds are alike and the rows' order has no say.
    folds = np.argsort(np.lexsort((*rows.x.table(), y))) % _FOLDS
    covariance = covariance_for(None, family, layout)
    errors, scores = np.full((2, rows.size), np.nan)
    for fold in range(_FOLDS):
        own = np.flatnonzero(folds == fold)
        others = OneBlock(rows.take(np.flatnonzero(folds != fold)), layout)
        with suppress(NoisefitError), np.errstate(all="ignore"):
            solution = maximise(
                others, family, covariance, starting_point(others, candidate.prepared.rounding)
            )
            predictor = Predictor(solution, others.tally.nobs, scorer.predictor.response)
            mean, _, lower, upper = predictor.prediction(LEVEL)(rows.take(own))
            errors[own], scores[own] = y[own] - mean, interval_scores(y[own], lower, upper, LEVEL)
    return HeldOut(errors, scores)


def shortfall_on_new_rows(own: HeldOut, plain: HeldOut) -> str | None:
    """Return how a fit predicts rows that are left out far worse than least squares, if it does."""
    both = ~np.isnan(own.interval_scores + plain.interval_scores)
    if own.interval_scores[both].sum() > _WORST_RATIO * plain.interval_scores[both].sum():
        return "On rows that are left out, its 95% intervals score far worse than those of least squares."
    if math.hypot(*own.errors[both]) > _WORST_RATIO * math.hypot(*plain.errors[both]):
        return "On rows that are left out, it predicts the mean far worse than least squares."
    return None
