"""`noisefit compare`."""

from __future__ import annotations

from typing import Any

import click

from noisefit.api.compare import DEFAULT_NOISES, compare
from noisefit.cli import common


@click.command("compare")
@click.argument("data")
@click.argument("formulas", nargs=-1, required=True, metavar="FORMULA...")
@click.option(
    "--noise",
    multiple=True,
    metavar="NOISE",
    help=f"A noise to try. May be repeated. Default: {', '.join(DEFAULT_NOISES)}.",
)
@click.option(
    "--scale",
    multiple=True,
    metavar="SCALE",
    help="constant, auto, a known scale or a formula such as '~ x'. May be repeated. Default: the first two.",
)
@click.option("--criterion", default="bic", metavar="NAME", help="bic (default) or aic.")
@common.model_options
@common.result_options
@common.read_options
def command(data: str, formulas: tuple[str, ...], **options: Any) -> None:
    """Rank noises, scale formulas and FORMULAs on DATA.

    DATA is a CSV, TSV, Parquet, Arrow or xlsx file, a quoted glob, or - for standard input.
    --save writes the winner.

    \b
    noisefit compare engel.csv "foodexp ~ income" "log(foodexp) ~ log(income)"
    """
    with common.opened(data, options) as rows:
        comparison = compare(
            formulas,
            rows,
            noises=options["noise"] or None,
            scales=[common.number_or_text(scale) for scale in options["scale"]] or None,
            criterion=options["criterion"],
            **common.model_arguments(options),
        )
        common.deliver(options, comparison.best, comparison)
