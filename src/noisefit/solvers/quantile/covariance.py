"""The covariance of an exact quantile fit: a sandwich whose bread holds the density of the noise."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.fused import FusedFold
from noisefit.numerics import Floats
from noisefit.numerics.bordered import Bordered
from noisefit.numerics.hashing import uniform_hash
from noisefit.numerics.symmetric import Gram, Inverse, around, invert, with_corner
from noisefit.numerics.threads import add
from noisefit.solvers.covariance.clusters import ClusterKeys
from noisefit.solvers.covariance.evidence import Unidentified, without_evidence
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.sandwich import Meat, Sandwich, meat_of
from noisefit.solvers.covariance.scores import Scores
from noisefit.solvers.quantile.density import (
    WindowEstimator,
    neighbour_inverse,
    row_gram,
    times_number,
    window_rows,
)
from noisefit.solvers.quantile.programme import signs
from noisefit.solvers.quantile.search import Optimum, QuantileSearch
from noisefit.solvers.quantile.thin import least_rows, thin_directions

TIED = (
    "So many rows lie exactly on the fit that the noise has no density there, "
    "and the coefficients' standard errors are undefined (NaN)."
)
THIN = (
    "Some coefficients rest on too few rows to show the density of the noise at the fit, so their standard "
    "errors are undefined (NaN). This quantile needs {rows:,} rows or more, in all and in each level."
)


def quantile_covariance(
    search: QuantileSearch, optimum: Optimum, tau: float, covariance: Covariance, spread: float, free: int
) -> Sandwich:
    """Return the covariance of the coefficients over `spread`, then of the log of the scale if it is free.

    For the kind "model" it is the inverse of the curvature alone.
    """
    fitted, layout = optimum.fitted, search.design.layout
    design = search.design.mapped(lambda block: replace(block, y=fitted.residuals(block)), layout)
    nobs, rank = design.tally.nobs, len(fitted.location)
    meat, grams = _sums(design, optimum, tau, covariance, free)
    if not rank:
        matrix = np.eye(free) / nobs if covariance.kind == "model" else np.asarray(meat.matrix) / nobs**2
        return Sandwich(matrix, meat.df, Unidentified(), meat.lags)
    gram = search.gram_of_rows if grams.weighted is None else grams.weighted
    gram_inverse = np.asarray(search.gram_inverse if grams.weighted is None else invert(gram))
    copies = _copies_of_vertex_rows(design, optimum, covariance)
    tied_share = max(1 - rank * copies / max(optimum.residuals.on_fit, 1), 0.0)  # of the rows on the fit
    least = least_rows(tau)
    thin = thin_directions(design, optimum.vertex, gram_inverse, least * copies)

    middle = meat.matrix
    inverse: Inverse | None = None
    if covariance.kind == "nid":
        inverse, empty = neighbour_inverse(search, tau, spread, fitted.resolution)
        thin = np.vstack([thin, empty])
    else:
        # A row on the fit has no side. One of the vertex is as likely to belong above the fit as below it.
        square = tied_share * tau * (1 - tau) + (1 - tied_share) * (tau**2 + (1 - tau) ** 2) / 2
        small_sample = nobs / (nobs - rank) if covariance.kind in ("HC1", "cluster") else 1.0
        middle = middle + _padded(grams.on_fit * (square * copies * small_sample), free)
        low, high = optimum.residuals.window
        if high == low and not tied_share:  # The vertex's rows or their copies took up the window.
            high = optimum.residuals.loss / nobs
            low = -high
        if high > low:
            tied_inverse = np.asarray(invert(grams.on_fit)) if tied_share else None
            dependent = covariance.kind == "cluster" or bool(meat.lags)
            design_effect = _design_effect(middle, gram_inverse, tau) if dependent else 1.0
            estimator = WindowEstimator(tau, (low, high), gram_inverse, tied_inverse, copies, design_effect)
            in_window = grams.in_window + grams.on_fit * tied_share if tied_share else grams.in_window
            inverse = estimator.inverse_curvature(design, optimum.vertex, gram, in_window)
            inverse = times_number(inverse, (high - low) / spread)

    bread = with_corner(np.zeros((rank, rank)) if inverse is None else inverse, [1 / nobs] * (free - rank))
    matrix = np.asarray(bread) if covariance.kind == "model" else around(bread, middle)
    if covariance.kind == "nid":
        matrix[:rank, rank:] = matrix[rank:, :rank] = 0.0
    thin_note = THIN.format(rows=math.ceil(least))
    if inverse is None:
        matrix[:rank] = matrix[:, :rank] = np.nan
        return Sandwich(matrix, meat.df, Unidentified(None, (TIED if tied_share else thin_note,)), meat.lags)
    unidentified = without_evidence(design, covariance) if covariance.clusters else Unidentified()
    if len(thin):
        thin /= np.linalg.norm(thin, axis=1, keepdims=True)
        unidentified = unidentified.joined(thin.T @ thin, [thin_note])
    return Sandwich(matrix, meat.df, unidentified, meat.lags)


class _Grams(NamedTuple):
    """The `row_gram` of three sets of rows."""

    in_window: Gram
    on_fit: Gram
    weighted: Gram | None = None  # of all rows, where weights make it differ from that of least squares


def _sums(
    design: Design, optimum: Optimum, tau: float, covariance: Covariance, free: int
) -> tuple[Meat, _Grams]:
    """Return the meat of the rows off the fit, and the Gram matrices, from a design of residuals."""
    rank, mean_loss = len(optimum.fitted.location), optimum.residuals.loss / design.tally.nobs

    def scores(block: Block) -> Scores:
        slopes = signs(block.y, tau)
        of_scale = []
        if free > rank:
            of_scale.append((block.x.ones_like(), block.y * slopes / mean_loss - 1))
        if covariance.kind == "nid":
            slopes[:] = math.sqrt(tau * (1 - tau))
        else:
            slopes[block.y == 0] = 0.0
        return [(block.x, block.times_weights(slopes)), *of_scale]

    def grams(block: Block) -> tuple[Gram, ...]:
        near = block.take(window_rows(block, optimum))
        on_fit = near.y == 0
        some = row_gram(near, np.where(on_fit, 0.0, 1.0)), row_gram(near.take(np.flatnonzero(on_fit)))
        return some if block.weights is None else (*some, row_gram(block))

    if covariance.kind == "hac":  # Its meat may take several passes.
        return meat_of(design, scores, covariance, rank, free), _Grams(*design.fold(grams, add))
    fused = FusedFold(design, grams, add)
    return meat_of(fused, scores, covariance, rank, free), _Grams(*fused.summary)


def _copies_of_vertex_rows(design: Design, optimum: Optimum, covariance: Covariance) -> float:
    """Return how often the vertex's rows stand in their clusters, if those are all the rows on the fit.

    Such copies, as counts make them, move together. Any other ties are taken as independent, which gives 1.
    """
    rank, on_fit = len(optimum.fitted.location), optimum.residuals.on_fit
    if not covariance.clusters or on_fit <= rank:
        return 1.0
    keys = ClusterKeys(covariance.clusters)

    mix = uniform_hash(np.arange(rank))

    def distinct(block: Block) -> set[tuple[int, float]]:
        rows = block.take(np.flatnonzero(block.y == 0))
        # Equal rows have the same random mix of their columns, but for its last bits.
        return set(zip(keys(rows).tolist(), rows.x.times(mix).astype(np.float32).tolist(), strict=True))

    found: set[tuple[int, float]] = design.fold(distinct, lambda a, b: a if len(a) > rank else a | b)
    return on_fit / rank if len(found) <= rank else 1.0


def _design_effect(meat: Gram, gram_inverse: Floats, tau: float) -> float:
    """Return the mean ratio of the meat to that of independent rows, but at least 1."""
    rank = len(gram_inverse)
    ratio = np.vdot(np.asarray(meat)[:rank, :rank], gram_inverse) / (rank * tau * (1 - tau))
    return max(float(ratio), 1.0)


def _padded(gram: Gram, size: int) -> Gram:
    """Return the matrix with rows and columns of zeros, up to this size."""
    more = size - len(gram)
    if isinstance(gram, Bordered):
        return gram.extended(np.zeros((len(gram), more)), np.zeros((more, more)))
    return np.asarray(with_corner(gram, [0.0] * more))
