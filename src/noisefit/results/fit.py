"""What `fit` returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from noisefit.design.dataset import Prepared
from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.inference.fitted import Fitted
from noisefit.inference.tails import checked_level
from noisefit.model.parameters import ConstantScale, ScaleFormula
from noisefit.numerics import Floats
from noisefit.render.page import Page, Printable
from noisefit.render.summary import summary_page
from noisefit.results.answers import Answers
from noisefit.results.checking import Checking
from noisefit.results.estimates import Estimates
from noisefit.results.fit_file import extents_from_json, extents_to_json, fitted_from_json, fitted_to_json
from noisefit.results.scoring import Scoring
from noisefit.results.storage import Path, read_floats, write_model
from noisefit.results.tables import Data, Summary, Table
from noisefit.solvers.choose import dependent_solver
from noisefit.sources.base import Role
from noisefit.sources.tables import make_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from noisefit.render.explanation import Explanation


class Fit(Estimates, Answers, Checking, Scoring, Printable):
    """A maximum-likelihood fit. It never changes.

    Printing it shows the summary. Its numbers are members such as `coef`, `se` and `loglik`. `table`,
    `estimate`, `effects`, `means` and `anova` answer questions, `predict` takes new rows, and `check` says
    whether the model is believable.

    A method with a `data` argument that may be left out uses the training rows. A loaded or unpickled fit
    does not hold them, and needs that argument.
    """

    def __init__(self, fitted: Fitted, prepared: Prepared | None, pandas: bool = False) -> None:
        pandas = pandas if prepared is None else prepared.dataset.source.index is not None
        dependence = fitted.solution.dependence
        if dependence is not None and Role.TEXT in fitted.model.roles.values():
            from noisefit.inference.known_groups import reading_every_group

            fitted = replace(fitted, model=reading_every_group(fitted.model, dependence))
        vars(self).update(_fitted=fitted, _prepared=prepared, _pandas=pandas)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "_fitted": self._fitted,
            "_prepared": None,
            "_pandas": self._pandas,
            "_profiled": self._profiled,
            "_extents": self._extents,
        }

    def table(
        self, level: float = 0.95, *, include_noise: bool = False, exp: bool = False, data: Data = None
    ) -> Table:
        """Tabulate the estimates with their tests and intervals.

        Args:
            level: The coverage of the intervals.
            include_noise: Whether rows for the scale and the shape follow the coefficients.
            exp: Whether to exponentiate the coefficients and their bounds, to odds, rate or time ratios.
                `se` stays that of the coefficient.
            data: The training rows. Only a skewed fit from a model file of version 1 can need them.

        Returns:
            A table of `term, estimate, se, statistic, p_value, lower, upper`: a pandas frame if the data was
            one, and else a polars frame.

        Example:
            >>> import noisefit as nf
            >>> fit = nf.fit("n ~ g", {"g": list("aabb"), "n": [4, 6, 9, 11]}, noise="poisson")
            >>> fit.table(exp=True)["estimate"].round(6).to_list()
            [5.0, 2.0]
        """
        table = self._fitted.table(level, self._slant_intervals(checked_level(level), data), include_noise)
        if exp:
            with np.errstate(over="ignore"):
                for column in table.estimate, table.lower, table.upper:
                    column[: len(self.coef)] = np.exp(column[: len(self.coef)])
        return make_table(table._asdict(), self._pandas)

    def group_effects(self, grouping: str) -> Table:
        """Return `level, term, estimate, se` for the random or absorbed effects of one grouping.

        `grouping` is spelt as in the formula, such as "subject" or "school:class". The `se` of an absorbed
        effect may be NaN. A fit without that grouping raises NoisefitError.
        """
        dependence = self._fitted.solution.dependence
        if dependence is None or not dependence.groupings:
            raise NoisefitError(
                "This fit has no group effects. Add random ones as in 'y ~ x + (1 | g)', or absorbed ones as "
                "in 'y ~ x | g'."
            )
        if grouping not in dependence.groupings:
            raise NoisefitError(unknown("grouping", grouping, dependence.groupings))
        return make_table(dependence.group_effects(grouping)._asdict(), self._pandas)

    def profile_interval(self, name: str, level: float = 0.95, *, data: Data = None) -> tuple[float, float]:
        """Find the interval of one parameter by the likelihood ratio, refitting the others along the way.

        Args:
            name: A term, "scale", "scale:" and a term, a shape parameter, or a key of `dependence`.
            level: The coverage of the interval.
            data: The training rows, for a fit that was loaded.

        Returns:
            The lower and the upper end. The interval trusts the noise, whatever `cov` is.

        Raises:
            NoisefitError: The name is unknown, or the training rows are not at hand.
        """
        from noisefit.inference.profile import profile_interval

        fitted, design = self._fitted, self._training(data).design
        if fitted.solution.dependence is None:
            return profile_interval(design, fitted.solution, name, checked_level(level))
        solver = dependent_solver(fitted.model)
        lower, upper = solver.profile_interval(
            design, fitted.model, fitted.solution, name, checked_level(level)
        )
        return lower, upper

    def loglik_at(
        self,
        coef: Mapping[str, float] | ArrayLike,
        scale: Mapping[str, float] | ArrayLike | None = None,
        *,
        data: Data = None,
    ) -> float:
        """Return the log-likelihood at other values. What is left out keeps its fitted value.

        Args:
            coef: All the coefficients in order, or a mapping of some.
            scale: A scale, or the coefficients of a scale formula in the same forms as `coef`.
            data: Other rows, in place of the training ones.

        Raises:
            NoisefitError: A term is unknown, a value is not finite, or the noise is dependent.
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

    def explain(self) -> Explanation:
        """Return the steps from this fit's noise to the loss that it minimised, with its own numbers."""
        from noisefit.render.explain_fit import explain_fit

        return explain_fit(self._fitted)

    def plot_likelihood(self, term: str, *, data: Data = None) -> Figure:
        """Draw the loss and the log-likelihood along one coefficient, with the others held.

        The log-likelihood is drawn at several scales. Under Gaussian or Laplace noise all have the same peak.
        A loaded fit needs its training rows as `data`. An unknown or aliased `term` raises NoisefitError.
        """
        from noisefit.inference.slices import likelihood_slice
        from noisefit.render.plots.likelihood import likelihood_figure

        return likelihood_figure(likelihood_slice(self._fitted, self._training(data).design, term))

    def summary(self) -> Summary:
        """Return the page that the fit prints, as text that a notebook shows as a table."""
        return Summary(self._page())

    def save(self, path: Path) -> None:
        """Write the fit as JSON, which `nf.load` reads.

        The file holds no rows. It does hold each predictor's range and mean, the effects of groups, and the
        last residuals of a series with their terms.

        Raises:
            NoisefitError: The noise is a class of your own, or the file cannot be written.
        """
        write_model(path, "fit", self._to_json())

    def _to_json(self) -> dict[str, Any]:
        extras = {"pandas": self._pandas, "profile_intervals": self._profiled}
        return {**fitted_to_json(self._fitted), **extras, "ranges": extents_to_json(self._extents)}

    @classmethod
    def _from_json(cls, document: Mapping[str, Any]) -> Fit:
        fit = cls(fitted_from_json(document), None, bool(document["pandas"]))
        saved = document["profile_intervals"].items()
        vars(fit)["_profiled"] = {name: tuple(read_floats(ends, 2).tolist()) for name, ends in saved}
        vars(fit)["_extents"] = extents_from_json(document["ranges"], fit._fitted.model)
        return fit

    def _page(self) -> Page:
        page = summary_page(self._fitted, self._profiled)
        if not self._fitted.scale_moves_mean:
            return page
        from noisefit.render.answers import mean_effects_page

        return [*page, *mean_effects_page(self._fitted)]


def secured_fit(fitted: Fitted, prepared: Prepared | None) -> Fit:
    """Return a fit whose summary needs no further pass over the rows."""
    fit = Fit(fitted, prepared)
    fit._secure()
    return fit


def record_of(fit: Fit) -> Fitted:
    """Return the record behind a fit. It is for other packages, and no member that users see."""
    return fit._fitted


def training_rows(fit: Fit, data: Data = None) -> Prepared:
    """Return the rows that a fit holds, or `data` if that holds the same. Other rows are an error."""
    return fit._training(data)


def _in_order(option: str, given: Any, names: Sequence[str], fitted: Floats) -> Floats:
    if hasattr(given, "keys"):
        strangers = [name for name in dict(given) if name not in names]
        if strangers:
            raise NoisefitError(unknown("term", strangers[0], names))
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
