"""How much more than among independent rows the checks' statistics vary under a true model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.checks.context import CheckContext, is_cut_off
from noisefit.checks.groups import LARGEST_SIZE
from noisefit.checks.independence import Serial
from noisefit.solvers.covariance.clusters import number_clusters

# A large slant often runs to its limit on a few hundred rows. That fit is irregular, and further from the
# truth than theory allows for; in simulation this factor brings its false alarms down to the usual rate.
_CUT_OFF = 1.5


class Inflation(NamedTuple):
    """Factors on the variance of a sum of residuals, and of a sum of their sizes or higher powers."""

    level: float = 1.0
    size: float = 1.0


def inflation(context: CheckContext, serial: Serial | None, share: float) -> Inflation:
    """New rows also all share the error of the estimates."""
    level, size = dependence(context, serial, share)
    shared = 1.0 if context.training else 1 + share * context.nobs / context.fitted.df_resid
    return Inflation(level * shared, size * shared * (_CUT_OFF if is_cut_off(context.solution) else 1.0))


def dependence(context: CheckContext, serial: Serial | None, share: float) -> Inflation:
    """For a sum over this share of the rows. Only dependence that `cov` declares is allowed for.

    Normal scores that correlate by r have higher powers that correlate by at most r squared.
    """
    level = size = 1.0
    rows, drawn = context.rows, context.rows.counts.sum() / context.nobs
    for name in context.fitted.covariance.clusters:
        scores = np.clip(rows.score, -LARGEST_SIZE, LARGEST_SIZE)
        scores -= scores @ rows.counts / rows.counts.sum()
        squares = scores * scores @ rows.counts
        codes = number_clusters(rows.block.columns[name])[0]
        pairs = np.square(np.bincount(codes, rows.counts)).sum() / rows.counts.sum() - 1
        if pairs > 0 and squares:
            products = np.square(np.bincount(codes, scores * rows.counts)).sum() / squares - 1
            correlation = min(max(products / pairs, 0.0), 1.0)
            level += pairs * share / drawn * correlation
            size += pairs * share / drawn * correlation**2
    if serial is not None:
        correlation = max(serial.correlation, 0.0)
        level += 2 * share * correlation / (1 - correlation)
        size += 2 * share * serial.correlation**2 / (1 - serial.correlation**2)
    return Inflation(level, size)
