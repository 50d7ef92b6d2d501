"""Student-t fits against an independent multi-start search, on data with rare levels and outliers.

Usage: student_t_maxima.py [first seed] [seeds]
"""

import sys

import numpy as np
from scipy import optimize, sparse, stats
from scipy.sparse.linalg import spsolve

import noisefit as nf


def make(seed):
    rng = np.random.default_rng(seed)
    rows = int(20 * 2500 ** rng.random() ** 1.5)
    levels = int(rng.integers(1, min(max(rows // 8, 2), 300) + 1))
    shares = 1 / np.arange(1, levels + 1)
    g = np.unique(rng.choice(levels, rows, p=shares / shares.sum()), return_inverse=True)[1]
    x = rng.normal(size=(rows, int(rng.integers(1, 5 if rows >= 30 else 3))))
    clean = x @ rng.normal(size=x.shape[1]) + rng.normal(size=g.max() + 1)[g] * rng.integers(2)
    y, wild = clean + rng.normal(size=rows), rng.random(rows) < rng.choice([0.05, 0.1, 0.2])
    y[wild] = [y[wild] + 100, -999.0, y[wild] + rng.normal(0, 30, wild.sum())][rng.integers(3)]
    return {"y": y, "g": g, **{f"x{k}": column for k, column in enumerate(x.T)}}, x, clean


def expectation_maximisation(X, y, fitted, scale, df):
    """Return the log-likelihood and the parameters at the end, or None if the scale collapses."""
    before = -np.inf
    for step in range(3000):
        weights = (df + 1) / (df + ((y - fitted) / scale) ** 2)
        weighted = X.T * weights
        fitted = X @ (
            spsolve((weighted @ X).tocsc(), weighted @ y)
            if sparse.issparse(X)
            else np.linalg.solve(weighted @ X, weighted @ y)
        )
        scale = np.sqrt(weights @ (y - fitted) ** 2 / weights.sum())
        if scale < 1e-3:
            return None
        if step % 4 == 0:
            found = optimize.minimize_scalar(
                lambda log_df, z=(y - fitted) / scale: -log_t(z, np.exp(log_df)).sum(),
                bounds=(np.log(df) - 0.5, min(np.log(df) + 1, 14)),
                options={"xatol": 1e-4},
            )
            df, value = np.exp(found.x), -found.fun - len(y) * np.log(scale)
            if value - before < 1e-6:
                return value, fitted, scale, df
            before = value
    return None


def log_t(z, df):
    return stats.t._logpdf(z, df)


def search(data, x, clean, seed):
    """Return the best regular maximum from the truth, the mean and random rows of each level."""
    rng, y, g = np.random.default_rng(seed), data["y"], data["g"]
    X = sparse.hstack([sparse.csr_array((np.ones(len(g)), (np.arange(len(g)), g))), x]).tocsr()
    X = X.toarray() if len(y) < 600 else X
    ends = [expectation_maximisation(X, y, clean, 1.0, df) for df in (1.0, 4.0)]
    ends.append(expectation_maximisation(X, y, np.full(len(y), y.mean()), y.std(), 30.0))
    for _ in range(6 if len(y) < 600 else 1):
        if not any(ends):
            break
        _, fitted, scale, df = max(filter(None, ends), key=lambda end: end[0])
        residuals, moved = y - fitted, fitted.copy()
        for level in range(g.max() + 1):
            own = residuals[g == level]
            trials = rng.permutation(own)[:20]
            values = log_t((own - trials[:, None]) / scale, df).sum(axis=1) + rng.gumbel(size=len(trials)) / 2
            moved[g == level] += trials[values.argmax()]
        ends.append(expectation_maximisation(X, y, moved, scale, df))
    return max((end[0] for end in ends if end), default=None)


def main(first=0, count=200):
    short, turned, refused = [], [], []
    for seed in range(first, first + count):
        data, x, clean = make(seed)
        formula = " + ".join(["y ~ 0 + C(g)" if seed % 2 else "y ~ C(g)", *list(data)[2:]])
        best = search(data, x, clean, seed)
        try:
            fits = [
                nf.fit(formula, {k: v[::way] for k, v in data.items()}, noise="student_t") for way in (1, -1)
            ]
        except nf.FitError:
            refused.append(seed)
            if best is not None:
                short.append((seed, len(x), "refused"))
            continue
        if best is not None and fits[0].loglik < best - 0.01:
            short.append((seed, len(x), round(best - fits[0].loglik, 3)))
        if not np.allclose(*(np.asarray(fit.coef) for fit in fits), atol=1e-3):
            turned.append((seed, len(x), round(fits[0].loglik - fits[1].loglik, 3)))
    print(
        f"{count} data sets, {len(refused)} refused\nbelow the search: {short}\nchanged by reversal: {turned}"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
