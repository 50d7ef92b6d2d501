"""`noisefit predict`."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import click
import numpy as np

from noisefit.api.load import load
from noisefit.cli import common, reading
from noisefit.errors import NoisefitError, quoted
from noisefit.inference.row_status import OK
from noisefit.numerics import Flags
from noisefit.render.page import plain
from noisefit.results.batch import BatchOptions, batch_for
from noisefit.results.predicting import CENTERS, KINDS
from noisefit.sources import open_source
from noisefit.sources.base import Factor
from noisefit.sources.output import atomic_write, write_csv
from noisefit.sources.written import WrittenRows

_STATUSES_SHOWN = 8
_OTHER_FORMATS = "parquet pq arrow feather ipc xlsx xls ods json jsonl ndjson html tsv gz bz2 xz zst zip"


@click.command("predict")
@click.argument("model")
@click.argument("data")
@click.option("--level", type=float, metavar="LEVEL", help="Coverage of the intervals: 0.95.")
@click.option("--kind", type=click.Choice(KINDS), help="For a new response (default), or for the mean.")
@click.option("--center", type=click.Choice(CENTERS), help="Estimate the mean (default) or the median.")
@click.option("--original-scale", is_flag=True, help="For a response such as log(y), predict y itself.")
@click.option("--observed", is_flag=True, help="For a censored fit, predict the response as it is recorded.")
@click.option("--population", is_flag=True, help="Predict for a new group, without any group's own effect.")
@click.option("--status", is_flag=True, help="Add a column row_status: ok, or what is wrong with the row.")
@click.option("-o", "--output", metavar="OUT", help="Write the CSV to this file, not to standard output.")
@reading.read_options
def command(model: str, data: str, **options: Any) -> None:
    """Write the rows of DATA as CSV, each with the prediction of a saved MODEL.

    A fit adds estimate, lower and upper. A classifier adds class, and p_NAME for each class. A row that
    cannot be predicted is left empty, and standard error counts the rows that are not ok.

    \b
    noisefit predict engel.json households.csv -o predictions.csv
    """
    output = None if options["output"] == "-" else options["output"]
    reading.refuse_overwrite([model, data], [output])
    ending = os.path.splitext(output or "")[1]
    if ending[1:].lower() in _OTHER_FORMATS.split():
        raise NoisefitError(
            f"Predictions are written as plain CSV, but {quoted(output)} ends in {ending}. "
            "Name a file that ends in .csv."
        )
    batch = batch_for(load(model), BatchOptions(*(options[name] for name in BatchOptions._fields)))
    counts = _RowCounts()
    with reading.opened(data, options) as files:
        source = open_source(files, batch.expected_columns, empty_rows=True)
        roles = batch.roles(source)
        for remark in batch.remarks:
            common.remark(remark)

        def blocks() -> Iterator[WrittenRows]:
            for rows, chunk in source.records(roles):
                added, statuses, empty = batch.score(chunk)
                counts.add(statuses, empty)
                if options["status"]:
                    added["row_status"] = _texts(statuses)
                names = [_free_name(name, rows.columns, chunk.start == 0) for name in added]
                yield rows.with_columns(**dict(zip(names, added.values(), strict=True)))

        with atomic_write(output) if output else nullcontext(sys.stdout.buffer) as file:
            write_csv(blocks(), file)
    for remark in counts.remarks(options["status"]):
        common.remark(remark)


class _RowCounts:
    """The rows of each status, apart for those with and without an estimate."""

    def __init__(self) -> None:
        self.predicted: Counter[str] = Counter()
        self.empty: Counter[str] = Counter()

    def add(self, statuses: Factor, empty: Flags) -> None:
        for counter, codes in (self.predicted, statuses.codes[~empty]), (self.empty, statuses.codes[empty]):
            for status, rows in zip(statuses.levels, np.bincount(codes).tolist(), strict=False):
                counter[str(status)] += rows

    def remarks(self, has_column: bool) -> Iterator[str]:
        total = self.predicted.total() + self.empty.total()
        no_mean = self.empty.pop(OK, 0)
        self.predicted.pop(OK, 0)
        if no_mean:
            yield (
                f"{no_mean:,} of {total:,} rows have no estimate, because the mean does not exist under this "
                "noise or is too large. --center median gives the median"
            )
        for counter, verb in (self.empty, "have no estimate"), (self.predicted, "are predicted but not ok"):
            found = (+counter).most_common()
            if found:
                shown = ", ".join(f"{rows:,} {plain(status)}" for status, rows in found[:_STATUSES_SHOWN])
                more = ", and others" if len(found) > _STATUSES_SHOWN else ""
                yield f"{counter.total():,} of {total:,} rows {verb} ({shown}{more})"
        if not has_column and self.empty.total() + self.predicted.total():
            yield "--status adds a column that says which"


def _texts(labels: Factor) -> Any:
    import polars as pl

    return pl.Series(list(labels.levels)).gather(labels.codes)


def _free_name(name: str, taken: Sequence[str], tell: bool) -> str:
    free = name
    while free in taken:
        free += "_predicted"
    if tell and free != name:
        common.remark(f"the data has a column {quoted(name)}, so the new one is {quoted(free)}")
    return free
