"""Figures and lists as the findings write them."""

from __future__ import annotations

from collections.abc import Sequence

from noisefit.formula.syntax import Node

HARMLESS = "That is detectable but harmless."


def percent(share: float) -> str:
    """Return a share in per cent, with a second decimal close to either end."""
    return f"{100 * share:.{2 if 0 < share < 0.00995 or 0.999 < share < 1 else 1}f}%"


def joined(names: Sequence[str]) -> str:
    """Return "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def variable_name(variable: Node | None) -> str:
    """Return the name of a variable, where None stands for the fitted value."""
    return "the fitted value" if variable is None else variable.label
