"""What `fit` returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from noisefit.design.blocks import Design
from noisefit.design.dataset import Dataset, Prepared
from noisefit.errors import DataError, FormulaError, NoisefitError, quoted, unknown
from noisefit.inference.fitted import Fingerprint, Fitted, Intervals
from noisefit.inference.tails import LEVEL, TestResult, checked_level
from noisefit.model.parameters import ConstantScale, ScaleFormula
from noisefit.numerics import Floats
from noisefit.render.page import Page, Printable
from noisefit.render.summary import summary_page
from noisefit.results.estimates import Estimates
from noisefit.results.fit_file import fitted_from_json, fitted_to_json
from noisefit.results.predicting import Predicting
from noisefit.results.storage import Path, read_floats, write_model
from noisefit.solvers.choose import dependent_solver
from noisefit.solvers.least_squares import solve as least_squares
from noisefit.sources.tables import make_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from noisefit.checks.examine import Examination
    from noisefit.checks.pictures import Evidence
    from noisefit.render.explanation import Explanation
    from noisefit.results.check import Check


class Fit(Estimates, Predicting, Printable):
    """A maximum-likelihood fit. It never changes.

    A method with a `data` argument that may be left out uses the training rows. A loaded or unpickled fit
    does not hold them, and needs that argument.
    """

    _prepared: Prepared | None
    _pandas: bool

    def __init__(self, fitted: Fitted, prepared: Prepared | None, pandas: bool = False) -> None:
        pandas = pandas if prepared is None else prepared.dataset.source.index is not None
        vars(self).update(_fitted=fitted, _prepared=prepared, _pandas=pandas)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A fit cannot be changed, so {name} cannot be set.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"A fit cannot be changed, so {name} cannot be deleted.")

    def __getstate__(self) -> dict[str, Any]:
        return {
            "_fitted": self._fitted,
            "_prepared": None,
            "_pandas": self._pandas,
            "_profiled": self._profiled,
        }

    def table(
        self, level: float = 0.95, *, include_noise: bool = False, exp: bool = False, data: Any = None
    ) -> Any:
        """Return estimates, tests and intervals.

        With `include_noise`, rows for the scale and the shape follow. With `exp`, the coefficients and their
        bounds are exponentiated, to odds, rate or time ratios; `se` stays that of the coefficient.
        """
        profiled = self._profiled
        if profiled and checked_level(level) != LEVEL:
            profiled = self._slant_intervals(level, data)
        table = self._fitted.table(level, profiled, include_noise)
        if exp:
            with np.errstate(over="ignore"):
                for column in table.estimate, table.lower, table.upper:
                    column[: len(self.coef)] = np.exp(column[: len(self.coef)])
        return make_table(table._asdict(), self._pandas)

    def group_effects(self, grouping: str) -> Any:
        """Return `level, term, estimate, se` for the random or absorbed effects of one grouping."""
        dependence = self._fitted.solution.dependence
        if dependence is None or not dependence.groupings:
            raise NoisefitError(
                "This fit has no group effects. Add random ones as in 'y ~ x + (1 | g)', or absorbed ones as "
                "in 'y ~ x | g'."
            )
        if grouping not in dependence.groupings:
            raise NoisefitError(unknown("grouping", grouping, dependence.groupings))
        return make_table(dependence.group_effects(grouping)._asdict(), self._pandas)

    def test(self, *hypotheses: str) -> TestResult:
        """The joint Wald test of equations in the coefficients, such as "a = b" or "a + 2*b = 1"."""
        from noisefit.inference.hypotheses import parse_hypotheses
        from noisefit.inference.wald import test_equations

        texts = [text for each in hypotheses for text in (each if isinstance(each, list | tuple) else [each])]
        names, keep = self._fitted.model.layout.names, self._fitted.solution.basis.keep
        equations = parse_hypotheses(texts, names)
        for at in set(np.flatnonzero(equations[:, :-1].any(axis=0))) - set(keep):
            raise FormulaError(f"{quoted(names[at])} is aliased, so it has no coefficient to test.")
        return test_equations(self._fitted.solution, equations[:, [*keep, -1]])

    def profile_interval(self, name: str, level: float = 0.95, *, data: Any = None) -> tuple[float, float]:
        """The likelihood-ratio interval of a term, "scale", "scale:" and a term, or a shape parameter."""
        from noisefit.inference.profile import profile_interval

        fitted, design = self._fitted, self._training(data).design
        if fitted.solution.dependence is None:
            return profile_interval(design, fitted.solution, name, checked_level(level))
        solver = dependent_solver(fitted.model)
        lower, upper = solver.profile_interval(
            design, fitted.model, fitted.solution, name, checked_level(level)
        )
        return lower, upper

    def loglik_at(self, coef: Any, scale: Any = None, *, data: Any = None) -> float:
        """The log-likelihood at other values. What is left out keeps its fitted value.

        `coef` is a mapping or a sequence. So is `scale` for the coefficients of a scale formula.
        """
        fitted, solution = self._fitted, self._fitted.solution
        if solution.dependence is not None:
            raise NoisefitError("loglik_at is for independent rows. Use profile_interval, or nf.anova.")
        location = solution.basis.to_working(_in_order("coef", coef, fitted.terms, solution.location.coef))
        moved = replace(solution, location=replace(solution.location, working=location))
        if scale is not None and self.scale is None and solution.scale.constant is not None:
            raise NoisefitError(f"{solution.family} noise has no scale. Leave scale out.")
        if isinstance(scale, Real) and 0 < float(scale) < math.inf:
            moved = replace(moved, scale=ConstantScale(float(scale)))
        elif isinstance(solution.scale, ScaleFormula) and not isinstance(scale, Real | None):
            values = _in_order("scale", scale, fitted.scale_terms, solution.scale.coef)
            moved = replace(
                moved, scale=replace(solution.scale, working=solution.scale.basis.to_working(values))
            )
        elif scale is not None or solution.passes_through_every_row:
            raise NoisefitError(f"scale must be a number above 0, not {quoted(scale or 0.0)}.")
        return moved.log_likelihood(moved.working(self._rows(data).design))

    def influence(self, data: Any = None) -> Any:
        """For each used row: `row, fitted, residual, leverage, cooks_distance, studentized`."""
        from noisefit.inference.influence import influence

        prepared = self._training(data)
        columns, index = influence(prepared.design, self._fitted.solution), prepared.dataset.source.index
        return make_table(columns, index is not None, None if index is None else index[columns["row"]])

    def explain(self) -> Explanation:
        """The steps from this fit's noise to the loss that it minimised, with its own numbers."""
        from noisefit.render.explain_fit import explain_fit

        return explain_fit(self._fitted)

    def check(self, data: Any = None, order: str | None = None) -> Check:
        """Is the model believable on the training rows, or on other ones given as `data`?

        `order` names a column of numbers or dates along which the noise should be independent.
        """
        from noisefit.results.check import Check

        return Check(self._examined(data, order)[0], self._pandas)

    def plot(self, data: Any = None) -> Figure:
        """A matplotlib figure of the fit with its bands, the residuals, coverage, influence and the loss.

        A loaded fit without `data` shows its coefficients, its noise and its loss.
        """
        from noisefit.render.plots.gallery import fit_figure

        return fit_figure(self._fitted, self._profiled, self._evidence(data))

    def report(self, path: Path, data: Any = None, *, order: str | None = None) -> None:
        """Write one self-contained HTML page: the verdict of `check`, the estimates and the pictures."""
        from noisefit.render.report.fit import fit_report

        fit_report(self._fitted, self._profiled, self._evidence(data, order)).write(path)

    def _evidence(self, data: Any, order: str | None = None) -> Evidence | None:
        from noisefit.checks.pictures import Evidence

        return None if data is None and self._prepared is None else Evidence.of(*self._examined(data, order))

    def _examined(self, data: Any, order: str | None) -> tuple[Examination, Prepared]:
        from noisefit.checks.examine import examine

        prepared = self._rows(data)
        training = data is None or self._is_training(prepared.design)
        return examine(self._fitted, prepared, training, order), prepared

    def save(self, path: Path) -> None:
        """Write the fit as JSON, without any of its rows. `nf.load` reads it."""
        extras = {"pandas": self._pandas, "profile_intervals": self._profiled}
        write_model(path, "fit", {**fitted_to_json(self._fitted), **extras})

    @classmethod
    def _from_json(cls, document: Mapping[str, Any]) -> Fit:
        fit = cls(fitted_from_json(document), None, bool(document["pandas"]))
        saved = document["profile_intervals"].items()
        vars(fit)["_profiled"] = {name: tuple(read_floats(ends, 2).tolist()) for name, ends in saved}
        return fit

    def _page(self) -> Page:
        return summary_page(self._fitted, self._profiled)

    @cached_property
    def _profiled(self) -> Intervals:
        return self._slant_intervals(LEVEL, None)

    def _slant_intervals(self, level: float, data: Any) -> Intervals:
        if not self._has_doubtful_slant():
            return {}
        from noisefit.inference.slants import slant_intervals

        return slant_intervals(self._training(data).design, self._fitted.solution, level)

    def _has_doubtful_slant(self) -> bool:
        if not self._fitted.solution.free_shape:
            return False
        from noisefit.inference.slants import has_doubtful_slant

        return has_doubtful_slant(self._fitted.solution, self.nobs)

    def _secure(self) -> None:
        """Make sure that the summary can be printed whatever becomes of the data."""
        # Profile intervals cost many passes, so where a copy is cheap they wait until they are wanted.
        if self._prepared is None or not self._has_doubtful_slant():
            return
        if dataset := self._prepared.dataset.copied():
            design = dataset.design(self._fitted.model)
            vars(self)["_prepared"] = self._prepared._replace(dataset=dataset, design=design)
        else:
            _ = self._profiled

    def _rows(self, data: Any = None) -> Prepared:
        """Any rows with this fit's columns; by default the training rows."""
        if data is not None:
            dataset = Dataset.for_model(self._fitted.model, data)
            return Prepared(dataset, self._fitted.model, dataset.design(self._fitted.model))
        if self._prepared is None:
            raise NoisefitError("A loaded or unpickled fit holds no rows. Pass the data as data=.")
        # The fit looks at the caller's own arrays. Files tell by themselves when they have changed.
        if self._prepared.design.in_memory and not self._is_training(self._prepared.design):
            raise DataError(
                "The data has been changed since the fit. Fit again, or pass the original as data=."
            )
        return self._prepared

    def _training(self, data: Any = None) -> Prepared:
        prepared = self._rows(data)
        if data is not None and not self._is_training(prepared.design):
            raise DataError("This needs the rows that the model was fitted to, and `data` holds other ones.")
        return prepared

    def _is_training(self, design: Design) -> bool:
        keep = self._fitted.solution.basis.keep
        try:
            start = least_squares.solve(
                design if self._fitted.model.spec.mean.absorbed else design.with_columns(keep)
            )
        except DataError:
            return False
        return design.tally.nobs == self.nobs and self._fitted.fingerprint.matches(Fingerprint.of(start))


def _in_order(option: str, given: Any, names: Sequence[str], fitted: Floats) -> Floats:
    if hasattr(given, "keys"):
        for name in set(given.keys()).difference(names):
            raise NoisefitError(unknown("term", name, names))
        given = [given.get(name, value) for name, value in zip(names, fitted, strict=True)]
    try:
        values = np.array(given, dtype=float).reshape(len(names))
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not np.isfinite(values).all():
        raise NoisefitError(
            f"{option} must hold {len(names)} finite numbers, or map terms to them, not {quoted(given)}."
        )
    return values
