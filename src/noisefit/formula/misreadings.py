"""Formulas that parse, but to something that their author can hardly have meant.

They are refused when a model is fitted and not when a formula is read, because a saved model must open.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from noisefit.errors import FormulaError, quoted
from noisefit.formula.expansion import is_bar
from noisefit.formula.functions import is_condition, makes_factor, unwrapped
from noisefit.formula.syntax import (
    COMPARISONS,
    LOGIC,
    Node,
    Token,
    constants_among,
    has_operator,
    is_call,
    parse,
    parse_side,
    spelt,
    tokens_of,
)
from noisefit.formula.terms import Formula
from noisefit.sources.days import YEAR

_DAY_OR_MONTH = r"(?:0?[1-9]|[12][0-9]|3[01])"
_UNQUOTED_DATE = re.compile(
    rf"(?<![\w.])(?:{YEAR}([-/]){_DAY_OR_MONTH}\1{_DAY_OR_MONTH}|{_DAY_OR_MONTH}([-/]){_DAY_OR_MONTH}\2{YEAR}"
    rf"|{YEAR}-0[1-9])(?![\w.])"
)
_NUMBER_FOR_A_DATE = re.compile(rf"{YEAR}(?:[01][0-9](?:[0-3][0-9])?)?")


def refuse_misreadings(text: str, names: Collection[str]) -> None:
    """Check a formula, or an expression without a `~`, against a table with these columns."""
    tokens, constants = tokens_of(text), constants_among(names)
    _refuse_unticked_names(text, tokens, names)
    _refuse_unquoted_dates(text, tokens)
    if not any(token.text == "~" for token in tokens):
        _refuse_stray_numbers(parse_side(text, constants), names)
        return
    response, right = parse(text, constants)
    if response is not None:
        _refuse_without_column(response)
        _refuse_stray_numbers(response, names)
        if is_bar(response) and not all(is_condition(part) for part in response.parts):
            raise FormulaError(
                f"In the response {quoted(response.text)} the bar is a logical or. Put it inside I() if that "
                "is meant. Trials, weights and events are options of the fit."
            )
    _check_terms(right, names)


def refuse_numbers_for_dates(variables: Iterable[Node], dates: Collection[str]) -> None:
    """Refuse a test such as `day >= 2010`, which would mean the 2,010th day after 1970."""
    for node in (node for variable in variables for node in variable.walk()):
        if has_operator(node, *COMPARISONS):
            for column, number in node.parts, node.parts[::-1]:
                is_date = column.kind == "name" and column.value in dates
                if is_date and _NUMBER_FOR_A_DATE.fullmatch(number.text):
                    raise FormulaError(
                        f"{quoted(node.text)} compares dates with a number of days since 1970. Write a date "
                        f"in quotes, as in '{number.text[:4]}-01-01', or use year({column.text})."
                    )


def notes_on(formula: Formula, factors: Collection[Node]) -> Iterator[str]:
    """Yield a note wherever the algebra of terms may have been taken for arithmetic."""
    for variable in formula.doubled:
        if variable not in factors:
            text = variable.text
            yield f"{text} crossed with itself is {text}. Its square is I({text}^2)."
    for node in formula.divided:
        if not any(part in factors for part in node.walk()):
            outer, inner = (part.text for part in node.parts)
            yield f"{node.text} is {outer} + {outer}:{inner}. The ratio is I({node.text})."
    if not formula.has_dot:
        for node in formula.absent:
            if not makes_factor(node):
                yield (
                    f"The minus before {node.text} takes out a term that was not in the model. "
                    "A difference goes inside I()."
                )


def _check_terms(node: Node, names: Collection[str]) -> None:
    """Check the algebra of terms, down to its variables."""
    is_algebra = node.kind == "group" or (node.kind in ("sign", "chain") and not is_condition(node))
    if is_bar(node):
        _check_terms(node.parts[0], names)
    elif is_algebra:
        _refuse_arithmetic(node)
        for part in node.parts:
            _check_terms(part, names)
    elif node.kind not in ("number", "dot"):
        if not is_call(node, "offset") and node.key != "I(1)":
            _refuse_without_column(node)
        _refuse_stray_numbers(node, names)


def _refuse_arithmetic(node: Node) -> None:
    if has_operator(node, "*", "/", ":"):
        is_arithmetic = any(_is_number(part) for part in node.parts)
    elif has_operator(node, "^"):
        summands = unwrapped(node.parts[0]).parts if node.parts[0].kind == "group" else ()
        is_arithmetic = _is_number(node.parts[0]) or (len(summands) == 2 and any(map(_is_number, summands)))
    else:
        is_arithmetic = False
    if is_arithmetic:
        raise FormulaError(
            f"In {quoted(node.text)} the number stands for the intercept, and no arithmetic is done. "
            f"Write I({node.text})."
        )
    if node.kind != "group":
        signs = ("+", *node.value) if node.kind == "chain" else (node.value,)
        for sign, part in zip(signs, node.parts, strict=True):
            if sign == "-" and is_call(part, "offset"):
                raise FormulaError(
                    f"A minus takes {quoted(part.text)} out of the model. Put the sign inside: offset(-x)."
                )


def _is_number(node: Node) -> bool:
    while node.kind in ("group", "sign"):
        node = node.parts[0]
    return node.kind == "number"


def _refuse_without_column(variable: Node) -> None:
    if not variable.columns() and variable.text != "pi":
        numbers = [node.text for node in variable.walk() if node.kind == "number"]
        example = spelt(numbers[0]) if numbers else "`2010`"
        raise FormulaError(
            f"{quoted(variable.text)} uses no column, so it is the same in every row. Put `backticks` around "
            f"a column's name that is a number, as in {example}."
        )


def _refuse_stray_numbers(expression: Node, names: Collection[str]) -> None:
    for node in expression.walk():
        if node.kind == "number" and node.text in names and re.fullmatch(YEAR, node.text):
            raise FormulaError(
                f"In {quoted(expression.text)}, {node.text} is a number, but a column has that name too. "
                f"Write `{node.text}` in backticks for the column, or {node.text}.0 for the number."
            )
        if has_operator(node, *LOGIC) and any(map(_is_number, node.parts)):
            raise FormulaError(
                f"In {quoted(node.text)}, a number stands where a condition should be. Repeat the column, "
                "as in x == 1 | x == 2, or write x %in% c(1, 2)."
            )


def _refuse_unquoted_dates(text: str, tokens: Sequence[Token]) -> None:
    numbers_at = {token.begin for token in tokens if token.kind == "number"}
    for match in _UNQUOTED_DATE.finditer(text):
        if match.start() in numbers_at:
            raise FormulaError(
                f"{match[0]} in the formula is arithmetic. A date takes quotes, with the year first, as in "
                "'2010-01-31'. If arithmetic is meant, put spaces around the operators."
            )


def _refuse_unticked_names(text: str, tokens: Sequence[Token], names: Collection[str]) -> None:
    """Refuse the name of a column, such as pre-post, that was read as several tokens."""
    suspects = [name for name in names if name and name in text and spelt(name) != name]
    starts = {token.begin: place for place, token in enumerate(tokens)}
    stops = {token.end: place + 1 for place, token in enumerate(tokens[:-1])}
    for name in suspects:
        for match in re.finditer(re.escape(name), text):
            first, stop = starts.get(match.start()), stops.get(match.end())
            if first is None or stop is None or stop - first < 2:
                continue
            if not _is_plainly_computed(tokens, first, stop, names):
                raise FormulaError(
                    f"A column is named {quoted(name)}, but the formula reads that text as an operation. "
                    f"Write {spelt(name)} in backticks for the column, or change the spacing for the "
                    "operation."
                )


def _is_plainly_computed(tokens: Sequence[Token], first: int, stop: int, names: Collection[str]) -> bool:
    """Return whether these tokens are a call, or all that stands in I(), and the table has their columns."""
    texts = [token.text for token in tokens[first:stop]]
    is_a_call = texts[1] == "(" and texts[-1] == ")"
    fills_i = [token.text for token in tokens[first - 2 : first]] == ["I", "("] and tokens[stop].text == ")"
    columns = [
        token.text
        for token, following in zip(tokens[first:stop], tokens[first + 1 :], strict=False)
        if token.kind == "name" and following.text not in ("(", "=")
    ]
    is_signed_number = len(texts) == 2 and texts[0] in "+-" and not columns  # as in "y ~ x -1"
    return is_signed_number or ((is_a_call or fills_i) and all(name in names for name in columns))
