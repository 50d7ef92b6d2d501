"""Tests of a smaller model against a bigger one that contains it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from noisefit.design.dataset import Dataset
from noisefit.design.encode import Encoder
from noisefit.errors import FitError, NoisefitError, listed, quoted
from noisefit.formula.factors import FACTOR_CALLS
from noisefit.formula.syntax import Node, is_call
from noisefit.inference.fitted import Fitted
from noisefit.inference.tails import TestResult, chi_squared_test, wald_test
from noisefit.inference.wald import test_directions, test_equations
from noisefit.model.mean_scale import MeanScale
from noisefit.numerics import Floats
from noisefit.numerics.threads import add
from noisefit.solvers.solution import Solution
from noisefit.sources.base import Chunk, Source

TESTS = ("lr", "wald")
_OUTSIDE = 1e-9  # the share of a column's squares that the bigger model may leave unexplained
# Differences in log-likelihood, for each observation: one that is rounding, and one that cannot be.
_SAME_LOGLIK, _LOWER_LOGLIK = 1e-12, 1e-6
_NOT_NESTED = (
    "Neither fit contains the other: {}. Use nf.compare, or their AIC, for models that are not nested."
)


def test_nested(small: Fitted, big: Fitted, source: Source | None, test: str | None) -> TestResult:
    """Return the test of the smaller fit. `source` is the bigger one's data.

    It is needed only where the terms' names do not show the nesting.
    """
    _require_same_rows(small, big)
    restrictions = big.solution.parameter_count - small.solution.parameter_count
    if not restrictions:
        raise NoisefitError(_NOT_NESTED.format("they have the same number of parameters"))
    boundaries = _require_nested_noise(small, big) + _require_nested_random_terms(small, big)
    _require_nested_series(small, big)
    _require_nested_absorbed(small, big)
    same_offsets = set(small.model.offsets) == set(big.model.offsets)
    absorbed = {"Intercept", *big.aliased} if big.model.spec.mean.absorbed else set()
    by_name = same_offsets and set(small.terms) <= set(big.terms) | absorbed
    span = None if by_name else _embedding(small, big, source)
    terms_only = restrictions == big.solution.location_count - small.solution.location_count
    family, kind = big.solution.family, big.covariance.kind
    trusts_noise = big.covariance.trusts_model or (
        kind == "HC0" and family.pinball is not None and family.target_quantile is None
    )

    if test == "wald" or (test is None and not trusts_noise):
        if not terms_only or _absorbed(small) != _absorbed(big):
            raise NoisefitError(
                f"A Wald test, as under cov={quoted(str(big.covariance))}, compares only terms of the "
                "location. Pass test='lr' to compare noises or group effects by their likelihoods."
            )
        return _wald_test_of_terms(small, big, span)
    least_squares = small.solution.root_sums_of_squares and big.solution.root_sums_of_squares
    if test is None and terms_only and least_squares:
        return _f_test(small.solution, big.solution, restrictions)
    return _likelihood_ratio_test(small, big, restrictions, boundaries)


def _wald_test_of_terms(small: Fitted, big: Fitted, span: Floats | None) -> TestResult:
    """Return the test of what the smaller fit lacks. `span` is its `_embedding`, where names do not tell."""
    if span is None:
        kept = set(small.terms)
        extra = [at for at, term in enumerate(big.terms) if term not in kept]
        return test_equations(big.solution, np.eye(len(big.terms) + 1)[extra])
    directions = np.linalg.qr(span[:, :-1], mode="complete").Q[:, len(small.terms) :].T
    return test_directions(
        big.solution, directions, directions @ (big.solution.location.working - span[:, -1])
    )


def _f_test(small: Solution, big: Solution, restrictions: int) -> TestResult:
    """Return the test of two least-squares fits by their residual sums of squares."""
    assert small.root_sums_of_squares and big.root_sums_of_squares
    more, less = small.root_sums_of_squares.residual, big.root_sums_of_squares.residual
    with np.errstate(all="ignore"):
        spread = np.float64(big.location.unit)
        return wald_test(max((more - less) / spread * ((more + less) / spread), 0.0), restrictions, big.df)


def _likelihood_ratio_test(small: Fitted, big: Fitted, restrictions: int, boundaries: int) -> TestResult:
    """Return the test. Of the `restrictions`, `boundaries` hold a parameter at the edge of its range."""
    gain = big.solution.loglik - small.solution.loglik
    # A scale that follows the mean does not pull the coefficients, so its fit can fall a little short.
    if gain < -_LOWER_LOGLIK * big.tally.nobs and not big.model.layout.mean_scale:
        raise FitError("The bigger fit has the lower likelihood, so they cannot be fits to the same rows.")
    if gain < _SAME_LOGLIK * big.tally.nobs:
        gain = 0.0
    result = chi_squared_test(2 * gain, restrictions, "likelihood ratio")
    if boundaries and result.statistic:
        # Half of the time the estimate lies at its limit and spends no freedom (Self and Liang, 1987). With
        # several parameters at their limits, this p-value is an upper bound (Kodde and Palm, 1986).
        fewer = chi_squared_test(result.statistic, restrictions - 1).p_value if restrictions > 1 else 0.0
        return TestResult(result.name, result.statistic, restrictions, (result.p_value + fewer) / 2)
    return result


def _require_same_rows(small: Fitted, big: Fitted) -> None:
    one, other = small.model, big.model
    if one.response != other.response:
        raise NoisefitError(
            f"The fits have different responses, {quoted(one.response.text)} and "
            f"{quoted(other.response.text)}. Use nf.compare for those."
        )
    for option in "weights", "counts", "censor", "trials", "event", "support":
        if getattr(one.spec, option) != getattr(other.spec, option):
            raise NoisefitError(
                f"The fits differ in their {option}, so their likelihoods cannot be compared."
            )
    comparable = one.layout.has_intercept == other.layout.has_intercept and one.offsets == other.offsets
    same_total = math.isclose(small.fingerprint.total, big.fingerprint.total, rel_tol=1e-7)
    if small.tally.nobs != big.tally.nobs or (comparable and not same_total):
        raise NoisefitError(
            f"The fits do not use the same rows ({small.tally.nobs:,} and {big.tally.nobs:,}). "
            "Fit both to the same data, less the rows that miss a value in either."
        )


def _require_nested_noise(small: Fitted, big: Fitted) -> int:
    """Return how many of the restrictions hold a parameter of the noise at the edge of its range."""
    inner, outer = small.solution, big.solution
    known = big.model.layout.known_scale
    scale_terms = set(small.scale_terms or ["Intercept"]) <= set(big.scale_terms or ["Intercept"])
    if big.model.layout.mean_scale or small.model.layout.mean_scale:
        scale_terms = inner.scale.constant is not None or small.model.spec.scale == big.model.spec.scale
    vanished = (
        isinstance(outer.scale, MeanScale) and outer.scale.may_vanish and inner.scale.constant is not None
    )
    if not scale_terms or known not in (None, small.model.layout.known_scale):
        raise NoisefitError(_NOT_NESTED.format("the scale of the one is not a special case of the other's"))
    family = outer.stated_family.matching(inner.family)
    if family is None or not set(inner.free_shape) <= set(outer.free_shape):
        raise NoisefitError(
            _NOT_NESTED.format(f"{inner.family} noise is not a special case of {outer.stated_family}")
        )
    restricted = set(outer.free_shape) - set(inner.free_shape)
    held = [shape for shape in family.parameters if shape.name in restricted]
    return vanished + sum(shape.coordinate(family.stated(shape.name)) <= shape.floor for shape in held)


def _require_nested_random_terms(small: Fitted, big: Fitted) -> int:
    """Return how many variances the smaller fit holds at 0."""
    inner, outer = (
        [
            (set(term.grouping), set(coding.names))
            for term, coding in zip(fit.model.spec.mean.random, fit.model.random, strict=True)
        ]
        for fit in (small, big)
    )
    for grouping, effects in inner:
        if not any(grouping == other and effects <= more for other, more in outer):
            cause = f"no term of the bigger one has {listed(sorted(effects))} by {listed(sorted(grouping))}"
            raise NoisefitError(_NOT_NESTED.format(cause))
    return sum(len(effects) for _, effects in outer) - sum(len(effects) for _, effects in inner)


def _require_nested_series(small: Fitted, big: Fitted) -> None:
    inner, outer = small.model.spec, big.model.spec
    same_series = (inner.order, inner.group) == (outer.order, outer.group)
    if inner.correlation and not (same_series and inner.correlation <= outer.correlation):
        raise NoisefitError(_NOT_NESTED.format("the bigger one lacks the other's autoregression"))


def _absorbed(fit: Fitted) -> set[frozenset[str]]:
    return {frozenset(grouping) for grouping in fit.model.spec.mean.absorbed}


def _require_nested_absorbed(small: Fitted, big: Fitted) -> None:
    """Raise unless the bigger fit absorbs the same groups or finer ones, or has them as a factor."""
    dummies = [
        frozenset(variable.columns())
        for variable in big.model.factors
        if (variable,) in big.model.spec.mean.terms and _is_whole_column(variable)
    ]
    for grouping in _absorbed(small):
        if not any(grouping <= finer for finer in (*_absorbed(big), *dummies)):
            cause = f"the bigger one has no effects of {listed(sorted(grouping))}"
            raise NoisefitError(_NOT_NESTED.format(cause))


def _is_whole_column(factor: Node) -> bool:
    """Return whether a factor has a level for each value of one column."""
    return factor.kind == "name" or (is_call(factor, *FACTOR_CALLS) and factor.parts[0].kind == "name")


def _embedding(small: Fitted, big: Fitted, source: Source | None) -> Floats:
    """Return the smaller model's working columns, and last its origin, as the bigger one's coefficients."""
    strangers = listed(term for term in small.terms if term not in big.terms) or "its offset"
    if _absorbed(big):
        raise NoisefitError(
            f"The bigger fit lacks {strangers}. With absorbed effects, it must have the smaller one's terms "
            "by name."
        )
    if source is None:
        raise NoisefitError(
            f"The bigger fit lacks {strangers}, and without its data it cannot be told whether it contains "
            "the smaller one all the same. Pass data=."
        )
    dataset = Dataset.for_model(big.model, source, optional=small.model.roles)
    encoders = [
        Encoder(fit.model, dataset.screen, dataset.needs, dataset.compiles(big.model)) for fit in (small, big)
    ]
    inner, outer = small.solution.basis, big.solution.basis
    spread = big.fingerprint.total or 1.0

    def summarise(chunk: Chunk) -> tuple[Any, ...]:
        few, many = (encoder.encode(chunk)[0] for encoder in encoders)
        offsets = [np.zeros(each.size) if each.offset is None else each.offset for each in (few, many)]
        origin = (offsets[0] - offsets[1] + (inner.y_shift - outer.y_shift)) / spread
        columns, x = inner.apply(few.x).with_column(origin), outer.apply(many.x)
        return x.gram(), x.cross(columns), columns.gram().diagonal()

    gram, cross, squares = dataset.rows.fold(summarise, add, 1 << 14)
    span = np.linalg.solve(gram, cross).astype(float)
    if not (squares - np.einsum("ij,ij->j", span, cross) <= _OUTSIDE * squares).all():
        raise NoisefitError(_NOT_NESTED.format(f"the bigger one cannot make up {strangers}"))
    span[:, -1] *= spread
    return span
