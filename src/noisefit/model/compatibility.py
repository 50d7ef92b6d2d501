"""Which options go together. Every other pair is refused by name, with the nearest thing that works."""

from __future__ import annotations

from noisefit.design.spec import MEAN_SCALES, Spec
from noisefit.design.support import Support
from noisefit.errors import NoisefitError
from noisefit.model.family import Family


def spec_for(spec: Spec, family: Family) -> Spec:
    """Return the spec with the family's support, or raise if the family cannot take one of its options."""
    if reason := _conflict(spec, family):
        raise NoisefitError(reason)
    return spec if spec.support is family.support else spec._replace(support=family.support)


def _conflict(spec: Spec, family: Family) -> str | None:
    if spec.trials is not None and family.support is not Support.BINARY:
        return (
            f"trials is for 'binomial' noise, not for {family} noise. For a count's exposure, add "
            "offset(log(exposure)) to the formula."
        )
    if spec.dependent:
        return _dependence_conflict(spec, family)
    if not family.support.continuous:
        return _count_conflict(spec, family)
    if spec.scale in MEAN_SCALES and family.support is not Support.REAL:
        return (
            f"scale={spec.scale!r} needs the identity link, and under {family} noise the spread already "
            "follows the mean. Leave the scale out, or give it a formula such as '~ x'."
        )
    return None


def _censoring_option(spec: Spec) -> str:
    return "censor" if spec.censor else "event" if spec.event else "interval()"


def _count_conflict(spec: Spec, family: Family) -> str | None:
    if spec.weights is not None:
        return (
            f"{family} noise has no scale for weights to change. Use trials= for successes among trials, "
            "counts= for repeated rows, or offset(log(exposure)) in the formula for an exposure."
        )
    if spec.scale is not None:
        return (
            f"{family} noise has no scale, since its spread follows from its mean. For more spread, use "
            "'negative_binomial' noise or cov='HC1'."
        )
    if spec.censored:
        return (
            f"{family} noise cannot be fitted with {_censoring_option(spec)}. Censoring is for a continuous "
            "noise, such as 'gaussian', 'lognormal' or 'weibull'."
        )
    return None


def _dependence_conflict(spec: Spec, family: Family) -> str | None:
    stated = {"correlation": spec.correlation, "random effects": spec.mean.random}
    kind, *others = [
        name for name, value in (stated | {"absorbed effects": spec.mean.absorbed}).items() if value
    ]
    remedy = f"cov='cluster({groups[0]})'" if (groups := spec.mean.grouping_columns) else "cov='hac'"
    if others:
        return f"A fit cannot have both {kind} and {others[0]}. Leave out {kind}, and add {remedy}."
    factor = ", with the group as a factor," if spec.mean.absorbed else ""
    if not family.is_gaussian:
        logged = " Or fit log(y) with Gaussian noise." if family.support is Support.POSITIVE else ""
        return (
            f"{family} noise cannot be fitted with {kind}, which only Gaussian noise takes. Fit it{factor} "
            f"with {remedy}, whose errors allow for the dependence.{logged}"
        )
    if spec.censored or isinstance(spec.scale, str):
        option = _censoring_option(spec) if spec.censored else f"scale={spec.scale!r}"
        return f"{option} cannot be combined with {kind}. Keep {option}{factor} and use {remedy}."
    return None
