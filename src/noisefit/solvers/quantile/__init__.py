"""Laplace and quantile noise: the exact optimum of a linear programme, by folds."""

from noisefit.solvers.quantile.fit import fit_each, fit_quantile

__all__ = ["fit_each", "fit_quantile"]
