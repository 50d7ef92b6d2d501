"""Scoring a file a chunk at a time with any saved model, so that no row stops the others."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from noisefit.design.dataset import model_roles, placed_roles, require_columns
from noisefit.design.model import Model
from noisefit.design.spec import TERMS_ONLY, Needs
from noisefit.design.support import Support
from noisefit.design.variables import SetValues
from noisefit.errors import NoisefitError, quoted
from noisefit.inference.row_status import RowJudge
from noisefit.inference.tails import LEVEL
from noisefit.numerics import Flags
from noisefit.results.fit import Fit
from noisefit.results.group_rows import group_roles
from noisefit.results.groups import GroupFits
from noisefit.results.quantiles import QuantileFits
from noisefit.sources.base import Chunk, Factor, Role, Source
from noisefit.sources.memory import ChunkSource
from noisefit.sources.raw import level_text

if TYPE_CHECKING:
    from noisefit.results.classifier import Classifier

_WRITTEN = ("estimate", "lower", "upper")


class BatchOptions(NamedTuple):
    """The options of `noisefit predict`. Each is None or false unless it was given."""

    level: float | None
    kind: str | None
    center: str | None
    original_scale: bool
    observed: bool
    population: bool

    def refuse_all_but(self, allowed: Sequence[str], model: str) -> None:
        given = [name for name, value in self._asdict().items() if value is not None and value is not False]
        refused = [name for name in given if name not in allowed]
        if refused:
            raise NoisefitError(f"--{refused[0].replace('_', '-')} is for a fit, not {model}. Leave it out.")


class ScoredChunk(NamedTuple):
    columns: dict[str, Any]
    statuses: Factor
    empty: Flags  # the rows without an estimate


class Batch(ABC):
    """`remarks` say what the columns mean, where that may come as a surprise."""

    def __init__(self, model: Model, needs: Needs, remarks: Sequence[str] = ()) -> None:
        self.model, self.needs, self.remarks = model, needs, remarks
        self.expected_columns = list(model_roles(model, TERMS_ONLY))

    def roles(self, source: Source) -> dict[str, Role]:
        """Return how to read the source's columns, after refusing one that lacks some."""
        roles = placed_roles(self.model, self.needs, model_roles(self.model, self.needs), source.names)
        require_columns(self.model, roles, source)
        return roles

    @abstractmethod
    def score(self, chunk: Chunk) -> ScoredChunk:
        """Return the columns to add to a chunk's rows."""


def batch_for(model: Fit | QuantileFits | GroupFits | Classifier, options: BatchOptions) -> Batch:
    """Return the way to score rows with a model that was loaded."""
    if isinstance(model, Fit):
        return _FitBatch(model, options)
    if isinstance(model, GroupFits):
        return _GroupsBatch(model, options)
    if isinstance(model, QuantileFits):
        return _QuantilesBatch(model, options)
    return _ClassifierBatch(model, options)


class _FitBatch(Batch):
    def __init__(self, fit: Fit, options: BatchOptions) -> None:
        self.fit, self.population = fit, options.population
        one_quantile = fit._fitted.solution.family.target_quantile is not None
        self.level = LEVEL if options.level is None else options.level
        self.kind = options.kind or ("confidence" if one_quantile else "prediction")
        self.options: dict[str, Any] = {
            "original_scale": options.original_scale,
            "observed": options.observed,
            "center": options.center or "mean",
            "population": options.population,
        }
        needs, _ = fit._interval_job(fit._predictor(**self.options), self.level, self.kind)
        remarks = list(_scale_remarks(fit._fitted.model, options))
        if one_quantile and not options.kind:
            remarks.append(f"the bounds are those of the estimated {fit.noise}, not of a new response")
        if fit._fitted.model.spec.support is Support.BINARY and self.kind == "prediction":
            meant = (
                "estimates and bounds count successes"
                if fit._fitted.model.spec.trials
                else "bounds are of a new 0 or 1"
            )
            remarks.append(f"the {meant}; --kind confidence gives the probability with its own bounds")
        super().__init__(fit._fitted.model, needs, remarks)

    def score(self, chunk: Chunk) -> ScoredChunk:
        statuses = self.fit._judge(chunk.columns, self.population).labels(chunk)
        unknown = "missing" if len(statuses.levels) > 1 else "error"  # Clean rows need no second look.
        table = self.fit.predict_interval(
            ChunkSource(chunk), self.level, self.kind, unknown=unknown, **self.options
        )
        return _with_intervals(table, statuses)


class _GroupsBatch(_FitBatch):
    def __init__(self, fits: GroupFits, options: BatchOptions) -> None:
        self.fits = fits
        first = next(filter(None, fits._fits), None)
        if first is None:
            raise NoisefitError(
                "No group of this model could be fitted, so there is nothing to predict with."
            )
        super().__init__(first, options)

    def roles(self, source: Source) -> dict[str, Role]:
        needed, fits = {*super().roles(source), *self.fits.by}, self.fits
        roles = group_roles(fits.by, fits._keys, fits._fits, source)
        return {name: role for name, role in roles.items() if name in needed}

    def score(self, chunk: Chunk) -> ScoredChunk:
        rows = ChunkSource(chunk)
        table = self.fits.predict_interval(rows, self.level, self.kind, unknown="missing", **self.options)
        texts, codes = np.unique(self.fits.row_status(rows, population=self.population), return_inverse=True)
        return _with_intervals(table, Factor(codes, texts.tolist()))


class _QuantilesBatch(Batch):
    def __init__(self, fits: QuantileFits, options: BatchOptions) -> None:
        options.refuse_all_but(["original_scale"], "several quantiles")
        self.fits, self.original_scale = fits, options.original_scale
        model = fits.fits[0]._fitted.model
        super().__init__(model, TERMS_ONLY, list(_scale_remarks(model, options)))

    def score(self, chunk: Chunk) -> ScoredChunk:
        import polars as pl

        quantiles = self.fits.predict(
            ChunkSource(chunk), original_scale=self.original_scale, unknown="missing"
        )
        columns = {
            f"q_{p}": pl.Series(own) for p, own in zip(self.fits.probs.tolist(), quantiles.T, strict=True)
        }
        statuses = self.fits.fits[0]._judge(chunk.columns, population=False).labels(chunk)
        return ScoredChunk(columns, statuses, np.isnan(quantiles[:, 0]))


class _ClassifierBatch(Batch):
    def __init__(self, classifier: Classifier, options: BatchOptions) -> None:
        options.refuse_all_but([], "a classifier")
        self.classifier = classifier
        super().__init__(classifier._trained.model, TERMS_ONLY)

    def score(self, chunk: Chunk) -> ScoredChunk:
        import polars as pl

        labels = [level_text(level) for level in self.classifier.classes]
        statuses, rows = RowJudge(self.model, self.needs).labels(chunk), np.arange(chunk.size)
        if len(statuses.levels) > 1:
            # The classifier knows what to do with a missing value: naive Bayes does without it.
            judge = RowJudge(self.model, self.needs, optional=chunk.columns)
            with np.errstate(all="ignore"):
                rows = np.flatnonzero(~judge.unpredictable(SetValues.of(chunk, self.model)))
            chunk = Chunk(chunk.start, len(rows), {name: own[rows] for name, own in chunk.columns.items()})
        probabilities = np.full((len(statuses), len(labels)), np.nan)
        probabilities[rows] = self.classifier.predict_proba(ChunkSource(chunk))
        empty = np.isnan(probabilities[:, 0])
        classes = pl.Series([*labels, None]).gather(
            np.where(empty, len(labels), probabilities.argmax(axis=1))
        )
        by_class = {f"p_{label}": pl.Series(own) for label, own in zip(labels, probabilities.T, strict=True)}
        return ScoredChunk({"class": classes, **by_class}, statuses, empty)


def _with_intervals(table: Any, statuses: Factor) -> ScoredChunk:
    return ScoredChunk(
        {name: table[name] for name in _WRITTEN}, statuses, np.isnan(table["estimate"].to_numpy())
    )


def _scale_remarks(model: Model, options: BatchOptions) -> Iterator[str]:
    response = model.transformation
    if options.original_scale or response is None or not response.steps or not model.spec.support.continuous:
        return
    kind = "logarithms" if any(step.kind == "log" for step in response.steps) else "transformed"
    remedy = f"; --original-scale predicts {quoted(response.column)} itself" if response.invertible else ""
    yield f"the estimates are {kind}, of {quoted(model.response.text)}{remedy}"
