"""`noisefit fit`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from noisefit.api.fit import fit
from noisefit.cli import common
from noisefit.errors import NoisefitError
from noisefit.model.families import FAMILIES
from noisefit.noise import NOISES

_NOISE_NAMES = ["gaussian (default)", *list(NOISES)[1:], *FAMILIES, "auto"]


@click.command("fit")
@click.argument("data")
@click.argument("formula")
@click.option("--noise", default="gaussian", metavar="NOISE", help=f"One of {', '.join(_NOISE_NAMES)}.")
@click.option("--scale", metavar="SCALE", help="A known scale, power, relative, or a formula such as '~ x'.")
@click.option("--correlation", metavar="KIND", help="Autoregressive noise: 'ar(1)', 'ar(2)' and so on.")
@click.option("--reml/--ml", default=True, help="For dependent noise: REML (default) or maximum likelihood.")
@common.model_options
@click.option("--by", multiple=True, metavar="COLUMN", help="Fit each group on its own. May be repeated.")
@click.option(
    "--order", metavar="COLUMN", help="The time or sequence of the rows, for the noise and the check."
)
@click.option("--group", metavar="COLUMN", help="Tells series or groups apart, for the noise and the check.")
@click.option("--no-check", is_flag=True, help="Do not check the noise assumption.")
@common.result_options
@common.read_options
def command(data: str, formula: str, **options: Any) -> None:
    """Fit FORMULA to DATA, and check the noise assumption.

    DATA is a CSV, Parquet, Arrow, JSON Lines, workbook, Stata, SPSS or SAS file, a quoted glob, or - for
    standard input.

    \b
    noisefit fit engel.csv "foodexp ~ income" --noise student_t
    """
    if options["by"] and (options["save"] or options["report"]):
        raise NoisefitError("--by gives many fits, but --save and --report are for one. Use --json.")
    arguments = common.model_arguments(options)
    arguments.update(noise=options["noise"], scale=common.number_or_text(options["scale"]))
    arguments.update(correlation=options["correlation"], reml=options["reml"])
    series = {name: options[name] for name in ("order", "group") if options[name]}
    uses_series = (
        options["correlation"] or "hac" in (options["cov"] or "").lower() or "auto" in options["noise"]
    )
    if uses_series or options["no_check"] or options["by"]:  # the fit refuses them where nothing reads them
        arguments.update(series)
    with common.opened(data, options) as rows:
        if options["by"]:
            from noisefit.api.groups import fit_groups

            common.deliver(options, None, fit_groups(formula, rows, by=list(options["by"]), **arguments))
        else:
            fitted = fit(formula, replace(rows, read_again=not options["no_check"]), **arguments)
            checks = {} if options["no_check"] else {"check": fitted.check(**series)}
            common.deliver(options, fitted, fitted, checks)
