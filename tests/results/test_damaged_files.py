"""A model file with any one entry changed, and a checksum to match, gives a result or a clear error."""

import contextlib
import copy
import json
from pathlib import Path

import numpy as np
import pytest

import noisefit as nf
from noisefit.results.storage import _checksum

MODELS = Path(__file__).parents[1] / "models"
CLAIMS = Path(__file__).parents[2] / "examples" / "claims.csv"
VALUES = [None, True, -1, 0, 1e308, 10**30, "inf", "", "x", [], [[]], [0], ["a"], {}, {"a": 1}]
ROUNDS = 120


def places(node):
    """Of a list only the first entries count, so that long arrays do not crowd out the rest."""
    keys = node if isinstance(node, dict) else range(min(len(node), 2)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def use_damaged(saved, path, rows):
    random = np.random.default_rng(3)
    del saved["checksum"]
    for _ in range(ROUNDS):
        document = copy.deepcopy(saved)
        every = list(places(document))
        node, key = every[random.integers(len(every))]
        node[key] = value = VALUES[random.integers(len(VALUES))]
        path.write_text(json.dumps({**document, "checksum": _checksum(document)}))
        try:
            with contextlib.suppress(nf.NoisefitError), np.errstate(all="ignore"):
                model = nf.load(path)
                assert str(model) and len(model.table())
                assert len(model.row_status(rows)) == len(model.predict(rows, unknown="missing"))
                assert isinstance(model, nf.QuantileFits) or len(model.predict_interval(rows))
        except Exception as error:
            raise AssertionError((key, value)) from error


@pytest.mark.parametrize("sample", sorted(MODELS.glob("2-*.json")), ids=lambda path: path.stem)
def test_a_damaged_fit(sample, tmp_path):
    rows = json.loads(sample.with_suffix(".expected").read_text())["data"]
    use_damaged(json.loads(sample.read_text()), tmp_path / "model.json", rows)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nf.fit_groups("years ~ age", CLAIMS, "region"),
        lambda: nf.fit_quantiles("years ~ age", CLAIMS, [0.2, 0.8]),
    ],
    ids=["groups", "quantiles"],
)
def test_damaged_files_of_several_fits(make, tmp_path):
    path = tmp_path / "model.json"
    make().save(path)
    use_damaged(json.loads(path.read_text()), path, {"age": [30, 60], "region": ["city", "suburb"]})
