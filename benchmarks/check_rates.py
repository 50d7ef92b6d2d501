"""How often `check` and `compare` are right, as Markdown tables.

Name one study to run it alone: false_alarms [NOISE...], settings, power, picks [NOISE...] or
held_out [FILE FORMULA].
Set RUNS to a share, such as 0.1, for a quicker and rougher run.
"""

import os
import sys
from collections import Counter

import numpy as np
import polars as pl
from scipy import stats

import noisefit as nf

SHARE = float(os.environ.get("RUNS", "1"))
FORMULA = "y ~ x + w + g"


def skew_t(random, rows):
    return stats.skewnorm.rvs(3, size=rows, random_state=random) / np.sqrt(random.chisquare(5, rows) / 5)


def huber(random, rows):
    grid = np.linspace(-25, 25, 200_001)
    mass = np.cumsum(np.exp(-np.where(np.abs(grid) < 1.345, grid**2 / 2, 1.345 * (np.abs(grid) - 1.345 / 2))))
    return np.interp(random.uniform(size=rows), mass / mass[-1], grid)


DRAWS = {
    "gaussian": lambda random, rows: random.normal(size=rows),
    "laplace": lambda random, rows: random.laplace(size=rows),
    "quantile(0.9)": lambda random, rows: random.normal(size=rows),
    "logistic": lambda random, rows: random.logistic(size=rows),
    "huber": huber,
    "student_t": lambda random, rows: random.standard_t(3, rows),
    "skew_normal": lambda random, rows: stats.skewnorm.rvs(5, size=rows, random_state=random),
    "skew_t": skew_t,
}


def make(random, rows, noise="gaussian", scale=lambda data: 1.0, curve=lambda data: 0.0):
    data = {"x": random.uniform(size=rows), "w": random.normal(size=rows), "t": np.arange(rows)}
    level = random.permutation(rows) % 3
    data["g"] = pl.Series(["a", "b", "c"], dtype=pl.Enum(["a", "b", "c"])).gather(level)
    errors = DRAWS.get(noise, noise)(random, rows)
    return {**data, "y": 1 + 2 * data["x"] - data["w"] + level + curve(data) + scale(data) * errors}


def seeds(runs, *key):
    return (np.random.default_rng([run, *key]) for run in range(max(round(runs * SHARE), 2)))


def table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def failing(fits):
    """The share of fits whose check fails, and their number. Data with no regular maximum has no fit."""
    verdicts = []
    for fit in fits:
        try:
            verdicts.append(not fit().check(order="t").ok)
        except nf.FitError:
            continue
    return f"{np.mean(verdicts):.1%} of {len(verdicts)}"


def false_alarms(*noises):
    sizes = {30: 400, 100: 400, 1000: 200, 100_000: 20, 1_000_000: 4}

    def rate(noise, rows):
        made = (make(random, rows, noise) for random in seeds(sizes[rows], rows))
        return failing(lambda data=data: nf.fit(FORMULA, data, noise=noise) for data in made)

    header = ["true and fitted noise", *(f"{rows:,} rows" for rows in sizes)]
    table(header, ([noise, *(rate(noise, rows) for rows in sizes)] for noise in noises or DRAWS))


def settings():
    def scaled(random, rows):
        return nf.fit(FORMULA, make(random, rows, scale=lambda data: np.exp(1.4 * data["x"])), scale="~ x")

    def censored(random, rows):
        return nf.fit(FORMULA, make(random, rows), censor=(2.0, 5.0))

    def weighted(random, rows):
        data = make(random, rows, scale=lambda data: np.exp(data["w"]))
        return nf.fit(FORMULA, {**data, "p": np.exp(-2 * data["w"])}, weights="p")

    def rounded(random, rows):
        data = make(random, rows)
        return nf.fit(FORMULA, {**data, "y": np.round(data["y"])})

    def leveraged(random, rows):
        data, far = make(random, rows), random.lognormal(sigma=1.5, size=rows)
        return nf.fit(f"{FORMULA} + far", {**data, "far": far})

    def many_levels(random, rows):
        return nf.fit(
            f"{FORMULA} + C(unit)", {**make(random, rows), "unit": random.integers(rows // 5, size=rows)}
        )

    def clustered(random, rows):
        data, firm = make(random, rows), np.arange(rows) // 10
        size, shock = random.normal(size=(2, rows // 10))[:, firm]
        data = {**data, "firm": firm, "size": size, "y": data["y"] + shock}
        return nf.fit(f"{FORMULA} + size", data, cov="cluster(firm)")

    cases = {
        "a scale formula": scaled,
        "a third censored": censored,
        "weights": weighted,
        "y rounded to the scale": rounded,
        "a long-tailed predictor": leveraged,
        "a level per five rows": many_levels,
        "clusters of ten": clustered,
    }

    def rates(case):
        return (failing(lambda r=r, n=n: case(r, n) for r in seeds(300, n)) for n in (50, 1000))

    table(
        ["true Gaussian model with", "50 rows", "1,000 rows"], ([name, *rates(cases[name])] for name in cases)
    )


def power():
    faults = [
        ("t(3) noise", 1000, "shape", {"noise": "student_t"}),
        ("skew-normal noise of slant 5", 1000, "shape", {"noise": "skew_normal"}),
        ("a scale that grows fourfold across x", 1000, "constant_scale", {"scale": lambda d: 1 + 3 * d["x"]}),
        ("a missed curve of 0.3 sd", 1000, "linearity", {"curve": lambda d: 4 * d["x"] ** 2}),
        ("a missed curve of 0.2 sd", 1000, "linearity", {"curve": lambda d: 2.7 * d["x"] ** 2}),
        ("t(30) noise", 100_000, "shape", {"noise": lambda random, rows: random.standard_t(30, rows)}),
    ]

    def row(name, rows, finding, options):
        checks = [nf.fit(FORMULA, make(r, rows, **options)).check() for r in seeds(400 if rows < 1e4 else 60)]
        shares = (np.mean([check[finding].verdict == v for check in checks]) for v in ("fail", "minor", "ok"))
        return [name, f"{rows:,}", finding, *(f"{share:.1%}" for share in shares), str(len(checks))]

    table(["fitted as Gaussian", "rows", "finding", "fail", "minor", "ok", "runs"], (row(*f) for f in faults))


def picks(*noises):
    def row(noise):
        winners = [nf.compare(FORMULA, make(random, 5000, noise)).best for random in seeds(100)]
        names = Counter(best.noise.name for best in winners)
        constant = np.mean([best.scale is not None for best in winners])
        return [noise, f"{names[noise] / len(winners):.0%}", f"{constant:.0%}", str(len(winners))]

    header = ["true noise, 5,000 rows", "picked", "with a constant scale", "runs"]
    table(header, map(row, noises or ["gaussian", "laplace", "student_t", "skew_normal"]))


def held_out(path="examples/engel.csv", formula="foodexp ~ income"):
    """Ten-fold cross-validation, in which each fold makes its own choice."""
    data, column = pl.read_csv(path), formula.split("~")[0].strip().removeprefix("log(").removesuffix(")")
    folds, y = np.random.default_rng(0).permutation(len(data)) % 10, data[column].to_numpy()
    levels = (0.5, 0.95, 0.99)
    inside = {noise: np.empty((len(levels), len(data)), bool) for noise in ("gaussian", "auto")}
    for noise, fold in ((noise, fold) for noise in inside for fold in range(10)):
        fit, out = nf.fit(formula, data.filter(folds != fold), noise=noise), folds == fold
        for at, level in enumerate(levels):
            ends = fit.predict_interval(data.filter(out), level, original_scale=True)
            inside[noise][at, out] = (ends["lower"].to_numpy() <= y[out]) & (
                y[out] <= ends["upper"].to_numpy()
            )
    thirds = nf.fit(formula, data).predict(data).argsort().argsort() * 3 // len(data)
    groups = {"all": thirds >= 0, **{f"fitted, third {k + 1}": thirds == k for k in range(3)}}
    for name in (name for name in data.columns if data[name].dtype == pl.String and name in formula):
        groups |= {
            f"{name} = {level}": (data[name] == level).to_numpy() for level in data[name].unique().sort()
        }
    header = [formula, "rows", *(f"{noise} {level:.0%}" for noise in inside for level in levels)]
    shares = lambda rows: (f"{each[rows].mean():.1%}" for noise in inside for each in inside[noise])  # noqa: E731
    table(header, ([name, str(rows.sum()), *shares(rows)] for name, rows in groups.items()))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (false_alarms, settings, power, picks, held_out)}
    for study in [studies[sys.argv[1]]] if sys.argv[1:] else studies.values():
        study(*sys.argv[2:])
