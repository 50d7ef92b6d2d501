"""Linear regression by maximum likelihood: state the noise, get its loss, test the assumption."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from noisefit.api.classify import fit_classifier as fit_classifier
    from noisefit.api.compare import compare as compare
    from noisefit.api.explain import explain as explain
    from noisefit.api.fit import anova as anova
    from noisefit.api.fit import fit as fit
    from noisefit.api.fit import fit_arrays as fit_arrays
    from noisefit.api.groups import fit_groups as fit_groups
    from noisefit.api.load import load as load
    from noisefit.api.quantiles import fit_quantiles as fit_quantiles
    from noisefit.api.side_by_side import side_by_side as side_by_side
    from noisefit.api.validate import cross_validate as cross_validate
    from noisefit.errors import DataError as DataError
    from noisefit.errors import FitError as FitError
    from noisefit.errors import FormulaError as FormulaError
    from noisefit.errors import NoisefitError as NoisefitError
    from noisefit.inference.tails import TestResult as TestResult
    from noisefit.noise import Gaussian as Gaussian
    from noisefit.noise import Huber as Huber
    from noisefit.noise import Laplace as Laplace
    from noisefit.noise import Logistic as Logistic
    from noisefit.noise import Noise as Noise
    from noisefit.noise import PositiveShape as PositiveShape
    from noisefit.noise import Quantile as Quantile
    from noisefit.noise import Shape as Shape
    from noisefit.noise import SkewNormal as SkewNormal
    from noisefit.noise import SkewT as SkewT
    from noisefit.noise import StudentT as StudentT
    from noisefit.results.check import Check as Check
    from noisefit.results.classifier import Classifier as Classifier
    from noisefit.results.classifier_score import ClassifierScore as ClassifierScore
    from noisefit.results.comparison import Comparison as Comparison
    from noisefit.results.fit import Fit as Fit
    from noisefit.results.groups import GroupFits as GroupFits
    from noisefit.results.means import Means as Means
    from noisefit.results.quantiles import QuantileFits as QuantileFits
    from noisefit.results.scoring import Score as Score
    from noisefit.results.side_by_side import SideBySide as SideBySide
    from noisefit.sources import read as read

# polars and SciPy need this, and Python refuses to load it once the main thread has ended.
with suppress(RuntimeError):
    import concurrent.futures.thread  # noqa: F401

__version__ = "0.2.0"

# A name is loaded when it is first used, so that a command pays only for what it does.
_EXPORTS = {
    "api.compare": "compare",
    "api.validate": "cross_validate",
    "results.scoring": "Score",
    "api.explain": "explain",
    "api.classify": "fit_classifier",
    "api.fit": "fit fit_arrays anova",
    "api.groups": "fit_groups",
    "api.load": "load",
    "api.quantiles": "fit_quantiles",
    "api.side_by_side": "side_by_side",
    "errors": "NoisefitError FormulaError DataError FitError",
    "inference.tails": "TestResult",
    "noise": "Noise Shape PositiveShape Gaussian Laplace Quantile StudentT Logistic Huber SkewNormal SkewT",
    "results.classifier": "Classifier",
    "results.classifier_score": "ClassifierScore",
    "results.check": "Check",
    "results.comparison": "Comparison",
    "results.fit": "Fit",
    "results.groups": "GroupFits",
    "results.means": "Means",
    "results.quantiles": "QuantileFits",
    "results.side_by_side": "SideBySide",
    "sources": "read",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]
