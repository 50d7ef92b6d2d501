"""Which noise, which scale and which formula the data prefers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from noisefit.api.options import names_its_options
from noisefit.design.arguments import make_spec
from noisefit.design.spec import MEAN_SCALES, Spec
from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.inference.criteria import CRITERIA
from noisefit.model.families import parse_family
from noisefit.model.family import Family
from noisefit.results.comparison import Comparison
from noisefit.results.fit import Fit, secured_fit
from noisefit.selection.candidates import AUTO, Request, Scale, checked_link
from noisefit.selection.contest import ranking_of, run_contest
from noisefit.solvers.covariance.kinds import Covariance, parse_covariance

_CONSTANT = "constant"


@names_its_options
def compare(
    formulas: str | Sequence[str],
    data: Any,
    *,
    noises: Any = None,
    scales: Scale | Sequence[Scale] = None,
    link: str | None = None,
    criterion: str = "bic",
    weights: str | None = None,
    counts: str | None = None,
    censor: tuple[float | str | None, float | str | None] | None = None,
    cov: str | None = None,
    trials: str | None = None,
    event: str | None = None,
    order: str | None = None,
    group: str | None = None,
) -> Comparison:
    """Fit every formula with every noise and scale to the same rows, and return their ranking.

    The winner has standard errors and a sound mean. It is least squares unless the evidence against that
    allows for the search and for the number of coefficients.

    formulas: one or a list. Responses may be different functions of one column, such as y and log(y).
    noises: a list of what `fit` takes. By default they follow from the response. Two values get binomial
        noise. Any other gets Gaussian, Laplace, logistic, Student-t, skew-normal and skew-t; whole numbers
        from 0 also Poisson and negative binomial; and values above 0 also gamma, log-normal and Weibull.
    scales: a list of None or "constant", "power", "relative", formulas such as "~ x", known scales, and
        "auto" for the formula whose terms each earn their place. By default [None, "power", "relative",
        "auto"].
    link: keeps to the noises with this link, so "identity" keeps to those that are added to the response.
    criterion: "bic" or "aic".
    order, group: columns that add Gaussian candidates: AR(1) and AR(2) along `order`, a random intercept
        for `group`, and with both an autoregression within each group.
    The other options are those of `fit`. With `weights`, every candidate's row scale is scale / sqrt(w).

    Raises a NoisefitError for a wrong option, or if no candidate can be fitted.

    >>> import noisefit as nf
    >>> visits = {"age": range(40), "visits": [0, 1, 0, 0, 2] * 4 + [3, 0, 9, 1, 14] * 4}
    >>> nf.compare("visits ~ age", visits, scales=[None]).best.noise.name
    'negative_binomial'
    """
    if not isinstance(criterion, str) or criterion.lower() not in CRITERIA:
        raise NoisefitError(unknown("criterion", criterion, CRITERIA))
    asked = parse_covariance(cov)
    shared = weights, counts, censor, asked.clusters if asked else ()
    specs = [
        make_spec(text, None, *shared, trials=trials, event=event, order=order, group=group)
        for text in _listed("formulas", formulas)
    ]
    request = Request(
        None if noises is None else _families(noises, checked_link(link)),
        None if scales is None else [_scale(scale, specs[0]) for scale in _listed("scales", scales)],
        checked_link(link),
        criterion.lower(),
        asked,
    )
    outcome = run_contest(list(dict.fromkeys(specs)), data, request)
    best, *others = (each.candidate for each in outcome.ranked)
    fits = [secured_fit(best.fitted, best.prepared), *(Fit(each.fitted, each.prepared) for each in others)]
    baseline = outcome.ranked[0].baseline
    return Comparison(ranking_of(outcome), fits, baseline and baseline.prepared, order, group)


def winner(spec: Spec, data: Any, noise: str, asked: Covariance | None) -> Fit:
    """Return the winner of the default candidates. A scale or a correlation that the spec states is kept."""
    match = re.fullmatch(r"""\s*auto\s*(?:\(\s*(?:link\s*=\s*["']?(\w+)["']?\s*)?\)\s*)?""", noise)
    if match is None:
        raise NoisefitError(
            f"noise={quoted(noise)} must be 'auto', or have a link as in 'auto(link=identity)'."
        )
    scales = None if spec.scale is None else [spec.scale]
    request = Request(scales=scales, link=checked_link(match[1]), covariance=asked)
    best = run_contest([spec._replace(scale=None)], data, request).winner
    return secured_fit(best.fitted, best.prepared)


def _listed(option: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
    if not values:
        raise NoisefitError(f"{option} is empty, so there is nothing to compare. Give at least one.")
    return values


def _scale(given: Any, spec: Spec) -> Scale:
    words = (_CONSTANT, AUTO, *MEAN_SCALES)
    if isinstance(given, str) and "~" not in given:
        if given not in words:
            raise NoisefitError(unknown("scale", given, [*words, "~ x"]))
        return None if given == _CONSTANT else given
    return make_spec(spec.formula, given).scale


def _families(given: Any, link: str | None) -> list[Family]:
    families: list[Family] = []
    for family in map(parse_family, _listed("noises", given)):
        if family.target_quantile is not None:
            raise NoisefitError(
                f"{family} noise estimates one quantile and makes no claim about the distribution, so its "
                "likelihood cannot be ranked. Leave it out of noises."
            )
        if family not in families and link in (None, family.link.name):
            families.append(family)
    if not families:
        raise NoisefitError(f"None of the noises has the {link} link. Leave out link or noises.")
    return families
