"""How often 95% intervals cover for a trend under AR(1) noise, and for its forecasts.

python benchmarks/series_coverage.py [FITS]
"""

import sys

import numpy as np
from scipy.signal import lfilter

import noisefit as nf

SLOPE, HORIZONS, RUN_IN = 0.1, np.array([1, 2, 5, 10]), 200


def covers_slope(fit):
    *_, lower, upper = fit.table().row(1)
    return lower <= SLOPE <= upper


def one_fit(rows, correlation, random):
    t = np.arange(rows + HORIZONS[-1])
    y = SLOPE * t + lfilter([1], [1, -correlation], random.normal(size=RUN_IN + len(t)))[RUN_IN:]
    past, ahead = {"t": t[:rows], "y": y[:rows]}, rows - 1 + HORIZONS
    fit = nf.fit("y ~ t", past, correlation="ar(1)", order="t")
    bounds = fit.predict_interval({"t": t[ahead]})
    inside = (bounds["lower"].to_numpy() <= y[ahead]) & (y[ahead] <= bounds["upper"].to_numpy())
    others = nf.fit("y ~ t", past, cov="hac"), nf.fit("y ~ t", past)
    return covers_slope(fit), *inside, *map(covers_slope, others)


def main(fits=2000):
    ahead = " | ".join(f"{steps} ahead" for steps in HORIZONS)
    print(f"| rows | correlation | trend | {ahead} | trend by hac | trend by least squares |")
    print("| ---: " * (len(HORIZONS) + 5) + "|")
    for rows, correlation in (100, 0.8), (40, 0.5), (400, 0.5), (40, 0.0):
        random = np.random.default_rng(0)
        shares = np.mean([one_fit(rows, correlation, random) for _ in range(fits)], axis=0)
        print(f"| {rows} | {correlation} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
