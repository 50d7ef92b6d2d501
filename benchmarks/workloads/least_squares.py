"""Gaussian fits of arrays and tables, their robust errors and intervals, and the whole command."""

import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from harness import Race, Workload

import noisefit as nf

MILLION = 1_000_000


def simulate(rows, columns):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    return X, 1 + X @ random.normal(size=columns) + random.normal(size=rows)


def table(rows, columns):
    """A pandas frame, its predictors' names, and the formula."""
    X, y = simulate(rows, columns)
    names = [f"x{column}" for column in range(columns)]
    return pd.DataFrame(X, columns=names).assign(y=y), names, f"y ~ {' + '.join(names)}"


def coefficients(fit):
    return np.asarray(fit.coef)


def estimates(fit):
    return np.asarray(fit.coef), np.asarray(fit.se)


def arrays(rows, columns, convert=np.asarray, weighted=False):
    from sklearn.linear_model import Ridge

    X, y = simulate(rows, columns)
    X = convert(X)
    weights = np.random.default_rng(1).uniform(0.5, 2, rows) if weighted else None

    def ridge():
        model = Ridge(alpha=0, solver="cholesky").fit(X, y, weights)
        return np.r_[model.intercept_, model.coef_]

    def agree(ours, theirs):  # the peer works in the precision of X
        return np.allclose(ours, theirs, rtol=0, atol=np.finfo(X.dtype).eps ** 0.5)

    return Race(lambda: coefficients(nf.fit_arrays(X, y, weights=weights)), {"scikit-learn": ridge}, agree)


def ill_conditioned():
    X, y = simulate(MILLION, 10)
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(10, 10)))[0]
    X = X * np.logspace(0, -7, 10) @ rotation
    with_ones = np.c_[np.ones(MILLION), X]
    return Race(
        lambda: coefficients(nf.fit_arrays(X, y)),
        {"numpy.linalg.lstsq": lambda: np.linalg.lstsq(with_ones, y)[0]},
    )


def formula(library):
    import polars_ols as ols

    frame, names, text = table(MILLION, 10)
    polars_frame = pl.from_pandas(frame)
    data = frame if library == "pandas" else polars_frame

    def peer():
        options = ols.OLSKwargs(solve_method="chol")
        solve = ols.compute_least_squares(
            "y", *names, add_intercept=True, mode="coefficients", ols_kwargs=options
        )
        *slopes, intercept = polars_frame.select(solve).to_series().struct.unnest().row(0)
        return [intercept, *slopes]

    return Race(lambda: coefficients(nf.fit(text, data)), {"polars-ols": peer})


def factor():
    import pyfixest
    from glum import GeneralizedLinearRegressor

    frame, names, text = table(MILLION, 10)
    codes = np.random.default_rng(1).integers(50, size=MILLION)
    frame["g"] = np.array([f"level {code:02}" for code in range(50)])[codes]
    frame["y"] += np.sin(codes)

    def slopes(found):
        return [found[name] for name in names]

    def glum():
        model = GeneralizedLinearRegressor(formula=f"{text} + C(g)", alpha=0, drop_first=True).fit(frame)
        return slopes(dict(zip(model.feature_names_, model.coef_, strict=True)))

    return Race(
        lambda: slopes(nf.fit(f"{text} + g", frame).coef),
        {"glum": glum, "pyfixest": lambda: slopes(pyfixest.feols(f"{text} | g", frame, vcov="iid").coef())},
    )


def robust(cov, for_pyfixest, for_statsmodels):
    import pyfixest
    import statsmodels.formula.api as smf

    frame, _, text = table(MILLION, 10)
    frame["firm"] = np.random.default_rng(1).integers(1000, size=MILLION)

    def with_pyfixest():
        fit = pyfixest.feols(text, frame, vcov=for_pyfixest)
        return fit.coef(), fit.se()

    def with_statsmodels():
        options = {"groups": frame["firm"]} if for_statsmodels == "cluster" else None
        fit = smf.ols(text, frame).fit(cov_type=for_statsmodels, cov_kwds=options)
        return fit.params, fit.bse

    peers = {"pyfixest": with_pyfixest, "statsmodels": with_statsmodels}
    return Race(lambda: estimates(nf.fit(text, frame, cov=cov)), peers)


def small_formula():
    import statsmodels.formula.api as smf

    frame, _, text = table(100, 3)

    def peer():
        fit = smf.ols(text, frame).fit()
        return fit.params, fit.bse

    return Race(lambda: estimates(nf.fit(text, frame)), {"statsmodels": peer})


def small_arrays():
    import statsmodels.api as sm

    X, y = simulate(100, 3)
    with_ones = sm.add_constant(X)

    def peer():
        fit = sm.OLS(y, with_ones).fit()
        return fit.params, fit.bse

    return Race(lambda: estimates(nf.fit_arrays(X, y)), {"statsmodels": peer})


def prediction_intervals():
    import statsmodels.formula.api as smf

    frame, _, text = table(MILLION, 10)
    ours, theirs = nf.fit(text, frame), smf.ols(text, frame).fit()
    return Race(
        lambda: ours.predict_interval(frame),
        {"statsmodels": lambda: theirs.get_prediction(frame).conf_int(obs=True)},
        lambda found, expected: np.allclose(found[["lower", "upper"]], expected),
    )


def command():
    frame, _, text = table(50, 3)
    folder = tempfile.TemporaryDirectory()  # removed with the last of the functions that refer to it
    frame.to_csv(Path(folder.name, "data.csv"), index=False)
    script = (
        "import pandas, statsmodels.formula.api as smf;"
        f"print(smf.ols({text!r}, pandas.read_csv('data.csv')).fit().summary())"
    )

    def slopes_printed(*arguments):
        printed = subprocess.check_output([sys.executable, *arguments], cwd=folder.name, text=True)
        return [float(number) for number in re.findall(r"^\s*x\d\s+(-?[\d.]+)", printed, re.MULTILINE)[:3]]

    return Race(
        partial(slopes_printed, "-m", "noisefit", "fit", "data.csv", text),
        {"pandas and statsmodels": partial(slopes_printed, "-c", script)},
        lambda ours, theirs: len(ours) == 3 and np.allclose(ours, theirs, rtol=0, atol=1e-3),
    )


WORKLOADS = [
    Workload("Gaussian, arrays, 1M x 10", 6, partial(arrays, MILLION, 10)),
    Workload("Gaussian, arrays in column order, 1M x 10", 6, partial(arrays, MILLION, 10, np.asfortranarray)),
    Workload("Gaussian, float32 arrays, 1M x 10", 6, partial(arrays, MILLION, 10, np.float32)),
    Workload("Gaussian, weighted arrays, 1M x 10", 6, partial(arrays, MILLION, 10, weighted=True)),
    Workload("Gaussian, arrays, 1M x 50", 3.5, partial(arrays, MILLION, 50)),
    Workload("Gaussian, arrays, 100k x 500", 1.4, partial(arrays, 100_000, 500)),
    Workload("Gaussian, condition number 1e7, 1M x 10", 3, ill_conditioned),
    Workload("formula, pandas, 1M x 10", 8, partial(formula, "pandas")),
    Workload("formula, polars, 1M x 10", 8, partial(formula, "polars")),
    Workload("formula with a 50-level text factor, 1M x 10", 5, factor),
    Workload("clustered errors, 1M x 10", 8, partial(robust, "cluster(firm)", {"CRV1": "firm"}, "cluster")),
    Workload("HC3 errors, 1M x 10", 8, partial(robust, "HC3", "HC3", "HC3")),
    Workload("formula, 100 x 3", 8, small_formula),
    Workload("arrays, 100 x 3", 0.5, small_arrays),
    Workload("prediction intervals, 1M x 10", 5, prediction_intervals),
    Workload("whole command on a 50-row CSV", 2, command),
]
