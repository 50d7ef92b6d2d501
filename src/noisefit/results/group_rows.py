"""New rows, each taken to the fit of its own group."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from noisefit.design.dataset import model_roles, require_columns
from noisefit.design.grouping import Grouping
from noisefit.design.groups import Key
from noisefit.design.screen import is_missing
from noisefit.design.spec import TERMS_ONLY
from noisefit.errors import DataError, FitError, quoted, row_label
from noisefit.numerics import Array, Floats, Ints
from noisefit.results.fit import Fit
from noisefit.results.predicting import require_known_policy
from noisefit.results.tables import Data
from noisefit.sources import open_source
from noisefit.sources.base import Chunk, Column, Factor, Level, Role, Source, text_role
from noisefit.sources.memory import ChunkSource

_OPTIONAL_PARTS = TERMS_ONLY._replace(scale=True, weights=True, bounds=True, dependence=True)


def group_roles(
    by: Sequence[str], keys: Sequence[Key], fits: Sequence[Fit | None], source: Source
) -> dict[str, Role]:
    """Return how to read the columns of the groups, and those that their fits may need and the data has."""
    models = [fit._fitted.model for fit in fits if fit is not None]
    if not models:
        raise FitError("No group could be fitted, so there is nothing to predict with. See status.")
    roles: dict[str, Role] = {}
    for name, labels in zip(by, zip(*keys, strict=True), strict=True):
        roles[name] = text_role(labels) if all(isinstance(label, str) for label in labels) else Role.FACTOR
    require_columns(models[0], [*roles, *model_roles(models[0], TERMS_ONLY)], source)
    for model in models:
        for name, role in model_roles(model, _OPTIONAL_PARTS).items():
            if name in source.names and roles.get(name) is not Role.VERBATIM:
                roles[name] = role
    return roles


class GroupRouter:
    """`fits` has None for a group that failed."""

    def __init__(
        self, by: Sequence[str], keys: Sequence[Key], fits: Sequence[Fit | None], data: Data, on_unknown: str
    ) -> None:
        require_known_policy(on_unknown)
        self.by, self.keys, self.fits, self.strict = by, keys, fits, on_unknown == "error"
        self.source = open_source(data, by, empty_rows=True)
        self.rows = self.source.select(group_roles(by, keys, fits, self.source))
        levels = dict(zip(by, map(_labels, zip(*keys, strict=True)), strict=True))
        self._grouping = Grouping(by, list(levels.values()))
        # The last entry is for the code -1, which a new or missing group has.
        self._numbers = np.full(len(keys) + 1, -1)
        self._numbers[self._grouping.codes(levels)] = [
            -1 if fit is None else at for at, fit in enumerate(fits)
        ]

    def figures(self, compute: Callable[[Fit, Source], Any], width: int) -> Floats:
        """Return `width` quantities by rows, which `compute` gives for the rows of one group."""
        pieces = []
        for chunk in self.rows.chunks():
            numbers = self._numbers_of(chunk)
            if self.strict:
                self._refuse_unknown(chunk, numbers)
            piece = np.full((width, chunk.size), np.nan)
            for number, fit, rows, source in self._split(chunk, numbers):
                try:
                    piece[:, rows] = compute(fit, source)
                except DataError as error:
                    group = quoted(self.keys[number] if len(self.by) > 1 else self.keys[number][0])
                    raise DataError(f"Among the rows of the group {group}: {error}") from error
            pieces.append(piece)
        return np.concatenate(pieces, axis=1)

    def statuses(self, population: bool) -> Array:
        """Return the status of each row."""
        pieces = []
        for chunk in self.rows.chunks():
            piece = np.full(chunk.size, f"unseen: {', '.join(self.by)}", dtype=object)
            for name in reversed(self.by):
                piece[is_missing(chunk.columns[name])] = f"missing: {name}"
            for _, fit, rows, source in self._split(chunk, self._numbers_of(chunk)):
                piece[rows] = fit.row_status(source, population=population)
            pieces.append(piece)
        return np.concatenate(pieces)

    def _numbers_of(self, chunk: Chunk) -> Ints:
        """Return the number of each row's group, or -1 where it has no fit."""
        return np.asarray(self._numbers[self._grouping.codes(chunk.columns)])

    def _split(self, chunk: Chunk, numbers: Ints) -> Iterator[tuple[int, Fit, Ints, Source]]:
        order = np.argsort(numbers, kind="stable")
        present, firsts = np.unique(numbers[order], return_index=True)
        for number, rows in zip(present.tolist(), np.split(order, firsts[1:]), strict=False):
            fit = self.fits[number] if number >= 0 else None
            if fit is not None:
                yield number, fit, rows, ChunkSource(Chunk(0, len(rows), _taken(chunk.columns, rows)))

    def _refuse_unknown(self, chunk: Chunk, numbers: Ints) -> None:
        unknown = (numbers < 0) & ~np.any([is_missing(chunk.columns[name]) for name in self.by], axis=0)
        if unknown.any():
            row = int(unknown.argmax())
            (label,) = Grouping.of(self.by, _taken(chunk.columns, np.array([row]))).labels()
            raise DataError(
                f"There is no fit for the group {quoted(label)} of {row_label(chunk.start + row)}: it is "
                "new, or its fit failed. Leave such rows out, or pass unknown='missing'."
            )


def _taken(columns: Mapping[str, Column], rows: Ints) -> dict[str, Column]:
    return {name: column[rows] for name, column in columns.items()}


def _labels(values: Sequence[Level]) -> Factor:
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return Factor(np.array([places[value] for value in values]), list(places), declared=True)
