"""R's answers for families, scales that follow the mean, dependent noise, and effects and means."""

import json

import numpy as np
import pytest
from reference import FOLDER, data_path

import noisefit as nf

CASES = json.loads((FOLDER / "models.json").read_text()) if FOLDER.is_dir() else [None]


def bare(key):
    return "".join(str(key).split())


def follow(value, steps):
    for step in steps:
        if isinstance(step, str):
            value = getattr(value, step)
        elif "call" in step:
            value = getattr(value, step["call"])(*step.get("args", ()), **step.get("kwargs", {}))
        elif step.get("by"):
            keys = (
                "|".join(map(str, labels)) for labels in zip(*(value[by] for by in step["by"]), strict=True)
            )
            value = dict(zip(keys, value[step["column"]], strict=True))
        else:
            value = list(value[step["column"]])
    return value


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"] if case else "absent")
def test_matches_r(case):
    path = data_path(case)
    fit = nf.fit(case["formula"], path, **case["options"])
    for expected in case["expect"]:
        got, want = follow(fit, expected["get"]), expected["value"]
        if isinstance(want, dict):
            got = {bare(key): value for key, value in got.items()}
            got, want = [got[bare(key)] for key in want], list(want.values())
        if isinstance(want, list) and all(isinstance(name, str) for name in want):
            assert sorted(got) == sorted(want)
        else:
            np.testing.assert_allclose(
                got, want, expected["rtol"], expected["atol"], err_msg=str(expected["get"])
            )
