"""Changes to the data that must not change the fit, for every kind of noise."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisefit as nf
from noisefit.design import dataset

FORMULA = "y ~ x + z + g"
MODELS = [
    {},
    {"cov": "HC3"},
    {"cov": "cluster(firm)"},
    {"noise": "laplace"},
    {"noise": "quantile(0.8)"},
    {"noise": "student_t"},
    {"noise": "logistic", "cov": "HC1"},
    {"noise": "huber"},
    {"noise": "skew_normal"},
    {"noise": "skew_t"},
    {"scale": "~ z + g"},
    {"censor": ("floor", None)},
]
each_model = pytest.mark.parametrize(
    "options", MODELS, ids=lambda options: "-".join(map(str, options.values()))
)
seeded = settings(max_examples=4, derandomize=True, deadline=None, database=None)


def sample(seed, size=301):
    random = np.random.default_rng(seed)
    x, z, g = random.normal(size=size), random.uniform(size=size), random.choice(list("abc"), size)
    noise = (2 * np.abs(random.normal(size=size)) + random.normal(size=size)) / random.gamma(
        3, 1 / 3, size
    ) ** 0.5
    y = 1 + 2 * x - z + (g == "b") + noise
    return pd.DataFrame(
        {"y": y, "x": x, "z": z, "g": g, "firm": random.integers(20, size=size), "floor": 0.0}
    )


def assert_same(one, other, rtol=1e-6):
    assert list(one.coef) == list(other.coef)
    assert one.nobs == other.nobs
    assert one.loglik == pytest.approx(other.loglik, rel=1e-9)
    if not any("unique" in note for note in one.notes):
        np.testing.assert_allclose(np.asarray(one.coef), np.asarray(other.coef), rtol=rtol, atol=rtol)
        np.testing.assert_allclose(np.asarray(one.se), np.asarray(other.se), rtol=100 * rtol)


@each_model
@seeded
@given(st.integers(0, 1000), st.sampled_from([-150, -8, 9, 150]), st.sampled_from([-150, -3, 12, 150]))
def test_units(options, seed, x_power, y_power):
    data, x_unit, y_unit = sample(seed), 10.0**x_power, 10.0**y_power
    plain = nf.fit(FORMULA, data, **options)
    scaled_data = data.assign(x=data.x * x_unit, y=data.y * y_unit)
    scaled = nf.fit(FORMULA, scaled_data, **options)
    assert scaled.coef["x"] * x_unit / y_unit == pytest.approx(plain.coef["x"], rel=1e-6)
    assert scaled.se["x"] * x_unit / y_unit == pytest.approx(plain.se["x"], rel=1e-4)
    uncensored = (data.y > 0).sum() if "censor" in options else len(data)
    assert scaled.loglik + uncensored * np.log(y_unit) == pytest.approx(plain.loglik, rel=1e-8)
    kind = "confidence" if plain.noise.working else "prediction"
    np.testing.assert_allclose(
        scaled.predict_interval(scaled_data[:5], kind=kind) / y_unit,
        plain.predict_interval(data[:5], kind=kind),
        rtol=1e-4,
    )


@each_model
@seeded
@given(st.integers(0, 1000), st.sampled_from([2015.0, -1.7e9]), st.sampled_from([-1e3, 1e8]))
def test_offsets(options, seed, x_shift, y_shift):
    data = sample(seed)
    moved = data.assign(x=data.x + x_shift, y=data.y + y_shift, floor=y_shift)
    plain = nf.fit(FORMULA, moved.assign(x=moved.x - x_shift, y=moved.y - y_shift, floor=0.0), **options)
    shifted = nf.fit(FORMULA, moved, **options)
    assert shifted.loglik == pytest.approx(plain.loglik, rel=1e-9)
    assert (shifted.coef["x"], shifted.se["x"]) == pytest.approx((plain.coef["x"], plain.se["x"]), rel=1e-5)


@each_model
def test_order_of_rows_and_columns(options):
    data = sample(1)
    shuffled = data.sample(frac=1, random_state=0)[data.columns[::-1]]
    assert_same(nf.fit(FORMULA, shuffled, **options), nf.fit(FORMULA, data, **options))


@each_model
def test_a_zero_weight_deletes_the_row(options):
    data, formula = sample(2), "y ~ poly(x, 2) + scale(z) + g"
    data["w"] = np.where((data.g == "a") | (data.x > 1.5), 0, 1 + data.z)
    data.loc[data.w.idxmin(), "z"] = np.inf
    options = {**options, "weights": "w"}
    assert_same(nf.fit(formula, data, **options), nf.fit(formula, data[data.w > 0], **options))


@pytest.mark.parametrize("options", [*MODELS, {"cov": "hac(3)"}], ids=str)
def test_a_count_repeats_the_row(options):
    data, formula = sample(3), "y ~ center(x) + bs(z, df=4) + g"
    data["n"] = np.random.default_rng(0).integers(0, 6, len(data))
    repeated = data.loc[data.index.repeat(data.n)]
    assert_same(nf.fit(formula, data, counts="n", **options), nf.fit(formula, repeated, **options))


@pytest.mark.parametrize("options", [*MODELS, {"cov": "hac(3)"}, {"cov": "cluster(firm, g)"}], ids=str)
def test_any_split_into_blocks_and_either_path(options, monkeypatch):
    data, formula = sample(4).sort_values("g"), "y ~ poly(x, 2) + scale(z) * g"
    data.loc[::17, "z"] = np.nan
    whole = nf.fit(formula, data, **options)
    cuts = [0, 0, 1, 40, 41, 200, len(data)]
    blocks = (data[begin:end] for begin, end in itertools.pairwise(cuts))
    assert_same(nf.fit(formula, blocks, **options), whole)
    monkeypatch.setattr(dataset, "COMPILED_FROM_CELLS", 0)
    compiled = nf.fit(formula, data, **options)
    assert_same(compiled, whole)
    assert compiled.n_dropped == whole.n_dropped == data.z.isna().sum()


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda table: pl.from_pandas(table).lazy(),
        pa.Table.from_pandas,
        lambda table: table.to_dict("list"),
        lambda table: table.astype({"g": "category", "firm": np.uint8}),
        lambda table: table.astype({"g": object, "firm": float}),
        lambda table: table.convert_dtypes(),
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_table_libraries_and_types(convert):
    data, formula = sample(5), "y ~ x * g + C(firm) + I(firm * firm * z)"
    data.loc[3, "x"] = data.loc[7, "g"] = None
    fit, expected = nf.fit(formula, convert(data)), nf.fit(formula, data)
    assert_same(fit, expected, 1e-11)
    np.testing.assert_allclose(expected.predict(convert(data)), fit.predict(data), rtol=1e-10)


@pytest.mark.parametrize("size", [50, 60_000])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [float, np.float32, np.int16, np.uint8, bool, np.float16, ">f8", object])
def test_array_types_and_orders(dtype, order, size):
    random = np.random.default_rng(6)
    X, y = random.integers(0, 2 if dtype is bool else 100, (size, 4)), random.normal(size=size)
    expected = np.linalg.lstsq(np.c_[np.ones(size), X], y)[0]
    fit = nf.fit_arrays(X.astype(dtype, order=order), y)
    np.testing.assert_allclose(np.asarray(fit.coef), expected, rtol=1e-8)
    assert list(fit.coef) == ["Intercept", "x0", "x1", "x2", "x3"]


def test_arrays_take_the_options_of_a_table():
    data = sample(7).assign(w=lambda table: 1 + table.z, n=lambda table: table.firm % 3)
    X, named = data[["x", "z"]].to_numpy(), data.rename(columns={"x": "x0", "z": "x1"})
    arrays = {"weights": data.w, "counts": data.n.tolist(), "censor": (data.floor, 8), "clusters": data.g}
    columns = {"weights": "w", "counts": "n", "censor": ("floor", 8), "cov": "cluster(g)"}
    expected = nf.fit("y ~ 0 + x0 + x1", named, scale="~ x1", **columns)
    for scale in "~ x1", X[:, 1]:
        fit = nf.fit_arrays(X, data.y, intercept=False, scale=scale, **arrays)
        assert_same(fit, expected)
        np.testing.assert_allclose(fit.predict(X), expected.predict(named), rtol=1e-6)


def test_a_table_as_x_is_matched_by_name():
    data = sample(8)
    fit = nf.fit_arrays(data[["x", "z"]], data.y)
    expected = nf.fit("y ~ x + z", data).predict(data)
    for new in data[["z", "g", "x"]], data[["x", "z"]].to_numpy(), pl.from_pandas(data):
        np.testing.assert_allclose(fit.predict(new), expected)
    np.testing.assert_allclose(fit.predict([data.x[0], data.z[0]]), expected[:1])
    with pytest.raises(nf.DataError, match="3 columns"):
        fit.predict(np.ones((2, 3)))
