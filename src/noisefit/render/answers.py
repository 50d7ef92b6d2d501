"""The tables of effects, means and terms, as pages."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from noisefit.design.reference_grid import ReferenceGrid
from noisefit.design.support import Support
from noisefit.errors import listed
from noisefit.inference.centres import CentrePredictor
from noisefit.inference.fitted import Fitted
from noisefit.inference.tails import LEVEL
from noisefit.render.page import Grid, Heading, Page, number, probability
from noisefit.sources.base import DATE_ROLES, Role
from noisefit.sources.days import date_text
from noisefit.sources.raw import level_text

_ROWS_SHOWN = 80
_HELD_SHOWN = 12
_NUMBERS = ("estimate", "se", "lower", "upper", "statistic", "sum_sq")
_FREEDOMS = ("df", "df_resid")


def answer_grid(columns: Mapping[str, Sequence[Any]], level: float = LEVEL) -> Grid:
    """Return the first rows of a table of estimates or tests, with its figures rounded for reading."""
    titles = {"p_value": "p", "lower": f"lower {100 * level:g}%", "upper": f"upper {100 * level:g}%"}
    cells = [[_cell(name, value) for value in column[:_ROWS_SHOWN]] for name, column in columns.items()]
    rows = [list(row) for row in zip(*cells, strict=True)]
    hidden = max(map(len, columns.values())) - len(rows)
    if hidden:
        rows.append([f"and {hidden:,} more", *[""] * (len(columns) - 1)])
    words = [at for at, name in enumerate(columns) if name not in (*_NUMBERS, *_FREEDOMS, "p_value")]
    return Grid([titles.get(name, name) for name in columns], rows, words)


def _cell(column: str, value: Any) -> str:
    if column == "p_value":
        return probability(value)
    if column in _FREEDOMS:
        return f"{value:,.1f}".removesuffix(".0") if math.isfinite(value) else ""
    return number(value) if column in _NUMBERS else level_text(value)


def mean_effects_page(fitted: Fitted) -> Page:
    """Return what a summary adds where the coefficients are not the effects on the mean."""
    reason = "The coefficients are of the location. Under this noise the scale moves the mean as well"
    if fitted.mean_effects is None:
        return [f"{reason}; effects() gives the effects on the mean."]
    return [Heading("Average effects on the mean"), f"{reason}.", answer_grid(fitted.mean_effects)]


def means_title(fitted: Fitted, predictor: CentrePredictor) -> str:
    """Return what the means are of."""
    model, quantile = fitted.model, fitted.solution.family.target_quantile
    response = model.response.label if predictor.response is None else predictor.response.column
    if model.response.key in model.numberings:
        return f"Adjusted probabilities that {response} is {level_text(model.classes[model.success])}"
    if model.spec.trials is not None:
        return f"Adjusted probabilities of {response}"
    kind = "medians" if predictor.median else "means" if quantile is None else f"{quantile:g} quantiles"
    return f"Adjusted {kind} of {response}"


def means_conditions(fitted: Fitted, grid: ReferenceGrid) -> Iterator[str]:
    """Yield sentences on what the means hold fixed and what they average over."""
    model, shown = fitted.model, {variable.name for variable in grid.shown}
    others = [variable for name, variable in grid.variables.items() if name not in shown]
    averaged = [variable.name for variable in others if len(variable.levels) > 1]
    averaged += [":".join(grouping) for grouping in model.spec.mean.absorbed]
    if averaged:
        yield f"The levels of {listed(averaged)} are weighted equally."
    held = [
        f"{variable.name} = {_held(variable.levels[0], model.roles.get(variable.name))}"
        for variable in others
        if len(variable.levels) == 1
    ]
    if held:
        rest = f" and {len(held) - _HELD_SHOWN:,} more" if len(held) > _HELD_SHOWN else ""
        yield f"Held at {', '.join(held[:_HELD_SHOWN])}{rest}."
    if model.offsets:
        yield (
            "Offsets are 0, so a count is per unit of exposure."
            if model.spec.support is Support.COUNT
            else "Offsets are 0."
        )
    if model.random:
        yield "The means are those of the population of groups."


def _held(value: Any, role: Role | None) -> str:
    if not isinstance(value, float):
        return level_text(value)
    if role in DATE_ROLES:
        return date_text(value)
    return f"{value:.5g}"
