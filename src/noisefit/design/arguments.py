"""From the arguments that users give to a `Spec`, with an error for each that cannot be meant."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from noisefit.design.spec import MEAN_SCALES, Bound, Spec
from noisefit.errors import FormulaError, NoisefitError, quoted


def make_spec(
    formula: Any,
    scale: Any = None,
    weights: Any = None,
    counts: Any = None,
    censor: Any = None,
    labels: Sequence[str] = (),
    label_response: bool = False,
    **options: Any,
) -> Spec:
    """Return the spec for arguments as users give them. `options` are those of `with_options`."""
    if not isinstance(formula, str):
        raise FormulaError(
            f"The formula comes first, as text such as 'y ~ x + z', not a {type(formula).__name__}."
        )
    _require_names({"weights": weights, "counts": counts})
    spec = Spec(formula, _scale(scale), weights, counts, _censor(censor), tuple(labels), label_response)
    if spec.mean.response is None:
        raise FormulaError(f"The formula {quoted(formula)} has no response. Write it like 'y ~ x + z'.")
    if (log_scale := spec.log_scale) is not None:
        if (
            log_scale.response
            or log_scale.offsets
            or log_scale.grouping_columns
            or not (log_scale.intercept or log_scale.terms or log_scale.has_dot)
        ):
            raise FormulaError(
                f"The scale formula {quoted(scale)} must have terms, and no response, offset or bar. "
                "Write it like '~ x'."
            )
        if (columns := spec.response.columns())[1:] == [] and set(columns) & set(log_scale.mentioned):
            raise FormulaError(
                f"The scale cannot depend on the response. Remove {quoted(columns[0])} from it."
            )
    return with_options(spec, **options) if options or spec.censor else spec


def _require_names(columns: Mapping[str, Any]) -> None:
    for option, column in columns.items():
        if not isinstance(column, str | None):
            raise NoisefitError(
                f"{option} must name a column, and is of type {type(column).__name__}. Add it to the table."
            )


def with_options(
    spec: Spec,
    trials: Any = None,
    event: Any = None,
    correlation: Any = None,
    order: Any = None,
    group: Any = None,
    reml: Any = True,
) -> Spec:
    """Return the spec with the options for counts, survival and dependence."""
    if isinstance(trials, int | np.integer):
        trials = str(trials)
    columns = {"trials": trials, "event": event, "order": order, "group": group}
    _require_names(columns)
    if not isinstance(reml, bool | np.bool_):
        raise NoisefitError(f"reml must be True or False, not {quoted(reml)}.")
    spec = spec._replace(**columns, correlation=_autoregressive_order(correlation), reml=bool(reml))
    stated = {"censor": spec.censor, "event": event, "interval()": spec.mean.interval}
    if len(ways := [name for name, value in stated.items() if value]) > 1:
        raise NoisefitError(
            f"{ways[0]} and {ways[1]} cannot be combined, since each says which rows are censored. "
            "A response interval(low, high) can say it all."
        )
    return spec


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


def _autoregressive_order(correlation: Any) -> int:
    if correlation is None:
        return 0
    match = re.fullmatch(r"(?i)\s*ar\s*(?:\(\s*([0-9]{1,9})\s*\)|([0-9]{1,9}))\s*", str(correlation))
    if match is None or not int(match[1] or match[2]):
        raise NoisefitError(
            f"correlation must be 'ar(1)', 'ar(2)' and so on, not {quoted(correlation)}. For rows that "
            "share a group's effect, add (1 | group) to the formula."
        )
    return int(match[1] or match[2])


def _scale(scale: Any) -> str | float | None:
    if scale is None or (isinstance(scale, str) and ("~" in scale or scale in MEAN_SCALES)):
        return scale
    if not (_is_number(scale) and 0 < scale < math.inf):
        raise NoisefitError(
            "scale must be a number above 0, a formula such as '~ x', 'power' or 'relative', not "
            f"{quoted(scale)}."
        )
    return float(scale)


def _censor(censor: Any) -> tuple[Bound, Bound] | None:
    if censor is None:
        return None
    paired = isinstance(censor, tuple | list) and len(censor) == 2
    if not paired or not all(isinstance(bound, str | None) or _is_number(bound) for bound in censor):
        raise NoisefitError(
            f"censor must be (lower, upper), each a number, a column's name or None, not {quoted(censor)}."
        )
    lower, upper = (float(bound) if _is_number(bound) else bound for bound in censor)
    least, most = (lower if _is_number(lower) else -math.inf), (upper if _is_number(upper) else math.inf)
    if not least < most:
        raise NoisefitError(f"In censor={quoted(censor)}, the lower bound must be below the upper one.")
    bounds = None if lower == -math.inf else lower, None if upper == math.inf else upper
    return None if bounds == (None, None) else bounds
