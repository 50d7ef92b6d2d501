"""Bayes' rule, in logs: from priors and class densities to each row's class."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisefit.classify.densities import POSSIBLE_ABOVE, ClassShares, Gaussians
from noisefit.classify.discrete import refuse_negative
from noisefit.classify.features import Features, labels_of, row_name
from noisefit.design.blocks import Block, Design
from noisefit.design.per_row import per_row
from noisefit.errors import DataError
from noisefit.numerics import Floats, Ints
from noisefit.numerics.passes import total
from noisefit.numerics.threads import add

_SCORE_COPIES = 4  # A pass holds about this many numbers for each row and class.


class Agreement(NamedTuple):
    """How the predictions for some rows compare with their true classes."""

    confusion: Floats  # true classes x predicted ones
    log_probability: float  # the sum over the rows, of their true classes; NaN unless it was asked for


def recall_and_precision(confusion: Floats) -> tuple[Floats, Floats]:
    """Return the shares of each class's rows, and of its predictions, that are right, or NaN for none."""
    with np.errstate(invalid="ignore"):
        return confusion.diagonal() / confusion.sum(axis=1), confusion.diagonal() / confusion.sum(axis=0)


@dataclass(frozen=True)
class BayesRule:
    """A class's score is the log of its prior plus the logs of those densities that the model has."""

    priors: Floats
    gaussians: Gaussians | None = None
    categories: ClassShares | None = None
    multinomial: ClassShares | None = None

    def probabilities(self, design: Design, features: Features, logs: bool = False) -> Floats:
        """Return rows x classes, with NaN for a row that is not used."""

        def compute(block: Block) -> Floats:
            scores = self._scores(block, features)
            highest = scores.max(axis=0)
            self._require_possible(block, highest)
            scores -= highest
            if logs:
                scores -= np.log(np.exp(scores).sum(axis=0))
                return np.where(scores > POSSIBLE_ABOVE, scores, -np.inf)
            np.exp(scores, out=scores)
            scores /= scores.sum(axis=0)
            return scores

        return per_row(design, compute, linear=True, block_rows=self._block_rows(features)).T

    def places(self, design: Design, features: Features) -> Ints:
        """Return the place of each row's most probable class, or -1 for a row that is not used."""

        def compute(block: Block) -> Ints:
            return self._most_probable(block, self._scores(block, features))[0]

        places = per_row(design, compute, linear=True, block_rows=self._block_rows(features))[0]
        return np.asarray(np.fmax(places, -1.0).astype(np.intp))

    def agreement(self, design: Design, features: Features, log_probability: bool = False) -> Agreement:
        """Compare the predictions with the design's own classes, in one pass."""
        classes = len(self.priors)

        def summarise(block: Block) -> tuple[Floats, float]:
            scores, labels = self._scores(block, features), labels_of(block)
            predicted, highest = self._most_probable(block, scores)
            confusion = np.bincount(labels * classes + predicted, block.counts, classes**2).astype(float)
            if not log_probability:
                return confusion, math.nan
            scores -= highest
            own = scores[labels, np.arange(block.size)] - np.log(np.exp(scores).sum(axis=0))
            return confusion, total(np.where(own > POSSIBLE_ABOVE, own, -np.inf), block.counts)

        # A value that is not finite raises an error, so any summary is of finite values.
        confusion, logs = design.fold(
            summarise, add, finite=lambda _: True, block_rows=self._block_rows(features)
        )
        return Agreement(confusion.reshape(classes, classes), logs)

    @cached_property
    def _log_priors(self) -> Floats:
        return np.log(self.priors)[:, None]

    def _block_rows(self, features: Features) -> int:
        return features.block_rows(_SCORE_COPIES * len(self.priors))

    def _scores(self, block: Block, features: Features) -> Floats:
        """Return classes x rows."""
        parts = []
        if self.gaussians is not None:
            parts.append(self.gaussians.scores(features.numeric(block)))
        if self.categories is not None:
            parts.append(self.categories.scores(features.indicators(block)))
        if self.multinomial is not None:
            counts = features.numeric(block)
            refuse_negative(counts, block, features.names)
            parts.append(self.multinomial.scores(counts))
        scores = parts[0]
        for part in (*parts[1:], self._log_priors):
            scores += part
        return scores

    def _most_probable(self, block: Block, scores: Floats) -> tuple[Ints, Floats]:
        """Return each row's best class and its score."""
        if block.x.of_large_data:
            from noisefit.classify import kernels

            places, highest = np.empty(block.size, np.intp), np.empty(block.size)
            kernels.highest(scores, places, highest)
        else:
            places, highest = scores.argmax(axis=0), scores.max(axis=0)
        self._require_possible(block, highest)
        return places, highest

    def _require_possible(self, block: Block, highest: Floats) -> None:
        """Refuse a row that no class can have. Where a missing value is the cause, the fold tries again."""
        if highest.min(initial=0.0) > POSSIBLE_ABOVE and highest.max(initial=0.0) < math.inf:
            return
        row = row_name(block, int(np.argmin((highest > POSSIBLE_ABOVE) & (highest < math.inf))))
        shares = self.categories or self.multinomial
        if shares is not None and not shares.probabilities.all():
            raise DataError(
                f"Every class gives {row} a probability of zero: each lacks one of its values. "
                "Fit with a smoothing above 0."
            )
        raise DataError(f"The values in {row} are too far from every class to weigh them. Check their units.")
