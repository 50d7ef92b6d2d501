"""Fits of several families and scales to one dataset, which share their designs and their starts."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from noisefit.design.blocks import Layout
from noisefit.design.dataset import Dataset, Prepared
from noisefit.design.spec import Spec
from noisefit.errors import NoisefitError
from noisefit.inference.fitted import Fitted
from noisefit.inference.fitting import fit_prepared
from noisefit.model.compatibility import spec_for
from noisefit.model.families import GAUSSIAN
from noisefit.model.family import Family
from noisefit.solvers.choose import covariance_for, starting_point
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import Solution


class Candidate(NamedTuple):
    """A fit with its rows."""

    fitted: Fitted
    prepared: Prepared
    fees: float = 0.0  # the lead that it needs for what was chosen from the data and counts as no parameter
    held: bool = False  # it stands in for a fit whose shape ran too far


class SharedFits:
    """Makes each fit once. `on_fit` is told the number of fits so far, with those that failed."""

    def __init__(self, dataset: Dataset, on_fit: Callable[[int], None]) -> None:
        self.dataset = dataset
        self._on_fit = on_fit
        self._prepared: dict[Spec, Prepared] = {}
        self._starts: dict[Spec, LeastSquares] = {}
        self._warm: dict[Spec, list[Solution]] = {}
        # A user's noise need not be hashable, so the key holds its identity and the value keeps it alive.
        self._tried: dict[tuple[int, Spec, Covariance | None], tuple[Family, Candidate | NoisefitError]] = {}

    def prepared(self, family: Family, spec: Spec) -> Prepared:
        """Return the rows as this family reads them."""
        # Whatever a noise's own convention, here a row's scale is scale / sqrt(w).
        exponent = 0.5 / family.weight_power if spec.weights else 1.0
        spec = spec._replace(support=family.support, weight_exponent=exponent)
        if spec not in self._prepared:
            self._prepared[spec] = self.dataset.prepare(spec)
        return self._prepared[spec]

    def start(self, family: Family, spec: Spec) -> LeastSquares:
        """Return the least-squares start, which all scales share."""
        prepared = self.prepared(family, spec._replace(scale=None))
        if prepared.model.spec not in self._starts:
            self._starts[prepared.model.spec] = starting_point(prepared.design, prepared.rounding)
        return self._starts[prepared.model.spec]

    def attempt(self, family: Family, spec: Spec, asked: Covariance | None) -> Candidate | NoisefitError:
        """Return the fit, or the reason why there is none."""
        if family == GAUSSIAN:
            family = GAUSSIAN
        key = id(family), spec, asked
        if key not in self._tried:
            try:
                self._tried[key] = family, self._fit(family, spec, asked)
            except NoisefitError as error:
                self._tried[key] = family, error
            self._on_fit(len(self._tried))
        return self._tried[key][1]

    def _fit(self, family: Family, spec: Spec, asked: Covariance | None) -> Candidate:
        prepared = self.prepared(family, spec_for(spec, family))
        own = prepared.model.spec
        # Under another scale formula an estimate's coefficients mean something else.
        nested = dict.fromkeys([own._replace(scale=None), own])
        warm = [solution for each in nested for solution in self._warm.get(each, ())]
        covariance = _nearest_covariance(asked, family, prepared.design.layout)
        fitted = fit_prepared(prepared, family, covariance, self.start(family, spec), warm)
        self._warm.setdefault(own, []).append(fitted.solution)
        return Candidate(fitted, prepared)


def _nearest_covariance(asked: Covariance | None, family: Family, layout: Layout) -> Covariance | None:
    """A covariance that only some noises have must not put the others out of the running."""
    try:
        covariance_for(asked, family, layout)
    except NoisefitError:
        return None if asked is None or asked.trusts_model else Covariance("HC1")
    return asked
