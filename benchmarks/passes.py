"""The passes that each kind of fit makes, and the bytes that a partition sends back over all of them.

    python benchmarks/passes.py [ROWS]

The data has ten numeric columns, in partitions of a million rows.
"""

import pickle
import sys
from functools import reduce

import numpy as np

import noisefit as nf
from noisefit.sources.base import Chunk, Factor, Rows, Source

PARTITION_ROWS = 1_000_000
FORMULA = "y ~ " + " + ".join(f"x{column}" for column in range(10))


class Counted(Source, Rows):
    def __init__(self, columns):
        self.names, self.columns, self.size = list(columns), columns, len(columns["y"])
        self.passes = self.sent = 0

    def select(self, roles):
        self.chosen = Chunk(0, self.size, {name: self.columns[name] for name in roles})
        return self

    def chunks(self):
        for begin in range(0, self.size, PARTITION_ROWS):
            yield self.chosen.slice(begin, min(begin + PARTITION_ROWS, self.size))

    def fold(self, summarise, merge, block_rows):
        summaries = [chunk.fold(summarise, merge, block_rows) for chunk in self.chunks()]
        self.passes += 1
        self.sent += np.mean([len(pickle.dumps(summary)) for summary in summaries])
        return reduce(merge, summaries)


def main(rows=8_000_000):
    random = np.random.default_rng(0)
    columns = {f"x{column}": random.normal(size=rows) for column in range(10)}
    columns["y"] = sum(columns.values()) + nf.SkewT(alpha=3, df=5).draw(random, rows)
    columns["g"] = Factor(random.integers(50, size=rows), [f"g{level}" for level in range(50)])
    columns["firm"] = random.integers(10_000, size=rows)
    jobs = {
        "least squares": lambda data: nf.fit(FORMULA, data),
        "with a 50-level factor": lambda data: nf.fit(f"{FORMULA} + g", data),
        "with HC3 errors": lambda data: nf.fit(FORMULA, data, cov="HC3"),
        "with 10,000 clusters": lambda data: nf.fit(FORMULA, data, cov="cluster(firm)"),
        "with a scale formula": lambda data: nf.fit(FORMULA, data, scale="~ x0 + x1"),
        "Laplace": lambda data: nf.fit(FORMULA, data, noise="laplace"),
        "Student-t": lambda data: nf.fit(FORMULA, data, noise="student_t"),
        "skew-t": lambda data: nf.fit(FORMULA, data, noise="skew_t"),
        "least squares and `check`": lambda data: nf.fit(FORMULA, data).check(),
        "`compare`": lambda data: nf.compare(FORMULA, data),
        "LDA, 50 classes": lambda data: nf.fit_classifier(FORMULA.replace("y", "g"), data),
    }
    print("| fit | passes | kB from a partition |\n| --- | ---: | ---: |")
    for name, job in jobs.items():
        job(data := Counted(columns))
        print(f"| {name} | {data.passes} | {data.sent / 1e3:,.0f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
