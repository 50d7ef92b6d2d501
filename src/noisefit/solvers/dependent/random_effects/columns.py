"""The columns Z of the random terms that share a grouping, in working coordinates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.grouping import Grouping
from noisefit.design.model import Model
from noisefit.numerics import Floats, Ints

DENSE_CELLS = 1 << 20  # in a block whose every cell is formed


class EffectNames(NamedTuple):
    """One random term: the columns that name its groups, and its correlated effects."""

    grouping: tuple[str, ...]
    names: tuple[str, ...]
    has_intercept: bool  # it is the first effect

    @property
    def label(self) -> str:
        """The term as a formula would spell it."""
        effects = self.names[1:] if self.has_intercept else self.names
        return f"({' + '.join(['1' if self.has_intercept else '0', *effects])} | {':'.join(self.grouping)})"


def effect_names(model: Model) -> list[EffectNames]:
    """Return the model's random terms, in the order of `Block.random_x`."""
    return [
        EffectNames(term.grouping, tuple(coding.names), coding.intercept)
        for term, coding in zip(model.spec.mean.random, model.random, strict=True)
    ]


@dataclass(frozen=True)
class GroupedColumns:
    """A working column is `(z - shift) * unit`. Shifts need an intercept, which stays a column of ones."""

    grouping: Grouping
    terms: tuple[EffectNames, ...]
    places: tuple[int, ...]  # of the terms in `Block.random_x`
    shift: Floats
    unit: Floats

    @classmethod
    def learn(cls, grouping: Grouping, terms: Sequence[EffectNames], pilot: Block) -> GroupedColumns:
        """Return the columns of those `terms` that have this grouping, centred on the pilot's rows."""
        places = tuple(at for at, term in enumerate(terms) if term.grouping == grouping.names)
        own = tuple(terms[at] for at in places)
        values = np.concatenate([pilot.random_x[at].table() for at in places])
        intercept = _intercept(own)
        shift = np.zeros(len(values))
        if intercept is not None and pilot.size:
            shift = (values / pilot.size).sum(axis=1)
            shift[intercept] = 0.0
        largest = np.abs(values - shift[:, None]).max(axis=1, initial=0.0)
        return cls(grouping, own, places, shift, 1 / np.where(largest > 0, largest, 1.0))

    @property
    def width(self) -> int:
        return len(self.shift)

    @cached_property
    def intercept(self) -> int | None:
        """The place of the column of ones."""
        return _intercept(self.terms)

    @cached_property
    def slices(self) -> list[slice]:
        """Where each term's columns stand."""
        slices, start = [], 0
        for term in self.terms:
            slices.append(slice(start, start + len(term.names)))
            start += len(term.names)
        return slices

    @cached_property
    def to_stated(self) -> Floats:
        """The matrix that turns working effects into those of the formula's columns."""
        matrix = np.diag(self.unit)
        if self.intercept is not None:
            matrix[self.intercept] -= self.shift * self.unit
        return matrix

    def span(self, columns: slice) -> Floats:
        """Return a basis of the working effects that one term can produce, as width x its effects."""
        basis = np.eye(self.width)[:, columns]
        if self.intercept is not None and self.intercept != columns.start:
            basis[self.intercept] = (self.shift * self.unit)[columns]
        return basis

    def values(self, block: Block) -> Floats:
        """Return the working columns, as width x rows."""
        if self.width == 1 and self.intercept == 0:
            return np.ones((1, block.size))
        values = np.concatenate([block.random_x[at].table() for at in self.places])
        values -= self.shift[:, None]
        values *= self.unit[:, None]
        return values

    def codes(self, block: Block) -> Ints:
        """Return each row's level, or -1 for a new one or where the block does not name it."""
        if all(name in block.columns for name in self.grouping.names):
            return self.grouping.codes(block.columns)
        return np.full(block.size, -1)

    def to_json(self) -> dict[str, Any]:
        """Return what `from_json` needs."""
        return {
            "grouping": self.grouping.to_json(),
            "places": list(self.places),
            "shift": self.shift,
            "unit": self.unit,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], terms: Sequence[EffectNames]) -> GroupedColumns:
        """Rebuild them. Parts that disagree raise ValueError."""
        places = tuple(int(at) for at in saved["places"])
        own, grouping = tuple(terms[at] for at in places), Grouping.from_json(saved["grouping"])
        if any(term.grouping != grouping.names for term in own):
            raise ValueError("a random term has another grouping than the formula's")
        width = sum(len(term.names) for term in own)
        shift, unit = (np.array(saved[key], dtype=float).reshape(width) for key in ("shift", "unit"))
        return cls(grouping, own, places, shift, unit)


def _intercept(terms: Sequence[EffectNames]) -> int | None:
    start = 0
    for term in terms:
        if term.has_intercept:
            return start
        start += len(term.names)
    return None
