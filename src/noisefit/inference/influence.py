"""How much each row moves the fit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.support import Support
from noisefit.errors import NoisefitError
from noisefit.inference.prediction import Predictor
from noisefit.inference.standardised import centred_residuals, leverages, precisions, standardised
from noisefit.numerics import Array, Floats
from noisefit.numerics.bordered import compact_gram
from noisefit.numerics.hashing import uniform_hash
from noisefit.numerics.symmetric import Gram, invert
from noisefit.numerics.threads import add
from noisefit.solvers.covariance.evidence import FULL_LEVERAGE
from noisefit.solvers.solution import Solution

COLUMNS = ("row", "fitted", "residual", "leverage", "cooks_distance", "studentized")
_ROW, _COOKS = COLUMNS.index("row"), COLUMNS.index("cooks_distance")


def influence(design: Design, solution: Solution) -> dict[str, Array]:
    """Return least squares' measures. Another fit gets the same formulas on its own residuals and scales."""
    working, measures = _measuring(design, solution)
    pieces = working.fold(lambda block: [measures(block)], list.__iadd__)
    return dict(zip(COLUMNS, map(np.concatenate, zip(*pieces, strict=True)), strict=True))


def bounded_influence(design: Design, solution: Solution, rows: int, strongest: int) -> dict[str, Array]:
    """Return the `strongest` rows by Cook's distance, in that order, and about `rows` others at random."""
    working, measures = _measuring(design, solution)
    share = rows / design.tally.used

    def thinned(table: Floats) -> Floats:
        table = table[:, np.isfinite(table[_COOKS])]
        kept = uniform_hash(table[_ROW]) < share
        if table.shape[1]:
            kept[np.argpartition(-table[_COOKS], min(strongest, table.shape[1]) - 1)[:strongest]] = True
        return table[:, kept]

    table = working.fold(
        lambda block: thinned(np.array(measures(block))), lambda a, b: thinned(np.hstack([a, b]))
    )
    return dict(zip(COLUMNS, table[:, np.argsort(-table[_COOKS], kind="stable")], strict=True))


def _measuring(design: Design, solution: Solution) -> tuple[Design, Callable[[Block], tuple[Array, ...]]]:
    """Return, after one pass, the design in working coordinates and what gives a block's `COLUMNS`."""
    if solution.dependence is not None:
        raise NoisefitError(
            f"influence is for independent rows, and this fit has {solution.dependence.describe()}. Use "
            "check(), which names the outliers among the decorrelated residuals."
        )
    working, df = solution.working(design), design.tally.nobs - solution.rank

    def sums(block: Block) -> tuple[Gram, float]:
        squares = np.square(centred_residuals(solution, block))
        total = squares.sum() if block.counts is None else squares @ block.counts
        return compact_gram(block.x, precisions(solution, block)), float(total)

    gram, squares = working.fold(sums, add)
    inverse = np.asarray(invert(gram))
    # The variance of z is known to be 1 for a count, and for least squares with a known scale.
    unit_variance = solution.root_sums_of_squares is not None or not solution.family.support.continuous
    known = unit_variance and not solution.scale.names

    def measures(block: Block) -> tuple[Array, ...]:
        location, scale, _ = standardised(solution, block)
        leverage = np.minimum(leverages(solution, block, scale, inverse), 1.0)
        room = np.where((leverage > FULL_LEVERAGE) | solution.passes_through_every_row, np.nan, 1 - leverage)
        standard = studentized = centred_residuals(solution, block) / np.sqrt(room)
        if not known:
            standard = standard / np.sqrt(np.divide(squares, df))
            studentized = standard * np.sqrt((df - 1) / np.maximum(df - standard**2, 0.0))
        cooks = standard**2 * leverage / (room * solution.rank)
        return (
            block.positions(),
            *_fitted_and_residual(solution, block, location),
            leverage,
            cooks,
            studentized,
        )

    return working, measures


def _fitted_and_residual(solution: Solution, block: Block, location: Floats) -> tuple[Floats, Floats]:
    """Return both in the response's units. Additive noise keeps its location, and others give their mean."""
    support = solution.family.support
    if not support.continuous:
        mean = solution.family.link.inverse(location)
        return mean, block.y_per_trial() - mean
    shift = solution.basis.y_shift if block.offset is None else block.offset + solution.basis.y_shift
    if support is Support.REAL:
        return location + shift, block.y - location
    mean = Predictor(solution, 0).centre_of(solution.predictors(block)._replace(location=location + shift))
    return mean, np.exp(block.y + shift) - mean
