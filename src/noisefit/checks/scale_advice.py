"""Which model of the scale to advise: each is tried on the sizes of some residuals, without a new fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from noisefit.checks.advice import Advice, Change, advise, change, clustered_by, rewritten, term_texts
from noisefit.checks.algebra import standard_units
from noisefit.checks.context import CheckContext
from noisefit.checks.verdict import Case
from noisefit.design.spec import MEAN_SCALES
from noisefit.design.support import Support
from noisefit.formula.syntax import Node
from noisefit.numerics import Floats

_ROWS = 2000
_SLOPES = np.linspace(-3.0, 3.0, 61)[:, None]  # of the log scale, per standard deviation of a variable
_FLOORS = np.geomspace(1e-3, 10.0, 25)[:, None]  # of a relative scale, over the typical fitted value
_LEAD = 1.0  # in log-likelihood, by which a formula must beat a scale that stays sound beyond the data
_MOST_TERMS = 3


def ranked_scales(context: CheckContext, variables: Sequence[Node | None], bends: bool) -> tuple[str, ...]:
    """Return values for `scale`, the best first, given the variables along which it changes most."""
    spec = context.fitted.model.spec
    if spec.dependent or not context.solution.family.support.continuous:
        return ()
    rows = context.rows
    chosen = np.flatnonzero(rows.usable)[:: rows.block.size // _ROWS + 1]
    sizes = (np.abs(rows.z - context.scores.median) * rows.scale / context.solution.location.unit)[chosen]
    if rows.block.weights is not None:
        sizes *= rows.block.weights[chosen] ** context.solution.family.weight_power
    counts = rows.counts[chosen]

    def gain(log_scales: Floats) -> float:
        """Return the best log-likelihood of these log scales, under a loss that no wild row can sway."""
        spreads = np.exp(-log_scales) @ (sizes * counts) / counts.sum()
        return float(np.max(-counts.sum() * np.log(spreads) - log_scales @ counts))

    def term(node: Node) -> tuple[float, str]:
        if node not in context.variables:
            return np.inf, node.text
        values = context.variables[node][chosen]
        forms = [(gain(_SLOPES * standard_units(values, counts)), node.text)]
        if context.variables[node].min() > 0:
            forms.append(
                (gain(_SLOPES * standard_units(np.log(values), counts)) - _LEAD, f"log({node.text})")
            )
        return max(forms)

    named = list(dict.fromkeys(node for node in variables if node is not None))
    stated = term_texts(spec.log_scale) if spec.log_scale else []
    candidates: list[tuple[float, str]] = []
    if named:
        score, text = term(named[0])
        if named[0] in context.variables and (bends or text in stated):
            stated = [each for each in stated if each != text]
            score, text = np.inf, f"ns({named[0].text}, 3)"
        if variables[0] is None:  # The fitted value explains more than any one variable.
            score = -np.inf
        others = [term(node)[1] for node in named[1:_MOST_TERMS]] if variables[0] is None else []
        candidates.append((score - _LEAD, f"~ {' + '.join(dict.fromkeys([*stated, text, *others]))}"))
    if spec.scale is None and None in variables:
        candidates += [(gain(logs), name) for name, logs in _mean_scales(context, chosen)]
    ranked = [scale for _, scale in sorted(candidates, reverse=True)]
    # Of the two scales that follow the mean, only the better is worth naming.
    return tuple(
        scale
        for at, scale in enumerate(ranked)
        if not (scale in MEAN_SCALES and set(ranked[:at]) & set(MEAN_SCALES))
    )


def _mean_scales(context: CheckContext, chosen: np.ndarray) -> Iterator[tuple[str, Floats]]:
    """Yield each scale that follows the mean, with the log scales of some rows over a grid of its shape."""
    if context.solution.family.support is not Support.REAL:
        return
    fitted = context.rows.fitted + context.solution.basis.y_shift
    size = np.abs(fitted[chosen]) / np.abs(fitted).mean()
    # A power needs a mean that stays clear of 0, in new rows too.
    if np.abs(fitted).min() > np.ptp(fitted) / 20 and np.ptp(np.sign(fitted)) == 0:
        yield "power", _SLOPES * standard_units(np.log(size), context.rows.counts[chosen])
    yield "relative", np.log(np.hypot(_FLOORS, size))


def scale_advice(case: Case, scales: Sequence[str], growing: bool) -> Advice:
    """Return the advice for a scale that changes. `growing` says that it rises with its variable."""
    fitted, spec, family = case.fitted, case.fitted.model.spec, case.fitted.solution.family
    robust = change(cov="HC1")
    if spec.mean.grouping_columns:
        robust = clustered_by(spec.mean.grouping_columns[0])
    if case.fails("dispersion"):
        return case.judgements["dispersion"].describe(case)[1]
    if not scales:
        plain = family.support is Support.REAL and spec.response.kind == "name" and spec.censor is None
        if plain and growing and case.response.positive:
            logged = f"log({spec.response.text})"
            other = Change({"formula": rewritten(spec, response=logged)}, logged)
            return advise(
                "Try ", other, " as the response. For the standard errors alone, ", robust, " will do."
            )
        return advise("Try ", robust, ", whose errors allow for it. Prediction intervals stay off.")
    # The Laplace loss has a corner, and so takes no model of the scale.
    smooth = {"noise": "logistic"} if family.pinball is not None else {}
    advice = advise("Try ", change(scale=scales[0], **smooth))
    for scale in scales[1:]:
        advice = advice.followed_by(" or ", change(scale=scale))
    if fitted.covariance.trusts_model:
        return advice.followed_by(". For the standard errors alone, ", robust, " will do.")
    return advice.followed_by(".")
