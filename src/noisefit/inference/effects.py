"""Average effects: how the predicted mean moves with each variable, averaged over rows in one pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.dataset import Dataset
from noisefit.design.encode import Encoder, rows_per_block
from noisefit.design.grouping import Grouping, learn_groupings
from noisefit.design.model import Model, variables_of
from noisefit.design.screen import Used
from noisefit.design.variables import SetValues, Variable, predictor_variables, variables_named
from noisefit.errors import DataError, NoisefitError
from noisefit.formula.syntax import Node
from noisefit.inference.centres import CentrePredictor
from noisefit.inference.delta import ESTIMATE_COLUMNS, NOT_ESTIMABLE, delta_method
from noisefit.inference.fitted import Fitted
from noisefit.inference.tails import LEVEL
from noisefit.numerics import Floats, Ints
from noisefit.numerics.threads import add
from noisefit.solvers.solution import Solution
from noisefit.sources.base import Chunk
from noisefit.sources.raw import level_text

SLOPE = "slope"
MAX_CELLS = 30_000_000  # groups x effects x parameters, of which each thread holds a table
# A central difference over this share of a column's spread is right to about ten digits.
_STEP = 1e-5
# A row's step shrinks until no term moves by more than this share of its spread, as log(x) does near 0.
_LARGEST_MOVE = 3e-4
_SHRINKINGS = 16
_LEAST_SPREAD = 1e-4  # as a share of a column's size, so that a constant column still takes a step
_MOST_IN_SUMMARY = 30  # Each effect costs the fit a few evaluations of all rows.
_UNDEFINED = "The mean, or its slope, is undefined or infinite in some rows."


def average_effects(
    fitted: Fitted,
    dataset: Dataset,
    predictor: CentrePredictor,
    names: Sequence[str] = (),
    by: Sequence[str] = (),
    level: float = LEVEL,
) -> dict[str, Any]:
    """Return the columns of `Fit.effects` for the named variables, or for all, over the dataset's rows.

    The dataset must hold the `by` columns. Where an effect is NaN, a last column `note` says why.
    """
    model, solution = fitted.model, fitted.solution
    variables = variables_named(model, names) if names else list(predictor_variables(model).values())
    labels = [(variable.name, contrast) for variable in variables for contrast in _contrasts(variable)]
    grouping = learn_groupings(dataset.design(model, by), [by])[0] if by else None
    groups = 1 if grouping is None else grouping.count
    if groups * len(labels) * len(solution.covariance) > MAX_CELLS:
        raise NoisefitError(
            f"{groups * len(labels):,} effects are too many for a model of {len(solution.covariance):,} "
            f"parameters: the limit of their product is {MAX_CELLS:,}. Name fewer variables or groups."
        )
    needs = dataset.needs._replace(response=False, labels=False, bounds=predictor.observed)
    encoder = Encoder(model, dataset.screen, needs, dataset.compiles(model))
    job = _EffectSums(fitted, _for_differences(predictor), encoder, variables, grouping)
    totals, sums, broken = dataset.rows.fold(job.summarise, add, rows_per_block(model))
    if not totals.any():
        raise DataError("No row has all that the effects need, so there is nothing to average over.")
    with np.errstate(all="ignore"):
        averages = (sums / totals[:, None]).reshape(-1, sums.shape[2])
    unknown = broken.ravel() > 0
    estimates = np.where(unknown | ~np.isfinite(averages[:, 0]), np.nan, averages[:, 0])
    columns: dict[str, Any] = {
        "variable": [name for name, _ in labels for _ in range(groups)],
        "contrast": [contrast for _, contrast in labels for _ in range(groups)],
    }
    figures = delta_method(solution, estimates, averages[:, 1:]).columns(level)
    for name, values in zip(by, grouping.column_labels() if grouping else (), strict=True):
        columns[f"by:{name}" if name in (*columns, *figures, "note") else name] = values * len(labels)
    if np.isnan(estimates).any():
        notes = np.select([unknown, np.isnan(estimates)], [NOT_ESTIMABLE, _UNDEFINED], "")
        return {**columns, **figures, "note": notes.tolist()}
    return {**columns, **figures}


def effects_for_summary(fitted: Fitted, dataset: Dataset) -> Mapping[str, Sequence[Any]] | None:
    """Return the average effects where a changing scale moves the mean, so that the coefficients mislead."""
    variables = predictor_variables(fitted.model).values()
    if not 0 < sum(len(_contrasts(variable)) for variable in variables) <= _MOST_IN_SUMMARY:
        return None
    try:
        columns = average_effects(fitted, dataset, CentrePredictor(fitted.solution, fitted.tally.nobs))
    except NoisefitError:  # The mean does not exist.
        return None
    return {name: list(columns[name]) for name in ("variable", "contrast", *ESTIMATE_COLUMNS)}


def _contrasts(variable: Variable) -> list[str]:
    if variable.factor is None:
        return [SLOPE]
    labels = [level_text(level) for level in variable.levels]
    return [
        f"{label} - {labels[variable.baseline]}" for label in labels if label != labels[variable.baseline]
    ]


def _for_differences(predictor: CentrePredictor) -> CentrePredictor:
    """Return a predictor without the constant of a linear mean, which would cancel and only cost digits."""
    predictor = predictor.ignoring_aliases()
    if not predictor.is_linear:
        return predictor
    solution = predictor.solution
    location = replace(solution.location, basis=replace(solution.basis, y_shift=0.0))
    return replace(predictor, solution=replace(solution, location=location))


@dataclass(frozen=True)
class _GroupedRows:
    """The used rows of a chunk, with what each counts for in the sums of its group."""

    source: Chunk
    used: Used
    values: SetValues
    shares: Floats
    codes: Ints | None
    groups: int

    def total(self, vector: Floats) -> Floats:
        if self.codes is None:
            return np.array([vector.sum()])
        return np.asarray(np.bincount(self.codes, vector, self.groups), dtype=float)


@dataclass(frozen=True)
class _EffectSums:
    """A sum of predictions is an array of groups x (1 + parameters): the value, and then its gradient."""

    fitted: Fitted
    predictor: CentrePredictor
    encoder: Encoder
    variables: Sequence[Variable]
    grouping: Grouping | None

    def summarise(self, chunk: Chunk) -> tuple[Floats, Floats, Floats]:
        """Return each group's rows, and for each effect its sums and its rows that break an aliasing."""
        with np.errstate(all="ignore"):
            rows = self._rows(chunk)
            count = sum(len(_contrasts(variable)) for variable in self.variables)
            sums = np.zeros((count, rows.groups, 1 + len(self.solution.covariance)))
            broken, totals = np.zeros((count, rows.groups)), rows.total(rows.shares)
            if not rows.values.size:
                return totals, sums, broken
            by_location = self._location_slope(rows) if self._coefficients else None
            first = 0
            for variable in self.variables:
                own = slice(first, first + len(_contrasts(variable)))
                first = own.stop
                if by_location is not None and variable.name in self._coefficients:
                    coefficient = self._coefficients[variable.name]
                    sums[own] = coefficient[0] * by_location
                    sums[own, :, 1:] += np.outer(by_location[:, 0], coefficient[1:])
                elif variable.factor is None:
                    sums[own], broken[own] = self._slope(rows, variable)
                elif self.predictor.is_linear and self._only_term(variable) is not None:
                    sums[own] = self._constant_differences(rows, variable)[:, None] * totals[:, None]
                else:
                    self._add_differences(rows, variable, sums[own], broken[own])
            return totals, sums, broken

    @property
    def solution(self) -> Solution:
        return self.fitted.solution

    @property
    def _model(self) -> Model:
        return self.encoder.model

    def _rows(self, chunk: Chunk) -> _GroupedRows:
        used = self.encoder.screen.apply(chunk, self._model.learnt)
        shares = np.ones(used.values.size) if used.counts is None else used.counts
        values = SetValues.of(used.values, self._model)
        if self.grouping is None:
            return _GroupedRows(chunk, used, values, shares, None, 1)
        codes = self.grouping.codes(values.columns)
        shares = np.where(codes < 0, 0.0, shares)
        return _GroupedRows(chunk, used, values, shares, np.maximum(codes, 0), self.grouping.count)

    def _block(self, rows: _GroupedRows, values: SetValues) -> Block:
        return self.encoder.block(rows.source, rows.used._replace(values=values))

    def _only_term(self, variable: Variable) -> Node | None:
        """Return the main effect that holds the variable, if nothing else in the model does."""
        model = self._model
        terms = [
            term for each in model.spec.formulas for term in each.terms if any(map(variable.moves, term))
        ]
        if self.fitted.aliased or any(map(variable.moves, model.offsets)) or len(terms) != 1:
            return None
        return terms[0][0] if len(terms[0]) == 1 and terms[0] in model.mean.spans else None

    @cached_property
    def _coefficients(self) -> dict[str, Floats]:
        """The coefficient and its gradient, for each number that enters as it is and nowhere else.

        Their slopes are multiples of the slope by the location, so any number of them cost one evaluation.
        """
        location, found = self.solution.location, {}
        jacobian = location.jacobian()
        for variable in self.variables:
            node = self._only_term(variable) if variable.factor is None else None
            if node is not None and node.kind == "name":
                at = location.names.index(node.label)
                others = np.zeros(len(self.solution.covariance) - self.solution.rank)
                found[variable.name] = np.concatenate([[location.coef[at]], jacobian[at], others])
        return found

    def _sum(self, rows: _GroupedRows, block: Block, shares: Floats) -> Floats:
        predicted = self.predictor.centre_rows(block)
        centre, by_location, by_others = self.predictor.gradient(predicted)
        # Absorbed effects are parameters, and move with the slopes. Random ones are held, so that an effect
        # has the error of the population's.
        x = predicted.x if self._model.spec.mean.absorbed else predicted.block.x
        sums = np.zeros((rows.groups, 1 + len(self.solution.covariance)))
        sums[:, 0] = rows.total(shares * centre)
        weights = shares * by_location
        sums[:, 1 : 1 + x.width] = (
            x.t_times(weights) if rows.codes is None else x.group_sums(rows.codes, rows.groups, weights)
        )
        for at, slopes in enumerate(by_others, 1 + x.width):
            sums[:, at] = rows.total(shares * slopes)
        return sums

    def _location_slope(self, rows: _GroupedRows) -> Floats:
        block = self.encoder.block(rows.source, rows.used)
        if self.predictor.is_linear:
            return np.outer(rows.total(rows.shares), np.arange(1 + len(self.solution.covariance)) == 0)
        step = _STEP * (self.solution.location.unit or 1.0)
        offset = np.zeros(block.size) if block.offset is None else block.offset
        lower, upper = (
            self._sum(rows, replace(block, offset=offset + side * step), rows.shares) for side in (-1, 1)
        )
        return (upper - lower) / (2 * step)

    def _slope(self, rows: _GroupedRows, variable: Variable) -> tuple[Floats, Floats]:
        model, name = self._model, variable.name
        column = np.asarray(rows.values.column(name), dtype=float)
        nodes = [node for node in (*variables_of(model.spec), *model.offsets) if variable.moves(node)]
        steps = _steps(rows.values, name, column, [node for node in nodes if node not in model.factors])
        ends = column - steps, column + steps
        lower, upper = (self._block(rows, rows.values.nudged(name, end)) for end in ends)
        widths = ends[1] - ends[0]
        shares = rows.shares / widths
        change = (self._aliasing(upper) - self._aliasing(lower)) * _spread(column) / widths
        return self._sum(rows, upper, shares) - self._sum(rows, lower, shares), _broken(rows, change)

    def _add_differences(self, rows: _GroupedRows, variable: Variable, sums: Floats, broken: Floats) -> None:
        def at_level(place: int) -> tuple[Floats, Floats]:
            block = self._block(rows, SetValues.of(rows.values, self._model).set_levels(variable, place))
            return self._sum(rows, block, rows.shares), self._aliasing(block)

        baseline, aliasing = at_level(variable.baseline)
        others = (place for place in range(len(variable.levels)) if place != variable.baseline)
        for at, place in enumerate(others):
            own, own_aliasing = at_level(place)
            sums[at], broken[at] = own - baseline, _broken(rows, own_aliasing - aliasing)

    def _constant_differences(self, rows: _GroupedRows, variable: Variable) -> Floats:
        """Return the differences of a factor that shifts every row alike, from one row at each level."""
        count, location = len(variable.levels), self.solution.location
        first = {name: column[np.zeros(count, np.intp)] for name, column in rows.values.columns.items()}
        values = SetValues(first, count, self._model.learnt).set_levels(variable, np.arange(count))
        x = location.basis.apply(self._model.mean.matrix(values, compiled=False)).table().T
        changes = np.delete(x - x[variable.baseline], variable.baseline, axis=0)
        others = np.zeros((count - 1, len(self.solution.covariance) - self.solution.rank))
        return np.column_stack([changes @ location.working, changes * location.unit, others])

    def _aliasing(self, block: Block) -> Floats:
        return self.fitted.aliasing(block, self.predictor.needs_scale)


def _broken(rows: _GroupedRows, change: Floats) -> Floats:
    return rows.total(rows.shares * (np.abs(change) > 1).any(axis=0))


def _spread(values: Floats) -> Floats:
    size = np.abs(values).max(axis=0)
    relative = np.maximum(np.std(values / np.where(size > 0, size, 1.0), axis=0), _LEAST_SPREAD)
    return np.asarray(np.where(size > 0, size * relative, 1.0))


def _steps(values: SetValues, name: str, column: Floats, nodes: Sequence[Node]) -> Floats:
    """Return for each row a step in the column over which these variables are as good as straight."""
    steps = np.full(len(column), _STEP * _spread(column))
    limits = {node: _LARGEST_MOVE * _spread(values.floats(node)) for node in nodes if node.kind != "name"}
    for _ in range(_SHRINKINGS):
        lower, upper = (values.nudged(name, column + side * steps) for side in (-1, 1))
        too_long = np.zeros(len(column), bool)
        for node, limit in limits.items():
            within = np.abs(upper.floats(node) - lower.floats(node)) <= limit
            too_long |= ~within.reshape(len(column), -1).all(axis=1)
        if not too_long.any():
            break
        steps[too_long] /= 10
    return steps
