"""The compiled kernels, against the NumPy path and against rational arithmetic."""

import copy
import os
import pickle
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

from noisefit.numerics import compiled, exact
from noisefit.numerics.matrix import Coded, Dense, Matrix

DTYPES = ["f8", "f4", "f2", "g", ">f8", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]
LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1],
    "gaps": lambda a: np.repeat(np.repeat(a, 2, axis=0), 3, axis=1)[::2, ::3],
    "repeated row": lambda a: np.broadcast_to(a[:1], a.shape),
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
}


def twins(size, width, dense, coded=(), shift=None, unit=None):
    return [Matrix(size, width, dense, coded, flag, shift, unit) for flag in (True, False)]


def mixed(random, size, standardised=True):
    """Ones, a factor, two columns, a factor times a column, a column, and a factor with merged levels."""
    dense = [
        Dense(0, None),
        Dense(9, random.integers(-9, 9, size)),
        Dense(4, random.normal(size=(size, 2)).astype("f4")),
    ]
    coded = [
        Coded(random.integers(4, size=size).astype("u1"), np.array([-1, 1, 2, 3])),
        Coded(random.integers(4, size=size).astype("i2"), np.array([8, 7, -1, 6]), random.normal(size=size)),
        Coded(random.integers(-1, 3, size=2 * size)[::2], np.array([10, 11, 10, -1], "i4")),
    ]
    shift = np.zeros(12)
    shift[[4, 5, 9]] = random.normal(size=3)
    return twins(size, 12, dense, coded, *((shift, random.uniform(0.5, 2, 12)) if standardised else ()))


def assert_same_results(fast, plain, random):
    size, width = plain.size, plain.width
    middle = random.normal(size=(width, width))
    codes = random.integers(5, size=size).astype("i1")
    calls = [("largest",), ("quadratic", middle + middle.T)]
    calls += [("times", random.normal(size=shape)) for shape in (width, (1, width), (7, width), (0, width))]
    calls += [("t_times", random.normal(size=shape)) for shape in (size, (5, size))]
    for weights in (None, random.normal(size=2 * size)[::2]):
        calls += [("gram", weights), ("group_sums", codes, 6, weights), ("group_grams", codes, 6, weights)]
        calls += [("cross", other, weights) for other in (mixed(random, size)[0], Matrix.of(codes[:, None]))]
        calls += [("exact_gram", None if weights is None else abs(weights))]
    for name, *arguments in calls:
        found, expected = (np.asarray(getattr(matrix, name)(*arguments)) for matrix in (fast, plain))
        assert found.shape == expected.shape, name
        assert np.abs(found - expected).max(initial=0) <= 1e-12 * np.abs(expected).max(initial=0), name


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_and_layout(dtype, layout):
    random = np.random.default_rng(1)
    kind, shape = np.dtype(dtype).kind, (301, 11)
    if kind in "iu":
        values = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    else:
        values = random.random(shape) < 0.5 if kind == "b" else random.normal(size=shape).astype(dtype)
    values = LAYOUTS[layout](values)
    values.flags.writeable = False
    dense = [Dense(0, None), Dense(1, values), Dense(12, values[:, 3])]
    fast, plain = twins(301, 13, dense, (), random.normal(size=13), random.uniform(0.5, 2, 13))
    assert np.array_equal(fast.times(np.eye(13)), plain.table())
    assert_same_results(fast, plain, random)


@pytest.mark.parametrize("size", [0, 1, 7, 127, 128, 129, 256, 2311])
@pytest.mark.parametrize("width", [0, 1, 2, 3, 4, 5, 8, 9, 16, 17, 25, 53])
def test_every_shape(size, width):
    random = np.random.default_rng(2)
    dense = [Dense(0, random.normal(size=(size, width)))]
    assert_same_results(*twins(size, width, dense), random)


@pytest.mark.parametrize("size", [0, 1, 130, 7001])
@pytest.mark.parametrize("standardised", [False, True])
def test_coded_parts(size, standardised):
    random = np.random.default_rng(3)
    pair = mixed(random, size, standardised)
    assert_same_results(*pair, random)
    for keep in ([1, 2, 6, 11], [0, 5], [3, 4], []):
        assert_same_results(*(matrix.select(np.array(keep, int)) for matrix in pair), random)
