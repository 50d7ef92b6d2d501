"""`noisefit predict`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import numpy as np

from noisefit.api.load import load
from noisefit.cli import common
from noisefit.design.dataset import model_roles, require_columns
from noisefit.design.model import Model
from noisefit.design.spec import TERMS_ONLY, Needs
from noisefit.errors import NoisefitError, quoted
from noisefit.results.fit import Fit
from noisefit.results.predicting import KINDS
from noisefit.sources import open_source
from noisefit.sources.base import Source
from noisefit.sources.columns import level_text
from noisefit.sources.memory import ChunkSource
from noisefit.sources.output import atomic_write, write_csv

if TYPE_CHECKING:
    import polars as pl

    from noisefit.results.classifier import Classifier

_OTHER_FORMATS = "parquet pq arrow feather ipc xlsx xls ods json jsonl ndjson html tsv gz bz2 xz zst zip"


class _Job(NamedTuple):
    model: Model
    needs: Needs
    columns: Callable[[Source], Mapping[str, Any]]


@click.command("predict")
@click.argument("model")
@click.argument("data")
@click.option("--level", type=float, default=0.95, metavar="LEVEL", help="Coverage of the intervals: 0.95.")
@click.option("--kind", type=click.Choice(KINDS), help="For a new response (default), or for the mean.")
@click.option("--original-scale", is_flag=True, help="For a response such as log(y), predict y itself.")
@click.option("--observed", is_flag=True, help="For a censored fit, predict the response as it is recorded.")
@click.option("-o", "--output", metavar="OUT", help="Write the CSV to this file, not to standard output.")
@common.read_options
def command(model: str, data: str, **options: Any) -> None:
    """Write the rows of DATA as CSV, each with the prediction of a saved MODEL.

    A fit adds estimate, lower and upper. A classifier adds class, and p_NAME for each class.

    \b
    noisefit predict engel.json households.csv -o predictions.csv
    """
    output = None if options["output"] == "-" else options["output"]
    common.refuse_overwrite([model, data], [output])
    if output and (ending := os.path.splitext(output)[1])[1:].lower() in _OTHER_FORMATS.split():
        raise NoisefitError(
            f"Predictions are written as plain CSV, but {quoted(output)} ends in {ending}. "
            "Name a file that ends in .csv."
        )
    loaded = load(model)
    job = _fit_job(loaded, options) if isinstance(loaded, Fit) else _classifier_job(loaded)
    roles = model_roles(job.model, job.needs)
    with common.opened(data, options) as files:
        source = open_source(files, list(roles), empty_rows=True)
        require_columns(job.model, roles, source)

        def frames() -> Iterator[pl.DataFrame]:
            for frame, chunk in source.records(roles):
                added = job.columns(ChunkSource(chunk))
                names = [_free_name(name, frame.columns, chunk.start == 0) for name in added]
                yield frame.with_columns(**dict(zip(names, added.values(), strict=True)))

        with atomic_write(output) if output else nullcontext(sys.stdout.buffer) as file:
            write_csv(frames(), file)


def _fit_job(fit: Fit, options: common.Options) -> _Job:
    scales = {name: options[name] for name in ("original_scale", "observed")}
    one_quantile = fit._fitted.solution.family.target_quantile is not None
    kind = options["kind"] or ("confidence" if one_quantile else "prediction")
    if one_quantile and not options["kind"]:
        common.remark(f"the bounds are those of the estimated {fit.noise}, not of a new response")
    needs, _ = fit._interval_job(fit._predictor(**scales), options["level"], kind)
    remarked = False

    def columns(rows: Source) -> Mapping[str, Any]:
        nonlocal remarked
        table = fit.predict_interval(rows, options["level"], kind, **scales)
        if not remarked and (table["estimate"].is_nan() & table["lower"].is_not_nan()).any():
            common.remark(f"the mean does not exist under {fit.noise} noise, so estimate is left empty")
            remarked = True
        return {name: table[name] for name in ("estimate", "lower", "upper")}

    return _Job(fit._fitted.model, needs, columns)


def _classifier_job(classifier: Classifier) -> _Job:
    import polars as pl

    context = click.get_current_context()
    for name in ("level", "kind", "original_scale", "observed"):
        if context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT:
            raise NoisefitError(f"--{name.replace('_', '-')} is for a fit, not a classifier. Leave it out.")
    labels = [level_text(level) for level in classifier.classes]

    def columns(rows: Source) -> Mapping[str, Any]:
        probabilities = classifier.predict_proba(rows)
        places = np.where(np.isnan(probabilities[:, 0]), len(labels), probabilities.argmax(axis=1))
        by_class = {f"p_{label}": column for label, column in zip(labels, probabilities.T, strict=True)}
        return {"class": pl.Series([*labels, None]).gather(places), **by_class}

    return _Job(classifier._trained.model, TERMS_ONLY, columns)


def _free_name(name: str, taken: list[str], tell: bool) -> str:
    free = name
    while free in taken:
        free += "_predicted"
    if tell and free != name:
        common.remark(f"the data has a column {quoted(name)}, so the new one is {quoted(free)}")
    return free
