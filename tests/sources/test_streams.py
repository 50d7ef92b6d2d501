"""Iterables and lazy queries give the rows of the whole table, pass after pass."""

import io
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from columns import values_of

import noisefit as nf
from noisefit.errors import DataError
from noisefit.numerics.threads import add
from noisefit.sources import iterables, open_source, progress
from noisefit.sources.base import Role

BLOCKS = [
    pd.DataFrame({"x": [], "g": [], "day": []}),
    {"x": [1, 2], "g": [None, None], "day": np.array([1, 2], "datetime64[D]")},
    pl.DataFrame({"g": ["b", "a"], "x": ["3.5", "NA"], "day": [None, None], "unused": [[1], [2]]}),
    pa.table({"x": [5.0], "g": ["late"], "day": ["1970-01-06"]}),
]
WHOLE = {"x": [1, 2, 3.5, None, 5], "g": [None, None, "b", "a", "late"], "day": [1, 2, None, None, 5]}
NUMBER = {"x": Role.NUMBER}


class Replay:
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def total(rows):
    return rows.fold(lambda chunk: np.nansum(chunk.columns["x"]), add, 1000)


@pytest.mark.parametrize("wrap", [list, iter, lambda blocks: Replay(lambda: blocks)])
def test_blocks_of_any_library(wrap):
    source = open_source(wrap(BLOCKS))
    rows = source.select(NUMBER)
    assert rows.first().size == 2
    assert [total(rows), total(rows), rows.size] == [11.5, 11.5, 5]
    assert values_of(source) == WHOLE


def test_readers_and_lazy_queries(monkeypatch):
    monkeypatch.setattr(iterables, "BLOCK_CELLS", 8)
    frame = pl.DataFrame(WHOLE, strict=False)
    assert values_of(frame.lazy()) == values_of(frame.to_arrow().to_reader(2)) == WHOLE
    assert values_of(pd.read_csv(io.StringIO(frame.write_csv()), chunksize=2)) == WHOLE
    assert values_of(frame.lazy().head(0)) == {name: [] for name in WHOLE}
    with pytest.raises(DataError, match="LazyFrame"):
        values_of(frame.lazy().select(pl.col("g").cast(int)))


@pytest.mark.parametrize("wrap", [lambda make: make(), Replay])
def test_a_producer_may_reuse_its_buffer(wrap):
    def blocks():
        buffer = np.empty(3)
        for value in range(4):
            buffer[:] = value
            yield {"x": buffer}

    rows = open_source(wrap(blocks)).select(NUMBER)
    assert [total(rows), total(rows)] == [18, 18]


def test_threads_share_one_iterator():
    rows = open_source({"x": np.full(10, value)} for value in range(200)).select(NUMBER)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(total, [rows] * 4)) == {199_000}


def test_an_iterable_that_does_not_repeat_is_refused():
    random, spent = np.random.default_rng(0), iter([{"x": [1, 2]}, {"x": [3, 4]}, {"x": [5, 6]}])
    for make in (lambda: [{"x": random.normal(size=5)}], lambda: spent):
        with pytest.raises(DataError, match=r"changed .* iter\(data\)"):
            total(open_source(Replay(make)).select(NUMBER))


def test_a_failed_iterator_is_not_taken_for_a_short_one():
    rows = open_source({"x": [1 / value]} for value in (1, 0, 2)).select(NUMBER)
    with pytest.raises(ZeroDivisionError):
        total(rows)
    with pytest.raises(DataError, match="rows are lost"):
        total(rows)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([], "no tables"),
        ([{"x": [1]}, 5], "Item 2 .* int"),
        ([{"x": [1]}, {"z": [1]}], "table 2 .* 'x'"),
        ([{"x": [1, 2]}, {"x": ["3", "?"]}], r"'\?' in row 4"),
        ([{"x": ["a"]}, {"x": [1]}], "starts with text, but holds numbers .* row 2"),
        ([{"x": ["word"]}, {"x": ["1", "2"]}], "starts with text, but holds numbers .* row 2"),
        ([{"x": [1]}, {"x": pd.Categorical(["a"])}], "starts with numbers"),
    ],
)
@pytest.mark.parametrize("wrap", [list, iter])
def test_refusals(wrap, blocks, message):
    with pytest.raises(DataError, match=message):
        values_of(wrap(blocks))


def test_the_spool_has_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rows = open_source(iter(BLOCKS)).select(NUMBER)
    assert total(rows) == 11.5
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(DataError, match="TMPDIR"):
        open_source(iter(BLOCKS))


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_on_a_terminal_only(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0.01)
    total(open_source(time.sleep(0.02) or {"x": np.ones(1000)} for _ in range(3)).select(NUMBER))
    assert ("3,000 rows" in screen.getvalue()) if terminal else not screen.getvalue()


@pytest.mark.parametrize("held", [0, 1 << 20])
def test_a_lazy_query_runs_once(monkeypatch, held):
    monkeypatch.setattr(iterables, "BLOCK_CELLS", 300)
    monkeypatch.setattr(iterables, "HELD_BYTES", held)
    random, seen = np.random.default_rng(0), []
    frame = pl.DataFrame(
        {"y": random.standard_t(4, 500), "x": random.normal(size=500), "g": list("ab") * 250}
    )
    query = frame.lazy().map_batches(lambda rows: seen.append(len(rows)) or rows)
    fit = nf.fit("y ~ center(x) + g", query, noise="student_t")
    fit.check()
    assert sum(seen) == 500
    assert dict(fit.coef) == pytest.approx(dict(nf.fit("y ~ center(x) + g", frame, noise="student_t").coef))


def test_a_lazy_query_is_streamed_while_polars_can(monkeypatch):
    """The first half fails when polars changes its unstable `collect_batches`."""
    query = pl.LazyFrame({"x": [1, 2]})
    with monkeypatch.context() as patch:
        if not pl.__version__.startswith(("1.35.", "1.36.")):
            patch.delattr(pl.DataFrame, "iter_slices")
        assert values_of(query) == {"x": [1, 2]}
    monkeypatch.delattr(pl.LazyFrame, "collect_batches")
    assert values_of(query) == {"x": [1, 2]}


def test_an_inner_bar_is_silent_while_an_outer_one_shows(monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    with progress.progress("Comparing", 5, "models") as outer:
        outer(2)
        with progress.progress("Reading", 9) as inner:
            inner(3)
    assert "2 models" in screen.getvalue() and "Reading" not in screen.getvalue()
