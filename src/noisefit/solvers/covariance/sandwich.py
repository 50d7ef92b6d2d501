"""Covariances that stay valid when the noise is not as stated, from any likelihood's row scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Flags, Floats, Ints
from noisefit.numerics.symmetric import Gram, Inverse, absolute_times, around, exceeds, selected
from noisefit.numerics.threads import add
from noisefit.solvers.covariance.clusters import cluster_meat
from noisefit.solvers.covariance.evidence import Unidentified, without_evidence
from noisefit.solvers.covariance.hac import hac_meat
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.scores import Scores, outer_products

_INFLUENCE_CELLS = 1 << 19
# Scores that cancel leave rounding, or an optimiser's last step: far below this share of the largest.
_SINGULAR_MEAT = 1e-10
# A variance below this share of the terms that it was summed from has lost half of its digits.
CANCELLED = 1e-8
# Residuals are rounding where they give less than this share of the model's own variance.
_ROUNDING = 1e-26


class SampleSize(NamedTuple):
    """What a small-sample factor counts."""

    nobs: int
    coefficients: int
    silent: Callable[[Block], Flags] | None = None  # marks the rows that are not among `nobs`


class Meat(NamedTuple):
    """The variance of the total score, with its small-sample factor."""

    matrix: Gram
    df: float  # one fewer than the smallest number of clusters; infinite without clusters
    ways: Sequence[Gram]  # its semidefinite parts: one for each column of clusters, or itself
    lags: int | None = None  # of "hac", which may have chosen them


@dataclass(frozen=True, slots=True)
class Sandwich:
    """A covariance in working coordinates. A variance below zero counts as undefined."""

    matrix: Floats
    df: float  # one fewer than the smallest number of clusters; infinite without clusters
    unidentified: Unidentified  # among the coefficients of the location
    lags: int | None = None  # of "hac", which may have chosen them


def meat_of(
    design: Design,
    scores: Callable[[Block], Scores],
    covariance: Covariance,
    fitted: int,
    width: int,
    size: SampleSize | None = None,
) -> Meat:
    """Sum the meat of `width` scores, of which the first `fitted` are those of coefficients."""
    nobs, coefficients, silent = size or SampleSize(design.tally.nobs, fitted)
    matrix: Gram
    if covariance.kind == "cluster":
        clustered = cluster_meat(design, scores, covariance.clusters, silent)
        matrix = clustered.total()
        matrix *= (nobs - 1) / (nobs - coefficients)
        return Meat(matrix, clustered.fewest - 1, clustered.ways)
    if covariance.kind == "hac":
        matrix, lags = hac_meat(design, scores, covariance, width, fitted)
        return Meat(matrix, math.inf, [matrix], lags)
    matrix = design.fold(lambda block: outer_products(scores(block), block.counts), add)
    if covariance.kind == "HC1":
        matrix *= nobs / (nobs - coefficients)
    return Meat(matrix, math.inf, [matrix])


def sandwich(
    design: Design,
    bread: Inverse,
    scores: Callable[[Block], Scores],
    covariance: Covariance,
    fitted: int,
    size: SampleSize | None = None,
) -> Sandwich:
    """Return `bread @ meat @ bread`, and the directions on which it has no evidence.

    The design is in working coordinates. Its `fitted` coefficients come first among the parameters, and
    those of a scale formula next. The scores must sum to zero. One pass is enough for ordinary data.
    """
    size = size or SampleSize(design.tally.nobs, fitted)
    meat = meat_of(design, scores, covariance, fitted, len(bread), size)
    if meat.lags is not None:
        covariance = replace(covariance, lags=meat.lags)
    matrix = around(bread, meat.matrix)
    unidentified = _decided(design, meat, bread, np.arange(fitted), covariance)
    lost = _cancelled(matrix, bread, meat, fitted, unidentified)
    if len(lost):
        matrix[np.ix_(lost, lost)] = _from_influences(design, bread, scores, covariance, size, lost)
    model_variances = np.abs(bread.diagonal()[:fitted])
    vanished = np.flatnonzero(np.abs(matrix.diagonal()[:fitted]) < _ROUNDING * model_variances)
    matrix[vanished, vanished] = -_ROUNDING * model_variances[vanished]
    scale_x = None if design.layout.scale_names is None else design.first(1).scale_x
    if scale_x is not None:
        own = fitted + np.arange(scale_x.width)
        of_scale = _decided(design.mapped(_scale_columns, design.layout), meat, bread, own, covariance)
        if of_scale.directions is not None:
            undefined = own[of_scale.directions.diagonal() > _SINGULAR_MEAT]
            matrix[undefined] = matrix[:, undefined] = np.nan
            unidentified = unidentified.joined(None, of_scale.notes)
    return Sandwich(matrix, meat.df, unidentified, meat.lags)


def _scale_columns(block: Block) -> Block:
    assert block.scale_x is not None
    return replace(block, x=block.scale_x, weights=None)


def _decided(design: Design, meat: Meat, bread: Inverse, own: Ints, covariance: Covariance) -> Unidentified:
    """Return the directions without evidence. They make the meat singular, so a regular one saves passes."""
    found = Unidentified()
    if not len(own):
        return found
    information = 1 / (np.abs(bread.diagonal()[own]).max() or math.inf)
    for at, way in enumerate(meat.ways):
        squares = way.diagonal()[own]
        least = _SINGULAR_MEAT * max(squares.max(), information)
        suspects = np.flatnonzero(squares <= least)
        if not exceeds(selected(way, own[squares > least]), least):
            suspects = np.arange(len(own))
        if len(suspects):
            one_way = replace(covariance, clusters=covariance.clusters[at : at + 1])
            found = found.joined(*_among(design, suspects, len(own), one_way))
    return found


def _among(design: Design, columns: Ints, width: int, covariance: Covariance) -> Unidentified:
    """Return the directions without evidence, given that they involve only these columns."""
    if len(columns) == width:
        return without_evidence(design, covariance)
    narrow = design.mapped(lambda block: replace(block, x=block.x.select(columns)), design.layout)
    found = without_evidence(narrow, covariance)
    if found.directions is None:
        return found
    directions = np.zeros((width, width))
    directions[np.ix_(columns, columns)] = found.directions
    return Unidentified(directions, found.notes)


def _cancelled(matrix: Floats, bread: Inverse, meat: Meat, fitted: int, unidentified: Unidentified) -> Ints:
    """Return the coefficients whose variance is a small difference of large terms."""
    sizes = np.sqrt(np.abs(meat.matrix.diagonal()))
    summed = absolute_times(bread, sizes)[:fitted] ** 2
    lost = np.abs(matrix.diagonal()[:fitted]) < CANCELLED * summed
    if unidentified.directions is not None:
        lost &= unidentified.directions.diagonal() < _SINGULAR_MEAT
    return np.flatnonzero(lost)


def _from_influences(
    design: Design,
    bread: Inverse,
    scores: Callable[[Block], Scores],
    covariance: Covariance,
    size: SampleSize,
    wanted: Ints,
) -> Floats:
    """Return the covariance of some coefficients from each row's effect on them, where nothing cancels."""
    rows = np.asarray(bread)[wanted]

    def influences(block: Block) -> Scores:
        total, at = np.zeros((len(rows), block.size)), 0
        for x, multipliers in scores(block):
            total += x.times(rows[:, at : at + x.width]) * multipliers
            at += x.width
        return [(block.x.like(total.T), np.ones(block.size))]

    in_small_blocks = design.mapped(lambda block: block, design.layout, _INFLUENCE_CELLS // len(rows))
    return np.asarray(meat_of(in_small_blocks, influences, covariance, len(rows), len(rows), size).matrix)
