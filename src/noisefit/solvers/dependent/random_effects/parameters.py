"""How theta gives the covariance of each level's effects, as a multiple of sigma^2.

A term's covariance is F F', where F is `axes` times a lower triangle whose cells are the sinh of theta.
So theta is unbounded, it is a logarithm where a variance is large, and a variance of 0 is an ordinary point.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.solvers.dependent.random_effects.columns import EffectNames, GroupedColumns

_ZERO = 1e-5  # a theta below this is 0: such a variance is 1e-10 of what one level's rows can measure


class TermAxes(NamedTuple):
    """The coordinates of one random term."""

    grouping: int  # its place
    term: int  # the place among that grouping's terms
    axes: Floats  # working effects x coordinates; a typical level measures each with an error of sigma
    sizes: Floats  # for each row of the triangle, the unit of its cells beside the diagonal


@cache
def lower_triangle(width: int) -> tuple[Ints, Ints]:
    """Return the rows and columns of a triangle's cells, in the order of theta."""
    rows, columns = np.tril_indices(width)
    return rows, columns


class VarianceParameters:
    """The map from theta to the factors of the covariances, and to the estimates that users see."""

    def __init__(self, groupings: Sequence[GroupedColumns], terms: Sequence[TermAxes]) -> None:
        self.groupings = groupings
        self.terms = terms
        self.parts: list[slice] = []  # of theta, for each term
        self._units: list[Floats] = []  # of the cells of each term's triangle
        self.count = sum(len(lower_triangle(len(term.sizes))[0]) for term in terms)
        self.diagonal = np.zeros(self.count, bool)  # which cells of theta lie on a triangle's diagonal
        # For each grouping: its terms' axes side by side, and the cell of their triangles for each theta.
        self.axes = [np.empty((columns.width, columns.width)) for columns in groupings]
        self.bases = [np.zeros((self.count, columns.width, columns.width)) for columns in groupings]
        start = 0
        for term in terms:
            rows, columns = lower_triangle(len(term.sizes))
            units = np.where(rows == columns, 1.0, term.sizes[rows])
            cells = np.arange(start, start + len(rows))
            own = groupings[term.grouping].slices[term.term]
            self.axes[term.grouping][:, own] = term.axes
            self.bases[term.grouping][cells, own.start + rows, own.start + columns] = units
            self.parts.append(slice(start, start + len(rows)))
            self._units.append(units)
            self.diagonal[cells] = rows == columns
            start += len(rows)

    def along_axes(self, theta: Floats, grouping: int) -> tuple[Floats, Floats]:
        """Return a grouping's triangles as one matrix, and its derivatives with theta on the first axis."""
        basis = self.bases[grouping]
        triangles = (np.sinh(theta) @ basis.reshape(self.count, -1)).reshape(basis.shape[1:])
        return triangles, np.cosh(theta)[:, None, None] * basis

    def factors(self, theta: Floats) -> list[Floats]:
        """Return F for each grouping, in working coordinates."""
        return [axes @ self.along_axes(theta, at)[0] for at, axes in enumerate(self.axes)]

    def factor_slopes(self, theta: Floats) -> list[Floats]:
        """Return their derivatives, with theta on the first axis."""
        return [axes @ self.along_axes(theta, at)[1] for at, axes in enumerate(self.axes)]

    def triangles(self, theta: Floats) -> list[Floats]:
        """Return the factor of each term in its own coordinates."""
        triangles = []
        for term, part, units in zip(self.terms, self.parts, self._units, strict=True):
            triangle = np.zeros((len(term.sizes), len(term.sizes)))
            triangle[lower_triangle(len(triangle))] = np.sinh(theta[part]) * units
            triangles.append(triangle)
        return triangles

    def theta_of(self, triangles: Sequence[Floats]) -> Floats:
        """Return the theta that gives these `triangles`."""
        cells = np.concatenate([triangle[lower_triangle(len(triangle))] for triangle in triangles])
        return np.asarray(np.arcsinh(cells / np.concatenate(self._units)))

    def rounded(self, theta: Floats) -> Floats:
        """Return theta with the variances that are as good as 0 set to it, and the cells below those."""
        tiny = np.abs(theta) < _ZERO
        if not tiny[self.diagonal].any():
            return theta
        theta = theta.copy()
        for term, part in zip(self.terms, self.parts, strict=True):
            columns = lower_triangle(len(term.sizes))[1]
            theta[part][tiny[part] & tiny[part][self.diagonal[part]][columns]] = 0.0
        return theta

    def estimates(self, theta: Floats, sigma: float) -> dict[str, float]:
        """Return the sds and correlations by name. Beside an sd of 0, a correlation is NaN."""
        estimates = {}
        for names, factor, _ in self._stated(theta):
            sds = [math.hypot(*row) for row in factor.tolist()]
            for effect, sd in zip(names.names, sds, strict=True):
                estimates[estimate_name("sd", names, effect)] = sigma * sd
            for i, j in combinations(range(len(sds)), 2):
                cosine = (factor[i] / sds[i]) @ (factor[j] / sds[j]) if sds[i] and sds[j] else math.nan
                estimates[estimate_name("cor", names, names.names[i], names.names[j])] = float(cosine)
        return estimates

    def at_boundary(self, theta: Floats) -> tuple[str, ...]:
        """Return the names of the variances at 0, and of the correlations of a singular covariance."""
        if theta[self.diagonal].all():
            return ()
        found = []
        for names, factor, triangle in self._stated(theta):
            varying = [effect for effect, row in zip(names.names, factor, strict=True) if row.any()]
            found += [estimate_name("sd", names, effect) for effect in names.names if effect not in varying]
            if np.linalg.matrix_rank(triangle) < len(varying):
                found += [estimate_name("cor", names, *pair) for pair in combinations(varying, 2)]
        return tuple(found)

    def _stated(self, theta: Floats) -> Iterator[tuple[EffectNames, Floats, Floats]]:
        """Yield each term's names, its factor for the formula's own columns, and its triangle."""
        for term, triangle in zip(self.terms, self.triangles(theta), strict=True):
            yield self.names_of(term), self.stated_axes(term) @ triangle, triangle

    def names_of(self, term: TermAxes) -> EffectNames:
        """Return the names of a term's grouping and effects."""
        return self.groupings[term.grouping].terms[term.term]

    def stated_axes(self, term: TermAxes) -> Floats:
        """Return the matrix that turns a term's coordinates into the effects of the formula's columns."""
        columns = self.groupings[term.grouping]
        return columns.to_stated[columns.slices[term.term]] @ term.axes

    def to_json(self) -> list[dict[str, Any]]:
        """Return what `from_json` needs."""
        return [term._asdict() for term in self.terms]

    @classmethod
    def from_json(
        cls, saved: Sequence[Mapping[str, Any]], groupings: Sequence[GroupedColumns]
    ) -> VarianceParameters:
        """Rebuild it. Shapes that disagree raise ValueError."""
        terms = []
        for term in saved:
            grouping, place = int(term["grouping"]), int(term["term"])
            width = len(groupings[grouping].terms[place].names)
            axes = np.array(term["axes"], dtype=float).reshape(groupings[grouping].width, width)
            terms.append(TermAxes(grouping, place, axes, np.array(term["sizes"], dtype=float).reshape(width)))
        return cls(groupings, terms)


def estimate_name(kind: str, term: EffectNames, *effects: str) -> str:
    """Return the name of an "sd" or a "cor" in `Fit.dependence`."""
    return f"{kind}({','.join(effects)}|{':'.join(term.grouping)})"
