"""The fit without a few rows: do they hide by pulling it to themselves, and what do they alone cause?"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from noisefit.checks.context import CheckContext
from noisefit.checks.outliers import FEW, FULL, Outliers, is_material
from noisefit.checks.residuals import ResidualRows
from noisefit.checks.support import ResponseSupport
from noisefit.checks.verdict import CLEAR, FEWEST, SUGGESTIVE, Judgement, sidak_adjust, verdict_of
from noisefit.design.blocks import Block, Design, OneBlock
from noisefit.errors import NoisefitError
from noisefit.inference.fitted import Fitted
from noisefit.inference.standardised import standardised
from noisefit.numerics import Floats
from noisefit.solvers.choose import is_least_squares, maximise, starting_point
from noisefit.solvers.covariance.kinds import settle_covariance
from noisefit.solvers.solution import Solution

GROSS = 12.0  # standard deviations of the other rows' noise
_APART = 4.0  # times as far as the next row; a curve or a changing scale leaves no such gap
_SHARE = 0.1  # of the rows: more are not a few
_DISTORTED = ("linearity", "constant_scale", "shape", "coverage", "dispersion", "support")


class Deletion(NamedTuple):
    rest: CheckContext  # of the fit to the other rows
    rows: ResidualRows  # those left out, as new rows of that fit

    @classmethod
    def of(cls, context: CheckContext, positions: Collection[int]) -> Deletion | None:
        """Return the fit without these rows, or None if the others cannot be fitted in the same way."""
        if context.solution.dependence is not None:
            return None
        fitted, wanted = context.fitted, np.array(list(positions))
        pieces = context.source.fold(
            lambda block: [block.take(np.flatnonzero(np.isin(block.positions(), wanted)))], list.__iadd__
        )
        block = Block.stack(pieces)
        design = context.source.without(block)
        left_out = context.nobs - design.tally.nobs
        if left_out > min(_SHARE * context.nobs, fitted.df_resid - FEWEST):
            return None
        noise = fitted.solution.stated_family
        covariance = settle_covariance(None, noise, is_least_squares(noise, design.layout))
        try:
            solution = maximise(design, noise, covariance, starting_point(design))
        except NoisefitError:
            return None
        if solution.passes_through_every_row or solution.parameter_count != fitted.solution.parameter_count:
            return None
        rest = CheckContext.over(
            Fitted(fitted.model, solution, fitted.covariance, design.tally, fitted.fingerprint), design, True
        )
        residuals = replace(replace(rest, training=False).residuals, copies=1)
        return cls(rest, residuals(_working(block, design, solution)))

    def redone(self, context: CheckContext, positions: Collection[int]) -> Deletion | None:
        same = set(positions) == set(self.rows.block.positions().tolist())
        return self if same else Deletion.of(context, positions)

    def far(self, nobs: int) -> dict[int, float]:
        """Return the p-values of the rows that are too far out among so many, the farthest first."""
        sizes = self.rows.sizes if self.rows.least_size is None else self.rows.least_size
        ranked = sorted(zip(-sizes, self.rows.block.positions().tolist(), strict=True))
        p_values = {at: sidak_adjust(2 * float(ndtr(size)), nobs) for size, at in ranked}
        return {at: p_value for at, p_value in p_values.items() if p_value < CLEAR}

    def distance(self) -> float:
        """Return how far the farthest row lies, in standard deviations of the noise and of its prediction."""
        scores, rows = self.rest.scores, self.rows
        return float(np.max(np.abs(rows.z - scores.median) / np.sqrt(1 + rows.leverage)) / scores.width())


def reconsider(
    context: CheckContext,
    found: Mapping[str, Judgement],
    judge: Callable[[CheckContext], Mapping[str, Judgement]],
) -> Judgement:
    """Return the outliers among training rows, with what only a fit without them can show."""
    outliers = found["outliers"]
    if not isinstance(outliers, Outliers):
        return outliers
    outliers, deletion = _unmasked(context, outliers)
    failed = [name for name in _DISTORTED if name in found and found[name].verdict == "fail"]
    support = found["support"]
    if isinstance(support, ResponseSupport) and support.verdict == "fail" and support.concerns_ties:
        return outliers  # Rows at a code or a limit are that finding's concern.
    suspect = outliers.verdict == "fail" or (outliers.verdict == "minor" and outliers.distance >= GROSS)
    if not (failed and suspect) or outliers.count > FEW:
        return outliers
    deletion = deletion or Deletion.of(context, outliers.positions)
    if deletion is None:
        return outliers
    without = judge(deletion.rest)
    others = without["outliers"]
    if not isinstance(others, Outliers):
        return outliers
    gross = deletion.distance() >= max(GROSS, _APART * others.distance)
    if gross:
        caused = [name for name in failed if without[name].verdict != "fail"]
    else:
        # Such rows may just be the tail of another noise, or the best evidence of a real fault.
        caused = [name for name in failed if name != "shape" and without[name].p_value >= SUGGESTIVE]
    verdict = "fail" if caused else outliers.verdict
    sound = all(without[name].verdict != "fail" for name in ("shape", "support"))
    return replace(
        outliers, verdict=verdict, dominant=gross or (bool(caused) and sound), caused=tuple(caused)
    )


def _unmasked(context: CheckContext, outliers: Outliers) -> tuple[Outliers, Deletion | None]:
    """Return the outliers after a fit without all rows of high leverage, which can vouch for each other."""
    levers = [at for _, at in outliers.levers]
    deletion = Deletion.of(context, levers) if levers else None
    partial = [at for leverage, at in outliers.levers if -leverage < FULL]
    if deletion is None and 0 < len(partial) < len(levers):
        deletion = Deletion.of(context, partial)
    if deletion is None:
        return outliers, None
    hidden = deletion.far(context.nobs)
    if set(hidden) <= set(outliers.positions) and (outliers.verdict == "fail" or not hidden):
        return outliers, None
    # A fit that was pulled away makes sound rows look far, so the known outliers are judged again.
    far = hidden
    if wider := deletion.redone(context, {*hidden, *outliers.positions}):
        far = wider.far(context.nobs) or hidden
        deletion = wider.redone(context, far) or wider
    shift, widening = _moves(context, deletion.rest)
    p_value = min(outliers.p_value, *far.values())
    count = int(deletion.rows.counts[np.isin(deletion.rows.block.positions(), list(far))].sum())
    unseen = max(outliers.count - FEW, 0) if len(outliers.positions) == FEW else 0
    return replace(
        outliers,
        verdict=verdict_of(p_value, outliers.verdict == "fail" or is_material(shift, widening)),
        p_value=p_value,
        effect=shift,
        count=count + unseen,
        positions=tuple(far),
        widening=widening,
        distance=deletion.distance(),
    ), deletion


def _moves(context: CheckContext, rest: CheckContext) -> tuple[float, float]:
    """Return the coefficients' move in standard errors and the widening, against the fit to the rest."""
    sample = rest.source.sample(rest.sample.size).block
    block, other = (_working(sample, rest.source, each.solution) for each in (context, rest))
    counts: Floats = block.counts_or_ones()
    own, others = standardised(context.solution, block), standardised(rest.solution, other)
    widths = own.scale * context.scores.width(), others.scale * rest.scores.width()
    gaps = (own.location - others.location) + (context.solution.basis.y_shift - rest.solution.basis.y_shift)
    gaps += context.scores.median * own.scale - rest.scores.median * others.scale
    shift = math.sqrt(np.square(gaps / widths[1]) @ counts * rest.nobs / counts.sum())
    if not context.solution.family.support.continuous:  # A count has no scale to widen.
        return shift, 0.0
    return shift, math.expm1(np.mean(np.log(widths[0] / widths[1])))


def _working(block: Block, design: Design, solution: Solution) -> Block:
    return solution.working(OneBlock(block, design.layout)).first(block.size)
