"""How often 95% intervals cover in mixed models with few groups.

    python benchmarks/random_effects_coverage.py [FITS] [SEED]

The coverage of a new response is computed from its true distribution, given the true effects.
"""

import sys

import numpy as np
from scipy.stats import norm

import noisefit as nf

# The rows in each group, and the standard deviations of the intercepts and the slopes. The noise has 1.
DESIGNS = {
    "10 groups of 5, sd 1": ([5] * 10, 1.0, 0.0),
    "10 groups of 5, sd 0.3": ([5] * 10, 0.3, 0.0),
    "10 groups of 2 to 30, sd 0.5": ([2, 30, 5, 3, 12, 8, 20, 2, 4, 6], 0.5, 0.0),
    "10 groups of 20, sd 3": ([20] * 10, 3.0, 0.0),
    "10 groups of 8, sd 1, slopes 0.5": ([8] * 10, 1.0, 0.5),
}


def covers(fit, term, truth):
    row = fit.table().filter(term=term)
    return row["lower"][0] <= truth <= row["upper"][0]


def one_fit(sizes, intercept_sd, slope_sd, random):
    count = len(sizes)
    group = np.repeat(np.arange(count), sizes)
    x, intercepts, slopes = (random.normal(size=size) for size in (len(group), count, count))

    def mean(group, x):
        return group % 2 + x + intercept_sd * intercepts[group] + slope_sd * slopes[group] * x

    data = {"g": group, "treated": group % 2, "x": x, "y": mean(group, x) + random.normal(size=len(x))}
    fit = nf.fit(f"y ~ treated + x + ({'x' if slope_sd else 1} | g)", data)
    group, x = np.arange(count), random.normal(size=count)
    known, new = ({"g": labels, "treated": group % 2, "x": x} for labels in (group, group + count))

    def share(rows, centre, sd):
        bounds = fit.predict_interval(rows)
        return np.mean(norm.cdf(bounds["upper"], centre, sd) - norm.cdf(bounds["lower"], centre, sd))

    band, truth = fit.predict_interval(known, kind="confidence"), mean(group, x)
    return (
        covers(fit, "treated", 1),
        covers(fit, "x", 1),
        share(known, truth, 1),
        share(new, group % 2 + x, np.sqrt(1 + intercept_sd**2 + (slope_sd * x) ** 2)),
        np.mean((band["lower"].to_numpy() <= truth) & (truth <= band["upper"].to_numpy())),
    )


def meta_analysis(studies, sd, random):
    variance = random.uniform(0.1, 1, studies) ** 2
    data = {"study": np.arange(studies), "v": variance, "y": random.normal(1, np.sqrt(variance + sd**2))}
    return covers(nf.fit("y ~ 1 + (1 | study)", data, weights="1/v", scale=1), "Intercept", 1)


def main(fits=2000, seed=0):
    print("| design | treatment | slope | row, known group | row, new group | mean, known group |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for number, (name, design) in enumerate(DESIGNS.items()):
        random = np.random.default_rng([seed, number])
        shares = np.mean([one_fit(*design, random) for _ in range(fits)], axis=0)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    for sd in (0.2, 0.7):
        random = np.random.default_rng(seed)
        share = np.mean([meta_analysis(10, sd, random) for _ in range(fits)])
        print(f"| meta-analysis of 10 studies, sd {sd} | {share:.1%} | | | | |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
