"""Files as people save them give the values of a clean file, or an error that names the cause."""

import csv
import datetime
import gzip
import io
import os
import subprocess
import sys
import time
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from columns import values_of

import noisefit as nf
from noisefit.errors import DataError
from noisefit.sources import open_source, read
from noisefit.sources.base import Role
from noisefit.sources.files.text import delimited
from noisefit.sources.output import write_csv

CLEAN = {"y": [1.5, 2250.25, -3.0, 4.0], "x": [10, None, 30, 40], "g": ["a", "N/A", "é b", None]}
TEXT = "y,x,g\n1.5,10,a\n2250.25,,N/A\n-3,30,é b\n4,40,\n"
SPELLINGS = {
    "clean": TEXT,
    "no last newline": TEXT[:-1],
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "doubled cr": TEXT.replace("\n", "\r\r\n"),
    "mixed endings": TEXT.replace("a\n", "a\r").replace("b\n", "b\r\n"),
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "quoted decimal commas": TEXT.replace("1.5", '"1,5"').replace("2250.25", '"2.250,25"'),
    "bom": "\ufeff" + TEXT,
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 without bom": TEXT.encode("utf-16-be"),
    "windows": TEXT.encode("cp1252"),
    "sep line": "sep=;\n" + TEXT.replace(",", ";"),
    "titles": 'Sales; by "region", 2024\n\n# y, roughly\n' + TEXT,
    "excel titles": "y,,\nExported,2024-01-05,\n,,\n" + TEXT,
    "blank rows": "\n" + TEXT.replace("a\n", "a\n\n,,\n  \n") + ",,\n\n\n",
    "padding": TEXT.replace(",", " , ").replace("\n", " \n"),
    "padded quotes": TEXT.replace(",é b", ', "é b" '),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in TEXT.splitlines()),
    "na": TEXT.replace(",,", ",NA,"),
    "#n/a": TEXT.replace(",,", ",#N/A,"),
    "thousands": TEXT.replace("2250.25", '"2,250.25"'),
    "swiss": TEXT.replace("2250.25", "2'250.25"),
    "french": TEXT.replace(",", ";").replace(".", ",").replace("2250", "2\u202f250"),
    "money": TEXT.replace("2250.25", '"$2,250.25"').replace("-3", "($3.00)"),
    "true minus": TEXT.replace("-", "\u2212"),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "trailing separators in rows": TEXT.replace("\n", ",\n").replace("g,", "g"),
    "index column": "".join(f"{at or ''},{line}\n" for at, line in enumerate(TEXT.splitlines())),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip of utf-16": gzip.compress(TEXT.encode("utf-16")),
}


@pytest.mark.parametrize("tiny", [True, False])
@pytest.mark.parametrize("needed", [(), ("y",), ("y", "x", "g")])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_one_table(saved, monkeypatch, spelling, needed, tiny):
    if not tiny:
        monkeypatch.setattr(delimited, "_HEAD_BYTES", 8)
    if spelling == "excel titles" and not needed:
        needed = ("x",)  # a row with one cell empty could be a header
    assert values_of(open_source(saved(SPELLINGS[spelling]), needed)) == CLEAN


@pytest.mark.parametrize(
    "spelling", ["clean", "crlf", "cr", "decimal commas", "all quoted", "na", "thousands"]
)
@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))])
def test_spellings_in_many_blocks(saved, small_blocks, spelling, pack):
    header, *rows = SPELLINGS[spelling].splitlines(keepends=True)
    source = open_source(saved(pack(header + "".join(rows) * 60)))
    assert values_of(source) == {name: column * 60 for name, column in CLEAN.items()}


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc", "write_ipc_stream", "write_excel"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_binary_formats_by_content(saved, small_blocks, write, pack):
    frame, buffer = pl.concat([pl.DataFrame(CLEAN)] * 30), io.BytesIO()
    getattr(frame, write)(buffer)
    assert values_of(saved(pack(buffer.getvalue()), "data [1].bin")) == frame.to_dict(as_series=False)
    assert values_of(io.BytesIO(pack(buffer.getvalue()))) == frame.to_dict(as_series=False)
    with pytest.raises(DataError, match="cut short"):
        values_of(saved(pack(buffer.getvalue())[:-40]))


def test_random_cells_survive_any_cut(saved, small_blocks):
    random = np.random.default_rng(0)
    pieces = ["a", "b,", '"', "x\ny", "\u2028z", "x^", "中"]
    labels = ["".join(random.choice(pieces, 3)) + "." for _ in range(400)]
    numbers = random.normal(size=400).tolist()
    text = io.StringIO()
    csv.writer(text).writerows([("名 字", "y"), *zip(labels, numbers, strict=True)])
    assert values_of(saved(text.getvalue())) == {"名 字": [label.strip() for label in labels], "y": numbers}


def test_stray_quotes_are_text(saved, small_blocks):
    labels = ['5" nail' if row % 70 == 3 else "bolt" for row in range(200)]
    text = "y,g\n" + "".join(f"{row},{label}\n" for row, label in enumerate(labels))
    assert values_of(saved(text)) == {"y": list(range(200)), "g": labels}


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("7", "2.5", [7, 2.5]),
        ("7", "2,5", [7, 2.5]),
        ("1,234", "2,5", [1.234, 2.5]),
        ("1,234", "1,234,567", [1234, 1234567]),
        ("", "word", [None, "word"]),
        ("NA", "word", [None, "word"]),
        ("NA", "3", [None, 3]),
        ("01/01/1970", "13/01/1970", [0, 12]),
        ("01/02/1970", "01/13/1970", [1, 12]),
        ("plain", "café crème", ["plain", "café crème"]),
    ],
)
def test_late_rows_settle_a_column(saved, small_blocks, early, late, expected):
    text = "y;x\n" + f"1;{early}\n" * 500 + f"1;{late}\n"
    assert values_of(saved(text.encode("cp1252")))["x"] == [expected[0]] * 500 + [expected[1]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["4", "6.0", "NA"], [4, 6, None]),
        (["7"] * 500 + ["7b"], ["7"] * 500 + ["7b"]),
        (["007", "7"], ["007", "7"]),
        (["12345678901234567", "12345678901234568"], ["12345678901234567", "12345678901234568"]),
        (["TRUE", "false"], [True, False]),
    ],
)
def test_factors_keep_their_labels_apart(saved, small_blocks, cells, expected):
    path = saved("y,g\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert values_of(path, {"g": Role.FACTOR})["g"] == expected
    assert values_of(path, {"g": Role.VERBATIM})["g"] == cells


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y"),
        *(
            "%Y年%m月%d日",
            "%Y-%m-%d %H:%M",
            "%Y-%m-%dT%H:%M:%S",
            "%m/%d/%Y %I:%M %p",
            "%Y-%m-%dT%H:%M:%S.%f%z",
        ),
    ],
)
def test_dates_are_days(saved, form):
    zone = datetime.timezone(datetime.timedelta(hours=-3.5 if "%z" in form else 0))
    hour = 15 if "%M" in form else 0
    moments = [datetime.datetime(2024, month, day, hour, tzinfo=zone) for month, day in [(2, 1), (9, 25)]]
    path = saved("y;day\n" + "".join(f"1;{moment.strftime(form)}\n" for moment in moments))
    assert values_of(path)["day"] == [moment.timestamp() / 86400 for moment in moments]


@pytest.mark.parametrize(
    ("text", "option", "settled", "expected"),
    [
        ('y,x\n1,"1,234"\n', "decimal", {"decimal": ","}, 1.234),
        ("y\tx\n1\t1,234\n", "decimal", {"thousands": ","}, 1234),
        ("y;x\n1;1.234\n", "decimal", {"decimal": ","}, 1234),
        ("y;x\n1;1.234\n", "decimal", {"decimal": "."}, 1.234),
        ("y,x\n1,01/02/1970\n", "dayfirst", {"dayfirst": True}, 31),
        ("y,x\n1,01/02/1970\n", "dayfirst", {"dayfirst": False}, 1),
        ("y,x\n1,北京市海淀区\n".encode("gb18030"), "encoding", {"encoding": "gb18030"}, "北京市海淀区"),
    ],
)
def test_ambiguity_names_the_option(saved, text, option, settled, expected):
    with pytest.raises(DataError, match=option):
        values_of(saved(text))
    assert values_of(read(saved(text), **settled))["x"] == [expected]


def test_other_columns_show_the_decimal_mark(saved):
    assert values_of(saved("y;x\n2,5;1.234\n"))["x"] == [1234]
    assert values_of(saved('y,x\n2.5,"1,234"\n'))["x"] == [1234]


@pytest.mark.parametrize("before", [3, 300])
@pytest.mark.parametrize("used", ["y", "yxz"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("?,2,3\n", r"'\?' in row {}"),
        ("1,2\n1,2,3\n", "row {} .* 2 cells"),
        ("1,2,3,4\n1,2,3\n", "row {} .* 4 cells"),
        ("1,2,3,4\n1,2\n", "row {} .* 4 cells"),
        ('1,2,"3\n1,2,3\n', "row {} .* never closed"),
        ("1,", "row {} .* cut off"),
    ],
)
def test_faults_name_their_row(saved, small_blocks, before, used, rows, message):
    path = saved("y,x,z\n" + "1,2,3\n" * before + rows)
    with pytest.raises(DataError, match=message.format(before + 1)):
        values_of(path, dict.fromkeys(used, Role.EITHER))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "nothing in"),
        ("\n\n", "No header"),
        ("y,y\n1,2\n", "2 columns .* named 'y'"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], "cut short"),
        (bytes(range(256)) * 4, "format is unknown"),
        (b"\xd0\xcf\x11\xe0 and so on", "as a workbook"),
    ],
)
def test_unusable_files(saved, content, message):
    with pytest.raises(DataError, match=message):
        values_of(saved(content))


@pytest.mark.parametrize(
    "options", [{"sep": "ab"}, {"decimal": "x"}, {"encoding": "hex"}, {"decimal": ",", "thousands": ","}]
)
def test_bad_options(options):
    with pytest.raises(DataError, match=next(iter(options))):
        read("data.csv", **options)


def test_odd_shapes(saved):
    assert values_of(saved("y,x\n")) == {"y": [], "x": []}
    assert values_of(saved("x\n1\n\n3\n\n\n")) == {"x": [1, None, 3]}
    assert values_of(open_source(saved("x\n1,5\n2,5\n"), ["x"])) == {"x": [1.5, 2.5]}
    assert values_of(open_source(saved("  y   x\n 1.5  2\n10.5  3 \n"), ["y"])) == {
        "y": [1.5, 10.5],
        "x": [2, 3],
    }


def test_patterns_lists_and_folders(saved, tmp_path):
    paths = [saved("y,x\n1,2\n", "part-2.csv"), saved("x,other,y\n4,0,3\n", "part-10.csv")]
    for data in (paths, str(tmp_path / "part-*.csv"), tmp_path):
        assert values_of(data) == {"y": [1, 3], "x": [2, 4]}
    with pytest.raises(DataError, match=r"short\.csv.* Unknown column 'x'"):
        values_of([*paths, saved("y,z\n1,2\n", "short.csv")])
    with pytest.raises(DataError, match="No file matches"):
        values_of(str(tmp_path / "*.tsv"))


def test_workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        book.add_worksheet("Notes").write_row(0, 0, ["nothing", "here"])
        sheet = book.add_worksheet("Data")
        sheet.write(1, 1, "A title")
        sheet.write_row(3, 1, ["y", "day", "g", "flag"])
        sheet.write_row(4, 1, [1.23456789e-12, datetime.date(1970, 1, 3), "NA", True])
        sheet.write_row(6, 1, ["NA", datetime.datetime(1970, 1, 1, 6), "b", False])
        sheet.write_row(7, 1, [" 2.5", None, "b", True])
    expected = {"y": [1.23456789e-12, None, 2.5], "day": [2, 0.25, None], "g": [None, "b", "b"]}
    for data in (open_source(path, ["y"]), read(path, sheet="Data"), read(path, sheet=2)):
        assert values_of(data) == {**expected, "flag": [True, False, True]}
    with pytest.raises(DataError, match="Did you mean 'Data'"):
        values_of(read(path, sheet="date"))


def test_whole_rows_come_as_written(saved, small_blocks):
    pairs = list(open_source(saved("id,x,id\n" + "007, 1.50,a\n" * 100)).records({"x": Role.NUMBER}))
    assert len(pairs) > 1
    assert b"".join(rows.csv() for rows, _ in pairs) == b"007, 1.50,a\n" * 100
    assert np.concatenate([chunk.columns["x"] for _, chunk in pairs]).tolist() == [1.5] * 100


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("sep", ",;")
def test_rows_are_written_back_whole_and_inert(saved, small_blocks, ending, sep):
    notes = ["plain"] * 100 + ["=1+1", "-5", "-A1", 'a, "b"', "two\nlines", ""] + ["plain"] * 100
    text, output = io.StringIO(), io.BytesIO()
    csv.writer(text, delimiter=sep, lineterminator=ending).writerows(
        [("x", "id", "note"), *(("-1.50", "007", note) for note in notes)]
    )
    blocks = open_source(saved(text.getvalue())).records({"x": Role.NUMBER})
    write_csv(
        (rows.with_columns(twice=2 * chunk.columns["x"], label=pl.lit('@a,"b"')) for rows, chunk in blocks),
        output,
    )
    header, *rows = csv.reader(io.StringIO(output.getvalue().decode(), newline=""))
    assert header == ["x", "id", "note", "twice", "label"]
    inert = [f"'{note}" if note in ("=1+1", "-A1") else note for note in notes]
    assert rows == [["-1.50", "007", note, "-3.0", '\'@a,"b"'] for note in inert]


@pytest.mark.parametrize("hint", [False, True])
def test_text_is_parsed_once_when_passes_are_expected(saved, small_blocks, monkeypatch, hint):
    path = saved("y,x\n" + "1,2\n" * 1000)
    rows = open_source(path).select({"y": Role.NUMBER})
    if hint:
        rows.expect_passes()
    for _ in range(1 if hint else 2):
        assert sum(chunk.size for chunk in rows.chunks()) == 1000
    monkeypatch.delattr(pl, "read_csv")
    assert sum(chunk.columns["y"].sum() for chunk in rows.chunks()) == 1000
    path.write_text("y,x\n" + "3,2\n" * 1000)
    os.utime(path, (0, 0))
    with pytest.raises(DataError, match="changed"):
        list(rows.chunks())


def test_standard_input_and_few_imports():
    script = (
        "import sys; from noisefit.sources import open_source; from noisefit.sources.base import Role\n"
        "print(open_source('-').select({'y': Role.EITHER}).first().columns['y'].sum())\n"
        "print(*{'pandas', 'polars', 'pyarrow', 'charset_normalizer', 'rich'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], input=TEXT.encode(), capture_output=True, check=True
    )
    assert done.stdout.split() == [b"2252.75"]


def far_cell():
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "y")
        sheet.write(1_000_000, 16_000, 1)
    return buffer.getvalue()


def swollen_workbook():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(270 << 20))
    return buffer.getvalue()


@pytest.mark.parametrize(
    "make",
    [
        lambda: ",".join(f"c{at}" for at in range(300_000)) + "\n",
        lambda: "y,g\n1," + "a" * 200_000 + "\n",
        lambda: "y,g\n1," + "a" * 50_000_000,
        lambda: "a" * 50_000_000,
        lambda: gzip.compress(b"1,2\n" * (70 << 20), 4),
        far_cell,
        swollen_workbook,
    ],
)
def test_limits_are_refused_quickly(saved, make):
    path = saved(make())
    began = time.process_time()
    with pytest.raises(DataError, match=r"limit|at most"):
        values_of(path)
    assert time.process_time() - began < 1


def column_file(saved, cells):
    return saved("y;x\n" + "".join(f"{row % 3};{cell}\n" for row, cell in enumerate(cells)))


def command(*arguments, piped=""):
    return subprocess.run(
        [sys.executable, "-m", "noisefit", *map(str, arguments)], input=piped, capture_output=True, text=True
    )


def test_prediction_from_files_tells_dates_from_numbers(saved):
    numbers, dates, times = (
        ["1", "2", "4"],
        ["2024-01-01", "2024-01-02", "2024-01-04"],
        ["6:00", "9:00", "15:00"],
    )
    for fitted, refused in [(numbers, dates), (dates, ["20240103"]), (times, dates)]:
        fit = nf.fit("y ~ x", column_file(saved, fitted))
        expected = np.polyval(np.polyfit([1, 2, 4], [0, 1, 2], 1), [1, 2, 4])
        assert fit.predict(column_file(saved, fitted)) == pytest.approx(expected)
        with pytest.raises(DataError, match=r"Column 'x'.* row 1.* the model"):
            fit.predict(column_file(saved, refused))
    assert fit.predict({"x": [datetime.time(6)]}) == pytest.approx(expected[0])


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
def test_files_from_pandas_keep_their_factors(tmp_path, small_blocks, write):
    frame = pd.DataFrame(
        {
            "y": np.random.default_rng(0).normal(size=60),
            "size": pd.Categorical([1, 2, 10, None, 2] * 12),
            "day": pd.Categorical(pd.to_datetime(["2024-01-01", "2024-02-01"] * 30)),
            "g": pd.Categorical(list("abc") * 20),
        },
        index=np.arange(60) ** 2,
    )
    getattr(frame, write)(tmp_path / "data")
    assert dict(nf.fit("y ~ .", tmp_path / "data").coef) == pytest.approx(dict(nf.fit("y ~ .", frame).coef))
    assert values_of(io.BytesIO((tmp_path / "data").read_bytes())) == values_of(frame)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"6/15/{year}" for year in range(55, 90)], "'6/15/55' in row 1.* 1900s or the 2000s.* four digits"),
        (["15-Jun-75", "15-Jun-45 10:00 +0100"], "row 2.* 1900s or the 2000s"),
        (
            [f"24/01/{day:02}" for day in range(1, 29)],
            "day or the year comes first.* four digits.* dayfirst=True",
        ),
        (
            [f"{day}-01-24" for day in range(13, 29)],
            "day or the year comes first.* four digits.* dayfirst=True",
        ),
        (["1/31/69"], "1900s or the 2000s"),
        (["01-02-03", "01-02-04"], "day, the month or the year comes first"),
        (["0.5", "1,5"] * 4, "'1,5' in row 2.* decimal mark"),
        (["0.5"] * 200 + ["1,5"] * 200, "decimal mark"),
        (["13/01/2024", "01/13/2024"], "row 2.* not a date like"),
        (["1", ".", "2", "."], r"'\.' in row 2.* C\(\)"),
        (["?"] * 500 + ["2.5"], r"'\?' in row 1 "),
        (["2024-01-01", "-", "-"], "'-' in row 2"),
    ],
)
def test_doubtful_columns_are_refused(saved, small_blocks, cells, message):
    with pytest.raises(DataError, match=message):
        values_of(column_file(saved, cells))
    assert values_of(column_file(saved, cells), {"x": Role.FACTOR})["x"] == cells


@pytest.mark.parametrize(
    ("cells", "dayfirst", "expected"),
    [
        (["1/31/24", "2/1/24"], None, ["2024-01-31", "2024-02-01"]),
        (["13/01/24", "28/01/24"], None, ["2024-01-13", "2024-01-28"]),
        (["12/31/99", "1/31/01"], None, ["1999-12-31", "2001-01-31"]),
        (["1/31/24", "1/31/35", "1/31/2055"], None, ["2024-01-31", "2035-01-31", "2055-01-31"]),
        (["99/01/01", "99/01/02"], None, ["1999-01-01", "1999-01-02"]),
        (["1/31/70"], None, ["1970-01-31"]),
        (["13-01-24", "28-01-24"], True, ["2024-01-13", "2024-01-28"]),
        (["31/12/19", "31/12/20"], True, ["2019-12-31", "2020-12-31"]),
        *(
            (months, None, ["2020-01-01", "2020-12-01"])
            for months in [
                ("2020-01", "2020-12"),
                ("2020/01", "2020/12"),
                ("01/2020", "12/2020"),
                ("Jan 2020", "December 2020"),
                ("2020年1月", "2020年12月"),
            ]
        ),
    ],
)
def test_short_dates(saved, cells, dayfirst, expected):
    days = np.array(expected, "datetime64[D]").astype(int).tolist()
    assert values_of(read(column_file(saved, cells), dayfirst=dayfirst))["x"] == days


@pytest.mark.parametrize("cells", [["*", "**"], ["-"] * 500 + ["a"], ["+", "-", "0"], ["2010-11", "2011-12"]])
def test_marks_and_seasons_are_labels(saved, small_blocks, cells):
    assert values_of(column_file(saved, cells))["x"] == cells


@pytest.mark.parametrize("repeats", [1, 300])
@pytest.mark.parametrize("sep", ",\t")
def test_prediction_keeps_empty_rows_above_data(saved, small_blocks, repeats, sep):
    fit = nf.fit("y ~ x", {"x": [0, 1, 2, 3], "y": [0.5, 0.5, 1.5, 3.5]})
    path = saved(("x,k\n1,1\n" + ",\n" * repeats + "\n3,1\n" + ",\n" * repeats).replace(",", sep))
    np.testing.assert_allclose(fit.predict(path), [1, *[np.nan] * repeats, 3])
    assert values_of(path)["x"] == [1, 3]


def test_prediction_keeps_empty_rows_of_a_sheet(tmp_path):
    pl.DataFrame({"x": [1, None, 3, None], "k": [1, None, 1, None]}).write_excel(tmp_path / "new.xlsx")
    assert values_of(open_source(tmp_path / "new.xlsx", ["x"], empty_rows=True))["x"] == [1, None, 3]


def test_commands_keep_rows_and_guard_files(saved, tmp_path):
    text, model = "x,y\n0,0.5\n1,0.5\n2,1.5\n3,3.5\n", tmp_path / "model.json"
    data = saved(text, "d2.csv")
    nf.fit("y ~ x", data).save(model)
    assert command("predict", model, "-", piped="x,k\n1,1\n,\n3,1\n").stdout.splitlines()[2] == ",,,,"
    assert "ends in .gz" in command("predict", model, data, "-o", tmp_path / "out.csv.gz").stderr
    assert "would replace" in command("fit", tmp_path / "d2*.csv", "y ~ x", "--report", data).stderr
    assert "would replace" in command("predict", model, tmp_path, "-o", data).stderr
    assert data.read_text() == text
    assert sorted(os.listdir(tmp_path)) == ["d2.csv", "model.json"]


def test_partitioned_folder_gets_advice_that_works(tmp_path):
    pl.DataFrame({"y": [1, 2], "year": [2023, 2024]}).write_parquet(tmp_path, partition_by="year")
    with pytest.raises(DataError, match=r"\*\.parquet'.* pl\.scan_parquet\(.*hive_partitioning=True"):
        values_of(tmp_path)
    assert values_of(str(tmp_path / "**" / "*.parquet"))["y"] == [1, 2]
    assert values_of(pl.scan_parquet(tmp_path, hive_partitioning=True))["year"] == [2023, 2024]
