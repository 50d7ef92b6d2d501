"""Exact quantile fits. Ours include standard errors; pinball-qr's do not."""

import warnings
from functools import partial

import numpy as np
from harness import Race, Workload

import noisefit as nf


def quantile_race(rows, columns, tau, methods):
    import pinball
    import pyqreg

    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    y = 1 + X @ random.normal(size=columns) + random.standard_t(3, rows)
    with_ones = np.asfortranarray(np.column_stack([np.ones(rows), X]))

    def ours():
        fit = nf.fit_arrays(X, y, noise=nf.Quantile(tau))
        _ = fit.se
        return np.asarray(fit.coef)

    def by_pinball(method):
        with warnings.catch_warnings(action="ignore"):  # it reports each enlargement of its sample
            model = pinball.QuantileRegressor(tau=tau, method=method).fit(X, y)
        return np.append(model.intercept_, model.coef_)

    def loss(coef):
        residuals = y - with_ones @ coef
        return residuals @ (tau - (residuals < 0))

    peers = {f"pinball-qr {method}": partial(by_pinball, method) for method in methods}
    peers["pyqreg2"] = lambda: pyqreg.QuantReg(y, with_ones).fit(tau, seed=0).params
    return Race(ours, peers, lambda ours, theirs: loss(ours) <= loss(theirs) * (1 + 1e-11))


def wide_factor_race(rows, levels):
    """The peer is a sparse linear programme, since the dummies of the dense peers would take gigabytes."""
    from scipy import sparse
    from scipy.optimize import linprog

    random = np.random.default_rng(0)
    g, X = random.integers(levels, size=rows), random.normal(size=(rows, 3))
    y = X.sum(axis=1) + random.normal(size=levels)[g] + random.laplace(size=rows)
    data = {"y": y, "g": g, "a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}
    terms = sparse.hstack([sparse.csr_array((np.ones(rows), (np.arange(rows), g))), X])

    def ours():
        fit = nf.fit("y ~ a + b + c + C(g)", data, noise="laplace")
        _ = fit.se
        return fit.scale * rows

    def by_highs():
        return -linprog(-y, A_eq=terms.T, b_eq=np.zeros(levels + 3), bounds=(-1, 1), method="highs-ipm").fun

    return Race(ours, {"SciPy HiGHS": by_highs})


WORKLOADS = [
    Workload(
        "exact median, 200k rows, a factor of 2,000 levels", 2, partial(wide_factor_race, 200_000, 2000)
    ),
    Workload("exact median, 1M x 10", 5, partial(quantile_race, 1_000_000, 10, 0.5, ["pfn"])),
    Workload("exact 0.9 quantile, 1M x 10", 5, partial(quantile_race, 1_000_000, 10, 0.9, ["pfn"])),
    Workload("exact median, 200k x 50", 8, partial(quantile_race, 200_000, 50, 0.5, ["pfn"])),
    Workload("exact median, 10,000 x 10", 2, partial(quantile_race, 10_000, 10, 0.5, ["fn", "pfn"])),
    Workload("exact median, 100 x 3", 1, partial(quantile_race, 100, 3, 0.5, ["br", "fn"])),
]
