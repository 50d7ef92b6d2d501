"""The steps from the classes' distributions to the estimates and the decision."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from noisefit.classify.training import TrainedClassifier
from noisefit.render.classifier import TITLES, formula_text, parameter_grid
from noisefit.render.explanation import Explanation, Item, Math, Step


def explain_classifier(trained: TrainedClassifier) -> Explanation:
    return Explanation(
        f"{formula_text(trained)}: {TITLES[trained.solution.model]}",
        [
            Step("The model", list(_model(trained))),
            Step("The log-likelihood", list(_log_likelihood(trained))),
            Step("The estimates", [*_estimates(trained), parameter_grid(trained)]),
            Step("Bayes' rule", list(_decision(trained))),
        ],
    )


def _model(trained: TrainedClassifier) -> Iterator[Item]:
    kind, rule = trained.solution.model, trained.solution.rule
    yield "A row belongs to class k with probability pi_k, and its columns x follow that class's density."
    yield Math("p(x, k) = pi_k * f_k(x)")
    if kind in ("lda", "qda"):
        cov = "Sigma" if kind == "lda" else "Sigma_k"
        shared = "one covariance that all share" if kind == "lda" else "its own covariance"
        yield f"Each class is Gaussian, with its own mean and {shared}."
        yield Math(f"f_k(x) = exp(-(x - mu_k)'({cov}^-1 * (x - mu_k)) / 2) / sqrt(det(2 * pi * {cov}))")
    elif kind == "multinomial":
        yield "Given their total t, each of a row's counts falls in column i with probability theta_ki."
        yield Math("f_k(x) = Gamma(t + 1) * prod(theta_ki^x_i / Gamma(x_i + 1))")
    else:
        yield "Within a class the columns i are independent. A missing value is left out of the product."
        yield Math("f_k(x) = prod(f_ki(x_i))")
        if rule.gaussians is not None:
            yield "A numeric column is Gaussian."
            yield Math("f_ki(v) = exp(-(v - mu_ki)^2 / (2 * sigma_ki^2)) / sqrt(2 * pi * sigma_ki^2)")
        if rule.categories is not None:
            yield "A factor has a probability for each level v; with two levels, it is Bernoulli."
            yield Math("f_ki(v) = theta_kiv")


def _count_factor(trained: TrainedClassifier) -> str:
    return "" if trained.model.spec.counts is None else "m_i * "


def _log_likelihood(trained: TrainedClassifier) -> Iterator[Item]:
    solution, counted = trained.solution, trained.model.spec.counts is not None
    repeats = ", and was observed m_i times" if counted else ""
    yield f"Rows are independent, so their logs add. Row i is of class y_i{repeats}."
    yield Math(f"loglik = sum({_count_factor(trained)}log(p(x_i, y_i)))")
    labels = float(solution.sizes @ np.log(solution.rule.priors))
    yield (
        f"The log of the product splits into a part for the labels, here {labels:.2f}, and one for the "
        f"columns, here {solution.loglik - labels:.2f}. Each is maximised on its own. "
        f"Together they are {solution.loglik:.2f}, with {solution.parameters:,} free parameters."
    )


def _estimates(trained: TrainedClassifier) -> Iterator[Item]:
    solution, rule = trained.solution, trained.solution.rule
    if solution.stated_priors:
        yield "The priors pi_k were stated, so they are not estimated."
    else:
        yield "Setting the derivatives to zero makes each prior the share of the class's n_k rows."
        yield Math("pi_k = n_k / n")
    if rule.gaussians is not None:
        times = _count_factor(trained)
        yield "A mean is the average over the class's rows."
        yield Math(f"mu_k = sum({times}x_i) / n_k")
        if solution.model == "naive_bayes":
            yield "A column's variance is its mean squared deviation, over the class's rows that have it."
            yield Math(f"sigma_k^2 = sum({times}(x_i - mu_k)^2) / n_k")
        else:
            cov, rows, count = (
                ("Sigma", "all", "n") if solution.model == "lda" else ("Sigma_k", "the class's", "n_k")
            )
            yield f"With r_i a row less its class's mean, a covariance averages over {rows} rows."
            yield Math(f"{cov} = sum({times}r_i * r_i^T) / {count}")
    if solution.shrinkage is not None:
        yield "Shrinkage by a then gives up some likelihood for steadier correlations. Variances stay."
        yield Math("Sigma_shrunk = (1 - a) * Sigma + a * diag(Sigma)")
    if solution.smoothing is not None:
        yield (
            "A probability is the share of a count c among the L counts of its "
            f"{'class' if rule.multinomial else 'factor and class'}, each raised by the smoothing, "
            f"s = {solution.smoothing:g}. The maximum of the likelihood is at s = 0."
        )
        yield Math("theta = (c + s) / (sum(c_i) + L * s)")


def _decision(trained: TrainedClassifier) -> Iterator[Item]:
    kind = trained.solution.model
    yield "A new row goes to the class with the highest score. Only the scores' differences matter."
    yield Math("d_k = log(pi_k) + log(f_k(x))")
    yield Math("P_k = exp(d_k - max(d)) / sum(exp(d_i - max(d)))")
    if kind == "lda":
        yield "The term in x squared is the same for all classes and cancels, so the boundaries are linear."
        yield Math("d_k = x'(Sigma^-1 * mu_k) - mu_k'(Sigma^-1 * mu_k) / 2 + log(pi_k) + constant")
    elif kind == "multinomial":
        yield "The Gamma terms are the same for all classes and cancel, so the boundaries are linear."
        yield Math("d_k = sum(x_i * log(theta_ki)) + log(pi_k) + constant")
    elif trained.solution.rule.gaussians is not None:
        yield "The spreads differ between classes, so terms in x squared remain and the boundaries curve."
    else:
        yield "Each factor adds the log of its level's probability to a class's score."
