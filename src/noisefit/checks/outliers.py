"""Are some rows further out than the noise allows among so many, and do they move the fit?"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from noisefit.checks.context import CheckContext
from noisefit.checks.residuals import Rows
from noisefit.checks.scores import MASSES
from noisefit.checks.verdict import CLEAR, Judgement, among, verdict_of
from noisefit.design.model import numeric_variables
from noisefit.formula.evaluate import Learnt, Values
from noisefit.formula.syntax import Node
from noisefit.noise import Noise
from noisefit.numerics import Floats, Ints

MATERIAL_SHIFT = 2.0  # standard errors, in the direction that moves most
MATERIAL_WIDENING = 0.1
FEW = 20  # rows that are named, or left out together
_LEVER = 0.05  # the least leverage at which a row, with a few like it, can hide by pulling the fit
_TIMES_MEAN = 10
_KNOWN_TAILS = 100  # fitted rows, below which an estimated shape or scale formula says little of the tails
_WILD = 50.0  # standard deviations, which no such doubt explains
FULL = 1 - 1e-7  # a leverage that may be that of a level's only row
_FENCE = 3  # times the span between a variable's outer deciles


@dataclass(frozen=True)
class Extremes:
    farthest: list[tuple[float, int]]  # minus the size of a residual, and its row's position
    levers: list[tuple[float, int]]  # the same with a high leverage
    distance: float  # the largest z
    count: float  # of the outliers, which the sums below are over too
    location_pull: Floats
    scale_pull: float

    def __add__(self, other: Extremes) -> Extremes:
        return Extremes(
            sorted(self.farthest + other.farthest)[:FEW],
            sorted(self.levers + other.levers)[:FEW],
            max(self.distance, other.distance),
            self.count + other.count,
            self.location_pull + other.location_pull,
            self.scale_pull + other.scale_pull,
        )


@dataclass(frozen=True)
class Outliers(Judgement):
    """The effect is the most that they move a coefficient, in standard errors."""

    count: int
    positions: tuple[int, ...]  # the farthest first
    widening: float  # the share by which they widen the scale
    distance: float  # of the farthest row, in standard deviations of the noise
    levers: tuple[tuple[float, int], ...]  # minus a high leverage, and its row's position
    gross: bool = False  # they are a few, and far beyond the other rows
    caused: tuple[str, ...] = ()  # the findings that fail only with them


def is_material(shift: float, widening: float) -> bool:
    return widening >= MATERIAL_WIDENING or shift >= MATERIAL_SHIFT


def _largest(values: Floats, positions: Ints) -> list[tuple[float, int]]:
    ranked = np.argsort(-values, kind="stable")[:FEW]
    return list(zip((-values[ranked]).tolist(), positions[ranked].tolist(), strict=True))


@dataclass(frozen=True)
class OutlierScan:
    noise: Noise
    unit: float  # of the scale, as in the Gram matrix
    limit: float  # beyond which a residual is an outlier
    df: float  # of a least-squares residual that is studentized without its own row, else infinite
    adjusted: bool  # leverage shrinks even a far residual only where the loss is quadratic
    lever: float  # the leverage from which a row is judged by a fit without it
    fences: Mapping[Node, tuple[float, float]]  # of each numeric variable
    learnt: Learnt

    @classmethod
    def of(cls, context: CheckContext) -> OutlierScan:
        solution, tail = context.solution, -math.log1p(-CLEAR) / context.nobs / 2
        exact = solution.root_sums_of_squares is not None and context.training and len(solution.scale.names)
        df = context.fitted.df_resid - 1.0 if exact else math.inf
        limit = -float(stdtrit(df, tail) if exact else ndtri(tail))
        limit *= math.sqrt((df + 1) / (df + limit**2)) if exact else 1.0
        adjusted = solution.root_sums_of_squares is not None or not context.training
        mean = solution.rank / context.nobs
        lever = min(max(_LEVER, _TIMES_MEAN * mean), (3 + mean) / 4) if context.training else math.inf
        model, sample, fences = context.fitted.model, context.sample, {}
        values = Values(sample.columns, sample.size, int, model.learnt)
        for node in numeric_variables(model):
            low, high = np.quantile(values.floats(node), [0.1, 0.9]).tolist()
            fences[node] = low - _FENCE * (high - low), high + _FENCE * (high - low)
        unit = solution.scale.constant or solution.location.unit
        return cls(solution.noise, unit, limit, df, adjusted, lever, fences, model.learnt)

    def _levers(self, rows: Rows) -> list[tuple[float, int]]:
        """Full leverage counts only where a wild value, not a level of its own, gives it to a row."""
        high = np.flatnonzero(rows.leverage > self.lever)
        if not len(high):
            return []
        block, leverage = rows.block.take(high), rows.leverage[high]
        values, kept = Values(block.columns, block.size, int, self.learnt), leverage < FULL
        for node, (low, top) in self.fences.items():
            column = values.floats(node)
            kept |= (column < low) | (column > top)
        return _largest(leverage[kept], block.positions()[kept])

    def summarise(self, rows: Rows) -> Extremes:
        sizes = np.abs(rows.score) if self.adjusted else np.minimum(np.abs(rows.raw), np.abs(rows.score))
        far = np.flatnonzero(sizes >= min(self.limit, sizes.max(initial=0.0)))
        block, sizes = rows.block.take(far), sizes[far]
        counts, z = rows.usable[far] * (sizes > self.limit), rows.z[far]
        step = 1e-4 * (1 + np.abs(z))
        slopes = (self.noise.log_density(z - step) - self.noise.log_density(z + step)) / (2 * step)
        slopes = np.where(np.isfinite(slopes), slopes, z)
        room = np.maximum(1 - rows.leverage[far], 0.01) if math.isfinite(self.df) else 1.0
        pulls = counts * slopes * self.unit / np.broadcast_to(rows.scale, len(rows.z))[far] / room
        return Extremes(
            _largest(sizes, block.positions()),
            self._levers(rows),
            float(np.abs(z).max(initial=0.0)),
            counts.sum(),
            block.x.t_times(pulls),
            float(counts @ (slopes * z / room - 1)),
        )

    def judge(self, context: CheckContext, extremes: Extremes) -> Outliers:
        size, df = -extremes.farthest[0][0], self.df
        if math.isfinite(df):
            tail = stdtr(df, -size * math.sqrt(df / max(df + 1 - size * size, 1e-300)))
        else:
            tail = ndtr(-size)
        p_value = among(2 * float(tail), context.nobs)
        on_location, on_scale = np.square(context.scores.cell_scores()) @ MASSES
        pull = extremes.location_pull
        shift = math.sqrt(max(pull @ context.inverse @ pull, 0.0) / on_location)
        # For least squares this is the ratio of the scales with and without them.
        share = 2 * extremes.scale_pull / (on_scale * context.nobs)
        widening = 1 / math.sqrt(max(1 - share, 1e-6)) - 1
        material = is_material(shift if context.training else 0.0, widening)
        count, distance = math.ceil(extremes.count - 1e-9), extremes.distance / context.scores.width()
        flexible = context.solution.free_shape or context.solution.scale.constant is None
        if flexible and not context.training and context.fitted.tally.nobs < _KNOWN_TAILS:
            material = material and distance >= _WILD
        positions = tuple(dict.fromkeys(at for size, at in extremes.farthest if -size > self.limit))
        verdict = verdict_of(p_value, material) if positions else "ok"
        return Outliers(verdict, p_value, shift, count, positions, widening, distance, tuple(extremes.levers))
