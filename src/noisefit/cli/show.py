"""`noisefit show`."""

from __future__ import annotations

from typing import Any

import click

from noisefit.api.load import load
from noisefit.cli import common


@click.command("show")
@click.argument("model")
@common.json_option
def command(model: str, **options: Any) -> None:
    """Print the summary of a saved MODEL.

    \b
    noisefit show engel.json
    """
    common.deliver(options, None, load(model))
