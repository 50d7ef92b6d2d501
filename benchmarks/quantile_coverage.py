"""How often the 95% intervals of quantile fits cover on thin levels, and with counts and clusters.

Every true coefficient is 0. Coverage is counted among the fits that give the term an interval.
Usage: quantile_coverage.py [fits for each row]
"""

import sys
from functools import partial

import numpy as np
from scipy import stats

import noisefit as nf

NOISES = {
    "Gaussian": stats.norm(),
    "Laplace": stats.laplace(),
    "t(4)": stats.t(4),
    "gamma(2)": stats.gamma(2),
}


def thin_level(random, tau, noise, rows, spread, level="c", formula="y ~ g + x", weighted=False):
    """One level of so many rows and such a spread, beside two of 70 rows. Level "a" is the baseline."""
    g = np.repeat([level, "b", "d"], [rows, 70, 70])
    weights = random.uniform(0.5, 2, len(g)) if weighted else np.ones(len(g))
    errors = NOISES[noise].rvs(len(g), random_state=random) - NOISES[noise].ppf(tau)
    y = errors * np.where(g == level, spread, 1) / weights
    data = {"y": y, "g": g, "x": random.uniform(0, 3, len(g)), "w": weights}
    return nf.fit(formula, data, noise=nf.Quantile(tau), weights="w" if weighted else None)


def counted_clusters(random, tau, clusters, rows, mean_count):
    """Rows with geometric counts, whose noise and predictor are partly their cluster's."""
    g = np.arange(clusters).repeat(rows)
    y, x = 0.6 * random.normal(size=(2, clusters))[:, g] + 0.8 * random.normal(size=(2, len(g)))
    data = {"y": y - stats.norm.ppf(tau), "x": x, "g": g, "n": random.geometric(1 / mean_count, len(g))}
    return nf.fit("y ~ x", data, noise=nf.Quantile(tau), counts="n", cov="cluster(g)")


def designs():
    """Yield a description, the term of interest and a function from a generator to a fit."""
    for tau, noise, rows, spread in [
        (0.9, "Gaussian", 5, 1),
        (0.95, "t(4)", 14, 2),
        (0.1, "Gaussian", 11, 4),
        (0.9, "gamma(2)", 18, 2),
        (0.8, "Laplace", 9, 6),
        (0.25, "gamma(2)", 6, 3),
        (0.5, "Laplace", 31, 10),
        (0.5, "Gaussian", 45, 30),
        (0.5, "gamma(2)", 13, 8),
        (0.5, "t(4)", 5, 4),
        (0.5, "Gaussian", 4, 10),
        (0.5, "Laplace", 3, 2),
    ]:
        name = f"tau {tau}, {noise}, a level of {rows} rows with {spread} times the spread"
        yield name, "g[T.c]", partial(thin_level, tau=tau, noise=noise, rows=rows, spread=spread)
    thin = partial(thin_level, noise="Gaussian", spread=5)
    yield "tau 0.9, a baseline of 6 rows", "Intercept", partial(thin, tau=0.9, rows=6, level="a")
    yield "tau 0.5, a baseline of 15 rows", "Intercept", partial(thin, tau=0.5, rows=15, level="a")
    yield "tau 0.7, the slope of 25 rows", "g[T.c]:x", partial(thin, tau=0.7, rows=25, formula="y ~ g * x")
    yield "tau 0.5, a weighted level of 21 rows", "g[T.c]", partial(thin, tau=0.5, rows=21, weighted=True)
    yield "tau 0.9, a weighted level of 7 rows", "g[T.c]", partial(thin, tau=0.9, rows=7, weighted=True)
    for tau, clusters, rows, count in (0.5, 25, 2, 8), (0.5, 100, 1, 30), (0.5, 15, 12, 3), (0.2, 45, 4, 15):
        name = f"tau {tau}, {clusters} clusters of {rows} rows with a mean count of {count}"
        yield name, "x", partial(counted_clusters, tau=tau, clusters=clusters, rows=rows, mean_count=count)


def main(fits=1000):
    print("| design | without an interval | coverage of the others |\n| --- | ---: | ---: |")
    for seed, (name, term, draw) in enumerate(designs()):
        random = np.random.default_rng(seed)
        tables = (draw(random).table().filter(term=term) for _ in range(fits))
        lower, upper = np.array([table.select("lower", "upper").row(0) for table in tables]).T
        given = np.isfinite(lower)
        coverage = f"{np.mean((lower[given] < 0) & (upper[given] > 0)):.1%}" if given.any() else ""
        print(f"| {name} | {1 - given.mean():.1%} | {coverage} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
