"""Correct digits of the worst coefficient on NIST's linear regression sets, beside other libraries.

    python benchmarks/accuracy.py [FOLDER]

The folder holds the sets as CSV files and their certified values; by default it is ../shared/reference/nist.
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import noisefit as nf


def digits(found, certified):
    wanted = np.array(certified, dtype=float)
    errors = np.abs(np.asarray(found) - wanted) / np.where(wanted == 0, 1, np.abs(wanted))
    return f"{max(-np.log10(max(errors.max(), 1e-15)), 0):.1f}"


def main(folder=Path(__file__).parents[2] / "shared" / "reference" / "nist"):
    print("| set | noisefit | its standard errors | statsmodels | scikit-learn |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, known in json.loads(Path(folder, "certified.json").read_text()).items():
        data = pl.read_csv(Path(folder, f"{name}.csv"), infer_schema=False).cast(pl.Float64)
        y, intercept = data["y"].to_numpy(), known["intercept"]
        if "degree" in known:
            X = data["x"].to_numpy()[:, None] ** np.arange(1.0, known["degree"] + 1)
        else:
            X = data[known["columns"]].to_numpy()
        fit, other = (
            nf.fit_arrays(X, y, intercept=intercept),
            LinearRegression(fit_intercept=intercept).fit(X, y),
        )
        peers = (
            sm.OLS(y, sm.add_constant(X) if intercept else X).fit().params,
            [*[other.intercept_] * intercept, *other.coef_],
        )
        cells = [
            digits(fit.coef, known["coef"]),
            digits(fit.se, known["se"]),
            *(digits(p, known["coef"]) for p in peers),
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
