"""What is known of the last p values of each series."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.numerics import Floats


class States(NamedTuple):
    """The newest value comes first. The covariances are 0 unless a gap hides one of the values."""

    means: Floats  # series x p x columns
    covariances: Floats  # series x p x p, in multiples of the innovations' variance

    @classmethod
    def zeros(cls, count: int, order: int, width: int) -> States:
        return cls(np.zeros((count, order, width)), np.zeros((count, order, order)))
