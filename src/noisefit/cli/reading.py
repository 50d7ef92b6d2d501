"""The options that say how a file is written, and the data that they open."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from noisefit.cli.common import together
from noisefit.errors import DataError, NoisefitError, quoted
from noisefit.sources import Files, read
from noisefit.sources.files.paths import expand

read_options = together(
    click.option("--sep", metavar="CHAR", help="Separator between cells. Default: found from the header."),
    click.option("--decimal", metavar="CHAR", help="Decimal mark, '.' or ','."),
    click.option("--thousands", metavar="CHAR", help="Thousands separator."),
    click.option(
        "--missing",
        multiple=True,
        metavar="CODE",
        help="A further code for a missing value, such as . or -99. May be repeated. With '', NA is a label.",
    ),
    click.option("--encoding", metavar="NAME", help="Text encoding, if not UTF-8, UTF-16 or Windows-1252."),
    click.option("--sheet", metavar="NAME", help="Sheet of a workbook."),
    click.option("--dayfirst/--monthfirst", default=None, help="How to read a date such as 03/04/2025."),
)


@contextmanager
def opened(path: str, options: Mapping[str, Any]) -> Iterator[Files]:
    """Yield the data at `path`, as `read_options` describe it, on the cluster of any `--scheduler`."""
    refuse_overwrite([path], [options.get("save"), options.get("report")])
    stated = {
        name: options[name] for name in ("sep", "decimal", "thousands", "encoding", "sheet", "dayfirst")
    }
    files = read(path, missing=options["missing"] or None, **stated)
    if options.get("scheduler"):
        from noisefit.sources.dask import on_cluster

        with on_cluster(files, options["scheduler"]) as distributed:
            yield distributed
    else:
        yield files


def refuse_overwrite(inputs: Sequence[str], outputs: Sequence[str | None]) -> None:
    """Raise if an output is one of the inputs, which may be patterns and folders, or another output."""
    if not any(outputs):
        return
    taken = {os.path.realpath(path) for path in inputs}
    for item in inputs:
        with suppress(DataError):  # reading will report it
            taken.update(os.path.realpath(str(path)) for path in expand(item))
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise NoisefitError(
                f"Writing {quoted(path)} would replace another file of this command. Name a new one."
            )
        taken.add(os.path.realpath(path))
