"""`noisefit validate`."""

from __future__ import annotations

from typing import Any

import click

from noisefit.api.validate import cross_validate
from noisefit.cli import common, reading


@click.command("validate")
@click.argument("data")
@click.argument("formula")
@click.option("--folds", default=5, type=int, metavar="COUNT", help="How many folds. Default: 5.")
@click.option("--order", metavar="COLUMN", help="Predict each fold from the rows that are earlier in it.")
@click.option("--group", metavar="COLUMN", help="Hold out whole groups; with --order, tell series apart.")
@click.option("--seed", default=0, type=int, metavar="NUMBER", help="Sets the random deal. Default: 0.")
@click.option("--noise", default="gaussian", metavar="NOISE", help="As for fit; auto chooses in each fold.")
@common.noise_options
@common.model_options
@common.json_option
@common.scheduler_option
@reading.read_options
def command(data: str, formula: str, **options: Any) -> None:
    """Cross-validate FORMULA on DATA: fit to part of the rows, and score the predictions of the rest.

    DATA is a file as for `noisefit fit`, a quoted glob, or - for standard input.

    \b
    noisefit validate engel.csv "foodexp ~ income" --noise auto
    """
    plain = {
        name: options[name] for name in ("folds", "order", "group", "seed", "noise", "correlation", "reml")
    }
    with reading.opened(data, options) as rows:
        scale = common.number_or_text(options["scale"])
        score = cross_validate(formula, rows, scale=scale, **plain, **common.model_arguments(options))
        common.deliver(options, None, score)
