"""The options of a classifier, as users give them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from noisefit.errors import NoisefitError, listed, quoted, unknown
from noisefit.numerics import Floats
from noisefit.sources.base import Level
from noisefit.sources.raw import level_text

MODELS = ("lda", "qda", "naive_bayes", "multinomial")
DEFAULT_SMOOTHING = 1.0
_SUM_WITHIN = 1.5e-3  # Priors may miss 1 by this much, so that thirds can be typed as 0.333.
_MOST_SMOOTHING = 1e100  # Sums of smoothed counts must not overflow.

Shrinkage: TypeAlias = float | Literal["auto"] | None
Priors: TypeAlias = Mapping[Any, float] | ArrayLike | None


class ClassifierOptions(NamedTuple):
    model: str
    priors: Priors
    smoothing: float
    shrinkage: Shrinkage


def read_options(
    model: Any, priors: Any = None, smoothing: Any = DEFAULT_SMOOTHING, shrinkage: Any = None
) -> ClassifierOptions:
    """Check the options. The priors wait until the classes are known."""
    if not isinstance(model, str) or model not in (*MODELS, "auto"):
        raise NoisefitError(unknown("model", model, (*MODELS, "auto")))
    if not _is_between(smoothing, 0, _MOST_SMOOTHING):
        raise NoisefitError(f"smoothing must be a number from 0, not {quoted(smoothing)}.")
    if _is_between(shrinkage, 0, 1):
        shrinkage = float(shrinkage)
    elif shrinkage is not None and not (isinstance(shrinkage, str) and shrinkage == "auto"):
        raise NoisefitError(f"shrinkage must be a number from 0 to 1, or 'auto', not {quoted(shrinkage)}.")
    if shrinkage and model in ("naive_bayes", "multinomial"):
        raise NoisefitError(f"shrinkage is for the correlations of 'lda' and 'qda'; {model!r} has none.")
    if smoothing != DEFAULT_SMOOTHING and model in ("lda", "qda"):
        raise NoisefitError(
            f"smoothing is for the counts of 'naive_bayes' and 'multinomial'. For {model!r}, use shrinkage."
        )
    return ClassifierOptions(model, priors, float(smoothing), shrinkage or None)


def _is_between(value: Any, least: float, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and least <= float(value) <= most


def read_priors(priors: Any, classes: Sequence[Level]) -> Floats:
    """Return each class's prior from a mapping by class, a sequence in the classes' order, or "equal"."""
    if isinstance(priors, str) and priors == "equal":
        return np.full(len(classes), 1 / len(classes))
    given = priors
    if hasattr(priors, "items"):
        labels = [level_text(level) for level in classes]
        by_label = {level_text(level): prior for level, prior in priors.items()}
        strangers = [label for label in by_label if label not in labels]
        if strangers:
            raise NoisefitError(f"In priors: {unknown('class', strangers[0], labels)}")
        lacking = [label for label in labels if label not in by_label]
        if lacking:
            raise NoisefitError(f"priors lacks {listed(lacking)}. Give every class a probability.")
        given = [by_label[label] for label in labels]
    try:
        values = np.array(given, dtype=float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape != (len(classes),):
        raise NoisefitError(
            f"priors must be 'equal', or a probability for each of {listed(classes)}, not {quoted(priors)}."
        )
    if not (values.min() > 0 and math.isclose(values.sum(), 1, rel_tol=_SUM_WITHIN)):
        raise NoisefitError(f"priors must be above 0 and add up to 1, unlike {quoted(values.tolist())}.")
    return np.asarray(values / values.sum())
