"""`noisefit fit`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from noisefit.api.fit import fit
from noisefit.cli import common, reading
from noisefit.errors import NoisefitError
from noisefit.model.families import FAMILIES
from noisefit.noise import NOISES
from noisefit.results.fit import Fit
from noisefit.results.tables import TitledTable

_NOISE_NAMES = ["gaussian (default)", *list(NOISES)[1:], *FAMILIES, "auto"]


@click.command("fit")
@click.argument("data")
@click.argument("formula")
@click.option("--noise", default="gaussian", metavar="NOISE", help=f"One of {', '.join(_NOISE_NAMES)}.")
@common.noise_options
@common.model_options
@click.option("--by", multiple=True, metavar="COLUMN", help="Fit each group on its own. May be repeated.")
@click.option(
    "--order", metavar="COLUMN", help="The time or sequence of the rows, for the noise and the check."
)
@click.option("--group", metavar="COLUMN", help="Tells series or groups apart, for the noise and the check.")
@click.option("--no-check", is_flag=True, help="Do not check the noise assumption.")
@click.option("--anova", is_flag=True, help="Test each term as a whole, after all that do not contain it.")
@click.option("--effects", is_flag=True, help="Show each variable's average effect on the mean.")
@click.option(
    "--means",
    multiple=True,
    metavar="FACTOR",
    help="Show adjusted means and their pairs: 'a', 'a,b' or 'a|b'.",
)
@common.result_options
@reading.read_options
def command(data: str, formula: str, **options: Any) -> None:
    """Fit FORMULA to DATA, and check the noise assumption.

    DATA is a CSV, Parquet, Arrow, JSON Lines, workbook, Stata, SPSS or SAS file, a quoted glob, or - for
    standard input.

    \b
    noisefit fit engel.csv "foodexp ~ income" --noise student_t
    """
    for name in "report", "anova", "effects", "means":
        if options["by"] and options[name]:
            raise NoisefitError(f"--by gives many fits, but --{name} is for one. Leave one of them out.")
    arguments = common.model_arguments(options)
    arguments.update(noise=options["noise"], scale=common.number_or_text(options["scale"]))
    arguments.update(correlation=options["correlation"], reml=options["reml"])
    series = {name: options[name] for name in ("order", "group") if options[name]}
    uses_series = (
        options["correlation"] or "hac" in (options["cov"] or "").lower() or "auto" in options["noise"]
    )
    if uses_series or options["no_check"] or options["by"]:  # the fit refuses them where nothing reads them
        arguments.update(series)
    with reading.opened(data, options) as rows:
        if options["by"]:
            from noisefit.api.groups import fit_groups

            fits = fit_groups(formula, replace(rows, read_again=True), by=list(options["by"]), **arguments)
            common.deliver(options, fits, fits)
            return
        read_again = not options["no_check"] or any(options[name] for name in ("effects", "means", "save"))
        fitted = fit(formula, replace(rows, read_again=read_again), **arguments)
        extras = _answers(fitted, options)
        if not options["no_check"]:
            extras["check"] = fitted.check(**series)
        common.deliver(options, fitted, fitted, extras)


def _answers(fitted: Fit, options: common.Options) -> dict[str, Any]:
    """Return the tables that were asked for, by their keys in the JSON object."""
    answers: dict[str, Any] = {}
    if options["anova"]:
        answers["anova"] = TitledTable("Tests of whole terms (type 2)", fitted.anova())
    if options["effects"]:
        answers["effects"] = TitledTable("Average effects on the mean", fitted.effects())
    for text in options["means"]:
        factors, by = (
            [name.strip() for name in part.split(",") if name.strip()] for part in text.partition("|")[::2]
        )
        suffix = f": {text}" if len(options["means"]) > 1 else ""
        means = answers[f"means{suffix}"] = fitted.means(*factors, by=by)
        answers[f"pairs{suffix}"] = TitledTable("Pairs, with Tukey's adjustment", means.pairs())
    return answers
