"""Rows made ready for one family, with a pointer to `binomial` where the response calls for it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from noisefit.design.dataset import Prepared, prepare
from noisefit.design.spec import Spec
from noisefit.design.support import Support
from noisefit.errors import DataError, NoisefitError, quoted, row_label
from noisefit.model.compatibility import spec_for
from noisefit.model.family import Family
from noisefit.noise import Logistic
from noisefit.selection.candidates import has_two_values
from noisefit.sources import open_source
from noisefit.sources.base import Factor, Role


def prepare_for(spec: Spec, family: Family, data: Any) -> Prepared:
    """Return the rows of `data` for a fit of this family."""
    try:
        prepared = prepare(spec_for(spec, family), data)
    except DataError as error:
        label = None if family.support is Support.BINARY else _first_label(spec, data)
        if label is None or quoted(spec.response.value) not in str(error):
            raise
        raise DataError(
            f"The response {quoted(spec.response.text)} holds {label}, a label, and {family} noise needs "
            "numbers. For two labels use noise='binomial', and for more nf.fit_classifier."
        ) from error
    if type(family.option) is Logistic and has_two_values(prepared.design):
        raise NoisefitError(
            f"The response {quoted(spec.response.text)} has two values, and 'logistic' noise is added to a "
            "continuous one. For logistic regression use noise='binomial'."
        )
    return prepared


def _first_label(spec: Spec, data: Any) -> str | None:
    """Return the first text of a response that consists of labels, with its row."""
    if spec.response.kind != "name":
        return None
    name, column = spec.response.value, None
    with suppress(NoisefitError):
        source = open_source(data, spec.mentioned())
        if name in source.names:
            column = source.select({name: Role.EITHER}).first().columns[name]
    if isinstance(column, Factor):
        for row, code in enumerate(column.codes.tolist()):
            if code >= 0 and isinstance(column.levels[code], str):
                return f"{quoted(column.levels[code])} in {row_label(row)}"
    return None
