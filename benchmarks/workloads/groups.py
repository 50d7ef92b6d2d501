"""Many small least-squares fits, on unsorted rows. Ours include errors, p-values and intervals."""

from functools import partial

import numpy as np
import polars as pl
from harness import Race, Workload

import noisefit as nf


def many_groups(text):
    import polars_statistics

    random, names = np.random.default_rng(0), ["a", "b", "c"]
    group = random.permutation(np.arange(10_000).repeat(100))
    X = random.normal(size=(len(group), 3))
    y = 1 + (X * random.normal(size=(10_000, 3))[group]).sum(axis=1) + random.normal(size=len(group))
    data = pl.DataFrame(X, schema=names).with_columns(y=y, group=group)
    if text:
        data = data.with_columns(group="store " + pl.col("group").cast(pl.String))

    def ours():
        return nf.fit_groups("y ~ a + b + c", data, by="group").table()["estimate"].to_numpy().reshape(-1, 4)

    def peer():
        fits = data.group_by("group").agg(fit=polars_statistics.ols("y", *names)).sort("group").unnest("fit")
        return np.column_stack([fits["intercept"], fits["coefficients"].list.to_array(3).to_numpy()])

    return Race(ours, {"polars-statistics": peer})


WORKLOADS = [
    Workload("10,000 groups of 100 x 3", 10, partial(many_groups, False)),
    Workload("10,000 groups of 100 x 3, text labels", 10, partial(many_groups, True)),
]
