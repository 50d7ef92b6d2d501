"""Fitted absorbed effects: what prediction, checks and model files ask of them."""

from __future__ import annotations

import math
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.grouping import Grouping
from noisefit.design.model import Model
from noisefit.errors import DataError, NoisefitError, quoted, row_label
from noisefit.model.dependence import Dependence, GroupEffects, RowEffects
from noisefit.numerics import Array, Floats, Ints
from noisefit.numerics.hashing import mix_bits, uniform_hash
from noisefit.numerics.levels import less_rows
from noisefit.solvers.dependent.absorbed.crossing import Crossing
from noisefit.solvers.dependent.absorbed.equations import EffectEquations
from noisefit.solvers.dependent.absorbed.variances import INVERTED_LEVELS, EffectVariances
from noisefit.solvers.dependent.absorbed.within import Factors, effects_of, swept_design

# A sum of effects that moves by more than this, when all of them move by about 1, is not determined.
UNDETERMINED = 1e-4


@dataclass(frozen=True)
class AbsorbedEffects(Dependence):
    """A level's row of `table` holds its effects on the working columns, and next on the working response."""

    factors: Factors
    listed: tuple[str, ...]  # the factors' names in the formula's order
    equations: EffectEquations
    rank: int
    table: Floats
    location: Floats
    origin: Floats  # the working row at which every term is 0
    y_shift: float
    sigma: float
    df: float
    inverse: Floats  # of the swept X'WX
    classical: bool  # whether the errors take the noise to be as stated
    total_root: float  # of the response's weighted sum of squares about its mean

    kind = "absorbed"

    @property
    def estimates(self) -> Mapping[str, float]:
        return {}

    @property
    def absorbed_rank(self) -> int:
        return self.rank

    @property
    def groupings(self) -> Sequence[str]:
        return self.listed

    @cached_property
    def _listed_factors(self) -> list[int]:
        names = [grouping.name for grouping in self.factors.groupings]
        return [names.index(name) for name in self.listed]

    def describe(self) -> str:
        groupings = (self.factors.groupings[factor] for factor in self._listed_factors)
        return "absorbed " + " + ".join(map(Grouping.describe, groupings))

    @cached_property
    def _effects(self) -> Floats:
        """Each level's effect on the working response, given the slopes."""
        slopes = len(self.location)
        return np.asarray(self.table[:, slopes] - self.table[:, :slopes] @ self.location)

    def _codes(self, block: Block, population: bool) -> Ints:
        if population:
            raise NoisefitError(
                "population=True needs random effects, as in 'y ~ x + (1 | g)'. Absorbed effects say nothing "
                "of a new group."
            )

        def unseen(grouping: Grouping, row: int) -> DataError:
            (label,) = Grouping.of(grouping.names, block.take(np.array([row])).columns).labels()
            return DataError(
                f"In {row_label(int(block.positions()[row]))}, {quoted(grouping.name)} has the level "
                f"{quoted(label)}, which the fit never saw, so its absorbed effect is unknown. Leave such "
                f"rows out, or fit a random effect, (1 | {grouping.name}), which can predict for new groups."
            )

        codes, change = self.factors.codes(block.columns, unseen), self.equations.free_change
        if change is not None:
            undetermined = np.flatnonzero(np.abs(change[codes].sum(axis=0)) > UNDETERMINED)
            if len(undetermined):
                raise DataError(
                    f"In {row_label(int(block.positions()[undetermined[0]]))}, the levels of "
                    f"{' and '.join(self.listed)} are not connected in the fitted data, so the sum of their "
                    "effects is unknown. Leave such rows out."
                )
        return codes

    def shift(self, block: Block, population: bool) -> Floats:
        return np.asarray(self._effects[self._codes(block, population)].sum(axis=0))

    @cached_property
    def _variances(self) -> EffectVariances:
        return EffectVariances(self.equations)

    def row_effects(self, block: Block, population: bool) -> RowEffects:
        codes = self._codes(block, population)
        if block.size > self._variances.most_rows:
            raise NoisefitError(
                f"Intervals are limited to {self._variances.most_rows:,} rows at a time for this fit, whose "
                f"absorbed factors beside the largest have more than {INVERTED_LEVELS:,} levels. Ask for "
                "fewer rows, or for predictions without intervals."
            )
        x = block.x.like(less_rows(block.x, codes, self.table))
        return RowEffects(
            self._effects[codes].sum(axis=0), x, self._variances.of(codes), 0.0, self.df, self.df
        )

    def whitened(self, design: Design) -> Design:
        """Return the rows less their own effects, with the noise that the effects took up drawn afresh.

        Swept residuals sum to zero in each level, so they are too small and depend on each other. Adding
        what the dummies would explain of new noise makes them exactly independent, at the stated scale.
        """
        from scipy.special import ndtri

        names = [grouping.names for grouping in self.factors.groupings]
        factors, equations, table = effects_of(design, names, len(self.location))
        cells = equations.crossing.merged()
        assert cells.weights is not None
        # Draws go by the levels, so that the order of the rows cannot matter.
        keys = np.zeros(len(cells), np.uint64)
        for codes in cells.codes:
            keys = mix_bits(keys) ^ codes.astype(np.uint64)
        noise = cells.level_sums(ndtri(uniform_hash(keys)) * np.sqrt(cells.weights))[:, None]
        equations.solve(noise, np.array([float(len(cells))]))
        table[:, len(self.location)] -= self.sigma * noise[:, 0]
        return swept_design(design, factors, table)

    def draw(self, rows: Block, rng: np.random.Generator, population: bool) -> Floats:
        scales = self.sigma if rows.weights is None else self.sigma / np.sqrt(rows.weights)
        return np.asarray(self.shift(rows, population) + scales * rng.standard_normal(rows.size))

    def group_effects(self, grouping: str) -> GroupEffects:
        """Return intercepts for the first factor, and for a later one the differences from its first level.

        Where levels fall into unconnected sets, each set has such a baseline.
        """
        order, crossing = self._listed_factors, self.equations.crossing
        effects = crossing.by_factor(self._effects.copy())
        for at in range(len(order) - 1, 0, -1):
            crossing.tie(order[at], order[:at]).settle(effects)
        effects[order[0]] += self.y_shift + self.origin @ self.location
        factor = order[self.listed.index(grouping)]
        errors = np.full(crossing.sizes[factor], math.nan)
        if len(order) == 1 and self.classical:
            rows = self.origin - self.table[:, : len(self.location)]
            errors = self.sigma * np.sqrt(1 / self.equations.totals + np.vecdot(rows @ self.inverse, rows))
        labels = self.factors.groupings[factor].labels()
        return GroupEffects(labels, ["Intercept"] * len(labels), effects[factor], errors)

    def to_json(self) -> dict[str, Any]:
        cells = self.equations.crossing.merged()
        assert cells.weights is not None
        return {
            "factors": [grouping.to_json() for grouping in self.factors.groupings],
            "listed": list(self.listed),
            "cells": _packed(cells.codes, "<i4"),
            "weights": _packed(cells.weights, "<f8"),
            "table": _packed(self.table[:, : len(self.location) + 1], "<f8"),
            **{
                name: getattr(self, name)
                for name in ("rank", "location", "origin", "inverse", "classical", *_NUMBERS)
            },
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], model: Model) -> Self:
        factors = Factors(tuple(map(Grouping.from_json, saved["factors"])))
        location = np.array(saved["location"], float)
        slopes, sizes = len(location), factors.sizes
        codes = _unpacked(saved["cells"], "<i4").reshape(len(sizes), -1)
        crossing = Crossing(sizes, codes, _unpacked(saved["weights"], "<f8").reshape(codes.shape[1]), None)
        # The kernels trust the codes, and a file may be damaged.
        for factor, size in enumerate(sizes):
            if not np.array_equal(np.unique(crossing.own_codes(factor)), np.arange(size)):
                raise ValueError("the cells do not match the levels")
        if sorted(each.names for each in factors.groupings) != sorted(model.spec.mean.absorbed):
            raise ValueError("the absorbed factors are not those of the formula")
        return cls(
            factors=factors,
            listed=tuple(saved["listed"]),
            equations=EffectEquations.of(crossing),
            rank=int(saved["rank"]),
            table=_unpacked(saved["table"], "<f8").reshape(sum(sizes), slopes + 1),
            location=location,
            origin=np.array(saved["origin"], float).reshape(slopes),
            inverse=np.array(saved["inverse"], float).reshape(slopes, slopes),
            classical=bool(saved["classical"]),
            **{name: float(saved[name]) for name in _NUMBERS},
        )


_NUMBERS = ("y_shift", "sigma", "df", "total_root")


def _packed(values: Array, dtype: str) -> str:
    """Return the bytes in base64, since the digits of a million levels would take seconds to print."""
    return b64encode(values.astype(dtype).tobytes()).decode()


def _unpacked(text: str, dtype: str) -> Array:
    return np.frombuffer(b64decode(text, validate=True), dtype).astype(dtype[1:])
