"""Estimating a classifier of a stated kind, or of the kind with the lowest BIC."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from noisefit.classify.discrete import DiscreteFit, fit_categories, fit_multinomial
from noisefit.classify.features import Features
from noisefit.classify.gaussian import GaussianFit, fit_gaussians
from noisefit.classify.moments import Scatter, class_moments
from noisefit.classify.options import ClassifierOptions, read_priors
from noisefit.classify.rule import BayesRule
from noisefit.design.blocks import Design
from noisefit.errors import DataError, FitError, listed, quoted
from noisefit.inference.criteria import criterion_value
from noisefit.numerics import Floats

_SCATTERS = {"lda": Scatter.POOLED, "naive_bayes": Scatter.DIAGONAL, "qda": Scatter.SEPARATE}
_MAX_CELLS = 25_000_000  # Each thread holds a few copies of the classes' covariances.


class RankedModel(NamedTuple):
    model: str
    loglik: float
    parameters: int
    bic: float


@dataclass(frozen=True)
class ClassifierSolution:
    """The estimates of a classifier. The names of its fields are those of the model file."""

    model: str
    rule: BayesRule
    sizes: Floats  # of the classes
    loglik: float  # of the labels and the features together
    parameters: int
    stated_priors: bool
    smoothing: float | None = None
    shrinkage: Floats | None = None  # for each covariance
    notes: tuple[str, ...] = ()
    ranking: tuple[RankedModel, ...] = ()  # of model="auto", best first

    @property
    def aic(self) -> float:
        return criterion_value("aic", self.loglik, self.parameters, self.sizes.sum())

    @property
    def bic(self) -> float:
        return criterion_value("bic", self.loglik, self.parameters, self.sizes.sum())


def solve_classifier(
    design: Design, features: Features, options: ClassifierOptions, whole_loglik: bool = False
) -> ClassifierSolution:
    """Return the estimates. Only `whole_loglik` pays for the multinomial coefficients in `loglik`."""
    classes = features.classes
    if len(classes) < 2:
        raise DataError(
            f"The used rows hold one class, {quoted(classes[0])}. A classifier needs two or more."
        )
    priors = None if options.priors is None else read_priors(options.priors, classes)
    if options.model == "multinomial":
        counted = fit_multinomial(design, features, options.smoothing, whole_loglik)
        return _combine(options, priors, _checked_sizes(counted.sizes), None, counted)
    if options.model == "auto":
        return _lowest_bic(design, features, options, priors)
    if options.model == "qda" and not _covariances_fit(features):
        raise FitError(_too_many_covariances(features))
    gaussian = discrete = None
    if features.factors:
        discrete = fit_categories(design, features, options.smoothing)
        sizes = _checked_sizes(discrete.sizes)
    if len(features.names):
        moments = class_moments(design, features, _SCATTERS[options.model])
        sizes = _checked_sizes(moments.sizes)
        gaussian = fit_gaussians(design, features, moments, options.shrinkage)
    return _combine(options, priors, sizes, gaussian, discrete)


def _checked_sizes(sizes: Floats) -> Floats:
    if not sizes.all():
        raise DataError("A class has no row left. Leave it out of the labels.")
    return sizes


def _covariances_fit(features: Features) -> bool:
    return len(features.classes) * len(features.names) ** 2 <= _MAX_CELLS


def _too_many_covariances(features: Features) -> str:
    return (
        f"{len(features.classes):,} covariances of {len(features.names):,} columns pass the limit of "
        f"{_MAX_CELLS:,} cells. Use fewer columns, or model='lda'."
    )


def _combine(
    options: ClassifierOptions,
    priors: Floats | None,
    sizes: Floats,
    gaussian: GaussianFit | None,
    discrete: DiscreteFit | None = None,
) -> ClassifierSolution:
    parts = [part for part in (gaussian, discrete) if part is not None]
    stated = priors is not None
    if priors is None:
        priors = sizes / sizes.sum()
    shares = discrete.density if discrete else None
    if options.model == "multinomial":
        rule = BayesRule(priors, multinomial=shares)
    else:
        rule = BayesRule(priors, gaussian.density if gaussian else None, categories=shares)
    return ClassifierSolution(
        model=options.model,
        rule=rule,
        sizes=sizes,
        loglik=float(sizes @ np.log(priors)) + sum(part.loglik for part in parts),
        parameters=(0 if stated else len(sizes) - 1) + sum(part.parameters for part in parts),
        stated_priors=stated,
        smoothing=options.smoothing if discrete else None,
        shrinkage=gaussian.shrinkage if gaussian else None,
        notes=tuple(gaussian.notes) if gaussian else (),
    )


def _lowest_bic(
    design: Design, features: Features, options: ClassifierOptions, priors: Floats | None
) -> ClassifierSolution:
    """Return the best of the Gaussian models whose likelihoods are bounded and of the same columns."""
    fits: dict[str, GaussianFit] = {}
    reasons: dict[str, str] = {}  # why a model is not weighed
    separate = None
    if _covariances_fit(features):
        separate = class_moments(design, features, Scatter.SEPARATE)
    else:
        reasons["qda"] = _too_many_covariances(features)
    for model, kind in _SCATTERS.items():
        if model in reasons:
            continue
        moments = class_moments(design, features, kind) if separate is None else separate.reduced(kind)
        sizes = _checked_sizes(moments.sizes)
        try:
            fits[model] = fit_gaussians(design, features, moments, options.shrinkage)
        except FitError as error:
            reasons[model] = str(error)
    first = next(iter(fits.values()))  # If this one is not regular, none is.
    for model, fit in list(fits.items())[1:]:
        differing = np.flatnonzero(fit.density.used != first.density.used).tolist()
        if not fit.regular:
            reasons[model] = "A column is constant within a class, so the likelihood has no maximum."
        elif differing:
            columns = listed(features.names[at] for at in differing)
            reasons[model] = f"It would count {columns}, which the others determine, a second time."
    candidates = [
        _combine(options._replace(model=model), priors, sizes, fit)
        for model, fit in fits.items()
        if model not in reasons
    ]
    candidates.sort(key=lambda each: each.bic)
    return replace(
        candidates[0],
        ranking=tuple(RankedModel(each.model, each.loglik, each.parameters, each.bic) for each in candidates),
        notes=(*candidates[0].notes, *(f"{model} was not weighed. {why}" for model, why in reasons.items())),
    )
