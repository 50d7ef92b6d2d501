"""Every other feature and interface at 100, 10,000 and 1M rows, on correlated columns far from zero."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from harness import Race, Workload
from scipy import stats

import noisefit as nf

NAMES = [f"x{column}" for column in range(10)]
FORMULA = f"y ~ {' + '.join(NAMES)}"
SIZES = {"100": 100, "10k": 10_000, "1M": 1_000_000}
FOLDER = tempfile.TemporaryDirectory()


def table(rows):
    random = np.random.default_rng(7)
    X = random.normal(size=(rows, 10)) + 2 * random.normal(size=(rows, 1))
    X = X * np.logspace(-1, 2, 10) + np.linspace(0, 2000, 10)
    y = 5 + X @ (random.normal(size=10) / np.logspace(-1, 2, 10)) + random.standard_t(6, rows)
    others = {"w": random.uniform(0.5, 2, rows), "g": np.array(list("abcd"))[random.integers(4, size=rows)]}
    return pd.DataFrame(X, columns=NAMES).assign(y=y, **others)


def close(ours, theirs):
    return np.allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def slopes(fit):
    return [fit.coef[name] for name in NAMES]


def polars_ols(frame, weights=None, gaps="ignore"):
    import polars_ols as ols

    options = ols.OLSKwargs(solve_method="chol", null_policy=gaps)
    solve = ols.compute_least_squares(
        "y", *NAMES, sample_weights=weights, add_intercept=True, mode="coefficients", ols_kwargs=options
    )
    return frame.select(solve).to_series().struct.unnest().row(0)[:-1]


def formula(rows, library=pd.DataFrame, weights=None, gaps=False):
    frame = table(rows)
    if gaps:
        frame[NAMES] = frame[NAMES].mask(np.random.default_rng(0).random((rows, 10)) < 0.005)
    theirs = pl.from_pandas(frame)
    ours = theirs if library is pl.DataFrame else frame
    peer = partial(polars_ols, theirs, weights, "drop" if gaps else "ignore")
    return Race(lambda: slopes(nf.fit(FORMULA, ours, weights=weights)), {"polars-ols": peer}, close)


def file(rows, kind):
    path = Path(FOLDER.name, f"data.{kind}")
    getattr(pl.from_pandas(table(rows)), f"write_{kind}")(path)
    read = partial(getattr(pl, f"read_{kind}"), path, columns=[*NAMES, "y"])
    return Race(lambda: slopes(nf.fit(FORMULA, path)), {"polars-ols": lambda: polars_ols(read())}, close)


def estimator(rows):
    from sklearn.linear_model import LinearRegression, Ridge

    from noisefit.sklearn import NoiseRegressor

    frame = table(rows)
    X, y = np.asfortranarray(frame[NAMES]), frame["y"].to_numpy()
    peers = {"Ridge": partial(Ridge, alpha=0, solver="cholesky"), "LinearRegression": LinearRegression}
    peers = {name: lambda make=make: make().fit(X, y).coef_ for name, make in peers.items()}
    return Race(lambda: NoiseRegressor().fit(X, y).coef_, peers, close)


def interactions(rows):
    import statsmodels.formula.api as smf
    from glum import GeneralizedLinearRegressor

    frame, text = table(rows), "y ~ C(g) * (x0 + x1) + x0:x1 + x2 + x3 + np.log(w)"

    def glum():
        model = GeneralizedLinearRegressor(formula=text, alpha=0, drop_first=True)
        model.fit(frame, context={"np": np})
        return model.coef_[list(model.feature_names_).index("x2")]

    peers = {"statsmodels": lambda: smf.ols(text, frame).fit().params["x2"], "glum": glum}
    return Race(lambda: nf.fit(text, frame).coef["x2"], peers, close)


def huber(rows):
    import statsmodels.api as sm

    frame = table(rows)
    X, y = frame[NAMES].to_numpy(), frame["y"].to_numpy()
    with_ones = sm.add_constant(X)
    errors = np.asarray(nf.fit_arrays(X, y).se)
    return Race(
        lambda: np.asarray(nf.fit_arrays(X, y, noise="huber").coef),
        {"statsmodels RLM": lambda: sm.RLM(y, with_ones).fit().params},
        lambda ours, theirs: (np.abs(ours - theirs) < errors).all(),  # their scale is another estimate
    )


def censored(rows):
    """There is no peer, so this stands beside the same likelihood in SciPy, with its gradient."""
    from scipy import optimize, special

    frame = table(rows)
    X, y, bound = frame[NAMES].to_numpy(), frame["y"].to_numpy(), frame["y"].quantile(0.3)

    def by_hand():
        Q, low, seen = np.linalg.qr(np.c_[np.ones(rows), X])[0] * rows**0.5, y <= bound, np.maximum(y, bound)

        def loss(theta):
            z = (seen - Q @ theta[:-1]) / np.exp(theta[-1])
            terms, pulls = -0.5 * z * z - 0.5 * np.log(2 * np.pi), -z
            tails = special.log_ndtr(z[low])
            pulls[low] = np.exp(terms[low] - tails)
            terms -= theta[-1]
            terms[low] = tails
            return -terms.mean(), np.r_[pulls @ Q / np.exp(theta[-1]), pulls @ z + (~low).sum()] / rows

        start = np.r_[seen @ Q / rows, np.log(seen.std())]
        return -rows * optimize.minimize(loss, start, jac=True, method="L-BFGS-B").fun

    return Race(lambda: nf.fit_arrays(X, y, censor=(bound, None)).loglik, {"SciPy, by hand": by_hand}, close)


def method(rows, name):
    import statsmodels.formula.api as smf

    frame = table(rows)
    ours, theirs = nf.fit(FORMULA, frame), smf.ols(FORMULA, frame).fit()
    probs = [0.1, 0.5, 0.9]

    def law():
        return stats.norm(theirs.predict(frame).to_numpy(), ours.scale)

    def influence():
        found = theirs.get_influence()
        inner, df = found.resid_studentized_internal, theirs.df_resid
        columns = {"leverage": found.hat_matrix_diag, "cooks_distance": found.cooks_distance[0]}
        columns["studentized"] = inner * np.sqrt((df - 1) / (df - inner**2))  # its own refits for every row
        return pd.DataFrame({"fitted": theirs.fittedvalues, "residual": theirs.resid, **columns})[
            "cooks_distance"
        ]

    calls = {
        "predict": (lambda: ours.predict(frame), lambda: theirs.predict(frame)),
        "predict_interval": (
            lambda: ours.predict_interval(frame)["upper"],
            lambda: theirs.get_prediction(frame).conf_int(obs=True)[:, 1],
        ),
        "predict_quantiles": (
            lambda: ours.predict_quantiles(frame, probs).T,
            lambda: law().ppf(np.c_[probs]),
        ),
        "log_density": (lambda: ours.log_density(frame), lambda: law().logpdf(frame["y"])),
        "simulate": (
            lambda: ours.simulate(frame, 0),
            lambda: law().rvs(random_state=np.random.default_rng(0)),
        ),
        "influence": (lambda: ours.influence()["cooks_distance"], influence),
        "test": (lambda: ours.test("x0 = x1", "x2").p_value, lambda: theirs.f_test("x0 = x1, x2").pvalue),
    }
    return Race(calls[name][0], {"statsmodels": calls[name][1]}, close)


def predict_arrays(rows):
    from sklearn.linear_model import LinearRegression

    frame = table(rows)
    X, y = np.ascontiguousarray(frame[NAMES]), frame["y"].to_numpy()
    ours, theirs = nf.fit_arrays(X, y), LinearRegression().fit(X, y)
    return Race(partial(ours.predict, X), {"scikit-learn": partial(theirs.predict, X)}, close)


def command(rows, job):
    frame = table(rows)
    pl.from_pandas(frame).write_csv(Path(FOLDER.name, "data.csv"))
    fit = nf.fit(FORMULA, frame)
    fit.save(Path(FOLDER.name, "model.json"))
    script = "import pandas, statsmodels.formula.api as smf; data = pandas.read_csv('data.csv');"
    if job == "fit":
        ours = ["fit", "data.csv", FORMULA]
        theirs = f"{script} print(smf.ols({FORMULA!r}, data).fit().summary())"
    else:
        ours = ["predict", "model.json", "data.csv"]
        theirs = f"{script} found = smf.ols({FORMULA!r}, data[:100]).fit().get_prediction(data);"
        theirs += "print(data.join(found.summary_frame().iloc[:, [0, 4, 5]]).to_csv())"

    def lines(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=FOLDER.name).strip().count(b"\n")

    return Race(
        partial(lines, "-m", "noisefit", *ours),
        {"pandas and statsmodels": partial(lines, "-c", theirs)},
        lambda ours, theirs: ours == theirs if job == "predict" else min(ours, theirs) > len(NAMES),
    )


METHODS = ["predict", "predict_interval", "predict_quantiles", "log_density", "simulate", "influence", "test"]
FEATURES = {
    "pandas": formula,
    "polars": partial(formula, library=pl.DataFrame),
    "weights": partial(formula, weights="w"),
    "missing values, pandas": partial(formula, gaps=True),
    "missing values, polars": partial(formula, library=pl.DataFrame, gaps=True),
    "CSV": partial(file, kind="csv"),
    "Parquet": partial(file, kind="parquet"),
    "NoiseRegressor, column order": estimator,
    "interactions": interactions,
    "Huber": huber,
    "censored": censored,
    **{name: partial(method, name=name) for name in METHODS},
    "predict, arrays": predict_arrays,
    "command, fit and check": partial(command, job="fit"),
    "command, predict": partial(command, job="predict"),
}
WORKLOADS = [
    Workload(f"{feature}, {size} rows", 2, partial(prepare, rows))
    for feature, prepare in FEATURES.items()
    for size, rows in SIZES.items()
]
