"""`noisefit validate`."""

from __future__ import annotations

from typing import Any

import click

from noisefit.api.validate import cross_validate
from noisefit.cli import common


@click.command("validate")
@click.argument("data")
@click.argument("formula")
@click.option("--folds", default=5, type=int, metavar="COUNT", help="How many folds. Default: 5.")
@click.option("--order", metavar="COLUMN", help="Predict each fold from the rows that are earlier in it.")
@click.option("--group", metavar="COLUMN", help="Hold out whole groups; with --order, tell series apart.")
@click.option("--seed", default=0, type=int, metavar="NUMBER", help="Sets the random deal. Default: 0.")
@click.option("--noise", default="gaussian", metavar="NOISE", help="As for fit; auto chooses in each fold.")
@click.option("--scale", metavar="SCALE", help="A known scale, power, relative, or a formula such as '~ x'.")
@click.option("--correlation", metavar="KIND", help="Autoregressive noise: 'ar(1)', 'ar(2)' and so on.")
@click.option("--reml/--ml", default=True, help="For dependent noise: REML (default) or maximum likelihood.")
@common.model_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--scheduler", metavar="ADDRESS", help="Work through the files on this Dask cluster.")
@common.read_options
def command(data: str, formula: str, **options: Any) -> None:
    """Cross-validate FORMULA on DATA: fit to part of the rows, and score the predictions of the rest.

    DATA is a file as for `noisefit fit`, a quoted glob, or - for standard input.

    \b
    noisefit validate engel.csv "foodexp ~ income" --noise auto
    """
    options.update(save=None, report=None)
    plain = {
        name: options[name] for name in ("folds", "order", "group", "seed", "noise", "correlation", "reml")
    }
    with common.opened(data, options) as rows:
        scale = common.number_or_text(options["scale"])
        score = cross_validate(formula, rows, scale=scale, **plain, **common.model_arguments(options))
        common.deliver(options, None, score)
