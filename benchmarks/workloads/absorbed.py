"""Absorbed fixed effects with clustered errors: workers alone, and with firms and years."""

from functools import partial

import numpy as np
from harness import Race, Workload
from workloads.least_squares import MILLION, table

import noisefit as nf

WORKERS, FIRMS, YEARS = 100_000, 10_000, 10


def panel(thin):
    """Rows are at any firm; or if thin, at the worker's own, but for a tenth that are at one nearby."""
    frame, names, text = table(MILLION, 10)
    random = np.random.default_rng(1)
    worker, year = random.integers(WORKERS, size=MILLION), random.integers(YEARS, size=MILLION)
    firm = random.integers(FIRMS, size=MILLION)
    if thin:
        away = (
            random.choice([-1, 1], MILLION) * random.integers(1, 6, MILLION) * (random.random(MILLION) < 0.1)
        )
        firm = np.clip(worker * FIRMS // WORKERS + away, 0, FIRMS - 1)
    effects = random.normal(size=WORKERS)[worker] + random.normal(size=FIRMS)[firm] + 0.1 * year
    changed = {"y": frame.y + effects, names[0]: frame[names[0]] + 0.5 * effects}
    return frame.assign(worker=worker, firm=firm, year=year, **changed), names, text


def absorbed(factors, thin=False):
    import fereg

    frame, names, text = panel(thin)
    formula = f"{text} | {factors}"

    def ours():
        fit = nf.fit(formula, frame, cov="cluster(worker)")
        return [fit.coef[name] for name in names], [fit.se[name] for name in names]

    def peer():
        fit = fereg.feols(formula, frame, vcov={"CRV1": "worker"})
        return fit.coef(), fit.se()

    return Race(ours, {"fereg": peer})


WORKLOADS = [
    Workload("absorbed: 100,000 workers, 1M x 10", 2, partial(absorbed, "worker")),
    Workload("absorbed: also 10,000 firms and 10 years", 2, partial(absorbed, "worker + firm + year")),
    Workload("absorbed: the same, thinly connected", 2, partial(absorbed, "worker + firm + year", thin=True)),
]
