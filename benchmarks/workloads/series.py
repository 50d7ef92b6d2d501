"""Autoregressive noise. Ours include standard errors, and by default fit by REML and by ML."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import Race, Workload
from scipy.signal import lfilter

import noisefit as nf


def series(rows, columns, missing=0.0):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    y = 1 + X @ random.normal(size=columns) + lfilter([1], [1, -0.6, 0.2], random.normal(size=rows))
    y[random.random(rows) < missing] = np.nan
    frame = pd.DataFrame(X, columns=[f"x{at}" for at in range(columns)])
    formula = f"y ~ {' + '.join(frame.columns)}"
    return formula, frame.assign(y=y, t=np.arange(rows)), X, y


def by_innovations(X, y):
    from statsmodels.tsa.arima.estimators.gls import gls
    from statsmodels.tsa.arima.model import ARIMA

    with warnings.catch_warnings(action="ignore"):
        found = gls(y, X, order=(2, 0, 0), include_constant=True, arma_estimator="innovations_mle")[0]
    return lambda: ARIMA(y, X, (2, 0, 0)).loglike(found.params)


def by_state_space(X, y):
    from statsmodels.tsa.arima.model import ARIMA

    with warnings.catch_warnings(action="ignore"):
        found = ARIMA(y, X, (2, 0, 0)).fit(cov_type="none", low_memory=True)
    return lambda: found.llf


def by_statsforecast(X, y):
    from statsforecast.models import ARIMA

    with warnings.catch_warnings(action="ignore"):
        found = ARIMA(order=(2, 0, 0), method="CSS-ML").fit(y, X).model_
    return lambda: found["loglik"]


PEERS = {
    "statsmodels innovations_mle": by_innovations,
    "statsmodels statespace": by_state_space,
    "statsforecast": by_statsforecast,
}


def second_order(rows, columns, peers, missing=0.0):
    """A peer returns a way to its log-likelihood, so that finding it is not timed."""
    formula, frame, X, y = series(rows, columns, missing)

    def ours():
        fit = nf.fit(formula, frame, correlation="ar(2)", order="t")
        _ = fit.se
        return fit.loglik

    contenders = {name: partial(PEERS[name], X, y) for name in peers}
    return Race(ours, contenders, lambda ours, theirs: theirs() - 1e-6 <= ours <= theirs() + 1)


WORKLOADS = [
    Workload(
        "AR(2) noise, 100k x 10", 50, partial(second_order, 100_000, 10, ["statsmodels innovations_mle"])
    ),
    Workload("AR(2) noise, 200 x 2", 5, partial(second_order, 200, 2, list(PEERS))),
    Workload(
        "AR(2) noise with a tenth missing, 5,000 x 10",
        2,
        partial(second_order, 5000, 10, ["statsmodels statespace"], 0.1),
    ),
]
