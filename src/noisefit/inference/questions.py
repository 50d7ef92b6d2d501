"""The tests and estimates that users ask for in text, by the names of parameters and terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from noisefit.errors import FormulaError, quoted
from noisefit.formula.coding import Coding
from noisefit.formula.expansion import Term
from noisefit.formula.terms import term_label
from noisefit.inference.delta import delta_method
from noisefit.inference.fitted import Fitted
from noisefit.inference.hypotheses import evaluate_expressions, parse_hypotheses
from noisefit.inference.tails import TestResult
from noisefit.inference.term_tests import TermTests
from noisefit.inference.wald import test_equations, test_parameters
from noisefit.numerics import Floats


def estimate_columns(fitted: Fitted, texts: Sequence[object], level: float) -> dict[str, Any]:
    """Return the table of `Fit.estimate`."""
    solution, parameters = fitted.solution, fitted.solution.parameters
    names, without_errors = list(parameters.by_name()), _without_errors(fitted)
    point = np.concatenate([block.estimates for block in parameters])
    sigma = [] if fitted.sigma is None or "sigma" in names or not solution.scale.names else [fitted.sigma]
    known = [*names, *("sigma" for _ in sigma), *without_errors]
    rows = evaluate_expressions(texts, known, np.concatenate([point, sigma, np.ones(len(without_errors))]))
    rows = _require_errors(rows, without_errors)
    if sigma:  # It is a fixed multiple of the maximum-likelihood scale.
        rows[:, solution.rank] += rows[:, -2] * sigma[0] / (solution.scale.constant or 1.0)
        rows = np.delete(rows, -2, axis=1)
    for text, row in zip(texts, rows, strict=True):
        if not row[:-1].any():
            raise FormulaError(f"The expression {quoted(text)} does not depend on any parameter.")
    with np.errstate(all="ignore"):
        gradients = rows[:, :-1] @ parameters.jacobian()
    derived = delta_method(solution, rows[:, -1], gradients)
    at_limit = np.isnan(solution.covariance.diagonal())
    derived.se[(gradients[:, at_limit] != 0).any(axis=1)] = np.nan
    return {"expression": list(texts), **derived.columns(level)}


def test_hypotheses(fitted: Fitted, texts: Sequence[object]) -> TestResult:
    """Return the joint Wald test of equations in the parameters, and of whole terms by their names."""
    model, solution = fitted.model, fitted.solution
    names, without_errors = list(solution.parameters.by_name()), _without_errors(fitted)
    terms = [_term_called(text, model.mean, "") for text in texts]
    whole = [term for term in terms if term is not None]
    if len(whole) == len(texts) and any(term_label(term) not in model.mean.names for term in whole):
        tester, whole = TermTests(fitted), list(dict.fromkeys(whole))
        test = tester.test(whole, tester.containing(whole))
        if not test.df:
            raise FormulaError(f"{quoted(texts[0])} is aliased, so it has no coefficient to test.")
        return test
    spelt = [each for text in texts for each in _spelt_out(fitted, text, names)]
    equations = _require_errors(parse_hypotheses(spelt, [*names, *without_errors]), without_errors)
    if equations[:, solution.rank : -1].any():
        return test_parameters(solution, equations)
    return test_equations(solution, equations[:, [*range(solution.rank), -1]])


def _term_called(text: object, coding: Coding, prefix: str) -> Term | None:
    """Return the term with this name, whatever its spacing and the order of its variables."""
    if not isinstance(text, str) or not text.strip().startswith(prefix):
        return None
    parts = _variables_in("".join(text.split()).removeprefix(prefix))
    return _terms_by_variables(coding).get(parts)


def _variables_in(label: str) -> tuple[str, ...]:
    return tuple(sorted("".join(label.split()).replace("`", "").split(":")))


@lru_cache(maxsize=8)
def _terms_by_variables(coding: Coding) -> dict[tuple[str, ...], Term]:
    return {_variables_in(term_label(term)): term for term in reversed(coding.spans)}


def _spelt_out(fitted: Fitted, text: object, estimated: Sequence[str]) -> list[object]:
    """Return the coefficients that a term stands for, or any other text as it is."""
    for coding, prefix in (fitted.model.mean, ""), (fitted.model.log_scale, "scale:"):
        term = None if coding is None else _term_called(text, coding, prefix)
        if coding is not None and term is not None:
            own = (prefix + coding.names[at] for at in coding.spans[term])
            return [name for name in own if name in estimated] or [text]
    return [text]


def _without_errors(fitted: Fitted) -> dict[str, str]:
    """Return the names that a fit shows but has no covariance for, each with the reason."""
    reasons = dict.fromkeys(fitted.aliased, "is aliased, so it has no coefficient")
    if fitted.solution.dependence is not None:
        reason = "describes the dependence, which has no Wald error. Use profile_interval, or nf.anova"
        reasons.update(dict.fromkeys(fitted.solution.dependence.estimates, reason))
    return reasons


def _require_errors(rows: Floats, without_errors: Mapping[str, str]) -> Floats:
    """Return the rows without the columns of those names, which stand before the last, if none is used."""
    first = rows.shape[1] - 1 - len(without_errors)
    for at, (name, reason) in enumerate(without_errors.items(), first):
        if rows[:, at].any():
            raise FormulaError(f"{quoted(name)} {reason}.")
    return rows[:, [*range(first), -1]]
