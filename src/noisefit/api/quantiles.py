"""Several quantiles of one response."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from noisefit.api.options import names_its_options
from noisefit.design.dataset import prepare
from noisefit.design.spec import make_spec
from noisefit.errors import NoisefitError, quoted
from noisefit.inference.fitted import Fingerprint, Fitted
from noisefit.inference.tails import checked_probs
from noisefit.model.compatibility import spec_for
from noisefit.model.family import Family
from noisefit.model.location_scale import Additive
from noisefit.noise import Quantile
from noisefit.results.fit import Fit
from noisefit.results.quantiles import QuantileFits
from noisefit.solvers.choose import starting_point
from noisefit.solvers.covariance.kinds import parse_covariance, settle_covariance
from noisefit.solvers.quantile import fit_each


@names_its_options
def fit_quantiles(
    formula: str,
    data: Any,
    probs: ArrayLike,
    *,
    weights: str | None = None,
    counts: str | None = None,
    cov: str | None = None,
) -> QuantileFits:
    """Fit the quantile of the response at each of `probs`, exactly. The options are those of `fit`."""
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
