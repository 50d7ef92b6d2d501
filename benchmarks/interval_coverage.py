"""How often 95% intervals cover, for each noise under its own model at 200 rows and three coefficients.

    python benchmarks/interval_coverage.py [FITS]

A prediction interval's coverage is computed from the true distribution function at 50 new rows per fit.
"""

import sys

import numpy as np

import noisefit as nf

TRUTHS = {
    "gaussian": nf.Gaussian(),
    "laplace": nf.Laplace(),
    "quantile(0.9)": nf.Quantile(0.9),
    "logistic": nf.Logistic(),
    "huber": nf.Huber(),
    "student_t": nf.StudentT(df=4),
    "skew_normal": nf.SkewNormal(alpha=5),
    "skew_t": nf.SkewT(alpha=5, df=4),
}
WEAK = {"skew_normal": nf.SkewNormal(alpha=0.5)}
COEF, SCALE, ROWS = np.array([1.0, 2.0, -1.0]), 100.0, 200


def one_fit(noise, truth, random):
    X, new = random.normal(size=(ROWS, 2)), random.normal(size=(50, 2))
    fit = nf.fit_arrays(X, COEF[0] + X @ COEF[1:] + SCALE * truth.draw(random, ROWS), noise=noise)
    table = {term: (lower, upper) for term, *_, lower, upper in fit.table(include_noise=True).rows()}
    wanted = {**dict(zip(fit.coef, COEF, strict=True)), "alpha": truth.shape.get("alpha")}
    covered = [
        table[name][0] <= value <= table[name][1] if name in table else np.nan
        for name, value in wanted.items()
    ]
    if truth.working:
        return np.nan, *covered
    bounds = fit.predict_interval(new)
    lower, upper = (
        truth.cdf((bounds[end].to_numpy() - COEF[0] - new @ COEF[1:]) / SCALE) for end in ("lower", "upper")
    )
    return np.mean(upper - lower), *covered


def main(fits=1000):
    print("| true noise | new response | intercept | slopes | slant |\n| --- | ---: | ---: | ---: | ---: |")
    for noise, truth in [*TRUTHS.items(), *WEAK.items()]:
        random = np.random.default_rng(0)
        new, intercept, first, second, slant = np.mean(
            [one_fit(noise, truth, random) for _ in range(fits)], axis=0
        )
        cells = (
            "" if np.isnan(share) else f"{share:.1%}"
            for share in (new, intercept, (first + second) / 2, slant)
        )
        print(f"| {truth} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
