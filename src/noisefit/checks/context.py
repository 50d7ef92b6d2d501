"""What the checks know before their pass over the rows: a bounded sample, and how to form residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from noisefit.checks.algebra import inverted, standard_units
from noisefit.checks.residuals import (
    FITTED,
    RESPONSE,
    ContinuousResiduals,
    CountResiduals,
    QuantileSides,
    ResidualMaker,
    ResidualRows,
    on_fit,
    response_of,
)
from noisefit.checks.scores import NormalScores
from noisefit.checks.ties import FEW_VALUES, ResponseValues
from noisefit.design.blocks import EXACT, Block, Design
from noisefit.design.dataset import Dataset, Prepared
from noisefit.design.fused import FusedFold
from noisefit.design.model import Model, numeric_variables, variables_of
from noisefit.design.support import Support
from noisefit.errors import DataError
from noisefit.formula.evaluate import Values
from noisefit.formula.syntax import Node, columns_of
from noisefit.inference.fitted import Fitted
from noisefit.inference.standardised import precisions, scale_unit, standardised
from noisefit.model.family import ContinuousFamily
from noisefit.noise import Gaussian, Noise, StudentT
from noisefit.numerics import Floats
from noisefit.numerics.threads import add
from noisefit.solvers.solution import Solution
from noisefit.sources.base import DATE_ROLES

SAMPLE_ROWS = 1 << 15
_SAMPLE_CELLS = 1 << 21
_TIED = 0.02  # of the rows: more do not lie on the fit by chance
_FLAT = 1e-7  # of the spread: fitted values that differ by less do so by rounding
_COPIED_ROWS = 1 << 17  # into about so many are counted rows split, where their residuals are drawn
_COARSEST = 1.25  # a step of more standard deviations of the noise is no mere rounding
_MOST_DATES = 2  # each further one would cost the others some power


@dataclass(frozen=True)
class CheckContext:
    """A fit with the rows on which it is checked."""

    fitted: Fitted
    source: Design  # in the terms' own coordinates, with the variables and factors among its columns
    design: Design  # in working coordinates, and decorrelated if the noise is dependent
    training: bool
    sample: Block  # of `design`
    gram: Floats  # of the working columns, weighted by `precisions`
    on_fit: float  # observations that the fit passes through
    order: str | None = None  # the columns along which independence was asked about
    group: str | None = None
    dataset: Dataset | None = None

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        prepared: Prepared,
        training: bool,
        order: str | None = None,
        group: str | None = None,
        rows: int = SAMPLE_ROWS,
    ) -> CheckContext:
        """Return the context, from one pass. The dataset must hold the columns `order` and `group`."""
        model = fitted.model
        names = columns_of(numeric_variables(model))
        names += [*date_columns(model), *filter(None, [order, group])]
        design = prepared.dataset.design(model, names, factors=True)
        design.expect_passes()
        if not design.tally.used:
            raise DataError(
                "No row is left to check: each has a missing value, or a weight or count of zero."
            )
        return replace(
            cls.over(fitted, design, training, rows), order=order, group=group, dataset=prepared.dataset
        )

    @classmethod
    def over(cls, fitted: Fitted, design: Design, training: bool, rows: int = SAMPLE_ROWS) -> CheckContext:
        """Return the context for a design that has the columns which the checks read."""
        model, solution = fitted.model, _with_own_scale(fitted.solution)
        interpolates = _interpolates(solution)

        def sums(block: Block) -> tuple[Floats, float]:
            touching = 0.0
            if interpolates:
                exact = on_fit(standardised(solution, block).z)
                touching = exact.sum() if block.counts is None else block.counts[exact].sum()
            return block.x.gram(precisions(solution, block)), float(touching)

        working = solution.working(design)
        if solution.dependence is not None:
            labelled = working.mapped(partial(_with_fitted_values, solution, training), working.layout)
            working = solution.dependence.whitened(labelled)
        both = FusedFold(working, sums, add)
        width = solution.rank if solution.dependence else model.mean.dense_width
        sample = both.sample(max(min(rows, _SAMPLE_CELLS // (width + 1)), 8 * width)).block
        return cls(fitted, design, working, training, sample, *both.summary)

    @cached_property
    def solution(self) -> Solution:
        """The fit as one to the rows of `design`."""
        return _with_own_scale(self.fitted.solution)

    @property
    def nobs(self) -> int:
        return self.design.tally.nobs

    @property
    def tied(self) -> bool:
        """Whether far more rows lie on the fit than it has coefficients: that is the data's doing."""
        return self.on_fit > 2 * self.solution.rank + _TIED * self.nobs

    @property
    def one_quantile(self) -> bool:
        """Whether the fit claims a quantile of the response, and not its whole distribution."""
        return self.solution.family.target_quantile is not None

    @property
    def two_outcomes(self) -> bool:
        """Whether each row is a single yes or no."""
        trials = self.sample.trials
        return self.solution.family.support is Support.BINARY and (trials is None or bool(trials.max() == 1))

    @cached_property
    def noise(self) -> Noise:
        """The distribution of z in a typical row. That of a count's Pearson residual is near the Gaussian."""
        family = self.solution.family
        return family.noise_at(self._typical_scale) if isinstance(family, ContinuousFamily) else Gaussian()

    @cached_property
    def scores(self) -> NormalScores:
        return NormalScores(self.noise)

    @cached_property
    def inverse(self) -> Floats:
        return inverted(self.gram)

    @cached_property
    def residuals(self) -> ResidualMaker:
        solution, rank, training = self.solution, self.solution.rank, self.training
        if training:
            inverse = self.inverse
        else:
            unit = solution.location.unit / scale_unit(solution) / self.scores.width()
            inverse = np.nan_to_num(solution.covariance[:rank, :rank]) * unit**2
        shared = solution, inverse, training, max(_COPIED_ROWS // self.design.tally.used, 4)
        if self.one_quantile:
            return QuantileSides(*shared)
        if not isinstance(solution.family, ContinuousFamily):
            return CountResiduals(*shared)
        estimated = bool(solution.scale.names)
        return ContinuousResiduals(
            *shared,
            scores=self.scores,
            freedom=1 - rank / self.fitted.tally.nobs if estimated and solution.dependence is None else 1.0,
            interpolating=training and _interpolates(solution) and not (self.tied or self._rounding),
            step=self._rounding,
            doubt=NormalScores(StudentT(self.fitted.df_resid)) if estimated and not training else None,
        )

    @cached_property
    def rows(self) -> ResidualRows:
        """The residuals of the sample."""
        return self.residuals(self.sample)

    @cached_property
    def sensitivity(self) -> float:
        """The factor by which a bias, in standard deviations of the noise, counts for more than its size."""
        if np.isinf(self.residuals.coarsest_scale):
            return 1.0
        typical = np.average(np.power(self.rows.scale, -2.0), weights=self.rows.counts) ** -0.5
        return max(float(typical) / self.residuals.coarsest_scale, 1.0)

    def variables_and(self, fitted: Floats) -> dict[Node | None, Floats]:
        """Return the sample's numeric variables that vary, and under None `fitted`, in standard units."""
        return dict([*self._standard_variables.items(), (None, self.standard(fitted))])

    def standard(self, fitted: Floats) -> Floats:
        """Return fitted values of the sample in standard units, or zeros if they do not vary."""
        flat = np.ptp(fitted) < _FLAT * np.min(self.rows.scale)
        return np.zeros(len(fitted)) if flat else standard_units(fitted, self.rows.counts)

    @cached_property
    def variables(self) -> dict[Node, Floats]:
        """The values of each numeric variable in `rows`."""
        block, model = self.rows.block, self.fitted.model
        values = Values(block.columns, block.size, int, model.learnt)
        return {node: values.floats(node) for node in numeric_variables(model)}

    @cached_property
    def _standard_variables(self) -> dict[Node, Floats]:
        columns = {node: standard_units(values, self.rows.counts) for node, values in self.variables.items()}
        return {node: column for node, column in columns.items() if column.any()}

    @cached_property
    def response(self) -> ResponseValues:
        block = self.sample
        exact = slice(None) if block.censored is None else block.censored == EXACT
        return ResponseValues.of(
            response_of(self.solution, block)[exact], None if block.counts is None else block.counts[exact]
        )

    @cached_property
    def _typical_scale(self) -> float:
        scales = self.solution.row_scales(self.sample)
        return float(np.exp(np.mean(np.log(scales)))) if isinstance(scales, np.ndarray) else scales or 1.0

    @cached_property
    def _rounding(self) -> float:
        """The step of a response that is a rounded measurement, or 0. Decorrelating blurs any grid."""
        if self.solution.dependence is not None or self.response.distinct <= FEW_VALUES:
            return 0.0
        deviation = self._typical_scale * self.scores.width()
        if self.solution.family.support is Support.POSITIVE:
            deviation *= float(np.median(response_of(self.solution, self.sample)))
        return self.response.step if self.response.step < _COARSEST * deviation else 0.0


def date_columns(model: Model) -> list[str]:
    """Return the first few columns of dates that the model's terms read."""
    names = columns_of(variables_of(model.spec))
    return [name for name in names if model.roles.get(name) in DATE_ROLES][:_MOST_DATES]


def is_cut_off(solution: Solution) -> bool:
    """Return whether a shape ran to a limit at which the noise lies on one side of zero."""
    family = solution.family
    if not (solution.at_boundary and solution.free_shape and isinstance(family, ContinuousFamily)):
        return False
    return bool(np.isinf(family.noise_at(1.0).log_density(np.array([-1.0, 1.0]))).any())


def _interpolates(solution: Solution) -> bool:
    """Return whether the fit rests on as many rows as it has coefficients."""
    return solution.family.pinball is not None or is_cut_off(solution)


def _with_own_scale(solution: Solution) -> Solution:
    """Return the fit with the scale of its decorrelated residuals, which allows for all estimates."""
    if solution.dependence is None or solution.adjusted is None:
        return solution
    return replace(solution, scale=solution.adjusted.scale)


def _with_fitted_values(solution: Solution, training: bool, block: Block) -> Block:
    """Return the block with FITTED and RESPONSE. Random effects share the noise, and are left out."""
    fitted, dependence = block.x.times(solution.location.working), solution.dependence
    if training and dependence is not None and dependence.absorbed_rank:
        fitted += dependence.fitted_shift(block)
    return replace(block, columns={**block.columns, FITTED: fitted, RESPONSE: block.y})
