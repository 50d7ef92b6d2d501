"""Do the residuals curve along a variable or the fitted value? The second is Ramsey's RESET."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from noisefit.checks.advice import NO_ADVICE, Advice, Change, advise, logged_response, rewritten, term_texts
from noisefit.checks.algebra import (
    ROWS_PER_COLUMN,
    Addition,
    additions,
    centred_ranks,
    most_spline_columns,
    standard_units,
)
from noisefit.checks.context import CheckContext, date_columns
from noisefit.checks.contract import Assumption
from noisefit.checks.inflation import Allowance
from noisefit.checks.residuals import FITTED
from noisefit.checks.verdict import (
    CLEAR,
    NO_VARIABLE,
    Case,
    Judgement,
    Skipped,
    claim,
    sidak_adjust,
    verdict_of,
)
from noisefit.checks.wording import variable_name
from noisefit.design.support import Support
from noisefit.formula.functions import width_of
from noisefit.formula.syntax import Node
from noisefit.numerics import Floats

MATERIAL = 0.125  # standard deviations of the noise; where a parabola is worst it is off by over twice that
_SPLINE_COLUMNS = 4  # a natural spline needs so many to follow a cubic
_EVEN_SCALE = 0.15  # a p-value above which not even a mild change of scale is likely
_MOST_ADDED = 10  # columns, however strong the evidence
_TIED = Skipped.because("Too many rows lie exactly on the fitted quantile to judge.")


@dataclass(frozen=True)
class Linearity(Judgement):
    """The effect is the root mean square of the missed curve, in standard deviations of the noise."""

    variable: Node | None  # None for the fitted value
    convex: bool  # the residuals are high at both ends
    added_columns: int  # that a spline needs to follow the curve
    spline_columns: int  # the most that the variable's quantiles give distinct knots for

    def describe(self, case: Case) -> tuple[str, Advice]:
        if self.verdict == "ok":
            return "No sign of a missed curve.", NO_ADVICE
        message = (
            f"The residuals curve along {variable_name(self.variable)}: the fit is typically off by "
            f"{self.effect:.2f} standard deviations of the noise."
        )
        advice = self._along_fitted(case) if self.variable is None else self._along(self.variable, case)
        return self._unless_harmless(message, advice)

    def _along(self, variable: Node, case: Case) -> Advice:
        """Return advice for a natural spline, which stays straight beyond the data as others do not."""
        spec = case.fitted.model.spec
        curves = [node for node in spec.mean.variables if width_of(node) and node.parts[0] == variable]
        old = curves[0] if curves else variable
        wanted = (width_of(old) or 0) + self.added_columns
        new = f"ns({variable.text}, {min(wanted, self.spline_columns)})"
        if self.spline_columns <= (width_of(old) or 1):
            new = f"poly({variable.text}, {(width_of(old) or 1) + 1})"
        if old not in spec.mean.variables:
            return advise("Try ", Change({"formula": rewritten(spec, added=[new])}, f"adding {new}"), ".")
        return advise(
            "Try ", Change({"formula": rewritten(spec, {old: new})}, f"{new} in place of {old.text}"), "."
        )

    def _along_fitted(self, case: Case) -> Advice:
        fitted, spec = case.fitted, case.fitted.model.spec
        additive = fitted.solution.family.support is Support.REAL
        if case.judgements["support"].distorts_others and (remedy := case.remedy("support")):
            return remedy
        plain = additive and spec.response.kind == "name" and spec.censor is None and not spec.mean.offsets
        if plain and self.convex and case.response.positive:
            return advise("Try ", logged_response(spec), " as the response, or an interaction.")
        mains = [
            text for term, text in zip(spec.mean.terms, term_texts(spec.mean), strict=True) if len(term) == 1
        ]
        columns = fitted.solution.rank * (fitted.solution.rank + 1) / 2
        if len(mains) == len(spec.mean.terms) > 1 and columns * ROWS_PER_COLUMN <= fitted.tally.nobs:
            formula = rewritten(spec, added=map(":".join, combinations(mains, 2)))
            return advise(
                "Try ", Change({"formula": formula}, f"interactions, as in ({' + '.join(mains)})^2"), "."
            )
        return advise("Try an interaction, or a transformed response." if additive else "Try an interaction.")


class LinearityCheck(Assumption):
    name = "linearity"
    needs_distribution = False

    @classmethod
    def obstacle(cls, context: CheckContext) -> Skipped | None:
        return super().obstacle(context) or (_TIED if context.one_quantile and context.tied else None)

    def judge(self, context: CheckContext, summary: object, allowance: Allowance) -> Judgement:
        rows, solution = context.rows, context.solution
        block, decorrelated = rows.block, FITTED in rows.block.columns
        if decorrelated:
            fitted = np.asarray(block.columns[FITTED])
        else:  # An offset has no coefficient, so it is no part of the curve.
            fitted = rows.location if block.offset is None else block.x.times(solution.location.working)
        columns = context.variables_and(fitted)
        pairs = (_powers(column, decorrelated) for column in columns.values())
        found = additions(block.x, rows.deviation, pairs, rows.counts, solution.location.unit / rows.scale)
        tests = {
            node: _sharpened(context, added, column)
            for (node, column), added in zip(columns.items(), found, strict=True)
            if added.df
        }
        if not tests:
            return NO_VARIABLE
        p_values = {
            node: sidak_adjust(
                added.p_value(allowance.for_curve(added.curve, rows.deviation - added.curve)), len(tests)
            )
            for node, added in tests.items()
        }
        p_value = min(p_values.values())
        clear = [node for node in tests if p_values[node] < CLEAR or p_values[node] == p_value]
        variable = max(clear, key=lambda node: claim(tests[node].strength, node))
        effect = math.sqrt(max(tests[node].strength for node in clear) / rows.counts.sum())
        verdict, column = verdict_of(p_value, effect * context.sensitivity >= MATERIAL), columns[variable]
        convex = bool((tests[variable].curve * rows.counts) @ np.square(column) > 0)
        # Stronger evidence shows finer detail. But along time, the fewer the knots the sounder the forecast.
        added = int(np.clip(2 * tests[variable].strength ** 0.25, _SPLINE_COLUMNS, _MOST_ADDED))
        dated = variable is not None and not set(variable.columns()).isdisjoint(
            date_columns(context.fitted.model)
        )
        if dated or allowance.serial is not None or solution.dependence is not None:
            added = _SPLINE_COLUMNS
        most = 0 if verdict == "ok" else most_spline_columns(column)
        return Linearity(verdict, p_value, effect, variable, convex, added, most)


def _sharpened(context: CheckContext, added: Addition, column: Floats) -> Addition:
    """Return the test with a sharper guard against a changing scale, if the curve leaves no sign of one.

    The usual guard takes the curve itself for noise, and so misses a strong one along a long tail.
    """
    if added.jackknifed <= added.robust:
        return added
    rows = context.rows
    left = np.abs(rows.deviation - added.curve)
    sizes = centred_ranks(standard_units(left, rows.counts), rows.counts)
    rank = centred_ranks(column, rows.counts)
    (trend,) = additions(
        rows.block.x.ones_like(), sizes, [np.stack([rank, rank * rank])], rows.counts, robust=False
    )
    return added._replace(robust=added.jackknifed) if trend.df and trend.p_value(1.0) > _EVEN_SCALE else added


def _powers(column: Floats, decorrelated: bool) -> Floats:
    """Return the square and the cube, less the line where decorrelated terms no longer hold that."""
    square = column * column
    powers = np.stack([square, square * column])
    if decorrelated and column.any():
        powers -= powers.mean(axis=1, keepdims=True)
        powers -= np.outer(powers @ column / (column @ column), column)
        powers[np.abs(powers).max(axis=1) < 1e-6] = 0.0
    return powers
