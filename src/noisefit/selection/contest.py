"""Which candidate wins: the best by the criterion, among those that are sound and have earned their lead."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from noisefit.checks.examine import coverage_cells, fails_support, quietly
from noisefit.design.dataset import Dataset
from noisefit.design.spec import Spec
from noisefit.design.support import Support
from noisefit.errors import FormulaError, NoisefitError, listed
from noisefit.model.families import GAUSSIAN
from noisefit.model.links import IDENTITY
from noisefit.selection.candidates import AUTO, Request, allowing_labels, choose_families
from noisefit.selection.effects import effect_changes
from noisefit.selection.evidence import (
    CLEAR_LEAD,
    log_jacobian,
    overfit_penalty,
    rounding_correction,
    search_penalty,
)
from noisefit.selection.held_out import MOST_ROWS, held_out, shortfall_on_new_rows
from noisefit.selection.ranking import ANY_NOISE, Entry, Ranking, SetAside
from noisefit.selection.search import Search
from noisefit.selection.shared_fits import Candidate, SharedFits
from noisefit.selection.soundness import irregularity, sets_outliers_apart, shortfall
from noisefit.sources.progress import progress


@dataclass(frozen=True, eq=False)
class Contender:
    """A fitted candidate, with the search of its formula."""

    candidate: Candidate
    entry: Entry
    search: Search

    @property
    def baseline(self) -> Candidate | None:
        return self.search.baseline

    @property
    def is_baseline(self) -> bool:
        return self.baseline is not None and self.baseline.fitted is self.candidate.fitted

    @property
    def has_link(self) -> bool:
        return self.candidate.fitted.solution.family.link is not IDENTITY

    @property
    def is_plainest(self) -> bool:
        """Whether it is least squares or, where the stated scales rule that out, Gaussian noise with one."""
        search, fitted = self.search, self.candidate.fitted
        if self.baseline is None or any(each.fitted is self.baseline.fitted for each in search.candidates):
            return self.baseline is None or self.is_baseline
        return fitted.solution.family == GAUSSIAN and not self.candidate.fees

    @cached_property
    def fault(self) -> str | None:
        """Why it must not win, if it must not."""
        fitted, prepared = self.candidate.fitted, self.candidate.prepared
        spec = fitted.model.spec
        # A censored row's error is unknown, and a dependent fit is least squares on whitened rows.
        if self.is_baseline or self.baseline is None or spec.censored or spec.dependent:
            return irregularity(fitted)
        with quietly(prepared):
            if (reason := irregularity(fitted)) is not None:
                return reason
            reason = shortfall(fitted, prepared.dataset, self.search.benchmark)
            # A row with a count stands for many, which are not left out together.
            if reason is None and fitted.tally.nobs == fitted.tally.used <= MOST_ROWS:
                reason = shortfall_on_new_rows(held_out(self.candidate), self.search.baseline_held_out)
            # Least squares gains on gross outliers only by bending toward them, which is no merit.
            return None if reason is None or sets_outliers_apart(fitted, prepared.dataset) else reason


class ContestResult(NamedTuple):
    """The result of a contest, with the rows that a `Ranking` does not hold."""

    request: Request
    ranked: Sequence[Contender]  # the winner first
    set_aside: Sequence[SetAside]
    searches: Sequence[Search]

    @property
    def winner(self) -> Candidate:
        return self.ranked[0].candidate


def run_contest(specs: Sequence[Spec], data: Any, request: Request) -> ContestResult:
    """Fit the candidates of each spec to the same rows, and pick the winner."""
    differing = _responses_differ(specs)
    dataset, opened = _open(specs, data, request)
    searches: list[Search] = []
    jacobians = {}
    with progress("Comparing", None, "fits") as show:
        fits = SharedFits(dataset, show)
        for spec in opened:
            search = Search(fits, spec, request)
            searches.append(search)
            try:
                search.spec, families = choose_families(dataset, search.spec, request)
                plain = search.readable_rows(families)
                jacobians[search] = log_jacobian(plain) if differing else 0.0
                with quietly(plain):
                    search.run(families)
            except NoisefitError as error:
                search.fail(ANY_NOISE, spec, error)
    contenders = list(_contenders(searches, jacobians, differing))
    if not contenders:
        raise _no_candidate(searches)
    criterion = request.criterion
    contenders.sort(
        key=lambda each: (each.entry.score(criterion), each.entry.fitted.solution.parameter_count)
    )
    winner = _winner(contenders, criterion)
    place = contenders.index(winner)
    set_aside = [SetAside(each.entry, _objection(each, winner, criterion)) for each in contenders[:place]]
    return ContestResult(request, contenders[place:], set_aside, searches)


def ranking_of(outcome: ContestResult) -> Ranking:
    """Return the records of a contest, with each fit's coverage and what the winner changes."""
    first = outcome.ranked[0]
    entries = [
        each.entry._replace(cells=coverage_cells(each.candidate.fitted, each.candidate.prepared))
        for each in outcome.ranked
    ]
    baseline, changes = first.baseline, []
    if baseline is not None and not first.is_baseline:
        with quietly(baseline.prepared):
            changes = effect_changes(baseline.fitted, entries[0].fitted, first.search.fits.dataset)
    unfitted = [failure for search in outcome.searches for failure in search.failures]
    return Ranking(
        outcome.request.criterion,
        [search.spec.formula for search in outcome.searches],
        entries,
        outcome.set_aside,
        unfitted,
        baseline and baseline.fitted,
        changes,
        tuple(_notes(outcome)),
    )


def _open(specs: Sequence[Spec], data: Any, request: Request) -> tuple[Dataset, list[Spec]]:
    """Open the columns of every formula and scale formula, so that a gap in one drops the row for all."""
    scales = [None, *(scale for scale in request.scales or () if scale != AUTO)]
    variants = [spec._replace(scale=scale) for scale in scales for spec in specs]
    if request.may_be_binomial:
        variants = [allowing_labels(spec) for spec in variants]
    dataset, opened = Dataset.open(data, variants)
    dataset.rows.expect_passes()
    dots = {spec.formula: spec.dot for spec in opened if spec.dot}
    plain = opened[: len(specs)]
    return dataset, [spec._replace(dot=dots.get(spec.formula, ()), support=Support.REAL) for spec in plain]


def _no_candidate(searches: Sequence[Search]) -> NoisefitError:
    """Return the error that says why nothing could be fitted."""
    errors = [error for search in searches for error in search.failures.values()]
    if not errors:
        return NoisefitError(
            "None of the noises takes any of these scales. Counts and yes-or-no responses have no "
            "scale, and 'power' and 'relative' need the identity link. Leave the scales out."
        )
    if searches[0].request.scales is None and searches[0].spec.weights and searches[0].spec.mean.random:
        return type(errors[0])(f"{errors[0]} In compare, a known scale is stated as scales=[1].")
    if len(set(map(str, errors))) == 1:
        return errors[0]
    return type(errors[0])(f"No candidate could be fitted. The first gave this reason: {errors[0]}")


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


def _has_probabilities(searches: Sequence[Search]) -> bool:
    return any(
        not each.fitted.model.spec.support.continuous for search in searches for each in search.candidates
    )


def _contenders(
    searches: Sequence[Search], jacobians: dict[Search, float], differing: bool
) -> Iterator[Contender]:
    rounded = _has_probabilities(searches)
    for search in searches:
        baseline = search.baseline
        for candidate in search.candidates:
            fitted = candidate.fitted
            loglik = fitted.solution.loglik + jacobians[search]
            if rounded and fitted.model.spec.support.continuous:
                # Dependent rows have no probabilities of their own, so they borrow least squares' correction.
                independent = baseline.fitted if baseline and fitted.solution.dependence else fitted
                loglik += rounding_correction(independent, search.fits.dataset, differing)
            yield Contender(candidate, Entry(fitted, float(loglik)), search)


def _winner(contenders: Sequence[Contender], criterion: str) -> Contender:
    """Return the sound contender that leads after its handicap, or the best regular one if none is sound."""
    noises = {each.entry.fitted.solution.family.name for each in contenders}

    def handicapped(contender: Contender) -> float:
        score, fitted = contender.entry.score(criterion), contender.entry.fitted
        if contender.is_plainest:
            return score
        overfit = 0.0 if fitted.solution.dependence else overfit_penalty(fitted)
        return score + search_penalty(len(noises)) + contender.candidate.fees + overfit

    in_order = sorted(contenders, key=handicapped)
    leader = next((each for each in in_order if each.fault is None), None)
    if leader is None:
        return next((each for each in in_order if irregularity(each.candidate.fitted) is None), in_order[0])
    if leader.has_link:
        return _additive_rival(in_order, leader.entry.score(criterion) + CLEAR_LEAD, criterion) or leader
    return leader


def _additive_rival(contenders: Sequence[Contender], limit: float, criterion: str) -> Contender | None:
    """Return the first sound additive fit that scores below the limit, unless it fails `support`."""
    for each in contenders:
        fitted, prepared, fees, held = each.candidate
        # A held slant only imitates a bound, and under censoring a skew fit's mean cannot be judged.
        doubtful = (held or fitted.model.spec.censored) and not fitted.solution.family.location_is_mean
        if each.has_link or doubtful:
            continue
        if each.entry.score(criterion) + fees < limit and each.fault is None:
            return None if fails_support(fitted, prepared) else each
    return None


def _objection(contender: Contender, winner: Contender, criterion: str) -> str:
    """Return why a contender that is ahead in the criterion does not win."""
    if contender.fault is not None:
        return contender.fault
    lead = winner.entry.score(criterion) - contender.entry.score(criterion)
    if contender.has_link and not winner.has_link and lead < CLEAR_LEAD:
        return f"A link changes what the coefficients mean, so it needs a lead of {CLEAR_LEAD:g}."
    return "Its lead is no more than chance can give, with so many candidates and coefficients."


def _notes(outcome: ContestResult) -> Iterator[str]:
    request, best = outcome.request, outcome.winner.fitted
    fits = [each.fitted for search in outcome.searches for each in search.candidates]
    if (reason := outcome.ranked[0].fault) is not None:
        yield f"No candidate is sound, not even the winner. {reason}"
    if len({fitted.model.response for fitted in fits}) > 1:
        column = best.model.response.columns()[0]
        yield f"The likelihoods are all those of {column}: each response's Jacobian is counted."
    if _has_probabilities(outcome.searches) and any(fitted.model.spec.support.continuous for fitted in fits):
        yield "Beside the noises for counts, each density is integrated over half a unit to either side."
    if any(search.chose_no_scale for search in outcome.searches) and not any(f.model.log_scale for f in fits):
        yield "No term earned a place in a scale formula."
    series = outcome.searches[0].order or outcome.searches[0].group
    if series and not any(search.tried_dependence for search in outcome.searches):
        yield "order and group add no candidate: dependent noise is Gaussian, uncensored and of one kind."
    asked = request.covariance
    if asked and best.covariance.kind != asked.kind:
        yield f"The winner has {best.covariance} errors: {asked} has no meaning for it."
    if asked and asked.kind in ("cluster", "hac") and best.solution.dependence is None:
        yield "The criterion takes the rows as independent, so it overstates the differences."
