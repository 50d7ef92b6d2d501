"""Random intercepts and slopes, nested and crossed. After one pass, the search touches no row."""

from noisefit.solvers.dependent.random_effects.fitted import RandomEffects
from noisefit.solvers.dependent.random_effects.solver import fit, profile_interval

DEPENDENCE = RandomEffects

__all__ = ["DEPENDENCE", "fit", "profile_interval"]
