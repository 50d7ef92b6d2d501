"""`noisefit check`."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

import click

from noisefit.api.load import load
from noisefit.cli import common, reading
from noisefit.errors import NoisefitError, quoted
from noisefit.render.spelling import command_spelling
from noisefit.results.fit import Fit
from noisefit.results.quantiles import QuantileFits

FAILS = 1  # the exit status where a finding fails


@click.command("check")
@click.argument("model")
@click.argument("data")
@click.option(
    "--order", metavar="COLUMN", help="Test independence along this column. Default: the fit's own."
)
@click.option(
    "--group", metavar="COLUMN", help="Test independence within these groups. Default: the fit's own."
)
@common.json_option
@common.report_option
@common.scheduler_option
@reading.read_options
def command(model: str, data: str, **options: Any) -> None:
    """Check a saved MODEL on DATA: the rows that it was fitted to, or new ones.

    The exit status is 1 if a finding fails, and 2 for a mistake in the command or the data.

    \b
    noisefit check engel.json new_rows.csv
    """
    reading.refuse_overwrite([model], [options["report"]])
    if data == "-" and options["report"]:
        raise NoisefitError("--report reads the data again, and standard input comes only once. Name a file.")
    fit = load(model)
    if not isinstance(fit, Fit | QuantileFits):
        raise NoisefitError(
            f"{quoted(model)} holds a classifier or a fit for each group, and check is for one model "
            "from noisefit fit."
        )
    series = {"order": options["order"], "group": options["group"]}
    with reading.opened(data, options) as rows, command_spelling():
        rows = replace(rows, read_again=True)
        check = fit.check(rows, **series)
        if options["report"]:
            fit.report(options["report"], rows, **series)
        common.deliver({"as_json": options["as_json"]}, None, check)
    if not check.ok:
        sys.stdout.flush()
        click.get_current_context().exit(FAILS)
