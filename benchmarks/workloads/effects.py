"""Average effects with their errors, from a logistic regression that is fitted already.

marginaleffects 0.6 is no peer here: it fails under polars 2, and under polars 1 it is the slower one.
"""

import numpy as np
from harness import Race, Workload
from workloads.least_squares import MILLION, table

import noisefit as nf


def effects():
    import statsmodels.formula.api as smf

    frame, _, formula = table(MILLION, 10)
    frame["y"] = (frame.y + 2 * np.random.default_rng(1).logistic(size=MILLION) > 0).astype(int)
    fit, logit = nf.fit(formula, frame, noise="binomial"), smf.logit(formula, frame).fit(disp=False)

    def ours():
        found = fit.effects()
        return found["estimate"], found["se"]

    def get_margeff():
        found = logit.get_margeff()
        return found.margeff, found.margeff_se

    return Race(ours, {"statsmodels": get_margeff})


WORKLOADS = [Workload("average effects, binomial, 1M x 10", 10, effects)]
