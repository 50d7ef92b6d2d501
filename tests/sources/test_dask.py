"""A real cluster of two worker processes folds the same rows as one process."""

import json
import os
import signal
import sys
from itertools import pairwise

import cloudpickle
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from columns import values_of
from distributed import Client, LocalCluster

import noisefit as nf
from noisefit.cli import main
from noisefit.errors import DataError, NoisefitError
from noisefit.numerics.threads import add
from noisefit.sources import open_source, read
from noisefit.sources.base import Role
from noisefit.sources.dask import on_cluster
from noisefit.sources.files.text import delimited

CUTS = [0, 0, 300, 301, 301, 900, 1200]


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="module")
def frame():
    """Sorted by the response, with a level that only the last block has."""
    random = np.random.default_rng(0)
    size = CUTS[-1]
    x, g = random.normal(size=size), random.choice(["b", "c"], size)
    table = pd.DataFrame({"y": 1 + 2 * x + (g == "c") + random.standard_t(4, size), "x": x, "g": g})
    table = table.sort_values("y", ignore_index=True)
    table.loc[size - 200 :: 5, "g"] = "a"
    table.loc[::97, "x"] = np.nan
    return table.assign(
        firm=np.arange(size) % 40, kind=np.where(table.y + random.normal(size=size) > 1, "hi", "lo")
    )


def blocks_of(frame):
    return [frame[begin:end] for begin, end in pairwise(CUTS)]


def partitioned(frame):
    return dd.from_map(lambda at: blocks_of(frame)[at], range(len(CUTS) - 1), meta=frame[:0])


def test_rows_keep_their_places(client, frame):
    spread = partitioned(frame).astype({"g": "category"})
    assert values_of(spread) == values_of(frame)
    rows = open_source(spread).select({"y": Role.NUMBER})
    seen = rows.fold(lambda chunk: [(chunk.start, chunk.columns["y"][0], os.getpid())], list.__add__, 100)
    starts, values, processes = zip(*seen, strict=True)
    assert list(starts) == sorted(starts)
    assert list(values) == frame.y[list(starts)].tolist()
    assert os.getpid() not in processes
    assert values_of(spread[spread.y > 1e9]) == {name: [] for name in frame}


def test_files_on_a_scheduler(client, frame, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_PART_BYTES", 9000)
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    frame.to_parquet(tmp_path / "b.parquet")
    with on_cluster(read(str(tmp_path / "*")), client.scheduler.address) as data:
        assert values_of(data) == values_of(pd.concat([frame, frame]))
        with (tmp_path / "a.csv").open("a") as file:
            file.write("1;2\n")
        with pytest.raises(DataError, match=r"row 1201 .* 2 cells"):
            open_source(data).select({"y": Role.NUMBER}).fold(lambda chunk: chunk.size, add, 100)


@pytest.mark.parametrize(
    "options",
    [
        {"noise": noise}
        for noise in ("laplace", "quantile(0.9)", "student_t", "logistic", "huber", "skew_normal", "skew_t")
    ]
    + [{}, {"cov": "cluster(firm)"}, {"cov": "hac(2)"}, {"scale": "~ g", "censor": (-1, None)}],
    ids=str,
)
def test_every_source_gives_the_same_fit(client, frame, tmp_path, options):
    formula = "y ~ scale(x) + g"
    expected = nf.fit(formula, frame, **options)
    for number, block in enumerate(blocks_of(frame)):
        block.to_csv(tmp_path / f"{number}.csv", index=False)
    for data in partitioned(frame), iter(blocks_of(frame)), tmp_path / "*.csv":
        fit = nf.fit(formula, data, **options)
        assert (fit.nobs, fit.n_dropped) == (expected.nobs, expected.n_dropped)
        assert fit.loglik == pytest.approx(expected.loglik, rel=1e-11)
        assert dict(fit.coef) == pytest.approx(dict(expected.coef), rel=1e-7)
        assert dict(fit.se) == pytest.approx(dict(expected.se), rel=1e-6)


def test_predictions_checks_and_comparisons_on_a_cluster(client, frame):
    expected, got = (
        nf.compare("y ~ x + g", data, noises=["gaussian", "student_t"])
        for data in (frame, partitioned(frame))
    )
    assert [fit.bic for fit in got.fits] == pytest.approx([fit.bic for fit in expected.fits])
    assert str(got.best.check()) == str(expected.best.check())
    np.testing.assert_allclose(got.best.predict(partitioned(frame)), expected.best.predict(frame))


def test_the_command_takes_a_scheduler(client, frame, tmp_path, capsys):
    frame.to_parquet(path := tmp_path / "rows.parquet")
    assert main(["fit", str(path), "y ~ x + g", "--json", "--scheduler", client.scheduler.address]) == 0
    assert json.loads(capsys.readouterr().out)["coef"] == pytest.approx(dict(nf.fit("y ~ x + g", frame).coef))


class Fatal(nf.Logistic):
    """Kills the first worker that uses it."""

    def derivatives(self, z, free=()):
        if os.getpid() != self.home and not self.died.exists():
            self.died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().derivatives(z, free)


def test_a_worker_may_die_in_a_fit(client, frame, tmp_path):
    rows, noise = pd.concat([frame] * 5, ignore_index=True), Fatal()
    vars(noise).update(home=os.getpid(), died=tmp_path / "died")
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    fit = nf.fit("y ~ x + g", dd.from_pandas(rows, npartitions=4), noise=noise)
    assert noise.died.exists()
    assert dict(fit.coef) == pytest.approx(dict(nf.fit("y ~ x + g", rows, noise="logistic").coef), rel=1e-9)


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(NoisefitError, match=r'pip install "\.\[dask\]"'), on_cluster(read("a.csv"), ""):
        pass


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("kind ~ x", {"noise": "binomial", "cov": "cluster(firm)"}),
        ("firm ~ x + g", {"noise": "negative_binomial"}),
        ("exp(y / 9) ~ x + g", {"noise": "weibull", "event": "firm > 9"}),
        ("I(y + 30) ~ x", {"scale": "power"}),
        ("y ~ x", {"correlation": "ar(2)"}),
        ("y ~ x + (x | firm)", {}),
        ("y ~ x | firm + g", {"cov": "cluster(firm)"}),
    ],
)
def test_families_and_dependent_noise_on_the_workers(client, frame, formula, options):
    if "correlation" in options:
        frame = frame.assign(y=np.random.default_rng(0).permutation(frame.y))
    spread, alone = (nf.fit(formula, data, **options) for data in (partitioned(frame), frame))
    assert spread.loglik == pytest.approx(alone.loglik, rel=1e-9)
    np.testing.assert_allclose(spread.se, alone.se, rtol=1e-4)
