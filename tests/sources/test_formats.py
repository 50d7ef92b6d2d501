"""Each format gives the values of the table that was saved in it."""

import bz2
import datetime
import gzip
import io
import lzma
import pickle
import sys
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
import xlwt
from columns import values_of

import noisefit as nf
from noisefit.errors import DataError
from noisefit.sources import open_source, read
from noisefit.sources.base import Role

TABLE = {"y": [1.5, None, -3.25] * 40, "g": ["a", "é b", None] * 40, "k": [1, 2, 3] * 40}


def zipped(content, others=()):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("folder/data.csv", "__MACOSX/folder/._data.csv", *others):
            archive.writestr(name, content)
    return buffer.getvalue()


def write_ipc(table, path):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write(table)


ARROW_WRITERS = pytest.mark.parametrize("write", [pq.write_table, write_ipc])


@pytest.mark.parametrize("write", ["write_csv", "write_ndjson", "write_parquet", "write_excel"])
@pytest.mark.parametrize("pack", [bytes, bz2.compress, lzma.compress, zipped])
def test_compressed_files(saved, small_blocks, write, pack):
    buffer = io.BytesIO()
    getattr(pl.DataFrame(TABLE), write)(buffer)
    packed = pack(buffer.getvalue())
    assert values_of(saved(packed)) == values_of(io.BytesIO(packed)) == TABLE
    if pack is not bytes:
        for cut in packed[:-30], packed[:12]:
            for data in saved(cut), io.BytesIO(cut):
                with pytest.raises(DataError, match="cut short"):
                    values_of(data)


def test_an_archive_of_several_files_is_refused(saved):
    with pytest.raises(DataError, match=r"2 files .*'more\.csv'"):
        values_of(saved(zipped(b"y\n1\n", ["more.csv"])))


def test_json_lines_with_keys_in_any_order(saved, small_blocks):
    text = '{"y": 1, "g": "a", "more": {"z": [1]}}\n' * 40 + '{"g": "b", "y": 2.5}\n\n' + '{"y": 3}\n' * 200
    found = values_of(saved("\ufeff" + text), {"y": Role.NUMBER, "g": Role.EITHER})
    assert found == {"y": [1] * 40 + [2.5] + [3] * 200, "g": ["a"] * 40 + ["b"] + [None] * 200}
    with pytest.raises(DataError, match="one whole object on each line"):
        values_of(saved('{"y": 1}\n{"y": \n'))


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(TABLE),
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + np.random.default_rng(0).bytes(3000),
        b"SQLite format 3\0" + bytes(4000),
        b"\x93NUMPY\x01\0v\0{'descr': '<f8'}\n" + np.arange(99.0).tobytes(),
        gzip.compress(b"X\n\0\0\0\x03\0\x04\x02\x02\0\x03\x05\0\0\0\0\x05UTF-8" + bytes(41)),
        b"%PDF-1.7\n1 0 obj\n",
        b'[{"y": 1}]',
    ],
    ids=["pickle", "png", "sqlite", "npy", "rds", "pdf", "json"],
)
def test_other_formats_are_not_taken_for_text(saved, content):
    with pytest.raises(DataError, match=r"Save it as .*JSON Lines"):
        values_of(saved(content))


@ARROW_WRITERS
def test_columns_of_rare_types(tmp_path, write):
    columns = {
        "zoned": pa.array([0, 43_200], pa.timestamp("s", "+05:30")),
        "wide": pa.array([Decimal("1.5"), None], pa.decimal256(40, 1)),
        "half": pa.array(np.float16([0.5, 2])),
        "span": pa.array([datetime.timedelta(1), None]),
        "runs": pc.run_end_encode(pa.array([7, 7])) if write is write_ipc else pa.array([7, 7]),
    }
    write(
        pa.table(
            {
                "nested": pa.array([[1], []], pa.list_view(pa.int8()) if write is write_ipc else None),
                **columns,
            }
        ),
        tmp_path / "data",
    )
    found = values_of(tmp_path / "data", dict.fromkeys(columns, Role.EITHER))
    assert found == {
        "zoned": [0, 0.5],
        "wide": [1.5, None],
        "half": [0.5, 2],
        "span": [1, None],
        "runs": [7, 7],
    }
    ((rows, _),) = open_source(tmp_path / "data").records({"runs": Role.NUMBER})
    assert rows.csv().decode().startswith("[1],1970-01-01T00:00:00")


def test_int96_timestamps_keep_their_range(tmp_path):
    moments = [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)]
    table = pa.table({"day": moments})
    pq.write_table(table, tmp_path / "data", use_deprecated_int96_timestamps=True, store_schema=False)
    assert values_of(tmp_path / "data")["day"] == np.array(moments, "datetime64[D]").astype(int).tolist()


@ARROW_WRITERS
@pytest.mark.parametrize(("freq", "second"), [("M", 31), ("Q", 90), ("Y", 365), ("D", 1)])
def test_periods_are_their_first_days(tmp_path, write, freq, second):
    frame = pd.DataFrame({"p": pd.PeriodIndex([*pd.period_range("1970-01-01", periods=2, freq=freq), None])})
    table = pa.table(frame)
    notes = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": f'{{"freq": "{freq}"}}'}
    unregistered = pa.table([[0, 1, None]], schema=pa.schema([pa.field("p", pa.int64(), metadata=notes)]))
    write(table, tmp_path / "data")
    sources = [frame, table, unregistered, tmp_path / "data"]
    if hasattr(pl, "Extension"):
        sources.append(pl.from_arrow(table))
    for data in sources:
        assert values_of(data) == {"p": [0, second, None]}


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
@pytest.mark.parametrize("ordered", [False, True])
def test_the_order_of_categories_survives_a_file(tmp_path, small_blocks, write, ordered):
    levels = ["low", "unused", "mid", "high"]
    g = pd.Categorical(["high"] * 50 + ["mid", None, "low"] * 30, levels, ordered=ordered)
    frame = pd.DataFrame({"y": np.random.default_rng(0).normal(size=140), "g": g})
    getattr(frame, write)(tmp_path / "data")
    enum = pl.from_pandas(frame).cast({"g": pl.String}).cast({"g": pl.Enum(levels)})
    getattr(enum, {"to_parquet": "write_parquet", "to_feather": "write_ipc"}[write])(tmp_path / "enum")
    for path in tmp_path.iterdir():
        assert list(nf.fit("y ~ g", path).coef) == ["Intercept", "g[T.mid]", "g[T.high]"]


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        old, new = book.add_worksheet("Old"), book.add_worksheet("New")
        old.write_column(0, 0, ["y", 1])
        new.write_column(0, 0, ["y", 2])
        new.activate()
        old.hide()
    assert values_of(open_source(tmp_path / "book.xlsx", ["y"])) == {"y": [2]}
    assert values_of(read(tmp_path / "book.xlsx", sheet="Old")) == {"y": [1]}


@pytest.mark.parametrize("date_1904", [False, True])
def test_times_and_durations_in_a_sheet_are_days(tmp_path, date_1904):
    columns = {
        "clock": ("h:mm", [0, 0.25, 0.75]),
        "short": ("mm:ss.0", [1.5 / 86_400, "NA", 90 / 86_400]),
        "past midnight": ("h:mm", [0.5, 1.25, 0.75]),
        "long": ("[h]:mm:ss", ["NA", 60.5, 400.25]),
    }
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"date_1904": date_1904}) as book:
        sheet = book.add_worksheet()
        for at, (name, (form, cells)) in enumerate(columns.items()):
            sheet.write_column(1, at + 1, [name, *cells], book.add_format({"num_format": form}))
        dates = [datetime.date(1905, 1, 1), datetime.date(1905, 1, 2), datetime.date(1970, 1, 2)]
        sheet.write_column(1, 5, ["day", *dates], book.add_format({"num_format": "yyyy-mm-dd"}))
    expected = {
        name: [None if cell == "NA" else cell for cell in cells] for name, (_, cells) in columns.items()
    }
    assert values_of(tmp_path / "book.xlsx") == {**expected, "day": [-23_741, -23_740, 1]}


def test_new_error_values_in_a_sheet_are_missing(saved):
    buffer, spilled = io.BytesIO(), io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["y", 1, 2])
        sheet.write_column(0, 1, ["z", 3])
        sheet.write_formula(2, 1, "=1/0", None, "#DIV/0!")
    with zipfile.ZipFile(buffer) as old, zipfile.ZipFile(spilled, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"#DIV/0!", b"#SPILL!"))
    assert values_of(saved(spilled.getvalue())) == {"y": [1, 2], "z": [3, None]}


def test_xls(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for at, (name, cell, form) in enumerate(
        [("y", 1 / 3, "0.0"), ("g", "é", "@"), ("day", 25_571, "yyyy-mm-dd"), ("time", 1.5, "[h]:mm")]
    ):
        sheet.write(0, at, name)
        sheet.write(1, at, cell, xlwt.easyxf(num_format_str=form))
    book.save(tmp_path / "book")
    assert values_of(tmp_path / "book") == {"y": [1 / 3], "g": ["é"], "day": [2], "time": [1.5]}


def test_ods(tmp_path):
    from odf.opendocument import OpenDocumentSpreadsheet
    from odf.table import Table, TableCell, TableRow

    cells = {
        "y": {"valuetype": "float", "value": repr(1 / 3)},
        "day": {"valuetype": "date", "datevalue": "1970-01-03"},
        "time": {"valuetype": "time", "timevalue": "PT36H00M00S"},
    }
    book, table = OpenDocumentSpreadsheet(), Table(name="Data")
    for row in [{"valuetype": "string", "stringvalue": name} for name in cells], cells.values():
        table.addElement(TableRow())
        for cell in row:
            table.lastChild.addElement(TableCell(**cell))
    book.spreadsheet.addElement(table)
    book.save(tmp_path / "book")
    assert values_of(tmp_path / "book") == {"y": [1 / 3], "day": [2], "time": [1.5]}


SURVEY = pd.DataFrame(
    {
        "answer": [3.0, 1, 2, np.nan] * 30,
        "age": [20.0, 99, 30, 40] * 30,
        "town": ["a", "", "é", "b"] * 30,
        "day": [datetime.date(1970, 1, 3)] * 120,
    }
)
LABELS = {"answer": {1: "low", 2: "mid", 3: "high"}, "age": {99: "99 or more"}}


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_are_factors(tmp_path, small_blocks, write):
    path = tmp_path / "survey"
    write(SURVEY, path, variable_value_labels=LABELS)
    for data in path, io.BytesIO(gzip.compress(path.read_bytes())):
        assert values_of(data) == {
            "answer": ["high", "low", "mid", None] * 30,
            "age": SURVEY["age"].tolist(),
            "town": ["a", None, "é", "b"] * 30,
            "day": [2] * 120,
        }
    assert values_of(path, {"answer": Role.NUMBER})["answer"] == [3, 1, 2, None] * 30
    assert values_of(read(path, missing=[3, "low"]))["answer"] == [None, None, "mid", None] * 30
    assert list(nf.fit("age ~ answer", path).coef) == ["Intercept", "answer[T.mid]", "answer[T.high]"]
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(DataError, match="cut short"):
        values_of(path)


def test_missing_codes_of_stata_spss_and_sas(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"y": [1.5, -9, 98]}), tmp_path / "a", missing_ranges={"y": [-9, 98]})
    tagged = pd.DataFrame({"y": [1.5, "a", np.nan]})
    pyreadstat.write_dta(tagged, tmp_path / "b", missing_user_values={"y": ["a"]})
    pyreadstat.write_xport(pd.DataFrame({"y": [1.5, np.nan, np.nan]}), tmp_path / "c")
    pd.DataFrame({"y": [1.5, np.nan, np.nan]}).to_stata(tmp_path / "d", version=114, write_index=False)
    for path in tmp_path.iterdir():
        assert values_of(path) == {"y": [1.5, None, None]}


def test_statas_float_stays_single(tmp_path):
    pd.DataFrame({"y": np.float32([0.1, np.nan])}).to_stata(tmp_path / "data", version=118)
    assert open_source(tmp_path / "data").select({"y": Role.NUMBER}).first().columns["y"].dtype == np.float32


def test_a_missing_reader_names_its_package(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(DataError, match="pip install pyreadstat"):
        values_of(saved(bytes(12) + b"\xc2\xea\x81\x60" + bytes(300)))
