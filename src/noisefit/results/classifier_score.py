"""What `Classifier.score` returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from noisefit.classify.rule import Agreement, recall_and_precision
from noisefit.design.blocks import Tally
from noisefit.render.classifier import score_page
from noisefit.render.page import Page, Printable
from noisefit.results.base import Immutable
from noisefit.sources.base import Level
from noisefit.sources.raw import level_text
from noisefit.sources.tables import make_table

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


class ClassifierScore(Immutable, Printable):
    """How well a classifier predicts the classes of some rows. It prints as a summary."""

    _classes: Sequence[Level]
    _agreement: Agreement
    _tally: Tally
    _pandas: bool

    def __init__(self, classes: Sequence[Level], agreement: Agreement, tally: Tally, pandas: bool) -> None:
        vars(self).update(_classes=classes, _agreement=agreement, _tally=tally, _pandas=pandas)

    @property
    def log_score(self) -> float:
        """The mean log probability given to a row's true class. Higher is better, and 0 is perfect."""
        return self._agreement.log_probability / self.nobs

    @property
    def accuracy(self) -> float:
        """The share of rows whose most probable class is their true one."""
        return float(np.trace(self._agreement.confusion)) / self.nobs

    @property
    def confusion(self) -> pd.DataFrame | pl.DataFrame:
        """How many rows of each true class (down) get each prediction (across).

        For pandas data it is a pandas frame with the classes as index and columns. Otherwise it is a polars
        frame whose first column, `true_class`, holds the classes as text.
        """
        counts = self._agreement.confusion.astype(np.int64)
        if self._pandas:
            import pandas as pd

            index, columns = (pd.Index(self._classes, name=name) for name in ("true_class", "predicted"))
            return pd.DataFrame(counts, index, columns)
        labels = [level_text(level) for level in self._classes]
        first = "true_class"
        while first in labels:
            first += "_"
        return make_table({first: labels, **dict(zip(labels, counts.T, strict=True))}, pandas=False)

    @property
    def nobs(self) -> int:
        """The number of rows scored, each as often as its count says."""
        return self._tally.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows left out for a missing value."""
        return self._tally.dropped

    def table(self) -> pd.DataFrame | pl.DataFrame:
        """Return a row for each class, with `class`, `rows`, `recall` and `precision`.

        Recall is the share of the class's rows that are found, and precision the share of its predictions
        that are right. Either is NaN where there are no such rows.
        """
        confusion = self._agreement.confusion
        recall, precision = recall_and_precision(confusion)
        rows = confusion.sum(axis=1).astype(np.int64)
        columns = {"class": list(self._classes), "rows": rows, "recall": recall, "precision": precision}
        return make_table(columns, self._pandas)

    def to_dict(self) -> dict[str, Any]:
        """Return the classes and every property as plain numbers, text and lists."""
        numbers = {name: getattr(self, name) for name in ("log_score", "accuracy", "nobs", "n_dropped")}
        confusion = self._agreement.confusion.astype(np.int64).tolist()
        return {"classes": list(self._classes), **numbers, "confusion": confusion}

    def _page(self) -> Page:
        return score_page(self._classes, self._agreement, self._tally)
