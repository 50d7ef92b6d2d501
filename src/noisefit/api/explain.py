"""Why a noise implies its loss."""

from __future__ import annotations

from typing import Any

from noisefit.noise import parse_noise
from noisefit.render.explain import explain_noise
from noisefit.render.explanation import Explanation


def explain(noise: Any) -> Explanation:
    """The steps from a noise's density through the likelihood to the loss that it implies.

    noise: as for `fit`. The result prints as text and shows as LaTeX in a notebook. `fit.explain()` adds a
    fit's own numbers.
    """
    return explain_noise(parse_noise(noise))
