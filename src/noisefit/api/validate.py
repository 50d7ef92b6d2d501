"""Cross-validation: how well a way of fitting predicts rows that it has not seen."""

from __future__ import annotations

from collections.abc import Mapping
from inspect import signature
from numbers import Integral
from typing import Any

from noisefit.api.fit import fit, fit_spec
from noisefit.api.options import OptionError, is_auto
from noisefit.design.arguments import make_spec
from noisefit.design.dataset import Dataset
from noisefit.design.spec import Needs, Spec
from noisefit.design.support import Support
from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.inference.row_status import scorable
from noisefit.model.compatibility import spec_for
from noisefit.model.families import parse_family
from noisefit.results.fit import record_of
from noisefit.results.scoring import Score
from noisefit.selection.candidates import allowing_labels
from noisefit.selection.folds import PartOfRows, make_folds
from noisefit.selection.scores import score_rows
from noisefit.solvers.covariance.kinds import Covariance, parse_covariance
from noisefit.sources.progress import progress


def cross_validate(
    formula: str,
    data: Any,
    *,
    folds: int = 5,
    order: str | None = None,
    group: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Score:
    """Fit to part of the rows and predict the rest, fold by fold, and return the pooled `Score`.

    folds: how many, from 2. Rows are dealt to them at random, unless `order` or `group` is given.
    order: a column of numbers or dates. Its values are cut into `folds + 1` stretches, and each but the
        first is predicted from the earlier rows only. `group` then only tells series apart.
    group: a column whose groups are held out whole.
    seed: sets the random deal.
    options: those of `fit`. With noise="auto" each fold chooses afresh, so the score allows for the choice.

    A held-out row with a level that the fitted rows lack has no score, and counts in `n_dropped`. A fold that
    cannot be fitted raises the fit's own error, with the number of the fold.

    >>> import noisefit as nf
    >>> rows = {"x": range(12), "y": [0.1, 0.8, 2.2, 2.9, 4.1, 5.0, 5.8, 7.2, 7.9, 9.1, 10.2, 10.9]}
    >>> round(nf.cross_validate("y ~ x", rows, folds=12).rmse, 3)
    0.177
    """
    _require_whole("folds", folds, least=2)
    _require_whole("seed", seed, least=0)
    noise, asked = options.get("noise", "gaussian"), parse_covariance(options.get("cov"))
    spec = _spec(formula, {**options, "order": order, "group": group}, asked)
    opened = allowing_labels(spec) if is_auto(noise) else spec_for(spec, parse_family(noise))
    if order is None and any(group in columns for columns in spec.mean.absorbed):
        raise NoisefitError(
            f"Holding out whole groups leaves no absorbed effect of {quoted(group)} to predict with. Leave "
            "group out, or fit a random effect, which can predict for new groups."
        )
    dataset, (opened,) = Dataset.open(data, [opened])
    dataset.rows.expect_passes()
    spec = opened._replace(support=Support.REAL)
    if not (is_auto(noise) or spec.correlation or (asked and asked.kind == "hac")):
        spec = spec._replace(order=None, group=None)
    names = [name for name in dataset.source.names if name in spec.roles()]
    parts = []
    with progress("Validating", folds, "folds") as show:
        for number, fold in enumerate(make_folds(dataset, folds, order, group, seed), 1):
            try:
                fitted = record_of(fit_spec(spec, PartOfRows(dataset, names, fold.fitted), noise, asked))
                scored = PartOfRows(dataset, names, fold.scored)
                rows = Dataset.for_model(fitted.model, scored, Needs(labels=False))
                part = score_rows(fitted, scorable(fitted, rows))
            except NoisefitError as error:
                raise type(error)(f"In fold {number} of {folds}: {error}") from error
            parts.append(part._replace(left_out=int(fold.scored.sum()) - part.used))
            show(number)
    return Score(parts, dataset.source.index is not None, _scheme(order, group))


def _require_whole(option: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise NoisefitError(f"{option} must be a whole number from {least}, not {quoted(value)}.")


def _spec(formula: str, options: Mapping[str, Any], asked: Covariance | None) -> Spec:
    valid = [*list(signature(fit).parameters)[2:], "folds", "seed"]
    for name in options:
        if name not in valid:
            raise OptionError(unknown("option", name, valid))
    stated = {name: value for name, value in options.items() if name not in ("noise", "cov")}
    return make_spec(formula, labels=asked.clusters if asked else (), **stated)


def _scheme(order: str | None, group: str | None) -> str:
    if order is not None:
        return f"each from the rows earlier in {order}"
    return "dealt at random" if group is None else f"each of whole groups in {group}"
