"""Fitted random effects: the effects of the levels, and what they mean for new rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.grouping import Grouping, learn_groupings
from noisefit.design.model import Model
from noisefit.model.dependence import Dependence, GroupEffects, RowEffects
from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.dependent.gls_satterthwaite import Satterthwaite
from noisefit.solvers.dependent.random_effects.cholesky import SelectedInverse
from noisefit.solvers.dependent.random_effects.columns import DENSE_CELLS, GroupedColumns, effect_names
from noisefit.solvers.dependent.random_effects.equations import MixedEquations
from noisefit.solvers.dependent.random_effects.parameters import VarianceParameters
from noisefit.solvers.dependent.random_effects.sums import GroupSums, sum_groups

_ERROR_STEP = 1e-5  # the share of a standard error of theta by which derivatives are taken


class _LevelRows(NamedTuple):
    """The rows of a block, as one grouping sees them."""

    codes: Ints  # -1 for a new level
    values: Floats  # the working columns, as width x rows

    def combine(self, by_level: Floats) -> Floats:
        """Return z'b for each row, as columns x rows, given levels x width x columns. A new level has 0."""
        return np.asarray(np.einsum("ar,rac->cr", self.values * (self.codes >= 0), by_level[self.codes]))


class _Prediction(NamedTuple):
    """What the groups' effects give for some rows, in units of sigma."""

    shift: Floats
    x: Floats  # columns x rows: how the shift falls with each coefficient
    variance: Floats
    unexplained: Floats


class _Conditional:
    """The distribution of the effects at one theta, given the rows and the coefficients."""

    def __init__(self, equations: MixedEquations, factors: Sequence[Floats]) -> None:
        self.equations, self.factors = equations, factors
        self._cholesky = equations.factor(factors)
        solved = self._cholesky.backward(self._cholesky.forward(equations.right_sides(factors)))
        self.effects = equations.effects(factors, solved)  # the predictions of each column of [X residual]

    @cached_property
    def _inverse(self) -> SelectedInverse:
        return self._cholesky.inverse()

    @cached_property
    def covariances(self) -> list[Floats]:
        """For each grouping, the covariance of each level's effects, as levels x width x width."""
        return [
            np.einsum("ab,gbc,dc->gad", factor, self._inverse.values[places], factor)
            for factor, places in zip(self.factors, self.equations.places, strict=False)
        ]

    def predict(self, by_grouping: Sequence[_LevelRows]) -> _Prediction:
        size = len(by_grouping[0].codes)
        explained = np.zeros((self.effects[0].shape[2], size))
        variance, unexplained = np.zeros(size), np.zeros(size)
        loadings = [factor.T @ rows.values for factor, rows in zip(self.factors, by_grouping, strict=True)]
        for at, rows in enumerate(by_grouping):
            known = rows.codes >= 0
            unexplained += np.where(known, 0.0, np.square(loadings[at]).sum(axis=0))
            if known.any():
                explained += rows.combine(self.effects[at])
                variance += (rows.combine(self.covariances[at]) * rows.values).sum(axis=0)
        for a, b in combinations(range(len(by_grouping)), 2):
            (both,) = np.nonzero((by_grouping[a].codes >= 0) & (by_grouping[b].codes >= 0))
            first, second = (self.equations.indices[at][by_grouping[at].codes[both]] for at in (a, b))
            cells = self._inverse.cells(first[:, :, None], second[:, None, :])
            variance[both] += 2 * np.einsum("ar,rab,br->r", loadings[a][:, both], cells, loadings[b][:, both])
        return _Prediction(explained[-1], explained[:-1], np.maximum(variance, 0.0), unexplained)


@dataclass(frozen=True)
class RandomEffects(Dependence):
    """The sums of the groups stand for their effects, which are worked out on first use."""

    parameters: VarianceParameters
    theta: Floats
    sigma: float
    sums: GroupSums  # whose last column is the response less `x'location`, over sigma
    satterthwaite: Satterthwaite
    cluster_df: float | None = None  # which clustered errors put in the place of Satterthwaite's

    kind = "random"

    @cached_property
    def estimates(self) -> Mapping[str, float]:
        return self.parameters.estimates(self.theta, self.sigma)

    @property
    def groupings(self) -> Sequence[str]:
        return [columns.grouping.name for columns in self.parameters.groupings]

    def describe(self) -> str:
        groupings = (columns.grouping for columns in self.parameters.groupings)
        return "random effects of " + " and ".join(map(Grouping.describe, groupings))

    @cached_property
    def _conditional(self) -> _Conditional:
        return _Conditional(MixedEquations(self.sums), self.parameters.factors(self.theta))

    @cached_property
    def _neighbours(self) -> list[_Conditional]:
        """The same a small step along each error of theta."""
        equations, factors = self._conditional.equations, self.parameters.factors
        return [
            _Conditional(equations, factors(self.theta + _ERROR_STEP * error))
            if error.any()
            else self._conditional
            for error in self.satterthwaite.theta_errors
        ]

    def _rows(self, block: Block, population: bool) -> list[_LevelRows]:
        return [
            _LevelRows(np.full(block.size, -1) if population else columns.codes(block), columns.values(block))
            for columns in self.parameters.groupings
        ]

    def shift(self, block: Block, population: bool) -> Floats:
        shift = np.zeros(block.size)
        if not population:
            for rows, effects in zip(self._rows(block, population), self._conditional.effects, strict=True):
                shift += rows.combine(effects[:, :, -1:])[0]
        return self.sigma * shift

    def row_effects(self, block: Block, population: bool) -> RowEffects:
        by_grouping = self._rows(block, population)
        here = self._conditional.predict(by_grouping)
        x = Matrix.of((block.x.table() - here.x).T)
        leverages = self.satterthwaite.inverse @ x.table()
        variance, changes, unexplained_changes = here.variance.copy(), [], []
        for neighbour in self._neighbours:
            there = neighbour.predict(by_grouping)
            # An estimated theta adds this to the error once, and hides as much again (Prasad and Rao, 1990).
            variance += 2 * np.square((there.shift - here.shift) / _ERROR_STEP)
            changes.append(there.variance - here.variance - 2 * (leverages * (there.x - here.x)).sum(axis=0))
            unexplained_changes.append(there.unexplained - here.unexplained)
        shift = self.sigma * here.shift
        if self.cluster_df is not None:
            return RowEffects(shift, x, variance, here.unexplained, self.cluster_df, self.cluster_df)
        of_mean = np.reshape(changes, (len(changes), block.size)) / _ERROR_STEP
        of_response = of_mean + np.reshape(unexplained_changes, of_mean.shape) / _ERROR_STEP
        own_noise = 1.0 if block.weights is None else 1 / block.weights
        df = self.satterthwaite.degrees_of_freedom(x, variance, of_mean)
        response_df = self.satterthwaite.degrees_of_freedom(
            x, variance + here.unexplained + own_noise, of_response
        )
        return RowEffects(shift, x, variance, here.unexplained, df, response_df)

    def degrees_of_freedom(self, contrasts: Floats) -> Floats | None:
        if self.cluster_df is not None:
            return None
        return self.satterthwaite.degrees_of_freedom(Matrix.of(contrasts))

    def group_effects(self, grouping: str) -> GroupEffects:
        at = list(self.groupings).index(grouping)
        columns = self.parameters.groupings[at]
        stated = columns.to_stated
        effects = np.einsum("ab,gbc->gac", stated, self._conditional.effects[at])
        variances = np.einsum("ab,gbc,ac->ga", stated, self._conditional.covariances[at], stated)
        variances += ((effects[:, :, :-1] @ self.satterthwaite.inverse) * effects[:, :, :-1]).sum(axis=2)
        names = [name for term in columns.terms for name in term.names]
        return GroupEffects(
            [level for level in columns.grouping.labels() for _ in names],
            names * columns.grouping.count,
            self.sigma * effects[:, :, -1].ravel(),
            self.sigma * np.sqrt(np.maximum(variances, 0.0)).ravel(),
        )

    def whitened(self, design: Design) -> Design:
        """Subtract a part of each group's effect from its rows, by Andrews' (1968) square root of V^-1.

        The groups are those of these rows, which need not be the fit's.
        """
        fitted = self.parameters.groupings
        own = learn_groupings(design, [columns.grouping.names for columns in fitted])
        groupings = [
            replace(columns, grouping=grouping) for columns, grouping in zip(fitted, own, strict=True)
        ]
        equations = MixedEquations(sum_groups(design, groupings, lambda block: block.y))
        factors = self.parameters.factors(self.theta)
        cholesky = equations.factor(factors)
        solved = cholesky.backward(cholesky.forward(equations.right_sides(factors)), ridge=1.0)
        shares = equations.effects(factors, solved)

        def whiten(block: Block) -> Block:
            table = block.x.with_column(block.y).table()
            for columns, share in zip(groupings, shares, strict=True):
                table = table - _LevelRows(columns.codes(block), columns.values(block)).combine(share)
            return replace(block, x=block.x.like(table[:-1].T), y=table[-1])

        return design.mapped(whiten, design.layout, DENSE_CELLS // max(share[0].size for share in shares))

    def draw(self, rows: Block, rng: np.random.Generator, population: bool) -> Floats:
        noise = rng.standard_normal(rows.size)
        if rows.weights is not None:
            noise /= np.sqrt(rows.weights)
        factors = self.parameters.factors(self.theta)
        for columns, own, factor in zip(
            self.parameters.groupings, self._rows(rows, population), factors, strict=True
        ):
            groups = _new_groups(columns.grouping.names, rows)
            effects = rng.standard_normal((groups.max(initial=-1) + 1, columns.width)) @ factor.T
            noise += np.where(own.codes < 0, (own.values * effects[groups].T).sum(axis=0), 0.0)
        return self.sigma * noise + self.shift(rows, population)

    def to_json(self) -> dict[str, Any]:
        return {
            "groupings": [columns.to_json() for columns in self.parameters.groupings],
            "terms": self.parameters.to_json(),
            "theta": self.theta,
            "sigma": self.sigma,
            "sums": self.sums.to_json(),
            "satterthwaite": self.satterthwaite.to_json(),
            "cluster_df": self.cluster_df,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], model: Model) -> Self:
        groupings = [GroupedColumns.from_json(each, effect_names(model)) for each in saved["groupings"]]
        parameters = VarianceParameters.from_json(saved["terms"], groupings)
        return cls(
            parameters,
            np.array(saved["theta"], dtype=float).reshape(parameters.count),
            float(saved["sigma"]),
            GroupSums.from_json(saved["sums"], groupings),
            Satterthwaite.from_json(saved["satterthwaite"]),
            None if saved["cluster_df"] is None else float(saved["cluster_df"]),
        )


def _new_groups(names: Sequence[str], rows: Block) -> Ints:
    """Number the groups of these rows from 0. A row that names none is a group of its own."""
    codes: Ints = np.full(rows.size, -1)
    if all(name in rows.columns for name in names):
        codes = Grouping.of(names, rows.columns).codes(rows.columns)
    return np.where(codes < 0, codes.max(initial=-1) + np.cumsum(codes < 0), codes)
