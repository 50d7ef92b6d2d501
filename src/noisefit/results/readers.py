"""What reads each kind of model file. The modules of the rarer kinds are loaded only when they are met."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from noisefit.results.fit import Fit


def _quantiles(document: dict[str, Any]) -> object:
    from noisefit.results.quantiles import QuantileFits

    return QuantileFits._from_json(document)


def _groups(document: dict[str, Any]) -> object:
    from noisefit.results.groups import GroupFits

    return GroupFits._from_json(document)


def _classifier(document: dict[str, Any]) -> object:
    from noisefit.results.classifier import Classifier

    return Classifier._from_json(document)


READERS: Mapping[str, Callable[[dict[str, Any]], object]] = {
    "fit": Fit._from_json,
    "quantiles": _quantiles,
    "groups": _groups,
    "classifier": _classifier,
}
