"""`noisefit show`."""

from __future__ import annotations

from typing import Any

import click

from noisefit.api.load import load
from noisefit.cli import common


@click.command("show")
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(model: str, **options: Any) -> None:
    """Print the summary of a saved MODEL.

    \b
    noisefit show engel.json
    """
    common.deliver({"save": None, "report": None, **options}, None, load(model))
