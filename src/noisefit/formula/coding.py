"""From terms to named columns: which factors lose their baseline, and where each row's values go."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from noisefit.errors import FormulaError, quoted
from noisefit.formula.evaluate import Numbering, Values
from noisefit.formula.functions import transform_of
from noisefit.formula.levels import baseline_place
from noisefit.formula.syntax import Node
from noisefit.formula.terms import Formula, Term, term_label
from noisefit.numerics import Array, Ints
from noisefit.numerics.matrix import Coded, Dense, Matrix
from noisefit.sources.codes import looked_up

MAX_COLUMNS = 5000
INTERCEPT = "Intercept"

_Contrasts = dict[Node, bool]  # the factors of a piece, and whether each is without its baseline


class _Piece(NamedTuple):
    """The columns of one product of factors and numeric variables."""

    at: int
    factors: tuple[Node, ...]
    cells: Ints  # for each combination of levels, the first factor changing fastest: its column, or -1
    numerics: tuple[Node, ...]
    shifts: list[tuple[int, tuple[int, ...]]]  # for each choice of their columns: how far it moves the cell


class Coding:
    """The columns of one formula. `numberings` holds the variables that are factors."""

    def __init__(self, formula: Formula, numberings: Mapping[str, Numbering]) -> None:
        self.intercept = formula.intercept
        self.numberings = numberings
        self.names = [INTERCEPT] * formula.intercept
        self.spans: dict[Term, range] = {}
        self._pieces: list[_Piece] = []
        spanned: set[frozenset[Node]] = {frozenset()} if formula.intercept else set()
        for term in formula.terms:
            first = len(self.names)
            for contrasts in _contrasts(term, [v for v in term if v.key in numberings], spanned):
                self._add(term, contrasts)
            self.spans[term] = range(first, len(self.names))
        if len(set(self.names)) < len(self.names):
            twice = Counter(self.names).most_common(1)[0][0]
            raise FormulaError(f"Two coefficients would be named {quoted(twice)}. Rename that column.")
        bare = all(len(term) == 1 and term[0].kind == "name" for term in formula.terms)
        self.bare_columns = tuple(term[0].value for term in formula.terms) if bare else None
        self.dense_width = formula.intercept + sum(len(piece.shifts) for piece in self._pieces)

    def _add(self, term: Term, contrasts: _Contrasts) -> None:
        at, stride = len(self.names), 1
        labels, offsets, steps = [], [], []
        factors = tuple(variable for variable in term if variable in contrasts)
        numerics = tuple(variable for variable in term if variable.key not in self.numberings)
        for variable in term:
            if variable in contrasts:
                levels = self.numberings[variable.key].labels
                places = np.arange(len(levels), dtype=float)
                own = [f"{variable.label}[{level}]" for level in levels]
                if contrasts[variable]:
                    baseline = baseline_place(variable, levels)
                    places -= places > baseline
                    places[baseline] = np.nan
                    own = [
                        f"{variable.label}[T.{level}]" for level in levels[:baseline] + levels[baseline + 1 :]
                    ]
                offsets.append(places * stride)
            elif variable in numerics:
                width = getattr(transform_of(variable), "width", None)
                own = [f"{variable.label}[{k + 1}]" for k in range(width)] if width else [variable.label]
                steps.append([(k * stride, k) for k in range(len(own))])
            else:
                continue
            labels.append(own)
            stride *= len(own)
        if at + stride > MAX_COLUMNS:
            raise FormulaError(
                f"With {quoted(term_label(term))} the model has {at + stride:,} coefficients or more, and "
                f"the limit is {MAX_COLUMNS:,}. Use fewer terms, or factors with fewer levels."
            )
        if not stride:
            return
        self.names += [":".join(reversed(parts)) for parts in product(*reversed(labels))]
        cells = reduce(
            lambda faster, slower: np.add.outer(slower, faster).ravel(), offsets, np.full(1, at + 0.0)
        )
        shifts = [(sum(s for s, _ in chosen), tuple(k for _, k in chosen)) for chosen in product(*steps)]
        self._pieces.append(
            _Piece(at, factors, np.where(cells >= 0, cells, -1).astype(np.intp), numerics, shifts)
        )

    def matrix(self, values: Values, compiled: bool) -> Matrix:
        dense, coded = [Dense(0, None)] * self.intercept, []
        for piece in self._pieces:
            if not piece.factors and len(piece.numerics) == 1:
                dense.append(Dense(piece.at, values.numbers(piece.numerics[0])))
                continue
            codes, cells = self._cells(piece, values) if piece.factors else (None, piece.cells)
            for shift, choice in piece.shifts:
                multipliers = _product(piece.numerics, choice, values)
                if codes is None:
                    dense.append(Dense(piece.at + shift, multipliers))
                else:
                    coded.append(Coded(codes, np.where(cells < 0, -1, cells + shift), multipliers))
        return Matrix(values.size, len(self.names), dense, coded, compiled)

    def _cells(self, piece: _Piece, values: Values) -> tuple[Ints, Ints]:
        """A code for each row, and the column of each code."""
        numbered = [values.numbered(factor, self.numberings[factor.key]) for factor in piece.factors]
        if len(numbered) == 1:
            codes, places = numbered[0]
            return codes, looked_up(piece.cells, places, -1)
        sizes = [len(self.numberings[factor.key].labels) for factor in piece.factors]
        parts = ((places * math.prod(sizes[:k])).take(codes) for k, (codes, places) in enumerate(numbered))
        return reduce(np.add, parts), piece.cells


def _product(numerics: Sequence[Node], choice: Sequence[int], values: Values) -> Array | None:
    columns = [values.floats(variable) for variable in numerics]
    columns = [
        column if column.ndim == 1 else column[:, k] for column, k in zip(columns, choice, strict=True)
    ]
    if len(columns) < 2:
        return columns[0] if columns else None
    product: Array = values.checked(reduce(np.multiply, columns), term_label(tuple(numerics)), *numerics)
    return product


def _contrasts(term: Term, factors: Sequence[Node], spanned: set[frozenset[Node]]) -> list[_Contrasts]:
    """The fewest pieces that add the term to what is spanned, and nothing twice.

    A factor with all its levels spans both the constant and its contrasts. So the term spans a piece for each
    subset of its factors, and two pieces that differ by one factor's contrasts join into one with all its
    levels.
    """
    numerics = frozenset(term).difference(factors)
    pieces: list[_Contrasts] = []
    for size in range(len(factors) + 1):
        for subset in combinations(factors, size):
            if numerics.union(subset) not in spanned:
                spanned.add(numerics.union(subset))
                _join(dict.fromkeys(subset, True), pieces)
    return pieces


def _join(piece: _Contrasts, pieces: list[_Contrasts]) -> None:
    for other in pieces:
        smaller, larger = sorted((piece, other), key=len)
        if len(larger) == len(smaller) + 1 and smaller.items() <= larger.items():
            (extra,) = larger.keys() - smaller.keys()
            if larger[extra]:
                pieces.remove(other)
                return _join(larger | {extra: False}, pieces)
    pieces.append(piece)
    return pieces.sort(key=len)
