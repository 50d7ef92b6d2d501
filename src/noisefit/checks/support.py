"""Can the noise produce such a response, and would it produce values that cannot occur?"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from noisefit.checks.advice import (
    NO_ADVICE,
    NO_SHAPE,
    Advice,
    Change,
    advise,
    change,
    logged_response,
    rewritten,
    smooth_noise,
)
from noisefit.checks.algebra import inverted
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.inflation import Allowance
from noisefit.checks.residuals import ResidualRows, response_of
from noisefit.checks.ties import HEAP
from noisefit.checks.verdict import Case, Judgement, sidak_adjust, verdict_of
from noisefit.checks.wording import percent
from noisefit.design.blocks import ABOVE, EXACT, Block
from noisefit.design.support import Support
from noisefit.numerics import Floats

MATERIAL = 0.025  # of the probability; with more beyond a limit, a typical 95% interval crosses it
_ROWS = 4096  # are enough to average a probability over
_WORSE_MEAN = 1.05  # times the error of the additive fit, from which a log link is not advised


class Limit(NamedTuple):
    """A value that no response passes."""

    value: float
    side: int  # -1 for a lower limit, 1 for an upper one
    heaped: bool = False


@dataclass(frozen=True)
class ResponseSupport(Judgement):
    """The effect is the probability of impossible values under the fit, or the share of rows at a code."""

    fault: Literal["none", "two values", "code", "limit"] = "none"
    limit: Limit | None = None
    multiplicative: bool = False  # a log link would follow the mean as well as the present one

    @property
    def distorts_others(self) -> bool:
        return self.multiplicative or self.concerns_ties

    @property
    def concerns_ties(self) -> bool:
        return self.fault in ("two values", "code") or (self.limit is not None and self.limit.heaped)

    def describe(self, case: Case) -> tuple[str, Advice]:
        noise, response, heap = case.fitted.solution.family, case.response, case.response.heap
        if self.verdict == "ok":
            return f"No sign that {noise} noise gives values which the response cannot take.", NO_ADVICE
        if self.fault == "two values":
            message = f"The response takes only the values {response.smallest:g} and {response.largest:g}"
            return f"{message}, and {noise} noise gives any number.", few_values_advice(case)
        if self.fault == "code":
            assert heap is not None
            message = f"{percent(heap.share)} of rows lie at exactly {heap.value:.10g}, far from all others."
            if case.fitted.model.response.kind != "name":
                return message, advise("If they hold a code for a missing value, declare it as missing.")
            missing = change(missing=[_as_typed(heap.value)])
            return message, advise("If that is a code for a missing value, read the data with ", missing, ".")
        assert self.limit is not None
        value, side, heaped = self.limit
        beyond = "below" if side < 0 else "above"
        message = (
            f"No response lies {beyond} {value:.10g}, but the fit puts {percent(self.effect)} of its "
            "probability there."
        )
        if heaped and heap is not None:
            message += f" {percent(heap.share)} of rows lie at exactly {value:.10g}."
        return self._unless_harmless(message, self._advice(case, self.limit))

    def _advice(self, case: Case, limit: Limit) -> Advice:
        response, spec = case.response, case.fitted.model.spec
        if response.distinct == 2 or response.rating_like:
            return few_values_advice(case)
        if spec.dependent:
            if limit.heaped or not response.positive or limit.side > 0:
                return advise(
                    "Only Gaussian noise can be dependent: try another noise with clustered errors."
                )
            return advise("Try ", logged_response(spec), " as the response.")
        counts = response.counts_like and limit.side < 0 and not (spec.censored or spec.weights or spec.scale)
        if limit.heaped and not (counts and limit.value <= 1):
            (lower, upper), bound = spec.censor or (None, None), _as_typed(limit.value)
            bounds = (lower, bound) if limit.side > 0 else (bound, upper)
            smooth = smooth_noise(case.fitted.solution.family)
            censored = change(censor=bounds, **smooth)
            return advise(f"If {limit.value:.10g} is a limit of what can be recorded, try ", censored, ".")
        if limit.side > 0:
            return advise("If the response is a share of some trials, fit the successes with binomial noise.")
        if not (counts or response.positive or spec.censored):
            root = f"sqrt({spec.response.text})"
            return advise(
                "Try ", Change({"formula": rewritten(spec, response=root)}, root), " as the response."
            )
        if case.rivals or not (counts or response.positive):
            return NO_SHAPE
        of_scale = None if self.distorts_others else case.remedy("constant_scale")
        if of_scale is not None and "formula" in of_scale.options(spec):  # That is the model in logs.
            return of_scale
        if not self.multiplicative:
            return advise(
                "Try ", change(noise="auto"), ", which weighs noises that stay above 0 against this one."
            )
        noise = "negative_binomial" if counts else "weibull" if spec.event else "gamma"
        options = {"noise": noise, "scale": None} if spec.scale and not spec.log_scale else {"noise": noise}
        return advise("Try ", Change(options), ", whose coefficients multiply the mean.")


def few_values_advice(case: Case) -> Advice:
    """Return the advice for a response that is a class or a rating."""
    response, spec = case.response, case.fitted.model.spec
    if response.distinct != 2 or spec.censored:
        return advise(
            "No continuous noise suits so few values. If they are classes, use fit_classifier; for the "
            "coefficients alone, use least squares with ",
            Change({"cov": "HC3"}, remedy=False),
            ".",
        )
    if spec.dependent:
        return advise("Use binomial noise, with clustered errors in place of the dependence.")
    options = {"noise": "binomial", **{name: None for name in ("scale", "weights") if getattr(spec, name)}}
    if (response.smallest, response.largest) == (0, 1):
        return advise("Try ", Change(options), ".")
    success = f"I({spec.response.text} > {(response.smallest + response.largest) / 2:.10g})"
    formula = rewritten(spec, response=success)
    return advise("Try ", change(formula=formula, **options), ".")


def _as_typed(value: float) -> float:
    return int(value) if value.is_integer() else value


class SupportCheck(Assumption):
    """A limit is one that no row passes: 0, 1 for shares, or a value at which many rows tie."""

    name = "support"

    def __init__(self, context: CheckContext) -> None:
        self.solution = context.solution

    def summarise(self, rows: ResidualRows) -> tuple[float, float]:
        response = response_of(self.solution, rows.block)
        return float(response.min(initial=math.inf)), float(response.max(initial=-math.inf))

    def merge(self, left: tuple[float, float], right: tuple[float, float]) -> tuple[float, float]:
        return min(left[0], right[0]), max(left[1], right[1])

    def judge(self, context: CheckContext, summary: tuple[float, float], allowance: Allowance) -> Judgement:
        response, heap = context.response, context.response.heap
        if context.solution.family.support.continuous:
            if response.distinct == 2 and not context.design.layout.censored:
                return ResponseSupport("fail", 0.0, 1.0, "two values")
            if heap is not None and heap.detached:
                return ResponseSupport("fail", 0.0, heap.share, "code")
        limits = _limits(context, *summary)
        if not limits:
            return ResponseSupport("ok", 1.0, 0.0)
        block = _plain_rows(context)
        counts = block.counts_or_ones()
        found = []
        for limit in limits:
            beyond = _probabilities_beyond(context, block, limit)
            # This is the chance that no row passes the limit.
            log_chance = np.average(np.log1p(-np.minimum(beyond, 1 - 1e-9)), weights=counts) * context.nobs
            p_value = sidak_adjust(math.exp(log_chance / allowance.whole.level), len(limits))
            found.append((p_value, -float(np.average(beyond, weights=counts)), limit))
        p_value, share, limit = min(found)
        verdict = verdict_of(p_value, -share >= MATERIAL)
        multiplicative = verdict != "ok" and response.smallest >= 0 and _suits_log_link(context)
        return ResponseSupport(verdict, p_value, -share, "limit", limit, multiplicative)


def _limits(context: CheckContext, smallest: float, largest: float) -> list[Limit]:
    """Return the limits that all rows keep, and that the noise does not."""
    support, response, spec = context.solution.family.support, context.response, context.fitted.model.spec
    slack = 1e-9 * (largest - smallest)
    unit_range = smallest >= -slack and largest <= 1 + slack
    if not support.continuous:
        return [Limit(1.0, 1)] if support is Support.COUNT and unit_range else []
    kinds = context.sample.censored
    open_sides = [-1, 1]
    if kinds is not None and (kinds != EXACT).any():  # A censored row may lie beyond a limit.
        open_sides = [-1] if np.isin(kinds, (EXACT, ABOVE)).all() else []
    limits: dict[int, Limit] = {}
    if spec.response.kind == "name":
        if support is Support.REAL and smallest >= -slack:
            limits[-1] = Limit(0.0, -1)
        if unit_range:
            limits[1] = Limit(1.0, 1)
    heap = response.heap
    if heap is not None and heap.share >= HEAP and not (spec.event or spec.mean.interval):
        farthest = smallest if heap.side < 0 else largest
        if abs(farthest - heap.value) <= slack + 1e-9 * abs(heap.value):
            limits[heap.side] = Limit(heap.value, heap.side, heaped=True)
    return [limit for side, limit in limits.items() if side in open_sides]


def _plain_rows(context: CheckContext) -> Block:
    """Return some rows in working coordinates, as they were before any decorrelation."""
    if context.solution.dependence is not None:
        return context.solution.working(context.source).sample(_ROWS).block
    sample = context.sample
    return sample.take(np.arange(0, sample.size, sample.size // _ROWS + 1))


def _probabilities_beyond(context: CheckContext, block: Block, limit: Limit) -> Floats:
    solution, support = context.solution, context.solution.family.support
    bound = np.full(block.size, limit.value)
    if support.continuous:
        bound += limit.side * context.response.step / 2  # A value so near would be rounded to the limit.
        if support is Support.POSITIVE:
            bound = np.log(np.maximum(bound, 0.0))
        bound -= solution.basis.y_shift + (0.0 if block.offset is None else block.offset)
    if solution.dependence is not None:
        if not context.training:
            return np.zeros(block.size)  # The effects of these rows' groups need not be known.
        bound -= solution.dependence.fitted_shift(block)
    rows = solution.distribution(block)
    return np.exp(rows.log_cdf(bound) if limit.side < 0 else rows.log_sf(bound))


def _suits_log_link(context: CheckContext) -> bool:
    """Return whether a mean that is exponential in the terms comes about as near as the fitted one."""
    rows, solution = context.rows, context.solution
    if solution.dependence is not None or solution.family.support is not Support.REAL:
        return False
    response, x, counts = np.maximum(response_of(solution, rows.block), 0.0), rows.block.x, rows.counts
    response /= np.average(response, weights=counts)
    inverse, location = inverted(x.gram(counts)), np.zeros(x.size)
    # These are steps of the gamma fit, which serves for a response with zeros too.
    target = np.log(response + 0.1)
    for _ in range(6):
        location = x.times(inverse @ x.t_times(target * counts))
        target = location + np.minimum(response * np.exp(-location) - 1, 10.0)
    additive = x.times(inverse @ x.t_times(response * counts))
    errors = [np.square(response - mean) @ counts for mean in (np.exp(location), additive)]
    return bool(errors[0] < _WORSE_MEAN**2 * errors[1])
