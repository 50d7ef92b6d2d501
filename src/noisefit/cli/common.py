"""Options and output that the commands share."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import click

from noisefit.results.storage import strict

Command: TypeAlias = Callable[..., None]
Options: TypeAlias = Mapping[str, Any]


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator that adds all these options, in this order."""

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


counts_option = click.option("--counts", metavar="COLUMN", help="How many times each row was observed.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
report_option = click.option("--report", metavar="FILE.html", help="Write a self-contained HTML report.")
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Work through the files on this Dask cluster."
)
noise_options = together(
    click.option(
        "--scale", metavar="SCALE", help="A known scale, power, relative, or a formula such as '~ x'."
    ),
    click.option("--correlation", metavar="KIND", help="Autoregressive noise: 'ar(1)', 'ar(2)' and so on."),
    click.option(
        "--reml/--ml", default=True, help="For dependent noise: REML (default) or maximum likelihood."
    ),
)
model_options = together(
    click.option("--weights", metavar="COLUMN", help="Precision of each row: a column or an expression."),
    click.option("--trials", metavar="COLUMN", help="For binomial noise, the trials behind each response."),
    click.option("--event", metavar="CONDITION", help="True where the response is more than a lower bound."),
    counts_option,
    click.option("--censor-below", metavar="VALUE", help="Lower bound of the response: a number or column."),
    click.option("--censor-above", metavar="VALUE", help="Upper bound of the response: a number or column."),
    click.option("--cov", metavar="KIND", help="adjusted, model, HC0 to HC3, nid, 'cluster(firm)' or hac."),
)
result_options = together(
    json_option,
    click.option("--save", metavar="MODEL", help="Save the model to this file."),
    report_option,
    scheduler_option,
)


def model_arguments(options: Options) -> dict[str, Any]:
    """Return the values of `model_options`, as the library takes them."""
    bounds = number_or_text(options["censor_below"]), number_or_text(options["censor_above"])
    censor = None if bounds == (None, None) else bounds
    return {
        "censor": censor,
        **{name: options[name] for name in ("weights", "counts", "trials", "event", "cov")},
    }


def deliver(options: Options, model: Any, shown: Any, extras: Mapping[str, Any] | None = None) -> None:
    """Print `shown` and the extras, as text or as one JSON object; save `model`; report on `shown`."""
    from noisefit.render.spelling import command_spelling

    extras = extras or {}
    with command_spelling():
        if options.get("save"):
            model.save(options["save"])
        if options.get("report"):
            series = {name: options[name] for name in ("order", "group") if options.get(name)}
            shown.report(options["report"], **series)
        if options["as_json"]:
            content = {**shown.to_dict(), **{name: extra.to_dict() for name, extra in extras.items()}}
            print(json.dumps(strict(content), allow_nan=False))
        else:
            print(shown, *extras.values(), sep="\n\n")


def remark(message: str) -> None:
    print(f"noisefit: {message}", file=sys.stderr)
