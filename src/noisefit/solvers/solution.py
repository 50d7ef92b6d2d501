"""What every solver returns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block
from noisefit.noise import Noise
from noisefit.numerics import Floats
from noisefit.numerics.symmetric import symmetrised

EXACT_FIT = "The fit passes through every row, so the scale and the standard errors are 0."


@dataclass(frozen=True, slots=True)
class Variation:
    """The roots of the weighted sums of squares of a least-squares fit; roots, so that none overflows."""

    explained: float  # about the mean, or about zero without an intercept
    residual: float


@dataclass(frozen=True, slots=True)
class Solution:
    """A maximum of the likelihood, in working coordinates.

    The free parameters are, in order: `location / spread`, `log_scale`, and the `free_shape` parameters
    as the noise states them. `covariance` is theirs; a shape parameter at a boundary has NaN in it.
    """

    noise: Noise  # with every shape parameter filled in
    basis: Basis
    location: Floats  # working coefficients, in the units of y
    coef: Floats  # the same for the kept terms
    scale: float | None  # None with a scale formula
    log_scale: Floats  # the scale formula's working coefficients; [log(scale)]; or empty for a known scale
    spread: float  # any positive number of the order of the scale, which keeps variances from overflowing
    covariance: Floats
    loglik: float
    scale_basis: Basis | None = None
    free_shape: tuple[str, ...] = ()
    df: float = np.inf  # of the t distribution that tests and intervals use
    at_boundary: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    censored: tuple[int, int] = (0, 0)  # observations at the lower and at the upper bound
    variation: Variation | None = None  # least squares only
    unidentified_directions: Floats | None = None

    def __post_init__(self) -> None:
        # A model file holds one triangle, and a loaded fit must agree to the last bit.
        object.__setattr__(self, "covariance", symmetrised(self.covariance))

    @property
    def parameter_count(self) -> int:
        return len(self.location) + len(self.log_scale) + len(self.free_shape)

    @property
    def stated_noise(self) -> Noise:
        """As it was asked for: without the shapes that were estimated."""
        return self.noise.with_shape(dict.fromkeys(self.free_shape))

    @property
    def log_scale_part(self) -> slice:
        """Where `log_scale` stands among the free parameters."""
        return slice(len(self.location), len(self.location) + len(self.log_scale))

    def row_scales(self, block: Block) -> Floats | float:
        """The scale of each row of a block in working coordinates."""
        scale: Floats | float
        if self.scale is None:
            assert block.scale_x is not None
            scale = np.exp(block.scale_x.times(self.log_scale))
        else:
            scale = self.scale
        return scale if block.weights is None else scale / block.weights**self.noise.weight_power
