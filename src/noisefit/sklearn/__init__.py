"""scikit-learn estimators. They need the `sklearn` extra."""

try:
    import sklearn as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        'noisefit.sklearn needs scikit-learn. In a clone of noisefit, run: pip install ".[sklearn]"'
    ) from error

from noisefit.sklearn.classifiers import LDA, QDA, GaussianNB, MultinomialNB
from noisefit.sklearn.logistic import LogisticRegression
from noisefit.sklearn.regressor import NoiseRegressor

__all__ = ["LDA", "QDA", "GaussianNB", "LogisticRegression", "MultinomialNB", "NoiseRegressor"]
