"""The fits that `compare` ranks: each noise with each scale, for one formula on shared rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

from noisefit.checks.ranking import ANY_NOISE, Entry, Failure
from noisefit.design.dataset import Dataset, Prepared
from noisefit.design.spec import Spec
from noisefit.errors import NoisefitError
from noisefit.inference.criteria import penalty
from noisefit.inference.fitting import fit_prepared
from noisefit.model.location_scale import Additive
from noisefit.noise import Gaussian, Noise
from noisefit.results.fit import Fit
from noisefit.selection.scale_terms import Form, ScaleTerms, doubtful, scale_formula
from noisefit.solvers.choose import is_least_squares, starting_point
from noisefit.solvers.covariance.kinds import Covariance, settle_covariance
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import Solution

Scale: TypeAlias = str | float | None
AUTO = "auto"
_ROUNDS = 8
_ROWS_PER_COEFFICIENT = 10  # of a chosen scale formula; with fewer it can collapse onto a few rows
_GAUSSIAN = Gaussian()


class Search:
    """Its fits share the opened data, the least-squares start, and each other as warm starts."""

    def __init__(self, dataset: Dataset, spec: Spec, asked: Covariance | None, criterion: str) -> None:
        self.dataset, self.spec, self.asked, self.criterion = dataset, spec, asked, criterion
        self.fits: list[Fit] = []
        self.failures: list[Failure] = []
        self.errors: list[NoisefitError] = []
        self._prepared: dict[Spec, Prepared] = {}
        self._starts: dict[float, LeastSquares] = {}
        self._tried: dict[tuple[int, Scale], Fit | NoisefitError] = {}
        self._warm: dict[Scale, list[Solution]] = {}

    def run(self, noises: Sequence[Noise], scales: Sequence[Scale]) -> None:
        for scale in scales:
            if scale == AUTO:
                self._choose_scales(noises)
            else:
                for noise in noises:
                    self._enter(noise, scale)

    def baseline(self) -> Fit | None:
        plain = (fit for fit in self.fits if fit._fitted.model.spec.scale is None)
        found = next((fit for fit in plain if isinstance(fit.noise, Gaussian)), None)
        outcome = found or self._attempt(_GAUSSIAN, None)
        return outcome if isinstance(outcome, Fit) else None

    def prepared(self, scale: Scale = None, weight_exponent: float = 1.0) -> Prepared:
        spec = self.spec._replace(scale=scale, weight_exponent=weight_exponent)
        if spec not in self._prepared:
            self._prepared[spec] = self.dataset.prepare(spec)
        return self._prepared[spec]

    def start(self, weight_exponent: float = 1.0) -> LeastSquares:
        if weight_exponent not in self._starts:
            prepared = self.prepared(None, weight_exponent)
            self._starts[weight_exponent] = starting_point(prepared.design, prepared.rounding)
        return self._starts[weight_exponent]

    def fail(self, noise: Noise | str, scale: Scale, error: NoisefitError) -> None:
        if (failure := Failure(self.spec.formula, str(noise), scale, str(error))) not in self.failures:
            self.failures.append(failure)
            self.errors.append(error)

    def _enter(self, noise: Noise, scale: Scale) -> None:
        outcome = self._attempt(noise, scale)
        if isinstance(outcome, NoisefitError):
            self.fail(noise, scale, outcome)
        elif outcome not in self.fits:
            self.fits.append(outcome)

    def _attempt(self, noise: Noise, scale: Scale) -> Fit | NoisefitError:
        key = id(noise), scale  # a user's noise need not be hashable
        if key not in self._tried:
            try:
                self._tried[key] = self._fit(noise, scale)
            except NoisefitError as error:
                self._tried[key] = error
        return self._tried[key]

    def _fit(self, noise: Noise, scale: Scale) -> Fit:
        # Whatever a noise's own convention, here a row's scale is scale / sqrt(w).
        exponent = 0.5 / noise.weight_power if self.spec.weights else 1.0
        prepared = self.prepared(scale, exponent)
        # Under another scale formula an estimate's coefficients mean something else.
        warm = [*self._warm.get(None, ()), *(self._warm.get(scale, ()) if scale else ())]
        covariance = _nearest(
            self.asked, Additive(noise), is_least_squares(Additive(noise), prepared.design.layout)
        )
        fit = Fit(fit_prepared(prepared, Additive(noise), covariance, self.start(exponent), warm), prepared)
        self._warm.setdefault(scale, []).append(fit._fitted.solution)
        return fit

    @cached_property
    def _terms(self) -> ScaleTerms:
        return ScaleTerms(self.prepared())

    def _choose_scales(self, noises: Sequence[Noise]) -> None:
        chosen: dict[Scale, float] = {}
        for noise in noises:
            constant = self._attempt(noise, None)
            if isinstance(constant, NoisefitError):
                self.fail(noise, None, constant)
            elif noise.pinball is None:
                try:
                    forms, fit = self._stepwise(noise, constant) if constant.scale else ((), constant)
                except NoisefitError as error:
                    self.fail(ANY_NOISE, AUTO, error)
                    forms, fit = (), constant
                self._enter(noise, scale_formula(forms))
                if forms:
                    chosen[scale_formula(forms)] = self._cost(fit, forms)
        for noise in (noise for noise in noises if noise.pinball is not None):
            # It has no scores to choose by. Offered the best formula, it gives its own reason to decline.
            if isinstance(self._attempt(noise, None), Fit):
                self._enter(noise, None)
                self._enter(noise, min(chosen, key=chosen.__getitem__, default=None))

    def _stepwise(self, noise: Noise, fit: Fit) -> tuple[tuple[Form, ...], Fit]:
        """Forward, then backward. Every step that is taken lowers the criterion of a real fit."""
        held: tuple[Form, ...] = ()
        barred: set[Form] = set()
        price = penalty(self.criterion, fit.nobs)

        def step(forms: tuple[Form, ...]) -> bool:
            nonlocal held, fit
            if _ROWS_PER_COEFFICIENT * (1 + sum(len(self._terms.columns[f]) for f in forms)) > fit.df_resid:
                return False
            outcome = self._attempt(noise, scale_formula(forms))
            if isinstance(outcome, NoisefitError) or self._cost(outcome, forms) >= self._cost(fit, held):
                return False
            held, fit = forms, outcome
            return True

        for _ in range(_ROUNDS):
            added = self._terms.additions(fit._fitted, held, barred, price)
            if not added:
                break
            if not (step(self._terms.joined(held, added)) or step(self._terms.joined(held, added[:1]))):
                barred.add(added[0])
                alone = scale_formula(self._terms.joined(held, added[:1]))
                if isinstance(error := self._tried.get((id(noise), alone)), NoisefitError):
                    self.fail(noise, alone, error)

        def simpler() -> Iterator[tuple[Form, ...]]:
            for weak in doubtful(fit._fitted, held, price):
                yield tuple(form for form in held if form != weak)
            # Far from its maximum a score test favours curves, so their rivals get a real fit too.
            for form in held:
                rivals = [
                    other
                    for other in self._terms.columns
                    if other.variable == form.variable and other != form
                ]
                if any(rival.hurdle <= form.hurdle for rival in rivals):
                    yield from (self._terms.joined(held, [rival]) for rival in rivals)

        while any(map(step, simpler())):
            pass
        return held, fit

    def _cost(self, fit: Fit, forms: Sequence[Form]) -> float:
        hurdles = sum(form.hurdle for form in forms) * penalty(self.criterion, fit.nobs)
        return Entry(fit._fitted).score(self.criterion) + hurdles


def _nearest(asked: Covariance | None, noise: Additive, least_squares: bool) -> Covariance | None:
    """A covariance that only some noises have must not put the others out of the running."""
    try:
        return settle_covariance(asked, noise, least_squares)
    except NoisefitError:
        return None if asked is None or asked.kind == "model" else Covariance("HC1")
