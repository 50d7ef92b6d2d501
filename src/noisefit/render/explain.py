"""Which steps lead from a family to its loss."""

from __future__ import annotations

from collections.abc import Sequence

from noisefit.design.spec import Spec
from noisefit.model.family import Family
from noisefit.model.location_scale import LocationScale
from noisefit.render.derivations.dependent import (
    AbsorbedDerivation,
    AutoregressiveDerivation,
    RandomEffectsDerivation,
)
from noisefit.render.derivations.linked import LinkedDerivation
from noisefit.render.derivations.rows import PLAIN, Derivation
from noisefit.render.derivations.shifted import ShiftedDerivation
from noisefit.render.explanation import Explanation


def explain_family(family: Family) -> Explanation:
    """Return the steps for independent rows without weights or censoring."""
    free = [name for name, value in family.shape.items() if value is None]
    derivation = derivation_of(family, free, PLAIN)
    return Explanation(derivation.title(), list(derivation.steps()))


def derivation_of(family: Family, free: Sequence[str], spec: Spec) -> Derivation:
    """Return the derivation that suits a model, whose `free` shapes are estimated."""
    if not isinstance(family, LocationScale):
        return LinkedDerivation(family, free, spec)
    if spec.correlation:
        return AutoregressiveDerivation(family, free, spec)
    if spec.mean.random:
        return RandomEffectsDerivation(family, free, spec)
    if spec.mean.absorbed:
        return AbsorbedDerivation(family, free, spec)
    return ShiftedDerivation(family, free, spec)
