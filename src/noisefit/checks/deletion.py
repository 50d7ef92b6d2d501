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
from noisefit.checks.residuals import Rows, standardised
from noisefit.checks.verdict import CLEAR, FEWEST, Judgement, among, verdict_of
from noisefit.design.blocks import Block, Design, OneBlock
from noisefit.errors import NoisefitError
from noisefit.inference.fitted import Fitted
from noisefit.numerics import Floats
from noisefit.solvers.choose import is_least_squares, maximise, starting_point
from noisefit.solvers.covariance.kinds import settle_covariance
from noisefit.solvers.solution import Solution

GROSS = 12.0  # standard deviations of the other rows' noise
_APART = 4.0  # times as far as the next row; a curve or a changing scale leaves no such gap
_NO_SIGN = 0.05  # a p-value
_SHARE = 0.1  # of the rows: more are not a few
_DISTORTED = ("linearity", "constant_scale", "shape", "coverage")


class Deletion(NamedTuple):
    rest: CheckContext  # of the fit to the other rows
    rows: Rows  # those left out, as new rows of that fit

    @classmethod
    def of(cls, context: CheckContext, positions: Collection[int]) -> Deletion | None:
        """None where the other rows cannot be fitted with the same terms."""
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
        """The p-values of the rows that are too far out among so many, by position, the farthest first."""
        ranked = sorted(zip(-np.abs(self.rows.score), self.rows.block.positions().tolist(), strict=True))
        return {at: p_value for size, at in ranked if (p_value := among(2 * float(ndtr(size)), nobs)) < CLEAR}

    def distance(self) -> float:
        """Of the farthest row, in standard deviations of the noise and the error of its prediction."""
        scores, rows = self.rest.scores, self.rows
        return float(np.max(np.abs(rows.z - scores.median) / np.sqrt(1 + rows.leverage)) / scores.width())


def reconsider(
    context: CheckContext,
    found: Mapping[str, Judgement],
    judge: Callable[[CheckContext], Mapping[str, Judgement]],
) -> Outliers:
    """The outliers among training rows, with what only a fit without them can show."""
    outliers = found["outliers"]
    assert isinstance(outliers, Outliers)
    outliers, deletion = _unmasked(context, outliers)
    failed = [name for name in _DISTORTED if found[name].verdict == "fail"]
    suspect = outliers.verdict == "fail" or (outliers.verdict == "minor" and outliers.distance >= GROSS)
    if not (failed and suspect) or outliers.count > FEW:
        return outliers
    deletion = deletion or Deletion.of(context, outliers.positions)
    if deletion is None:
        return outliers
    without = judge(deletion.rest)
    others = without["outliers"]
    assert isinstance(others, Outliers)
    gross = deletion.distance() >= max(GROSS, _APART * others.distance)
    if gross:
        caused = [name for name in failed if without[name].verdict != "fail"]
    else:
        # Such rows may just be the tail of another noise, or the best evidence of a real fault.
        caused = [name for name in failed if name != "shape" and without[name].p_value >= _NO_SIGN]
    verdict = "fail" if caused else outliers.verdict
    return replace(outliers, verdict=verdict, gross=gross, caused=tuple(caused))


def _unmasked(context: CheckContext, outliers: Outliers) -> tuple[Outliers, Deletion | None]:
    """Rows of high leverage are left out together, since each can vouch for another."""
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
    """Against the fit to the other rows: the coefficients' move in standard errors, and the widening."""
    sample = rest.source.sample(rest.sample.size).block
    block, other = (_working(sample, rest.source, each.solution) for each in (context, rest))
    counts: Floats = np.ones(block.size) if block.counts is None else block.counts
    (_, scale, z), (_, rest_scale, rest_z) = (
        standardised(context.solution, block),
        standardised(rest.solution, other),
    )
    widths = scale * context.scores.width(), rest_scale * rest.scores.width()
    gaps = ((z - context.scores.median) * scale - (rest_z - rest.scores.median) * rest_scale) / widths[1]
    shift = math.sqrt(np.square(gaps) @ counts * rest.nobs / counts.sum())
    return shift, math.expm1(np.mean(np.log(widths[0] / widths[1])))


def _working(block: Block, design: Design, solution: Solution) -> Block:
    return (
        OneBlock(block, design.layout)
        .in_basis(solution.basis, solution.scale.columns_basis)
        .first(block.size)
    )
