"""The rows that adjusted means stand for: each term averaged over the factors that are not asked about."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.extents import Extents
from noisefit.design.model import Model, variables_of
from noisefit.design.variables import SetValues, Variable, predictor_variables
from noisefit.errors import NoisefitError, listed, quoted, unknown
from noisefit.formula.coding import Coding
from noisefit.formula.expansion import Term
from noisefit.formula.levels import Numbering
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Matrix
from noisefit.sources.base import Level

MAX_MEANS = 5000
_MOST_COMBINATIONS = 1 << 20  # of the levels that one term reads


class ReferenceGrid:
    """A cell for each combination of the levels of the `shown` variables, the first changing fastest.

    Every variable gets levels here. A number has its mean, its two values, or those that `at` states.
    """

    def __init__(
        self, model: Model, extents: Extents, shown: Sequence[str], at: Mapping[str, Sequence[Level]]
    ) -> None:
        self.model = model
        self.variables = {
            name: variable._replace(
                levels=at.get(name) or variable.levels or _usual_values(name, extents, shown)
            )
            for name, variable in predictor_variables(model).items()
        }
        self.shown = [self.variables[name] for name in shown]
        sizes = [len(variable.levels) for variable in self.shown]
        self.size = math.prod(sizes)
        if self.size > MAX_MEANS:
            raise NoisefitError(
                f"{listed(shown)} give {self.size:,} means, and the limit is {MAX_MEANS:,}. Name fewer "
                "variables, or choose some levels with at=."
            )
        places = np.indices(sizes[::-1]).reshape(len(sizes), self.size)[::-1]
        self._places = dict(zip(shown, places, strict=True))

    def labels(self) -> dict[str, list[Level]]:
        """Return each shown variable's level in each cell."""
        return {v.name: [v.levels[place] for place in self._places[v.name].tolist()] for v in self.shown}

    def block(self) -> Block:
        """Return a row for each cell, with offsets of 0 and weights of 1."""
        model = self.model
        with np.errstate(all="ignore"):
            block = Block(self._averaged(model.mean), np.zeros(self.size), span=self.size)
            block.scale_x = None if model.log_scale is None else self._averaged(model.log_scale)
            block.random_x = tuple(map(self._averaged, model.random))
        return block

    def _averaged(self, coding: Coding) -> Matrix:
        """A term reads few variables, so the combinations of all of them are never formed."""
        columns_by_reading: dict[tuple[str, ...], list[int]] = {}
        for term, span in coding.spans.items():
            columns_by_reading.setdefault(self._varied_in(term), []).extend(span)
        rows = np.ones((self.size, len(coding.names)))
        for names, columns in columns_by_reading.items():
            cells = self._combinations(coding, names, columns)
            hidden = tuple(axis for axis, name in enumerate(names) if name not in self._places)
            places = tuple(self._places[name] for name in names if name in self._places)
            rows[:, columns] = cells.mean(axis=hidden)[places]
        if not np.isfinite(rows).all():
            name = coding.names[int(np.isfinite(rows).all(axis=0).argmin())]
            raise NoisefitError(
                f"{quoted(name)} is undefined where its columns are held. State values in at=."
            )
        return Matrix.of(rows)

    def _varied_in(self, term: Term) -> tuple[str, ...]:
        computed = {v.factor: v.name for v in self.variables.values() if v.is_computed}
        read = {name for node in term for name in ([computed[node]] if node in computed else node.columns())}
        return tuple(name for name, v in self.variables.items() if name in read and len(v.levels) > 1)

    def _combinations(self, coding: Coding, names: Sequence[str], columns: Sequence[int]) -> Floats:
        """Return these columns at every combination of the named variables, with an axis for each."""
        sizes = [len(self.variables[name].levels) for name in names]
        count = math.prod(sizes)
        if count > _MOST_COMBINATIONS:
            raise NoisefitError(f"One term reads {count:,} combinations of levels. Hold some with at=.")
        places = dict(zip(names, np.indices(sizes).reshape(len(sizes), count), strict=True))
        values = SetValues({}, count, self.model.learnt)
        for name, variable in self.variables.items():
            values.set_levels(variable, places.get(name, 0))
        values.require(variables_of(self.model.spec))
        table = coding.matrix(values, compiled=False).select(np.array(columns, np.intp)).table()
        return table.T.reshape(*sizes, len(columns))


def _usual_values(name: str, extents: Extents, shown: Sequence[str]) -> list[float]:
    extent = extents[name]
    if extent.is_two_valued:
        return [int(end) if end.is_integer() else end for end in (extent.low, extent.high)]
    if name in shown:
        raise NoisefitError(
            f"{quoted(name)} is a number, so state the values to show, as in at={{{name!r}: "
            f"[{extent.low:g}, {extent.high:g}]}}. To treat it as a factor, fit C({name})."
        )
    return [extent.mean]


def stated_levels(variable: Variable, given: object) -> list[Level]:
    """Return the values that `at` states for a variable, as a list of numbers or of its own levels."""
    values = np.atleast_1d(np.asarray(given, dtype=object)).ravel().tolist()
    if variable.factor is not None and values:
        numbering = Numbering(variable.levels)
        places = numbering.places(values).tolist()
        if -1 in places:
            raise NoisefitError(unknown("level", values[places.index(-1)], numbering.labels))
        return [variable.levels[place] for place in dict.fromkeys(places)]
    if not values or not all(isinstance(value, Real) and math.isfinite(value) for value in values):
        raise NoisefitError(f"at must give finite numbers for {quoted(variable.name)}, not {quoted(given)}.")
    return list(dict.fromkeys(np.array(values).tolist()))
