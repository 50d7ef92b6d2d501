"""Least squares with the dummies of any number of factors absorbed, that is, estimated but never formed."""

from noisefit.solvers.dependent.absorbed.effects import AbsorbedEffects
from noisefit.solvers.dependent.absorbed.solver import fit, profile_interval

DEPENDENCE = AbsorbedEffects

__all__ = ["DEPENDENCE", "fit", "profile_interval"]
