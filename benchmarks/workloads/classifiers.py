"""Classifiers against scikit-learn's, through the formula and the estimators.

Through the formula our time includes the log-likelihood, and on small data the confusion matrix. A million
rows reach scikit-learn as the array that it is fastest on; for fewer, both sides start from the same table.
"""

from functools import partial

import numpy as np
import polars as pl
from harness import Race, Workload, same_numbers

import noisefit as nf

CLASSES, LEVELS = 5, 8
LARGE = 1_000_000
COMPARED_ROWS = 100


def examples(model, rows, columns):
    random = np.random.default_rng(0)
    y = random.integers(CLASSES, size=rows)
    if model == "categorical":
        X = random.binomial(LEVELS - 1, random.uniform(0.3, 0.7, (CLASSES, columns))[y])
        X[:LEVELS] = np.arange(LEVELS)[:, None]  # scikit-learn would also smooth a level that no row has
        return X, y
    if model == "multinomial":
        return random.poisson(random.uniform(1, 5, (CLASSES, columns))[y]).astype(float), y
    X = random.normal(size=(rows, columns)) @ (np.eye(columns) + 0.1 * random.normal(size=(columns, columns)))
    X += random.normal(10, 0.5, (CLASSES, columns))[y]
    return X, y


def documents(rows, words=50_000, length=50):
    from scipy.sparse import csr_array

    random = np.random.default_rng(0)
    y = random.integers(CLASSES, size=rows)
    columns = (random.zipf(1.3, rows * length) + y.repeat(length)) % words
    return csr_array((np.ones(rows * length), (np.arange(rows).repeat(length), columns)), (rows, words)), y


def peers_of(model):
    from sklearn import discriminant_analysis as discriminant
    from sklearn import naive_bayes

    lda, qda = discriminant.LinearDiscriminantAnalysis, discriminant.QuadraticDiscriminantAnalysis
    return {
        "lda": {f"scikit-learn {solver}": lda(solver) for solver in ("lsqr", "eigen")},
        # Its eigen solver gives the maximum-likelihood covariances.
        "qda": {"scikit-learn eigen": qda(solver="eigen", tol=1e-12)},
        "naive_bayes": {"scikit-learn": naive_bayes.GaussianNB(var_smoothing=0)},
        "categorical": {"scikit-learn": naive_bayes.CategoricalNB()},
        "multinomial": {"scikit-learn": naive_bayes.MultinomialNB()},
    }[model]


def race(model, interface, job, rows, columns=None):
    from noisefit import sklearn as ours

    X, y = documents(rows) if interface == "sparse" else examples(model, rows, columns)
    if interface == "formula":
        data = pl.DataFrame(X, schema=[f"x{at}" for at in range(columns)])
        X = X if rows == LARGE else data
        if model == "categorical":
            data = data.cast(pl.String).cast(pl.Enum(map(str, range(LEVELS))))
        data = data.with_columns(y=y)
        fit = partial(nf.fit_classifier, "y ~ .", data, model=model.replace("categorical", "naive_bayes"))
    else:
        kinds = {"lda": ours.LDA, "qda": ours.QDA, "naive_bayes": ours.GaussianNB}
        data, fit = X, partial(kinds.get(model, ours.MultinomialNB)().fit, X, y)
    peers = {name: partial(peer.fit, X, y) for name, peer in peers_of(model).items()}
    if job == "predict_proba":
        peers = {name: partial(peer().predict_proba, X) for name, peer in peers.items()}
        return Race(partial(fit().predict_proba, data), peers)

    def agree(fitted, theirs):
        return same_numbers(
            fitted.predict_proba(data[:COMPARED_ROWS]), theirs.predict_proba(X[:COMPARED_ROWS])
        )

    return Race(fit, peers, agree)


def workloads():
    # The targets for a million rows: fitting, and predict_proba.
    targets = {
        "lda": (10, 2),
        "qda": (10, 4),
        "naive_bayes": (10, 4),
        "categorical": (2, 2),
        "multinomial": (2, 2),
    }
    for rows, columns, size in (LARGE, 20, "1M"), (10_000, 20, "10k"), (100, 4, "100"):
        for model, floors in targets.items():
            for interface in ("formula",) if model == "categorical" else ("formula", "estimator"):
                for job, floor in zip(("fit", "predict_proba"), floors, strict=True):
                    name = f"classify: {model} {job}, {interface}, {size} x {columns}"
                    yield Workload(
                        name,
                        {"1M": floor, "10k": 2, "100": 1}[size],
                        partial(race, model, interface, job, rows, columns),
                    )
    for job in "fit", "predict_proba":
        yield Workload(
            f"classify: multinomial {job}, sparse, 200k x 50k",
            2,
            partial(race, "multinomial", "sparse", job, 200_000),
        )


WORKLOADS = list(workloads())
