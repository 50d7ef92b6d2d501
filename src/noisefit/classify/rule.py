"""Bayes' rule, in logs: from priors and class densities to each row's class."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from noisefit.classify.densities import Frequencies, Gaussians
from noisefit.classify.discrete import refuse_negative
from noisefit.classify.examples import Batch, Examples
from noisefit.errors import DataError
from noisefit.numerics import Array, Floats, Ints

_POSSIBLE_ABOVE = -1e200  # see densities.IMPOSSIBLE
# Takes a batch's scores, fills in a result for each row, and returns each row's highest score.
_Compute: TypeAlias = Callable[[Floats, Any, bool], Floats]


@dataclass(frozen=True)
class Rule:
    priors: Floats
    gaussians: Gaussians | None = None
    categories: Frequencies | None = None
    multinomial: Frequencies | None = None

    def probabilities(self, examples: Examples, logs: bool = False) -> Floats:
        """Rows x classes, with NaN for a row that is not used."""

        def compute(scores: Floats, out: Floats, _compiled: bool) -> Floats:
            tops = scores.max(axis=0)
            scores -= tops
            if logs:
                scores -= np.log(np.exp(scores).sum(axis=0))
                out.T[:] = np.where(scores > _POSSIBLE_ABOVE, scores, -np.inf)
            else:
                np.exp(scores, out=scores)
                scores /= scores.sum(axis=0)
                out.T[:] = scores
            return np.asarray(tops)

        return self._per_row(examples, compute, np.full(len(self.priors), np.nan))

    def places(self, examples: Examples) -> Ints:
        """Of each row's most probable class, with -1 for a row that is not used."""
        return self._per_row(examples, _highest, np.array(-1))

    def confusion(self, examples: Examples) -> Floats:
        """True classes x predicted ones."""
        classes, names = len(self.priors), examples.features.names

        def summarise(batch: Batch) -> tuple[Any, str | None]:
            places = np.empty(batch.x.size, int)
            trouble = self._trouble(batch, _highest(self._scores(batch, names), places, batch.x.compiled))
            places += batch.labels * classes
            return np.bincount(places, batch.counts, classes**2), trouble

        return np.asarray(self._fold(examples, summarise, np.add, 2), dtype=float).reshape(classes, classes)

    def _per_row(self, examples: Examples, compute: _Compute, unused: Array) -> Array:
        def room(rows: int) -> Array:
            return np.empty((rows, *unused.shape), unused.dtype)

        # In memory, batches write straight into the result.
        whole, names = None if examples.size is None else room(examples.size), examples.features.names

        def summarise(batch: Batch) -> tuple[Any, str | None]:
            piece = room(batch.span) if whole is None else whole[batch.start : batch.start + batch.span]
            out = piece if batch.kept is None else room(batch.x.size)
            trouble = self._trouble(batch, compute(self._scores(batch, names), out, batch.x.compiled))
            if batch.kept is not None:
                piece[:] = unused
                piece[batch.kept] = out
            return [piece], trouble

        pieces = self._fold(examples, summarise, list.__iadd__, 4)
        return np.concatenate(pieces) if whole is None else whole

    def _fold(
        self,
        examples: Examples,
        summarise: Callable[[Batch], tuple[Any, str | None]],
        merge: Callable[[Any, Any], Any],
        copies: int,
    ) -> Any:
        """A row's trouble is raised only here, once the fold has ruled out a missing value as its cause."""
        summary, trouble = examples.fold(
            summarise,
            lambda a, b: (merge(a[0], b[0]), a[1] or b[1]),
            lambda found: found[1] is None,
            copies * len(self.priors),
        )
        if trouble:
            raise DataError(trouble)
        return summary

    def _scores(self, batch: Batch, names: Sequence[str]) -> Floats:
        parts = []
        if self.gaussians is not None:
            parts.append(self.gaussians.scores(batch.x))
        if self.categories is not None and batch.levels is not None:
            parts.append(self.categories.scores(batch.levels))
        if self.multinomial is not None:
            refuse_negative(batch, names)
            parts.append(self.multinomial.scores(batch.x))
        scores = parts[0]
        for part in (*parts[1:], np.log(self.priors)[:, None]):
            scores += part
        return scores

    def _trouble(self, batch: Batch, tops: Floats) -> str | None:
        if tops.min(initial=0.0) > _POSSIBLE_ABOVE and tops.max(initial=0.0) < math.inf:
            return None
        row = batch.row(int(np.argmin((tops > _POSSIBLE_ABOVE) & (tops < math.inf))))
        shares = self.categories or self.multinomial
        if shares is not None and not shares.probabilities.all():
            return (
                f"Every class gives {row} a probability of zero: each lacks one of its values. "
                "Fit with a smoothing above 0."
            )
        return f"The values in {row} are too far from every class to weigh them. Check their units."


def _highest(scores: Floats, places: Ints, compiled: bool) -> Floats:
    if not compiled:
        places[:] = scores.argmax(axis=0)
        return np.asarray(scores.max(axis=0))
    from noisefit.classify import kernels

    tops = np.empty(len(places))
    kernels.highest(scores, places, tops)
    return tops
