"""Why the likelihood of a smooth noise has no regular maximum, in words for the user."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from noisefit.errors import FitError, quoted
from noisefit.model.family import ContinuousFamily, Family
from noisefit.solvers.newton.ascent import Point, Status
from noisefit.solvers.newton.information import FLAT, spectrum
from noisefit.solvers.newton.problem import LikelihoodProblem
from noisefit.solvers.newton.separation import require_no_separation

DRIFT = 1e-7  # information per row along which a censored fit is taken to have no maximum


def require_smooth(family: Family) -> None:
    if isinstance(family, ContinuousFamily) and (corner := family.noise_at(1.0).corner()) is not None:
        raise FitError(
            f"The log density of {family} has a corner or a jump at z = {corner:.3g}, where it has no "
            "derivative. Round it off, or use 'laplace' or 'quantile(tau)', which are solved exactly."
        )


def failure(problem: LikelihoodProblem, ends: Sequence[Point]) -> FitError:
    likelihood = problem.likelihood
    if any(end.status is Status.COLLAPSED for end in ends):
        if problem.scale_basis is not None:
            advice = "Use a scale formula with fewer terms, or merge its smallest groups"
        elif "df" in likelihood.free:
            advice = "State a larger df, or use 'laplace' noise"
        else:
            advice = "State the scale, or use 'gaussian' or 'laplace' noise"
        return FitError(
            f"The likelihood of {likelihood.family} noise is unbounded: some rows can be fitted exactly, and "
            f"the scale collapses onto them. There is no regular maximum. {advice}."
        )
    for end in ends:
        if shape := problem.runaway(end):
            return FitError(
                f"The likelihood of {likelihood.family} noise has no regular maximum: it keeps rising as "
                f"{shape.name} runs on past {likelihood.family_at(end.theta).stated(shape.name):.3g}. "
                f"State {shape.name}, or try another noise."
            )
        if np.isfinite(end.value):
            require_finite(problem, end)
    return FitError(
        f"The fit of {likelihood.family} noise did not converge. The likelihood may have no maximum on these "
        "data. State the noise's shape parameters, use fewer terms, or try another noise."
    )


def require_finite(problem: LikelihoodProblem, point: Point) -> None:
    """Raise if censoring, or counts at the end of their range, let a parameter drift to infinity."""
    likelihood, layout = problem.likelihood, problem.design.layout
    if not layout.support.continuous:
        require_no_separation(problem, point)
    if not layout.censored:
        return
    blocks = (
        ("coefficient", slice(likelihood.width), layout.names, problem.basis),
        (
            "scale coefficient",
            slice(likelihood.width, likelihood.shape_at),
            layout.scale_names,
            problem.scale_basis,
        ),
    )
    hessian = np.asarray(point.local.hessian)
    reference_information = likelihood.reference_information(problem.design, point.theta)
    if likelihood.scale_width and problem.scale_basis is None:
        _require_finite_scale(problem, point)
    for (kind, part, names, basis), reference in zip(blocks, reference_information, strict=True):
        if basis is None or names is None or not len(basis.keep):
            continue
        sizes, directions = spectrum(reference)
        whitening = directions / np.sqrt(np.maximum(sizes, FLAT))
        information, vectors = np.linalg.eigh(whitening.T @ -hessian[part, part] @ whitening)
        if abs(information[weakest := np.argmin(np.abs(information))]) < DRIFT:
            drift = np.abs(basis.mix(whitening @ vectors[:, weakest]))
            term = names[basis.keep[np.flatnonzero(drift > drift.max() / 100)[-1]]]
            raise FitError(
                f"The {kind} of {quoted(term)} has no finite estimate: the rows that would settle it are all "
                "censored. Drop the term, or merge its level with another."
            )


def _require_finite_scale(problem: LikelihoodProblem, point: Point) -> None:
    """Raise if no exact row, and no pair of intervals, tells one scale from a far smaller or larger one."""
    at, nobs = problem.likelihood.width, problem.design.tally.nobs
    if abs(point.local.hessian.diagonal()[at]) > DRIFT * nobs and not point.local.collapsed:
        return
    if point.theta[at] < np.log(problem.likelihood.spread):
        raise FitError(
            "The likelihood has no maximum: the censored rows' intervals all overlap one line, so the scale "
            "shrinks to 0 on it. State the scale, or use fewer terms."
        )
    raise FitError(
        "The likelihood has no maximum: the upper bounds lie no higher than the lower ones, so the scale "
        "grows without end. Check which rows are censored from which side, or state the scale."
    )
