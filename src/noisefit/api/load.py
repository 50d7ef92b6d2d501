"""Model files of every kind."""

from __future__ import annotations

from typing import Any

from noisefit.results.fit import Fit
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
    return read_model(
        path, {"fit": Fit._from_json, "quantiles": _quantiles, "groups": _groups, "classifier": _classifier}
    )


def _quantiles(document: dict[str, Any]) -> object:
    from noisefit.results.quantiles import QuantileFits

    return QuantileFits._from_json(document)


def _groups(document: dict[str, Any]) -> object:
    from noisefit.results.groups import GroupFits

    return GroupFits._from_json(document)


def _classifier(document: dict[str, Any]) -> object:
    from noisefit.results.classifier import Classifier

    return Classifier._from_json(document)
