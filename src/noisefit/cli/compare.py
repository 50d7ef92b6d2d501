"""`noisefit compare`."""

from __future__ import annotations

from typing import Any

import click

from noisefit.api.compare import compare
from noisefit.cli import common, reading


@click.command("compare")
@click.argument("data")
@click.argument("formulas", nargs=-1, required=True, metavar="FORMULA...")
@click.option(
    "--noise",
    multiple=True,
    metavar="NOISE",
    help="A noise to try. May be repeated. By default they follow from the kind of response.",
)
@click.option(
    "--scale",
    multiple=True,
    metavar="SCALE",
    help="constant, power, relative, auto (these four by default), a number or a formula. May be repeated.",
)
@click.option("--link", metavar="LINK", help="Keep to the noises with this link, such as identity.")
@click.option("--order", metavar="COLUMN", help="The time of the rows. Adds AR(1) and AR(2) noise.")
@click.option("--group", metavar="COLUMN", help="Adds a random intercept, and tells series apart.")
@click.option("--criterion", default="bic", metavar="NAME", help="bic (default) or aic.")
@common.model_options
@common.result_options
@reading.read_options
def command(data: str, formulas: tuple[str, ...], **options: Any) -> None:
    """Rank noises, scale formulas and FORMULAs on DATA.

    DATA is a file as for `noisefit fit`, a quoted glob, or - for standard input. --save writes the winner.

    \b
    noisefit compare engel.csv "foodexp ~ income" "log(foodexp) ~ log(income)"
    """
    with reading.opened(data, options) as rows:
        comparison = compare(
            formulas,
            rows,
            noises=options["noise"] or None,
            scales=[common.number_or_text(scale) for scale in options["scale"]] or None,
            **{name: options[name] for name in ("link", "criterion", "order", "group")},
            **common.model_arguments(options),
        )
        # The comparison knows its order and group already.
        common.deliver({**options, "order": None, "group": None}, comparison.best, comparison)
