"""Which noise, which scale formula and which formula the data prefers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from noisefit.api.options import names_its_options
from noisefit.api.search import AUTO, Scale, Search
from noisefit.checks.context import CheckContext
from noisefit.checks.examine import coverage_cells, examine, quietly
from noisefit.checks.ranking import ANY_NOISE, Entry, Ranking
from noisefit.design.blocks import Block
from noisefit.design.dataset import Dataset, Prepared
from noisefit.design.spec import Spec, make_spec
from noisefit.errors import FitError, FormulaError, NoisefitError, listed, quoted, unknown
from noisefit.formula.evaluate import Values
from noisefit.inference.criteria import CRITERIA
from noisefit.noise import Noise, parse_noise
from noisefit.numerics.threads import add
from noisefit.render.comparison import noise_text
from noisefit.results.check import Check
from noisefit.results.comparison import Comparison
from noisefit.results.fit import Fit
from noisefit.solvers.covariance.kinds import Covariance, parse_covariance

DEFAULT_NOISES = ("gaussian", "laplace", "logistic", "student_t", "skew_normal", "skew_t")
CONSTANT = "constant"


@names_its_options
def compare(
    formulas: str | Sequence[str],
    data: Any,
    *,
    noises: Any = None,
    scales: Any = None,
    criterion: str = "bic",
    weights: str | None = None,
    counts: str | None = None,
    censor: tuple[float | str | None, float | str | None] | None = None,
    cov: str | None = None,
    trials: str | None = None,
    event: str | None = None,
) -> Comparison:
    """Fit every formula with every noise and scale to the same rows, and rank the fits.

    formulas: one or a list. Responses may be different functions of one column, such as y and log(y).
    noises: a list of what `fit` takes. Default: Gaussian, Laplace, logistic, Student-t, skew-normal, skew-t.
    scales: a list of None or "constant", formulas such as "~ x", known scales, and "auto" for the formula
        whose terms each earn their place. By default [None, "auto"].
    criterion: "bic" or "aic".
    The other options are those of `fit`. With `weights`, every candidate's row scale is scale / sqrt(w).
    """
    if not isinstance(criterion, str) or criterion.lower() not in CRITERIA:
        raise NoisefitError(unknown("criterion", criterion, CRITERIA))
    asked = parse_covariance(cov)
    options = weights, counts, censor, asked.clusters if asked else ()
    specs = list(
        dict.fromkeys(
            make_spec(text, None, *options, trials=trials, event=event)
            for text in _listed("formulas", formulas)
        )
    )
    stated: list[Scale] = []
    for scale in (None, AUTO) if scales is None else _listed("scales", scales):
        if isinstance(scale, str) and "~" not in scale:
            if scale not in (AUTO, CONSTANT):
                raise NoisefitError(unknown("scale", scale, [CONSTANT, AUTO, "~ x"]))
            stated.append(AUTO if scale == AUTO else None)
        else:
            stated.append(make_spec(specs[0].formula, scale).scale)
    tried = _noises(noises)
    ranked, searches = _rank(specs, data, tried, stated, criterion.lower(), asked)

    fits = [fit for fit, _, _ in ranked]
    entries = [entry._replace(cells=coverage_cells(fit._fitted, _rows(fit))) for fit, entry, _ in ranked]
    baseline = ranked[0][2].baseline()
    failures = [failure for search in searches for failure in search.failures]
    notes = tuple(_notes(entries, stated, asked))
    ranking = Ranking(
        criterion.lower(), entries, failures, None if baseline is None else baseline._fitted, notes
    )
    examination = examine(fits[0]._fitted, _rows(fits[0]), training=True)
    rivals = tuple(noise.name for noise in tried)
    return Comparison(ranking, fits, Check(replace(examination, rivals=rivals), fits[0]._pandas))


def winner(spec: Spec, data: Any, asked: Covariance | None) -> Fit:
    """The best of the default noises. A scale that the spec states is kept."""
    scales: list[Scale] = [None, AUTO] if spec.scale is None else [spec.scale]
    return _rank([spec._replace(scale=None)], data, _noises(None), scales, CRITERIA[0], asked)[0][0][0]


def _listed(option: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
    if not values:
        raise NoisefitError(f"{option} is empty, so there is nothing to compare. Give at least one.")
    return values


def _noises(given: Any) -> list[Noise]:
    noises: list[Noise] = []
    for noise in map(parse_noise, _listed("noises", DEFAULT_NOISES if given is None else given)):
        if noise.working:
            raise NoisefitError(
                f"{noise} noise estimates one quantile and makes no claim about the distribution, so its "
                "likelihood cannot be ranked. Leave it out of noises."
            )
        noises += [noise] * (noise not in noises)
    return noises


def _rank(
    specs: Sequence[Spec],
    data: Any,
    noises: Sequence[Noise],
    scales: Sequence[Scale],
    criterion: str,
    asked: Covariance | None,
) -> tuple[list[tuple[Fit, Entry, Search]], list[Search]]:
    differing = _responses_differ(specs)
    scaled = [spec._replace(scale=scale) for spec in specs for scale in scales if scale != AUTO]
    dataset, opened = Dataset.open(data, [*specs, *scaled])
    dataset.rows.expect_passes()
    ranked, searches = [], []
    for spec in opened[: len(specs)]:
        dot = next((other.dot for other in opened if other.formula == spec.formula and other.dot), ())
        searches.append(search := Search(dataset, spec._replace(dot=dot), asked, criterion))
        try:
            log_jacobian = _log_jacobian(search.prepared()) if differing else 0.0
            search.start()  # a fault of the formula is listed once, not for each noise
        except NoisefitError as error:
            search.fail(ANY_NOISE, None, error)
            continue
        with quietly(search.prepared()):
            search.run(noises, scales)
        ranked += [(fit, Entry(fit._fitted, log_jacobian), search) for fit in search.fits]
    if not ranked:
        errors = [error for search in searches for error in search.errors]
        if len(set(map(str, errors))) == 1:
            raise errors[0]
        raise type(errors[0])(f"No candidate could be fitted. The first gave this reason: {errors[0]}")
    ranked.sort(key=lambda each: (each[1].score(criterion), each[1].fitted.solution.parameter_count))
    regular = next((entry.score(criterion) for _, entry, _ in ranked if not entry.luck), None)
    while regular is not None and (reason := _unfounded(*ranked[0][:2], regular, criterion)):
        _, entry, search = ranked.pop(0)
        search.fail(noise_text(entry.fitted), entry.fitted.model.spec.scale, FitError(reason))
    ranked[0][0]._secure()
    return ranked, searches


def _unfounded(fit: Fit, entry: Entry, regular: float, criterion: str) -> str | None:
    """Why a leader whose noise is cut off at zero must give way to the best regular fit, if it must."""
    if not entry.luck:
        return None
    cause = "The slant ran to its limit, so the fit rests on the extreme rows and has no standard errors."
    if regular - entry.score(criterion) < entry.luck:
        return f"{cause} Its lead is no more than chance gives such a fit."
    if CheckContext.of(fit._fitted, _rows(fit), training=True).tied:
        return f"{cause} It owes its lead to the many rows that tie there."
    return None


def _responses_differ(specs: Sequence[Spec]) -> bool:
    responses = list(dict.fromkeys(spec.response for spec in specs))
    if len(responses) == 1:
        return False
    texts = listed(response.text for response in responses)
    if len({name for response in responses for name in response.columns()}) > 1:
        raise FormulaError(
            f"The likelihoods of {texts} cannot be compared. Every response must be the same column, "
            "or a transformation of it alone such as its log."
        )
    if specs[0].censor is not None:
        raise NoisefitError(f"The bounds in censor cannot hold for each of {texts}. Compare one response.")
    return True


def _log_jacobian(prepared: Prepared) -> float:
    model = prepared.model
    response, total = model.transformation, math.nan
    if response is not None:

        def summarise(block: Block) -> float:
            column = Values(block.columns, block.size, int, model.learnt).column(response.column)
            logs = response.log_slopes(np.asarray(column, dtype=float))
            return float(logs.sum() if block.counts is None else logs @ block.counts)

        total = prepared.dataset.design(model, [response.column]).fold(summarise, add)
    if not math.isfinite(total):
        raise FormulaError(
            f"The response {quoted(model.response.text)} is not a one-to-one function of its column with a "
            "finite slope at every row, so its likelihood cannot be compared with another response's."
        )
    return total


def _rows(fit: Fit) -> Prepared:
    assert fit._prepared is not None
    return fit._prepared


def _notes(entries: Sequence[Entry], scales: Sequence[Scale], asked: Covariance | None) -> Iterator[str]:
    models = [entry.fitted.model for entry in entries]
    if len({model.response for model in models}) > 1:
        column = models[0].response.columns()[0]
        yield f"The likelihoods are all those of {column}: each response's Jacobian is counted."
    if AUTO in scales and not any(isinstance(model.spec.scale, str) for model in models):
        yield "No term earned a place in a scale formula."
    if asked and (best := entries[0].fitted.covariance) != asked:
        yield f"The winner has {best} errors: {asked} has no meaning for it."
    if asked and asked.kind in ("cluster", "hac"):
        yield "The criterion takes the rows as independent, so it overstates the differences."
