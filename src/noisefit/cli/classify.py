"""`noisefit classify`."""

from __future__ import annotations

from typing import Any

import click

from noisefit.api.classify import fit_classifier
from noisefit.classify.options import DEFAULT_SMOOTHING
from noisefit.cli import common, reading


@click.command("classify")
@click.argument("data")
@click.argument("formula")
@click.option(
    "--model", default="lda", metavar="MODEL", help="lda (default), qda, naive_bayes, multinomial or auto."
)
@click.option(
    "--priors", metavar="PRIORS", help="equal, 0.3,0.7 or a=0.3,b=0.7. Default: the classes' shares."
)
@click.option(
    "--smoothing", type=float, default=DEFAULT_SMOOTHING, metavar="N", help="Added to every count: 1."
)
@click.option("--shrinkage", metavar="AMOUNT", help="Move correlations toward zero: from 0 to 1, or auto.")
@common.counts_option
@common.result_options
@reading.read_options
def command(data: str, formula: str, **options: Any) -> None:
    """Fit a classifier of FORMULA's response to DATA.

    DATA is a CSV, TSV, Parquet, Arrow or xlsx file, a quoted glob, or - for standard input.

    \b
    noisefit classify flowers.csv "species ~ ." --model auto --save flowers.json
    """
    with reading.opened(data, options) as rows:
        classifier = fit_classifier(
            formula,
            rows,
            priors=_priors(options["priors"]),
            shrinkage=common.number_or_text(options["shrinkage"]),
            **{name: options[name] for name in ("model", "smoothing", "counts")},
        )
        common.deliver(options, classifier, classifier)


def _priors(text: str | None) -> Any:
    if text is None or "," not in text:
        return text
    entries = [entry.rpartition("=") for entry in text.split(",")]
    if all(equals for _, equals, _ in entries):
        return {name.strip(): common.number_or_text(prior) for name, _, prior in entries}
    return [common.number_or_text(entry) for entry in text.split(",")]
