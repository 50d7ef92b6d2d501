"""Tables in memory: every library and column type gives the same values, and numbers are not copied."""

import datetime
import tracemalloc
import zoneinfo
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from columns import cells_of, values_of

import noisefit as nf
from noisefit.errors import DataError
from noisefit.numerics.threads import add
from noisefit.sources import open_source
from noisefit.sources.base import Role
from noisefit.sources.tables import make_table

DAY = datetime.date(1970, 1, 3)
NOON = datetime.datetime(1970, 1, 1, 14, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
CELLS = [
    ([1.5, None, 3.0], [1.5, None, 3]),
    ([1, None, 3], [1, None, 3]),
    ([None, None, None], [None, None, None]),
    ([Decimal("1.25"), None, Decimal("3.00")], [1.25, None, 3]),
    ([True, None, False], [True, None, False]),
    (["b", None, "NA"], ["b", None, "NA"]),
    (["1.5", "NA", " 3"], [1.5, None, 3]),
    (["1970-01-03", None, "1970-01-03"], [2, None, 2]),
    ([DAY, None, DAY], [2, None, 2]),
    ([NOON, None, NOON], [0.5, None, 0.5]),
    ([datetime.timedelta(hours=6), None, datetime.timedelta(2)], [0.25, None, 2]),
    ([datetime.time(6), None, datetime.time(12)], [0.25, None, 0.5]),
]
LIBRARIES = {
    "dict": dict,
    "objects": lambda data: {"x": np.array(data["x"], object)},
    "pandas": pd.DataFrame,
    "pandas objects": lambda data: pd.DataFrame(data, dtype=object),
    "pandas nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars chunked": lambda data: pl.concat(pl.DataFrame(data).iter_slices(2), rechunk=False),
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow chunked": lambda data: pa.Table.from_batches(pa.table(data).to_batches(2)),
    "records": lambda data: [{"x": cell} for cell in data["x"]],
}


def column(values, role=Role.EITHER):
    return open_source({"x": values}).select({"x": role}).first().columns["x"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_libraries_agree(library):
    for cells, expected in CELLS:
        assert values_of(LIBRARIES[library]({"x": cells})) == {"x": expected}


@pytest.mark.parametrize(
    ("values", "role", "expected"),
    [
        (np.ma.array([1, 2], mask=[0, 1]), Role.NUMBER, [1, None]),
        (np.ma.array(["a", "b"], mask=[0, 1]), Role.EITHER, ["a", None]),
        (np.array([1, 2], ">f8"), Role.NUMBER, [1, 2]),
        (np.array([[1], [2]], np.float16), Role.NUMBER, [1, 2]),
        (np.array([b"a", b"b"]), Role.EITHER, ["a", "b"]),
        (np.array(["1970-02", "NaT"], "datetime64[M]"), Role.NUMBER, [31, None]),
        (pd.arrays.SparseArray([0.0, 2.0]), Role.NUMBER, [0, 2]),
        (pd.period_range("1970-02", periods=1, freq="M"), Role.NUMBER, [31]),
        (pd.Categorical([5, None]), Role.NUMBER, [5, None]),
        (pd.Categorical(["5", "6"]), Role.NUMBER, [5, 6]),
        (pd.Categorical(["5", "6"]), Role.EITHER, ["5", "6"]),
        (pd.cut([1, 5], [0, 2, 9]), Role.EITHER, ["(0, 2]", "(2, 9]"]),
        ([True, False], Role.NUMBER, [1, 0]),
        ([1, "a", "b", 1.0], Role.EITHER, ["1", "a", "b", "1"]),
        (["01", "1"], Role.FACTOR, ["01", "1"]),
        ([2**60, 2**60 + 1], Role.FACTOR, [2**60, 2**60 + 1]),
        ([DAY], Role.FACTOR, ["1970-01-03"]),
        (np.array([6.0, np.nan, 0.5]), Role.TEXT, ["6", None, "0.5"]),
        (["18-25", "65+", "2b"], Role.EITHER, ["18-25", "65+", "2b"]),
        (["12:00", "6:00 PM"], Role.EITHER, [0.5, 0.75]),
        (["12,5 €", "-1,5e2"], Role.EITHER, [12.5, -150]),
        (range(2), Role.NUMBER, [0, 1]),
    ],
)
def test_types_and_roles(values, role, expected):
    assert cells_of(column(values, role)) == expected


@pytest.mark.parametrize(
    ("values", "declared"),
    [
        (pd.Categorical(["b", "a"], ["b", "a"]), True),
        (pd.Categorical(["b", "a"]), False),
        (pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])), True),
        (pl.Series(["b", "a"], dtype=pl.Categorical), False),
        (pa.array(["b", "a"]).dictionary_encode(), False),
        (pa.DictionaryArray.from_arrays([0, 1], ["b", "a"], ordered=True), True),
    ],
)
def test_declared_order(values, declared):
    factor = column(values)
    assert cells_of(factor) == ["b", "a"]
    assert factor.declared == declared
    assert not declared or factor.levels == ["b", "a"]


@pytest.mark.parametrize("levels", [50, 40_000])
@pytest.mark.parametrize(
    "make",
    [
        list,
        pl.Series,
        pa.array,
        lambda cells: pl.Series(cells, dtype=pl.Categorical),
        lambda cells: pd.Series(cells, dtype="str"),
        lambda cells: pd.Series(cells, dtype=object),
    ],
)
def test_long_text_columns(make, levels):
    names = [f"level {number}" for number in range(levels)] + [None]
    cells = [names[code] for code in np.random.default_rng(0).integers(len(names), size=140_000)] + ["rare"]
    assert cells_of(column(make(cells))) == cells


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": ["1", "?", "3"]}, r"'\?' in row 2 .* C\(\)"),
        ({"x": [1, 2, "?"]}, r"'\?' in row 3"),
        (pl.DataFrame({"x": ["1", "2", "?"]}), r"'\?' in row 3"),
        ({"x": ["1,234"]}, "decimals or groups the thousands"),
        ({"x": np.array([1j])}, "complex"),
        ({"x": [1j]}, "complex"),
        ({"x": [[1], [2]]}, "lists"),
        ({"x": [10**400]}, "range"),
        ({"x": np.ones((2, 2))}, "shape"),
        ({"x": {1, 2}}, "set"),
        ({"x": [1, 2], "y": [1], "z": [1, 2]}, "'y' has 1 values"),
        ({"x": pd.Series([1, 2]), "y": pd.Series([1, 2], [1, 0])}, "indexes"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "2 columns named 'x'"),
        (np.ones((2, 2)), "fit_arrays"),
        (None, "NoneType"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(DataError, match=message):
        values_of(data)


def test_long_labels_are_not_rounded_together():
    with pytest.raises(DataError, match="told apart"):
        column(pl.Series([2**60, 2**60 + 1, None]), Role.FACTOR)


def test_names_scalars_and_records():
    assert values_of(pd.DataFrame([[1, 2, 3]], columns=[0, "x", "x"]), {"0": Role.NUMBER}) == {"0": [1]}
    assert values_of({"x": [1, 2], "g": "a", "d": DAY}) == {"x": [1, 2], "g": ["a", "a"], "d": [2, 2]}
    assert values_of(np.array([(1, "a", 2.5)], "i1,U1,f8")) == {"f0": [1], "f1": ["a"], "f2": [2.5]}


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_numbers_are_views(dtype):
    values = np.arange(10, dtype=dtype)
    for data in (
        pd.DataFrame({"x": values}, copy=False),
        pl.DataFrame({"x": values}),
        pa.table({"x": values}),
    ):
        assert np.shares_memory(open_source(data).select({"x": Role.EITHER}).first().columns["x"], values)


def test_nulls_do_not_copy_the_table():
    size = 3_000_000
    masked = pd.arrays.FloatingArray(np.ones(size), np.arange(size) % 3 == 0)
    frame = pd.DataFrame(dict.fromkeys("abcd", masked), copy=False)
    tracemalloc.start()
    rows = open_source(frame).select(dict.fromkeys("abcd", Role.NUMBER))
    total = rows.fold(lambda chunk: np.nansum(chunk.columns["d"]), add, 1 << 16)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == sum(np.nansum(chunk.columns["a"]) for chunk in rows.chunks()) == size * 2 / 3
    assert peak < 20e6


def test_result_tables_follow_the_input():
    assert make_table({"x": np.ones(2)}, True, pd.Index(["a", "b"])).index.tolist() == ["a", "b"]
    assert make_table({"x": np.ones(2)}, False).equals(pl.DataFrame({"x": [1.0, 1.0]}))


Y = [1.0, 3.0, 2.0, 5.0]
DATES = [datetime.date(2024, 1, day) for day in (1, 2, 3, 4)]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ I(x - 1)"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_prediction_tells_dates_from_numbers(formula, library, tmp_path):
    def rows(cell):
        return LIBRARIES[library]({"x": [cell] * 3})

    for x, same, other in [
        ([1, 2, 3, 4], [3, "3", datetime.timedelta(3)], [DATES[2], pd.Timestamp("2020-01-01"), "2024-01-03"]),
        (DATES, [DATES[2], "2024-01-03"], [20240103, "20240103", 1.5, True, datetime.timedelta(3)]),
    ]:
        nf.fit(formula, {"x": x, "y": Y}).save(tmp_path / "model.json")
        fit = nf.load(tmp_path / "model.json")
        for cell in same:
            assert np.asarray(fit.predict(rows(cell))) == pytest.approx(
                np.polyval(np.polyfit([1, 2, 3, 4], Y, 1), 3)
            )
        assert np.isnan(np.asarray(fit.predict(rows(None)))).all()
        for cell in other:
            with pytest.raises(DataError, match=r"Column 'x'.* the model"):
                fit.predict(rows(cell))


def test_dates_are_remembered_beside_factors_and_in_streams():
    data = {"x": DATES, "y": Y, "g": list("aabb")}
    for source in (data, iter([data, data])):
        with pytest.raises(DataError, match="'x' holds numbers"):
            nf.fit("y ~ x + g", source).predict({"x": np.ones(1), "g": "a"})
    with pytest.raises(DataError, match="'x' holds numbers"):
        nf.fit_groups("y ~ x", {**data, "g": "a"}, by="g")["a"].predict({"x": [1]})
    with pytest.raises(DataError, match="both dates and numbers"):
        values_of({"x": [DAY, 5]})


SINGLE = np.float32([0.1, np.nan, 0.3])


@pytest.mark.parametrize("role", [Role.EITHER, Role.FACTOR, Role.AMOUNT])
@pytest.mark.parametrize(
    "values",
    [
        SINGLE.astype(">f4"),
        np.ma.masked_invalid(SINGLE),
        list(SINGLE),
        pd.array(SINGLE, "Float32"),
        pd.arrays.SparseArray(SINGLE),
        pd.Series(SINGLE).astype("float32[pyarrow]"),
        pa.array(SINGLE, from_pandas=True),
        pa.chunked_array([SINGLE[:1], SINGLE[1:]]),
        pl.Series(SINGLE, nan_to_null=True),
    ],
)
def test_float32_stays_float32(values, role):
    for data in {"x": values}, iter([{"x": values}]):
        found = open_source(data).select({"x": role}).first().columns["x"]
        assert found.dtype == np.float32
        np.testing.assert_array_equal(found, SINGLE)


def test_float32_labels_are_as_they_were_typed():
    assert cells_of(column(SINGLE, Role.TEXT)) == ["0.1", None, "0.3"]
    assert cells_of(column(pd.Categorical(SINGLE))) == [0.1, None, 0.3]
    assert cells_of(column(pa.array(SINGLE, from_pandas=True).dictionary_encode())) == [0.1, None, 0.3]


@pytest.mark.parametrize("unit", ["M", "Y", "as"])
def test_durations_that_are_no_days_are_refused(unit):
    values = np.array([1, 2], f"timedelta64[{unit}]")
    for form in values, list(values), np.ma.array(values, mask=[0, 1]):
        with pytest.raises(DataError, match="timedelta64"):
            column(form)


def test_chunked_dictionaries_with_nulls():
    chunks = [["b", None, "a"], [], [None], ["c", "a"]]
    for nulls in "encode", "mask":
        encoded = [pa.array(chunk, pa.string()).dictionary_encode(nulls) for chunk in chunks]
        assert cells_of(column(pa.chunked_array(encoded))) == ["b", None, "a", None, "c", "a"]
    many = [[f"{chunk} {at}" for at in range(100)] for chunk in "ab"]
    narrow = [pa.DictionaryArray.from_arrays(np.arange(100, dtype=np.int8), levels) for levels in many]
    assert cells_of(column(pa.chunked_array(narrow))) == many[0] + many[1]


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_calendar_goes_by_a_zones_own_clock(library):
    berlin = zoneinfo.ZoneInfo("Europe/Berlin")
    moments = [
        datetime.datetime(2024, 1, 1, tzinfo=berlin),
        None,
        datetime.datetime(2024, 7, 1, tzinfo=berlin),
    ]
    for cells in moments, [moment and moment.isoformat() for moment in moments]:
        data = LIBRARIES[library]({"x": cells})
        assert values_of(data, {"x": Role.CALENDAR})["x"] == [19_723, None, 19_905]
        assert values_of(data, {"x": Role.DATE})["x"][2] == pytest.approx(19_905 - 2 / 24, abs=1e-9)
    assert values_of(iter([pa.table({"x": [NOON]})]), {"x": Role.CALENDAR})["x"] == [14 / 24]
