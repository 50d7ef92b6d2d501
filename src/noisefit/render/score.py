"""The page that a score or a cross-validation prints."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from noisefit.checks.wording import percent
from noisefit.inference.tails import LEVELS
from noisefit.render.comparison import model_text
from noisefit.render.page import Grid, Heading, Page, number
from noisefit.render.summary import formula_text
from noisefit.selection.scores import ScoredPart, Scorer, ScoreSums


def score_page(total: ScoreSums, parts: Sequence[ScoredPart], scheme: str | None) -> Page:
    """Return the page. `scheme` says how the folds were made, and is None for the score of one fit."""
    fitted, rows = parts[0].fitted, f"{total.nobs:,.0f} rows"
    models = Counter(model_text(part.fitted) for part in parts)
    described = [f"{model} ({count} of {len(parts)})" for model, count in models.most_common()]
    intervals = [
        [f"{level:.0%}", percent(coverage), number(score)]
        for level, coverage, score in zip(LEVELS, total.coverage, total.mean_interval_score, strict=True)
        if not math.isnan(coverage)
    ]
    return [
        Heading(formula_text(fitted)),
        next(iter(models)) if len(models) == 1 else f"Chosen in the folds: {'; '.join(described)}",
        f"Scored on {rows}" if scheme is None else f"{rows} predicted in {len(parts)} folds, {scheme}",
        Grid(
            ["log score", "rmse", "mae"],
            [[*map(number, (total.mean_log_score, total.rmse, total.mae))]],
            left=(),
        ),
        *([Grid(["interval", "holds", "interval score"], intervals)] if intervals else []),
        "A higher log score is better, and so are lower errors and interval scores.",
        *_notes(total, parts, scheme),
    ]


def _notes(total: ScoreSums, parts: Sequence[ScoredPart], scheme: str | None) -> Iterator[str]:
    fitted = parts[0].fitted
    spec, scorer = fitted.model.spec, Scorer.of(fitted)
    if left_out := sum(part.left_out for part in parts):
        cause = "a missing value" if scheme is None else "a level that the fitted rows lack"
        yield f"Rows without a score, for {cause}: {left_out:,}."
    if scorer.transformation is not None:
        scores = "All scores are" if scorer.transformation.invertible else "The log score is"
        yield f"{scores} in the units of {scorer.transformation.column}."
    if len({part.fitted.model.spec.support.continuous for part in parts}) > 1:
        yield "The log score averages densities and probabilities, since the folds chose both kinds of noise."
    if math.isnan(total.rmse):
        if spec.censored and spec.censor is None:
            yield "The error of a censored row is unknown, so only the log score is defined."
        else:
            yield "The errors are undefined (NaN): the tails of the noise are so heavy that it has no mean."
