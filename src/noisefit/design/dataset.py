"""The used columns of some data, opened once for one or more models."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import copy, deepcopy
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.arrays import ArraySource, new_arrays
from noisefit.design.blocks import Design, OneBlock
from noisefit.design.encode import Encoded, Encoder
from noisefit.design.learn import learn
from noisefit.design.model import Model, transforms_of, variables_of
from noisefit.design.screen import MATRIX, Screen
from noisefit.design.spec import EVERYTHING, Needs, Spec, merged_roles
from noisefit.errors import DataError, unknown
from noisefit.formula.evaluate import Learnt
from noisefit.formula.functions import is_call, is_condition
from noisefit.formula.syntax import Node
from noisefit.numerics import FLOAT32_EPSILON, Floats
from noisefit.numerics.matrix import COMPILED_FROM_CELLS
from noisefit.sources import MemoryRows, open_source
from noisefit.sources.base import Column, Factor, Role, Source
from noisefit.sources.totals import refuse_totals

# A command that has just parsed a file has not loaded the compiled kernels, and may not gain by it.
_COMPILED_FROM_PARSED_CELLS = 4_000_000
_COPIED_CELLS = 4_000_000


class Prepared(NamedTuple):
    dataset: Dataset
    model: Model
    design: Design
    rounding: Floats | None = None  # the relative error of each column as given, where above float64's


class Dataset:
    """All its models use the same rows: a missing value in any of its columns drops the row."""

    def __init__(
        self, source: Source, roles: Mapping[str, Role], screen: Screen, needs: Needs = EVERYTHING
    ) -> None:
        self.source = source
        self.roles = roles
        self.rows = source.select(roles)
        self.screen = screen
        self.needs = needs
        self._learnt = Learnt()

    @classmethod
    def open(cls, data: Any, specs: Sequence[Spec]) -> tuple[Dataset, list[Spec]]:
        """For fitting specs that share their weights, counts and bounds.

        They come back with `.` filled in.
        """
        source = open_source(data, [name for spec in specs for name in spec.mentioned()])
        names = tuple(source.names)
        specs = [_among(spec, names) for spec in specs]
        roles = _roles(specs[0])
        if len(specs) > 1:
            roles = merged_roles(use for spec in specs for use in _roles(spec).items())
        dataset = cls(source, roles, _screen(specs[0], EVERYTHING, ()))
        if dataset.rows.from_text and isinstance(dataset.rows, MemoryRows):
            refuse_totals(dataset.rows.chunk)
        return dataset, specs

    @classmethod
    def for_model(
        cls, model: Model, data: Any, needs: Needs = EVERYTHING, optional: Mapping[str, Role] | None = None
    ) -> Dataset:
        """Other data for a model that has learnt. `optional` columns are read too, and may have gaps."""
        optional = optional or {}
        roles = {**optional, **model_roles(model, needs)}
        arrays = model.spec.packed and new_arrays(data, model)
        source = arrays or open_source(data, list(roles), empty_rows=not needs.response)
        require_columns(model, roles, source)
        return cls(source, roles, _screen(model.spec, needs, optional), needs)

    def screened(self, screen: Screen, known: Learnt | None = None) -> Dataset:
        """The same columns under another rule for which rows are used, so with all to learn but `known`."""
        other = copy(self)
        other.screen, other._learnt = screen, known or Learnt()
        return other

    def factors(self, spec: Spec) -> list[Node]:
        columns = self.rows.first().columns
        return [variable for variable in variables_of(spec) if _is_factor(variable, columns)]

    def prepare(self, spec: Spec) -> Prepared:
        """Learn the model of a spec that reads no column beyond this dataset's."""
        first = self.rows.first()
        if not first.size:
            raise DataError("The data has no rows.")
        model = self.learn(spec)
        return Prepared(self, model, self.design(model), rounding_of(model, first.columns))

    def learn(self, spec: Spec) -> Model:
        columns = self.rows.first().columns
        headers = self.source.headers if isinstance(self.source, ArraySource) else ()
        if not any(isinstance(column, Factor) for column in columns.values()) and (
            model := _numeric_model(spec, headers, self.rows.dates)
        ):
            return model
        factors = self.factors(spec) + [spec.response] * spec.label_response
        transforms, known = transforms_of(spec), self._learnt
        learn(factors, transforms, self.rows, self.screen, known)
        learnt = Learnt(
            {node.key: known.levels[node.key] for node in factors},
            {node.key: known.states[node.key] for node in transforms},
        )
        return Model(spec, _later_roles(spec, columns, self.rows.dates), learnt, headers)

    def design(self, model: Model, columns: Sequence[str] = (), factors: bool = False) -> Design:
        """`columns` names columns for `Block.columns`; with `factors`, the model's factors go there too."""
        rows, compiled = self.rows, self.compiles(model)
        encoder = Encoder(model, self.screen, self.needs, compiled, tuple(columns), factors)
        if compiled or not isinstance(rows, MemoryRows):
            return Encoded(rows, encoder)
        block, tally = encoder.encode(rows.chunk)
        return OneBlock(block, model.layout, tally)

    def copied(self) -> Dataset | None:
        """The same rows in arrays of their own, which the caller cannot change; None if they are many."""
        rows = self.rows
        if not isinstance(rows, MemoryRows) or rows.chunk.size * len(self.roles) > _COPIED_CELLS:
            return None
        dataset = copy(self)
        dataset.rows = deepcopy(rows)
        return dataset

    def compiles(self, model: Model) -> bool:
        least = _COMPILED_FROM_PARSED_CELLS if self.rows.from_text else COMPILED_FROM_CELLS
        size = self.rows.expected_size if self.rows.size is None else self.rows.size
        return size is None or size * (len(model.layout.names) + 1) >= least


def prepare(spec: Spec, data: Any) -> Prepared:
    dataset, (spec,) = Dataset.open(data, [spec])
    return dataset.prepare(spec)


def model_roles(model: Model, needs: Needs) -> dict[str, Role]:
    return {name: model.roles[name] for name in _roles(model.spec, needs)}


def require_columns(model: Model, needed: Collection[str], source: Source) -> None:
    present = set(source.names)
    for name in (name for name in needed if name not in present):
        if isinstance(source, ArraySource):
            raise DataError(f"This needs {name} as well as X. Pass a tuple: (X, {{{name!r}: values}}).")
        use = ", whose weights set each row's scale" if name == model.spec.weights else ""
        raise DataError(f"The data lacks a column of the model{use}. {unknown('column', name, source.names)}")


# Small fits are often made in loops, where reading the same formula again would be most of the time.
_among = lru_cache(maxsize=64)(Spec.among)
_roles = lru_cache(maxsize=64)(Spec.roles)


@lru_cache(maxsize=64)
def _numeric_model(spec: Spec, headers: tuple[str, ...], dates: frozenset[str] | None) -> Model | None:
    """The model on columns of numbers, unless it has something to learn from them."""
    if spec.label_response or transforms_of(spec) or any(_is_factor(v, {}) for v in variables_of(spec)):
        return None
    return Model(spec, _later_roles(spec, {}, dates), Learnt(), headers)


def _screen(spec: Spec, needs: Needs, optional: Collection[str]) -> Screen:
    weights, counts = spec.weights if needs.weights else None, spec.counts if needs.counts else None
    return Screen(
        weights, counts, spec.bound_columns, tuple(optional), not needs.counts, spec.relative_counts
    )


def _is_factor(variable: Node, columns: Mapping[str, Column]) -> bool:
    if variable.kind == "name":
        return isinstance(columns.get(variable.value), Factor)
    return is_call(variable, "C") or is_condition(variable)


def _later_roles(spec: Spec, columns: Mapping[str, Column], dates: frozenset[str] | None) -> dict[str, Role]:
    def later(name: str, role: Role) -> Role:
        if isinstance(column := columns.get(name), Factor):
            return Role.FACTOR if column.levels and not isinstance(column.levels[0], str) else Role.TEXT
        if role is Role.FACTOR:
            return role
        return Role.NUMBER if dates is None else Role.DATE if name in dates else Role.AMOUNT

    return {name: later(name, role) for name, role in _roles(spec).items()}


def rounding_of(model: Model, columns: Mapping[str, Column]) -> Floats | None:
    single = {name for name, column in columns.items() if getattr(column, "dtype", None) == np.float32}
    if not single:
        return None
    rounding = np.zeros(len(model.layout.names))
    for term, span in model.mean.spans.items():
        names = (name for variable in term if variable not in model.factors for name in variable.columns())
        if MATRIX in single or not single.isdisjoint(names):
            rounding[span.start : span.stop] = FLOAT32_EPSILON
    return rounding
