"""Values for the shape parameters that a noise leaves to be estimated."""

from __future__ import annotations

from itertools import product

from noisefit.noise.parametric import Parametric


def starting_shapes(noise: Parametric, few_rows: bool = True) -> list[dict[str, float]]:
    """Return every combination of starting values for the shape parameters that are to be estimated."""
    free = {
        each.name: each.starts[: None if few_rows else each.starts_on_many_rows]
        for each in noise.parameters
        if noise.shape[each.name] is None
    }
    return [dict(zip(free, values, strict=True)) for values in product(*free.values())]
