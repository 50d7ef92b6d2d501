"""R's and NIST's answers, which are kept beside the checkout and not in it."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
FOLDER = SHARED / "reference"


def require_folder():
    if FOLDER.is_dir():
        return FOLDER
    if os.environ.get("CI") and SHARED.is_dir():
        pytest.fail("../shared exists but holds no reference answers")
    pytest.skip("the reference answers (../shared/reference) are not on this machine")


def cases(*prefixes):
    """Parameters for the cases whose id starts with a prefix; `data_path` skips the stand-in for none."""
    if not FOLDER.is_dir():
        return [pytest.param(None, id="absent")]
    every = json.loads((FOLDER / "cases.json").read_text())
    chosen = [pytest.param(case, id=case["id"]) for case in every if case["id"].startswith(prefixes)]
    assert chosen, f"no reference case starts with {prefixes}"
    return chosen


def data_path(case):
    return require_folder() / "data" / case["data"]


def assert_matches(case, key, got, want=None):
    """Compare with `expect[key]`, or with `want` (a part of it), at the case's own tolerance."""
    want = case["expect"][key] if want is None else want
    if isinstance(want, dict):
        assert set(got) == set(want), key
        for name, value in want.items():
            assert_matches(case, key, got[name], value)
    else:
        rtol = case["rtol_by_key"].get(key, case["rtol"])
        np.testing.assert_allclose(got, want, rtol=rtol, atol=case["atol"], err_msg=key)
