"""Fits with random effects, and their clustered errors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from noisefit.design.blocks import PILOT_ROWS, Block, Design
from noisefit.design.grouping import learn_groupings
from noisefit.design.model import Model
from noisefit.errors import FitError, NoisefitError, quoted
from noisefit.numerics import Floats
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.dependent.gls_solution import (
    Estimand,
    ScaledResiduals,
    deviance_rise,
    named_interval,
    solution_of,
    with_sandwich,
)
from noisefit.solvers.dependent.random_effects.columns import GroupedColumns, effect_names
from noisefit.solvers.dependent.random_effects.correlation_profile import correlation_interval
from noisefit.solvers.dependent.random_effects.fitted import RandomEffects
from noisefit.solvers.dependent.random_effects.likelihood import MixedLikelihood
from noisefit.solvers.dependent.random_effects.refusals import no_residual_noise, require_room
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import Solution

_LEAST_DF = 1.0  # below it, a t distribution gives intervals too wide to mean anything


def fit(design: Design, model: Model, covariance: Covariance, start: LeastSquares) -> Solution:
    """Return the fit of a model with random terms, or raise FitError with the cause."""
    _require_supported(covariance)
    residuals = ScaledResiduals.of_least_squares(design, start)
    if not residuals.unit:
        raise no_residual_noise()
    working, known = design.in_basis(start.basis), design.layout.known_scale is not None
    groupings = _learn_columns(design, model)
    require_room(groupings, len(start.location))
    _require_nesting(design, groupings, covariance)
    likelihood = MixedLikelihood(working, groupings, residuals, known)
    with likelihood.threads():
        parameters, _, estimate, plain = likelihood.maximise(model.spec.reml)
    theta = parameters.rounded(estimate.theta)

    most_df = math.inf
    if known:  # as in a meta-analysis, whose studies are the levels of the finest grouping
        studies, rank = max(columns.grouping.count for columns in groupings), len(estimate.coef)
        most_df = float((studies if studies > rank else design.tally.nobs) - rank)
    effects = RandomEffects(
        parameters,
        theta,
        residuals.unit * estimate.sigma,
        likelihood.sums.with_response(np.append(-estimate.coef, 1.0) / estimate.sigma),
        estimate.satterthwaite(_LEAST_DF, most_df),
    )
    at_boundary = parameters.at_boundary(theta)
    notes = tuple(_boundary_notes(at_boundary, effects.estimates))
    solution = solution_of(design, start, residuals.unit, estimate, plain, effects, at_boundary, notes)
    if known:
        solution = replace(solution, df=most_df)
    return _clustered(working, solution, effects, covariance) if covariance.clusters else solution


def profile_interval(
    design: Design, model: Model, solution: Solution, name: str, level: float
) -> tuple[float, float]:
    """Return the likelihood-ratio interval of a term, of "scale", or of an sd or a correlation."""
    effects, rise = solution.dependence, deviance_rise(level)
    assert isinstance(effects, RandomEffects)
    residuals = ScaledResiduals(solution.location.working, effects.sigma)
    working, known = design.in_basis(solution.basis), design.layout.known_scale is not None
    likelihood = MixedLikelihood(working, effects.parameters.groupings, residuals, known)
    with likelihood.threads():
        maxima = likelihood.maximise(reml=False)
        if name in effects.estimates and name.startswith("cor"):
            return correlation_interval(likelihood, maxima, name, rise)
        named = Estimand(
            lambda theta, sigma: maxima.parameters.estimates(theta, sigma)[name], (0.0, math.inf)
        )
        estimands = dict.fromkeys(effects.estimates, named)
        return named_interval(maxima.problem, maxima.plain, residuals, solution, estimands, name, rise)


def _learn_columns(design: Design, model: Model) -> list[GroupedColumns]:
    terms = effect_names(model)
    for term in terms:
        if not term.names:
            raise FitError(
                f"A random term of {quoted(':'.join(term.grouping))} has no column to fit. Remove it."
            )
    names = list(dict.fromkeys(term.grouping for term in terms))
    pilot = design.first(PILOT_ROWS)
    return [GroupedColumns.learn(grouping, terms, pilot) for grouping in learn_groupings(design, names)]


def _require_supported(covariance: Covariance) -> None:
    if covariance.kind not in ("model", "cluster"):
        raise NoisefitError(
            f"cov={quoted(str(covariance))} has no meaning with random effects, which tie the rows of a "
            "group together. Use cov='model', or cov='cluster(g)' with clusters that hold whole groups."
        )


def _require_nesting(design: Design, groupings: list[GroupedColumns], covariance: Covariance) -> None:
    for cluster in covariance.clusters:
        split = [columns.grouping for columns in groupings if cluster not in columns.grouping.names]
        parts = learn_groupings(design, [(*grouping.names, cluster) for grouping in split]) if split else []
        for grouping, part in zip(split, parts, strict=True):
            if part.count > grouping.count:
                raise NoisefitError(
                    f"cov={quoted(str(covariance))} needs each level of {quoted(grouping.name)} to lie "
                    f"within one cluster of {quoted(cluster)}, since its rows share an effect. Cluster by a "
                    "grouping that holds all the others, or use cov='model'."
                )


def _clustered(
    design: Design, solution: Solution, effects: RandomEffects, covariance: Covariance
) -> Solution:
    """V^-1 times the residuals is W times what the groups' effects leave of them, so rows have scores."""
    coef = solution.location.working

    def residuals(block: Block) -> Floats:
        return block.y - block.x.times(coef) - effects.shift(block, population=False)

    robust = with_sandwich(solution, design, effects.satterthwaite.inverse, residuals, covariance)
    return replace(robust, dependence=replace(effects, cluster_df=robust.df))


def _boundary_notes(at_boundary: tuple[str, ...], estimates: Mapping[str, float]) -> Iterator[str]:
    for name in at_boundary:
        if name.startswith("sd"):
            yield f"{name} is 0, its limit: the groups differ no more than their rows' noise explains."
    correlations = [name for name in at_boundary if name.startswith("cor")]
    if correlations:
        state = (
            f"is {estimates[correlations[0]]:.0f}, its limit" if len(correlations) == 1 else "are singular"
        )
        yield (
            f"{', '.join(correlations)} {state}: the rows show fewer kinds of difference between the "
            "groups than there are effects. Fewer slopes, or uncorrelated ones as in (x || g), may do."
        )
