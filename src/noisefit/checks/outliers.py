"""Are some rows further out than the noise allows among so many, and do they move the fit?"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from noisefit.checks.advice import NO_ADVICE, Advice, advise, change
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.inflation import Allowance
from noisefit.checks.residuals import ResidualRows
from noisefit.checks.scores import MASSES
from noisefit.checks.verdict import CLEAR, Case, Judgement, sidak_adjust, verdict_of
from noisefit.design.support import Support
from noisefit.errors import row_label
from noisefit.formula.evaluate import Values
from noisefit.formula.syntax import Node
from noisefit.inference.standardised import scale_unit
from noisefit.numerics import Floats, Ints

MATERIAL_SHIFT = 2.0  # standard errors, in the direction that moves most
MATERIAL_WIDENING = 0.1
FEW = 20  # rows that are named, or left out together
_LEVER = 0.05  # the least leverage at which a row, with a few like it, can hide by pulling the fit
_TIMES_MEAN = 10  # times the mean leverage, below which a row has too many like it to hide
FULL = 1 - 1e-7  # a leverage that may be that of a level's only row, under the ridge of `inverted`
_KNOWN_TAILS = 100  # fitted rows, below which an estimated shape or scale formula says little of the tails
_WILD = 50.0  # standard deviations, which no such doubt explains
_FENCE = 3  # times the span between a variable's outer deciles
_FENCE_ROWS = 2000  # are enough to find those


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
    dominant: bool = False  # they are far beyond the other rows, or alone spoil the noise's shape
    caused: tuple[str, ...] = ()  # the findings that fail only with them

    @property
    def distorts_others(self) -> bool:
        return self.dominant

    def describe(self, case: Case) -> tuple[str, Advice]:
        if self.verdict == "ok":
            return "No row is further out than the noise allows.", NO_ADVICE
        one, first = self.count == 1, row_label(self.positions[0])
        if one:
            message = f"1 row is further out than the noise allows: {first}."
        else:
            message = f"{self.count:,} rows are further out than the noise allows, above all {first}."
        if case.training:
            errors = float(f"{self.effect:.2g}")  # This shows hundreds without an exponent.
            message += (
                f" {'It moves' if one else 'They move'} a coefficient by up to {errors:g} standard errors"
            )
            if self.widening >= MATERIAL_WIDENING:
                amount = f"{self.widening:.0%}" if self.widening < 9 else "a factor of ten or more"
                message += f" and {'widens' if one else 'widen'} the scale by {amount}"
            message += "."
        advice = advise(f"Look at {'that row' if one else 'those rows'} for a mistake.")
        # Rows that belong to a long tail or to a wide part of the data need another model, not less weight.
        remedy = None if self.distorts_others else case.remedy("dispersion", "support", "shape")
        if self.verdict == "fail" and remedy is not None and remedy.remedy:
            return message, advice.followed_by(" Far rows may also just show another fault. ", *remedy.pieces)
        other = _forgiving_noise(case) if self.verdict == "fail" else None
        if other is not None:
            advice = advice.followed_by(
                " If there is none, try ", change(noise=other), ", which gives far rows less weight."
            )
        return message, advice


def _forgiving_noise(case: Case) -> str | None:
    """Return the noise with the heaviest tails for this response, unless it has been tried."""
    family = case.fitted.solution.family
    heaviest = {
        Support.REAL: "student_t",
        Support.POSITIVE: "loglogistic",
        Support.COUNT: "negative_binomial",
    }
    other = heaviest.get(family.support)
    tried = other in (family.name, *case.rivals) or "df" in case.fitted.solution.free_shape
    return None if tried or case.fitted.model.spec.dependent else other


def is_material(shift: float, widening: float) -> bool:
    return widening >= MATERIAL_WIDENING or shift >= MATERIAL_SHIFT


def _largest(values: Floats, positions: Ints) -> list[tuple[float, int]]:
    ranked = np.argsort(-values, kind="stable")[:FEW]
    return list(zip((-values[ranked]).tolist(), positions[ranked].tolist(), strict=True))


class OutliersCheck(Assumption):
    name = "outliers"

    def __init__(self, context: CheckContext) -> None:
        solution, tail = context.solution, -math.log1p(-CLEAR) / context.nobs / 2
        self.noise, self.unit, self.learnt = context.noise, scale_unit(solution), context.fitted.model.learnt
        least_squares = solution.root_sums_of_squares is not None
        # A least-squares residual that is studentized without its own row has Student's distribution.
        self.df = math.inf
        self.limit = -float(ndtri(tail))  # beyond which a residual is an outlier
        if least_squares and context.training and solution.scale.names:
            self.df = context.fitted.df_resid - 1.0
            reach = -float(stdtrit(self.df, tail))
            self.limit = reach * math.sqrt((self.df + 1) / (self.df + reach**2))
        # Leverage shrinks even a far residual only where the loss is quadratic.
        self.adjusted = least_squares or not context.training
        mean = solution.rank / context.nobs
        # From this leverage on, a row is judged by a fit without it.
        self.lever = min(max(_LEVER, _TIMES_MEAN * mean), (3 + mean) / 4) if context.training else math.inf
        self.fences: dict[Node, tuple[float, float]] = {}
        if context.rows.leverage.max() >= FULL or context.sample.size < context.design.tally.used:
            for node, values in context.variables.items():
                low, high = np.quantile(values[:: len(values) // _FENCE_ROWS + 1], [0.1, 0.9]).tolist()
                self.fences[node] = low - _FENCE * (high - low), high + _FENCE * (high - low)

    def _levers(self, rows: ResidualRows) -> list[tuple[float, int]]:
        """Return the rows of high leverage. A full one counts if a wild value, not a level, gives it."""
        high = np.flatnonzero(rows.leverage > self.lever)
        if not len(high):
            return []
        block, leverage = rows.block.take(high), rows.leverage[high]
        values, kept = Values(block.columns, block.size, int, self.learnt), leverage < FULL
        for node, (low, top) in self.fences.items():
            column = values.floats(node)
            kept |= (column < low) | (column > top)
        return _largest(leverage[kept], block.positions()[kept])

    def summarise(self, rows: ResidualRows) -> Extremes:
        sizes = rows.least_size
        if sizes is None:
            sizes = rows.sizes if self.adjusted else np.minimum(np.abs(rows.raw), rows.sizes)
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

    def judge(self, context: CheckContext, summary: Extremes, allowance: Allowance) -> Outliers:
        extremes, size, df = summary, -summary.farthest[0][0], self.df
        if math.isfinite(df):
            tail = stdtr(df, -size * math.sqrt(df / max(df + 1 - size * size, 1e-300)))
        else:
            tail = ndtr(-size)
        p_value = sidak_adjust(2 * float(tail), context.nobs)
        on_location, on_scale = np.square(context.scores.cell_scores()) @ MASSES
        pull = extremes.location_pull
        shift = math.sqrt(max(pull @ context.inverse @ pull, 0.0) / on_location)
        # For least squares this is the ratio of the scales with and without them.
        share = 2 * extremes.scale_pull / (on_scale * context.nobs)
        widening = 1 / math.sqrt(max(1 - share, 1e-6)) - 1
        if not context.solution.family.support.continuous:  # A count has no scale to widen.
            widening = 0.0
        material = is_material(shift if context.training else 0.0, widening)
        count, distance = math.ceil(extremes.count - 1e-9), extremes.distance / context.scores.width()
        flexible = context.solution.free_shape or context.solution.scale.constant is None
        if flexible and not context.training and context.fitted.tally.nobs < _KNOWN_TAILS:
            material = material and distance >= _WILD
        positions = tuple(dict.fromkeys(at for size, at in extremes.farthest if -size > self.limit))
        verdict = verdict_of(p_value, material) if positions else "ok"
        return Outliers(verdict, p_value, shift, count, positions, widening, distance, tuple(extremes.levers))
