"""How much do the other terms inflate each term's variance? No assumption is at stake, so it never fails."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from noisefit.checks.advice import NO_ADVICE, Advice, advise
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.inflation import Allowance
from noisefit.checks.verdict import OTHER_ROWS, Case, Judgement, Skipped
from noisefit.design.basis import Basis
from noisefit.errors import listed
from noisefit.formula.terms import term_label
from noisefit.numerics import Floats
from noisefit.numerics.symmetric import about_means

NOTABLE = 10.0  # the customary limit, at which a standard error is over three times as large
_WIDEST = 200  # columns of a term; the levels of a larger factor are seldom read one by one
_ONE_TERM = Skipped.because("There are no terms to compare.")


@dataclass(frozen=True)
class Collinearity(Judgement):
    """The effect is the largest variance inflation factor."""

    term: str
    aliased: tuple[str, ...]

    def describe(self, case: Case) -> tuple[str, Advice]:
        if self.verdict == "ok":
            return f"The largest variance inflation factor is {self.effect:.3g}, for {self.term}.", NO_ADVICE
        if self.aliased:
            return f"Earlier terms determine {listed(self.aliased)}.", advise("Take the aliased terms out.")
        return (
            f"Other terms nearly determine {self.term}, which makes its standard error "
            f"{math.sqrt(self.effect):,.1f} times as large. Predictions are not harmed.",
            advise(
                "To read single coefficients, centre the variables of powers and products, or drop a term."
            ),
        )


def centred_moments(gram: Floats, inverse: Floats, basis: Basis) -> tuple[Floats, Floats]:
    """Return a working Gram matrix about the means, and its inverse, by kept column."""
    if basis.rotation is not None:
        undo = np.linalg.inv(basis.rotation)
        gram, inverse = undo.T @ gram @ undo, basis.rotation @ inverse @ basis.rotation.T
    return (gram if basis.origin is None else about_means(gram)), inverse


class CollinearityCheck(Assumption):
    """A term of several columns gets Fox and Monette's (1992) factor, per column, which no coding changes."""

    name = "collinearity"

    @classmethod
    def obstacle(cls, context: CheckContext) -> Skipped | None:
        return None if context.training else OTHER_ROWS

    def judge(self, context: CheckContext, summary: object, allowance: Allowance) -> Judgement:
        basis, aliased = context.solution.basis, context.fitted.aliased
        gram, inverse = centred_moments(context.gram, context.inverse, basis)
        factors = {}
        for term, span in context.fitted.model.mean.spans.items():
            first, end = np.searchsorted(basis.keep, [span.start, span.stop])
            if 0 < end - first <= _WIDEST:
                logs = sum(np.linalg.slogdet(matrix[first:end, first:end])[1] for matrix in (gram, inverse))
                factors[term_label(term)] = max(math.exp(logs / (end - first)), 1.0)
        if not aliased and (len(context.fitted.model.mean.spans) < 2 or not factors):
            return _ONE_TERM
        worst = max(factors, key=lambda name: round(math.log(factors[name]), 6), default="")
        effect = factors.get(worst, 1.0)
        return Collinearity(
            "minor" if aliased or effect >= NOTABLE else "ok", math.nan, effect, worst, aliased
        )
