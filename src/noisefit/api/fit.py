"""One fit, from a formula and a table or from arrays."""

from __future__ import annotations

from typing import Any

from noisefit.api.compare import is_auto, winner
from noisefit.api.options import names_its_options
from noisefit.api.responses import prepare_for
from noisefit.design.arrays import array_problem
from noisefit.design.spec import Spec, make_spec, with_options
from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.inference.fitting import fit_prepared
from noisefit.inference.tails import TestResult
from noisefit.model.families import parse_family
from noisefit.results.fit import Fit
from noisefit.solvers.covariance.kinds import Covariance, parse_covariance


@names_its_options
def fit(
    formula: str,
    data: Any,
    *,
    noise: Any = "gaussian",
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
    """Fit `y = x'coef + scale * z` by maximum likelihood, with `z` drawn from the noise.

    formula: such as "y ~ x + log(z) + group".
    data: a pandas, polars, Arrow or Dask table, a dict of columns, a path, or an iterable of tables.
    noise: "gaussian", "laplace", "quantile(0.9)", "student_t", "logistic", "huber", "skew_normal", "skew_t",
        a `Noise`, a scipy.stats distribution, or "auto" for the winner of `compare`.
    scale: a known scale, or a formula for its logarithm such as "~ x".
    weights, counts: columns that hold each row's precision, and how many times it was observed.
    censor: (lower, upper), each a number, a column or None.
    cov: "model", "HC0" to "HC3", "nid", "cluster(firm)", "cluster(firm, year)" or "hac(4)".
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
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    noise: Any = "gaussian",
    scale: Any = None,
    weights: Any = None,
    counts: Any = None,
    censor: Any = None,
    cov: str | None = None,
    clusters: Any = None,
    trials: Any = None,
    event: Any = None,
    correlation: str | None = None,
    order: Any = None,
    group: Any = None,
    reml: bool = True,
) -> Fit:
    """`fit` for a matrix, whose columns become the terms x0, x1, ... Arrays stand in place of column names.

    scale: a known scale, a formula such as "~ x0", or an array of columns z0, z1, ... for log(scale).
    clusters: an array of labels, or a tuple of two, for clustered errors.
    """
    labels = {}
    if clusters is not None:
        if cov not in (None, "cluster"):
            raise NoisefitError(
                f"clusters gives clustered errors, so cov={quoted(cov)} has no meaning. Leave it out."
            )
        two_way = isinstance(clusters, tuple) and len(clusters) == 2
        labels = dict(zip(("cluster", "cluster2"), clusters if two_way else [clusters], strict=False))
    asked = Covariance("cluster", tuple(labels)) if labels else parse_covariance(cov)
    given = {"trials": trials, "event": event, "order": order, "group": group}
    vectors = {name: values for name, values in given.items() if not isinstance(values, str | None)}
    spec, source = array_problem(X, y, intercept, scale, weights, counts, censor, labels | vectors)
    columns = {name: name if name in vectors else values for name, values in given.items()}
    spec = with_options(spec, **columns, correlation=correlation, reml=reml)
    return fit_spec(spec._replace(labels=asked.clusters if asked else ()), source, noise, asked)


def fit_spec(spec: Spec, data: Any, noise: Any, asked: Covariance | None) -> Fit:
    if is_auto(noise):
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


def anova(small: Fit, big: Fit, *, test: str | None = None, data: Any = None) -> TestResult:
    """Test a fit against a bigger one that contains it.

    Least squares gets an F test and other noises a likelihood-ratio test. Under a robust covariance, and for
    `quantile` noise, it is the bigger fit's Wald test. `test` may ask for "lr" or "wald".
    """
    from noisefit.inference.nested import TESTS, test_nested

    if not (isinstance(small, Fit) and isinstance(big, Fit)):
        raise NoisefitError("anova takes two fits: anova(small, big).")
    if test not in (None, *TESTS):
        raise NoisefitError(unknown("test", test, TESTS))
    small, big = sorted((small, big), key=lambda each: each._fitted.solution.parameter_count)
    prepared = big._prepared if data is None else big._training(data)
    return test_nested(
        small._fitted, big._fitted, None if prepared is None else prepared.dataset.source, test
    )
