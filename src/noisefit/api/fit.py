"""One fit, from a formula and a table or from arrays."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from noisefit.api.options import is_auto, names_its_options
from noisefit.api.responses import prepare_for
from noisefit.design.arguments import make_spec, with_options
from noisefit.design.arrays import array_problem
from noisefit.design.spec import Spec
from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.inference.fitting import fit_prepared
from noisefit.inference.tails import TestResult
from noisefit.model.families import parse_family
from noisefit.results.fit import Fit
from noisefit.results.tables import Data, Table
from noisefit.solvers.covariance.kinds import Covariance, parse_covariance
from noisefit.sources.tables import make_table

# A name such as "student_t(4)", a `Noise` or its class, `Fit.noise`, or a distribution of scipy.stats.
NoiseOption: TypeAlias = Any


@names_its_options
def fit(
    formula: str,
    data: Data,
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
) -> Fit:
    """Fit a regression by maximum likelihood, under the noise that you state.

    Args:
        formula: Such as "y ~ x + log(z) + g". It may hold random effects, as in "y ~ x + (1 | g)", or
            absorbed ones, as in "y ~ x | firm". Rows with a missing value are dropped and counted.
        data: A pandas, polars, Arrow or Dask table, a dict of columns, a path, or an iterable of tables.
        noise: For any real response: "gaussian", "laplace", "quantile(0.9)", "student_t", "logistic",
            "huber", "skew_normal", "skew_t", a `Noise` or a scipy.stats distribution. For yes-or-no and
            counts: "binomial", "poisson" or "negative_binomial". For values above 0: "gamma", "lognormal",
            "weibull" or "loglogistic". "auto" takes the winner of `compare`.
        scale: A known scale, a formula for its logarithm such as "~ x", or "power" or "relative" for a
            scale that follows the mean.
        weights: A column or an expression that gives each row's precision, such as "1/variance".
        counts: The same for how many times each row was observed.
        censor: (lower, upper), each a number, a column or None. A response at a bound may lie beyond it.
        cov: The errors: "adjusted", "model", "HC0" to "HC3", "nid", "cluster(firm)", "cluster(firm, year)",
            "hac" or "hac(4)". The default suits the noise.
        trials: For binomial noise, the column of trials that the response counts successes among.
        event: A column or condition that is true where the response was observed, and false where it is
            only a lower bound.
        correlation: "ar(1)", "ar(2)" and so on, for autoregressive noise.
        order: The column of numbers or dates along which a series runs.
        group: The column that tells series apart.
        reml: For dependent noise, False gives maximum likelihood in place of REML.

    Returns:
        The fit. It prints its summary, and has `table()`, `predict()`, `check()`, `effects()` and more.

    Raises:
        FormulaError: The formula cannot be read, or names a column that the data lacks.
        DataError: The data cannot be used as it is. The message names the column and the row.
        FitError: The likelihood has no regular maximum, as under separation.
        NoisefitError: An option is unknown, or two cannot be combined.

    Example:
        >>> import noisefit as nf
        >>> rows = {"x": [1, 2, 3, 4, 5, 6, 7], "y": [2.0, 4.1, 6.0, 7.9, 10.0, 12.1, 40.0]}
        >>> round(nf.fit("y ~ x", rows).coef["x"], 1)
        4.8
        >>> round(nf.fit("y ~ x", rows, noise="laplace").coef["x"], 1)
        2.0
    """
    asked = parse_covariance(cov)
    spec = make_spec(
        formula,
        scale,
        weights,
        counts,
        censor,
        asked.clusters if asked else (),
        trials=trials,
        event=event,
        correlation=correlation,
        order=order,
        group=group,
        reml=reml,
    )
    return fit_spec(spec, data, noise, asked)


@names_its_options
def fit_arrays(
    X: ArrayLike,
    y: ArrayLike,
    *,
    intercept: bool = True,
    offset: ArrayLike | None = None,
    noise: NoiseOption = "gaussian",
    scale: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    censor: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    cov: str | None = None,
    clusters: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    event: ArrayLike | None = None,
    correlation: str | None = None,
    order: ArrayLike | None = None,
    group: ArrayLike | None = None,
    reml: bool = True,
) -> Fit:
    """Fit a matrix, whose columns become the terms x0, x1, and so on.

    Args:
        X: Rows by columns of numbers. A vector is one column.
        y: The response of each row.
        intercept: Whether to add an intercept.
        offset: A value for each row that is added to its location, such as the log of an exposure. New rows
            give theirs as (X, {"offset": values}).
        scale: As in `fit`, with a formula such as "~ x0"; or an array of columns z0, z1, ... for log(scale).
        clusters: An array of labels, or a tuple of two, for clustered errors.
        noise, cov, correlation, reml: As in `fit`.
        weights, counts, censor, trials, event, order, group: As in `fit`, with arrays in place of names.

    Returns:
        The fit. Its methods take a matrix as `data`, or (X, y) where they need the response.

    Raises:
        NoisefitError: As in `fit`, or the arrays differ in their number of rows.

    Example:
        >>> import noisefit as nf
        >>> fit = nf.fit_arrays([[1], [2], [3], [4]], [3.1, 4.9, 6.9, 9.1])
        >>> fit.predict([[5]]).round(1)
        array([11.])
    """
    labels = {}
    if clusters is not None:
        if cov not in (None, "cluster"):
            raise NoisefitError(
                f"clusters gives clustered errors, so cov={quoted(cov)} has no meaning. Leave it out."
            )
        ways = clusters if isinstance(clusters, tuple) and len(clusters) == 2 else (clusters,)
        labels = dict(zip(("cluster", "cluster2"), ways, strict=False))
    asked = Covariance("cluster", tuple(labels)) if labels else parse_covariance(cov)
    given = {"trials": trials, "event": event, "order": order, "group": group}
    vectors = {name: values for name, values in given.items() if not (values is None or np.isscalar(values))}
    spec, source = array_problem(X, y, intercept, scale, weights, counts, censor, labels | vectors, offset)
    columns = {name: name if name in vectors else values for name, values in given.items()}
    spec = with_options(spec, **columns, correlation=correlation, reml=reml)
    return fit_spec(spec._replace(labels=asked.clusters if asked else ()), source, noise, asked)


def fit_spec(spec: Spec, data: Data, noise: NoiseOption, asked: Covariance | None) -> Fit:
    """Return the fit of a request whose options have been read."""
    if is_auto(noise):
        from noisefit.api.compare import winner  # It loads the checks, which a plain fit does not need.

        return winner(spec, data, noise, asked)
    if spec.series_columns and not spec.correlation and not (asked and asked.kind == "hac"):
        raise NoisefitError(
            f"{'order' if spec.order else 'group'} is for correlation='ar(1)', cov='hac' or noise='auto', "
            "and this fit has none of them. For a random effect add (1 | group) to the formula, and to test "
            "independence pass it to check()."
        )
    family = parse_family(noise)
    prepared = prepare_for(spec, family, data)
    fitted = Fit(fit_prepared(prepared, family, asked), prepared)
    fitted._secure()
    return fitted


def anova(
    small: Fit, big: Fit | None = None, *more: Fit, test: str | None = None, data: Data = None
) -> TestResult | Table:
    """Test a fit against a bigger one that contains it, each of several against the next, or one fit's terms.

    Least squares gets an F test and other noises a likelihood-ratio test. Under a robust covariance, and for
    `quantile` noise, it is the bigger fit's Wald test.

    Args:
        small, big, *more: Fits to the same rows. They are put in the order of their numbers of parameters.
        test: "lr" or "wald", in place of the default.
        data: The training rows, for fits that were loaded.

    Returns:
        For two fits, the test. For more, a table of `formula, noise, parameters, loglik, aic, test, df,
        statistic, p_value`, in which each is tested against the one before. For one, its `anova()`.

    Raises:
        NoisefitError: The fits are to different rows, or one does not contain the other.

    Example:
        >>> import noisefit as nf
        >>> rows = {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 8.0]}
        >>> nf.anova(nf.fit("y ~ 1", rows), nf.fit("y ~ g", rows))
        F = 36 on 2 and 3 degrees of freedom, p = 0.008
    """
    from noisefit.inference.nested import TESTS, test_nested

    fits = [small] if big is None and not more else [small, big, *more]
    checked = [each for each in fits if isinstance(each, Fit)]
    if len(checked) < len(fits):
        raise NoisefitError("anova takes fits, as in anova(small, big).")
    if test not in (None, *TESTS):
        raise NoisefitError(unknown("test", test, TESTS))
    if len(fits) == 1:
        if test == "lr":
            raise NoisefitError(
                "One fit's terms get Wald tests. For test='lr', pass a fit without the term too."
            )
        return small.anova()
    ordered, tests = sorted(checked, key=lambda each: each._fitted.solution.parameter_count), []
    for smaller, bigger in pairwise(ordered):
        prepared = bigger._prepared if data is None else bigger._training(data)
        source = None if prepared is None else prepared.dataset.source
        tests.append(test_nested(smaller._fitted, bigger._fitted, source, test))
    return tests[0] if len(tests) == 1 else _sequence_table(ordered, tests)


def _sequence_table(fits: list[Fit], tests: list[TestResult]) -> Table:
    counts = [each._fitted.solution.parameter_count for each in fits]
    columns = {
        "formula": [each.formula for each in fits],
        "noise": [str(each._fitted.solution.stated_family) for each in fits],
        "parameters": counts,
        "loglik": [each.loglik for each in fits],
        "aic": [each.aic for each in fits],
        "test": ["", *(test.name for test in tests)],
        "df": [0, *(more - fewer for fewer, more in pairwise(counts))],
        "statistic": [math.nan, *(test.statistic for test in tests)],
        "p_value": [math.nan, *(test.p_value for test in tests)],
    }
    return make_table(columns, fits[0]._pandas)
