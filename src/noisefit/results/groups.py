"""What `fit_groups` returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.groups import Groups, Key
from noisefit.errors import DataError, FitError, listed, quoted
from noisefit.formula.terms import term_label
from noisefit.inference.tails import LEVEL, checked_level, critical_values, two_sided_p
from noisefit.numerics import Array, Floats, Ints
from noisefit.numerics.threads import add, fold_in_threads
from noisefit.render.page import Grid, Heading, Page, Printable, number
from noisefit.results.base import Immutable
from noisefit.results.fit import Fit
from noisefit.results.group_rows import GroupRouter
from noisefit.results.predicting import INTERVAL_COLUMNS
from noisefit.results.storage import Path, read_text, write_model
from noisefit.results.tables import Data, Table, records
from noisefit.solvers.least_squares.groups import GroupSolutions
from noisefit.sources.base import Level, Source
from noisefit.sources.days import moment_text
from noisefit.sources.tables import make_table

OK, FAILED = "ok", "failed: "
_P_VALUES_AT_ONCE = 4096
_GROUPS_SHOWN, _TERMS_SHOWN, _TROUBLES_SHOWN = 20, 5, 8


class Outcome(NamedTuple):
    """What is kept of the fits of one or more groups that share their terms. Arrays have a row for each."""

    groups: Ints
    terms: Sequence[str | None]
    coef: Floats
    se: Floats
    df: Floats  # one column, or one for each term
    nobs: Floats
    scale: Floats
    status: str = OK
    notes: str = ""
    profiled: bool = False  # some intervals are profile intervals, which only the whole fit can give

    @classmethod
    def of_many(cls, terms: Sequence[str], solved: GroupSolutions) -> Outcome:
        (groups,) = np.nonzero(solved.sure)
        coef, se, nobs, scale = (values[groups] for values in solved[1:])
        return cls(groups, terms, coef, se, (nobs - len(terms))[:, None], nobs, scale)

    @classmethod
    def of_fit(cls, group: int, fit: Fit) -> Outcome:
        fitted = fit._fitted
        lost = [
            *fit.aliased,
            *(term_label(term) for term, span in fitted.model.mean.spans.items() if not span),
        ]
        terms: Sequence[str | None] = fitted.model.layout.names or [None]
        coef, se, df = np.full((3, 1, len(terms)), np.nan)
        keep = fitted.solution.basis.keep
        coef[0, keep], se[0, keep], df[0, keep] = fitted.solution.location.coef, fitted.se, fitted.df_by_term
        nobs, scale = np.array([[fit.nobs], [fit.scale]], dtype=float)
        status = f"aliased: {listed(lost)}, constant or determined by earlier terms" if lost else OK
        return cls(
            np.array([group]),
            terms,
            coef,
            se,
            df,
            nobs,
            scale,
            status,
            " ".join(fit.notes),
            bool(fit._profiled),
        )

    @classmethod
    def of_failure(cls, group: int, error: object) -> Outcome:
        blank = np.full((1, 1), np.nan)
        return cls(np.array([group]), [None], blank, blank, blank, np.zeros(1), blank[0], f"{FAILED}{error}")


class GroupRows(NamedTuple):
    """The training rows, and how one group's are fitted."""

    groups: Groups
    fit: Callable[[Source], Fit]


class GroupFits(Immutable, Printable, Mapping[Any, Fit]):
    """A mapping from each group's value, or tuple of values, to its fit. It never changes.

    At first only the figures of `table` are held, and a group's `Fit` is made from its rows when it is asked
    for. So the data must still be there for that, and for the first `predict` or `save`.

    Attributes:
        formula: The formula of every group's fit.
        by: The columns that name the groups.
        n_dropped: The rows that belong to no group, for a missing value in `by`.
    """

    formula: str
    by: tuple[str, ...]
    n_dropped: int
    _keys: Sequence[Key]
    _outcomes: Sequence[Outcome]
    _rows: GroupRows | None
    _pandas: bool

    def __init__(
        self, formula: str, by: tuple[str, ...], outcomes: Sequence[Outcome], rows: GroupRows
    ) -> None:
        groups = rows.groups
        vars(self).update(formula=formula, by=by, n_dropped=groups.unlabelled, _outcomes=outcomes)
        vars(self).update(_keys=groups.keys, _rows=rows, _pandas=groups.index is not None)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        return (key if len(key) > 1 else key[0] for key in self._keys)

    def __contains__(self, key: object) -> bool:
        return _as_key(key) in self._numbers

    def __getitem__(self, key: Any) -> Fit:
        """Return a group's fit. For a group that failed, this raises its error."""
        if key not in self:
            raise KeyError(f"No group is {quoted(key)}. The groups of {listed(self.by)} are {listed(self)}.")
        group = self._numbers[_as_key(key)]
        if self._rows is not None:
            ((_, fit),) = self._refitted(self._rows, [group])
            return fit
        held = self._fits[group]
        if held is None:
            raise FitError(self._places[group][0].status.removeprefix(FAILED))
        return held

    @property
    def status(self) -> dict[Any, str]:
        """For each group: "ok", "aliased: " and the terms that have no estimate, or "failed: " and why."""
        return {key: outcome.status for key, (outcome, _) in zip(self, self._places, strict=True)}

    def table(self, level: float = 0.95, *, exp: bool = False) -> Table:
        """Return a row for each term of each group, with intervals of this coverage.

        The `by` columns come first, then those of `Fit.table`, then `nobs, scale, notes, status`. A failed
        group has one row, without a term. `exp` exponentiates estimates and bounds, as in `Fit.table`.
        """
        columns = self._columns(checked_level(level))
        if exp:
            with np.errstate(over="ignore"):
                columns.update({name: np.exp(columns[name]) for name in ("estimate", "lower", "upper")})
        return make_table(columns, self._pandas)

    def predict(
        self,
        data: Data,
        *,
        center: str = "mean",
        original_scale: bool = False,
        observed: bool = False,
        population: bool = False,
        unknown: str = "error",
    ) -> Floats:
        """Predict each row by the fit of its own group.

        Args:
            data: New rows with the `by` columns, in any order.
            center, original_scale, observed, population: As in `Fit.predict`.
            unknown: With "missing", a row that cannot be predicted gets NaN. That includes the rows of a
                group that is new or has failed.

        Returns:
            A value for each row, which is NaN where an input or the group is missing.

        Raises:
            DataError: A column is absent, or a row cannot be predicted.
        """
        options: dict[str, Any] = {"center": center, "original_scale": original_scale, "observed": observed}
        options.update(population=population, unknown=unknown)
        router = self._router(data, unknown)
        return np.asarray(router.figures(lambda fit, rows: [fit.predict(rows, **options)], 1)[0])

    def predict_interval(
        self,
        data: Data,
        level: float = 0.95,
        kind: str = "prediction",
        *,
        center: str = "mean",
        original_scale: bool = False,
        observed: bool = False,
        population: bool = False,
        unknown: str = "error",
    ) -> Table:
        """Return `estimate, se, lower, upper` for each row, by `Fit.predict_interval` of its own group.

        The other arguments and the errors are those of `predict`.
        """
        options: dict[str, Any] = {"center": center, "original_scale": original_scale, "observed": observed}
        options.update(population=population, unknown=unknown)
        router = self._router(data, unknown)
        figures = router.figures(
            lambda fit, rows: fit.predict_interval(rows, level, kind, **options).to_numpy().T,
            len(INTERVAL_COLUMNS),
        )
        index = router.source.index
        return make_table(dict(zip(INTERVAL_COLUMNS, figures, strict=True)), index is not None, index)

    def row_status(self, data: Data, *, population: bool = False) -> Array:
        """Return `Fit.row_status` of each row by its own group's fit. A group without a fit is "unseen"."""
        return self._router(data, "missing").statuses(population)

    def save(self, path: Path) -> None:
        """Write the fits as one JSON file, which `nf.load` reads. It holds what `Fit.save` writes of each.

        Raises:
            NoisefitError: The data has changed since the fit, or the file cannot be written.
        """
        groups = [
            {"key": key, "fit": fit and fit._to_json(), "status": outcome.status}
            for key, fit, (outcome, _) in zip(self._keys, self._fits, self._places, strict=True)
        ]
        content = {
            "formula": self.formula,
            "by": self.by,
            "n_dropped": self.n_dropped,
            "pandas": self._pandas,
        }
        write_model(path, "groups", {**content, "groups": groups})

    def to_dict(self) -> dict[str, Any]:
        """Return `formula`, `by`, `n_dropped` and the rows of `table`, as plain values."""
        rows = records(self._columns(LEVEL))
        return {"formula": self.formula, "by": list(self.by), "n_dropped": self.n_dropped, "table": rows}

    @classmethod
    def _from_json(cls, document: Mapping[str, Any]) -> GroupFits:
        by, saved = tuple(read_text(name) for name in document["by"]), document["groups"]
        keys = [tuple(group["key"]) for group in saved]
        if not (by and keys) or any(
            len(key) != len(by) or not all(isinstance(part, Level) for part in key) for key in keys
        ):
            raise ValueError("the groups' values do not match the columns")
        fits = [None if group["fit"] is None else Fit._from_json(group["fit"]) for group in saved]
        outcomes = [
            Outcome.of_fit(at, fit) if fit else Outcome.of_failure(at, group["status"].removeprefix(FAILED))
            for at, (fit, group) in enumerate(zip(fits, saved, strict=True))
        ]
        loaded = cls.__new__(cls)
        vars(loaded).update(
            formula=read_text(document["formula"]), by=by, n_dropped=int(document["n_dropped"])
        )
        vars(loaded).update(
            _outcomes=outcomes, _keys=keys, _rows=None, _pandas=bool(document["pandas"]), _fits=fits
        )
        return loaded

    @cached_property
    def _numbers(self) -> dict[Key, int]:
        return {key: number for number, key in enumerate(self._keys)}

    @cached_property
    def _fits(self) -> list[Fit | None]:
        """Every group's fit without its rows, or None where it failed."""
        assert self._rows is not None
        fitted = [group for group, (each, _) in enumerate(self._places) if not each.status.startswith(FAILED)]
        # A copy holds no rows.
        fits = {group: copy(fit) for group, fit in self._refitted(self._rows, fitted)}
        return [fits.get(group) for group in range(len(self))]

    def _refitted(self, rows: GroupRows, groups: Sequence[int]) -> Iterator[tuple[int, Fit]]:
        for group, source in rows.groups.sources(groups):
            fit, (outcome, row) = rows.fit(source), self._places[group]
            again = Outcome.of_fit(group, fit)
            tolerance = 1e-6 * (np.abs(outcome.coef[row]) + np.nan_to_num(outcome.se[row]))
            if (
                len(again.terms) != len(outcome.terms)
                or (np.abs(again.coef - outcome.coef[row]) > tolerance).any()
            ):
                raise DataError("The data has been changed since the groups were fitted. Fit them again.")
            yield group, fit

    def _router(self, data: Data, on_unknown: str) -> GroupRouter:
        return GroupRouter(self.by, self._keys, self._fits, data, on_unknown)

    @cached_property
    def _places(self) -> list[tuple[Outcome, int]]:
        places = {
            group: (each, row) for each in self._outcomes for row, group in enumerate(each.groups.tolist())
        }
        return [places[group] for group in range(len(self))]

    def _columns(self, level: float) -> dict[str, Any]:
        outcomes = self._outcomes
        groups = np.concatenate([each.groups.repeat(len(each.terms)) for each in outcomes])
        order = groups.argsort(kind="stable")

        def column(part: Callable[[Outcome], Any]) -> Any:
            pieces = [np.broadcast_to(part(each), each.coef.shape).ravel() for each in outcomes]
            return np.concatenate(pieces)[order]

        def texts(part: Callable[[Outcome], Any]) -> Any:
            return column(lambda each: np.array(part(each), dtype=object)).tolist()

        coef, se, df = column(lambda o: o.coef), column(lambda o: o.se), column(lambda o: o.df)
        distinct, which = np.unique(df, return_inverse=True)
        with np.errstate(all="ignore"):
            statistic = coef / se
            reach = se * np.asarray(critical_values(level, distinct))[which]
        groups, lower, upper = groups[order], coef - reach, coef + reach
        for each in filter(lambda each: each.profiled, outcomes):
            group = int(each.groups[0])
            profiled = self[self._keys[group]]._slant_intervals(level, None)
            for at, term in enumerate(each.terms, int(groups.searchsorted(group))):
                lower[at], upper[at] = profiled.get(term or "", (lower[at], upper[at]))
        own = {
            "term": texts(lambda o: o.terms),
            "estimate": coef,
            "se": se,
            "statistic": statistic,
            "p_value": _p_values(statistic, df),
            "lower": lower,
            "upper": upper,
            "nobs": column(lambda o: o.nobs[:, None]).astype(int),
            "scale": column(lambda o: o.scale[:, None]),
            "notes": texts(lambda o: o.notes),
            "status": texts(lambda o: o.status),
        }
        labels = (_label_column([key[at] for key in self._keys], groups) for at in range(len(self.by)))
        names = (f"by:{name}" if name in own else name for name in self.by)
        return {**dict(zip(names, labels, strict=True)), **own}

    def _page(self) -> Page:
        shown = list(zip(self._keys, self._places[:_GROUPS_SHOWN], strict=False))
        terms = list(dict.fromkeys(term for _, (each, _) in shown for term in each.terms if term is not None))
        rows = []
        for key, (each, row) in shown:
            estimates = zip(each.terms, each.coef[row], each.se[row], strict=True)
            cells = {t: f"{number(b)} ({number(se, 2)})" for t, b, se in estimates if not math.isnan(b)}
            figures = [f"{each.nobs[row]:,.0f}", *(cells.get(term, "") for term in terms[:_TERMS_SHOWN])]
            rows.append([*map(str, key), *figures, each.status.partition(":")[0]])
        header = [*self.by, "rows", *terms[:_TERMS_SHOWN], "status"]
        troubled = [(key, status) for key, status in self.status.items() if status != OK]
        setting = f"{len(self):,} groups, {len(self) - len(troubled):,} ok; standard errors in brackets"
        if self.n_dropped:
            setting += f"; {self.n_dropped:,} rows dropped for a missing group"
        page: list[Heading | Grid | str] = [
            Heading(" ".join(self.formula.split())),
            setting,
            Grid(header, rows, (*range(len(self.by)), len(header) - 1)),
            *(f"Group {quoted(key)} {status}" for key, status in troubled[:_TROUBLES_SHOWN]),
        ]
        if noted := sum(bool(each.notes) for each in self._outcomes):
            page.append(f"Groups with notes, which are in table() and --json: {noted:,}.")
        if len(self) > len(shown) or len(terms) > _TERMS_SHOWN or len(troubled) > _TROUBLES_SHOWN:
            page.append("table() and --json have every group and term.")
        return page


def _p_values(statistics: Floats, df: Floats) -> Floats:
    pieces = [slice(at, at + _P_VALUES_AT_ONCE) for at in range(0, len(df), _P_VALUES_AT_ONCE)]
    return np.concatenate(
        fold_in_threads(pieces, lambda rows: [two_sided_p(statistics[rows], df[rows])], add)
    )


def _as_key(key: Any) -> Key:
    """Return the key as it is held, where dates are labelled by their text."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(moment_text(part) if isinstance(part, date) else part for part in parts)


def _label_column(labels: Sequence[Any], groups: Ints) -> Any:
    kinds = set(map(type, labels))
    if kinds <= {int, float} or kinds == {bool}:
        return np.array(labels)[groups]
    return np.array([str(label) for label in labels], dtype=object)[groups].tolist()
