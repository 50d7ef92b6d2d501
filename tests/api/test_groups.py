"""`fit_groups` against `fit` on each group's rows."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import noisefit as nf
from noisefit.api import groups as api
from noisefit.cli.fit import command
from noisefit.design import dataset
from noisefit.design import groups as grouping

NUMBERS = ["estimate", "se", "statistic", "p_value", "lower", "upper"]


def shops(size=600, seed=0):
    random = np.random.default_rng(seed)
    shop = random.integers(0, 4, size)
    x = random.normal(size=size) + 1000 * shop
    return pd.DataFrame(
        {
            "shop": np.array(["d", "b", "a", "c"])[shop],
            "year": random.integers(2020, 2022, size),
            "kind": random.choice(["p", "q", "r"], size),
            "x": x,
            "z": np.where(random.random(size) < 0.05, np.nan, random.normal(size=size)),
            "w": random.integers(0, 4, size),
            "y": shop * (x - 1000 * shop) + random.standard_t(5, size),
        },
        index=np.arange(size) * 2,
    )


def assert_as_alone(result, formula, data, by, level=0.9, **options):
    table = result.table(level)
    table = table.to_pandas() if isinstance(table, pl.DataFrame) else table
    keys = []
    for key, rows in data.groupby(by):
        alone = nf.fit(formula, rows, **options)
        own = table[(table[by] == list(key)).all(axis=1)]
        assert list(own["term"]) == list(alone.coef)
        np.testing.assert_allclose(own[NUMBERS], alone.table(level)[NUMBERS], rtol=1e-7)
        np.testing.assert_allclose(own["scale"], np.nan if alone.scale is None else alone.scale, rtol=1e-9)
        assert set(own["nobs"]) == {alone.nobs}
        assert set(own["status"]) == {"ok"}
        assert str(result[key]) == str(alone)
        keys.append(key if len(by) > 1 else key[0])
    assert list(result) == keys


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y ~ 0 + z + kind", {"weights": "w"}),
        ("y ~ z * kind + offset(x)", {"counts": "w"}),
        ("y ~ poly(x, 2) + scale(w)", {}),
        ("y ~ x", {"cov": "cluster(kind)"}),
        ("y ~ x", {"noise": "laplace", "weights": "w"}),
        ("y ~ x", {"noise": "student_t(df=4)", "scale": "~ z"}),
        ("y ~ x", {"censor": (0, None)}),
    ],
)
@pytest.mark.parametrize("by", [["shop"], ["year", "shop"]])
def test_each_group_is_its_own_fit(formula, options, by):
    data = shops()
    assert_as_alone(nf.fit_groups(formula, data, by=by, **options), formula, data, by, **options)


def test_profile_intervals_reach_the_table():
    data = shops(160)
    result = nf.fit_groups("y ~ 1", data, by="year", noise="skew_normal")
    for level in 0.95, 0.8:
        assert_as_alone(result, "y ~ 1", data, ["year"], level, noise="skew_normal")


@pytest.mark.parametrize("noise", ["gaussian", "quantile(0.3)"])
@pytest.mark.parametrize("held_cells", [1 << 22, 1300, 100])
@pytest.mark.parametrize("source", ["csv", "stream"])
def test_any_source_in_bounded_memory(source, held_cells, noise, tmp_path, monkeypatch):
    monkeypatch.setattr(grouping, "_GATHERED_CELLS", held_cells)
    data = shops().sort_values("shop")
    data.to_csv(tmp_path / "shops.csv", index=False)
    given = tmp_path / "shops.csv" if source == "csv" else (data[at : at + 70] for at in range(0, 700, 70))
    formula = "y ~ x + z + kind"
    assert_as_alone(nf.fit_groups(formula, given, "shop", noise=noise), formula, data, ["shop"], noise=noise)


@pytest.mark.parametrize("compiled", [False, True])
def test_least_squares_needs_no_fit_of_its_own(compiled, monkeypatch):
    monkeypatch.setattr(dataset, "COMPILED_FROM_CELLS", 0 if compiled else 10**9)
    monkeypatch.setattr(api, "fit", lambda *given, **options: pytest.fail("a group was fitted alone"))
    data = shops().dropna()
    table = nf.fit_groups("y ~ x + z + kind", data, by="shop").table()
    for shop, rows in data.groupby("shop"):
        X = np.column_stack([np.ones(len(rows)), rows.x, rows.z, rows.kind == "q", rows.kind == "r"])
        own = table[table.shop == shop]
        np.testing.assert_allclose(own.estimate, np.linalg.lstsq(X, rows.y)[0], rtol=1e-7)


def test_hard_groups_get_the_careful_solver():
    data = shops().fillna(0)
    data.loc[data.shop == "a", "z"] = data.x + 1e-7 * data.z
    data.loc[data.shop == "b", "y"] = 3 * data.x + 1e-9 * data.y
    data.loc[data.shop == "c", "x"] *= 1e-170
    assert_as_alone(nf.fit_groups("y ~ x + z", data, by="shop"), "y ~ x + z", data, ["shop"])


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
@pytest.mark.parametrize("infinite", [False, True])
def test_a_bad_group_does_not_stop_the_rest(noise, infinite):
    data = shops()
    data.loc[data.shop == "a", "x"] = 0.1
    data.loc[data.index[data.shop == "b"][2:], "y"] = np.nan
    data.loc[data.index[data.shop == "c"][0], "y"] = np.inf if infinite else 0
    data.loc[data.index[data.shop == "d"][-3:], "shop"] = None
    result = nf.fit_groups("y ~ x", data, by="shop", noise=noise)
    status, table = result.status, result.table().set_index(["shop", "term"])
    assert status["a"].startswith("aliased: 'x'")
    assert np.isnan(table.estimate["a", "x"])
    assert result["a"].aliased == ("x",)
    assert status["b"].startswith("failed: No residual degrees of freedom")
    assert ("infinity" in status["c"]) == infinite
    assert (status["d"], result.n_dropped) == ("ok", 3)
    assert table.estimate["d", "x"] == pytest.approx(
        nf.fit("y ~ x", data[data.shop == "d"], noise=noise).coef["x"]
    )
    assert "Group 'b' failed" in str(result)
    with pytest.raises(nf.DataError, match="degrees of freedom"):
        result["b"]


def test_a_group_has_its_own_levels():
    data = shops()
    data = data[((data.shop != "a") | (data.kind != "p")) & ((data.shop != "b") | (data.kind == "q"))]
    result = nf.fit_groups("y ~ kind", data, by="shop")
    table = result.table()
    assert list(table.term[table.shop == "a"]) == ["Intercept", "kind[T.r]"]
    assert result.status["b"].startswith("aliased: 'kind'")


def test_labels_keep_their_type_and_declared_order():
    data = shops().assign(big=lambda d: d.year + 2**60, flag=lambda d: d.w > 1, status=lambda d: d.w / 2)
    data["shop"] = pd.Categorical(data.shop, ["d", "unused", "c", "b", "a"])
    assert list(nf.fit_groups("y ~ x", data, by="shop")) == ["d", "c", "b", "a"]
    assert list(nf.fit_groups("y ~ x", data, by=["flag", "big"]))[-1] == (True, 2**60 + 2021)
    table = nf.fit_groups("y ~ x", pl.from_pandas(data), by="status").table()
    assert table["by:status"].unique().sort().to_list() == [0, 0.5, 1, 1.5]


def test_the_dot_leaves_out_the_groups_and_rows_keep_their_index():
    data = shops()[["shop", "x", "y"]]
    fit = nf.fit_groups("y ~ .", data, by="shop")["c"]
    assert list(fit.coef) == ["Intercept", "x"]
    assert fit.influence().index.equals(data.index[data.shop == "c"])


def test_changed_data_is_noticed():
    data = {name: np.array(column) for name, column in shops()[["year", "x", "y"]].items()}
    result = nf.fit_groups("y ~ x", data, by="year")
    data["y"] += 1
    with pytest.raises(nf.DataError, match="changed"):
        result[2020]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "shopp"}, "Did you mean 'shop'"),
        ({"by": []}, "by must be"),
        ({"by": "shop", "noise": "laplace", "cov": "HC3"}, "no meaning"),
        ({"by": "x"}, "degrees of freedom"),
    ],
)
def test_a_bad_request_is_an_error(options, message):
    with pytest.raises(nf.NoisefitError, match=message):
        nf.fit_groups("y ~ w", shops(30), **options)


def test_an_unknown_key_lists_the_groups():
    with pytest.raises(KeyError, match="'a', 'b'"):
        nf.fit_groups("y ~ x", shops(), by="shop")["e"]


def test_the_command(tmp_path):
    data = shops()
    data.to_csv(tmp_path / "shops.csv", index=False)
    arguments = [str(tmp_path / "shops.csv"), "y ~ x", "--by", "shop", "--by", "year"]
    assert "8 groups, 8 ok" in CliRunner().invoke(command, arguments).output
    last = json.loads(CliRunner().invoke(command, [*arguments, "--json"]).output)["table"][-1]
    rows = data[(data.shop == "d") & (data.year == 2021)]
    assert (last["shop"], last["year"], last["term"]) == ("d", 2021, "x")
    assert last["estimate"] == pytest.approx(np.polyfit(rows.x, rows.y, 1)[0])


def test_a_date_finds_its_group():
    days = pd.to_datetime(["2020-01-01", "2020-01-02"] * 4)
    fits = nf.fit_groups("y ~ 1", pd.DataFrame({"y": np.arange(8.0), "day": days}), by="day")
    assert fits[days[1]].coef["Intercept"] == fits[days[1].date()].coef["Intercept"] == pytest.approx(4)
