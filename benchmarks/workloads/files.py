"""A fit straight from a large CSV file."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import Race, Workload

import noisefit as nf


def large_csv():
    import polars_ols as ols

    random = np.random.default_rng(0)
    names = [f"x{column}" for column in range(10)]
    X = random.normal(size=(5_000_000, len(names)))
    y = 1 + X @ random.normal(size=len(names)) + random.normal(size=len(X))
    folder = tempfile.TemporaryDirectory()  # removed with the last of the functions that refer to it

    def path():
        return Path(folder.name, "data.csv")

    pl.DataFrame(X, schema=names).with_columns(y=y).write_csv(path(), float_precision=6)

    def ours():
        return np.asarray(nf.fit(f"y ~ {' + '.join(names)}", path()).coef)

    def peer():
        solve = ols.compute_least_squares(
            "y",
            *names,
            add_intercept=True,
            mode="coefficients",
            ols_kwargs=ols.OLSKwargs(solve_method="chol"),
        )
        *slopes, intercept = pl.read_csv(path()).select(solve).to_series().struct.unnest().row(0)
        return [intercept, *slopes]

    return Race(ours, {"polars and polars-ols": peer})


WORKLOADS = [Workload("520 MB CSV, 5M x 10, Gaussian", 1.6, large_csv)]
