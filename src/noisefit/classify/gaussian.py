"""From the classes' moments to their Gaussian distributions, and what to do where those degenerate."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from noisefit.classify.densities import Gaussians
from noisefit.classify.features import Features
from noisefit.classify.moments import Moments, Scatter
from noisefit.classify.options import Shrinkage
from noisefit.classify.rank import Whitening, cholesky_whiteners, whitening_from_rows
from noisefit.design.blocks import Design
from noisefit.errors import FitError, listed, quoted
from noisefit.numerics import EPSILON, Flags, Floats, Ints
from noisefit.solvers.least_squares.normal_equations import column_rounding


class GaussianFit(NamedTuple):
    density: Gaussians
    loglik: float
    parameters: int
    notes: list[str]
    shrinkage: Floats | None  # for each covariance
    regular: bool  # No variance had to be borrowed.


def fit_gaussians(
    design: Design, features: Features, moments: Moments, shrinkage: Shrinkage = None
) -> GaussianFit:
    """Return the classes' Gaussians. The rows are read again only if a covariance is nearly singular."""
    return _GaussianFitter(design, features, moments).fit(shrinkage)


class _GaussianFitter:
    """Its arrays have a row for each class, or for each covariance, and a column for each feature."""

    def __init__(self, design: Design, features: Features, moments: Moments) -> None:
        self.design, self.features, self.moments = design, features, moments
        if not moments.counts.all():
            k, column = np.argwhere(moments.counts == 0)[0]
            raise FitError(
                f"Column {quoted(features.names[column])} is missing in every row of class "
                f"{quoted(features.classes[k])}, so its distribution there is unknown. Leave the column out."
            )
        # Measured from the mean nearest to zero, no class's values grow, so none lose digits.
        means = moments.anchors + moments.deltas
        magnitudes = np.abs(means)
        self.origin = means[magnitudes.argmin(axis=0), np.arange(means.shape[1])]
        self.means = (moments.anchors - self.origin) + moments.deltas
        self.pooled = moments.kind is Scatter.POOLED
        self.magnitudes = magnitudes.max(axis=0, keepdims=True) if self.pooled else magnitudes
        self.counts = moments.counts.sum(axis=0, keepdims=True) if self.pooled else moments.counts
        self.variances = moments.squares() / self.counts
        self.constant = self.variances <= (EPSILON * self.magnitudes) ** 2
        self.used = np.ones(len(self.origin), bool)
        self.notes: list[str] = []
        self.regular = True

    def fit(self, shrinkage: Shrinkage) -> GaussianFit:
        unit, scatter = self.moments.unit, self.moments.scatter
        if self.constant.any():
            self._leave_out_constants()
            self._borrow_variances(shrunk=shrinkage is not None)
        amounts = None
        mean_squares = np.where(self.constant, 0.0, 1.0)  # of the whitened columns
        if self.moments.kind is Scatter.DIAGONAL:
            whiteners = self.used / np.sqrt(np.where(self.used, self.variances, 1.0))
        elif not self.used.any():
            whiteners = np.zeros_like(scatter)
        elif shrinkage is not None:
            whiteners, amounts = self._shrunk_whiteners(shrinkage)
            mean_squares = ((whiteners @ scatter) * whiteners).sum(axis=2) / self.counts
        else:
            whiteners = self._whiteners()
        density = Gaussians(self.origin if unit is None else self.origin / unit, unit, self.means, whiteners)
        log_factor = (0.0 if unit is None else np.log(unit)) - 0.5 * math.log(2 * math.pi)
        loglik = (self.counts * self.used * (density.log_heights + log_factor - 0.5 * mean_squares)).sum()
        width = int(np.count_nonzero(self.used))
        second_moments = len(whiteners) * (width if density.independent else width * (width + 1) // 2)
        parameters = len(self.features.classes) * width + second_moments
        return GaussianFit(density, float(loglik), parameters, self.notes, amounts, self.regular)

    def _names(self, chosen: Flags | Ints | np.bool_) -> str:
        return listed(self.features.names[at] for at in np.arange(len(self.used))[chosen].tolist())

    def _leave_out_constants(self) -> None:
        same_means = np.ptp(self.means, axis=0) <= 2 * EPSILON * self.magnitudes.max(axis=0)
        self.used = ~(self.constant.all(axis=0) & same_means)
        if not self.used.all():
            self.notes.append(f"Left out, being the same in every row: {self._names(~self.used)}.")

    def _borrow_variances(self, shrunk: bool) -> None:
        """Replace each variance of zero, at which the likelihood has no maximum."""
        constant, everywhere = self.constant & self.used, self.constant.all(axis=0) & self.used
        if not constant.any():
            return
        if self.moments.kind is not Scatter.DIAGONAL and not shrunk:
            for k in np.flatnonzero(constant.any(axis=1)).tolist():
                self._require_rows(k, int(self.used.sum()))
        if everywhere.any():
            self.notes.append(
                f"Constant within every class but not between them: {self._names(everywhere)}. Check that "
                "this does not give the class away. The variance is as if one more row had the spread of all "
                "rows."
            )
        somewhere = constant & ~everywhere
        if somewhere.any():
            classes = listed(self.features.classes[k] for k in np.flatnonzero(somewhere.any(axis=1)).tolist())
            self.notes.append(
                f"Constant within a class ({classes}): {self._names(somewhere.any(axis=0))}. The variance "
                "there is as if the class had one more row, with the spread of the other classes."
            )
        counts, total = self.moments.counts, self.counts.sum(axis=0)
        overall_mean = (self.means * counts).sum(axis=0) / total
        between = (np.square(self.means - overall_mean) * counts).sum(axis=0) / total
        within = (self.variances * self.counts).sum(axis=0) / total
        borrowed = np.where(everywhere, between, within) / (self.counts + 1)
        self.variances = np.where(constant, borrowed, self.variances)
        self.regular = False

    def _require_rows(self, k: int, width: int) -> None:
        """Refuse covariance k, which is known to be singular, if too few rows are the cause."""
        rows = self.counts[k, 0]
        means = len(self.features.classes) if self.pooled else 1
        if rows - means >= width:
            return
        if self.pooled:
            subject, simpler = f"The {means} classes together have", "naive_bayes"
        else:
            subject, simpler = f"Class {quoted(self.features.classes[k])} has", "lda"
        columns = len(self.used)
        raise FitError(
            f"{subject} {rows:g} {'row' if rows == 1 else 'rows'}, but a covariance of {columns:,} "
            f"{'column' if columns == 1 else 'columns'} needs {columns + means:,}. Use more rows, fewer "
            f"columns, shrinkage='auto' or model={simpler!r}."
        )

    def _correlations(self, covariances: slice = slice(None)) -> tuple[Floats, Floats]:
        """Return the used columns' correlations and spreads. A constant column correlates with no other."""
        used, scatter = self.used, self.moments.scatter[covariances]
        spreads = np.sqrt(self.variances[covariances, used])
        scales = ~self.constant[covariances, used] / spreads / np.sqrt(self.counts[covariances])
        if not used.all():
            scatter = scatter[:, used][:, :, used]
        correlations = scatter * scales[:, None] * scales[:, :, None]
        np.einsum("kjj->kj", correlations)[:] = 1.0
        return correlations, spreads

    def _widened(self, whiteners: Floats) -> Floats:
        """Return the used columns' whiteners with zeros for the other columns."""
        if self.used.all():
            return whiteners
        width, columns = len(self.used), np.flatnonzero(self.used)
        wide = np.zeros((len(whiteners), width, width))
        wide[:, columns[:, None], columns] = whiteners
        return wide

    def _shrunk_whiteners(self, shrinkage: float | str) -> tuple[Floats, Floats]:
        """Return the whiteners and the amounts. Only correlations shrink, so that units cannot matter."""
        correlations, spreads = self._correlations()
        width = spreads.shape[1]
        off_diagonal = correlations - np.eye(width)
        if shrinkage == "auto":
            # The oracle approximating shrinkage of Chen, Wiesel, Eldar and Hero (2010), in its large-p form.
            squares = np.square(off_diagonal).sum(axis=(1, 2))
            wanted = squares + width + width**2
            amounts = wanted / np.maximum((self.counts[:, 0] + 1) * squares, wanted)
        else:
            amounts = np.full(len(spreads), shrinkage)
        try:
            lower = np.linalg.cholesky(off_diagonal * (1 - amounts[:, None, None]) + np.eye(width))
        except np.linalg.LinAlgError:
            raise FitError(
                f"A covariance is still singular with shrinkage={quoted(shrinkage)}. Use a larger number."
            ) from None
        return self._widened(np.tril(np.linalg.inv(lower)) / spreads[:, None]), amounts

    def _whiteners(self) -> Floats:
        whiteners = self._from_moments(slice(None))
        if whiteners is not None:
            return self._widened(whiteners)
        pooled = self._from_rows(only_class=None)
        self._leave_out_aliases(pooled)
        if self.pooled:
            return self._completed(0, pooled)[None]
        whiteners = self._from_moments(slice(None))
        if whiteners is not None:
            return self._widened(whiteners)
        return np.array([self._class_whitener(k) for k in range(len(self.counts))])

    def _from_moments(self, covariances: slice) -> Floats | None:
        """Return these covariances' whiteners of the used columns, unless their rank is in doubt."""
        correlations, spreads = self._correlations(covariances)
        if not self.used.any():
            return correlations
        rounding = column_rounding(len(self.used), self.features.rounding)
        errors = np.where(self.constant, 0.0, rounding * (self.magnitudes + np.sqrt(np.abs(self.variances))))
        whiteners = cholesky_whiteners(correlations, errors[covariances, self.used] / spreads)
        return None if whiteners is None else whiteners / spreads[:, None]

    def _from_rows(self, only_class: int | None) -> Whitening:
        constant = self.constant.all(axis=0) if only_class is None else self.constant[only_class]
        columns = np.flatnonzero(self.used & ~constant)
        return whitening_from_rows(self.design, self.features, columns, self.moments.unit, only_class)

    def _class_whitener(self, k: int) -> Floats:
        quick = self._from_moments(slice(k, k + 1))
        if quick is not None:
            return np.asarray(self._widened(quick)[0])
        own = self._from_rows(only_class=k)
        if len(own.aliased):
            self._require_rows(k, int(self.used.sum()))
            raise FitError(
                f"{self._names(own.aliased)}: a combination of the earlier columns within class "
                f"{quoted(self.features.classes[k])}, whose covariance is therefore singular. "
                "Leave it out, or use shrinkage='auto' or model='lda'."
            )
        return self._completed(k, own)

    def _completed(self, k: int, whitening: Whitening) -> Floats:
        """Return the whitener of covariance k, with the constant columns that borrowed a variance."""
        whitener = np.zeros_like(self.moments.scatter[k])
        whitener[np.ix_(whitening.kept, whitening.kept)] = whitening.whitener * math.sqrt(self.counts[k, 0])
        borrowed = np.flatnonzero(self.used & self.constant[k])
        whitener[borrowed, borrowed] = self.variances[k, borrowed] ** -0.5
        return np.asarray(whitener)

    def _leave_out_aliases(self, pooled: Whitening) -> None:
        """A column that depends on others within the classes says nothing only if it does between them."""
        if len(pooled.separating):
            self._require_rows(int(self.counts.argmin()), int(self.used.sum()))
            raise FitError(
                f"{self._names(pooled.separating[:1])}: a combination of the earlier columns within every "
                "class but not between them, so the covariance is singular and the likelihood has no "
                "maximum. If it gives the class away, leave it out; else use shrinkage='auto'."
            )
        if len(pooled.aliased):
            self.used[pooled.aliased] = False
            self.notes.append(
                f"Left out, being a combination of earlier columns: {self._names(pooled.aliased)}."
            )
