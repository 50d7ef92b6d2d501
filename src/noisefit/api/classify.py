"""A classifier, from a formula and a table."""

from __future__ import annotations

from typing import Any

from noisefit.api.options import names_its_options
from noisefit.classify.options import DEFAULT_SMOOTHING, Priors, read_options
from noisefit.classify.training import train
from noisefit.design.arguments import make_spec
from noisefit.results.classifier import Classifier


@names_its_options
def fit_classifier(
    formula: str,
    data: Any,
    *,
    model: str = "lda",
    priors: Priors = None,
    smoothing: float = DEFAULT_SMOOTHING,
    shrinkage: float | str | None = None,
    counts: str | None = None,
) -> Classifier:
    """Fit each class's distribution by maximum likelihood, to classify by Bayes' rule.

    Args:
        formula: The column of classes and the features, such as "species ~ length + width".
        data: A table, a file or a stream, as for `fit`.
        model: "lda" (Gaussian classes with one covariance), "qda" (a covariance for each), "naive_bayes"
            (independent Gaussian and categorical columns), "multinomial" (columns of counts), or "auto" for
            whichever of the first three has the lowest BIC.
        priors: A mapping by class, a sequence in the order of the sorted classes, or "equal". By default,
            the classes' shares of the rows.
        smoothing: What is added to the count of every level, or counted column, in every class.
        shrinkage: How far the correlations of "lda" and "qda" move toward zero: from 0 to 1, or "auto".
        counts: The name of a column that holds how many times each row was observed.

    Returns:
        A `Classifier`, which prints as a summary.

    Raises:
        FormulaError: The formula cannot be read, or has an offset, random or absorbed effects or `interval`.
        DataError: The response is not a set of classes, or a feature cannot be used.
        FitError: A covariance is singular, so that the likelihood has no maximum.

    Example:
        >>> import noisefit as nf
        >>> birds = {"species": ["adelie"] * 3 + ["gentoo"] * 3, "mass": [3.4, 3.7, 4.0, 4.7, 5.0, 5.3]}
        >>> nf.fit_classifier("species ~ mass", birds).predict({"mass": [3.5, 5.1]}).tolist()
        ['adelie', 'gentoo']
    """
    options = read_options(model, priors, smoothing, shrinkage)
    return Classifier(train(make_spec(formula, counts=counts, label_response=True), data, options))
