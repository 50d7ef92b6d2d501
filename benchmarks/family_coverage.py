"""How often the default 95% intervals of slopes cover, for each smooth noise, family and scale.

    python benchmarks/family_coverage.py [FITS] [NAME ...]

The designs are 200 x 3, 24 x 9, 60 x 15, and 30 pairs of rows with a coefficient for each pair. A fit that
is refused counts in brackets, and not in the share.
"""

import sys

import numpy as np

import noisefit as nf

TRIALS = 10
# For each case: the options, and a draw of the response given the location and the first column.
CASES = {
    "student_t": ({"noise": "student_t"}, lambda r, m, x: m + r.standard_t(5, len(m))),
    "logistic": ({"noise": "logistic"}, lambda r, m, x: m + r.logistic(size=len(m))),
    "huber": ({"noise": "huber"}, lambda r, m, x: m + nf.Huber().draw(r, len(m))),
    "skew_normal": ({"noise": "skew_normal"}, lambda r, m, x: m + nf.SkewNormal(3).draw(r, len(m))),
    "skew_t": ({"noise": "skew_t"}, lambda r, m, x: m + nf.SkewT(3, 5).draw(r, len(m))),
    "gamma": ({"noise": "gamma"}, lambda r, m, x: np.exp(m) * r.gamma(2, 0.5, len(m))),
    "lognormal": ({"noise": "lognormal"}, lambda r, m, x: r.lognormal(m)),
    "weibull": ({"noise": "weibull"}, lambda r, m, x: np.exp(m) * r.weibull(1.5, len(m))),
    "loglogistic": ({"noise": "loglogistic"}, lambda r, m, x: np.exp(r.logistic(m, 0.5))),
    "negative_binomial": (
        {"noise": "negative_binomial"},
        lambda r, m, x: r.poisson(r.gamma(2, np.exp(m + 2) / 2)),
    ),
    "poisson": ({"noise": "poisson"}, lambda r, m, x: r.poisson(np.exp(m + 2))),
    "binomial": ({"noise": "binomial"}, lambda r, m, x: r.logistic(size=len(m)) < m),
    "binomial, 10 trials": ({"noise": "binomial"}, lambda r, m, x: r.binomial(TRIALS, 1 / (1 + np.exp(-m)))),
    "scale formula": ({"scale": "~ x0"}, lambda r, m, x: r.normal(m, np.exp(0.4 * x))),
    "power": ({"scale": "power"}, lambda r, m, x: r.normal(m + 2, 0.1 * (m + 2))),
    "relative": ({"scale": "relative"}, lambda r, m, x: r.normal(m + 2, np.hypot(0.05, 0.08 * (m + 2)))),
}
DESIGNS = {
    "200 x 3": lambda r: r.normal(size=(200, 2)),
    "24 x 9": lambda r: r.normal(size=(24, 8)),
    "60 x 15": lambda r: r.normal(size=(60, 14)),
    "paired": lambda r: np.column_stack([r.normal(size=60), np.eye(30)[np.arange(60) // 2, 1:]]),
}
SLOPE = 0.3  # of the first column; the others are 0


def coverage(case, design, fits):
    (options, draw), random, covered, refused = CASES[case], np.random.default_rng(2027), [], 0
    for _ in range(fits):
        X = DESIGNS[design](random)
        trials = {"trials": np.full(len(X), TRIALS)} if "trials" in case else {}
        try:
            table = nf.fit_arrays(X, draw(random, SLOPE * X[:, 0], X[:, 0]), **options, **trials).table()
        except nf.FitError:
            refused += 1
            continue
        truth = SLOPE * np.eye(1, X.shape[1])[0]
        inside = (table["lower"].to_numpy()[1:] <= truth) & (truth <= table["upper"].to_numpy()[1:])
        covered.append(inside[0] if design == "paired" else inside.mean())
    share = f"{np.mean(covered):.1%}" if covered else ""
    return f"{share} ({refused / fits:.0%})" if refused > 0.005 * fits else share


def main(fits="1000", *names):
    print(f"| model | {' | '.join(DESIGNS)} |\n| --- |{' ---: |' * len(DESIGNS)}")
    for case in names or CASES:
        print(
            f"| {case} | {' | '.join(coverage(case, design, int(fits)) for design in DESIGNS)} |", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
