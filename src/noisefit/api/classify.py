"""A classifier, from a formula and a table."""

from __future__ import annotations

from typing import Any

from noisefit.api.options import names_its_options
from noisefit.classify.options import DEFAULT_SMOOTHING, read_options
from noisefit.classify.training import train
from noisefit.design.spec import make_spec
from noisefit.results.classifier import Classifier


@names_its_options
def fit_classifier(
    formula: str,
    data: Any,
    *,
    model: str = "lda",
    priors: Any = None,
    smoothing: float = DEFAULT_SMOOTHING,
    shrinkage: float | str | None = None,
    counts: str | None = None,
) -> Classifier:
    """Fit each class's distribution by maximum likelihood, to classify by Bayes' rule.

    formula: such as "species ~ length + width". `data` is as for `fit`.
    model: "lda" (Gaussian, one covariance), "qda" (one for each class), "naive_bayes" (independent Gaussian
        and categorical columns), "multinomial" (columns of counts), or "auto" for the lowest BIC.
    priors: a mapping by class, a sequence in the order of `classes`, or "equal". Default: their shares.
    smoothing: added to the count of every level, or counted column, in every class.
    shrinkage: from 0 to 1, or "auto": how far the correlations of "lda" and "qda" move toward zero.
    counts: a column that holds how many times each row was observed.
    """
    options = read_options(model, priors, smoothing, shrinkage)
    return Classifier(train(make_spec(formula, counts=counts, label_response=True), data, options))
