"""All checks of a fit, in two passes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from noisefit.checks import (
    collinearity,
    constant_scale,
    coverage,
    deletion,
    drift,
    independence,
    linearity,
    outliers,
    shape,
)
from noisefit.checks.context import CheckContext
from noisefit.checks.groups import Groups
from noisefit.checks.inflation import dependence, inflation
from noisefit.checks.residuals import share_below_fit
from noisefit.checks.scores import histogram
from noisefit.checks.verdict import FEWEST, Judgement, Reason, Skipped
from noisefit.design.blocks import Block
from noisefit.design.dataset import Dataset, Prepared
from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.inference.fitted import Fitted
from noisefit.numerics import Floats, Ints
from noisefit.numerics.hashing import mix_bits
from noisefit.numerics.symmetric import VERY_WIDE
from noisefit.numerics.threads import add, serial_blas
from noisefit.sources.base import Role

NAMES = ("shape", "constant_scale", "linearity", "outliers", "collinearity", "coverage", "independence")
SHOWN_ROWS = 5000
_BLOCK_ROWS = 1 << 15


@dataclass(frozen=True)
class Sample:
    """Up to `SHOWN_ROWS` rows from all over the data, always the same. A censored response is its bound."""

    position: Ints
    count: Floats
    fitted: Floats  # the location, which under a skew noise is not the mean
    response: Floats
    scale: Floats
    standardised: Floats
    quantile_residual: Floats  # NaN where the fit had to pass through the row, or claims no distribution
    leverage: Floats
    censored: Ints  # -1 at the lower bound, 1 at the upper, else 0


@dataclass(frozen=True)
class Examination:
    fitted: Fitted
    nobs: int
    training: bool
    judgements: Mapping[str, Judgement]
    sample: Sample | None = None  # None for a fit through every row
    histogram: Floats | None = None  # of all quantile residuals, between `scores.EDGES`
    rivals: tuple[str, ...] = ()  # the noises that a comparison has tried already

    @property
    def cells(self) -> tuple[coverage.Cell, ...]:
        """The coverage figures, by level and group."""
        found = self.judgements["coverage"]
        return found.cells if isinstance(found, coverage.Coverage) else ()


@contextmanager
def quietly(prepared: Prepared) -> Iterator[None]:
    """No floating-point warnings, and no BLAS threads, which spin on the cores that a pass needs."""
    narrow = len(prepared.model.layout.names) < VERY_WIDE
    with (
        np.errstate(all="ignore"),
        serial_blas() if narrow and prepared.design.tally.used > SHOWN_ROWS else nullcontext(),
    ):
        yield


def examine(fitted: Fitted, prepared: Prepared, training: bool, order: str | None = None) -> Examination:
    """`training` says whether these are the rows that were fitted."""
    with quietly(prepared):
        context = CheckContext.of(fitted, _with_order(prepared, order), training, order)
        exact = fitted.solution.passes_through_every_row
        found: dict[str, Judgement] = {"collinearity": collinearity.judge(context)}
        reason: Reason = "exact" if exact else "few rows"
        counted = None
        free = fitted.df_resid if training else context.nobs
        if not exact and min(free, context.rows.usable.sum()) >= FEWEST:
            judged, counted = _judge_residuals(context, order)
            found.update(judged)
            if training and "outliers" in found:
                found["outliers"] = deletion.reconsider(
                    context, found, lambda rest: _judge_residuals(rest, None)[0]
                )
            reason = "working"
        if order is None:
            found["independence"] = Skipped.because("no order")
        judgements = {name: found.get(name) or Skipped.because(reason) for name in NAMES}
        sample = None if exact else _shown(context)
    return Examination(fitted, context.nobs, training, judgements, sample, counted)


def coverage_cells(fitted: Fitted, prepared: Prepared) -> list[coverage.Cell]:
    """The coverage figures of the training rows alone."""
    if fitted.solution.passes_through_every_row or fitted.df_resid < FEWEST:
        return []
    with quietly(prepared):
        context = CheckContext.of(fitted, prepared, True, rows=SHOWN_ROWS)
        groups, residuals = Groups.of(context), context.residuals
        tables = context.design.fold(
            lambda block: groups.summarise(residuals(block)), add, block_rows=_BLOCK_ROWS
        )
        return [cell for sums in groups.sums(tables) for cell in coverage.cells_of(sums, None, 1.0)]


def _judge_residuals(context: CheckContext, order: str | None) -> tuple[dict[str, Judgement], Floats | None]:
    noise, residuals = context.solution.noise, context.residuals
    groups, watch = Groups.of(context), outliers.OutlierScan.of(context)
    orders: list[str | None] = [order] if order else []
    orders += [None] * (context.fitted.covariance.kind == "hac")
    series = [independence.Neighbours.of(context, each) for each in orders]

    def summarise(block: Block) -> list[Any]:
        rows = residuals(block)
        parts = [histogram(rows.score, rows.usable), watch.summarise(rows)]
        return [*parts, *(each.summarise(rows) for each in series), *groups.summarise(rows)]

    counted, extremes, *rest = context.design.fold(
        summarise, lambda a, b: [x + y for x, y in zip(a, b, strict=True)], block_rows=_BLOCK_ROWS
    )
    serials = {each.order: each.serial(pieces) for each, pieces in zip(series, rest, strict=False)}
    sums = groups.sums(rest[len(series) :])
    whole = inflation(context, serials.get(None), 1.0)
    share = context.rows.counts.sum() / context.nobs
    sampled = inflation(context, serials.get(None), share)
    found = {"linearity": linearity.judge(context, sampled.level)}
    if order:
        found["independence"] = independence.judge(context, order, serials[order])
    if noise.working:
        return {**found, "coverage": coverage.judge(sums, share_below_fit(noise), whole.level)}, None
    found["coverage"] = coverage.judge(sums, None, whole.size)
    if not context.training:
        found["coverage"] = drift.judge(
            context, found["coverage"], dependence(context, serials.get(None), share)
        )
    found["shape"] = shape.judge(context, counted, sums[0], whole.size)
    found["constant_scale"] = constant_scale.judge(context, sums, whole.size, sampled.size)
    found["outliers"] = watch.judge(context, extremes)
    return found, counted


def _with_order(prepared: Prepared, order: str | None) -> Prepared:
    """The same rows with one more column, in which a gap drops no row."""
    dataset = prepared.dataset
    if not isinstance(order, str | None):
        raise NoisefitError(f"order must name a column, not be {quoted(order)}. Add the values to the table.")
    if order is None or order in dataset.roles:
        return prepared
    if order not in dataset.source.names:
        raise NoisefitError(f"order names no column. {unknown('column', order, dataset.source.names)}")
    screen = dataset.screen._replace(optional=(*dataset.screen.optional, order))
    roles = {**dataset.roles, order: Role.NUMBER}
    return prepared._replace(dataset=Dataset(dataset.source, roles, screen, dataset.needs))


def _shown(context: CheckContext) -> Sample:
    block, solution = context.sample, context.solution
    if block.size > SHOWN_ROWS:
        block = block.take(np.sort(np.argpartition(mix_bits(~block.positions()), SHOWN_ROWS)[:SHOWN_ROWS]))
    rows = replace(context.residuals, copies=1)(block)
    fitted, scale = rows.fitted() + solution.basis.y_shift, np.broadcast_to(rows.scale, block.size)
    residuals = block.y - rows.location
    return Sample(
        block.positions(),
        rows.counts,
        fitted,
        fitted + residuals,
        scale,
        residuals / scale,
        np.where((rows.usable > 0) & (not solution.noise.working), rows.score, np.nan),
        rows.leverage,
        np.zeros(block.size, np.int8) if block.censored is None else block.censored,
    )
