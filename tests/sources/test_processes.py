"""In a forked child, a late thread or a starved process, a fit works or names the cause."""

import os
import subprocess
import sys
import threading

import pytest

from noisefit.cli import main
from noisefit.numerics import threads

LARGE_FIT = """
def large_fit():
    import numpy as np
    import noisefit as nf
    X = np.random.default_rng(0).normal(size=(200_000, 2))
    try:
        print(round(nf.fit_arrays(X, 3 * X[:, 0] + np.cos(X[:, 1])).coef["x0"], 1))
    except nf.NoisefitError as error:
        print(error)
"""
FORKED = """
import os, signal, sys
import polars as pl
frame = pl.DataFrame({"y": range(90_000), "g": ["a", "b", None] * 30_000, "h": list("uvwx") * 22_500})
frame = pl.concat([frame, frame], rechunk=False).with_columns(x=pl.when(pl.col("y") > 0).then(1.5))
frame.write_parquet("data.parquet")
frame.write_csv("data.csv")
frame.lazy().group_by("g").len().collect(engine="streaming")
if os.fork() == 0:
    signal.alarm(60)
    import noisefit as nf
    import noisefit.sources.engine
    noisefit.sources.engine._TRIAL_SECONDS = 0.3
    for data in frame, "data.parquet", "data.csv", frame.lazy():
        try:
            fit = nf.fit("y ~ 0 + x + g", data, cov="cluster(h)")
            print(fit.nobs, len(fit.predict_interval(data)), flush=True)
        except nf.NoisefitError as error:
            print("spawn" in str(error), flush=True)
    os._exit(0)
os.wait()
"""


def printed(script, folder=None, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env={**os.environ, "NOISEFIT_THREADS": "2", **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.splitlines()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process that it was forked")
def test_a_child_forked_after_polars_was_used_never_hangs(tmp_path):
    fitted = "119998 180000"
    table, parquet, text, lazy = printed(FORKED, tmp_path)
    assert table == parquet == fitted
    assert {text, lazy} <= {"True", fitted}


def test_a_thread_that_outlives_the_main_one():
    script = """
import threading
threading.Thread(target=lambda: (threading.main_thread().join(), large_fit())).start()
"""
    assert printed(LARGE_FIT + script) == ["3.0"]


def test_a_late_thread_cannot_load_polars(tmp_path):
    (tmp_path / "data.csv").write_text("y,x\n" + "1,2\n2,4\n4,5\n" * 10_000)
    script = """
import threading
def fit():
    threading.main_thread().join()
    import noisefit as nf
    try:
        print(nf.fit("y ~ x", "data.csv").nobs)
    except nf.NoisefitError as error:
        print(error)
threading.Thread(target=fit).start()
"""
    (answer,) = printed(script, tmp_path)
    assert answer == "30000" or "main thread has ended" in answer


def test_a_fold_without_threads_does_each_item_once(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_shared", threads._Shared())
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    seen = []
    with monkeypatch.context() as starved:
        starved.setattr(threading.Thread, "start", refuse)
        assert threads.fold_in_threads(range(6), lambda item: seen.append(item) or item, threads.add) == 15
    assert threads.fold_in_threads(range(6), int, threads.add) == 15
    assert sorted(seen) == list(range(6))


def test_without_the_compiler():
    (answer,) = printed(LARGE_FIT + "large_fit()", NUMBA_DISABLE_JIT="1")
    assert answer == "3.0" or "NUMBA_DISABLE_JIT" in answer
    (answer,) = printed(LARGE_FIT + "import sys\nsys.modules['llvmlite.binding'] = None\nlarge_fit()")
    assert "numba, which cannot be loaded" in answer


def test_kernels_come_from_the_cache_unless_a_constant_changed():
    """This fails when a release of numba moves the private parts that the cache relies on."""
    from noisefit.numerics.compiled.cache import kernel

    def scaled(value):
        return FACTOR * value

    def call(factor):
        globals()["FACTOR"] = factor
        compiled = kernel(scaled)
        return compiled(2.0), sum(compiled.stats.cache_hits.values())

    call(3)
    assert call(3) == (6, 1)
    assert call(4) == (8, 0)


FACTOR = 0


@pytest.mark.parametrize(
    ("error", "message"),
    [(OSError(12, "Cannot allocate memory"), "Cannot allocate memory"), (MemoryError(), "too little memory")],
)
def test_the_command_blames_its_output_only_for_its_output(monkeypatch, capsys, error, message):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr("noisefit.sources.files.source.expand", fail)
    assert main(["fit", "data.csv", "y ~ x"]) == 2
    printed = capsys.readouterr().err
    assert message in printed and "output" not in printed
