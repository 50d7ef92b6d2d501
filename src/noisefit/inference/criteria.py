"""Information criteria."""

from __future__ import annotations

import math

CRITERIA = ("bic", "aic")


def penalty(criterion: str, nobs: float) -> float:
    """Return what the criterion charges for each parameter."""
    return math.log(nobs) if criterion == "bic" else 2.0


def criterion_value(criterion: str, loglik: float, parameters: int, nobs: float) -> float:
    """Return the AIC or the BIC. Lower is better."""
    return penalty(criterion, nobs) * parameters - 2 * loglik
