"""Satterthwaite's degrees of freedom, from how much an estimated variance itself varies."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisefit.numerics import Floats
from noisefit.numerics.matrix import Matrix


@dataclass(frozen=True, slots=True)
class Satterthwaite:
    """The coefficients' covariance and its change along each independent error of theta and sigma.

    Variances and their changes are multiples of sigma^2.
    """

    inverse: Floats  # (X' V^-1 X)^-1
    changes: Floats  # errors x p x p
    theta_errors: Floats  # errors x k
    log_variance_errors: Floats  # of log(sigma^2), along the same errors
    least: float = 0.0
    most: float = math.inf

    def degrees_of_freedom(
        self, x: Matrix, extra: Floats | float = 0.0, extra_changes: Floats | float = 0.0
    ) -> Floats:
        """Return those of the variance of each row's `x'coef`, plus sigma^2 times `extra`.

        `extra_changes` is errors x rows: the change of `extra` along each of `theta_errors`.
        """
        changes = np.array([x.quadratic(change) for change in self.changes]).reshape(
            len(self.changes), x.size
        )
        changes = changes + self.log_variance_errors[:, None] * extra + extra_changes
        variance = x.quadratic(self.inverse) + extra
        with np.errstate(all="ignore"):
            df = 2 / np.square(changes / variance).sum(axis=0)
        return np.minimum(np.maximum(np.where(variance == 0, math.inf, df), self.least), self.most)

    def to_json(self) -> dict[str, Any]:
        """Return what `from_json` needs."""
        return {
            "inverse": self.inverse,
            "changes": self.changes,
            "theta_errors": self.theta_errors,
            "log_variance_errors": self.log_variance_errors,
            "parameters": self.theta_errors.shape[1],
            "least": self.least,
            "most": None if math.isinf(self.most) else self.most,
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Satterthwaite:
        """Rebuild it. Shapes that disagree raise ValueError."""
        of_log_variance = np.array(saved["log_variance_errors"], dtype=float)
        errors, width = len(of_log_variance), len(saved["inverse"])
        return cls(
            np.array(saved["inverse"], dtype=float).reshape(width, width),
            np.array(saved["changes"], dtype=float).reshape(errors, width, width),
            np.array(saved["theta_errors"], dtype=float).reshape(errors, int(saved["parameters"])),
            of_log_variance,
            float(saved["least"]),
            math.inf if saved["most"] is None else float(saved["most"]),
        )
