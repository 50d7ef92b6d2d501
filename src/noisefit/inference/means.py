"""Adjusted means, and the comparisons of their pairs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.reference_grid import ReferenceGrid
from noisefit.errors import NoisefitError, unknown
from noisefit.inference.centres import PredictedRows
from noisefit.inference.delta import ESTIMATE_COLUMNS, NOT_ESTIMABLE, Derived, delta_method
from noisefit.inference.fitted import Fitted
from noisefit.inference.multiplicity import ADJUSTMENTS, adjusted
from noisefit.inference.prediction import Predictor
from noisefit.inference.tails import two_sided_p
from noisefit.model.dependence import RowEffects
from noisefit.model.links import LOGIT
from noisefit.numerics import Flags, Floats, Ints
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.dependent.absorbed.effects import UNDETERMINED, AbsorbedEffects
from noisefit.sources.base import Level
from noisefit.sources.raw import level_text

MAX_PAIRS = 20_000  # 200 means have 19,900
_PAIRS_AT_ONCE = 2000


class _Comparable(NamedTuple):
    """The means on the scale on which they are subtracted, with a gradient for each."""

    values: Floats
    gradients: Floats
    are_logs: bool


@dataclass(frozen=True)
class AdjustedMeans:
    """The first `compared` of the labels vary within a family of comparisons, and the others between."""

    fitted: Fitted
    predictor: Predictor
    rows: PredictedRows
    labels: dict[str, list[Level]]
    compared: int
    family_size: int
    aliasing: Floats  # as `Fitted.aliasing` gives it

    @classmethod
    def of(cls, fitted: Fitted, predictor: Predictor, grid: ReferenceGrid, compared: int) -> AdjustedMeans:
        """Return the means of the grid's cells, for a group that is typical of the population."""
        block, predictor = grid.block(), replace(predictor.ignoring_aliases(), population=True)
        aliasing, dependence = fitted.aliasing(block, predictor.needs_scale), fitted.solution.dependence
        if isinstance(dependence, AbsorbedEffects):
            rows, determined = _at_average_effects(predictor, block, dependence)
            # A term that the effects absorb is held with them, so it only matters where it varies.
            aliasing = np.where((aliasing == aliasing[:, :1]).all(axis=1, keepdims=True), 0.0, aliasing)
            aliasing = np.vstack([aliasing, np.full(block.size, 0.0 if determined else 2.0)])
        else:
            rows = predictor.centre_rows(block, errors=True)
        with np.errstate(all="ignore"):
            predictor.existing_centre(rows)
        family_size = math.prod(len(variable.levels) for variable in grid.shown[:compared])
        return cls(fitted, predictor, rows, grid.labels(), compared, family_size, aliasing)

    @property
    def unknown_cells(self) -> Flags:
        """Which of the means the data cannot estimate."""
        return np.asarray((np.abs(self.aliasing) > 1).any(axis=0))

    def columns(self, level: float) -> dict[str, Any]:
        """Return the table of the means. Each is tested against 0 on the scale of the link."""
        predictor, rows = self.predictor, self.rows
        with np.errstate(all="ignore"):
            estimate, se, lower, upper = predictor.confidence_of(rows, level)
            error, _ = predictor.centre_error(rows)
            statistic = self._on_link_scale(estimate) / error
        p_value = two_sided_p(statistic, self.fitted.solution.df if rows.effects is None else rows.effects.df)
        figures = np.where(self.unknown_cells, np.nan, [estimate, se, statistic, p_value, lower, upper])
        return _table(self.labels, figures, self.unknown_cells)

    def pairs(self, method: str, level: float) -> dict[str, Any]:
        """Return the table of the differences or ratios within each family, adjusted for their number."""
        if method not in ADJUSTMENTS:
            raise NoisefitError(unknown("adjustment", method, ADJUSTMENTS))
        size, families = self.family_size, self.rows.x.size // self.family_size
        count = families * math.comb(size, 2)
        if not 0 < count <= MAX_PAIRS:
            raise NoisefitError(
                f"These means have {count:,} pairs, and pairs() takes from 1 to {MAX_PAIRS:,}. Name a factor "
                "with several levels, and choose among very many with at=."
            )
        starts = size * np.arange(families)[:, None]
        first, second = ((starts + places).ravel() for places in np.triu_indices(size, 1))
        comparable = self._comparable()
        unknown_pairs = np.asarray(
            (np.abs(self.aliasing[:, first] - self.aliasing[:, second]) > 1).any(axis=0)
        )
        estimate, se, df = self._differences(comparable, first, second)
        estimate[unknown_pairs] = se[unknown_pairs] = np.nan
        with np.errstate(all="ignore"):
            statistic, (p_value, reach) = estimate / se, np.full((2, count), np.nan)
            for family in np.split(np.arange(count), families):
                own = family[~np.isnan(statistic[family])]
                means = len(np.union1d(first[own], second[own]))
                p_value[own], reach[own] = adjusted(method, statistic[own], df[own], means, level)
            figures = np.array(
                [estimate, se, statistic, p_value, estimate - reach * se, estimate + reach * se]
            )
            if comparable.are_logs:
                figures[[0, 4, 5]] = np.exp(figures[[0, 4, 5]])
                figures[1] *= figures[0]
        return _table(self._pair_labels(first, second, comparable.are_logs), figures, unknown_pairs)

    def _on_link_scale(self, means: Floats) -> Floats:
        undone = self.predictor.undone
        if not self.fitted.solution.family.support.continuous:
            return self.rows.predictors.location
        return means if undone is None else undone.apply(means)

    def _comparable(self) -> _Comparable:
        solution, rows, undone = self.fitted.solution, self.rows, self.predictor.undone
        with np.errstate(all="ignore"):
            values, by_location, by_others = self.predictor.gradient(rows)
            are_logs = solution.family.link.multiplicative or bool(undone and undone.steps[0].kind == "log")
            if solution.family.link.name == LOGIT.name:
                values, by_location = rows.predictors.location, np.full(len(values), solution.location.unit)
            elif are_logs:
                values, by_location, by_others = np.log(values), by_location / values, by_others / values
        gradients = np.zeros((len(values), len(solution.covariance)))
        gradients[:, : solution.rank] = (rows.x.table() * by_location).T
        gradients[:, solution.rank : solution.rank + len(by_others)] = by_others.T
        return _Comparable(values, gradients, are_logs)

    def _differences(self, comparable: _Comparable, first: Ints, second: Ints) -> Derived:
        values, gradients, _ = comparable
        cuts = np.arange(_PAIRS_AT_ONCE, len(first), _PAIRS_AT_ONCE)
        parts = [
            delta_method(self.fitted.solution, values[a] - values[b], gradients[a] - gradients[b])
            for a, b in zip(np.split(first, cuts), np.split(second, cuts), strict=True)
        ]
        return Derived(*map(np.concatenate, zip(*parts, strict=True)))

    def _pair_labels(self, first: Ints, second: Ints, ratios: bool) -> dict[str, list[Level]]:
        names, sign = list(self.labels), "/" if ratios else "-"
        compared = (self.labels[name] for name in names[: self.compared])
        cells = [" ".join(map(level_text, levels)) for levels in zip(*compared, strict=True)]
        labels: dict[str, list[Level]] = {
            "contrast": [f"{cells[a]} {sign} {cells[b]}" for a, b in zip(first, second, strict=True)]
        }
        for name in names[self.compared :]:
            labels[f"by:{name}" if name in labels else name] = [self.labels[name][a] for a in first]
        return labels


def _table(
    labels: dict[str, list[Level]], figures: Sequence[Floats] | Floats, unknown: Flags
) -> dict[str, Any]:
    taken = (*ESTIMATE_COLUMNS, "note")
    columns: dict[str, Any] = {f"by:{name}" if name in taken else name: each for name, each in labels.items()}
    columns.update(zip(ESTIMATE_COLUMNS, figures, strict=True))
    if unknown.any():
        columns["note"] = np.where(unknown, NOT_ESTIMABLE, "").tolist()
    return columns


def _at_average_effects(
    predictor: Predictor, block: Block, absorbed: AbsorbedEffects
) -> tuple[PredictedRows, bool]:
    """Return the rows with the absorbed levels weighted equally, and whether the data determine that."""
    shares = np.concatenate([np.full(size, 1 / size) for size in absorbed.factors.sizes])
    slopes, equations = len(absorbed.location), absorbed.equations
    average = shares @ absorbed.table
    shift = np.full(block.size, average[slopes] - average[:slopes] @ absorbed.location)
    alone = replace(predictor, solution=replace(predictor.solution, dependence=None))
    rows = alone.centre_rows(replace(block, offset=shift))
    determined = equations.free_change is None or abs(shares @ equations.free_change) <= UNDETERMINED
    variance = 0.0
    if determined:
        solved = shares[:, None].copy()
        equations.solve(solved, np.array([shares**2 @ (1 / equations.totals)]))
        variance = float(shares @ solved[:, 0])
    x = Matrix.of(rows.x.table().T - average[:slopes])
    return rows._replace(effects=RowEffects(shift, x, variance, 0.0, absorbed.df, absorbed.df)), determined
