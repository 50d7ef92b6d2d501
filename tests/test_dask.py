"""A real cluster of two worker processes folds the same rows as one process."""

import os
import signal
import sys
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from columns import values_of
from distributed import Client, LocalCluster

from noisefit.errors import DataError, NoisefitError
from noisefit.numerics.threads import add
from noisefit.sources import delimited, open_source, read
from noisefit.sources.base import Role
from noisefit.sources.cluster import on_cluster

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


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(NoisefitError, match=r'pip install "\.\[dask\]"'), on_cluster(read("a.csv"), ""):
        pass


def test_a_worker_may_die_in_a_fold(client, frame, tmp_path):
    rows = open_source(partitioned(frame)).select({"y": Role.NUMBER})
    rows.expect_passes()
    expected = rows.fold(lambda chunk: chunk.columns["y"].sum(), add, 100)
    died = tmp_path / "died"

    def fatal(chunk):
        if chunk.start == 900 and not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk.columns["y"].sum()

    assert rows.fold(fatal, add, 100) == expected
    assert died.exists()
