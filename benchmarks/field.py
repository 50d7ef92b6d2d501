"""How the winner of `compare` does on rows that it has not seen, as Markdown tables.

Name one study to run it alone: field [FOLDER], small, or picks. The folder holds CSV files with a column
`fold`, and `index.json` with each file's `name` and `formula`. Set RUNS to a share, such as 0.1, for quicker
and rougher simulations.
"""

import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

import noisefit as nf

FIELD = Path(__file__).resolve().parents[2] / "shared" / "reference" / "field"
SHARE = float(os.environ.get("RUNS", "1"))


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*names):
    print()
    show(*names)
    show(*("---" for _ in names))


def interval_score(y, lower, upper):
    return np.mean(upper - lower + 40 * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0)))


def held_out(formula, data):
    """Return the pooled figures of one data set, and the winners of its folds."""
    response, pooled, winners = formula.partition("~")[0].strip(), [], Counter()
    for fold in data["fold"].unique().sort():
        train, new = data.filter(pl.col("fold") != fold), data.filter(pl.col("fold") == fold)
        best = nf.fit(formula, train, noise="auto")
        winners[best.noise.name] += 1
        own, plain = (
            each.predict_interval(new).select("estimate", "lower", "upper").to_numpy()
            for each in (best, nf.fit(formula, train))
        )
        quantiles = nf.fit_quantiles(formula, train, [0.025, 0.975]).predict(new)
        pooled.append(np.column_stack([new[response], own, plain, quantiles]))
    y, mean, lower, upper, plain_mean, *ends = np.concatenate(pooled).T
    reference = interval_score(y, *ends[:2])
    figures = {
        "interval score": interval_score(y, lower, upper) / reference,
        "quantile regression's": interval_score(y, *ends[2:]) / reference,
        "error of the mean": np.linalg.norm(y - mean) / np.linalg.norm(y - plain_mean),
        "bias": np.mean(mean - y) / y.std(),
        "95% coverage": np.mean((lower <= y) & (y <= upper)),
    }
    return figures, winners


def field(folder=FIELD):
    """Scores and errors are over those of least squares, and the bias is in standard deviations."""
    folder, scores = Path(folder), []
    for case in json.loads((folder / "index.json").read_text()):
        data = pl.read_csv(folder / f"{case['name']}.csv", infer_schema_length=None)
        figures, winners = held_out(case["formula"], data)
        began = time.perf_counter()
        str(nf.compare(case["formula"], data))
        seconds = time.perf_counter() - began
        if not scores:
            heading("data", "rows", *figures, "seconds", "winners")
        numbers = (f"{value:.3f}" for value in (*figures.values(), seconds))
        show(case["name"], len(data), *numbers, ", ".join(winners))
        scores.append(list(figures.values())[:3])
    show("geometric mean", "", *(f"{value:.3f}" for value in stats.gmean(scores)), "", "", "", "")


def seeds(runs):
    return [np.random.default_rng(seed) for seed in range(1000, 1000 + max(round(runs * SHARE), 1))]


def small():
    """Gaussian noise and two true slopes, where any winner but least squares is a mistake."""
    heading("rows x predictors", "least squares wins", "95% coverage", "null slopes significant")
    for rows, width in (30, 3), (30, 10), (60, 15), (100, 10), (100, 50):
        figures = []
        for random in seeds(200):
            X = random.normal(size=(rows + 500, width))
            y = 8 + X[:, :2].sum(axis=1) + random.normal(size=len(X))
            best = nf.fit_arrays(X[:rows], y[:rows], noise="auto")
            ends = best.predict_interval(X[rows:])
            inside = (ends["lower"].to_numpy() <= y[rows:]) & (y[rows:] <= ends["upper"].to_numpy())
            figures.append([best.r2 is not None, inside.mean(), (best.table()["p_value"][3:] < 0.05).mean()])
        show(f"{rows} x {width}", *(f"{share:.1%}" for share in np.mean(figures, axis=0)))


def _slanted(random, rows):
    return stats.skewnorm.rvs(4, size=rows, random_state=random)


# Each draws a response, given its linear predictor.
FAMILIES = {
    "gaussian": lambda random, at: random.normal(at),
    "laplace": lambda random, at: random.laplace(at),
    "logistic": lambda random, at: random.logistic(at),
    "student_t": lambda random, at: at + random.standard_t(3, len(at)),
    "skew_normal": lambda random, at: at + _slanted(random, len(at)),
    "skew_t": lambda random, at: at + _slanted(random, len(at)) / np.sqrt(random.chisquare(4, len(at)) / 4),
    "gamma": lambda random, at: random.gamma(3, np.exp(at) / 3),
    "lognormal": lambda random, at: random.lognormal(at, 0.6),
    "weibull": lambda random, at: np.exp(at) * random.weibull(2, len(at)),
    "poisson": lambda random, at: random.poisson(np.exp(at)),
    "negative_binomial": lambda random, at: random.negative_binomial(2, 2 / (2 + np.exp(at))),
    "binomial": lambda random, at: at + random.logistic(size=len(at)) > 1,
}


def picks():
    heading("true noise, 1,000 rows", "wins", "other winners")
    for name, draw in FAMILIES.items():
        winners = Counter()
        for random in seeds(100):
            x, w = random.normal(size=(2, 1000))
            data = {"x": x, "w": w, "y": draw(random, 1 + 0.5 * x - 0.3 * w)}
            winners[nf.fit("y ~ x + w", data, noise="auto").noise.name] += 1
        others = (f"{other} {count}" for other, count in winners.items() if other != name)
        show(name, f"{winners[name] / winners.total():.0%}", ", ".join(others))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (field, small, picks)}
    for chosen in sys.argv[1:2] or studies:
        studies[chosen](*sys.argv[2:])
