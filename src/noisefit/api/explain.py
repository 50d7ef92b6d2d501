"""Why a noise implies its loss."""

from __future__ import annotations

from noisefit.model.families import parse_family
from noisefit.render.explain import explain_family
from noisefit.render.explanation import Explanation


def explain(noise: object) -> Explanation:
    """Derive the loss that a noise implies, from its density by way of the likelihood.

    Args:
        noise: Anything that `fit` takes as its noise, such as "laplace", "student_t(df=4)" or "poisson".

    Returns:
        An `Explanation`, which prints as text, shows as mathematics in a notebook, and has `latex()`.
        `fit.explain()` adds a fit's weights, scale, censoring or dependence, and its own numbers.

    Raises:
        NoisefitError: The noise is unknown.

    >>> import noisefit as nf
    >>> nf.explain("binomial").title
    'From binomial noise to the log loss'
    """
    return explain_family(parse_family(noise))
