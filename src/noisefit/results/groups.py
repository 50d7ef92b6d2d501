"""What `fit_groups` returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.groups import Groups, Key
from noisefit.errors import DataError, listed, quoted
from noisefit.formula.terms import term_label
from noisefit.inference.tails import LEVEL, checked_level, critical_value, two_sided_p
from noisefit.numerics import Floats, Ints
from noisefit.numerics.threads import add, fold_in_threads
from noisefit.render.page import Grid, Heading, Page, Printable, number
from noisefit.results.fit import Fit
from noisefit.solvers.least_squares.groups import GroupSolutions
from noisefit.sources.base import Source
from noisefit.sources.tables import make_table

OK = "ok"
_P_VALUES_AT_ONCE = 4096
_GROUPS_SHOWN, _TERMS_SHOWN, _TROUBLES_SHOWN = 20, 5, 8


class Outcome(NamedTuple):
    """What is kept of the fits of one or more groups that share their terms. Arrays have a row for each."""

    groups: Ints
    terms: Sequence[str | None]
    coef: Floats
    se: Floats
    df: Floats
    nobs: Floats
    scale: Floats
    status: str = OK
    notes: str = ""
    profiled: bool = False  # some intervals are profile intervals, which only the whole fit can give

    @classmethod
    def of_many(cls, terms: Sequence[str], solved: GroupSolutions) -> Outcome:
        (groups,) = np.nonzero(solved.sure)
        coef, se, nobs, scale = (values[groups] for values in solved[1:])
        return cls(groups, terms, coef, se, nobs - len(terms), nobs, scale)

    @classmethod
    def of_fit(cls, group: int, fit: Fit) -> Outcome:
        fitted = fit._fitted
        lost = [
            *fit.aliased,
            *(term_label(term) for term, span in fitted.model.mean.spans.items() if not span),
        ]
        terms: Sequence[str | None] = fitted.model.layout.names or [None]
        coef, se = np.full((2, 1, len(terms)), np.nan)
        keep = fitted.solution.basis.keep
        coef[0, keep], se[0, keep] = fitted.solution.location.coef, fitted.se
        df, nobs, scale = np.array([[fitted.solution.df], [fit.nobs], [fit.scale]], dtype=float)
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
            fit._has_doubtful_slant(),
        )

    @classmethod
    def of_failure(cls, group: int, error: Exception) -> Outcome:
        blank = np.full((1, 1), np.nan)
        return cls(
            np.array([group]), [None], blank, blank, blank[0], np.zeros(1), blank[0], f"failed: {error}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(Printable, Mapping[Any, Fit]):
    """A mapping from each group's value, or tuple of values, to its fit.

    Only the figures of `table` are held. A group's `Fit` is made from its rows when it is asked for.
    """

    formula: str
    by: tuple[str, ...]
    _groups: Groups
    _outcomes: Sequence[Outcome]
    _fit: Callable[[Source], Fit]

    def __len__(self) -> int:
        return len(self._groups.keys)

    def __iter__(self) -> Iterator[Any]:
        return (key if len(key) > 1 else key[0] for key in self._groups.keys)

    def __contains__(self, key: object) -> bool:
        return _as_key(key) in self._groups.numbers

    def __getitem__(self, key: Any) -> Fit:
        """For a group that failed, this raises its error."""
        if key not in self:
            raise KeyError(f"No group is {quoted(key)}. The groups of {listed(self.by)} are {listed(self)}.")
        ((group, source),) = self._groups.sources([self._groups.numbers[_as_key(key)]])
        fit, (outcome, row) = self._fit(source), self._places[group]
        again = Outcome.of_fit(group, fit)
        tolerance = 1e-6 * (np.abs(outcome.coef[row]) + np.nan_to_num(outcome.se[row]))
        if (
            len(again.terms) != len(outcome.terms)
            or (np.abs(again.coef - outcome.coef[row]) > tolerance).any()
        ):
            raise DataError("The data has been changed since the groups were fitted. Fit them again.")
        return fit

    @property
    def status(self) -> dict[Any, str]:
        """For each group: "ok", "aliased: " and the terms that have no estimate, or "failed: " and why."""
        return {key: outcome.status for key, (outcome, _) in zip(self, self._places, strict=True)}

    @property
    def n_dropped(self) -> int:
        """The rows that belong to no group, for a missing value in `by`."""
        return self._groups.unlabelled

    def table(self, level: float = 0.95) -> Any:
        """A row for each term of each group. A failed group has one row, without a term."""
        return make_table(self._columns(checked_level(level)), self._groups.index is not None)

    def to_dict(self) -> dict[str, Any]:
        columns = {
            name: getattr(values, "tolist", values.copy)() for name, values in self._columns(LEVEL).items()
        }
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return {"formula": self.formula, "by": list(self.by), "n_dropped": self.n_dropped, "table": rows}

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

        coef, se, df = column(lambda o: o.coef), column(lambda o: o.se), column(lambda o: o.df[:, None])
        distinct, which = np.unique(df, return_inverse=True)
        with np.errstate(all="ignore"):
            statistic = coef / se
            reach = se * np.array([critical_value(level, each) for each in distinct])[which]
        groups, lower, upper = groups[order], coef - reach, coef + reach
        for each in filter(lambda each: each.profiled, outcomes):
            group = int(each.groups[0])
            profiled = self[self._groups.keys[group]]._slant_intervals(level, None)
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
        labels = (_label_column([key[at] for key in self._groups.keys], groups) for at in range(len(self.by)))
        names = (f"by:{name}" if name in own else name for name in self.by)
        return {**dict(zip(names, labels, strict=True)), **own}

    def _page(self) -> Page:
        shown = list(zip(self._groups.keys, self._places[:_GROUPS_SHOWN], strict=False))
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
    """Dates are labelled by their text."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(str(part).removesuffix(" 00:00:00") if isinstance(part, date) else part for part in parts)


def _label_column(labels: Sequence[Any], groups: Ints) -> Any:
    kinds = set(map(type, labels))
    if kinds <= {int, float} or kinds == {bool}:
        return np.array(labels)[groups]
    return np.array([str(label) for label in labels], dtype=object)[groups].tolist()
