"""Model files of earlier format versions, rewritten in memory as the present one."""

from __future__ import annotations

from typing import Any

_NEW_IN_2: dict[str, Any] = {
    "support": "real",
    "trials": None,
    "event": None,
    "expressions": [],
    "correlation": 0,
    "order": None,
    "group": None,
    "reml": True,
}


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Return the document in the present format. The one given is left as it is, for its checksum."""
    if document["version"] != 1:
        return document
    document = {**document, "model": {**_NEW_IN_2, **document["model"]}}
    return _fit_from_1(document) if document["kind"] == "fit" else document


def _fit_from_1(document: dict[str, Any]) -> dict[str, Any]:
    old = document["estimate"]
    scale, adjusted = old["scale"], None
    if old["scale_basis"] is not None:
        scale = {"working": old["log_scale"], "unit": 1.0, "basis": old["scale_basis"]}
    if old["variation"] is not None:  # the spread of least squares was its sigma
        adjusted = {"noise": document["noise"], "scale": old["spread"]}
    solution = {
        **old,
        "location": {"working": old["location"], "unit": old["spread"], "basis": old["basis"]},
        "scale": scale,
        "adjusted": adjusted,
        "dependence": None,
        "term_df": None,
        "slant_profile": None,
        "root_sums_of_squares": old["variation"],
        "unidentified_directions": old["blind"],
    }
    return {**document, "solution": solution, "ranges": None, "mean_effects": None}
