"""Several quantiles of one response."""

from __future__ import annotations

from numpy.typing import ArrayLike

from noisefit.api.options import names_its_options
from noisefit.design.arguments import make_spec
from noisefit.design.dataset import prepare
from noisefit.errors import NoisefitError, quoted
from noisefit.inference.fitted import Fingerprint, Fitted
from noisefit.inference.tails import checked_probs
from noisefit.model.compatibility import spec_for
from noisefit.model.family import Family
from noisefit.model.location_scale import Additive
from noisefit.noise import Quantile
from noisefit.results.fit import Fit
from noisefit.results.quantiles import QuantileFits
from noisefit.results.tables import Data
from noisefit.solvers.choose import starting_point
from noisefit.solvers.covariance.kinds import parse_covariance, settle_covariance
from noisefit.solvers.quantile import fit_each


@names_its_options
def fit_quantiles(
    formula: str,
    data: Data,
    probs: ArrayLike,
    *,
    weights: str | None = None,
    counts: str | None = None,
    cov: str | None = None,
) -> QuantileFits:
    """Fit several quantiles of the response, each exactly.

    Args:
        formula, data: As in `fit`.
        probs: The probability of each quantile, such as [0.1, 0.5, 0.9].
        weights, counts, cov: As in `fit`.

    Returns:
        The fits, with `table()`, `predict()`, `check()`, `report()` and `save()` for all of them at once.

    Raises:
        NoisefitError: A probability is not between 0 and 1 or stands twice, or `fit` would refuse the model.

    Example:
        >>> import noisefit as nf
        >>> rows = {"y": list(range(1, 102))}
        >>> nf.fit_quantiles("y ~ 1", rows, [0.25, 0.75]).predict()[0]
        array([26., 76.])
    """
    taus = checked_probs(probs).tolist()
    if len(set(taus)) < len(taus):
        raise NoisefitError(f"probs holds a value twice: {quoted(probs)}. Give each once.")
    families: list[Family] = [Additive(Quantile(tau)) for tau in taus]
    covariance = settle_covariance(parse_covariance(cov), families[0], least_squares=False)
    prepared = prepare(
        spec_for(make_spec(formula, None, weights, counts, None, covariance.clusters), families[0]), data
    )
    design = prepared.design
    design.expect_passes()
    start = starting_point(design, prepared.rounding)
    return QuantileFits(
        Fit(Fitted(prepared.model, solution, covariance, design.tally, Fingerprint.of(start)), prepared)
        for solution in fit_each(design, families, covariance, start)
    )
