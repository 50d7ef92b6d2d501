"""The functions and operators that a formula may use on columns, and what each asks of its arguments."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from dataclasses import fields
from typing import NamedTuple

from noisefit.errors import FormulaError, listed, quoted
from noisefit.formula.arguments import arguments_of, constant_of, is_number, options_of
from noisefit.formula.dates import CALENDAR, CALENDAR_FACTORS, WEEKDAYS, days_of
from noisefit.formula.factors import FACTOR_CALLS, check_factor_call
from noisefit.formula.operators import ELEMENTWISE, EXTREMES
from noisefit.formula.syntax import COMPARISONS, LOGIC, Node, has_operator, is_call
from noisefit.formula.transforms import TRANSFORMS, Transform
from noisefit.sources.base import Level, Role

FUNCTIONS = (
    *("I", "Q", "C", "factor", "as.factor", "relevel", "offset", "interval", "as.Date"),
    *ELEMENTWISE,
    *EXTREMES,
    *TRANSFORMS,
    *CALENDAR,
)
_OTHER_RESPONSES = {
    "cbind": "For successes out of trials, write 'successes ~ x' with noise='binomial' and "
    "trials='successes + failures'. Fit several responses one by one.",
    "Surv": "For times of which some are lower bounds, write 'time ~ x' with event='status == 1'. "
    "For times between two bounds, write 'interval(low, high) ~ x'.",
    "interval": "interval(low, high) must be the whole response, on the left of the '~'.",
}


class LabelTest(NamedTuple):
    """A test such as `g == "a"`, `g != "a"` or `g %in% c("a", "b")`."""

    subject: Node
    labels: tuple[Level, ...]
    negated: bool = False


def unwrapped(node: Node) -> Node:
    """Return what stands inside all parentheses and calls of I()."""
    while node.kind == "group" or (is_call(node, "I") and node.parts):
        node = node.parts[0]
    return node


def is_condition(node: Node) -> bool:
    """Return whether its value is true or false."""
    node = unwrapped(node)
    return has_operator(node, *COMPARISONS, *LOGIC, "%in%") or (node.kind == "sign" and node.value == "!")


def makes_factor(variable: Node) -> bool:
    """Return whether it is a factor whatever its columns hold."""
    return is_call(variable, *FACTOR_CALLS, *CALENDAR_FACTORS) or is_condition(variable)


def label_test(node: Node) -> LabelTest | None:
    if has_operator(node, "%in%"):
        if len(node.parts) > 2 or node.parts[1].kind == "name":
            raise FormulaError(
                f"In {quoted(node.text)}, one list must follow %in%, as in g %in% c('a', 'b'). "
                "For b nested in a, write a/b."
            )
        labels = constant_of(node.parts[1], node)
        return LabelTest(node.parts[0], labels if isinstance(labels, tuple) else (labels,))
    if node.kind == "chain" and node.value in (("==",), ("!=",)):
        for subject, label in node.parts, node.parts[::-1]:
            has_labels = subject.kind == "name" or is_call(subject, "weekday", *FACTOR_CALLS)
            if has_labels and label.kind in ("text", "flag"):
                return LabelTest(subject, (label.value,), node.value == ("!=",))
    return None


def transform_of(node: Node) -> Transform | None:
    if not is_call(node, *TRANSFORMS):
        return None
    kind = TRANSFORMS[node.value]
    return kind(node.text, **options_of(node, [field.name for field in fields(kind)[1:]]))


def width_of(node: Node) -> int | None:
    """Return how many numbered columns it gives, or None for a single plain one."""
    transform = transform_of(node)
    return None if transform is None else transform.width


def log_base(call: Node) -> float | None:
    """Return the base that a call of log() states, if it states one."""
    base = options_of(call, ["base"]).get("base")
    if base is not None and not (is_number(base) and base > 0 and base != 1):
        raise FormulaError(f"In {quoted(call.text)}, the base must be a number above 0 other than 1.")
    return base


def column_uses(variable: Node, bare: Role = Role.EITHER) -> Iterator[tuple[str, Role]]:
    """Yield the columns that a variable reads and what it needs them to be, and check it on the way.

    `bare` is the role of a column that stands alone.
    """
    if variable.kind == "name":
        yield variable.value, bare
    elif is_call(variable, *FACTOR_CALLS) and bare is not Role.NUMBER:
        check_factor_call(variable)
        yield from column_uses(variable.parts[0], Role.FACTOR)
    elif is_call(variable, "weekday") and bare is not Role.NUMBER:
        yield _date_use(variable)
    elif is_call(variable, "interval") and bare is Role.NUMBER:
        for end in variable.parts:
            yield from _numeric_uses(end)
    elif bare is Role.EITHER and transform_of(variable):
        yield from _numeric_uses(variable.parts[0])
    else:
        yield from _numeric_uses(variable)


def _numeric_uses(node: Node) -> Iterator[tuple[str, Role]]:
    test = label_test(node)
    if test is not None:
        yield from _test_uses(test)
    elif node.kind == "name":
        yield node.value, Role.NUMBER
    elif is_call(node, "year", "month", "hour"):
        yield _date_use(node)
    else:
        _check_numeric(node)
        for part in node.operands:
            if part.kind == "name" and _meets_a_date(node):
                yield part.value, Role.CALENDAR
            else:
                yield from _numeric_uses(part)


def _test_uses(test: LabelTest) -> Iterator[tuple[str, Role]]:
    if is_call(test.subject, "weekday") and not set(test.labels) <= set(WEEKDAYS):
        raise FormulaError(f"The levels of {quoted(test.subject.text)} are {listed(WEEKDAYS)}.")
    are_numbers = all(is_number(label) for label in test.labels)
    if is_call(test.subject, "year", "month", "hour") and not are_numbers:
        raise FormulaError(f"Compare {quoted(test.subject.text)} with numbers, unquoted.")
    if are_numbers and not makes_factor(test.subject):
        return _numeric_uses(test.subject)
    if test.subject.kind == "name" and all(days_of(label) is not None for label in test.labels):
        return column_uses(test.subject, Role.CALENDAR)
    return column_uses(test.subject, Role.FACTOR)


def _date_use(call: Node) -> tuple[str, Role]:
    arguments_of(call, [])
    if call.parts[0].kind != "name":
        raise FormulaError(f"In {quoted(call.text)}, {call.value} takes the name of a column of dates.")
    return call.parts[0].value, Role.CALENDAR


def _meets_a_date(node: Node) -> bool:
    """Return whether it sets something against a quoted date, so that this must be a date too."""
    is_difference = node.value == ("-",) and node.parts[1].kind == "text"
    compares = has_operator(node, *COMPARISONS) or is_call(node, *EXTREMES)
    return is_difference or (compares and any(part.kind == "text" for part in node.parts))


def _check_numeric(node: Node) -> None:
    """Refuse a node that does not give one number for each row."""
    if node.kind == "call":
        _check_numeric_call(node)
    elif node.kind == "text" and days_of(node.value) is not None:
        return
    elif node.kind in ("text", "list", "dot") or has_operator(node, ":"):
        raise FormulaError(
            f"{quoted(node.text)} stands where a number or a column should be. Column names take "
            "`backticks`, not quotes, a date is written '2010-01-31' or '2010-01-31 14:30' without a zone, "
            "and '*' multiplies inside a function."
        )
    elif has_operator(node, *COMPARISONS) and len(node.value) > 1:
        raise FormulaError(f"{quoted(node.text)} chains comparisons. Join them with '&': (a < x) & (x < b).")
    elif has_operator(node, "||"):
        raise FormulaError(f"In {quoted(node.text)}, write a single '|' for a logical or.")
    elif has_operator(node, *COMPARISONS) and _meets_a_date(node):
        for part in node.parts:
            if is_call(part, *CALENDAR):
                raise FormulaError(f"In {quoted(node.text)}, compare {part.text} with a number, unquoted.")


def _check_numeric_call(call: Node) -> None:
    if call.value in _OTHER_RESPONSES:
        raise FormulaError(f"{quoted(call.text)} cannot stand here. {_OTHER_RESPONSES[call.value]}")
    if call.value not in FUNCTIONS:
        raise _unknown_function(call.value)
    if call.value == "weekday":
        raise FormulaError(
            f"{quoted(call.text)} is a factor and no number, since programs count weekdays differently. "
            f"Test its levels, as in {call.text} %in% c('Sat', 'Sun')."
        )
    if call.value in (*FACTOR_CALLS, "offset") or width_of(call):
        raise FormulaError(f"{quoted(call.text)} must be a term of its own, on the right of the '~'.")
    if call.value in EXTREMES:
        if len(call.parts) < 2 or call.keywords:
            raise FormulaError(f"In {quoted(call.text)}, {call.value} takes two or more columns or numbers.")
    elif call.value == "log":
        log_base(call)
    elif call.value not in TRANSFORMS:
        arguments_of(call, [])


def _unknown_function(name: str) -> FormulaError:
    """Unlike other lists in messages, that of the functions is given whole."""
    by_folded = {function.casefold(): function for function in FUNCTIONS}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    hint = f" Did you mean {quoted(by_folded[nearest[0]])}?" if nearest else ""
    return FormulaError(
        f"Unknown function {quoted(name)}.{hint} The functions are {', '.join(FUNCTIONS)}. "
        "Put `backticks` around a column's name that has parentheses."
    )
