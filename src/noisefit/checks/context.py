"""What the checks know before their pass over the rows: a bounded sample, and how to form residuals."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisefit.checks.algebra import inverted, standard_units
from noisefit.checks.residuals import Residuals, Rows, on_fit, precisions, standardised
from noisefit.checks.scores import NormalScores
from noisefit.design.blocks import Block, Design
from noisefit.design.dataset import Prepared
from noisefit.design.fused import FusedFold
from noisefit.design.model import numeric_variables
from noisefit.errors import DataError
from noisefit.formula.evaluate import Values
from noisefit.formula.syntax import Node
from noisefit.inference.fitted import Fitted
from noisefit.noise import StudentT
from noisefit.numerics import Floats
from noisefit.numerics.threads import add
from noisefit.solvers.solution import Solution

SAMPLE_ROWS = 1 << 15
_SAMPLE_CELLS = 1 << 21
_TIED = 0.02
_FLAT = 1e-7  # of the spread: fitted values that differ by less do so by rounding
_COPIED_ROWS = 1 << 17
FEW_VALUES = 7  # a response with no more is a rating or a class, not a rounded measurement
_COARSEST = 1.25  # a step of more standard deviations of the noise is no mere rounding


class Ties(NamedTuple):
    """How the response repeats itself."""

    distinct: int
    step: float  # of the grid that it lies on, or 0
    share: float  # of the rows at its most frequent value
    value: float
    side: int  # -1 if that value is the smallest, 1 if the largest, else 0
    positive: bool


@dataclass(frozen=True)
class CheckContext:
    fitted: Fitted
    source: Design  # in the terms' own coordinates
    design: Design  # in working coordinates, with the variables and factors among its columns
    training: bool
    sample: Block
    gram: Floats  # of the working columns, weighted by `precisions`
    on_fit: float  # observations that the fit passes through

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        prepared: Prepared,
        training: bool,
        order: str | None = None,
        rows: int = SAMPLE_ROWS,
    ) -> CheckContext:
        """One pass."""
        model = fitted.model
        names = [name for node in numeric_variables(model) for name in node.columns()]
        design = prepared.dataset.design(model, [*names, order] if order else names, factors=True)
        design.expect_passes()
        if not design.tally.used:
            raise DataError(
                "No row is left to check: each has a missing value, or a weight or count of zero."
            )
        return cls.over(fitted, design, training, rows)

    @classmethod
    def over(cls, fitted: Fitted, design: Design, training: bool, rows: int = SAMPLE_ROWS) -> CheckContext:
        model, solution = fitted.model, fitted.solution

        def sums(block: Block) -> tuple[Floats, float]:
            touching = 0.0
            if _interpolates(solution):
                exact = on_fit(standardised(solution, block)[2])
                touching = exact.sum() if block.counts is None else block.counts[exact].sum()
            return block.x.gram(precisions(solution, block)), float(touching)

        working = design.in_basis(solution.basis, solution.scale.columns_basis)
        both = FusedFold(working, sums, add)
        rows = max(min(rows, _SAMPLE_CELLS // (model.mean.dense_width + 1)), 8 * model.mean.dense_width)
        sample = both.sample(rows).block
        return cls(fitted, design, working, training, sample, *both.summary)

    @property
    def solution(self) -> Solution:
        return self.fitted.solution

    @property
    def nobs(self) -> int:
        return self.design.tally.nobs

    @property
    def tied(self) -> bool:
        """Whether far more rows lie on the fit than it has coefficients: that is the data's doing."""
        return self.on_fit > 2 * self.solution.rank + _TIED * self.nobs

    @cached_property
    def scores(self) -> NormalScores:
        return NormalScores(self.solution.noise)

    @cached_property
    def inverse(self) -> Floats:
        return inverted(self.gram)

    @cached_property
    def residuals(self) -> Residuals:
        solution, rank = self.solution, self.solution.rank
        doubt = None
        if self.training:
            inverse = self.inverse
        else:
            unit = (
                solution.location.unit
                / (solution.scale.constant or solution.location.unit)
                / self.scores.width()
            )
            inverse = np.nan_to_num(solution.covariance[:rank, :rank]) * unit**2
            doubt = NormalScores(StudentT(self.fitted.df_resid)) if len(solution.scale.names) else None
        interpolating = self.training and _interpolates(solution) and not self.tied
        copies = max(_COPIED_ROWS // self.design.tally.used, 4)
        return Residuals(
            solution,
            self.scores,
            inverse,
            self.fitted.tally.nobs,
            self.training,
            interpolating and not self.rounding,
            self.rounding,
            copies,
            doubt,
        )

    @cached_property
    def rows(self) -> Rows:
        """Of the sample."""
        return self.residuals(self.sample)

    def variables_and(self, fitted: Floats) -> dict[Node | None, Floats]:
        """The sample's numeric variables that vary, and under None the fitted values, in standard units."""
        return dict([*self._variables.items(), (None, self.standard(fitted))])

    def standard(self, fitted: Floats) -> Floats:
        flat = np.ptp(fitted) < _FLAT * np.min(self.rows.scale)
        return np.zeros(len(fitted)) if flat else standard_units(fitted, self.rows.counts)

    @cached_property
    def _variables(self) -> dict[Node, Floats]:
        block, model = self.rows.block, self.fitted.model
        values = Values(block.columns, block.size, int, model.learnt)
        columns = {n: standard_units(values.floats(n), self.rows.counts) for n in numeric_variables(model)}
        return {node: column for node, column in columns.items() if column.any()}

    @cached_property
    def ties(self) -> Ties:
        block = self.sample
        observed = slice(None) if block.censored is None else block.censored == 0
        y = (block.y if block.offset is None else block.y + block.offset)[observed]
        if not len(y):
            return Ties(0, 0.0, 0.0, math.nan, 0, False)
        unit = (np.ptp(y) or 1.0) * 2.0**-36
        _, first, places = np.unique(np.round((y - y.min()) / unit), return_index=True, return_inverse=True)
        values = y[first]
        counts = np.bincount(places, None if block.counts is None else block.counts[observed])
        step = float(np.diff(values).min(initial=np.inf))
        steps = np.diff(values) / step
        on_grid = 1 < len(values) <= counts.sum() / 2 and np.abs(steps - np.round(steps)).max() < 0.01
        top = int(counts.argmax())
        return Ties(
            len(values),
            step if on_grid else 0.0,
            float(counts[top] / counts.sum()) if counts[top] > 2 else 0.0,
            float(values[top] + self.solution.basis.y_shift),
            (top == len(values) - 1) - (top == 0),
            bool(values[0] + self.solution.basis.y_shift > unit),
        )

    @cached_property
    def rounding(self) -> float:
        """The step of a response that is a rounded measurement, or 0."""
        typical = np.exp(np.mean(np.log(self.solution.row_scales(self.sample)))) * self.scores.width()
        fine = self.ties.distinct > FEW_VALUES and self.ties.step < _COARSEST * typical
        return self.ties.step if fine and not self.solution.noise.working else 0.0


def is_cut_off(solution: Solution) -> bool:
    """Whether a shape ran to a limit at which the noise lies on one side of zero."""
    sides = np.array([-1.0, 1.0])
    return bool(solution.at_boundary) and bool(np.isinf(solution.noise.log_density(sides)).any())


def _interpolates(solution: Solution) -> bool:
    """Whether the fit rests on as many rows as it has coefficients."""
    return solution.noise.pinball is not None or is_cut_off(solution)
