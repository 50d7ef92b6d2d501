"""From the classes' moments to their Gaussian distributions, and what to do where those degenerate."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from noisefit.classify import rank
from noisefit.classify.densities import Gaussians
from noisefit.classify.examples import Examples
from noisefit.classify.moments import Moments, Scatter
from noisefit.errors import FitError, listed, quoted
from noisefit.numerics import EPSILON, Flags, Floats, Ints
from noisefit.solvers.least_squares.normal_equations import column_rounding

Shrinkage: TypeAlias = float | Literal["auto"] | None


class GaussianFit(NamedTuple):
    density: Gaussians
    loglik: float
    parameters: int
    notes: list[str]
    shrinkage: Floats | None  # for each covariance
    regular: bool  # no variance had to be borrowed


def fit_gaussians(
    examples: Examples, moments: Moments, unit: Floats | None, shrinkage: Shrinkage = None
) -> GaussianFit:
    return _Fitting(examples, moments, unit).fit(shrinkage)


class _Fitting:
    """Arrays have a row for each class, or for each covariance, and a column for each feature."""

    def __init__(self, examples: Examples, moments: Moments, unit: Floats | None) -> None:
        self.examples, self.moments, self.unit = examples, moments, unit
        self.names, _, self.classes = examples.features
        self.notes: list[str] = []
        self.regular = True
        if not moments.counts.all():
            k, column = np.argwhere(moments.counts == 0)[0]
            raise FitError(
                f"Column {quoted(self.names[column])} is missing in every row of class "
                f"{quoted(self.classes[k])}, so its distribution there is unknown. Leave the column out."
            )
        # Measured from the mean nearest to zero, no class's values grow, so none lose digits.
        means = moments.anchors + moments.deltas
        magnitudes = np.abs(means)
        self.origin = means[magnitudes.argmin(axis=0), np.arange(means.shape[1])]
        self.means = (moments.anchors - self.origin) + moments.deltas
        self.pooled = moments.kind is Scatter.POOLED
        self.largest = magnitudes.max(axis=0)
        self.magnitudes = self.largest[None] if self.pooled else magnitudes
        self.counts = moments.counts.sum(axis=0, keepdims=True) if self.pooled else moments.counts
        self.variances = moments.squares() / self.counts
        self.flat = self.variances <= (EPSILON * self.magnitudes) ** 2
        self.used = np.ones(len(self.origin), bool)
        self.rounding = column_rounding(len(self.origin), examples.rounding)

    def fit(self, shrinkage: Shrinkage) -> GaussianFit:
        variances = self._settle_constants(bool(shrinkage)) if self.flat.any() else self.variances
        amounts, misfit = None, 1.0 - self.flat  # each whitened column's mean square
        if self.moments.kind is Scatter.DIAGONAL:
            whiteners = self.used / np.sqrt(np.where(self.used, variances, 1.0))
        elif not self.used.any():
            whiteners = np.zeros_like(self.moments.scatter)
        else:
            spreads = np.sqrt(variances[:, self.used])
            if shrinkage:
                whiteners, amounts = self._shrunk_whiteners(spreads, shrinkage)
                misfit = ((whiteners @ self.moments.scatter) * whiteners).sum(axis=2) / self.counts
            else:
                whiteners = self._whiteners(spreads)
        shift = self.origin if self.unit is None else self.origin / self.unit
        density = Gaussians(shift, self.unit, self.means, whiteners)
        constant = (0.0 if self.unit is None else np.log(self.unit)) - 0.5 * math.log(2 * math.pi)
        loglik = (self.counts * self.used * (density.log_heights + constant - 0.5 * misfit)).sum()
        width = int(np.count_nonzero(self.used))
        second_moments = len(whiteners) * (width if density.independent else width * (width + 1) // 2)
        parameters = len(self.classes) * width + second_moments
        return GaussianFit(density, float(loglik), parameters, self.notes, amounts, self.regular)

    def _named(self, chosen: Flags | Ints | list[int]) -> str:
        return listed(self.names[at] for at in np.arange(len(self.used))[chosen].tolist())

    def _settle_constants(self, shrunk: bool) -> Floats:
        """The variances to use. Where one is zero the likelihood has no maximum."""
        everywhere = self.flat.all(axis=0)
        alike = np.ptp(self.means, axis=0) <= 2 * EPSILON * self.largest
        self.used = ~(everywhere & alike)
        if not self.used.all():
            self.notes.append(f"Left out, being the same in every row: {self._named(~self.used)}.")
        flat = self.flat & self.used
        if not flat.any():
            return self.variances
        if self.moments.kind is not Scatter.DIAGONAL and not shrunk:
            for k in np.flatnonzero(flat.any(axis=1)).tolist():
                self._require_rows(k, int(self.used.sum()))
        counts, total = self.moments.counts, self.counts.sum(axis=0)
        within = (self.variances * self.counts).sum(axis=0) / total
        between = (np.square(self.means - (self.means * counts).sum(axis=0) / total) * counts).sum(axis=0)
        self.regular = False
        if (telling := everywhere & self.used).any():
            self.notes.append(
                f"Constant within every class but not between them: {self._named(telling)}. Check that this "
                "does not give the class away. The variance is as if one more row had the spread of all rows."
            )
        some = flat & ~everywhere
        if some.any():
            classes = listed(self.classes[k] for k in np.flatnonzero(some.any(axis=1)).tolist())
            self.notes.append(
                f"Constant within a class ({classes}): {self._named(some.any(axis=0))}. The variance there "
                "is as if the class had one more row, with the spread of the other classes."
            )
        borrowed = np.where(everywhere, between / total, within) / (self.counts + 1)
        return np.where(flat, borrowed, self.variances)

    def _require_rows(self, k: int, width: int) -> None:
        """For a covariance that is known to be singular, in case this is why."""
        rows, means = self.counts[k, 0], len(self.classes) if self.pooled else 1
        if rows - means < width:
            columns = len(self.used)
            who = (
                f"The {means} classes together have"
                if self.pooled
                else f"Class {quoted(self.classes[k])} has"
            )
            raise FitError(
                f"{who} {rows:g} row{'s' * bool(rows != 1)}, but a covariance of {columns:,} "
                f"column{'s' * (columns != 1)} needs {columns + means:,}. Use more rows, fewer columns, "
                f"shrinkage='auto' or model={'naive_bayes' if self.pooled else 'lda'!r}."
            )

    def _kept(self, matrices: Floats) -> Floats:
        return matrices if self.used.all() else matrices[:, self.used][:, :, self.used]

    def _widened(self, whiteners: Floats) -> Floats:
        if self.used.all():
            return whiteners
        wide, (columns,) = np.zeros_like(self.moments.scatter), self.used.nonzero()
        wide[:, columns[:, None], columns] = whiteners
        return wide

    def _correlations(self, spreads: Floats) -> Floats:
        """Of the used columns. One that is constant has none."""
        varying = ~self.flat[:, self.used] / spreads / np.sqrt(self.counts)
        return np.asarray(self._kept(self.moments.scatter) * varying[:, None] * varying[:, :, None])

    def _shrunk_whiteners(self, spreads: Floats, shrinkage: float | str) -> tuple[Floats, Floats]:
        """Correlations move toward zero and variances stay, so that units cannot matter."""
        identity = np.eye(spreads.shape[1])
        correlations = self._correlations(spreads) * (1 - identity)
        amounts = np.full(len(spreads), 0.0 if shrinkage == "auto" else shrinkage)
        if shrinkage == "auto":
            # The oracle approximating shrinkage of Chen, Wiesel, Eldar and Hero (2010), in its large-p form.
            width, squares = len(identity), np.square(correlations).sum(axis=(1, 2))
            wanted = squares + width + width**2
            amounts = wanted / np.maximum((self.counts[:, 0] + 1) * squares, wanted)
        try:
            lower = np.linalg.cholesky(correlations * (1 - amounts[:, None, None]) + identity)
        except np.linalg.LinAlgError:
            raise FitError(
                f"A covariance is still singular with shrinkage={quoted(shrinkage)}. Use a larger number."
            ) from None
        return self._widened(np.tril(np.linalg.inv(lower)) / spreads[:, None]), amounts

    def _whiteners(self, spreads: Floats) -> Floats:
        (columns,) = self.used.nonzero()
        flat, correlations = self.flat[:, columns], self._correlations(spreads)
        np.einsum("kjj->kj", correlations)[:] = 1.0
        uncertainties = self.rounding * (self.magnitudes + np.sqrt(np.abs(self.variances))) * ~self.flat
        plain = rank.plain_whiteners(correlations, uncertainties[:, columns] / spreads)
        if plain is not None:
            return self._widened(plain / spreads[:, None])
        roots = rank.refined_roots(self.examples, self.moments, self.unit, columns, correlations, spreads)
        roots *= ~flat[:, None]
        borrowed = np.eye(len(columns)) * (spreads * flat * np.sqrt(self.counts))[:, None]
        within = np.concatenate([*roots, borrowed[0] * flat.all(axis=0)]) / math.sqrt(self.counts.sum())
        shared, dependent = rank.orthogonalise(within, uncertainties.max(axis=0)[columns])
        self._leave_out_aliases(dependent, columns, uncertainties.max(axis=0)[columns])
        roots = np.concatenate([roots, borrowed], axis=1)
        kept = self.used[columns]
        if self.pooled:
            return self._widened(shared[kept][:, kept][None])
        whiteners = []
        for k, root in enumerate(roots[:, :, kept] / np.sqrt(self.counts[:, :, None])):
            whitener, dependent = rank.orthogonalise(root, uncertainties[k, self.used])
            if dependent:
                self._require_rows(k, len(whitener))
                raise FitError(
                    f"{self._named(columns[kept][list(dependent)])}: a combination of the earlier columns "
                    f"within class {quoted(self.classes[k])}, whose covariance is therefore singular. "
                    "Leave it out, or use shrinkage='auto' or model='lda'."
                )
            whiteners.append(whitener)
        return self._widened(np.array(whiteners))

    def _leave_out_aliases(self, dependent: dict[int, Floats], columns: Ints, uncertainties: Floats) -> None:
        """A column that depends on others within the classes says nothing only if it does between them."""
        means = self.means[:, columns]
        spreads = np.sqrt(self.variances[:, columns].max(axis=0))
        uncertainties = uncertainties + rank.RESOLUTION * (spreads + np.ptp(means, axis=0))
        for at, combination in dependent.items():
            if np.ptp(means @ combination) > 4 * np.linalg.norm(combination * uncertainties):
                self._require_rows(int(self.counts.argmin()), len(columns))
                raise FitError(
                    f"{self._named(columns[[at]])}: a combination of the earlier columns within every class "
                    "but not between them, so the covariance is singular and the likelihood has no maximum. "
                    "If it gives the class away, leave it out; else use shrinkage='auto'."
                )
        if dependent:
            aliases = columns[list(dependent)]
            self.used[aliases] = False
            self.notes.append(f"Left out, being a combination of earlier columns: {self._named(aliases)}.")
