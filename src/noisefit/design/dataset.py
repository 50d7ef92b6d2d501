"""The used columns of some data, opened once for one or more models."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.arrays import ArraySource, new_arrays
from noisefit.design.blocks import Design, OneBlock
from noisefit.design.encode import Encoded, Encoder, rows_per_block
from noisefit.design.extents import Extents, extents_of, joined_extents, numeric_predictors
from noisefit.design.learn import learn
from noisefit.design.model import Model, transforms_of, variables_of
from noisefit.design.rounding import rounding_of
from noisefit.design.screen import Screen
from noisefit.design.spec import EVERYTHING, Needs, Spec, merged_roles
from noisefit.design.support import Support
from noisefit.errors import DataError, unknown
from noisefit.formula.evaluate import Learnt
from noisefit.formula.factors import FACTOR_CALLS
from noisefit.formula.functions import makes_factor
from noisefit.formula.misreadings import refuse_numbers_for_dates
from noisefit.formula.syntax import Node, is_call
from noisefit.numerics import Floats
from noisefit.numerics.matrix import COMPILED_FROM_CELLS
from noisefit.sources import MemoryRows, open_source
from noisefit.sources.base import Chunk, Column, Factor, Role, Source, text_role
from noisefit.sources.totals import refuse_totals

# A command that has just parsed a file has not loaded the compiled kernels, and may not gain by it.
_COMPILED_FROM_PARSED_CELLS = 4_000_000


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
        """Open data for fitting specs that share their weights, counts and bounds.

        The specs come back with `.` filled in.
        """
        source = open_source(data, [name for spec in specs for name in _mentioned(spec)])
        names = tuple(source.names)
        specs = [_among(spec, names) for spec in specs]
        roles = _roles(specs[0])
        if len(specs) > 1:
            roles = merged_roles(use for spec in specs for use in _roles(spec).items())
        dataset = cls(source, roles, _screen(specs[0], EVERYTHING, ()))
        refuse_totals(dataset.rows, specs[0].response.columns())
        return dataset, specs

    @classmethod
    def for_model(
        cls, model: Model, data: Any, needs: Needs = EVERYTHING, optional: Mapping[str, Role] | None = None
    ) -> Dataset:
        """Open other data for a model that has learnt. `optional` columns are read too, and may have gaps."""
        optional = optional or {}
        roles = {**optional, **model_roles(model, needs)}
        source = source_for(model, data, list(roles), empty_rows=not needs.response)
        roles = placed_roles(model, needs, roles, source.names)
        require_columns(model, roles, source)
        return cls(source, roles, _screen(model.spec, needs, tuple(optional)), needs)

    def screened(self, screen: Screen, known: Learnt | None = None) -> Dataset:
        """Return the same columns under another rule for rows, with everything to learn but `known`."""
        other = copy(self)
        other.screen, other._learnt = screen, known or Learnt()
        return other

    def reading(self, needs: Needs) -> Dataset:
        """Return the same used rows, of which only these parts are to be encoded."""
        other = copy(self)
        other.needs = needs
        return other

    def factors(self, spec: Spec) -> list[Node]:
        columns = self.rows.first().columns
        return [variable for variable in variables_of(spec) if _is_factor(variable, columns)]

    def prepare(self, spec: Spec) -> Prepared:
        """Learn the model of a spec that reads no column beyond this dataset's."""
        first = self.rows.first()
        if not first.size:
            raise DataError("The data has no rows.")
        if self.rows.dates:
            nodes = [*variables_of(spec), spec.response, *map(spec.node, spec.row_options)]
            refuse_numbers_for_dates(nodes, self.rows.dates)
        model = self.learn(spec)
        design = self.design(model)
        if isinstance(design, Encoded) and self.rows.from_text and not self.rows.in_memory:
            # Beside parsing this costs nothing, and it spares `save` a pass of its own.
            design = Encoded(design.rows, design.encoder, numeric_predictors(model))
        if (of_scale := rounding_of(model.log_scale, model.learnt, self.rows)) is not None:
            design.layout = replace(design.layout, scale_rounding=tuple(of_scale.tolist()))
        return Prepared(self, model, design, rounding_of(model.mean, model.learnt, self.rows))

    def learn(self, spec: Spec) -> Model:
        columns = self.rows.first().columns
        headers = self.source.headers if isinstance(self.source, ArraySource) else ()
        if not any(isinstance(column, Factor) for column in columns.values()) and (
            model := _numeric_model(spec, headers, self.rows.dates)
        ):
            return model
        factors = self.factors(spec)
        if _has_label_response(spec, columns):
            factors.append(spec.response)
        transforms, known = transforms_of(spec), self._learnt
        learn(factors, transforms, self.rows, self.screen, known)
        learnt = Learnt(
            {node.key: known.levels[node.key] for node in factors},
            {node.key: known.states[node.key] for node in transforms},
        )
        return Model(spec, _later_roles(spec, columns, self.rows.dates), learnt, headers)

    def design(self, model: Model, columns: Sequence[str] = (), factors: bool = False) -> Design:
        """Return the model's rows. `columns`, and with `factors` its factors, reach `Block.columns`."""
        rows, compiled = self.rows, self.compiles(model)
        encoder = Encoder(model, self.screen, self.needs, compiled, tuple(columns), factors)
        if compiled or not isinstance(rows, MemoryRows):
            return Encoded(rows, encoder)
        block, tally = encoder.encode(rows.chunk)
        return OneBlock(block, model.layout, tally)

    def extents(self, model: Model) -> Extents:
        """Return those of the model's numeric predictors, from one pass."""
        screen, learnt, names = self.screen, model.learnt, numeric_predictors(model)

        def summarise(chunk: Chunk) -> Extents:
            with np.errstate(all="ignore"):
                return extents_of(screen.apply(chunk, learnt), names)

        return self.rows.fold(summarise, joined_extents, rows_per_block(model)) if names else {}

    def compiles(self, model: Model) -> bool:
        least = _COMPILED_FROM_PARSED_CELLS if self.rows.from_text else COMPILED_FROM_CELLS
        size = self.rows.expected_size if self.rows.size is None else self.rows.size
        return size is None or size * (len(model.layout.names) + 1) >= least


def prepare(spec: Spec, data: Any) -> Prepared:
    dataset, (spec,) = Dataset.open(data, [spec])
    return dataset.prepare(spec)


def source_for(model: Model, data: Any, needed: Sequence[str], empty_rows: bool = True) -> Source:
    """Open later data for a model, which may be a matrix if the model was fitted to one."""
    arrays = new_arrays(data, model) if model.spec.packed else None
    return arrays or open_source(data, needed, empty_rows=empty_rows)


def model_roles(model: Model, needs: Needs) -> dict[str, Role]:
    """Return how to read later data. A model that has learnt NA as a label goes on reading it as one."""
    roles = {name: model.roles[name] for name in _roles(model.spec, needs)}
    for variable in (*model.factors, model.response):
        for name in variable.columns():
            if roles.get(name) is Role.TEXT:
                roles[name] = text_role(model.learnt.levels.get(variable.key, ()))
    return roles


def placed_roles(
    model: Model, needs: Needs, roles: Mapping[str, Role], names: Collection[str]
) -> dict[str, Role]:
    """Return the roles without the columns of groups and times that new rows may lack, and do lack."""
    spec = model.spec
    if needs.known_groups:
        return dict(roles)
    # A row that does not say where it belongs is predicted as one of the population.
    unplaced = {*spec.series_columns, *spec.mean.grouping_columns}.difference(names)
    unplaced -= {name for variable in variables_of(spec) for name in variable.columns()}
    return {name: role for name, role in roles.items() if name not in unplaced}


def require_columns(model: Model, needed: Collection[str], source: Source) -> None:
    present = set(source.names)
    absent = [name for name in needed if name not in present]
    if absent:
        name = absent[0]
        if isinstance(source, ArraySource):
            raise DataError(f"This needs {name} as well as X. Pass a tuple: (X, {{{name!r}: values}}).")
        use = ", whose weights set each row's scale" if name == model.spec.weights else ""
        if name == model.spec.trials:
            use = ", which holds each row's trials. For the probability alone, pass kind='confidence'"
        elif any(name in term.grouping for term in model.spec.mean.random):
            use = ", which names each row's group. For rows of no known group, pass population=True"
        elif model.spec.correlation and name in model.spec.series_columns:
            use = ", which places each row in its series. For rows of no known series, pass population=True"
        raise DataError(f"The data lacks a column of the model{use}. {unknown('column', name, source.names)}")


# Small fits are often made in loops, where reading the same formula again would be most of the time.
_among = lru_cache(maxsize=64)(Spec.among)
_mentioned = lru_cache(maxsize=64)(Spec.mentioned)
_roles = lru_cache(maxsize=64)(Spec.roles)


@lru_cache(maxsize=64)
def _numeric_model(spec: Spec, headers: tuple[str, ...], dates: frozenset[str] | None) -> Model | None:
    """Return the model on columns of numbers, unless it has something to learn from them."""
    if (
        _has_label_response(spec, {})
        or transforms_of(spec)
        or any(_is_factor(v, {}) for v in variables_of(spec))
    ):
        return None
    return Model(spec, _later_roles(spec, {}, dates), Learnt(), headers)


@lru_cache(maxsize=64)
def _screen(spec: Spec, needs: Needs, optional: tuple[str, ...]) -> Screen:
    weights, counts, trials = (
        spec.node(text) if needed and text is not None else None
        for text, needed in (
            (spec.weights, needs.weights),
            (spec.counts, needs.counts),
            (spec.trials, needs.weights),
        )
    )
    screen = Screen(
        weights, counts, spec.bound_columns, optional, not needs.counts, spec.relative_counts, trials
    )
    if not (needs.response and spec.mean.interval):
        return screen
    ends = [
        name for name in spec.response.columns() if name not in _roles(spec, needs._replace(response=False))
    ]
    return screen._replace(
        bounds=ends,
        optional=(*optional, *ends),
        interval=spec.mean.interval,
        floor=0.0 if spec.support is Support.POSITIVE else -np.inf,
    )


def _has_label_response(spec: Spec, columns: Mapping[str, Column]) -> bool:
    """Booleans are not labels here: true is the success, even where no row is false."""
    if spec.label_response or spec.support is not Support.BINARY:
        return spec.label_response
    if spec.response.kind != "name":
        return is_call(spec.response, *FACTOR_CALLS)
    column = columns.get(spec.response.value)
    return isinstance(column, Factor) and any(isinstance(level, str) for level in column.levels)


def _is_factor(variable: Node, columns: Mapping[str, Column]) -> bool:
    if variable.kind == "name":
        return isinstance(columns.get(variable.value), Factor)
    return makes_factor(variable)


def _later_roles(spec: Spec, columns: Mapping[str, Column], dates: frozenset[str] | None) -> dict[str, Role]:
    def later(name: str, role: Role) -> Role:
        if isinstance(column := columns.get(name), Factor):
            return Role.FACTOR if column.levels and not isinstance(column.levels[0], str) else Role.TEXT
        if role in (Role.FACTOR, Role.CALENDAR):
            return role
        return Role.NUMBER if dates is None else Role.DATE if name in dates else Role.AMOUNT

    return {name: later(name, role) for name, role in _roles(spec).items()}
