"""Peak anonymous memory and time of fits that do not hold their rows. Linux only.

    python benchmarks/memory.py [ROWS_IN_FILES [ROWS_IN_STREAM]]

Each fit runs in a process of its own, at a tenth of the rows and at all of them. The exit status is 1 if one
passes 500 MB, or if ten times the rows take over twelve times the time. The defaults need 12 GB in TMPDIR.
"""

import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import numpy as np
import polars as pl

import noisefit as nf

NOISES = ("gaussian", "laplace", "student_t")
BLOCK_ROWS = 250_000
MEGABYTES_AT_MOST = 500
GROWTH_AT_MOST = 12


def blocks(rows, columns):
    random = np.random.default_rng(0)
    for begin in range(0, rows, BLOCK_ROWS):
        X = random.normal(size=(columns, min(BLOCK_ROWS, rows - begin)))
        y = 1 + X.sum(axis=0) + random.standard_t(4, X.shape[1])
        yield pl.DataFrame({"y": y, **{f"x{column}": x for column, x in enumerate(X)}})


def write(kind, rows, folder):
    path = Path(folder, f"{rows}.{kind}")
    if kind == "csv":
        with path.open("wb") as file:
            for number, block in enumerate(blocks(rows, 10)):
                block.write_csv(file, include_header=number == 0, float_precision=6)
    else:
        pl.concat(blocks(rows, 10), rechunk=False).write_parquet(path)
    return path


def timed_fit(path, rows, noise):
    nf.fit("y ~ .", next(blocks(BLOCK_ROWS, 3)), noise=noise)  # loading and compiling are no cost of the rows
    began = time.perf_counter()
    fit = nf.fit("y ~ .", path or blocks(rows, 3), noise=noise)
    seconds = time.perf_counter() - began
    if fit.nobs != rows or not np.allclose(np.asarray(fit.coef), 1, atol=10 / rows**0.5):
        raise RuntimeError(f"The fit missed the true coefficients:\n{fit}")
    return seconds


def measure(path, rows, noise):
    """Seconds and peak megabytes. Memory is watched from outside, where the fit cannot delay the watcher."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        job = pool.submit(timed_fit, path, rows, noise)
        (child,) = multiprocessing.active_children()
        peak = 0
        while wait([job], timeout=0.005).not_done:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            peak = max(peak, int(found[1]) * 1024 / 1e6 if found else 0)
        return job.result(), peak


def main(file_rows=20_000_000, stream_rows=200_000_000):
    print("| data | noise | rows | peak MB | at a tenth | seconds | at a tenth | growth |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    within = True
    for kind, rows in (("csv", file_rows), ("parquet", file_rows), ("generator", stream_rows)):
        with tempfile.TemporaryDirectory() as folder:
            paths = {
                size: None if kind == "generator" else write(kind, size, folder)
                for size in (rows // 10, rows)
            }
            for noise in NOISES:
                (short, low), (long, high) = (measure(path, size, noise) for size, path in paths.items())
                cells = f"{high:.0f} | {low:.0f} | {long:.1f} | {short:.2f} | {long / short:.1f}x"
                print(f"| {kind} | {noise} | {rows:,} | {cells} |", flush=True)
                within &= max(low, high) < MEGABYTES_AT_MOST and long < GROWTH_AT_MOST * short
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
