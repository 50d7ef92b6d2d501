"""All checks of a fit, in two passes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from noisefit.checks import deletion
from noisefit.checks.calibration import CalibrationCheck
from noisefit.checks.collinearity import CollinearityCheck
from noisefit.checks.constant_scale import ConstantScaleCheck
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.coverage import Cell, Coverage, CoverageCheck
from noisefit.checks.dispersion import DispersionCheck
from noisefit.checks.group_effects import GroupEffectsCheck
from noisefit.checks.independence import IndependenceCheck
from noisefit.checks.inflation import Allowance
from noisefit.checks.linearity import LinearityCheck
from noisefit.checks.outliers import OutliersCheck
from noisefit.checks.residuals import response_of
from noisefit.checks.shape import ShapeCheck
from noisefit.checks.support import SupportCheck
from noisefit.checks.ties import ResponseValues
from noisefit.checks.verdict import Case, Judgement
from noisefit.checks.zeros import ZerosCheck
from noisefit.design.blocks import Block
from noisefit.design.dataset import Dataset, Prepared
from noisefit.errors import NoisefitError, unknown
from noisefit.inference.fitted import Fitted
from noisefit.inference.standardised import standardised
from noisefit.noise import Noise
from noisefit.numerics import Floats, Ints
from noisefit.numerics.hashing import mix_bits
from noisefit.numerics.symmetric import VERY_WIDE
from noisefit.numerics.threads import serial_blas
from noisefit.sources.base import Role

# A wrong mean distorts the scale, and a wrong scale the shape, so this is the order to repair them in.
ASSUMPTIONS: Sequence[type[Assumption]] = (
    LinearityCheck,
    DispersionCheck,
    ZerosCheck,
    ConstantScaleCheck,
    SupportCheck,
    ShapeCheck,
    OutliersCheck,
    IndependenceCheck,
    GroupEffectsCheck,
    CalibrationCheck,
    CoverageCheck,
    CollinearityCheck,
)
SHOWN_ROWS = 5000
_BLOCK_ROWS = 1 << 15


@dataclass(frozen=True)
class Sample:
    """Up to `SHOWN_ROWS` rows from all over the data, always the same. A censored response is its bound."""

    position: Ints
    count: Floats
    fitted: Floats  # the location in the response's units, which need not be the mean
    response: Floats
    scale: Floats  # on the link's scale
    standardised: Floats
    quantile_residual: Floats  # NaN where the fit had to pass through the row, or claims no distribution
    leverage: Floats
    censored: Ints  # as in `Block.censored`


@dataclass(frozen=True)
class Examination:
    """The verdicts on a fit, in the order of `ASSUMPTIONS`, with what their words and pictures need."""

    fitted: Fitted
    nobs: int
    training: bool
    judgements: Mapping[str, Judgement]
    noise: Noise  # as in `CheckContext`
    response: ResponseValues
    sample: Sample | None = None  # None for a fit through every row
    rivals: tuple[str, ...] = ()  # the noises that a comparison has tried already

    @property
    def cells(self) -> tuple[Cell, ...]:
        """The coverage figures, by level and group."""
        found = self.judgements["coverage"]
        return found.cells if isinstance(found, Coverage) else ()

    @property
    def case(self) -> Case:
        return Case(self.fitted, self.training, self.response, self.judgements, self.rivals)


@contextmanager
def quietly(prepared: Prepared) -> Iterator[None]:
    """Turn off floating-point warnings, and BLAS's threads, which spin on the cores that a pass needs."""
    narrow = len(prepared.model.layout.names) < VERY_WIDE
    with (
        np.errstate(all="ignore"),
        serial_blas() if narrow and prepared.design.tally.used > SHOWN_ROWS else nullcontext(),
    ):
        yield


def examine(
    fitted: Fitted, prepared: Prepared, training: bool, order: str | None = None, group: str | None = None
) -> Examination:
    """Judge every assumption. `training` says whether these are the rows that were fitted."""
    spec = fitted.model.spec
    order, group = spec.order if order is None else order, spec.group if group is None else group
    with quietly(prepared):
        context = CheckContext.of(fitted, _with_columns(prepared, order, group), training, order, group)
        found = _judge(context, ASSUMPTIONS)
        if training:
            found["outliers"] = deletion.reconsider(context, found, lambda rest: _judge(rest, ASSUMPTIONS))
        sample = None if fitted.solution.passes_through_every_row else _shown(context)
        return Examination(fitted, context.nobs, training, found, context.noise, context.response, sample)


def coverage_cells(fitted: Fitted, prepared: Prepared) -> list[Cell]:
    """Return the coverage figures of the training rows alone, or none where they cannot be judged."""
    with quietly(prepared):
        context = CheckContext.of(fitted, prepared, True, rows=SHOWN_ROWS)
        if CoverageCheck.obstacle(context):
            return []
        check = CoverageCheck(context)
        return check.cells(_summaries(context, [check])[0])


def fails_support(fitted: Fitted, prepared: Prepared) -> bool:
    """Return whether the finding `support` fails on the training rows."""
    with quietly(prepared):
        context = CheckContext.of(fitted, prepared, True, rows=SHOWN_ROWS)
        return _judge(context, [SupportCheck])[SupportCheck.name].verdict == "fail"


def _judge(context: CheckContext, assumptions: Sequence[type[Assumption]]) -> dict[str, Judgement]:
    listed = [kind for kind in assumptions if kind.applies(context)]
    found: dict[str, Judgement] = {
        kind.name: skipped for kind in listed if (skipped := kind.obstacle(context))
    }
    checks = [kind(context) for kind in listed if kind.name not in found]
    summaries = dict(zip(checks, _summaries(context, checks), strict=True))
    allowance = Allowance(context, groups=context.fitted.covariance.clusters)
    for check in checks:
        if isinstance(check, IndependenceCheck):  # It comes first, as the others allow for what it finds.
            found[check.name], allowance = check.judge_and_allow(context, summaries[check])
    for check in checks:
        if check.name not in found:
            found[check.name] = check.judge(context, summaries[check], allowance)
    return {kind.name: found[kind.name] for kind in listed}


def _summaries(context: CheckContext, checks: Sequence[Assumption]) -> list[Any]:
    """Return each check's summary of all rows, from one pass."""
    if context.solution.passes_through_every_row:
        return [() for _ in checks]
    if context.sample.size == context.design.tally.used:
        return [check.summarise(context.rows) for check in checks]
    residuals = context.residuals

    def summarise(block: Block) -> list[Any]:
        rows = residuals(block)
        return [check.summarise(rows) for check in checks]

    def merge(left: list[Any], right: list[Any]) -> list[Any]:
        return [check.merge(*pair) for check, *pair in zip(checks, left, right, strict=True)]

    return context.design.fold(summarise, merge, block_rows=_BLOCK_ROWS)


def _with_columns(prepared: Prepared, order: str | None, group: str | None) -> Prepared:
    """Return the same rows with these two columns as well, in which a gap drops no row."""
    dataset, added = prepared.dataset, {}
    for option, name, role in ("group", group, Role.FACTOR), ("order", order, Role.NUMBER):
        if not isinstance(name, str | None):
            raise NoisefitError(
                f"{option} must name a column, and is of type {type(name).__name__}. Add it to a table."
            )
        if name is not None and name not in dataset.roles:
            if name not in dataset.source.names:
                raise NoisefitError(
                    f"{option} names no column. {unknown('column', name, dataset.source.names)}"
                )
            added[name] = role
    if not added:
        return prepared
    screen = dataset.screen._replace(optional=(*dataset.screen.optional, *added))
    return prepared._replace(
        dataset=Dataset(dataset.source, {**dataset.roles, **added}, screen, dataset.needs)
    )


def _shown(context: CheckContext) -> Sample:
    block, solution = context.sample, context.solution
    if block.size > SHOWN_ROWS:
        block = block.take(np.sort(np.argpartition(mix_bits(~block.positions()), SHOWN_ROWS)[:SHOWN_ROWS]))
    unchanged = block is context.sample and block.counts is None
    rows = context.rows if unchanged else replace(context.residuals, copies=1)(block)
    return Sample(
        block.positions(),
        rows.counts,
        solution.family.link.inverse(rows.fitted + solution.basis.y_shift),
        response_of(solution, block),
        np.broadcast_to(rows.scale, block.size),
        standardised(solution, block).z,
        np.where((rows.usable > 0) & (not context.one_quantile), rows.score, np.nan),
        rows.leverage,
        np.zeros(block.size, np.int8) if block.censored is None else block.censored,
    )
