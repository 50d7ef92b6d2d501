"""How well a fit predicts some rows, in the response's own units: sums that add over blocks and folds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.dataset import Dataset
from noisefit.design.observed import read_bounds
from noisefit.design.support import Support
from noisefit.formula.evaluate import Values
from noisefit.formula.response import Response
from noisefit.inference.fitted import Fitted
from noisefit.inference.prediction import Predictor
from noisefit.inference.tails import LEVELS
from noisefit.model.likelihood import counted_sum
from noisefit.numerics import Floats

_ROUNDING = 1e-12  # A response at a censoring bound must not leave its interval by rounding.


def interval_scores(y: Floats, lower: Floats, upper: Floats, level: float) -> Floats:
    """Return each interval's width plus the price of a miss (Gneiting and Raftery, 2007). Lower is better."""
    outside = np.maximum(lower - y, 0.0) + np.maximum(y - upper, 0.0)
    return np.asarray(upper - lower + 2 / (1 - level) * outside)


@dataclass(frozen=True)
class Scorer:
    """Sets a fit's predictions beside the responses. A transformed response is undone where it can be."""

    fitted: Fitted
    predictor: Predictor
    transformation: Response | None  # of the response, if it has steps

    @classmethod
    def of(cls, fitted: Fitted) -> Scorer:
        spec = fitted.model.spec
        response = fitted.model.transformation if spec.support.continuous else None
        if response is not None and not response.steps:
            response = None
        undone = response if response is not None and response.invertible else None
        return cls(fitted, Predictor(fitted.solution, fitted.tally.nobs, undone), response)

    def design(self, dataset: Dataset) -> Design:
        """Return the rows with the columns that the other methods read."""
        model = self.fitted.model
        columns = [] if self.transformation is None else [self.transformation.column]
        return dataset.design(model, [*columns, *model.spec.bound_columns])

    def observed(self, block: Block) -> Floats:
        """Return the responses in the units that are predicted. A censored one is its bound."""
        support = self.fitted.model.spec.support
        y = block.y + block.offset if block.offset is not None and support.continuous else block.y
        if support is Support.POSITIVE:
            y = np.exp(y)
        return y if self.predictor.response is None else self.predictor.response.undo(y)

    def column(self, block: Block) -> Floats:
        """Return the values of the column from which a transformed response is made."""
        assert self.transformation is not None
        values = Values(block.columns, block.size, int, self.fitted.model.learnt)
        return np.asarray(values.column(self.transformation.column), dtype=float)

    def log_scores(self, block: Block) -> Floats:
        """Return each row's log density or probability, with a transformed response's Jacobian."""
        return replace(self.predictor, response=self.transformation).log_density(block)


@dataclass(frozen=True)
class ScoreSums:
    """Sums over the scored observations. One that is undefined for some row is NaN."""

    nobs: float
    log_score: float
    error_norm: float  # the root of the sum of squared errors, which cannot overflow
    absolute_error: float
    inside: Floats  # for each level
    interval_score: Floats

    def __add__(self, other: ScoreSums) -> ScoreSums:
        return ScoreSums(
            self.nobs + other.nobs,
            self.log_score + other.log_score,
            math.hypot(self.error_norm, other.error_norm),
            self.absolute_error + other.absolute_error,
            self.inside + other.inside,
            self.interval_score + other.interval_score,
        )

    @property
    def mean_log_score(self) -> float:
        return self._mean(self.log_score)

    @property
    def rmse(self) -> float:
        return self.error_norm * math.sqrt(self._mean(1.0))

    @property
    def mae(self) -> float:
        return self._mean(self.absolute_error)

    @property
    def coverage(self) -> list[float]:
        return [self._mean(total) for total in self.inside.tolist()]

    @property
    def mean_interval_score(self) -> list[float]:
        return [self._mean(total) for total in self.interval_score.tolist()]

    def _mean(self, total: float) -> float:
        return total / self.nobs if self.nobs else math.nan


class ScoredPart(NamedTuple):
    """The scores of one fit on one set of rows."""

    sums: ScoreSums
    fitted: Fitted
    used: int  # rows, each once whatever its count
    left_out: int  # rows that have no score: for a missing value, or in a fold for a level that is new


def score_rows(fitted: Fitted, dataset: Dataset) -> ScoredPart:
    """Return the scores of the rows of a dataset, whose intervals allow for the error of the estimates."""
    scorer, spec, solution = Scorer.of(fitted), fitted.model.spec, fitted.solution
    predictor = replace(scorer.predictor, observed=spec.censor is not None)
    has_distribution = solution.family.target_quantile is None

    def summarise(block: Block) -> ScoreSums:
        y, inside, widths = scorer.observed(block), np.full(len(LEVELS), np.nan), np.full(len(LEVELS), np.nan)
        logs = math.nan if solution.passes_through_every_row else counted_sum(block, scorer.log_scores(block))
        if spec.censor is not None:
            block = _with_bounds(block, fitted)
        elif block.censored is not None:
            y = np.where(block.censored, np.nan, y)
        if has_distribution:
            for at, level in enumerate(LEVELS):
                centre, _, lower, upper = predictor.prediction(level)(block)
                slack = _ROUNDING * np.abs(y)
                held = (lower - slack <= y) & (y <= upper + slack)
                inside[at] = counted_sum(block, np.where(np.isnan(y + lower + upper), np.nan, held))
                widths[at] = counted_sum(block, interval_scores(y, lower, upper, level))
        else:
            centre = predictor.centre(block)
        errors = np.abs(y - centre)
        unit = float(errors.max(initial=0.0)) or 1.0
        norm = unit * math.sqrt(counted_sum(block, np.square(errors / unit)))
        nobs = counted_sum(block, np.ones(block.size))
        return ScoreSums(nobs, logs, norm, counted_sum(block, errors), inside, widths)

    design = scorer.design(dataset)
    return ScoredPart(
        design.fold(summarise, ScoreSums.__add__), fitted, design.tally.used, design.tally.dropped
    )


def _with_bounds(block: Block, fitted: Fitted) -> Block:
    """Return the block with its censoring bounds, at which the predictions are clipped like the response."""
    model = fitted.model
    bounds = read_bounds(model, Values(block.columns, block.size, int, model.learnt))
    if model.spec.support is Support.POSITIVE:
        bounds = np.log(np.maximum(bounds[0], 0.0)), np.log(bounds[1])
    lower, upper = (np.broadcast_to(bound, block.size) for bound in bounds)
    return replace(block, lower_bound=lower, upper_bound=upper)
