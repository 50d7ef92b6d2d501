"""Estimating a classifier of a stated kind, or of the kind with the lowest BIC."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noisefit.classify.discrete import DiscreteFit, fit_categories, fit_multinomial
from noisefit.classify.examples import Examples
from noisefit.classify.gaussian import GaussianFit, fit_gaussians
from noisefit.classify.moments import Scatter, gather
from noisefit.classify.options import Options, read_priors
from noisefit.classify.rule import Rule
from noisefit.errors import DataError, FitError, listed, quoted
from noisefit.inference.criteria import criterion_value
from noisefit.numerics import Floats

_SCATTERS = {"lda": Scatter.POOLED, "naive_bayes": Scatter.DIAGONAL, "qda": Scatter.SEPARATE}
_MAX_CELLS = 25_000_000  # of the classes' parameters; each thread holds a few copies


class Candidate(NamedTuple):
    model: str
    loglik: float
    parameters: int
    bic: float


@dataclass(frozen=True)
class Estimate:
    model: str
    rule: Rule
    sizes: Floats  # of the classes
    loglik: float  # of the labels and the features together
    parameters: int
    stated_priors: bool
    smoothing: float | None = None
    shrinkage: Floats | None = None  # for each covariance
    notes: tuple[str, ...] = ()
    ranking: tuple[Candidate, ...] = ()  # of model="auto", best first

    @property
    def aic(self) -> float:
        return criterion_value("aic", self.loglik, self.parameters, self.sizes.sum())

    @property
    def bic(self) -> float:
        return criterion_value("bic", self.loglik, self.parameters, self.sizes.sum())


def estimate(examples: Examples, options: Options, whole_loglik: bool = False) -> Estimate:
    """Only `whole_loglik` pays for the multinomial coefficients, which no estimate depends on."""
    names, factors, classes = examples.features
    if len(classes) < 2:
        raise DataError(
            f"The used rows hold one class, {quoted(classes[0])}. A classifier needs two or more."
        )
    priors = None if options.priors is None else read_priors(options.priors, classes)
    if options.model == "multinomial":
        counted = fit_multinomial(examples, options.smoothing, whole_loglik)
        return _combine(options, priors, _filled(counted.sizes), None, counted)
    if options.model == "auto":
        return _choose(examples, options, priors)
    gaussian = discrete = None
    if factors:
        discrete = fit_categories(examples, options.smoothing)
        sizes = _filled(discrete.sizes)
    if len(names):
        if options.model == "qda" and (refusal := _too_large(examples)):
            raise FitError(refusal)
        moments, unit = gather(examples, _SCATTERS[options.model])
        sizes = _filled(moments.sizes)
        gaussian = fit_gaussians(examples, moments, unit, options.shrinkage)
    return _combine(options, priors, sizes, gaussian, discrete)


def _filled(sizes: Floats) -> Floats:
    if not sizes.all():
        raise DataError("A class has no row left. Leave it out of the labels.")
    return sizes


def _too_large(examples: Examples) -> str | None:
    names, _, classes = examples.features
    if len(classes) * len(names) ** 2 <= _MAX_CELLS:
        return None
    return (
        f"{len(classes):,} covariances of {len(names):,} columns pass the limit of {_MAX_CELLS:,} cells. "
        "Use fewer columns, or model='lda'."
    )


def _combine(
    options: Options,
    priors: Floats | None,
    sizes: Floats,
    gaussian: GaussianFit | None,
    discrete: DiscreteFit | None = None,
) -> Estimate:
    stated, parts = priors is not None, [part for part in (gaussian, discrete) if part is not None]
    priors = sizes / sizes.sum() if priors is None else priors
    normal, shares = gaussian.density if gaussian else None, discrete.density if discrete else None
    counted = options.model == "multinomial"
    return Estimate(
        options.model,
        Rule(priors, normal, None if counted else shares, shares if counted else None),
        sizes,
        float(sizes @ np.log(priors)) + sum(part.loglik for part in parts),
        (0 if stated else len(sizes) - 1) + sum(part.parameters for part in parts),
        stated,
        options.smoothing if discrete else None,
        gaussian.shrinkage if gaussian else None,
        tuple(gaussian.notes) if gaussian else (),
    )


def _choose(examples: Examples, options: Options, priors: Floats | None) -> Estimate:
    """Likelihoods can be weighed only if each is bounded, and a density of the same columns."""
    too_large = _too_large(examples)
    separate = None if too_large else gather(examples, Scatter.SEPARATE)
    fits: dict[str, GaussianFit] = {}
    reasons: dict[str, str] = {"qda": too_large} if too_large else {}
    for model, kind in _SCATTERS.items():
        if model not in reasons:
            moments, unit = (separate[0].reduced(kind), separate[1]) if separate else gather(examples, kind)
            sizes = _filled(moments.sizes)
            try:
                fits[model] = fit_gaussians(examples, moments, unit, options.shrinkage)
            except FitError as error:
                reasons[model] = str(error)
    first = next(iter(fits.values()))  # if this is not regular, none is
    for model, fit in list(fits.items())[1:]:
        if not fit.regular:
            reasons[model] = "A column is constant within a class, so the likelihood has no maximum."
        elif (differing := np.flatnonzero(fit.density.used != first.density.used)).size:
            columns = listed(examples.features.names[at] for at in differing.tolist())
            reasons[model] = f"It would count {columns}, which the others determine, a second time."
    candidates = [
        _combine(options._replace(model=model), priors, sizes, fit)
        for model, fit in fits.items()
        if model not in reasons
    ]
    candidates.sort(key=lambda each: each.bic)
    return replace(
        candidates[0],
        ranking=tuple(Candidate(each.model, each.loglik, each.parameters, each.bic) for each in candidates),
        notes=(*candidates[0].notes, *(f"{model} was not weighed. {why}" for model, why in reasons.items())),
    )
