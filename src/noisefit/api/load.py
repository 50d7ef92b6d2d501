"""Model files of every kind."""

from __future__ import annotations

from typing import Any

from noisefit.results.fit import Fit
from noisefit.results.storage import Path, read_model


def load(path: Path) -> Any:
    """The fit or the classifier that `save` wrote to this file. Nothing in a model file is ever run."""
    return read_model(path, {"fit": Fit._from_json, "classifier": _classifier})


def _classifier(document: dict[str, Any]) -> Any:
    from noisefit.results.classifier import Classifier

    return Classifier._from_json(document)
