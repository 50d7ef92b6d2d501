"""Model files of every kind."""

from __future__ import annotations

from typing import Any

from noisefit.results.readers import READERS
from noisefit.results.storage import Path, read_model


def load(path: Path) -> Any:
    """Read a model file. Nothing in it is ever run.

    Args:
        path: A file that `save` or `--save` wrote, with this release or an earlier one.

    Returns:
        The `Fit`, `QuantileFits`, `GroupFits` or `Classifier` that was saved. It predicts and prints as it
        did then. It holds no rows, so a method that needs them takes `data`.

    Raises:
        DataError: The file cannot be read, is damaged, is no model file, or comes from a newer release.
    """
    return read_model(path, READERS)
