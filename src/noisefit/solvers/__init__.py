"""Maximum likelihood for a design. The solver follows from what the noise declares about itself."""

from __future__ import annotations

from collections.abc import Sequence

from noisefit.design.blocks import Design, Layout
from noisefit.noise import Noise
from noisefit.numerics import Floats
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.sandwich import sink_rounding
from noisefit.solvers.least_squares import solve as least_squares
from noisefit.solvers.least_squares.fit import fit_gaussian
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import Solution


def is_least_squares(noise: Noise, layout: Layout) -> bool:
    return noise.quadratic and layout.scale_names is None and not layout.censored


def starting_point(design: Design, rounding: Floats | None = None) -> LeastSquares:
    """Least squares, which also settles the rank and the working coordinates for every noise."""
    return least_squares.solve(design, rounding, spare_rows=True)


def maximise(
    design: Design, noise: Noise, covariance: Covariance, start: LeastSquares, warm: Sequence[Solution] = ()
) -> Solution:
    """`warm` holds fits of other noises to the same rows and terms, which may serve as starts."""
    if is_least_squares(noise, design.layout):
        solution = fit_gaussian(design, noise, covariance, start)
    elif noise.pinball is not None:
        from noisefit.solvers.quantile import fit_quantile

        return fit_quantile(design, noise, covariance, start)
    else:
        from noisefit.solvers.newton.fit import fit_smooth

        solution = fit_smooth(design, noise, covariance, start, warm)
    if covariance.kind != "model":
        sink_rounding(solution.covariance, solution.basis)
    return solution
