"""Gaussian noise that is an autoregression along one series or many."""

from noisefit.solvers.dependent.autoregression.dependence import Autoregression
from noisefit.solvers.dependent.autoregression.solve import fit, profile_interval

DEPENDENCE = Autoregression

__all__ = ["DEPENDENCE", "fit", "profile_interval"]
