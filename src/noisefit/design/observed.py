"""The response of a block as it was observed: checked against its support, and exact or censored."""

from __future__ import annotations

from typing import Any

import numpy as np

from noisefit.design.blocks import ABOVE, BELOW, EXACT, INSIDE, Block
from noisefit.design.model import Model
from noisefit.design.support import Support
from noisefit.errors import DataError, quoted, row_label
from noisefit.formula.evaluate import Values
from noisefit.numerics import FLOAT32_EPSILON, Array, Flags, Floats

_TEXT_ROUNDING = 5e-15  # of a number that was written with 15 digits, as R and spreadsheets do


def read_response(block: Block, model: Model, values: Values, verified: bool) -> None:
    """Fill in the block's response. `verified` says that an earlier pass has accepted these rows."""
    spec = model.spec
    if spec.mean.interval:
        _read_interval(block, model, values)
        return
    block.y = _values(model, values)
    if spec.censor:
        _censor_at_bounds(block, model, values)
    elif spec.event is not None:
        block.censored = np.where(_events(model, values), EXACT, ABOVE).astype(np.int8)
    if not verified:
        _require_support(block, model, values)
    if spec.support is Support.POSITIVE:
        _take_logs(block)


def read_bounds(model: Model, values: Values) -> tuple[Floats, Floats]:
    """Return the censoring bounds, each as one value or as one for each row."""
    lower, upper = (
        np.asarray(values.column(bound) if isinstance(bound, str) else bound, dtype=float)
        if bound is not None
        else np.asarray(default)
        for bound, default in zip(model.spec.censor or (), (-np.inf, np.inf), strict=True)
    )
    if (row := _first(lower >= upper)) is not None:
        low, high = (np.broadcast_to(bound, values.size)[row] for bound in (lower, upper))
        raise DataError(
            f"In {row_label(values.position(row))} the lower censoring bound, {low:g}, is not below the "
            f"upper one, {high:g}. Correct the bounds."
        )
    return lower, upper


def _first(wrong: Flags) -> int | None:
    return int(wrong.argmax()) if wrong.any() else None


def _values(model: Model, values: Values) -> Any:
    numbering = model.numberings.get(model.response.key)
    if numbering is None:
        return values.floats(model.response)
    codes, places = values.numbered(model.response, numbering)
    return (places if model.spec.label_response else (places == model.success).astype(float)).take(codes)


def _stored_rounding(column: Array) -> float:
    return FLOAT32_EPSILON / 2 if column.dtype == np.float32 else _TEXT_ROUNDING


def _censor_at_bounds(block: Block, model: Model, values: Values) -> None:
    """A response within the stored rounding of its bound, or of itself, is at that bound."""
    lower, upper = read_bounds(model, values)
    own = max(_stored_rounding(values.column(name)) for name in model.response.columns())
    share = max([own, *(_stored_rounding(values.column(name)) for name in model.spec.bound_columns)])
    slack: Floats | float = 0.0
    if (response := model.transformation) is not None and response.steps:
        column = np.asarray(values.column(response.column), dtype=float)
        slack = np.nan_to_num(own * np.abs(column) * np.exp(response.log_slopes(column)), posinf=0.0)
    below = block.y <= lower * (1 + share * np.sign(lower)) + slack
    above = (block.y >= upper * (1 - share * np.sign(upper)) - slack) & ~below
    block.censored = above.view(np.int8) - below.view(np.int8)
    block.y = np.where(below, lower, np.where(above, upper, block.y))


def _events(model: Model, values: Values) -> Flags:
    text = model.spec.event
    assert text is not None
    events = values.floats(model.spec.node(text))
    if (row := _first((events != 0) & (events != 1))) is not None:
        raise DataError(
            f"event={quoted(text)} holds {events[row]:g} in {row_label(values.position(row))}, but must be "
            f"true or 1 where the response was observed and false or 0 elsewhere. State the condition, as "
            f"in event={quoted(f'{model.spec.node(text).text} == {events[row]:g}')}."
        )
    return np.asarray(events == 1)


def _read_interval(block: Block, model: Model, values: Values) -> None:
    assert model.spec.mean.interval is not None
    low, high = (values.floats(end) for end in model.spec.mean.interval)
    positive = model.spec.support is Support.POSITIVE
    wrong = (low > high) | (low == np.inf) | (high == -np.inf)
    rule = "its lower end must not lie above its upper one"
    if positive and not wrong.any():
        wrong, rule = ((low < 0) & np.isfinite(low)) | (high <= 0), "this noise is for values above 0"
    if (row := _first(wrong)) is not None:
        raise DataError(
            f"{quoted(model.response.text)} runs from {low[row]:g} to {high[row]:g} in "
            f"{row_label(values.position(row))}, but {rule}. Correct the row."
        )
    if positive:
        low, high = np.log(low), np.log(high)
    kinds = np.select([~np.isfinite(low), ~np.isfinite(high), low == high], [BELOW, ABOVE, EXACT], INSIDE)
    block.censored = kinds.astype(np.int8)
    block.y, block.width = np.where(kinds == BELOW, high, low), np.where(kinds == INSIDE, high - low, 0.0)
    if positive:
        block.log_jacobian = np.where(kinds == EXACT, -block.y, 0.0)


def _take_logs(block: Block) -> None:
    block.y = np.log(block.y)
    block.log_jacobian = -block.y if block.censored is None else np.where(block.censored, 0.0, -block.y)


def _require_support(block: Block, model: Model, values: Values) -> None:
    y, support, name = block.y, model.spec.support, model.response.text
    if support is Support.REAL:
        return
    if support is Support.POSITIVE:
        wrong = y <= 0
        rule = (
            "this noise is for values above 0. If such values are below a limit of detection, state it in "
            "censor; otherwise use a noise for counts or for any real value"
        )
    elif support is Support.COUNT:
        wrong = (y < 0) | (np.floor(y) < y)
        rule = "this noise is for whole numbers from 0. For a rate, fit the count with offset(log(exposure))"
    elif block.trials is None:
        wrong = np.abs(y * (y - 1)) > 0
        rule = (
            "a binomial response is 0 or 1, a boolean or one of two labels. For successes among trials "
            f"state trials=, and for another coding a condition such as I({name} == 2)"
        )
    else:
        wrong = (y < 0) | (np.floor(y) < y) | (y > block.trials)
        rule = "successes are whole numbers from 0 up to the row's trials. For a share, fit the count"
    if (row := _first(wrong)) is not None:
        raise DataError(
            f"The response {quoted(name)} is {y[row]:g} in {row_label(values.position(row))}, but {rule}."
        )
