"""The compiled kernels, against the NumPy path and against rational arithmetic."""

import copy
import importlib
import os
import pickle
import subprocess
import sys
from fractions import Fraction

import numba
import numpy as np
import pytest

from noisefit.numerics import compiled, exact
from noisefit.numerics.bordered import compact_gram_and_sums
from noisefit.numerics.matrix import Coded, Dense, Matrix
from noisefit.solvers.least_squares.normal_equations import solve_rounded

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


def test_a_factor_of_many_levels():
    random = np.random.default_rng(4)
    coded = [Coded(random.integers(2000, size=3000).astype("i2"), np.r_[-1, 1:2000])]
    fast, plain = twins(3000, 2002, [Dense(0, None), Dense(2000, random.normal(size=(3000, 2)))], coded)
    weights, coef = random.normal(size=3000), random.normal(size=2002)
    assert np.abs(fast.gram(weights) - plain.gram(weights)).max() < 1e-11
    assert np.abs(fast.times(coef) - plain.times(coef)).max() < 1e-13


def test_many_unsorted_groups():
    random = np.random.default_rng(5)
    fast, plain = twins(20_000, 4, [Dense(0, random.normal(size=(20_000, 4)))])
    codes = random.integers(10_000, size=20_000)
    assert np.abs(fast.group_grams(codes, 10_000) - plain.group_grams(codes, 10_000)).max() < 1e-13


def rational(*parts):
    return sum(np.vectorize(Fraction, otypes=[object])(part) for part in parts)


@pytest.mark.parametrize("weighted", [False, True])
def test_exact_gram_has_thirty_digits(weighted):
    random = np.random.default_rng(6)
    coded, plain = mixed(random, 300)
    powers = np.vander(random.uniform(3, 9, 300), 10)
    weights = random.lognormal(size=300) if weighted else None
    for matrix, table in ((coded, plain.table()), (Matrix.of(powers, True), powers.T)):
        cells = rational(table)
        expected = (cells * rational(weights) if weighted else cells) @ cells.T
        norms = np.sqrt(expected.diagonal().astype(float))
        errors = (rational(*matrix.exact_gram(weights)) - expected).astype(float)
        assert np.abs(errors / norms / norms[:, None]).max() < 1e-30


def test_long_sums_of_equal_terms_do_not_drift():
    size = 1 << 18
    zeros, weights = np.zeros(size, "i1"), np.full(size, 0.1)
    matrix = Matrix(size, 2, [Dense(0, None)], [Coded(zeros, np.array([1]))], True)
    for sums in (matrix.gram(weights), matrix.t_times(weights), matrix.group_grams(zeros, 1, weights)):
        assert np.abs(sums / (0.1 * size) - 1).max() < 1e-13


def test_subtract_outer():
    random = np.random.default_rng(7)
    whole, left, right = (
        exact.two_product(*random.normal(size=(2, *shape))) for shape in ([5, 13], [5], [13])
    )
    left[0][2] = left[1][2] = 0.0
    expected = rational(*whole) - np.outer(rational(*left), rational(*right))
    compiled.subtract_outer(*whole, left, right)
    assert np.abs(rational(*whole) - expected).max() < 1e-30


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 200, 299])
def test_a_bad_cell_reaches_its_diagonal(bad, row):
    for weights in (None, np.zeros(300)):
        values, slopes = np.ones((300, 9)), np.ones(300)
        values[row, 8] = slopes[row] = bad
        coded = [Coded(np.ones(300, int), np.array([9, 10]), slopes)]
        matrix = Matrix(300, 11, [Dense(0, values)], coded, True)
        for diagonal in (matrix.gram(weights).diagonal(), matrix.exact_gram(weights)[0].diagonal()):
            assert np.flatnonzero(~np.isfinite(diagonal)).tolist() == [8, 10]
        assert np.flatnonzero(~np.isfinite(matrix.largest())).tolist() == [8, 10]


def test_a_value_without_a_column_is_not_a_cell():
    coded = [Coded(np.array([0, 1]), np.array([-1, 0]), np.array([np.nan, 3.0]))]
    assert Matrix(2, 1, [], coded, True).gram().tolist() == [[9.0]]


def test_arguments_that_do_not_fit_are_refused():
    matrix = Matrix.of(np.ones((3, 2)), True)
    for codes in ([0, 1, 2], [0, -1, 1]):
        with pytest.raises(IndexError):
            matrix.group_sums(np.array(codes), 2)
    for call in (matrix.gram, matrix.times, matrix.t_times, matrix.quadratic):
        with pytest.raises(ValueError, match="given for"):
            call(np.ones(4))


def test_a_copy_reads_its_own_arrays():
    values = np.ones((3, 1))
    matrix = Matrix.of(values, True)
    matrix.gram()
    copies = [pickle.loads(pickle.dumps(matrix)), copy.deepcopy(matrix)]
    values[:] = 0.0
    assert [each.gram().item() for each in copies] == [3.0, 3.0]


def test_each_kernel_has_one_signature():
    random = np.random.default_rng(8)
    for size in (1, 200):
        assert_same_results(*mixed(random, size), random)
    modules = compiled.products, compiled.groups, compiled.rowwise, compiled.double_double
    kernels = [value for module in modules for value in vars(module).values() if hasattr(value, "signatures")]
    assert max(len(kernel.signatures) for kernel in kernels) == 1


def test_a_gram_matrix_that_rounding_made_indefinite_is_declined():
    gram = np.eye(4)
    gram[1, 2] = gram[2, 1] = 1 + 2.0**-50
    assert solve_rounded(gram, 1.0, np.array([0.0, 1.0, 0.0, 0.0]), True, None) is None


KERNEL = """
from noisefit.numerics.compiled import kernel
{}

@kernel
def {}():
    return {}
"""


def test_the_cache_follows_callees_and_mends_itself(tmp_path, monkeypatch):
    def run(term):
        (tmp_path / "inner.py").write_text(KERNEL.format("", "term", term))
        for name in ("inner", "outer"):
            monkeypatch.setitem(sys.modules, name, None)
            del sys.modules[name]
        total = importlib.import_module("outer").total
        return total(), sum(total.stats.cache_hits.values())

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "outer.py").write_text(KERNEL.format("from inner import term", "total", "term() + 1"))
    assert [run(1), run(1), run(5)] == [(2, 0), (2, 1), (6, 0)]
    for index in tmp_path.glob("__pycache__/*.nbi"):
        index.write_bytes(b"damaged")
    assert [run(5), run(5)] == [(6, 0), (6, 1)]


def test_no_writable_folder_is_needed(tmp_path):
    # A file in the place of each folder stops even the superuser from writing there.
    (blocked := tmp_path / "__pycache__").touch()
    (script := tmp_path / "script.py").write_text(KERNEL.format("", "seven", 7) + "print(seven())")
    folders = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert (
        subprocess.check_output([sys.executable, "-W", "error", script], env=os.environ | folders).strip()
        == b"7"
    )


@pytest.mark.parametrize(("width", "count"), [(1, 1), (4, 5), (11, 3), (30, 2)])
def test_a_gram_matrix_and_sums_from_one_reading(width, count):
    random = np.random.default_rng(0)
    X, weights, vectors = (
        random.normal(size=(300, width)),
        random.normal(size=300),
        random.normal(size=(count, 300)),
    )
    gram, sums = compact_gram_and_sums(Matrix.of(X, True), weights, list(vectors))
    np.testing.assert_allclose(np.vstack([gram, sums]), np.vstack([X.T * weights, vectors]) @ X, atol=1e-11)
