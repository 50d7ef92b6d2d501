"""Times noisefit beside its peers, in one run and on the same data, and compares their answers."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

SECONDS_PER_CONTENDER = 0.5
SETTLE_SECONDS = 0.25  # BLAS and OpenMP threads spin for a while after a call, on the cores the next needs


def same_numbers(ours, theirs):
    return np.allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-6, atol=1e-8)


@dataclass(frozen=True)
class Race:
    """Calls on the same data. Each returns an answer; `agree(ours, theirs)` judges them, untimed."""

    ours: Callable[[], object]
    peers: dict[str, Callable[[], object]]
    agree: Callable[[object, object], bool] = same_numbers


@dataclass(frozen=True)
class Workload:
    """Each module in `workloads/` lists these as WORKLOADS. `prepare` makes the data, untimed."""

    name: str
    target: float  # the fastest peer's time over ours
    prepare: Callable[[], Race]


def best_time(call):
    """The answer, and the shortest of several warm runs."""
    gc.collect()
    time.sleep(SETTLE_SECONDS)
    answer = call()
    times = []
    while not times or (sum(times) < SECONDS_PER_CONTENDER and len(times) < 2000):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return answer, min(times)


def run(workload):
    """A row of the results table, and whether every peer's answer agreed with ours."""
    race = workload.prepare()
    answer, ours = best_time(race.ours)
    peers = {name: best_time(call) for name, call in race.peers.items()}
    fastest = min(peers, key=lambda name: peers[name][1])
    ratio = peers[fastest][1] / ours
    differing = [name for name, (theirs, _) in peers.items() if not race.agree(answer, theirs)]
    cells = [
        workload.name,
        f"{ours * 1e3:,.4g}",
        fastest,
        f"{peers[fastest][1] * 1e3:,.4g}",
        f"{ratio:.1f}x",
        f"{workload.target:g}x" + ("" if ratio >= workload.target else " (short)"),
        f"differ: {', '.join(differing)}" if differing else "agree",
    ]
    return f"| {' | '.join(cells)} |", not differing
