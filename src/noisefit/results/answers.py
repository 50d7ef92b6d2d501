"""The methods of a fit that answer a question: a contrast, an effect, adjusted means, a test of a term."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from noisefit.design.dataset import Dataset, source_for
from noisefit.design.extents import Extents
from noisefit.design.support import Support
from noisefit.design.variables import predictor_variables, variables_named
from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.inference.prediction import Predictor
from noisefit.inference.tails import TestResult, checked_level
from noisefit.numerics import Floats
from noisefit.results.predicting import KINDS, Predicting
from noisefit.results.tables import Data, Table, effects_table
from noisefit.sources.base import Level, Role
from noisefit.sources.tables import make_table

if TYPE_CHECKING:
    from noisefit.results.means import Means


class Answers(Predicting):
    """Every answer uses the fit's own covariance."""

    def estimate(self, *expressions: str, level: float = 0.95) -> Table:
        """Estimate functions of the parameters, with errors by the delta method.

        Args:
            *expressions: Text such as "a + 2*b" or "-a / (2*b)", in the names of `table(include_noise=True)`.
                It may use + - * / ^, and exp, log, log2, log10, sqrt and abs.
            level: The coverage of the intervals.

        Returns:
            A table of `expression, estimate, se, statistic, p_value, lower, upper`. The test is against 0.

        Raises:
            FormulaError: An expression cannot be read, or names an unknown or aliased coefficient.

        Example:
            >>> import noisefit as nf
            >>> rows = {"x": [0, 1, 2, 3, 4, 5], "y": [1.1, 3.9, 5.2, 4.8, 4.1, 0.9]}
            >>> peak = nf.fit("y ~ x + I(x^2)", rows).estimate("-x / (2 * I(x^2))")
            >>> round(peak["estimate"][0], 2), round(peak["se"][0], 2)
            (2.48, 0.05)
        """
        from noisefit.inference.questions import estimate_columns

        return make_table(
            estimate_columns(self._fitted, _flat(expressions), checked_level(level)), self._pandas
        )

    def test(self, *hypotheses: str) -> TestResult:
        """Test hypotheses jointly, by Wald's test.

        Args:
            *hypotheses: Linear equations such as "a = b" or "a + 2*b = 1", which may name the scale's
                coefficients as "scale:x". The name of a term, such as "region" or "scale:region", tests all
                its coefficients. A factor that also stands in an interaction is tested as in `anova(type=2)`.

        Returns:
            An F test where `table` uses t, and otherwise a chi-squared test.

        Raises:
            FormulaError: A hypothesis cannot be read, is not linear, or contradicts another.

        Example:
            >>> import noisefit as nf
            >>> rows = {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 8.0]}
            >>> nf.fit("y ~ g", rows).test("g")
            F = 36 on 2 and 3 degrees of freedom, p = 0.008
        """
        from noisefit.inference.questions import test_hypotheses

        return test_hypotheses(self._fitted, _flat(hypotheses))

    def anova(self, type: int = 2) -> Table:
        """Test each term of the location as a whole. No test depends on a factor's baseline.

        Args:
            type: 1 tests each term after those before it. 2 tests it after all that do not contain it.
                3 tests it after all others: averaged over the levels of the factors that it interacts with,
                and where the numbers that it interacts with are 0.

        Returns:
            A table of `term, df, statistic, p_value`. The tests are F tests on `df_resid` where `table`
            uses t, and otherwise Wald's chi-squared. Least squares with classical errors adds `sum_sq`.
            Where aliasing cuts a test short, a last column `note` says so.

        Example:
            >>> import noisefit as nf
            >>> rows = {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 8.0]}
            >>> round(nf.fit("y ~ g", rows).anova()["sum_sq"][0], 6)
            36.0
        """
        from noisefit.inference.term_tests import anova_columns

        return make_table(anova_columns(self._fitted, type), self._pandas)

    def effects(
        self,
        *variables: str,
        by: str | Sequence[str] | None = None,
        level: float = 0.95,
        original_scale: bool = False,
        observed: bool = False,
        center: str = "mean",
        population: bool = False,
        data: Data = None,
    ) -> Table:
        """Estimate how the mean response moves with each variable, on average over the rows.

        An effect goes through every transform, interaction, link and scale formula, so it agrees with
        differences of `predict`. A factor that the formula computes, such as month(day) or I(x > 5), is a
        variable of its own, and is held while its column moves.

        Args:
            *variables: The columns whose effects are wanted. By default they are all the predictors.
            by: One or more columns, within each of whose values the effects are averaged.
            level: The coverage of the intervals.
            original_scale, observed, center, population: What is predicted, as in `predict`.
            data: The rows to average over, in place of the training rows. They need no response.

        Returns:
            A table of `variable, contrast`, the `by` columns, and `estimate, se, statistic, p_value, lower,
            upper`. The contrast is "slope" for a number, and "b - a" for a level against the baseline. Its
            `plot()` draws them. If an effect cannot be estimated it is NaN, and a column `note` says why.

        Raises:
            NoisefitError: A variable is unknown, the mean does not exist, or a loaded fit has no `data`.

        Example:
            >>> import noisefit as nf
            >>> rows = {"dose": [1, 2, 3, 4, 5, 6, 7, 8], "cured": [0, 0, 1, 0, 1, 0, 1, 1]}
            >>> effects = nf.fit("cured ~ dose", rows, noise="binomial").effects()
            >>> effects["contrast"][0], round(effects["estimate"][0], 2)
            ('slope', 0.1)
        """
        from noisefit.inference.effects import average_effects

        predictor, groups = self._predictor(original_scale, observed, center, population), _names("by", by)
        if center == "median" and not self._fitted.solution.family.support.continuous:
            raise NoisefitError(
                "The median of a count moves in steps, so it has no effects. Leave center out."
            )
        dataset = self._rows_to_average(data, predictor, groups)
        columns = average_effects(
            self._fitted, dataset, predictor, _flat(variables), groups, checked_level(level)
        )
        return effects_table(columns, self._pandas)

    def means(
        self,
        *factors: str,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Level | Sequence[Level]] | None = None,
        level: float = 0.95,
        original_scale: bool = False,
        center: str = "mean",
        data: Data = None,
    ) -> Means:
        """Estimate the mean response at each level of some factors, adjusted for the other variables.

        Numbers are held at their means, and the levels of other factors and of two-valued numbers are
        weighted equally. The average is taken on the scale of the link, and then made the response's mean
        as in `predict`. Offsets are 0, and random effects are those of the population.

        Args:
            *factors: The factors whose levels, or combinations of levels, are to be compared.
            by: Further factors, within each of whose levels they are compared.
            at: Values in place of a number's mean, or a factor's levels to keep, as in {"age": [30, 60]}.
            level: The coverage of the intervals.
            original_scale, center: What is predicted, as in `predict`.
            data: The rows whose means the numbers are held at, in place of the training rows.

        Returns:
            The means. They print, and have `table()`, `pairs()` and `plot()`.

        Raises:
            NoisefitError: A factor is unknown, or a number is named without its values in `at`.

        Example:
            >>> import noisefit as nf
            >>> rows = {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 8.0]}
            >>> means = nf.fit("y ~ g", rows).means("g")
            >>> means.table()["estimate"].round(6).to_list()
            [1.5, 4.5, 7.5]
            >>> means.pairs()["contrast"].to_list()
            ['a - b', 'a - c', 'b - c']
        """
        from noisefit.design.reference_grid import ReferenceGrid, stated_levels
        from noisefit.inference.means import AdjustedMeans
        from noisefit.render.answers import means_conditions, means_title
        from noisefit.results.means import Means

        fitted, model = self._fitted, self._fitted.model
        if not isinstance(at, Mapping | None):
            raise NoisefitError(f"at must map variables to values, as in {{'age': 40}}, not {quoted(at)}.")
        within = [variable.name for variable in variables_named(model, _names("by", by), offsets=False)]
        named = variables_named(model, _flat(factors), offsets=False)
        compared = [variable.name for variable in named if variable.name not in within]
        stated = {
            variable.name: stated_levels(variable, values)
            for name, values in (at or {}).items()
            for variable in variables_named(model, [name], offsets=False)
        }
        all_stated = all(each.levels or name in stated for name, each in predictor_variables(model).items())
        grid = ReferenceGrid(model, {} if all_stated else self._extents_of(data), compared + within, stated)
        predictor = self._predictor(original_scale, False, center)
        means = AdjustedMeans.of(fitted, predictor, grid, len(compared))
        title, conditions = means_title(fitted, predictor), list(means_conditions(fitted, grid))
        return Means(means, title, conditions, checked_level(level), self._pandas)

    def inverse_predict(
        self,
        y: ArrayLike,
        replicates: int = 1,
        level: float = 0.95,
        *,
        kind: str | None = None,
        weight: float | None = None,
        original_scale: bool = False,
        center: str = "mean",
        data: Data = None,
    ) -> Table:
        """Find the value of the one numeric predictor at which a response is expected, as in calibration.

        Args:
            y: One response or several. Each is the mean of `replicates` new readings.
            replicates: How many readings each `y` is the mean of.
            level: The coverage of the intervals.
            kind: "prediction" inverts the band of new responses. "confidence" inverts that of the curve, for
                a `y` that is a target and no reading; it is the default for a probability or a quantile.
            weight: The weight of a new reading, where the fit's weights do not follow from the predictor.
            original_scale, center: What `y` is compared with, as in `predict`.
            data: The training rows, for a fit from a model file without the predictor's range.

        Returns:
            A table of `estimate, lower, upper`, with a row for each `y`. A bound is infinite where the band
            does not close. All three are NaN where the curve never gives `y`.

        Raises:
            NoisefitError: The fit has other predictors, or the curve gives `y` twice within the data.

        Example:
            >>> import noisefit as nf
            >>> rows = {"amount": [0, 1, 2, 3, 4], "signal": [0.1, 2.0, 4.1, 5.9, 8.1]}
            >>> found = nf.fit("signal ~ amount", rows).inverse_predict(5.0)
            >>> [round(value, 2) for value in found.row(0)]
            [2.48, 2.3, 2.66]
        """
        from noisefit.inference.inverse_prediction import InversePrediction, calibrated_column

        family, name = self._fitted.solution.family, calibrated_column(self._fitted.model)
        if kind not in (None, *KINDS):
            raise NoisefitError(unknown("kind", kind, KINDS))
        if kind is None:
            is_target = family.support is Support.BINARY or family.target_quantile is not None
            kind = "confidence" if is_target else "prediction"
        if kind == "prediction":
            self._require_distribution()
            if family.support is Support.BINARY:
                raise NoisefitError("A yes-or-no response has no band to invert. Use kind='confidence'.")
        if (
            not isinstance(replicates, Integral)
            or replicates < 1
            or (kind == "confidence" and replicates > 1)
        ):
            raise NoisefitError(
                "replicates must be a whole number from 1, and 1 for kind='confidence', not "
                f"{quoted(replicates)}."
            )
        if weight is not None and not (isinstance(weight, Real) and 0 < weight < math.inf):
            raise NoisefitError(f"weight must be a number above 0, not {quoted(weight)}.")
        if center == "mean" and not self.has_mean:
            raise NoisefitError(f"The mean does not exist under {family} noise. Pass center='median'.")
        predictor = self._predictor(original_scale, False, center, population=True)
        readings = int(replicates) if kind == "prediction" else None
        calibration = InversePrediction(self._fitted, predictor, checked_level(level), readings, weight)
        return make_table(calibration.invert(_responses(y), self._extents_of(data)[name]), self._pandas)

    def _rows_to_average(self, data: Data, predictor: Predictor, by: Sequence[str]) -> Dataset:
        model = self._fitted.model
        if data is None:
            training = self._rows().dataset
            if all(name in training.roles for name in by):
                return training
            source, needs = training.source, training.needs
        else:
            needs = self._needs(predictor, predictor.needs_scale)
            source = source_for(model, data, [*model.spec.roles(needs), *by])
            counts = [] if model.spec.counts is None else model.spec.node(model.spec.counts).columns()
            needs = needs._replace(counts=bool(counts) and set(counts) <= set(source.names))
        for name in by:
            if name not in source.names:
                raise NoisefitError(unknown("column", name, source.names))
        others = [name for name in by if name not in model.spec.roles(needs)]
        return Dataset.for_model(model, source, needs, dict.fromkeys(others, Role.FACTOR))

    def _extents_of(self, data: Data) -> Extents:
        if data is None and self._extents is not None:
            return self._extents
        dataset = (
            self._rows().dataset
            if data is None
            else self._rows_to_average(data, self._predictor(False, False), ())
        )
        extents = dataset.extents(self._fitted.model)
        if not extents:
            raise NoisefitError("No row of the data has all the predictors.")
        return extents


def _flat(texts: Iterable[Any]) -> list[Any]:
    """Return the arguments, with those that are lists spread out."""
    return [text for each in texts for text in (each if isinstance(each, list | tuple) else [each])]


def _names(option: str, given: object) -> list[str]:
    names = [] if given is None else _flat([given])
    if not all(isinstance(name, str) for name in names):
        raise NoisefitError(f"{option} must be a column's name or a list of names, not {quoted(given)}.")
    return list(dict.fromkeys(names))


def _responses(y: ArrayLike) -> Floats:
    try:
        responses = np.atleast_1d(np.asarray(y, dtype=float))
    except (TypeError, ValueError):
        raise NoisefitError(f"y must be a number or a list of numbers, not {quoted(y)}.") from None
    if responses.ndim != 1:
        raise NoisefitError(f"y must be a number or a list of numbers, not of the shape {responses.shape}.")
    return responses
