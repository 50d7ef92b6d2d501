"""Random effects against lme4, lmerTest and metafor."""

import json

import numpy as np
import pytest
from reference import require_folder

import noisefit as nf

CASES = [
    "intercept_ratpup",
    "slope_sleepstudy",
    "uncorrelated_ml_sleepstudy",
    "nested_pastes",
    "crossed_penicillin",
    "boundary_dyestuff2",
    "meta_bcg",
]


def follow(value, steps):
    for step in steps:
        if isinstance(step, str):
            value = getattr(value, step)
        elif "call" in step:
            value = getattr(value, step["call"])(*step["args"], **step["kwargs"])
        else:
            rows = value.iter_rows(named=True)
            value = {"|".join(str(row[name]) for name in step["by"]): row[step["column"]] for row in rows}
    return value


@pytest.mark.parametrize("name", CASES)
def test_random_effects_match_r(name):
    folder = require_folder()
    (case,) = (case for case in json.loads((folder / "models.json").read_text()) if case["id"] == name)
    fit = nf.fit(case["formula"], folder / "data" / case["data"], **case["options"])
    for expected in case["expect"]:
        got, want = follow(fit, expected["get"]), expected["value"]
        if expected["get"] == ["at_boundary"]:
            assert sorted(got) == sorted(want)
            continue
        if isinstance(want, dict):
            got, want = [got[key] for key in want], list(want.values())
        np.testing.assert_allclose(
            got, want, expected["rtol"], expected["atol"], err_msg=str(expected["get"])
        )
