"""`noisefit fit`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from noisefit.api.fit import fit
from noisefit.cli import common
from noisefit.errors import NoisefitError


@click.command("fit")
@click.argument("data")
@click.argument("formula")
@click.option(
    "--noise",
    default="gaussian",
    metavar="NOISE",
    help=(
        "gaussian (default), laplace, 'quantile(0.9)', student_t, logistic, huber, skew_normal, skew_t or "
        "auto."
    ),
)
@click.option("--scale", metavar="SCALE", help="A known scale, or a formula for its log such as '~ x'.")
@common.model_options
@click.option("--by", multiple=True, metavar="COLUMN", help="Fit each group on its own. May be repeated.")
@click.option("--order", metavar="COLUMN", help="Also check that the noise is independent along this column.")
@click.option("--no-check", is_flag=True, help="Do not check the noise assumption.")
@common.result_options
@common.read_options
def command(data: str, formula: str, **options: Any) -> None:
    """Fit FORMULA to DATA, and check the noise assumption.

    DATA is a CSV, TSV, Parquet, Arrow or xlsx file, a quoted glob, or - for standard input.

    \b
    noisefit fit engel.csv "foodexp ~ income" --noise student_t
    """
    if options["by"] and (options["save"] or options["report"] or options["order"]):
        raise NoisefitError("--by gives many fits, but --save, --report and --order are for one. Use --json.")
    if options["order"] and options["no_check"]:
        raise NoisefitError("--order is for the check that --no-check leaves out. Drop one of them.")
    arguments = common.model_arguments(options)
    arguments.update(noise=options["noise"], scale=common.number_or_text(options["scale"]))
    with common.opened(data, options) as rows:
        if options["by"]:
            from noisefit.api.groups import fit_groups

            common.deliver(options, None, fit_groups(formula, rows, by=list(options["by"]), **arguments))
        else:
            fitted = fit(formula, replace(rows, read_again=not options["no_check"]), **arguments)
            checks = {} if options["no_check"] else {"check": fitted.check(order=options["order"])}
            common.deliver(options, fitted, fitted, checks)
