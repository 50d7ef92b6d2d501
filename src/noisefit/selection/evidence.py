"""Likelihoods that can be set side by side, and the lead that a candidate needs over least squares."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.dataset import Dataset, Prepared
from noisefit.errors import FormulaError, quoted
from noisefit.formula.evaluate import Values
from noisefit.inference.fitted import Fitted
from noisefit.model.likelihood import counted_sum
from noisefit.model.observation import Observation
from noisefit.numerics.threads import add
from noisefit.selection.scores import Scorer

CLEAR_LEAD = 10.0  # A difference in a criterion that is very strong evidence (Kass and Raftery, 1995).


def log_jacobian(prepared: Prepared) -> float:
    """Return what takes the likelihood of a transformed response to that of its column."""
    model = prepared.model
    response, total = model.transformation, math.nan
    if response is not None:

        def summarise(block: Block) -> float:
            column = Values(block.columns, block.size, int, model.learnt).column(response.column)
            return counted_sum(block, response.log_slopes(np.asarray(column, dtype=float)))

        total = prepared.dataset.design(model, [response.column]).fold(summarise, add)
    if not math.isfinite(total):
        raise FormulaError(
            f"The response {quoted(model.response.text)} is not a one-to-one function of its column with a "
            "finite slope at every row, so its likelihood cannot be compared with another response's."
        )
    return total


def rounding_correction(fitted: Fitted, dataset: Dataset, of_column: bool) -> float:
    """Return what turns a density of whole numbers into the probability of rounding to them.

    With `of_column`, the whole numbers are those of the column from which the response is made.
    """
    scorer = Scorer.of(fitted)
    if not of_column:
        scorer = replace(scorer, predictor=replace(scorer.predictor, response=None))
    elif scorer.transformation is not None and not scorer.transformation.invertible:
        return 0.0

    def summarise(block: Block) -> float:
        y, distribution = np.rint(scorer.observed(block)), scorer.predictor.distribution(block)
        gaps = Observation(y - 0.5, y + 0.5).log_prob(distribution) - distribution.log_prob(y)
        # Where the scale is so wide that the two tails cancel, the density is the probability.
        return counted_sum(block, np.where(np.isfinite(gaps), gaps, 0.0))

    return float(scorer.design(dataset).fold(summarise, add))


def search_penalty(choices: int, chosen: int = 1) -> float:
    """Return the price of picking so many among so many, as in the extended BIC (Chen and Chen, 2008)."""
    return 2 * math.log(math.comb(choices, chosen))


def overfit_penalty(fitted: Fitted) -> float:
    """Return the lead that many coefficients alone give a flexible noise, by fitting a few rows closely.

    It is the small-sample term of the corrected AIC (Hurvich and Tsai, 1989), and fades as rows grow.
    """
    coefficients = fitted.solution.location_count
    return 2 * coefficients * (coefficients + 1) / max(fitted.df_resid - 1, 1)
