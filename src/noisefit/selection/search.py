"""The fits that `compare` ranks for one formula: each family with each scale, and kinds of dependence."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from noisefit.design.dataset import Prepared
from noisefit.design.spec import Spec
from noisefit.design.support import Support
from noisefit.errors import NoisefitError
from noisefit.inference.criteria import penalty
from noisefit.inference.fitted import Fitted
from noisefit.model.families import GAUSSIAN
from noisefit.model.family import Family
from noisefit.noise import StudentT
from noisefit.noise.shape import Slant
from noisefit.selection.candidates import AUTO, DEFAULT_SCALES, Request, Scale, accepts, dependent_specs
from noisefit.selection.evidence import CLEAR_LEAD
from noisefit.selection.held_out import HeldOut, held_out
from noisefit.selection.ranking import ANY_NOISE, Failure
from noisefit.selection.scale_terms import ScaleTerms
from noisefit.selection.shared_fits import Candidate, SharedFits
from noisefit.selection.soundness import Benchmark, irregularity
from noisefit.selection.stepwise import choose_scale_formula
from noisefit.solvers.covariance.kinds import MODEL

_ANY_FORMULA = "~ 1"
_STEEPEST_SLANT = 10.0  # It leaves 3% of the rows beyond the edge, enough for standard errors.
_LEAST_DF = 1.1  # Student-t noise has a mean only above 1.


class Search:
    """Decides which fits to make for one formula, and keeps those that enter the ranking."""

    def __init__(self, fits: SharedFits, spec: Spec, request: Request) -> None:
        self.fits, self.request = fits, request
        self.order, self.group = spec.order, spec.group
        reads_series = spec.correlation or (request.covariance and request.covariance.kind == "hac")
        self.spec = spec if reads_series else spec._replace(order=None, group=None)
        self.candidates: list[Candidate] = []
        self.failures: dict[Failure, NoisefitError] = {}
        self.chose_no_scale = False
        self.tried_dependence = False
        self._terms: dict[Spec, ScaleTerms] = {}

    def readable_rows(self, families: Sequence[Family]) -> Prepared:
        """Return the rows for some family, or raise, so that a fault of the formula is listed only once."""
        errors = []
        for family in families:
            try:
                self.fits.start(family, self.spec)
            except NoisefitError as error:
                errors.append(error)
            else:
                return self.fits.prepared(family, self.spec)
        raise errors[0]

    def run(self, families: Sequence[Family]) -> None:
        """Fill `candidates` and `failures`."""
        request = self.request
        scales = DEFAULT_SCALES if request.scales is None else request.scales
        if request.families is None and request.scales is None:
            self._run_in_stages(families)
        else:
            for scale in scales:
                for family in families:
                    self._enter_scale(family, scale)
        if not self.spec.dependent and GAUSSIAN in families:
            self._add_dependence([scale for scale in scales if not isinstance(scale, str)] or [None])

    @cached_property
    def baseline(self) -> Candidate | None:
        """The fit with Gaussian noise of constant scale, unless the response is binomial."""
        if all(each.fitted.model.spec.support is Support.BINARY for each in self.candidates):
            return None
        outcome = self.fits.attempt(GAUSSIAN, self.spec, self.request.covariance)
        return outcome if isinstance(outcome, Candidate) else None

    @cached_property
    def benchmark(self) -> Benchmark:
        """How the baseline predicts, whatever covariance was asked for."""
        classical = self.fits.attempt(GAUSSIAN, self.spec, MODEL)
        assert isinstance(classical, Candidate)
        return Benchmark.of(classical.fitted, self.fits.dataset)

    @cached_property
    def baseline_held_out(self) -> HeldOut:
        """How the baseline predicts rows that are left out."""
        assert self.baseline is not None
        return held_out(self.baseline)

    def fail(self, family: Family | str, spec: Spec, error: NoisefitError) -> None:
        """List a candidate among the failures."""
        self.failures.setdefault(Failure.of(spec, str(family), str(error)), error)

    def _run_in_stages(self, families: Sequence[Family]) -> None:
        """Fit every family with one scale, search the scales for a few, and offer the best to the others.

        Which scale suits the rows depends on the link far more than on the noise, so this does about as
        well as all pairs, in a fraction of the fits.
        """
        constant = dict(self._enter_constant_scales(families))
        for support in Support.REAL, Support.POSITIVE:
            costs = {
                family: self._cost(candidate)
                for family, candidate in constant.items()
                if family.support is support and self._takes_scale(family, candidate)
            }
            best = self._best_scale(costs)
            if best is None or best.fitted.model.spec.scale is None:
                continue
            spec = self.spec._replace(scale=best.fitted.model.spec.scale)
            for family, cost in costs.items():
                if cost < costs.get(GAUSSIAN, math.inf) + CLEAR_LEAD:
                    offered = self._enter(family, spec, quiet=True, fees=best.fees)
                    if offered is None and _slant_of(family) is not None:
                        break  # The families that follow have a slant too, and would fail more slowly.

    def _enter_constant_scales(self, families: Sequence[Family]) -> Iterator[tuple[Family, Candidate]]:
        """A slant's way to its limit is long, so once one has gone there the others are held short of it."""
        limit = None
        for family in families:
            slant = _slant_of(family)
            if slant is not None and limit is not None:
                self._enter_held(
                    family.with_shape({slant: math.copysign(_STEEPEST_SLANT, limit)}), self.spec, 0.0
                )
            elif (candidate := self._enter_scale(family, None)) is not None:
                if candidate.fitted.solution.passes_through_every_row:
                    return  # No noise can do better, and most have no maximum.
                if slant is not None and math.isinf(candidate.fitted.solution.family.stated(slant)):
                    limit = candidate.fitted.solution.family.stated(slant)
                yield family, candidate

    def _best_scale(self, costs: Mapping[Family, float]) -> Candidate | None:
        """Enter the scales of Gaussian noise and of the best family without a slant, and return the best."""
        quick = sorted((family for family in costs if _slant_of(family) is None), key=costs.__getitem__)
        searched = dict.fromkeys([GAUSSIAN, *quick[:1]] if GAUSSIAN in costs else quick[:1])
        found = []
        for scale in DEFAULT_SCALES:
            for family in searched:
                if (candidate := self._enter_scale(family, scale)) is None:
                    break  # A scale that the simpler noise cannot take is not worth a slower try.
                found.append(candidate)
        return min(found, key=self._cost, default=None)

    def _takes_scale(self, family: Family, constant: Candidate) -> bool:
        """Return whether a changing scale is possible, and could give a regular fit."""
        solution = constant.fitted.solution
        cut_off = bool(solution.at_boundary) and irregularity(constant.fitted) is not None
        if cut_off or solution.passes_through_every_row:
            return False
        return accepts(self.spec._replace(scale=_ANY_FORMULA), family)

    def _cost(self, candidate: Candidate) -> float:
        fitted = candidate.fitted
        return (fitted.bic if self.request.criterion == "bic" else fitted.aic) + candidate.fees

    def _enter_scale(self, family: Family, scale: Scale) -> Candidate | None:
        """A pair that cannot be fitted is reported only if the user asked for it."""
        if scale == AUTO:
            return self._enter_chosen_scale(family)
        spec = self.spec._replace(scale=scale)
        is_default = scale is not None and self.request.scales is None
        if scale is not None and not accepts(spec, family) and (is_default or self.request.families is None):
            return None
        return self._enter(family, spec, quiet=is_default)

    def _enter(self, family: Family, spec: Spec, quiet: bool = False, fees: float = 0.0) -> Candidate | None:
        """Add a fit to the candidates, and return it. With `quiet`, a failure is not listed."""
        outcome = self.fits.attempt(family, spec, self.request.covariance)
        if isinstance(outcome, NoisefitError):
            if not quiet:
                self.fail(family, spec, outcome)
            return None
        for known in self.candidates:
            if known.fitted is outcome.fitted:
                return known
        candidate = outcome._replace(fees=fees)
        self.candidates.append(candidate)
        if (regular := _nearest_regular(family, outcome.fitted)) is not None:
            self._enter_held(regular, spec, fees)
        return candidate

    def _enter_held(self, family: Family, spec: Spec, fees: float) -> None:
        """The shape that is held came from the data, so it is paid for like a parameter."""
        nobs = self.fits.prepared(family, spec).design.tally.nobs
        outcome = self.fits.attempt(family, spec, self.request.covariance)
        if isinstance(outcome, Candidate):
            self.candidates.append(
                outcome._replace(fees=fees + penalty(self.request.criterion, nobs), held=True)
            )

    def _add_dependence(self, scales: Sequence[Scale]) -> None:
        for scale in scales:
            for spec in dependent_specs(self.spec._replace(scale=scale), self.order, self.group):
                # In a panel the times tie, so one series through all its rows was never possible.
                through_panel = bool(spec.correlation) and spec.group != self.group
                if accepts(spec, GAUSSIAN):
                    self.tried_dependence = True
                    self._enter(GAUSSIAN, spec, quiet=through_panel)

    def _enter_chosen_scale(self, family: Family) -> Candidate | None:
        constant = self._enter_scale(family, None)
        if constant is None or not self._takes_scale(family, constant):
            return constant

        def fit_with(formula: str | None) -> Fitted | None:
            # A step of the search needs only the cheapest errors.
            outcome = self.fits.attempt(family, self.spec._replace(scale=formula), MODEL)
            return outcome.fitted if isinstance(outcome, Candidate) else None

        prepared = constant.prepared
        plain = prepared.model.spec
        try:
            if plain not in self._terms:
                self._terms[plain] = ScaleTerms(prepared)
            formula, fees = choose_scale_formula(
                self._terms[plain], constant.fitted, fit_with, self.request.criterion
            )
        except NoisefitError as error:
            self.fail(ANY_NOISE, self.spec._replace(scale=AUTO), error)
            return constant
        self.chose_no_scale |= formula is None
        return self._enter(family, self.spec._replace(scale=formula), fees=fees)


def _slant_of(family: Family) -> str | None:
    """Return the name of the family's slant, if it has one that is free."""
    slants = (each.name for each in family.parameters if isinstance(each, Slant))
    return next((name for name in slants if family.shape[name] is None), None)


def _nearest_regular(family: Family, fitted: Fitted) -> Family | None:
    """Return the family with a free shape held short of where the fit lost its errors or its mean."""
    if irregularity(fitted) is None:
        return None
    slant, solution = _slant_of(family), fitted.solution
    if slant is not None and math.isinf(limit := solution.family.stated(slant)):
        return family.with_shape({slant: math.copysign(_STEEPEST_SLANT, limit)})
    if isinstance(family.option, StudentT) and solution.free_shape:
        return family.with_shape({"df": _LEAST_DF})
    return None
