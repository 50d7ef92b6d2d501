"""What all results share: they never change, and they turn into plain data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from noisefit.inference.tails import TestResult
from noisefit.noise.parametric import Parametric


class Immutable:
    """A result. Its constructor sets attributes through `vars(self)`."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A result cannot be changed, so {name} cannot be set.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"A result cannot be changed, so {name} cannot be deleted.")


def plain_data(value: Any) -> Any:
    """Return a member of a result as numbers, text, lists and dicts."""
    if isinstance(value, TestResult):
        return {"statistic": value.statistic, "df": value.df, "p_value": value.p_value}
    if isinstance(value, Parametric):
        return value.name
    if isinstance(value, Mapping):
        return {key: plain_data(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def properties_of(result: object, kind: type) -> dict[str, Any]:
    """Return as plain data the public properties that the class `kind` itself defines."""
    names = [name for name, member in vars(kind).items() if isinstance(member, property)]
    return {name: plain_data(getattr(result, name)) for name in names if not name.startswith("_")}
