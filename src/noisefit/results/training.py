"""The record of a fit and the rows behind it, on which all its methods draw."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

from noisefit.design.blocks import Design
from noisefit.design.dataset import Dataset, Prepared
from noisefit.design.encode import Encoded
from noisefit.design.extents import Extents
from noisefit.errors import DataError, NoisefitError
from noisefit.inference.fitted import Fingerprint, Fitted, Intervals
from noisefit.inference.slants import intervals_along_slant
from noisefit.inference.tails import LEVEL, critical_value
from noisefit.results.base import Immutable
from noisefit.solvers.least_squares import solve as least_squares


class FitAndRows(Immutable):
    """A loaded or unpickled fit holds no rows, so a method that needs them takes `data`."""

    _fitted: Fitted
    _prepared: Prepared | None
    _pandas: bool

    @cached_property
    def _profiled(self) -> Intervals:
        """The 95% intervals that replace Wald's. A model file of version 1 holds only these."""
        return intervals_along_slant(self._fitted.solution, LEVEL)

    @cached_property
    def _extents(self) -> Extents | None:
        """The predictors' ranges. They cost a pass, so they wait until they are wanted."""
        if self._prepared is None:
            return None
        design = self._prepared.design
        if isinstance(design, Encoded) and design.extents is not None:
            return design.extents
        try:
            return self._rows().dataset.extents(self._fitted.model)
        except DataError:
            # The data has been changed or removed, which must not keep the fit from being saved.
            return None

    def _slant_intervals(self, level: float, data: Any) -> Intervals:
        solution = self._fitted.solution
        if level == LEVEL or not self._profiled:
            return self._profiled
        if solution.slant_profile is not None:
            return intervals_along_slant(solution, level)
        from noisefit.inference.profile import profile_intervals

        # The fit is from a file of version 1, which has no profile to read them from.
        design = self._training(data).design
        return profile_intervals(design, solution, list(self._profiled), critical_value(level, math.inf))

    def _secure(self) -> None:
        """Work out what the summary needs of the rows, so that printing never computes."""
        fitted = self._fitted
        if self._prepared is not None and fitted.scale_moves_mean and fitted.mean_effects is None:
            from noisefit.inference.effects import effects_for_summary

            vars(self)["_fitted"] = replace(
                fitted, mean_effects=effects_for_summary(fitted, self._prepared.dataset)
            )

    def _rows(self, data: Any = None) -> Prepared:
        """Return any rows with this fit's columns; by default the training rows."""
        if data is not None:
            dataset = Dataset.for_model(self._fitted.model, data)
            return Prepared(dataset, self._fitted.model, dataset.design(self._fitted.model))
        if self._prepared is None:
            raise NoisefitError("A loaded or unpickled fit holds no rows. Pass the data as data=.")
        # The fit looks at the caller's own arrays. Files tell by themselves when they have changed.
        if self._prepared.design.in_memory and not self._is_training(self._prepared.design):
            raise DataError(
                "The data has been changed since the fit. Fit again, or pass the original as data=."
            )
        return self._prepared

    def _training(self, data: Any = None) -> Prepared:
        prepared = self._rows(data)
        if data is not None and not self._is_training(prepared.design):
            raise DataError("This needs the rows that the model was fitted to, and `data` holds other ones.")
        return prepared

    def _is_training(self, design: Design) -> bool:
        keep = self._fitted.solution.basis.keep
        try:
            start = least_squares.solve(
                design if self._fitted.model.spec.mean.absorbed else design.with_columns(keep)
            )
        except DataError:
            return False
        return design.tally.nobs == self._fitted.tally.nobs and self._fitted.fingerprint.matches(
            Fingerprint.of(start)
        )
