"""How much do the other terms inflate each term's variance? No assumption is at stake, so it never fails."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from noisefit.checks.context import CheckContext
from noisefit.checks.verdict import Judgement, Skipped
from noisefit.design.basis import Basis
from noisefit.formula.terms import term_label
from noisefit.numerics import Floats
from noisefit.numerics.symmetric import about_means

NOTABLE = 10.0
_WIDEST = 200  # columns of a term; the levels of a larger factor are seldom read one by one


@dataclass(frozen=True)
class Collinearity(Judgement):
    """The effect is the largest variance inflation factor."""

    term: str
    aliased: tuple[str, ...]


def centred_moments(gram: Floats, inverse: Floats, basis: Basis) -> tuple[Floats, Floats]:
    """A working Gram matrix about the means, and its inverse, by kept column. Any intercept is column 0."""
    if basis.rotation is not None:
        undo = np.linalg.inv(basis.rotation)
        gram, inverse = undo.T @ gram @ undo, basis.rotation @ inverse @ basis.rotation.T
    return (gram if basis.origin is None else about_means(gram)), inverse


def judge(context: CheckContext) -> Judgement:
    """A term of several columns gets Fox and Monette's (1992) factor, per column, which no coding changes."""
    if not context.training:
        return Skipped.because("other rows")
    basis, aliased = context.solution.basis, context.fitted.aliased
    gram, inverse = centred_moments(context.gram, context.inverse, basis)
    factors = {}
    for term, span in context.fitted.model.mean.spans.items():
        first, end = np.searchsorted(basis.keep, [span.start, span.stop])
        if 0 < end - first <= _WIDEST:
            logs = sum(np.linalg.slogdet(matrix[first:end, first:end])[1] for matrix in (gram, inverse))
            factors[term_label(term)] = max(math.exp(logs / (end - first)), 1.0)
    if not aliased and (len(context.fitted.model.mean.spans) < 2 or not factors):
        return Skipped.because("one term")
    worst = max(factors, key=lambda name: round(math.log(factors[name]), 6), default="")
    effect = factors.get(worst, 1.0)
    return Collinearity("minor" if aliased or effect >= NOTABLE else "ok", math.nan, effect, worst, aliased)
