"""From the Gram matrix of [X y] to the least-squares solution, in float64 or in double-double."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from noisefit.design.basis import Basis
from noisefit.numerics import EPSILON, Floats, Ints, exact
from noisefit.numerics.elimination import eliminate
from noisefit.numerics.symmetric import Gram, Inverse, invert, row_squares, scaled, split_last
from noisefit.solvers.solution import Variation

# What is left of a column counts as nothing below this share: a few roundings, or 15 digits in a file.
COLUMN_ROUNDING = 4e-15
# Columns are clear of being aliased while rounding explains less than this share of any one's square.
CLEAR_SHARE = 1e-4
_SAFE_SQUARES = (1e-200, 1e200)  # Between these, a sum of squares neither overflows nor loses digits.
# Columns are rotated beyond this variance inflation. That makes blocks dense, so wide designs wait longer.
_ROTATED_FROM, _WIDE_ROTATED_FROM, _WIDE = 1e3, 1e6, 100


@dataclass(slots=True)
class LeastSquares:
    """The weighted least-squares solution, from which every other solver starts."""

    basis: Basis
    location: Floats  # working coefficients
    coef: Floats  # those of the kept terms
    inverse: Inverse  # of X'WX in working coordinates, W being weights times counts
    variation: Variation
    log_weights: float = 0.0  # the sum of the logs of the weights
    rounding: Floats | None = None  # the relative error of each column as given, where above float64's


@dataclass(slots=True)
class Losses:
    """How many times the rounding error each part of a float64 solution may be out by."""

    inverse: float
    coef: float
    residual: float


def solve_rounded(
    gram: Gram, total_weight: float, shift: Floats, has_intercept: bool, rounding: Floats | None
) -> tuple[LeastSquares, Losses] | None:
    """Solve from the float64 Gram matrix of `[X y] - shift`; None where rank or range is in doubt."""
    squares = gram.diagonal()
    if not in_range(squares):
        return None
    norms = np.sqrt(squares)
    inner, products = split_last(scaled(gram, 1 / norms))
    try:
        inverse = invert(inner)
    except np.linalg.LinAlgError:
        return None
    inflation = inverse.diagonal()
    slopes = inverse @ products
    gradient = products - inner @ slopes
    slopes += inverse @ gradient
    explained = float(slopes @ products)
    residual = 1 - explained
    typical = norms / math.sqrt(total_weight)
    noise = relative_noise((shift / typical)[:-1], column_rounding(len(inner), rounding))
    if not (residual > 0 and clear_of_rounding(inflation, noise)):
        return None

    # A coefficient far inside its own noise need not have all its digits.
    size = 1 + float(slopes @ slopes)
    errors = row_squares(inverse) / (slopes**2 + (0.01 * residual) * inflation)
    losses = Losses(inflation.max(initial=1.0), math.sqrt(size * errors.max(initial=0.0)), size / residual)

    unit = power_of_two(1 / typical[:-1])
    factors = 1 / (norms[:-1] * unit)
    y_norm = float(norms[-1])
    location = slopes * factors * y_norm
    inverse = scaled(inverse, factors)
    basis = _basis(np.arange(len(unit)), shift, unit, has_intercept)
    coef = basis.to_terms(location)
    if basis.origin is not None:
        explained -= float(products[0]) ** 2
        # The intercept is what remains of sums as large as the shifts.
        summed = abs(basis.y_shift) + float(np.abs(coef) @ np.abs(basis.shift))
        floor = 0.1 * math.sqrt(residual * abs(basis.origin @ (inverse @ basis.origin)) * total_weight)
        losses.coef = max(losses.coef, summed / max(abs(coef[0]), floor * typical[-1]))
    variation = Variation(y_norm * math.sqrt(max(explained, 0.0)), y_norm * math.sqrt(residual))
    return LeastSquares(basis, location, coef, inverse, variation), losses


def solve_exact(
    gram: exact.Pair,
    total_weight: float,
    prescale: Floats,
    shiftable: Ints,
    has_intercept: bool,
    rounding: Floats | None,
) -> LeastSquares:
    """Solve, and decide the rank, from the double-double Gram matrix of `[X y] * prescale`."""
    high, low = gram
    width = len(high) - 1
    squares = centred = high.diagonal()
    shift, off_centre = np.zeros(width + 1), np.zeros(width + 1)
    if has_intercept:
        total_weight = high[0, 0]
        sums = high[0], low[0]
        means = exact.over(sums, (high[0, 0], low[0, 0]))
        centred = exact.plus((squares, low.diagonal()), exact.times(means, (-sums[0], -sums[1])))[0]
        centred = np.maximum(centred, squares * EPSILON**2)
        centred[0] = total_weight
        shift[shiftable] = means[0][shiftable]
        shift[0] = 0.0
        off_centre[1:] = ((means[0] - shift) + means[1])[1:]
    scale = power_of_two(np.sqrt(total_weight / np.where(centred > 0, centred, total_weight)))
    unit = scale * prescale
    off_centre *= scale

    tolerances = np.append(column_rounding(width, rounding), 0.0)
    sizes = np.sqrt(squares) * scale
    work, floors = eliminate(
        (high * scale * scale[:, None], low * scale * scale[:, None]), tolerances * sizes
    )
    pivots = work.diagonal()[:-1]
    is_kept = pivots > floors[:-1]
    (keep,) = np.nonzero(is_kept)
    # Row k turns the columns into what is left of column k once the earlier ones are regressed out.
    leftovers = np.tril(work, -1) + np.eye(width + 1)
    slopes = -leftovers[-1, keep]
    residual = work[-1, -1]
    if residual <= np.sum((EPSILON * leftovers[-1] * sizes) ** 2):
        residual = 0.0

    spreads = np.sqrt(pivots[keep] / total_weight)
    rotation = (leftovers[np.ix_(keep, keep)] / spreads[:, None]).T.copy()
    rotated = work[keep, -1] / (total_weight * spreads)
    location, origin = slopes.copy(), None
    if has_intercept:
        origin = rotation[0].copy()
        rotation[0, 1:] = -off_centre[keep] @ rotation[:, 1:]
        rotated[0] = off_centre[-1]
        location[0] = off_centre[-1] - off_centre[keep] @ slopes
    explained = float(np.linalg.norm(rotated[1:] if has_intercept else rotated)) * math.sqrt(total_weight)

    aliases = None
    if len(keep) < width:
        allowed = allowances(np.sqrt(floors[:-1][~is_kept] / total_weight), 1.0)
        aliases = leftovers[:-1, :-1][~is_kept] / allowed[:, None] * unit[:-1]
    basis = _basis(keep, (shift / prescale)[[*keep, -1]], unit[keep], has_intercept, aliases)
    inverse = rotation @ rotation.T
    if inverse.diagonal().max(initial=0.0) > (_ROTATED_FROM if width <= _WIDE else _WIDE_ROTATED_FROM):
        basis = Basis(keep, basis.shift, basis.unit, rotation, origin, basis.y_shift, aliases)
        location, inverse = rotated, np.eye(len(keep))
    y_unit = float(unit[-1])
    variation = Variation(explained / y_unit, math.sqrt(residual) / y_unit)
    return LeastSquares(
        basis, location / y_unit, slopes / y_unit * unit[keep], inverse / total_weight, variation
    )


def column_rounding(width: int, rounding: Floats | None) -> Floats:
    """Return the relative error of each column. Every decision on rank starts from these."""
    return np.asarray(np.full(width, COLUMN_ROUNDING) + (0.0 if rounding is None else rounding))


def relative_noise(offsets: Floats, rounding: Floats) -> Floats:
    """Return each column's rounding as a share of its spread, given its shift in units of that spread."""
    return np.asarray(np.hypot(offsets, 1) * rounding)


def clear_of_rounding(inflation: Floats, noise: Floats) -> bool:
    """Return whether columns with this much relative noise are far from aliased."""
    # An inflation is at least 1, unless rounding has made the matrix indefinite.
    return bool(inflation.min(initial=1.0) > 0.5 and inflation @ noise**2 < CLEAR_SHARE)


def allowances(explained: Floats, typical: Floats | float) -> Floats:
    """Return how far a new row may break a dependence, from its rounding and the column's spread."""
    return np.asarray(1e-6 * typical + 100 * explained)


def in_range(squares: Floats) -> bool:
    """Return whether these sums of squares are all far from overflow and underflow."""
    return bool(squares.min() > _SAFE_SQUARES[0] and squares.max() < _SAFE_SQUARES[1])


def power_of_two(values: Floats) -> Floats:
    """Return the power of two nearest to each positive value."""
    return np.asarray(np.exp2(np.rint(np.log2(values))))


def unit_for(largest: Floats) -> Floats:
    """Return for each column the power of two that brings its largest size near 1, or 1 if that is 0."""
    return power_of_two(1 / np.where(largest > 0, np.maximum(largest, 1e-300), 1.0))


def _basis(
    keep: Ints, shift: Floats, unit: Floats, has_intercept: bool, aliases: Floats | None = None
) -> Basis:
    origin = None
    if has_intercept:
        origin = -shift[:-1] * unit
        origin[0] = 1.0
    return Basis(keep, shift[:-1], unit, None, origin, float(shift[-1]), aliases)
