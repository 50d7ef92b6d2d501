"""Whether a fit may win. A likelihood rewards fitting the bulk of the rows, and users also need the mean."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.dataset import Dataset
from noisefit.inference.fitted import Fitted
from noisefit.inference.prediction import Predictor, has_mean
from noisefit.inference.tails import LEVEL
from noisefit.model.likelihood import counted_sum
from noisefit.model.links import IDENTITY, Link
from noisefit.noise import Gaussian, StudentT
from noisefit.numerics import Floats
from noisefit.numerics.threads import add
from noisefit.selection.scores import Scorer, interval_scores
from noisefit.solvers.covariance.evidence import FULL_LEVERAGE

# A fit that heeds precise rows more than vague ones must err more on the vague ones.
WORST_ERROR_RATIO = 1.25
# Where least squares explains little, a flattened mean shows only in the share of it that is lost.
WORST_LOSS = 0.2  # of the explained variance, for a fit that claims the same linear mean
WORST_LOSS_WITH_LINK = 0.5  # for one whose mean is another function of the terms
WORST_INTERVAL_RATIO = 1.05  # Chance moves the ratio of two equally good fits by a few percent.
WORST_BIAS = 0.1  # in standard deviations of the response
WORST_RELATIVE_BIAS = 0.25  # of the average of a response that is never negative
_TAIL, _FAR = 3.0, 10.0  # in standard deviations of the bulk of the noise
_THIN_TAIL = 0.05  # of the bulk between the two; Gaussian noise has 0.3% there, and Cauchy noise 10%
# Many far rows may be a bend of the line, so the gap must be plain: nearly empty from here on.
_GAP, _EMPTY_GAP = 4.0, 0.015
_TAIL_PER_OUTLIER = 3.0  # rows between the two for each beyond; a tail with a variance has 10 or more
_ONE_ROW = 0.5  # of the variation of the fitted values; a fit rests on a row that holds more
_FIRST_ROWS = 1000


class Performance(NamedTuple):
    """How a fit predicts its own rows, in the units of the response."""

    error: float  # the root mean square error of the mean
    interval_score: float  # at 95%
    predicted: float  # the average prediction
    observed: float  # the average response
    deviation: float  # the standard deviation of the response
    is_positive: bool  # whether no response is below 0


class Benchmark(NamedTuple):
    """How least squares predicts the rows."""

    performance: Performance
    held_out_error: float  # with each row left out of the fit in turn, since it bends toward the far ones

    @classmethod
    def of(cls, fitted: Fitted, dataset: Dataset) -> Benchmark:
        """`fitted` is least squares with classical errors, whose ratio to the scale gives the leverage."""
        own, scorer = performance(fitted, dataset), Scorer.of(fitted)
        predictor, unit = Predictor(fitted.solution, fitted.tally.nobs), own.error or 1.0

        def summarise(block: Block) -> float:
            variance = np.square(predictor.confidence(LEVEL)(block)[1] / (fitted.sigma or 1.0))
            leverage = block.times_weights(variance)
            errors = (scorer.observed(block) - scorer.predictor.centre(block)) / unit
            return counted_sum(
                block, np.square(np.where(leverage < FULL_LEVERAGE, errors / (1 - leverage), 0.0))
            )

        return cls(own, unit * math.sqrt(scorer.design(dataset).fold(summarise, add) / fitted.tally.nobs))

    def allowed_error(self, link: Link) -> float:
        """Return the largest error of the mean with which a fit with this link may win."""
        plain, share = self.performance, WORST_LOSS if link is IDENTITY else WORST_LOSS_WITH_LINK
        explained = plain.deviation * math.sqrt(share * max(1 - (plain.error / plain.deviation) ** 2, 0.0))
        return min(WORST_ERROR_RATIO * self.held_out_error, math.hypot(self.held_out_error, explained))


def irregularity(fitted: Fitted) -> str | None:
    """Return why a fit lacks standard errors or a mean, or None if it has both."""
    solution = fitted.solution
    if solution.at_boundary and solution.unidentified_directions is not None and np.isnan(fitted.se).all():
        return "The slant ran to its limit, so the fit rests on the extreme rows and has no standard errors."
    if solution.family.pinball is not None and np.isnan(fitted.se).all():
        return "So many rows are tied on the fit that it has no standard errors."
    if not has_mean(solution):
        return "Its tails are so heavy that the response would have no mean."
    return None


def performance(fitted: Fitted, dataset: Dataset) -> Performance:
    """Return the figures of one pass over the rows that were fitted."""
    scorer = Scorer.of(fitted)
    design = scorer.design(dataset)
    # Sums are about a typical value and in a typical unit, so that they keep their digits at any size.
    first = scorer.observed(design.first(_FIRST_ROWS))
    centre = float(np.median(first)) if len(first) else 0.0
    unit = float(np.abs(first - centre).max(initial=0.0)) or abs(centre) or 1.0

    def summarise(block: Block) -> Floats:
        mean, _, lower, upper = scorer.predictor.prediction(LEVEL)(block)
        y = scorer.observed(block)
        negative = np.where(y < 0, 1.0, 0.0)
        y, mean, lower, upper = ((values - centre) / unit for values in (y, mean, lower, upper))
        parts = (
            np.ones(block.size),
            (y - mean) ** 2,
            interval_scores(y, lower, upper, LEVEL),
            mean,
            y,
            y * y,
            negative,
        )
        return np.array([counted_sum(block, part) for part in parts])

    sums = design.fold(summarise, add)
    squared_error, score, predicted, observed, squares, negatives = (sums[1:] / sums[0]).tolist()
    deviation = math.sqrt(max(squares - observed**2, 0.0))
    return Performance(
        unit * math.sqrt(squared_error),
        unit * score,
        centre + unit * predicted,
        centre + unit * observed,
        unit * deviation,
        negatives == 0,
    )


def shortfall(fitted: Fitted, dataset: Dataset, benchmark: Benchmark) -> str | None:
    """Return how a fit predicts worse than least squares, or None if it does not."""
    plain = benchmark.performance
    own, undone = performance(fitted, dataset), Scorer.of(fitted).predictor.response
    if math.isnan(own.error):
        where = "for some rows" if undone is None else f"in the units of {undone.column}"
        return f"Its tails are so heavy that the response would have no mean {where}."
    if own.error > benchmark.allowed_error(fitted.solution.family.link):
        return "It predicts the mean far worse than least squares."
    if _is_biased(own, plain):
        return "Its average prediction is far from the observed average."
    if not own.interval_score <= WORST_INTERVAL_RATIO * plain.interval_score:
        return "Its 95% intervals score worse than those of least squares."
    return None


def _is_biased(own: Performance, plain: Performance) -> bool:
    """A few huge responses inflate the standard deviation, so a share of their average counts as well."""
    allowed = WORST_BIAS * own.deviation
    if own.is_positive:
        allowed = min(allowed, WORST_RELATIVE_BIAS * own.observed)
    return abs(own.predicted - own.observed) > max(allowed, abs(plain.predicted - plain.observed))


def sets_outliers_apart(fitted: Fitted, dataset: Dataset) -> bool:
    """Return whether Student-t noise, which ignores outliers, leaves a gap between them and the bulk.

    Far rows that only continue a long tail or a growing scale are no outliers, and belong to the mean. Nor
    does a fit that rests on one row of the bulk show that the rows beyond it are wrong.
    """
    scorer, solution = Scorer.of(fitted), fitted.solution
    robust = isinstance(solution.family.option, StudentT) and scorer.predictor.follows_link
    if not robust or solution.scale.constant is None:
        return False
    quartile, unit = Gaussian().remembered_quantile(0.75), solution.scale.constant

    def summarise(block: Block) -> _Bulk:
        distribution = scorer.predictor.distribution(block)
        centre = distribution.quantile(0.5)
        sizes = np.abs(scorer.observed(block) - centre) / (distribution.quantile(0.75) - centre) * quartile
        near, values = sizes <= _FAR, (centre - solution.basis.y_shift) / unit
        parts = ~near, near & (sizes > _TAIL), near & (sizes > _GAP), near, near * values, near * values**2
        sums = np.array([counted_sum(block, part.astype(float)) for part in parts])
        return _Bulk(sums, values[near].min(initial=np.inf), values[near].max(initial=-np.inf))

    bulk = scorer.design(dataset).fold(summarise, _Bulk.merge)
    far, tail, in_gap, rows, total, squares = bulk.sums.tolist()
    if not tail < min(_TAIL_PER_OUTLIER * far, _THIN_TAIL * rows):
        return False
    if far > _THIN_TAIL * rows and in_gap > _EMPTY_GAP * rows:
        return False
    reach = max(bulk.highest - total / rows, total / rows - bulk.lowest)
    return bool(reach < _TAIL or reach**2 < _ONE_ROW * (squares - total**2 / rows))


class _Bulk(NamedTuple):
    """The rows near a robust fit, with their fitted values in units of its scale."""

    sums: Floats  # rows that are far, in the tail, in the gap and near; their fitted values, and squared
    lowest: float
    highest: float

    def merge(self, other: _Bulk) -> _Bulk:
        return _Bulk(self.sums + other.sums, min(self.lowest, other.lowest), max(self.highest, other.highest))
