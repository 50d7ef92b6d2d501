"""One fit for each group of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from noisefit.api.fit import NoiseOption, fit
from noisefit.api.options import is_auto, names_its_options
from noisefit.design.arguments import make_spec
from noisefit.design.blocks import Block
from noisefit.design.dataset import Dataset
from noisefit.design.groups import GROUP, Groups, group_numbers
from noisefit.design.model import transforms_of
from noisefit.design.spec import Spec
from noisefit.errors import DataError, FitError, FormulaError, NoisefitError, quoted
from noisefit.model.compatibility import spec_for
from noisefit.model.families import parse_family
from noisefit.numerics import Ints
from noisefit.results.fit import Fit
from noisefit.results.groups import FAILED, GroupFits, GroupRows, Outcome
from noisefit.results.tables import Data
from noisefit.solvers.covariance.kinds import MODEL, parse_covariance
from noisefit.solvers.least_squares.groups import MAX_CELLS, solve_groups
from noisefit.sources.base import Role, Source


@names_its_options
def fit_groups(
    formula: str,
    data: Data,
    by: str | Sequence[str],
    *,
    noise: NoiseOption = "gaussian",
    scale: float | str | None = None,
    weights: str | None = None,
    counts: str | None = None,
    censor: tuple[float | str | None, float | str | None] | None = None,
    cov: str | None = None,
    trials: str | None = None,
    event: str | None = None,
    correlation: str | None = None,
    order: str | None = None,
    group: str | None = None,
    reml: bool = True,
) -> GroupFits:
    """Fit one model to each group of rows.

    Args:
        formula, data: As in `fit`. The rows may be in any order.
        by: The column, or the list of columns, whose values name the groups.
        noise, scale, weights, counts, censor, cov: As in `fit`.
        trials, event, correlation, order, group, reml: As in `fit`.

    Returns:
        A mapping from each group to its `Fit`, with `table()`, `predict()` and `save()`. A group that cannot
        be fitted gets a `status` that says why, and does not stop the others.

    Raises:
        NoisefitError: The request itself is at fault, so that every group fails for the same reason.

    Example:
        >>> import noisefit as nf
        >>> rows = {"g": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [1.1, 1.9, 3.1, 2.0, 4.1, 6.0]}
        >>> fits = nf.fit_groups("y ~ x", rows, by="g")
        >>> {group: round(fit.coef["x"], 2) for group, fit in fits.items()}
        {'a': 1.0, 'b': 2.0}
    """
    names = _column_names(by)
    asked = parse_covariance(cov)
    clusters = asked.clusters if asked else ()
    options: dict[str, Any] = {
        "trials": trials,
        "event": event,
        "correlation": correlation,
        "order": order,
        "group": group,
        "reml": reml,
    }
    spec = make_spec(formula, scale, weights, counts, censor, clusters + names, **options)
    family = None if is_auto(noise) else parse_family(noise)
    dataset, (spec,) = Dataset.open(data, [spec if family is None else spec_for(spec, family)])
    spec = spec._replace(labels=clusters)
    groups = Groups(dataset.rows, names, list(spec.roles()), dataset.source.index)
    if not groups.keys:
        raise DataError(f"No row has a value in each column of by={quoted(by)}, so there is no group to fit.")

    quadratic = family is not None and family.is_gaussian
    plain = (
        quadratic
        and scale is None
        and not (spec.censored or spec.dependent or spec.series_columns)
        and asked in (None, MODEL)
    )
    outcomes = _together(dataset, spec, groups) if plain else []
    waiting = np.ones(len(groups.keys), bool)
    for outcome in outcomes:
        waiting[outcome.groups] = False
    fit_one: Callable[[Source], Fit] = partial(
        fit,
        formula,
        noise=noise,
        scale=scale,
        weights=weights,
        counts=counts,
        censor=censor,
        cov=cov,
        **options,
    )
    for number, source in groups.sources(np.flatnonzero(waiting).tolist()):
        try:
            outcomes.append(Outcome.of_fit(number, fit_one(source)))
        except (DataError, FitError, FormulaError) as error:
            outcomes.append(Outcome.of_failure(number, error))
    statuses = {outcome.status for outcome in outcomes}
    if len(statuses) == 1 and all(outcome.status.startswith(FAILED) for outcome in outcomes):
        fit_one(next(groups.sources([0]))[1])  # the fault is in the request, not in a group: raise it
    return GroupFits(formula, names, outcomes, GroupRows(groups, fit_one))


def _column_names(by: Any) -> tuple[str, ...]:
    names = [by] if isinstance(by, str) else by
    if not (isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)):
        raise NoisefitError(f"by must be a column's name or a list of names, not {quoted(by)}.")
    return tuple(dict.fromkeys(names))


def _together(dataset: Dataset, spec: Spec, groups: Groups) -> list[Outcome]:
    """Return least squares for the groups whose columns are those of the whole data, and well behaved."""
    if transforms_of(spec):  # each group learns its own centres and knots
        return []
    try:
        numbered = Dataset(groups.source(), {**spec.roles(), GROUP: Role.FACTOR}, dataset.screen)
        _, model, _, rounding = numbered.prepare(spec)
        names = model.layout.names
        if model.notes or not names or len(groups.keys) * (len(names) + 1) ** 2 > MAX_CELLS:
            return []
        solved = solve_groups(numbered.design(model, [GROUP]), _numbers, len(groups.keys), rounding)
    except (DataError, FormulaError):  # some group has a bad row, and fitting each alone shows which
        return []
    return [Outcome.of_many(names, solved)] if solved.sure.any() else []


def _numbers(block: Block) -> Ints:
    return group_numbers(block.columns)
