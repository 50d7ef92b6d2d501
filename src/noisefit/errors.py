"""The errors a user can cause. A message says what happened, to which value, and what to change."""

from __future__ import annotations

from collections.abc import Iterable

LISTED_AT_MOST = 12
QUOTED_AT_MOST = 80


class NoisefitError(ValueError):
    """Base of every error that noisefit raises on purpose."""


class FormulaError(NoisefitError):
    """The formula cannot be read, or does not suit the columns it names."""


class DataError(NoisefitError):
    """The data or a model file cannot be used as it is."""


class FitError(NoisefitError):
    """The likelihood has no regular maximum, or the solver did not reach it."""


def quoted(value: object) -> str:
    """A user's value for a message: escaped, so that it cannot steer a terminal, and cut if long."""
    text = repr(value)
    kept = QUOTED_AT_MOST // 2  # of each end, since a path ends with the file's name
    return text if len(text) <= QUOTED_AT_MOST + 3 else f"{text[:kept]}...{text[-kept:]}"


def listed(values: Iterable[object], most: int = LISTED_AT_MOST) -> str:
    """The first few values, quoted, and a count of the rest."""
    every = list(values)
    shown = ", ".join(quoted(value) for value in every[:most])
    rest = len(every) - most
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def unknown(kind: str, value: object, valid: Iterable[str], all_listed: bool = False) -> str:
    """The message for a name that is not among `valid`: the nearest one, then the choices."""
    import difflib

    choices = list(valid)
    by_folded = {choice.casefold(): choice for choice in choices[:5000]}
    nearest = difflib.get_close_matches(str(value)[:QUOTED_AT_MOST].casefold(), by_folded, n=1)
    hint = f" Did you mean {quoted(by_folded[nearest[0]])}?" if nearest else ""
    shown = listed(choices, len(choices) if all_listed else LISTED_AT_MOST)
    return f"Unknown {kind} {quoted(value)}.{hint} Choose from: {shown}."


def row_label(position: int) -> str:
    """How messages name the data row at a 0-based position."""
    return f"row {position + 1} (position {position})"
