"""Which model of the scale to advise. Each is tried on the sizes of some residuals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noisefit.checks.advice import (
    Advice,
    Change,
    advise,
    change,
    logged_response,
    rewritten,
    robust_errors,
    smooth_noise,
    term_texts,
)
from noisefit.checks.algebra import most_spline_columns, standard_units
from noisefit.checks.context import CheckContext
from noisefit.checks.groups import FactorLevels
from noisefit.checks.verdict import Case
from noisefit.design.blocks import OneBlock
from noisefit.design.support import Support
from noisefit.errors import NoisefitError
from noisefit.formula.syntax import Node
from noisefit.inference.standardised import standardised
from noisefit.model.families import GAUSSIAN
from noisefit.numerics import EPSILON, Floats, Ints
from noisefit.solvers.choose import maximise, starting_point
from noisefit.solvers.covariance.kinds import MODEL

_ROWS = 2000
_SLOPES = np.linspace(-3.0, 3.0, 31)[:, None]  # of the log scale, per standard deviation of a variable
_TURNS = (-0.75, 0.0, 0.75)  # where it may turn, in the same units
_FLOORS = np.geomspace(1e-3, 10.0, 25)[:, None]  # of a relative scale, over the typical fitted value
_LEAD = 1.0  # in log-likelihood, by which a model must beat one that is plainer or sounder beyond the data
_LONG_TAIL = 4.0  # standard deviations; the exponential of a variable that reaches further runs wild
_CLEAR_OF_ZERO = 0.05  # of the range of the fitted values, for a power of them to hold in new rows too
_WORSE_MEAN = 1.3  # times the present error, which a new scale may cost the mean by weighing rows anew
_MOST_TERMS = 3


class _Sizes(NamedTuple):
    """The sizes of some residuals of the sample, at weight 1."""

    rows: Ints
    sizes: Floats
    counts: Floats

    @classmethod
    def of(cls, context: CheckContext) -> _Sizes:
        rows, solution = context.rows, context.solution
        sizes = np.abs(rows.z - context.scores.median) * rows.scale / solution.location.unit
        if rows.block.weights is not None:
            sizes *= rows.block.weights**solution.family.weight_power
        chosen = np.flatnonzero(rows.usable)[:: rows.block.size // _ROWS + 1]
        return cls(chosen, sizes[chosen], rows.counts[chosen])

    def gain(self, log_scales: Floats) -> float:
        """Return the best log-likelihood among rows of log scales, under a loss that resists wild rows."""
        total = self.counts.sum()
        spreads = np.exp(-log_scales) @ (self.sizes * self.counts) / total
        return float(np.max(-total * np.log(spreads) - log_scales @ self.counts))


def scale_remedies(context: CheckContext, variables: Sequence[Node | None]) -> tuple[Change, ...]:
    """Return the remedies, the best first, given the variables along which the scale changes most."""
    spec, support = context.fitted.model.spec, context.solution.family.support
    if spec.dependent or not support.continuous:
        return ()
    sizes, candidates = _Sizes.of(context), []
    named = list(dict.fromkeys(node for node in variables if node is not None))
    if named:
        stated = term_texts(spec.log_scale) if spec.log_scale else []
        by_fitted = variables[0] is None  # The fitted value explains more than any one variable.
        terms = [
            max(_terms(context, sizes, node, stated)) for node in named[: _MOST_TERMS if by_fitted else 1]
        ]
        texts = [text for _, text in terms]
        # A spline holds the line, so it takes its place.
        kept = [old for old in stated if f"ns({old}, 3)" not in texts]
        candidates.append((terms[0][0] - _LEAD, f"~ {' + '.join(dict.fromkeys([*kept, *texts]))}"))
    if spec.scale is None and support is Support.REAL and None in variables:
        for merit, scale in sorted(_mean_scales(context, sizes), reverse=True):
            cost = _cost_to_mean(context, sizes.rows, scale)
            if cost is None:
                continue
            if cost > _WORSE_MEAN and context.response.positive and spec.response.kind == "name":
                return (_in_logs(context),)
            candidates.append((merit, scale))
            break
    smooth = smooth_noise(context.solution.family)
    return tuple(change(scale=scale, **smooth) for _, scale in sorted(candidates, reverse=True))


def _in_logs(context: CheckContext) -> Change:
    """Return the model in logs, for a line that suits the large rows or the small ones but not both."""
    spec = context.fitted.model.spec
    logs = {
        node: _logged(node, values)[0]
        for node, values in context.variables.items()
        if _has_long_tail(context, node)
    }
    return change(formula=rewritten(spec, logs, response=f"log({spec.response.text})"))


def _has_long_tail(context: CheckContext, node: Node) -> bool:
    """Return whether this is a bare column from 0 on, with a long right tail."""
    values = context.variables[node]
    reach = standard_units(values, context.rows.counts).max()
    return bool(node.kind == "name" and values.min() >= 0 and reach > _LONG_TAIL)


def _logged(node: Node, values: Floats) -> tuple[str, Floats]:
    if values.min() > 0:
        return f"log({node.text})", np.log(values)
    return f"log1p({node.text})", np.log1p(values)


def _terms(
    context: CheckContext, sizes: _Sizes, node: Node, stated: Sequence[str]
) -> Iterator[tuple[float, str]]:
    """Yield the forms in which a variable may enter a scale formula, each with its merit."""
    if node not in context.variables:
        model = context.fitted.model
        codes = FactorLevels(node, model.numberings[node.key]).codes(context.rows)[sizes.rows]
        means = (
            np.bincount(codes, sizes.sizes * sizes.counts)[codes] / np.bincount(codes, sizes.counts)[codes]
        )
        yield sizes.gain(np.log(np.maximum(means, means.max() * EPSILON))[None]), node.text
        return
    values = context.variables[node]
    forms = [(node.text, values, 0.0)]
    if _has_long_tail(context, node):
        forms = [(*_logged(node, values), 0.0)]
    elif node.kind == "name" and values.min() > 0:
        forms.append((*_logged(node, values), _LEAD))
    for text, column, cost in forms:
        standard = standard_units(column[sizes.rows], sizes.counts)
        yield -np.inf if text in stated else sizes.gain(_SLOPES * standard) - cost, text
        if most_spline_columns(column) >= 3 and np.abs(standard).max() <= _LONG_TAIL:
            bent = max(sizes.gain(_SLOPES * np.abs(standard - turn)) for turn in _TURNS)
            yield bent - cost - 4 * _LEAD, f"ns({text}, 3)"


def _mean_scales(context: CheckContext, sizes: _Sizes) -> Iterator[tuple[float, str]]:
    """Yield the scales that follow the mean, each with its merit."""
    fitted = context.rows.fitted + context.solution.basis.y_shift
    relative = np.abs(fitted[sizes.rows]) / np.abs(fitted).mean()
    if np.abs(fitted).min() > _CLEAR_OF_ZERO * np.ptp(fitted) and np.ptp(np.sign(fitted)) == 0:
        yield sizes.gain(_SLOPES * standard_units(np.log(relative), sizes.counts)), "power"
    # Where the mean runs well through 0, a relative scale may have no regular fit, so it comes last.
    crosses = min(-fitted.min(), fitted.max()) > _CLEAR_OF_ZERO * np.ptp(fitted)
    yield -np.inf if crosses else sizes.gain(np.log(np.hypot(_FLOORS, relative))), "relative"


def _cost_to_mean(context: CheckContext, rows: Ints, scale: str) -> float | None:
    """Return the error of a trial fit with that scale over the present error, or None if it fails."""
    solution, block = context.solution, context.rows.block.take(rows)
    layout = replace(context.design.layout, names=tuple(solution.location.names), mean_scale=scale)
    design = OneBlock(replace(block, y=block.y + solution.basis.y_shift), layout)
    family = GAUSSIAN if solution.family.pinball else solution.family
    try:
        other = maximise(design, family, MODEL, starting_point(design))
    except NoisefitError:
        return None
    errors = []
    for fit, own in (other, other.working(design).first(block.size)), (solution, block):
        _, scales, z = standardised(fit, own)
        errors.append(np.std(z * scales / solution.location.unit))
    return float(errors[0] / errors[1])


def scale_advice(case: Case, remedies: Sequence[Change], growing: bool, by_level: bool) -> Advice:
    """Return the advice for a scale that changes. It may be `growing` with a number, or differ `by_level`."""
    fitted, spec, family = case.fitted, case.fitted.model.spec, case.fitted.solution.family
    robust = robust_errors(spec)
    if robust is None:
        return advise("Try a transformed response, or weights.")
    # A response that needs another family gets its spread from that.
    causes = ["dispersion", "support"] if case.judgements["support"].distorts_others else ["dispersion"]
    if remedy := case.remedy(*causes):
        return remedy
    if not remedies:
        plain = family.support is Support.REAL and spec.response.kind == "name" and spec.censor is None
        if plain and growing and case.response.positive:
            other = logged_response(spec)
            return advise(
                "Try ", other, " as the response. For the standard errors alone, ", robust, " will do."
            )
        return advise("Try ", robust, ", whose errors allow for it. Prediction intervals stay off.")
    if family.support is Support.POSITIVE and not by_level and fitted.covariance.trusts_model:
        # The log scale of a log is twice an exponent, so a slope in it can run wild beyond the data.
        modelled = remedies[0]
        return advise(
            "Try ",
            robust,
            ", whose errors allow for it. Within the data's range, ",
            modelled,
            " describes it.",
        )
    advice = advise("Try ", remedies[0])
    for other in remedies[1:]:
        advice = advice.followed_by(" or ", other)
    if fitted.covariance.trusts_model:
        return advice.followed_by(". For standard errors alone: ", robust, ".")
    return advice.followed_by(".")
