"""Wald tests of whole terms, as in an analysis of variance. None depends on a factor's baseline."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from noisefit.design.model import Model
from noisefit.errors import NoisefitError, quoted
from noisefit.formula.coding import Coding
from noisefit.formula.evaluate import Learnt, Values
from noisefit.formula.expansion import Term
from noisefit.formula.functions import width_of
from noisefit.formula.syntax import Node, parse_side
from noisefit.formula.terms import term_label
from noisefit.inference.fitted import Fitted
from noisefit.inference.tails import TestResult, wald_test
from noisefit.inference.wald import test_directions
from noisefit.numerics import Array, Floats
from noisefit.sources.base import Factor

TYPES = (1, 2, 3)
_NEGLIGIBLE = 1e-7  # of an entry or a singular value, where the largest are of order one
_ROUNDING = 1e-10
_UNTESTABLE = "Other terms determine this one, so there is nothing to test."
_PARTLY_ALIASED = "Some of its columns are aliased, so only a part of it is tested."


def anova_columns(fitted: Fitted, kind: int) -> dict[str, Any]:
    """Return the table of `Fit.anova`, with a row for each term of the location."""
    if isinstance(kind, bool) or kind not in TYPES:
        raise NoisefitError(f"type must be 1, 2 or 3, not {quoted(kind)}.")
    terms = list(fitted.model.mean.spans)
    tester = TermTests(fitted, centred=kind == 3)
    if kind == 1:
        tests = [tester.test([term], terms[at + 1 :]) for at, term in enumerate(terms)]
    else:
        tests = [tester.test([term], tester.containing([term]) if kind == 2 else ()) for term in terms]
    freedom = [test.df if isinstance(test.df, tuple) else (test.df or 0, math.nan) for test in tests]
    df, statistics = np.array([each[0] for each in freedom], int), np.array([t.statistic for t in tests])
    columns: dict[str, Any] = {
        "term": list(map(term_label, terms)),
        "df": df,
        "statistic": statistics,
        "p_value": np.array([test.p_value for test in tests]),
    }
    solution, uses_f = fitted.solution, any(isinstance(test.df, tuple) for test in tests)
    if solution.root_sums_of_squares is not None and fitted.covariance.trusts_model:
        chi_squared = statistics * df if uses_f else statistics
        with np.errstate(all="ignore"):
            columns["sum_sq"] = np.where(df > 0, chi_squared * np.square(solution.location.unit), 0.0)
    if uses_f:
        columns["df_resid"] = np.array([each[1] for each in freedom], float)
    short = df < [len(span) for span in fitted.model.mean.spans.values()]
    if short.any() or not df.all():
        columns["note"] = np.select([df == 0, short], [_UNTESTABLE, _PARTLY_ALIASED], "").tolist()
    return columns


class TermTests:
    """With `centred`, a term is its effect averaged over the levels of the factors that it interacts with."""

    def __init__(self, fitted: Fitted, centred: bool = False) -> None:
        self.fitted, self.solution, self.coding = fitted, fitted.solution, fitted.model.mean
        crossed = any(len(term) > 1 and set(term) & set(self.coding.factors) for term in self.coding.spans)
        # Without an intercept, the first factor's columns hold the baselines of the others.
        self._recoded = (centred and crossed) or (not self.coding.intercept and len(self.coding.factors) > 1)

    def containing(self, terms: Collection[Term]) -> list[Term]:
        """Return the other terms that hold all the variables of one of these."""
        others = (other for other in self.coding.spans if other not in terms)
        return [other for other in others if any(set(term) <= set(other) for term in terms)]

    def test(self, terms: Sequence[Term], left_out: Sequence[Term] = ()) -> TestResult:
        """Return the test of some terms in the model without those `left_out`, under the fit's covariance."""
        solution = self.solution
        whole, given = self._directions([*terms, *left_out]), self._directions(left_out)
        if len(whole) == len(given):
            return TestResult("chi-squared", math.nan, 0, math.nan)
        if self.fitted.covariance.clusters and len(whole) > solution.df:
            # The clusters are too few to show how the tested and the left-out terms vary together.
            return wald_test(math.nan, len(whole) - len(given), solution.df)
        if len(given):
            # The test of what is uncorrelated with the left-out terms is the difference of two Wald tests.
            shared = whole @ solution.covariance[: solution.rank, : solution.rank] @ given.T
            whole = np.linalg.qr(np.nan_to_num(shared), mode="complete").Q[:, len(given) :].T @ whole
        return test_directions(solution, whole, whole @ solution.location.working)

    @cached_property
    def _sum_coded(self) -> Floats:
        return _to_sum_coding(self.fitted.model)

    def _directions(self, terms: Sequence[Term]) -> Floats:
        """Return orthonormal weights on the working coefficients, all zero where the terms are absent."""
        columns = [at for term in terms for at in self.coding.spans[term]]
        basis, width = self.solution.basis, len(self.coding.names)
        rows = self._sum_coded[columns] if self._recoded else np.equal.outer(columns, range(width)) * 1.0
        if not self._recoded and self.fitted.alias_relations is None and basis.rotation is None:
            return np.asarray(rows[:, basis.keep])  # Each working column is a term's own.
        if self.fitted.alias_relations is not None and len(rows):
            rows = self._estimable(rows, self.fitted.alias_relations)
        weights = (rows[:, basis.keep] * basis.unit) @ self.solution.location.weights()
        return np.asarray(np.linalg.qr(weights.T).Q.T)

    def _estimable(self, rows: Floats, relations: Floats) -> Floats:
        """Return the combinations of the hypotheses that are the same for all equally good coefficients."""
        from scipy.linalg import orth

        basis = self.solution.basis
        aliased = np.setdiff1d(np.arange(relations.shape[1]), basis.keep)
        # Each column is put in units of its own size, which for an aliased one the others imply.
        unit = np.ones(relations.shape[1])
        unit[basis.keep] = basis.unit
        sizes = np.abs(relations[:, basis.keep] / basis.unit).max(axis=1, initial=0.0)
        for relation, size in zip(relations, sizes, strict=True):
            own = aliased[np.abs(relation[aliased]).argmax()]
            unit[own] = abs(relation[own]) / size if size else 1.0
        rows = np.linalg.qr((rows * unit).T).Q.T
        relations = relations / unit
        relations /= np.abs(relations).max(axis=1, keepdims=True)
        left, singular, _ = np.linalg.svd(rows @ orth(relations.T))
        return np.asarray(left[:, np.count_nonzero(singular > _NEGLIGIBLE) :].T @ rows / unit)


class _Probe(Values):
    """Made-up rows in which each variable of a formula moves on its own."""

    def __init__(self, size: int, variables: dict[Node, Any]) -> None:
        super().__init__({}, size, int, Learnt())
        self._variables = variables

    def numbers(self, node: Node) -> Array:
        return np.asarray(self._variables[node])

    def factor(self, variable: Node) -> Factor:
        labels: Factor = self._variables[variable]
        return labels


def _to_sum_coding(model: Model) -> Floats:
    """Return the matrix that turns the coefficients into those of the same model with sum-coded factors."""
    formula, factors = model.spec.mean, model.mean.factors
    summed = {factor: parse_side(f"C({factor.text}, Sum)") for factor in factors}
    terms = tuple(tuple(summed.get(variable, variable) for variable in term) for term in formula.terms)
    recoded = replace(formula, terms=terms, variables=tuple(summed.get(v, v) for v in formula.variables))
    numberings = {summed[factor].key: model.numberings[factor.key] for factor in factors}

    # Each term gets every cell of its factors, a few times for each of its numeric columns.
    sizes = {
        v: len(model.learnt.levels[v.key]) if v in summed else width_of(v) or 1 for v in formula.variables
    }
    random = np.random.default_rng(0)
    counts = [2 * math.prod(sizes[factor] for factor in term) for term in formula.terms]
    size = sum(counts) + 2
    places = {factor: random.integers(sizes[factor], size=size) for factor in factors}
    for term, count, end in zip(formula.terms, counts, np.cumsum(counts), strict=True):
        own = [variable for variable in term if variable in summed]
        cells = np.indices([*map(sizes.__getitem__, own), count // math.prod(map(sizes.__getitem__, own))])
        for factor, codes in zip(own, cells, strict=False):
            places[factor][end - count : end] = codes.ravel()
    variables: dict[Node, Any] = {}
    for variable in formula.variables:
        if variable in summed:
            labels = Factor(places[variable], model.learnt.levels[variable.key])
            variables[variable] = variables[summed[variable]] = labels
        else:
            variables[variable] = random.normal(size=(size, sizes[variable]) if width_of(variable) else size)
    stated, centred = (
        coding.matrix(_Probe(size, variables), compiled=False).table()
        for coding in (model.mean, Coding(recoded, numberings))
    )
    change = np.linalg.lstsq(centred.T, stated.T)[0]
    # Its entries are averages over levels. Rounding must not link columns of very different units.
    return np.where(np.abs(change) < _ROUNDING, 0.0, change)
