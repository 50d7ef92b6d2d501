"""From terms to named columns: which factors lose their baseline, and where each row's values go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from noisefit.errors import FormulaError, quoted
from noisefit.formula.evaluate import Values
from noisefit.formula.expansion import Term
from noisefit.formula.factors import contrast_of, omitted_place
from noisefit.formula.functions import width_of
from noisefit.formula.levels import Numbering
from noisefit.formula.syntax import Node
from noisefit.formula.terms import Formula, term_label
from noisefit.numerics import Array, Flags, Floats, Ints
from noisefit.numerics.matrix import Coded, Dense, Matrix
from noisefit.sources.codes import looked_up

MAX_COLUMNS = 5000
INTERCEPT = "Intercept"

_Contrasts = dict[Node, bool]  # the factors of a piece, and whether each is without its baseline


class _SumCoding(NamedTuple):
    """A factor's columns, each of which is 1 at its own level and -1 at the omitted one."""

    omitted: int
    levels: list[int | None]  # for each column the place of its level, or None for a column of ones

    def column(self, k: int, places: Ints) -> Floats:
        if self.levels[k] is None:
            return np.ones(len(places))
        return np.where(places == self.omitted, -1.0, places == self.levels[k])


class _Piece(NamedTuple):
    """The columns of one product of variables.

    A row has a value in one cell of `factors`, and in every column of each of the `multipliers`.
    """

    at: int
    factors: tuple[Node, ...]
    cells: Ints  # for each combination of levels, the first factor changing fastest: its column, or -1
    multipliers: tuple[Node, ...]  # numeric variables, and factors with sum coding
    shifts: list[tuple[int, tuple[int, ...]]]  # for each choice of their columns: how far it moves the cell
    sum_codings: dict[Node, _SumCoding]


class Coding:
    """The columns of one formula. `numberings` holds the variables that are factors."""

    def __init__(self, formula: Formula, numberings: Mapping[str, Numbering]) -> None:
        self.intercept = formula.intercept
        self.numberings = numberings
        self.factors = [variable for variable in formula.variables if variable.key in numberings]
        self.names = [INTERCEPT] if formula.intercept else []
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
        self.dense_width = int(formula.intercept) + sum(len(piece.shifts) for piece in self._pieces)

    def unseen(self, values: Values) -> dict[Node, Flags]:
        """Return the rows with a level that was not learnt, for each factor that has such rows."""
        rows = {factor: values.unseen(factor, self.numberings[factor.key]) for factor in self.factors}
        return {factor: unseen for factor, unseen in rows.items() if unseen.any()}

    def matrix(self, values: Values, compiled: bool) -> Matrix:
        """Return the columns for some rows. A level that was not learnt is an error."""
        # A factor with a single level has no column, but another level of it cannot be predicted either.
        numbered = {factor: values.numbered(factor, self.numberings[factor.key]) for factor in self.factors}
        dense = [Dense(0, None)] if self.intercept else []
        coded = []
        for piece in self._pieces:
            if not piece.factors and not piece.sum_codings and len(piece.multipliers) == 1:
                dense.append(Dense(piece.at, values.numbers(piece.multipliers[0])))
                continue
            codes, cells = self._cells(piece, numbered) if piece.factors else (None, piece.cells)
            places = {factor: numbered[factor][1].take(numbered[factor][0]) for factor in piece.sum_codings}
            for shift, choice in piece.shifts:
                multiplier = _product(piece, choice, values, places)
                if codes is None:
                    dense.append(Dense(piece.at + shift, multiplier))
                else:
                    coded.append(Coded(codes, np.where(cells < 0, -1, cells + shift), multiplier))
        return Matrix(values.size, len(self.names), dense, coded, compiled)

    def _add(self, term: Term, contrasts: _Contrasts) -> None:
        at, stride = len(self.names), 1
        names: list[list[str]] = []  # of each variable's columns
        offsets: dict[Node, Floats] = {}  # how far each level of a factor moves the cell
        steps: dict[Node, list[tuple[int, int]]] = {}  # how far each column of a multiplier moves it
        sum_codings: dict[Node, _SumCoding] = {}
        for variable in term:
            if variable.key not in self.numberings:
                own = _numeric_names(variable)
            elif variable not in contrasts:
                continue
            elif contrast_of(variable).coding == "sum":
                own, sum_codings[variable] = self._sum_coded(variable, contrasts[variable])
            else:
                own, columns = self._treatment_coded(variable, contrasts[variable])
                offsets[variable] = columns * stride
            if variable not in offsets:
                steps[variable] = [(k * stride, k) for k in range(len(own))]
            names.append(own)
            stride *= len(own)
        if at + stride > MAX_COLUMNS:
            raise FormulaError(
                f"With {quoted(term_label(term))} the model has {at + stride:,} coefficients or more, and "
                f"the limit is {MAX_COLUMNS:,}. Use fewer terms, or factors with fewer levels."
            )
        if not stride:
            return
        self.names += [":".join(reversed(parts)) for parts in product(*reversed(names))]
        cells = np.full(1, float(at))
        for offset in offsets.values():
            cells = np.add.outer(offset, cells).ravel()
        shifts = [
            (sum(step for step, _ in chosen), tuple(k for _, k in chosen))
            for chosen in product(*steps.values())
        ]
        cells = np.nan_to_num(cells, nan=-1).astype(np.intp)
        self._pieces.append(_Piece(at, tuple(offsets), cells, tuple(steps), shifts, sum_codings))

    def _treatment_coded(self, factor: Node, reduced: bool) -> tuple[list[str], Floats]:
        """Return the names of a factor's columns, and each level's column, which is NaN for the baseline."""
        labels = self.numberings[factor.key].labels
        baseline = omitted_place(factor, labels)
        columns = np.arange(len(labels), dtype=float)
        if not reduced:
            return [f"{factor.label}[{label}]" for label in labels], columns
        columns[baseline:] -= 1
        columns[baseline] = np.nan
        others = labels[:baseline] + labels[baseline + 1 :]
        return [f"{factor.label}[T.{label}]" for label in others], columns

    def _sum_coded(self, factor: Node, reduced: bool) -> tuple[list[str], _SumCoding]:
        """Return the names of a factor's columns and their coding. As in patsy, the full set has a mean."""
        labels = self.numberings[factor.key].labels
        omitted = omitted_place(factor, labels)
        others = [place for place in range(len(labels)) if place != omitted]
        names = [f"{factor.label}[S.{labels[place]}]" for place in others]
        if reduced:
            return names, _SumCoding(omitted, [*others])
        return [f"{factor.label}[mean]", *names], _SumCoding(omitted, [None, *others])

    def _cells(self, piece: _Piece, numbered: Mapping[Node, tuple[Ints, Ints]]) -> tuple[Ints, Ints]:
        """Return a code for each row, and the column of each code."""
        if len(piece.factors) == 1:
            codes, places = numbered[piece.factors[0]]
            return codes, looked_up(piece.cells, places, -1)
        parts, stride = [], 1
        for factor in piece.factors:
            codes, places = numbered[factor]
            parts.append((places * stride).take(codes))
            stride *= len(self.numberings[factor.key].labels)
        return reduce(np.add, parts), piece.cells


def _numeric_names(variable: Node) -> list[str]:
    width = width_of(variable)
    return [variable.label] if width is None else [f"{variable.label}[{k + 1}]" for k in range(width)]


def _product(
    piece: _Piece, choice: Sequence[int], values: Values, places: Mapping[Node, Ints]
) -> Array | None:
    """Return the product of one column of each multiplier, or None where there are no multipliers."""
    columns = []
    for variable, k in zip(piece.multipliers, choice, strict=True):
        if variable in piece.sum_codings:
            columns.append(piece.sum_codings[variable].column(k, places[variable]))
        else:
            numbers = values.floats(variable)
            columns.append(numbers if numbers.ndim == 1 else numbers[:, k])
    if len(columns) < 2:
        return columns[0] if columns else None
    label = term_label(piece.multipliers)
    product: Array = values.checked(reduce(np.multiply, columns), label, *piece.multipliers)
    return product


def _contrasts(term: Term, factors: Sequence[Node], spanned: set[frozenset[Node]]) -> list[_Contrasts]:
    """Return the fewest pieces that add the term to what is spanned, and nothing twice.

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
                _join(larger | {extra: False}, pieces)
                return
    pieces.append(piece)
    pieces.sort(key=len)
