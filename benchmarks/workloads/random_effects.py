"""Mixed models. Ours give REML and ML, errors and degrees of freedom; the peers give REML."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from harness import Race, Workload

import noisefit as nf


def race(formula, frame, peers):
    import glmm
    import lme_python
    import mixedlm

    arrow = pl.from_pandas(frame)

    def ours():
        fit = nf.fit(formula, frame)
        _ = fit.df_by_term
        return np.asarray(fit.coef), np.asarray(fit.se)

    def by_glmm():
        fit = glmm.fit(frame, formula)
        return fit.beta, fit.se

    def by_lme_python():
        fit = lme_python.lmer(formula, arrow)
        return fit.coefficients, fit.std_errors

    def by_mixedlm():
        fit = mixedlm.lmer(formula, frame)
        return fit.beta, np.sqrt(np.diag(fit.vcov()))

    def agree(ours, theirs):  # the peers stop their searches sooner
        return (np.abs(np.subtract(ours, theirs)) < 2e-3 * ours[1]).all()

    every = {"glmm": by_glmm, "lme-python": by_lme_python, "mixedlm": by_mixedlm}
    return Race(ours, {name: every[name] for name in peers}, agree)


def large(terms, rows, levels, peers):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 10)) + random.normal(size=(rows, 1))
    frame = pd.DataFrame(X, columns=[f"x{column}" for column in range(10)])
    formula = f"y ~ {' + '.join(frame.columns)} + {terms}"
    y = 1 + X @ random.normal(size=10) + random.normal(size=rows)
    for name, count in levels.items():
        codes = random.integers(count, size=rows)
        frame[name] = pd.Categorical.from_codes(codes, [f"{name}{level}" for level in range(count)])
        y += random.normal(size=count)[codes]
        if "x0" in terms:
            y += 0.5 * random.normal(size=count)[codes] * X[:, 0]
    return race(formula, frame.assign(y=y), peers)


def small():
    random = np.random.default_rng(0)
    subject, day = np.divmod(np.arange(180), 10)
    intercepts, slopes = random.normal([250, 10], [25, 6], size=(18, 2))[subject].T
    y = intercepts + slopes * day + random.normal(0, 25, 180)
    frame = pd.DataFrame({"y": y, "day": day.astype(float), "subject": subject.astype(str)})
    return race("y ~ day + (day | subject)", frame, ["mixedlm"])


WORKLOADS = [
    Workload(
        "random intercept, 1M x 10 in 10,000 groups",
        8,
        partial(large, "(1 | g)", 1_000_000, {"g": 10_000}, ["glmm", "lme-python"]),
    ),
    Workload(
        "random slope, 1M x 10 in 10,000 groups",
        6,
        partial(large, "(1 + x0 | g)", 1_000_000, {"g": 10_000}, ["glmm"]),
    ),
    Workload(
        "crossed intercepts, 100k x 10, 3,000 x 1,000 levels",
        2,
        partial(large, "(1 | g) + (1 | h)", 100_000, {"g": 3000, "h": 1000}, ["glmm"]),
    ),
    Workload("random slope, 180 rows, against mixedlm", 1, small),
]
