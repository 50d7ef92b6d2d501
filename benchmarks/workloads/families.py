"""Counts, yes-or-no and positive responses. Our time includes standard errors; scikit-learn's has none."""

import warnings
from functools import partial

import numpy as np
from harness import Race, Workload

import noisefit as nf

DRAWS = {
    "binomial": lambda random, location: random.binomial(1, 1 / (1 + np.exp(-location))),
    "poisson": lambda random, location: random.poisson(np.exp(location)),
    "gamma": lambda random, location: random.gamma(2, np.exp(location) / 2),
    "negative_binomial": lambda random, location: random.poisson(random.gamma(2, np.exp(location) / 2)),
}


def simulate(noise, rows, columns=10):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1))
    return X, DRAWS[noise](random, 0.5 + X @ random.normal(0, 0.2, columns)).astype(float)


def peers(noise, X, y):
    import polars as pl
    import rustystats
    import statsmodels.api as sm
    from sklearn import linear_model

    table = pl.DataFrame({"y": y, **{f"x{at}": column for at, column in enumerate(X.T)}})
    terms, with_ones = {name: {"type": "linear"} for name in table.columns[1:]}, sm.add_constant(X)
    options = (
        {"family": "negbinomial", "theta": "estimate"} if noise == "negative_binomial" else {"family": noise}
    )

    def rusty():
        fit = rustystats.glm_dict("y", terms, table, **options).fit()
        fit.bse()
        return fit.params

    def learn(kind, **options):
        with warnings.catch_warnings(action="ignore"):
            fit = kind(solver="newton-cholesky", tol=1e-6, **options).fit(X, y)
        return np.append(fit.intercept_, fit.coef_)

    others = {
        "binomial": {"scikit-learn": partial(learn, linear_model.LogisticRegression, C=np.inf)},
        "poisson": {"scikit-learn": partial(learn, linear_model.PoissonRegressor, alpha=0)},
        "gamma": {"scikit-learn": partial(learn, linear_model.GammaRegressor, alpha=0)},
        "negative_binomial": {
            "statsmodels": lambda: sm.NegativeBinomial(y, with_ones).fit(disp=0, maxiter=200).params[:-1]
        },
    }
    return {"rustystats": rusty, **others[noise]}


def family(noise, rows):
    X, y = simulate(noise, rows)

    def ours():
        fit = nf.fit_arrays(X, y, noise=noise)
        return np.asarray(fit.coef), np.asarray(fit.se)

    return Race(
        ours, peers(noise, X, y), lambda ours, theirs: (np.abs(ours[0] - theirs) < 0.05 * ours[1]).all()
    )


WORKLOADS = [
    Workload(f"{noise}, {label} x 10", target, partial(family, noise, rows))
    for noise in DRAWS
    for rows, label, target in (
        (1_000_000, "1M", 15 if noise == "negative_binomial" else 6),
        (10_000, "10k", 2),
        (100, "100", 1),
    )
]
