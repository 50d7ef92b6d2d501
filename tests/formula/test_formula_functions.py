"""The functions and spellings of R and patsy."""

import json

import numpy as np
import pandas as pd
import patsy
import pytest
import reference
from designs import columns

import noisefit as nf
from noisefit.formula.coding import Coding
from noisefit.formula.evaluate import Learnt, Values
from noisefit.formula.functions import FUNCTIONS
from noisefit.formula.levels import Numbering
from noisefit.formula.response import read_response
from noisefit.formula.terms import read_formula
from noisefit.sources.base import Factor


@pytest.fixture(scope="module")
def table():
    random, size = np.random.default_rng(2), 400
    hours = pd.to_timedelta(random.integers(0, 24 * 365 * 60, size), unit="h")
    return pd.DataFrame(
        {
            **{name: random.normal(size=size) for name in "xyz"},
            "w": random.uniform(1, 3, size),
            "k": random.choice([4, 10, 6], size),
            "t": np.arange(size) - 50,
            "g": random.choice(list("cab"), size),
            "h": random.choice(list("uvwx"), size),
            "a name": random.normal(size=size),
            "day": pd.Timestamp("1960-01-01") + hours,
        }
    )


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(pi * x)", lambda t: np.pi * t.x),
        ("sin(2 * np.pi * t / 7)", lambda t: np.sin(2 * np.pi * t.t / 7)),
        ("I(2 * t %% 7)", lambda t: 2 * (t.t % 7)),
        ("I(2 * t % 7)", lambda t: 2 * t.t % 7),
        ("log(w, 2)", lambda t: np.log2(t.w)),
        ("log(w, base=1.1)", lambda t: np.log(t.w) / np.log(1.1)),
        ("pmax(x - 1, z, 0)", lambda t: np.max([t.x - 1, t.z, 0 * t.z], axis=0)),
        ("pmin(0, center(x))", lambda t: (t.x - t.x.mean()).clip(upper=0)),
        ("np.maximum(x, z)", lambda t: t.x.clip(lower=t.z)),
        ("minimum(x, 0)", lambda t: t.x.clip(upper=0)),
        ("I(x * (g %in% c('a', 'c')))", lambda t: t.x * t.g.isin(["a", "c"])),
        ("I(x * k %in% [4, 6])", lambda t: t.x * t.k.isin([4, 6])),
        ("I(x * !((t %% 7) %in% c(0, 2:4)))", lambda t: t.x * ~(t.t % 7).isin([0, 2, 3, 4])),
        ("I(x * ((z > 0) == F))", lambda t: t.x * (t.z <= 0)),
        ("Q('a name')", lambda t: t["a name"]),
        ("year(day)", lambda t: t.day.dt.year),
        ("I(month(day) + hour(day) / 24)", lambda t: t.day.dt.month + t.day.dt.hour / 24),
        ("I(x * weekday(day) %in% c('Sat', 'Sun'))", lambda t: t.x * (t.day.dt.day_of_week >= 5)),
        ("I(x * (day >= '1990-01-01'))", lambda t: t.x * (t.day >= "1990-01-01")),
        ("I(x * (as.Date('1990-01-01 12:00') > day))", lambda t: t.x * (t.day < "1990-01-01 12:00")),
        ("I(day - '1990-01-01')", lambda t: (t.day - pd.Timestamp("1990-01-01")) / pd.Timedelta(days=1)),
    ],
)
def test_values(table, term, expected):
    np.testing.assert_allclose(columns(f"y ~ {term}", table)[term], expected(table), rtol=1e-12, atol=1e-11)


def test_a_column_outranks_a_constant(table, tmp_path):
    own = table.assign(pi=table.w, T=table.k, F=4)
    got = columns("log(pi) ~ I(pi * x) + I(x * (T == F)) + poly(T, 2, raw=T)", own)
    np.testing.assert_allclose(got["I(pi * x)"], table.w * table.x)
    np.testing.assert_allclose(got["I(x * (T == F))"], table.x * (table.k == 4))
    np.testing.assert_allclose(got["poly(T, 2, raw=T)[2]"], table.k**2)
    # What pi was at the fit it stays, whatever columns later data has.
    for fitted_to, factor in (table, np.pi), (own, own.pi):
        fit = nf.fit("y ~ 0 + I(pi * x)", fitted_to)
        fit.save(tmp_path / "model.json")
        predicted = nf.load(tmp_path / "model.json").predict(own)
        np.testing.assert_allclose(predicted, fit.coef["I(pi * x)"] * factor * own.x)


@pytest.mark.parametrize(
    "terms",
    [
        "C(g, Sum)",
        "0 + C(g, Sum)",
        "C(g, Sum('a')) * x",
        "C(g, Sum) * C(h, Sum)",
        "C(g, Sum) * h * x",
        "C(g, Sum(omit=0)):x",
        "C(g, Treatment('b')) + C(k, Treatment(reference=6))",
        "C(g, Treatment(2)) + C(h, Treatment)",
        "C(g, levels=['c', 'a', 'b'])",
        "Q('a name'):g",
    ],
)
def test_contrasts_match_patsy(table, terms):
    expected = patsy.dmatrix(terms, table, return_type="dataframe")
    got = columns(f"y ~ {terms}", table)
    assert sorted(got) == sorted(expected)
    for name, values in got.items():
        np.testing.assert_allclose(values, expected[name], err_msg=name)


@pytest.mark.parametrize(
    ("term", "levels"),
    [
        ("factor(k)", "6 10"),
        ("as.factor(k)", "6 10"),
        ("relevel(g, ref='b')", "a c"),
        ("relevel(g, 3)", "a b"),
        ("relevel(factor(k), ref='10')", "4 6"),
        ("relevel(factor(k), ref=6)", "4 10"),
        ("factor(g, levels=c('c', 'b', 'a'))", "b a"),
        ("weekday(day)", "Tue Wed Thu Fri Sat Sun"),
        ("C(month(day), ref=12)", " ".join(map(str, range(1, 12)))),
        ("hour(day)", " ".join(map(str, range(1, 24)))),
        ("g %in% c('a', 'b')", "True"),
    ],
)
def test_levels_and_baselines(table, term, levels):
    assert list(columns(f"y ~ {term}", table))[1:] == [f"{term}[T.{level}]" for level in levels.split()]


def test_weekdays_and_equal_dates(table):
    np.testing.assert_array_equal(
        columns("y ~ weekday(day)", table)["weekday(day)[T.Wed]"], table.day.dt.day_name() == "Wednesday"
    )
    days = {"y": [1, 2, 4], "day": ["30.01.2024", "31.01.2024", "01.02.2024"]}
    assert columns("y ~ day == '2024-01-31'", days)["day == '2024-01-31'[T.True]"].tolist() == [0, 1, 0]


def test_a_quoted_time_equals_itself_in_a_table_and_in_a_file(tmp_path):
    times = pd.date_range("1970-01-02 00:07:11", periods=40, freq="1234567s")
    frame = pd.DataFrame({"y": 1.0, "at": times})
    frame.to_csv(tmp_path / "times.csv", index=False)
    terms = [f"I((at <= '{time}') + (at >= '{time}') + (at == '{time}'))" for time in times]
    for data in frame, tmp_path / "times.csv":
        got = columns(f"y ~ 0 + {' + '.join(terms)}", data)
        np.testing.assert_array_equal(list(got.values()), 1 + 2 * np.eye(len(times)))


def test_times_in_a_zone_follow_their_own_clock(table, tmp_path):
    local = table.assign(day=pd.date_range("2023-10-01", periods=len(table), freq="12h"))
    zoned = local.assign(day=local.day.dt.tz_localize("Europe/Berlin"))
    zoned.to_csv(tmp_path / "zoned.csv", index=False)
    formula = (
        "y ~ month(day) + weekday(day) + hour(day) + I(day >= '2024-01-10') + I(day == '2023-12-24') + day"
    )
    expected = nf.fit(formula, local)
    for data in zoned, tmp_path / "zoned.csv":
        nf.fit(formula, data).save(tmp_path / "model.json")
        fit = nf.load(tmp_path / "model.json")
        np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-8)
        np.testing.assert_allclose(fit.predict(zoned), expected.predict(local), atol=1e-8)


def test_natural_splines_match_r():
    folder = reference.require_folder()
    case = next(c for c in json.loads((folder / "models.json").read_text()) if c["id"] == "ns_airquality")
    fit = nf.fit(case["formula"], pd.read_csv(folder / "data" / case["data"]))
    sigma, loglik, _, predicted, lower, upper = case["expect"]
    new = predicted["get"][0]["args"][0]
    bounds = fit.predict_interval(new)
    got = fit.sigma, fit.loglik, fit.predict(new), bounds["lower"], bounds["upper"]
    for value, expected in zip(got, (sigma, loglik, predicted, lower, upper), strict=True):
        np.testing.assert_allclose(value, expected["value"], rtol=expected["rtol"])


@pytest.mark.parametrize("unit", [1, 1e-150])
def test_natural_splines_have_the_basis_of_r(unit):
    """The coefficients are those of the example on R's help page for ns, which fits the table `women`."""
    weight = [115, 117, 120, 123, 126, 129, 132, 135, 139, 142, 146, 150, 154, 159, 164]
    fit = nf.fit("weight ~ splines::ns(height, df=5)", {"height": np.arange(58, 73) * unit, "weight": weight})
    np.testing.assert_allclose(fit.coef, [114.7447, 15.9474, 25.1695, 33.2582, 50.7894, 45.0363], atol=5e-5)


def test_natural_splines_place_knots_within_stated_bounds(table):
    knots = table.x[table.x.between(-1, 0.5)].quantile([1 / 3, 2 / 3]).tolist()
    by_df = columns("y ~ ns(x, 3, Boundary.knots=c(-1, 0.5))", table)
    by_knots = columns(f"y ~ ns(x, knots={knots}, bounds=[-1, 0.5])", table)
    np.testing.assert_allclose(list(by_df.values()), list(by_knots.values()), atol=1e-12)


def test_fourier_terms(table):
    got = list(columns("y ~ 0 + fourier(t, 365.25 / 7, 2)", table).values())
    angle = 2 * np.pi * table.t / (365.25 / 7)
    np.testing.assert_allclose(got, [f(k * angle) for k in (1, 2) for f in (np.sin, np.cos)], atol=1e-12)


@pytest.mark.parametrize(
    ("terms", "aliased"),
    [
        ("fourier(t, 12, 6)", "fourier(t, 12, 6)[11]"),
        ("fourier(2000 + t / 12, 1, 6)", "fourier(2000 + t / 12, 1, 6)[11]"),
        ("sin(pi * t)", "sin(pi * t)"),
    ],
)
def test_a_wave_that_is_zero_in_every_row_is_not_fitted(table, terms, aliased):
    assert list(nf.fit(f"y ~ {terms}", table).aliased) == [aliased]


def test_files_streams_and_saved_models_agree_with_memory(table, tmp_path):
    formula = (
        "log(w, 3) ~ ns(x, 3) + fourier(day, 365.25, 2) + weekday(day) + year(day) + C(g, Sum) * pmax(z, 0)"
        " + relevel(h, ref='w') + I(day > '1990-06-01') + I(t %% 2 == 0) + sin(pi * z)"
    )
    expected = nf.fit(formula, table)
    table.to_csv(tmp_path / "rows.csv", index=False)
    table.to_parquet(tmp_path / "rows.parquet")
    stream = (table[start : start + 7] for start in range(0, len(table), 7))
    for data in tmp_path / "rows.csv", tmp_path / "rows.parquet", stream:
        fit = nf.fit(formula, data)
        assert list(fit.coef) == list(expected.coef)
        np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-8)
    fit.save(tmp_path / "model.json")
    predicted = nf.load(tmp_path / "model.json").predict(table[:3])
    np.testing.assert_allclose(predicted, expected.predict(table)[:3], rtol=1e-9)


def test_sum_coding_of_many_rows_fits_as_treatment_coding_does(table):
    many = pd.concat([table] * 100)
    summed, plain = (nf.fit(f"y ~ {g} * h + {g}:x", many) for g in ("C(g, Sum)", "g"))
    np.testing.assert_allclose(summed.predict(table), plain.predict(table), atol=1e-10)


@pytest.mark.parametrize("response", ["log(y, 2)", "log(pi * y + 1, base=0.5)", "I(log(y, 7) / pi)"])
def test_a_response_is_undone_with_its_jacobian(response):
    node, y = read_formula(f"{response} ~ 1", (), ("pi",)).response, np.array([0.5, 2.0, 9.0])
    low, at, high = (Values({"y": y + step}, 3, int, Learnt()).floats(node) for step in (-1e-6, 0, 1e-6))
    steps = read_response(node, Learnt())
    np.testing.assert_allclose(steps.apply(y), at)
    np.testing.assert_allclose(steps.undo(at), y)
    np.testing.assert_allclose(np.exp(steps.log_slopes(y)), np.abs(high - low) / 2e-6, rtol=1e-6)


def test_the_log_of_an_impossible_value_is_below_every_response():
    steps = read_response(read_formula("log(y, 2) ~ 1").response, Learnt())
    assert steps.apply(np.array([-1.0, 0.0, 1.0])).tolist() == [-np.inf, -np.inf, 0]


@pytest.mark.parametrize(
    "response", ["pmax(y, 0)", "pmin(1, y)", "I(2 * y % 3)", "I(y %% 3)", "year(y)", "I(!y)"]
)
def test_a_response_that_loses_values_cannot_be_undone(response):
    assert read_response(read_formula(f"{response} ~ 1").response, Learnt()) is None


@pytest.mark.parametrize("terms", ["x + g", "x * g", "x + C(g, Sum)", "x + I(g == 'b')"])
def test_another_level_of_a_factor_that_had_one_is_refused(table, terms):
    fit = nf.fit(f"y ~ {terms}", table[table.g == "a"])
    assert np.isfinite(fit.predict({"x": [1.0], "g": ["a"]})).all()
    for predict in fit.predict, fit.predict_interval:
        with pytest.raises(nf.DataError, match=r"Unknown level '(b|True)'"):
            predict({"x": [1.0], "g": ["b"]})


def test_rows_with_unseen_levels_are_found_without_an_error():
    coding = Coding(read_formula("y ~ g + C(k)"), {"g": Numbering(["a"]), "C(k)": Numbering([1, 2])})
    data = {"g": Factor(np.array([0, 1, -1]), ["a", "b"]), "k": np.array([1, 2, 2])}
    unseen = coding.unseen(Values(data, 3, int, Learnt()))
    assert {factor.label: rows.tolist() for factor, rows in unseen.items()} == {"g": [False, True, False]}


def test_an_unknown_function_lists_all():
    with pytest.raises(nf.FormulaError) as error:
        read_formula("y ~ s(x)")
    assert ", ".join(FUNCTIONS) in str(error.value)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("year(k)", "dates"),
        ("I(k > '2010-01-01')", "dates"),
        ("month(g)", "date"),
        ("I(day > '2010-13-01')", "a date is written"),
        ("I(weekday(day) > 4)", "is a factor"),
        ("I(weekday(day) == 'Monday')", "'Mon'"),
        ("month(day) %in% c('Jan')", "with numbers"),
        ("t %% 7", r"inside I\(\)"),
        ("h %in% g", "a/b"),
        ("log(w, 1)", "base"),
        ("log(w, k)", "must be a number"),
        ("pmax(x)", "two or more"),
        ("fourier(t)", "period"),
        ("ns(x, 2, knots=0)", "either df or"),
        ("bs(x, knots=c('a'))", "must be numbers"),
        ("C(g, Helmert)", "Unknown contrast"),
        ("factor(g, levels=c('a', 'b'))", "does not list the level 'c'"),
        ("relevel(g)", "name the baseline"),
        ("relevel(factor(t %% 3), ref=1)", "in quotes"),
        ("pi", "Unknown column 'pi'"),
        ("I(T - 273)", "Unknown column 'T'"),
    ],
)
def test_wrong_uses_name_the_cause(table, terms, cause):
    with pytest.raises(nf.NoisefitError, match=cause):
        nf.fit(f"y ~ {terms}", table)
