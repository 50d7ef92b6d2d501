"""The likelihood along a slant, as a fit keeps it, and the intervals that follow from it without the data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.numerics import Floats, Ints

FURTHEST_ROOT = 3.4  # a profile is followed until the root of twice its fall is this large
_POINTS_PER_STEP = 64


class SlantProfile(NamedTuple):
    """The maxima at a few held slants. With the slant held, the likelihood is nearly quadratic in the rest.

    Parameters stand as their combinations of the coordinates: see `ParameterBlock.weights`.
    """

    slants: Floats  # as coordinates, rising
    values: Floats  # of the log-likelihood
    slopes: Floats  # of `values` by the slant
    places: Ints  # of the parameters that move with the slant, among all parameters; the slant is last
    centres: Floats  # their estimates, as slants by parameters
    errors: Floats  # their standard errors with the slant held
    steepest: float  # beyond this slant the adjustment charges too much, so the profile falls no further
    steep: bool
    # The coefficients' adjusted errors and degrees of freedom, if a steep fit's own errors are not those.
    coef_errors: Floats | None = None
    coef_df: Floats | None = None

    def bounds(self, root: float, estimates: Floats) -> tuple[Floats, Floats]:
        """Return each parameter's extremes over the region where twice the fall is within `root` squared.

        The bounds always hold the `estimates`, and grow in proportion beyond the part that was followed.
        """
        slants, values = self._interpolated()
        for side in -1, 1:
            beyond = side * slants > self.steepest
            values[beyond] = np.maximum(values[beyond], np.interp(side * self.steepest, slants, values))
        room = min(root, FURTHEST_ROOT) ** 2 - 2 * (values.max() - values)
        slants, reach = slants[room >= 0], np.sqrt(room[room >= 0])
        centres, errors = (
            np.array([np.interp(slants, self.slants, column) for column in table.T])
            for table in (self.centres, self.errors)
        )
        lower, upper = (centres - errors * reach).min(axis=1), (centres + errors * reach).max(axis=1)
        extra = (upper - lower) / 2 * max(root / FURTHEST_ROOT - 1, 0.0)
        lower, upper = lower - extra, upper + extra
        if slants[0] <= -self.steepest:
            lower[-1] = -np.inf
        if slants[-1] >= self.steepest:
            upper[-1] = np.inf
        return np.minimum(lower, estimates), np.maximum(upper, estimates)

    def _interpolated(self) -> tuple[Floats, Floats]:
        """Return a fine grid of slants, and the log-likelihood on it by cubic Hermite interpolation."""
        share = np.arange(_POINTS_PER_STEP)[:, None] / _POINTS_PER_STEP
        steps, rises = np.diff(self.slants), np.diff(self.values)
        bulge = (1 - share) * (self.slopes[:-1] * steps - rises) - share * (self.slopes[1:] * steps - rises)
        slants = self.slants[:-1] + share * steps
        values = self.values[:-1] + share * rises + share * (1 - share) * bulge
        return np.append(slants.T, self.slants[-1]), np.append(values.T, self.values[-1])
