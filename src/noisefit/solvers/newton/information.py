"""The inverse of the observed information, where there is one."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Flags, Floats
from noisefit.numerics.symmetric import firm_inverse
from noisefit.solvers.newton.ascent import FLAT, spectrum

SINGULAR = 100 * FLAT


def inverse_information(hessian: Floats, regular: Flags, least: float = SINGULAR) -> tuple[Floats, Floats]:
    """Return the inverse over the regular parameters, and as columns the directions without one."""
    among = np.ix_(regular, regular)
    information = -(hessian if regular.all() else hessian[among])
    if (inverse := firm_inverse(information, least)) is not None:
        matrix = np.zeros(hessian.shape)
        matrix[among] = np.asarray(inverse)
        return matrix, hessian[:, :0]
    values, directions = spectrum(information)
    firm, axes = values > least, np.zeros((len(hessian), len(values)))
    axes[regular] = directions
    return (axes[:, firm] / values[firm]) @ axes[:, firm].T, axes[:, ~firm]
