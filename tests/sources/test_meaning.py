"""Headers, cells, number marks, labels and totals are read as their author meant, or refused."""

import datetime
import doctest
import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from columns import values_of

import noisefit as nf
from noisefit.cli import main
from noisefit.errors import DataError
from noisefit.sources import open_source, read
from noisefit.sources.base import Role, text_role
from noisefit.sources.files import source
from noisefit.sources.totals import refuse_totals

SIZES = pytest.mark.parametrize("repeats", [1, 300])


def column_of(saved, cells, sep=";", role=Role.EITHER, **options):
    path = saved(f"k{sep}x\n" + "".join(f"1{sep}{cell}\n" for cell in cells))
    return values_of(read(path, **options), {"x": role})["x"]


@pytest.mark.parametrize("sep", " ,\t;")
@pytest.mark.parametrize("mark", ["# ", "#", "% "])
def test_a_header_in_a_comment(tmp_path, sep, mark):
    path = tmp_path / "data.txt"
    np.savetxt(path, [[1, 2.5], [2, 4.5]], delimiter=sep, header=f"A run\nt{sep}y", comments=mark)
    assert values_of(open_source(path, ["y", "t"])) == {"t": [1, 2], "y": [2.5, 4.5]}


def test_a_number_sign_may_belong_to_a_name(saved):
    assert values_of(open_source(saved("#,y\n1,2\n"), ["y"])) == {"#": [1], "y": [2]}
    assert values_of(open_source(saved("# of rooms,y\n1,2\n"), ["y"])) == {"# of rooms": [1], "y": [2]}


@pytest.mark.parametrize(
    "text",
    [
        "# t y\n1 2.5 0.1\n2 4.5 0.1\n",
        "#t y\n1 2.5 0.1\n2 4.5 0.1\n",
        "t y\n1990 2.5 0.1\n1991 4.5 0.1\n",
        "t,y\n1,2,5\n2,4,5\n",
        "t,y\na,2,5\nb,4,5\n",
    ],
)
def test_a_header_that_lacks_a_name_is_refused(saved, text):
    with pytest.raises(DataError, match="3 cells, but the header has 2"):
        values_of(open_source(saved(text), ["y", "t"]))


@SIZES
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"y" "g"', '"{}" 2.5 "a b"'),
        ('"y"\t"g"', '"car {}"\t2.5\t"a b"'),
        ('"y","g"', '"{}",2.5,"a b"'),
        ("y\tg", "gene{}\t2.5\ta b"),
        ("y;g", "{};2,5;a b"),
    ],
)
def test_row_names_as_r_writes_them(saved, small_blocks, header, row, repeats):
    path = saved("\n".join([header, *(row.format(at + 1) for at in range(2 * repeats))]))
    assert values_of(open_source(path, ["y"])) == {"y": [2.5] * 2 * repeats, "g": ["a b"] * 2 * repeats}


@SIZES
def test_a_time_is_no_date(saved, small_blocks, repeats):
    for date in "2024-01-31", "31.01.2024", "2024-01-31 08:00":
        with pytest.raises(DataError, match=f"'16:00' in row {2 * repeats + 1} "):
            column_of(saved, [date] * 2 * repeats + ["16:00"])
    with pytest.raises(DataError, match="'2024-01-31' in row"):
        column_of(saved, ["16:00"] * 2 * repeats + ["2024-01-31"])
    with pytest.raises(DataError, match="'16:00' in row 1"):
        column_of(saved, ["16:00"], role=Role.DATE)


def test_durations_as_text_are_days(saved):
    cells = ["6:00", "36:00:00", "-12:00:00", "2 days 06:00:00", "-1 days +18:00:00", '"1 day, 0:00:00"']
    assert column_of(saved, cells) == [0.25, 1.5, -0.5, 2.25, -0.25, 1]
    assert column_of(saved, ["50:50", "70:30"]) == ["50:50", "70:30"]


def test_a_stream_does_not_mix_dates_and_numbers():
    blocks = [{"x": [datetime.date(2024, 1, 1)]}, {"x": [20240102]}]
    for data in blocks, blocks[::-1]:
        with pytest.raises(DataError, match="starts with"):
            values_of(data)


@SIZES
@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        (["1.234"], ["1.234,5"], [1234, 1234.5]),
        (["1.234"], ["2.5"], [1.234, 2.5]),
        (["1.234"], ["2.100"], [1.234, 2.1]),
        (["950", "1.100"], ["2,5"], [950, 1100, 2.5]),
        (["950"], ["1.100", "0.5"], [950, 1.1, 0.5]),
    ],
)
def test_the_last_cell_settles_the_mark_of_all(saved, small_blocks, early, late, expected, repeats):
    found = column_of(saved, early * repeats + late, "\t")
    assert found == expected[: len(early)] * repeats + expected[len(early) :]


@SIZES
@pytest.mark.parametrize("sep", "\t|;,")
def test_whole_numbers_beside_three_decimals_are_ambiguous(saved, small_blocks, sep, repeats):
    cells = ["950", "1.100", "1.250", "1.420"] * repeats
    for order in [cells] if sep == "," else [cells, sorted(cells, reverse=True), sorted(cells)]:
        with pytest.raises(DataError, match="decimal="):
            column_of(saved, order, sep)
    assert column_of(saved, cells, sep, thousands=".")[:2] == [950, 1100]
    assert column_of(saved, cells, sep, decimal=".")[:2] == [950, 1.1]


def test_blocks_and_files_never_get_different_marks(saved, small_blocks):
    with pytest.raises(DataError, match="decimal mark"):
        values_of(saved("k\tx\n" + "0.5\t1.234\n" * 300 + "0.5\t2,5\n" * 300))
    paths = [saved("k\tx\n1\t2,5\n", "a.tsv"), saved("k\tx\n1\t1.234\n", "b.tsv")]
    assert values_of(paths)["x"] == [2.5, 1234]
    assert values_of(paths[::-1])["x"] == [1234, 2.5]
    assert values_of(saved('k,x\n"0,5",1.234\n'))["x"] == [1234]


@SIZES
def test_labels_that_are_one_number_stay_apart(saved, small_blocks, repeats):
    cells = ["3.1", "3.2"] * repeats + ["3.10", "3.20"] * repeats
    assert column_of(saved, cells, ",", Role.FACTOR) == cells
    assert column_of(saved, ["0.10", "0.25"] * repeats, ",", Role.FACTOR) == [0.1, 0.25] * repeats
    assert column_of(saved, ["1.125", "2.125"] * repeats, ",", Role.FACTOR) == [1.125, 2.125] * repeats


def test_versions_as_levels_groups_and_clusters(saved):
    frame = pd.DataFrame(
        {"v": ["3.1", "3.10", "3.2", "3.20"] * 5, "y": np.random.default_rng(0).normal(size=20)}
    )
    path = saved(frame.to_csv(index=False))
    assert dict(nf.fit("y ~ C(v)", path).coef) == pytest.approx(dict(nf.fit("y ~ C(v)", frame).coef))
    assert len(nf.fit_groups("y ~ 1", path, by="v")) == 4
    errors = [nf.fit("y ~ 1", data, cov="cluster(v)").se["Intercept"] for data in (path, frame)]
    assert errors[0] == pytest.approx(errors[1])


@SIZES
@pytest.mark.parametrize("role", [Role.EITHER, Role.FACTOR, Role.TEXT])
@pytest.mark.parametrize("word", ["NA", "<NA>", "nan", "NULL", "\\N"])
def test_programs_words_among_labels_are_missing(saved, small_blocks, word, role, repeats):
    assert column_of(saved, ["M", "F"] * repeats + [word], role=role) == ["M", "F"] * repeats + [None]


@SIZES
def test_na_among_capital_codes_is_ambiguous(saved, small_blocks, repeats):
    cells = ["EU", "APAC"] * repeats + ["NA"]
    with pytest.raises(DataError, match=rf"'NA' in row {len(cells)} .* missing=\[\]"):
        column_of(saved, cells)
    assert column_of(saved, cells, missing=[]) == cells
    assert column_of(saved, cells, missing=["."]) == cells
    assert column_of(saved, cells, missing=["NA"])[-1] is None
    assert column_of(saved, cells, role=text_role(cells)) == cells
    assert column_of(saved, ["Asia", *cells])[-1] is None


@SIZES
@pytest.mark.parametrize(
    ("cells", "missing", "expected"),
    [
        (["1.5", ".", "***", "NA"], [".", "***"], [1.5, None, None, None]),
        (["1.5", "-99.99", "-99.990"], [-99.99], [1.5, None, None]),
        (["1.5", "-99.0", "-99"], ["-99"], [1.5, None, None]),
        (["1,5", "-99,99", "-99,990"], [-99.99], [1.5, None, None]),
        (["1,5", "-99,99"], "-99,99", [1.5, None]),
        (["a", "?", "-99", "-99.0"], ["?", -99], ["a", None, None, None]),
        (["1970-01-10", "0000-00-00", "9"], ["0000-00-00", 9], [9, None, None]),
        (["true", "?"], ["?"], [True, None]),
        (["?", "?", "x", "2"], ["?", "x"], [None, None, None, 2]),
    ],
)
def test_stated_codes_are_missing(saved, small_blocks, cells, missing, expected, repeats):
    assert column_of(saved, cells * repeats, missing=missing) == expected * repeats


def test_stated_codes_in_a_file_of_typed_columns(tmp_path):
    columns = {"single": np.float32([0.5, -99.99]), "whole": [3, -9], "g": ["a", "?"]}
    pl.DataFrame(columns).write_parquet(tmp_path / "data")
    data = read(tmp_path / "data", missing=[-99.99, -9, "?"])
    assert values_of(data) == {"single": [0.5, None], "whole": [3, None], "g": ["a", None]}
    assert values_of(data, {"whole": Role.FACTOR}) == {"whole": [3, None]}


def test_the_error_offers_missing(saved):
    with pytest.raises(DataError, match=r"missing=\['\*\*\*'\].*--missing"):
        column_of(saved, ["1", "2", "***"])
    with pytest.raises(DataError, match="missing is"):
        read("data.csv", missing=[None])


PARTS = np.random.default_rng(0).uniform(1, 9, (400, 2)).round(2)


def lines(rows, label="a"):
    return "".join(f"{label},{y:.2f},{x:.2f}\n" for y, x in rows)


def check_totals(data, roles=("y", "x")):
    rows = open_source(data, roles).select(dict.fromkeys(roles, Role.EITHER))
    refuse_totals(rows, ["y"])
    return sum(chunk.size for chunk in rows.chunks())


@pytest.mark.parametrize("size", [5, 400])
def test_totals_are_refused_wherever_they_stand(saved, small_blocks, size):
    parts = PARTS[:size]
    sums, body = parts.sum(axis=0), lines(parts)
    total, averaging = lines([sums], "Total"), lines([[sums[0], sums[1] / size]], "Total")
    for text, row in [
        (body + total, size + 1),
        (total + body, 1),
        (body + total + ",,\nSource: a survey,,\n", size + 1),
        (body + averaging, size + 1),
        (body + lines([[parts[:, 0].mean(), sums[1]]]), None),
        (body + f"Total,{sums[0]:.2f},\n", None),
        (body, None),
    ]:
        path = saved("g,y,x\n" + text)
        if row is None:
            assert check_totals(path) >= size
        else:
            with pytest.raises(DataError, match=f"row {row} .* totals of 'y'"):
                check_totals(path)
    with pytest.raises(DataError, match=r"b\.csv.* totals"):
        check_totals([saved("g,y,x\n" + body, "a.csv"), saved("g,y,x\n" + body + total, "b.csv")])


@pytest.mark.parametrize(
    ("cells", "is_total"),
    [
        ([100, 5, 3, 2, 110], True),
        ([12.25, -40.5, 7.75, 31.01, 10.51], True),
        ([20, 20, 20, 60], True),
        (2 ** np.arange(14), False),
        (0.5 ** np.arange(14), False),
        ([0, 1, 1, 0, 1, 3], False),
        ([0, 0, 25, 0, 25], False),
        ([-14, 31, -22, 17, 12], False),
    ],
)
def test_totals_are_told_from_chance(saved, cells, is_total):
    path = saved("y\n" + "".join(f"{cell}\n" for cell in cells))
    if is_total:
        with pytest.raises(DataError, match="totals"):
            check_totals(path, ["y"])
    else:
        assert check_totals(path, ["y"]) == len(cells)


@SIZES
@pytest.mark.parametrize(
    "labels",
    [["\u2039£10", "£10\u2013£20", "\u203a£20"], ["½\u2013¾", "±5°", "µg/m³"], ["Þórður", "ÅÄÖ", "Müller"]],
)
def test_windows_1252_with_many_signs(saved, small_blocks, labels, repeats):
    rows = b"".join(b"\x81\x9d," + label.encode("cp1252") + b"\n" for label in labels)
    for plain in 0, 100:
        path = saved(b"note,g\n" + b"a,b\n" * plain + rows * repeats)
        assert values_of(path, {"g": Role.EITHER})["g"] == ["b"] * plain + labels * repeats


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [("東京都 おおさか", "shift_jis"), ("北京 上海", "gb18030"), ("Москва Тверь", "cp1251")],
)
def test_other_scripts_ask_for_their_encoding(saved, labels, encoding):
    path = saved("".join(["y,g\n", *(f"1.5,{label}\n" for label in labels.split() * 9)]).encode(encoding))
    with pytest.raises(DataError, match="encoding="):
        values_of(path)
    assert values_of(read(path, encoding=encoding))["g"] == labels.split() * 9


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_text_stream_is_decoded_once(saved, encoding):
    path = saved("y,g\n1,café\n".encode(encoding))
    with open(path, encoding=encoding) as stream:
        assert values_of(read(stream, encoding=encoding))["g"] == ["café"]
    with (
        open(path, encoding="utf-8") as stream,
        pytest.raises(DataError, match="opened as text in an encoding"),
    ):
        values_of(stream)


def test_a_stray_zero_byte_leaves_a_file_text(saved):
    assert values_of(saved("y,note\n1,a\0b\n" + "2,c\n" * 50), {"y": Role.NUMBER})["y"] == [1] + [2] * 50


def test_a_modest_count_needs_another_column_to_be_a_total(saved):
    rows = "9,3\n6,5\n4,7\n18,1\n"
    assert check_totals(saved("y,x\n37,6\n" + rows)) == 5
    for x in 4, 16:
        with pytest.raises(DataError, match="first row"):
            check_totals(saved(f"y,x\n37,{x}\n" + rows))


def test_a_saved_model_keeps_its_level_na(saved, tmp_path):
    nf.fit("y ~ g", {"y": [1, 3, 5, 7], "g": ["NA", "NA", "EU", "EU"]}).save(tmp_path / "model.json")
    assert nf.load(tmp_path / "model.json").predict(saved("g\nNA\nEU\n")) == pytest.approx([2, 6])
    other = nf.fit("y ~ g", {"y": [1, 3, 5, 7], "g": ["US", "US", "EU", "EU"]})
    assert other.predict(saved("g\nNA\nEU\n")) == pytest.approx([np.nan, 6], nan_ok=True)


def test_the_command_takes_missing_codes(saved, capsys):
    path = str(saved("y,g\n1,EU\n2,EU\n4,NA\n7,NA\n-99,EU\n.,NA\n"))
    assert main(["fit", path, "y ~ g", "--missing", ".", "--missing", "-99", "--json", "--no-check"]) == 0
    assert json.loads(capsys.readouterr().out)["coef"] == pytest.approx({"Intercept": 1.5, "g[T.NA]": 4})


def test_a_fit_refuses_totals_in_many_blocks(saved, small_blocks):
    path = saved("g,y,x\n" + lines(PARTS) + lines([PARTS.sum(axis=0)]))
    for formula in "y ~ x", "log(y) ~ center(x)", "y ~ 1":
        with pytest.raises(DataError, match=r"row 401 .* totals"):
            nf.fit(formula, path)


def test_the_example_of_read():
    assert doctest.testmod(source) == (0, 4)


def test_a_closed_stream_is_refused():
    stream = io.StringIO("y\n1\n")
    stream.close()
    with pytest.raises(DataError, match="open for reading"):
        values_of(stream)
