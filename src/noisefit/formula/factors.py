"""What C(), factor() and relevel() say about a factor: the order of its levels, and their contrasts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from noisefit.errors import DataError, FormulaError, quoted, unknown
from noisefit.formula.arguments import arguments_of, constant_of, options_of
from noisefit.formula.syntax import FLAGS, Node, is_call
from noisefit.sources.base import Level
from noisefit.sources.raw import level_text

FACTOR_CALLS = ("C", "relevel")

_CODINGS: dict[str, Literal["treatment", "sum"]] = {
    "Treatment": "treatment",
    "contr.treatment": "treatment",
    "Sum": "sum",
    "contr.sum": "sum",
}


class Contrast(NamedTuple):
    coding: Literal["treatment", "sum"] = "treatment"
    omitted: Any = None  # the level without a column of its own, where one is stated
    may_be_position: bool = False  # patsy takes a whole number that is no level as a position from 0


def factor_argument(variable: Node) -> Node:
    """Return what stands inside all calls of C() and relevel()."""
    while is_call(variable, *FACTOR_CALLS):
        variable = variable.parts[0]
    return variable


def check_factor_call(call: Node) -> None:
    """Refuse wrong arguments before any row is read."""
    if call.value == "C":
        contrast_of(call)
        _stated_levels(call)
    elif "ref" not in options_of(call, ["ref"]):
        raise FormulaError(f"In {quoted(call.text)}, name the baseline, as in relevel(g, ref='b').")


def contrast_of(variable: Node) -> Contrast:
    """Return the contrast that the outermost call states. Without one it is treatment coding."""
    if not is_call(variable, "C"):
        return Contrast()
    arguments = _arguments(variable)
    if "ref" in arguments and "contrast" in arguments:
        raise FormulaError(f"In {quoted(variable.text)}, give either ref or a contrast.")
    stated = arguments.get("ref") or arguments.get("contrast")
    if stated is None:
        return contrast_of(variable.parts[0])
    if stated.kind not in ("name", "call") or stated.text in FLAGS:
        return Contrast("treatment", constant_of(stated, variable))
    if stated.value not in _CODINGS:
        raise FormulaError(
            f"In {quoted(variable.text)}: {unknown('contrast', stated.value, _CODINGS)} A level takes quotes."
        )
    levels = [*stated.parts, *(node for name, node in stated.keywords if name in ("reference", "omit"))]
    if len(levels) > 1 or len(levels) < len(stated.parts) + len(stated.keywords):
        raise FormulaError(f"In {quoted(variable.text)}, {stated.value} takes one level at most.")
    if levels and stated.value.startswith("contr."):
        raise FormulaError(f"In {quoted(variable.text)}, state the level with Treatment('b') or Sum('b').")
    return Contrast(_CODINGS[stated.value], constant_of(levels[0], variable) if levels else None, True)


def omitted_place(variable: Node, labels: Sequence[str]) -> int:
    """Return the place of the level without a column: by default the first, or for sum coding the last."""
    coding, omitted, may_be_position = contrast_of(variable)
    if omitted is None:
        return len(labels) - 1 if coding == "sum" else 0
    is_position = may_be_position and type(omitted) is int and -len(labels) <= omitted < len(labels)
    if is_position and level_text(omitted) not in labels:
        return int(omitted) % len(labels)
    return _place_of(omitted, labels, variable)


def in_stated_order(variable: Node, levels: list[Level]) -> list[Level]:
    """Return the levels as `levels=` and relevel() order them."""
    if not is_call(variable, *FACTOR_CALLS):
        return levels
    levels = in_stated_order(variable.parts[0], levels)
    labels = [level_text(level) for level in levels]
    if variable.value == "relevel":
        first = _relevelled_place(variable, labels)
        return [levels[first], *levels[:first], *levels[first + 1 :]]
    places = {level_text(level): place for place, level in enumerate(_stated_levels(variable))}
    if not places:
        return levels
    for label in labels:
        if label not in places:
            raise DataError(f"{quoted(variable.text)} does not list the level {quoted(label)}. Add it.")
    return sorted(levels, key=lambda level: places[level_text(level)])


def _arguments(call: Node) -> dict[str, Node]:
    return arguments_of(call, ["contrast", "levels", "ref"])


def _stated_levels(call: Node) -> tuple[Level, ...]:
    stated = _arguments(call).get("levels")
    levels = () if stated is None else constant_of(stated, call)
    if not isinstance(levels, tuple):
        raise FormulaError(f"In {quoted(call.text)}, levels must be a list such as ['low', 'high'].")
    return levels


def _relevelled_place(call: Node, labels: Sequence[str]) -> int:
    """R takes a number as a position from 1, which is rarely what is meant where the levels are numbers."""
    ref = options_of(call, ["ref"])["ref"]
    if type(ref) is not int or not 1 <= ref <= len(labels):
        return _place_of(ref, labels, call)
    if str(ref) in labels and labels[ref - 1] != str(ref):
        raise FormulaError(
            f"In {quoted(call.text)}, {ref} could be the level {quoted(str(ref))} or, as in R, the position "
            f"of the level {quoted(labels[ref - 1])}. Put the level in quotes."
        )
    return ref - 1


def _place_of(level: Any, labels: Sequence[str], variable: Node) -> int:
    if level_text(level) not in labels:
        raise FormulaError(f"In {quoted(variable.text)}: {unknown('level', level_text(level), labels)}")
    return labels.index(level_text(level))
