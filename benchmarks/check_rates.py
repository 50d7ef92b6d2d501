"""How often `check` is right, as Markdown tables.

Name one study to run it alone: false_alarms [NOISE...], settings, families, dependent, power or advice.
Set RUNS to a share, such as 0.1, for a quicker and rougher run.
"""

import os
import sys

import numpy as np
import polars as pl
from scipy import signal, special, stats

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


def failing(fits, **asked):
    """The share of fits whose check fails, and their number. Data with no regular maximum has no fit."""
    verdicts = []
    for fit in fits:
        try:
            verdicts.append(not fit().check(**asked).ok)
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


def linear(data):
    return 0.8 * data["x"] - 0.4 * data["w"] + 0.3 * data["g"].to_physical().to_numpy()


def with_response(random, rows, draw):
    """`draw` gives the response, or a mapping of columns, from the linear predictor."""
    data = make(random, rows)
    drawn = draw(random, linear(data))
    return data | (drawn if isinstance(drawn, dict) else {"y": drawn})


def censored_at_random(random, times):
    ends = random.exponential(np.median(times) * 1.5, len(times))
    return {"y": np.minimum(times, ends), "seen": times <= ends}


def successes(random, eta):
    trials = random.integers(1, 30, len(eta))
    return {"y": random.binomial(trials, special.expit(eta - 1)), "n": trials}


def visited(random, eta):
    low = np.floor(np.exp(eta + random.normal(size=len(eta))))
    return {"low": np.minimum(low, 6), "high": np.where(low >= 6, np.inf, low + 1)}


def weibull(random, eta):
    return np.exp(eta) * random.weibull(1.5, len(eta))


FAMILIES = {
    "binomial": (lambda r, eta: r.binomial(1, special.expit(2 * eta - 1)), {"noise": "binomial"}),
    "binomial, rare": (lambda r, eta: r.binomial(1, special.expit(eta - 3)), {"noise": "binomial"}),
    "probit": (lambda r, eta: r.binomial(1, special.ndtr(eta - 0.5)), {"noise": "binomial(link=probit)"}),
    "binomial with trials": (successes, {"noise": "binomial", "trials": "n"}),
    "poisson": (lambda r, eta: r.poisson(np.exp(eta)), {"noise": "poisson"}),
    "poisson, mostly 0": (lambda r, eta: r.poisson(np.exp(eta - 2.5)), {"noise": "poisson"}),
    "poisson, large": (lambda r, eta: r.poisson(np.exp(eta + 5)), {"noise": "poisson"}),
    "negative_binomial": (
        lambda r, eta: r.poisson(np.exp(eta + 0.5) * r.gamma(1.5, 1 / 1.5, len(eta))),
        {"noise": "negative_binomial"},
    ),
    "gamma": (lambda r, eta: np.exp(eta) * r.gamma(2, 0.5, len(eta)), {"noise": "gamma"}),
    "gamma with a scale formula": (
        lambda r, eta: r.gamma(np.exp(eta), np.exp(-eta)),
        {"noise": "gamma", "scale": "~ x + w + g"},
    ),
    "lognormal": (lambda r, eta: r.lognormal(eta), {"noise": "lognormal"}),
    "loglogistic": (lambda r, eta: np.exp(r.logistic(eta, 0.5)), {"noise": "loglogistic"}),
    "weibull": (weibull, {"noise": "weibull"}),
    "weibull in whole days": (lambda r, eta: np.round(weibull(r, eta + 2.5)).clip(1), {"noise": "weibull"}),
    "weibull with events": (
        lambda r, eta: censored_at_random(r, weibull(r, eta)),
        {"noise": "weibull", "event": "seen"},
    ),
    "lognormal in intervals": (visited, {"noise": "lognormal", "formula": "interval(low, high) ~ x + w + g"}),
}


def families():
    def rates(draw, options):
        options = {"formula": FORMULA} | options
        for rows in 50, 200, 2000:
            made = (with_response(random, rows, draw) for random in seeds(400, rows))
            yield failing(lambda data=data: nf.fit(data=data, **options) for data in made)

    rows = ([name, *rates(*family)] for name, family in FAMILIES.items())
    table(["true and fitted family", "50 rows", "200 rows", "2,000 rows"], rows)


def autoregressive(random, rows, correlation):
    return signal.lfilter([1], [1, -correlation], random.normal(size=rows + 100))[100:]


def grouped(random, rows, size=5, slope=0.0):
    data, unit = make(random, rows), np.arange(rows) // size
    intercepts, slopes = random.normal(size=(2, unit[-1] + 1))[:, unit]
    return data | {"unit": unit, "y": data["y"] + intercepts + slope * slopes * data["w"]}


def series(random, rows, correlation=0.7):
    data = make(random, rows, lambda random, rows: autoregressive(random, rows, correlation))
    return data | {"day": np.datetime64("2020-01-01") + data["t"], "y": data["y"] + data["t"] / rows}


def dependent():
    cases = {
        "AR(1)": lambda r, n: nf.fit(f"{FORMULA} + day", series(r, n), correlation="ar(1)", order="day"),
        "hac": lambda r, n: nf.fit(f"{FORMULA} + day", series(r, n), cov="hac", order="day"),
        "a random intercept": lambda r, n: nf.fit(f"{FORMULA} + (1 | unit)", grouped(r, n)),
        "a random slope": lambda r, n: nf.fit(f"{FORMULA} + (w | unit)", grouped(r, n, slope=0.7)),
        "absorbed effects": lambda r, n: nf.fit(f"{FORMULA} | unit", grouped(r, n)),
        "absorbed pairs": lambda r, n: nf.fit(f"{FORMULA} | unit", grouped(r, n, 2)),
    }

    def rates(case):
        return (failing(lambda r=r, n=n: case(r, n) for r in seeds(300, n)) for n in (50, 200, 2000))

    header = ["true model with", "50 rows", "200 rows", "2,000 rows"]
    table(header, ([name, *rates(case)] for name, case in cases.items()))


def calibration_line(random):
    x = np.repeat([0.0, 1, 2, 5, 10, 20, 50, 100], 5)
    return {"x": x, "y": 0.02 + 0.1 * x + np.hypot(0.01, 0.004 * x) * random.normal(size=len(x))}


def advice():
    """How often each fault is found, and how often its suggestion then removes the finding."""

    def counts(draw, rows=500, noise="poisson"):
        return lambda r: (with_response(r, rows, draw), {"formula": FORMULA, "noise": noise})

    def twice(shift):
        return counts(lambda r, eta: r.negative_binomial(np.exp(eta + shift), 0.5))

    def curved_series(random):
        data = series(random, 200, 0.0)
        return data | {"y": data["y"] + 8 * (data["t"] / 200 - 0.5) ** 2}, {"formula": f"{FORMULA} + day"}

    def inflated(random, eta):
        return random.poisson(np.exp(eta + 1)) * (random.uniform(size=len(eta)) > 0.15)

    def curved_odds(random):
        data = make(random, 1000)
        chances = special.expit(linear(data) + 0.5 * data["w"] ** 2 - 1)
        return data | {"y": random.binomial(1, chances)}, {"formula": FORMULA, "noise": "binomial"}

    faults = {
        "Poisson on counts of twice the variance": ("dispersion", twice(0)),
        "the same with a mean near 0.3": ("dispersion", twice(-2)),
        "Poisson with 15% more zeros": ("zeros", counts(inflated)),
        "negative binomial with 15% more zeros": ("zeros", counts(inflated, 1000, "negative_binomial")),
        "curved log odds": ("linearity", curved_odds),
        "Gaussian on gamma costs": ("support", counts(FAMILIES["gamma"][0], noise="gaussian")),
        "a calibration line": ("constant_scale", lambda r: (calibration_line(r), {"formula": "y ~ x"})),
        "AR(1) along a date": ("independence", lambda r: (series(r, 100), {"formula": f"{FORMULA} + day"})),
        "repeated measures": ("independence", lambda r: (grouped(r, 150), {"formula": FORMULA})),
        "a missed curve along time": ("linearity", curved_series),
    }

    def row(name, finding, case):
        found, first, removed = [], [], []
        for random in seeds(200):
            data, options = case(random)
            check = nf.fit(data=data, **options).check()
            found.append(check[finding].verdict == "fail")
            if found[-1]:
                first.append(str(check).split("fails on ")[1].startswith(finding))
                after = nf.fit(data=data, **(options | check[finding].options)).check()
                removed.append(finding not in after or after[finding].verdict != "fail")
        return [name, finding, *(f"{np.mean(each):.1%}" for each in (found, first, removed)), str(len(found))]

    header = ["fault", "finding", "fails", "named first", "gone after the advice", "runs"]
    table(header, (row(name, *fault) for name, fault in faults.items()))


if __name__ == "__main__":
    studies = {
        study.__name__: study for study in (false_alarms, settings, families, dependent, power, advice)
    }
    for study in [studies[sys.argv[1]]] if sys.argv[1:] else studies.values():
        study(*sys.argv[2:])
