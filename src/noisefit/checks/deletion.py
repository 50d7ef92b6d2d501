"""The fit without a few rows: do they hide by pulling it to themselves, and what do they alone cause?"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from noisefit.checks.outliers import FEW, FULL, Outliers, is_material
from noisefit.checks.residuals import Rows, standardised
from noisefit.checks.setting import Setting
from noisefit.checks.verdict import CLEAR, FEWEST, Judgement, among, verdict_of
from noisefit.design.blocks import Block, Design, OneBlock
from noisefit.errors import NoisefitError
from noisefit.inference.fitted import Fitted
from noisefit.numerics import Floats
from noisefit.solvers import is_least_squares, maximise, starting_point
from noisefit.solvers.covariance import settle_covariance
from noisefit.solvers.estimate import Estimate

GROSS = 12.0  # standard deviations of the other rows' noise
_APART = 4.0  # times as far as the next row; a curve or a changing scale leaves no such gap
_NO_SIGN = 0.05  # a p-value
_SHARE = 0.1  # of the rows: more are not a few
_DISTORTED = ("linearity", "constant_scale", "shape", "coverage")


class Deletion(NamedTuple):
    rest: Setting  # of the fit to the other rows
    rows: Rows  # those left out, as new rows of that fit

    @classmethod
    def of(cls, setting: Setting, positions: Collection[int]) -> Deletion | None:
        """None where the other rows cannot be fitted with the same terms."""
        fitted, wanted = setting.fitted, np.array(list(positions))
        pieces = setting.source.fold(
            lambda block: [block.take(np.flatnonzero(np.isin(block.positions(), wanted)))], list.__iadd__
        )
        block = Block.stack(pieces)
        design = setting.source.without(block)
        left_out = setting.nobs - design.tally.nobs
        if left_out > min(_SHARE * setting.nobs, fitted.df_resid - FEWEST):
            return None
        noise = fitted.estimate.stated_noise
        covariance = settle_covariance(None, noise, is_least_squares(noise, design.layout))
        try:
            estimate = maximise(design, noise, covariance, starting_point(design))
        except NoisefitError:
            return None
        if estimate.scale == 0 or estimate.parameter_count != fitted.estimate.parameter_count:
            return None
        rest = Setting.over(
            Fitted(fitted.model, estimate, fitted.covariance, design.tally, fitted.fingerprint), design, True
        )
        residuals = replace(replace(rest, training=False).residuals, copies=1)
        return cls(rest, residuals(_working(block, design, estimate)))

    def redone(self, setting: Setting, positions: Collection[int]) -> Deletion | None:
        same = set(positions) == set(self.rows.block.positions().tolist())
        return self if same else Deletion.of(setting, positions)

    def far(self, nobs: int) -> dict[int, float]:
        """The p-values of the rows that are too far out among so many, by position, the farthest first."""
        ranked = sorted(zip(-np.abs(self.rows.score), self.rows.block.positions().tolist(), strict=True))
        return {at: p_value for size, at in ranked if (p_value := among(2 * float(ndtr(size)), nobs)) < CLEAR}

    def distance(self) -> float:
        """Of the farthest row, in standard deviations of the noise and the error of its prediction."""
        scores, rows = self.rest.scores, self.rows
        return float(np.max(np.abs(rows.z - scores.median) / np.sqrt(1 + rows.leverage)) / scores.width())


def reconsider(
    setting: Setting, found: Mapping[str, Judgement], judge: Callable[[Setting], Mapping[str, Judgement]]
) -> Outliers:
    """The outliers among training rows, with what only a fit without them can show."""
    outliers = found["outliers"]
    assert isinstance(outliers, Outliers)
    outliers, deletion = _unmasked(setting, outliers)
    failed = [name for name in _DISTORTED if found[name].verdict == "fail"]
    suspect = outliers.verdict == "fail" or (outliers.verdict == "minor" and outliers.distance >= GROSS)
    if not (failed and suspect) or outliers.count > FEW:
        return outliers
    deletion = deletion or Deletion.of(setting, outliers.positions)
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


def _unmasked(setting: Setting, outliers: Outliers) -> tuple[Outliers, Deletion | None]:
    """Rows of high leverage are left out together, since each can vouch for another."""
    levers = [at for _, at in outliers.levers]
    deletion = Deletion.of(setting, levers) if levers else None
    partial = [at for leverage, at in outliers.levers if -leverage < FULL]
    if deletion is None and 0 < len(partial) < len(levers):
        deletion = Deletion.of(setting, partial)
    if deletion is None:
        return outliers, None
    hidden = deletion.far(setting.nobs)
    if set(hidden) <= set(outliers.positions) and (outliers.verdict == "fail" or not hidden):
        return outliers, None
    # A fit that was pulled away makes sound rows look far, so the known outliers are judged again.
    far = hidden
    if wider := deletion.redone(setting, {*hidden, *outliers.positions}):
        far = wider.far(setting.nobs) or hidden
        deletion = wider.redone(setting, far) or wider
    shift, widening = _moves(setting, deletion.rest)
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


def _moves(setting: Setting, rest: Setting) -> tuple[float, float]:
    """Against the fit to the other rows: the coefficients' move in standard errors, and the widening."""
    sample = rest.source.sample(rest.sample.size).block
    block, other = (_working(sample, rest.source, each.estimate) for each in (setting, rest))
    counts: Floats = np.ones(block.size) if block.counts is None else block.counts
    (_, scale, z), (_, rest_scale, rest_z) = (
        standardised(setting.estimate, block),
        standardised(rest.estimate, other),
    )
    widths = scale * setting.scores.width(), rest_scale * rest.scores.width()
    gaps = ((z - setting.scores.median) * scale - (rest_z - rest.scores.median) * rest_scale) / widths[1]
    shift = math.sqrt(np.square(gaps) @ counts * rest.nobs / counts.sum())
    return shift, math.expm1(np.mean(np.log(widths[0] / widths[1])))


def _working(block: Block, design: Design, estimate: Estimate) -> Block:
    return OneBlock(block, design.layout).in_basis(estimate.basis, estimate.scale_basis).first(block.size)
