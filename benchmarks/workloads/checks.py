"""A whole check against one fit of statsmodels, and a whole comparison against one fit of ondil."""

import numpy as np
import polars as pl
from harness import Race, Workload
from workloads.noises import ondil_fit, simulate

import noisefit as nf


def check():
    import statsmodels.api as sm

    X, y = simulate(1_000_000, 10, lambda random, X: random.normal(size=len(X)))
    fit, with_ones = nf.fit_arrays(X, y), sm.add_constant(X)

    def agree(ours, theirs):
        inside = ours.coverage_table().filter(by="all", level=0.95)["inside"].item()
        return abs(inside - np.mean(np.abs(theirs.resid_pearson) < 1.959964)) < 1e-4

    return Race(fit.check, {"statsmodels OLS": lambda: sm.OLS(y, with_ones).fit()}, agree)


def compare():
    X, y = simulate(100_000, 10, lambda random, X: random.standard_t(4, len(X)))
    data = pl.DataFrame(X).with_columns(y=y)
    return Race(
        lambda: nf.compare("y ~ .", data),
        {"ondil Student-t": lambda: ondil_fit(X, y, "StudentT")},
        lambda ours, theirs: ours.best.loglik >= theirs() - 1e-6 * len(y),
    )


WORKLOADS = [
    Workload("check, 1M x 10, against one fit", 1, check),
    Workload("default compare, 100k x 10, against one fit", 1, compare),
]
