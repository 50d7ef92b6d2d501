"""Inverting the observed information, which is dense or, with a wide factor, bordered."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Flags, Floats
from noisefit.numerics.bordered import MANY_LEVELS, Bordered, LowRank
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import Gram, Inverse, firm_inverse

FLAT = 1e-11  # an eigenvalue of the information, scaled to a unit diagonal, that rounding can explain
SINGULAR = 100 * FLAT
# Away from a maximum, a level's step is no longer than so many standard errors of a typical level, unless
# it promises only so small a gain. One row that lies far out promises a little more than 1.
_LEVEL_REACH, _LEVEL_GAIN = 4.0, 2.0


def information_on(hessian: Gram, chosen: Flags) -> Gram:
    """Return the negative Hessian of the chosen coordinates."""
    if chosen.all():
        return hessian * -1.0
    if isinstance(hessian, Bordered):
        return hessian.select(np.flatnonzero(chosen)) * -1.0
    return -hessian[chosen][:, chosen]


def spectrum(information: Gram) -> tuple[Floats, Floats]:
    """Return the eigenvalues at a unit diagonal, and their directions as columns in the given coordinates."""
    unit = _root_sizes(information.diagonal())
    values, vectors = np.linalg.eigh(np.asarray(information) / unit / unit[:, None])
    return values, vectors / unit[:, None]


def wide_inverse(information: Gram, least: float) -> Inverse | None:
    """Return the inverse of a wide matrix, if at a unit diagonal its eigenvalues surely exceed `least`."""
    if not isinstance(information, Bordered):
        return firm_inverse(information, least)
    try:
        inverse = information.inverse()
    except np.linalg.LinAlgError:
        return None
    return inverse if least * (inverse.diagonal() @ information.diagonal()) < 1 else None


def inverse_information(hessian: Gram, regular: Flags, least: float = SINGULAR) -> tuple[Inverse, Floats]:
    """Return the inverse over the regular parameters, and as columns the directions without one."""
    information, size = information_on(hessian, regular), len(hessian)
    inverse = wide_inverse(information, least)
    if isinstance(inverse, LowRank):
        base, columns = np.zeros(size), np.zeros((size, inverse.columns.shape[1]))
        base[regular], columns[regular] = inverse.base, inverse.columns
        return LowRank(base, columns), np.empty((size, 0))
    if inverse is not None:
        matrix = np.zeros((size, size))
        matrix[np.ix_(regular, regular)] = inverse
        return matrix, np.empty((size, 0))
    values, directions = spectrum(information)
    firm, axes = values > least, np.zeros((size, len(values)))
    axes[regular] = directions
    return (axes[:, firm] / values[firm]) @ axes[:, firm].T, axes[:, ~firm]


def row_variances(x: Matrix, inverse: Inverse) -> Floats:
    """Return x'Vx for each row x, where V is an inverse information."""
    if isinstance(inverse, LowRank) and inverse.columns.shape[1] <= MANY_LEVELS:
        # The diagonal part belongs to the levels of one factor, and a row has only one of those.
        parts = x.times(np.vstack([np.sqrt(inverse.base), inverse.columns.T]))
        return np.asarray(np.einsum("ji,ji->i", parts, parts))
    return x.quadratic(np.asarray(inverse))


def uphill_step(information: Gram, gradient: Floats) -> tuple[Floats, bool]:
    """Return Newton's step, turned uphill wherever the function curves upward, and whether it is concave."""
    if not isinstance(information, Bordered):
        information = Bordered.within(information) or information
    if isinstance(information, Bordered):
        return _bordered_step(information, gradient)
    if (inverse := firm_inverse(information, FLAT)) is not None:
        return inverse @ gradient, True
    return _spectral_step(information, gradient, information.diagonal())


def _root_sizes(diagonal: Floats) -> Floats:
    unit = np.sqrt(np.abs(diagonal))
    unit[unit == 0] = 1.0
    return unit


def _spectral_step(information: Floats, gradient: Floats, diagonal: Floats) -> tuple[Floats, bool]:
    """Return the same from the eigenvalues, which are judged in units of `diagonal`."""
    unit = _root_sizes(diagonal)
    values, vectors = np.linalg.eigh(information / unit / unit[:, None])
    slopes = (gradient / unit) @ vectors
    lengths = slopes / np.maximum(np.abs(values), FLAT)
    concave = not len(values) or bool(values[0] >= -FLAT)
    if not concave:
        # Where the function curves upward, the step is at least a standard error, to get off a saddle.
        upward = values < -FLAT
        lengths[upward] = np.copysign(np.maximum(np.abs(lengths[upward]), 1.0), slopes[upward])
    return vectors @ lengths / unit, concave


def _bordered_step(information: Bordered, gradient: Floats) -> tuple[Floats, bool]:
    """Return the same by eliminating the levels, which leaves a small problem in the border."""
    border, levels = information.border, np.ones(len(gradient), dtype=bool)
    levels[border] = False
    bends, slopes = information.squares[levels], gradient[levels]
    cross, corner = information.rows[:, levels], information.rows[:, border]

    def solved(sizes: Floats) -> tuple[Floats, bool]:
        shares, step = cross / sizes, np.empty(len(gradient))
        step[border], concave = _spectral_step(
            corner - shares @ cross.T, gradient[border] - shares @ slopes, corner.diagonal()
        )
        step[levels] = slopes / sizes - step[border] @ shares
        return step, concave

    # A level that has no rows, as in a sample, stays where it is.
    typical = float(np.abs(bends).mean()) or 1.0
    sizes = np.where(bends == 0, typical, np.abs(bends))
    if (bends >= 0).all():
        step, concave = solved(sizes)
        if concave:
            return step, True
    # A level near its point of inflection would jump far, and the line search would then hold back all.
    least = np.minimum(np.abs(slopes) * np.sqrt(typical) / _LEVEL_REACH, slopes**2 / _LEVEL_GAIN)
    step, _ = solved(np.maximum(sizes, least))
    moves, upward = step[levels], bends < 0
    moves[upward] += np.copysign(typical**-0.5, slopes[upward])
    step[levels] = moves
    return step, False
