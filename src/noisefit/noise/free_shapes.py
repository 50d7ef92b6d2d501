"""Values for the shape parameters that a noise leaves to be estimated."""

from __future__ import annotations

from itertools import product

import numpy as np

from noisefit.noise.base import Noise

_PROBES = np.array([-2.0, -0.3, 0.5, 3.0])


def starting_shapes(noise: Noise, few_rows: bool = True) -> list[dict[str, float]]:
    """Every combination of starting values for the shape parameters that are to be estimated."""
    free = {
        each.name: each.starts[: None if few_rows else each.starts_on_many_rows]
        for each in noise.parameters
        if noise.shape[each.name] is None
    }
    return [dict(zip(free, values, strict=True)) for values in product(*free.values())]


def matching(family: Noise, other: Noise) -> Noise | None:
    """`family` with its free shapes filled in so that it has the density of `other`, if it can."""
    free = (each for each in family.parameters if family.shape[each.name] is None)
    values = {each.name: other.shape.get(each.name, each.neutral) for each in free}
    if None in values.values():
        return None
    noise = family.with_shape(values)
    return noise if np.allclose(noise.log_density(_PROBES), other.log_density(_PROBES)) else None
