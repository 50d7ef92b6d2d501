"""Options and output that the commands share."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import click

from noisefit.errors import DataError, NoisefitError, quoted
from noisefit.results.storage import strict
from noisefit.sources import read
from noisefit.sources.files.source import expand

Command: TypeAlias = Callable[..., None]
Options: TypeAlias = Mapping[str, Any]

_READ_OPTIONS = ("sep", "decimal", "thousands", "encoding", "sheet", "dayfirst")


def _together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def number_or_text(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


read_options = _together(
    click.option("--sep", metavar="CHAR", help="Separator between cells. Default: found from the header."),
    click.option("--decimal", metavar="CHAR", help="Decimal mark, '.' or ','."),
    click.option("--thousands", metavar="CHAR", help="Thousands separator."),
    click.option("--encoding", metavar="NAME", help="Text encoding, if not UTF-8, UTF-16 or Windows-1252."),
    click.option("--sheet", metavar="NAME", help="Sheet of an xlsx workbook."),
    click.option("--dayfirst/--monthfirst", default=None, help="How to read a date such as 03/04/2025."),
)
counts_option = click.option("--counts", metavar="COLUMN", help="How many times each row was observed.")
model_options = _together(
    click.option("--weights", metavar="COLUMN", help="Precision of each row."),
    counts_option,
    click.option("--censor-below", metavar="VALUE", help="Lower bound of the response: a number or column."),
    click.option("--censor-above", metavar="VALUE", help="Upper bound of the response: a number or column."),
    click.option("--cov", metavar="KIND", help="model, HC0 to HC3, nid, 'cluster(firm)' or 'hac(4)'."),
)
result_options = _together(
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    click.option("--save", metavar="MODEL", help="Save the model to this file."),
    click.option("--report", metavar="FILE.html", help="Write a self-contained HTML report."),
    click.option("--scheduler", metavar="ADDRESS", help="Work through the files on this Dask cluster."),
)


def model_arguments(options: Options) -> dict[str, Any]:
    """The values of `model_options`, as the library takes them."""
    bounds = number_or_text(options["censor_below"]), number_or_text(options["censor_above"])
    censor = None if bounds == (None, None) else bounds
    return {"censor": censor, **{name: options[name] for name in ("weights", "counts", "cov")}}


@contextmanager
def opened(path: str, options: Options) -> Iterator[Any]:
    """The data at `path`, read as `read_options` say, and on the cluster of `result_options` if any."""
    refuse_overwrite([path], [options.get("save"), options.get("report")])
    files = read(path, **{name: options[name] for name in _READ_OPTIONS})
    if options.get("scheduler"):
        from noisefit.sources.dask import on_cluster

        with on_cluster(files, options["scheduler"]) as distributed:
            yield distributed
    else:
        yield files


def refuse_overwrite(inputs: Sequence[str], outputs: Sequence[str | None]) -> None:
    """`inputs` may be patterns and folders."""
    taken = {os.path.realpath(path) for path in inputs}
    for item in inputs if any(outputs) else ():
        with suppress(DataError):  # reading will report it
            taken.update(os.path.realpath(str(path)) for path in expand(item))
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise NoisefitError(
                f"Writing {quoted(path)} would replace another file of this command. Name a new one."
            )
        taken.add(os.path.realpath(path))


def deliver(options: Options, model: Any, shown: Any, extras: Mapping[str, Any] | None = None) -> None:
    """Print `shown` and the extras, as text or as one JSON object; save `model`; report on `shown`."""
    extras = extras or {}
    if options["save"]:
        model.save(options["save"])
    if options["report"]:
        shown.report(options["report"], **({"order": options["order"]} if options.get("order") else {}))
    if options["as_json"]:
        content = {**shown.to_dict(), **{name: extra.to_dict() for name, extra in extras.items()}}
        print(json.dumps(strict(content), allow_nan=False))
    else:
        print(shown, *extras.values(), sep="\n\n")


def remark(message: str) -> None:
    print(f"noisefit: {message}", file=sys.stderr)
