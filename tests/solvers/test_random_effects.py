"""Random effects against the dense Gaussian likelihood, closed forms and invariances."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats
from threadpoolctl import threadpool_limits

import noisefit as nf
from noisefit.solvers.dependent.random_effects import cholesky, refusals

M = {
    "g": np.repeat(list("abcde"), 4),
    "x": np.tile([1.0, 2, 3, 4], 5),
    "y": np.ravel(
        [
            [2.1, 3.9, 6.2, 7.8],
            [5.2, 5.9, 7.1, 7.7],
            [0.3, 3.4, 5.8, 9.1],
            [7, 8.9, 10.4, 12.6],
            [3.9, 4.2, 4.9, 5.1],
        ]
    ),
}
# For each formula's terms: the grouping, and whether its columns are the intercept, x or both.
MODELS = {
    "(1 | a)": [("a", [0])],
    "(x | a)": [("a", [0, 1])],
    "(x || a)": [("a", [0]), ("a", [1])],
    "(1 | top) + (1 | a)": [("top", [0]), ("a", [0])],
    "(x | a) + (1 | b)": [("a", [0, 1]), ("b", [0])],
    "(1 | a) + (1 | top) + (x | b)": [("a", [0]), ("top", [0]), ("b", [0, 1])],
}
EFFECTS = ["Intercept", "x"]


def simulated(rows=240, levels=24, seed=0):
    rng = np.random.default_rng(seed)
    a, b, x = rng.integers(levels, size=rows), rng.integers(9, size=rows), rng.normal(1, 1, rows)
    w, top = rng.uniform(0.3, 3, rows), a % (levels // 4)
    y = 2 + x + rng.normal(size=rows) / np.sqrt(w) + 2 * rng.normal(size=levels)[top]
    for codes in (a, b):
        y += rng.normal(size=levels)[codes] + 0.7 * rng.normal(size=levels)[codes] * x
    return pl.DataFrame({"y": y, "x": x, "a": a, "b": b, "top": top, "w": w})


DATA = simulated()


def columns(data):
    return np.column_stack([np.ones(len(data)), data["x"]])


def term_covariance(estimates, grouping, places):
    sds = np.array([estimates[f"sd({EFFECTS[at]}|{grouping})"] for at in places])
    correlation = estimates.get(f"cor(Intercept,x|{grouping})", 0)
    return np.outer(sds, sds) * np.where(np.eye(len(sds)), 1, correlation)


def shared(estimates, terms, left, right):
    """The covariance that the groups give to two sets of rows."""
    total = 0
    for grouping, places in terms:
        same = left[grouping].to_numpy()[:, None] == right[grouping].to_numpy()
        covariance = term_covariance(estimates, grouping, places)
        total = total + same * (columns(left)[:, places] @ covariance @ columns(right)[:, places].T)
    return total


class Dense:
    """The textbook formulas, with the whole covariance matrix."""

    def __init__(self, values, terms, data=DATA):
        self.x, y = columns(data), data["y"].to_numpy()
        covariance = shared(values, terms, data, data) + np.diag(values["scale"] ** 2 / data["w"].to_numpy())
        self.precision = np.linalg.inv(covariance)
        self.cov = np.linalg.inv(self.x.T @ self.precision @ self.x)
        self.coef = self.cov @ self.x.T @ self.precision @ y
        self.residuals = y - self.x @ self.coef
        self.deviance = (
            self.residuals @ self.precision @ self.residuals + np.linalg.slogdet(2 * np.pi * covariance)[1]
        )
        self.restricted = self.deviance - np.linalg.slogdet(self.cov)[1]


def values_of(fit):
    return {**fit.dependence, "scale": fit.sigma}


def slopes(function, values, step=1e-4):
    def moved(name, by):
        return function({**values, name: values[name] + by})

    return np.array([(moved(name, step) - moved(name, -step)) / (2 * step) for name in values])


def assert_same_fit(got, want, rtol=1e-7):
    assert got.loglik == pytest.approx(want.loglik, abs=1e-7)
    assert dict(got.dependence) == pytest.approx(dict(want.dependence), rel=10 * rtol)
    np.testing.assert_allclose([got.coef, got.se], [want.coef, want.se], rtol=rtol)
    np.testing.assert_allclose(got.df_by_term, want.df_by_term, rtol=1e-5)


@pytest.fixture(autouse=True)
def one_blas_thread():
    """The dense references are small, and BLAS's threads make them slow on a busy machine."""
    with threadpool_limits(1):
        yield


@pytest.fixture(params=["dense", "sparse"])
def any_factor(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(cholesky, "_ALL_DENSE", 0)
        monkeypatch.setattr(cholesky, "_DENSE_SHARE", 0.9)


@pytest.mark.parametrize("terms", MODELS)
@pytest.mark.parametrize("reml", [True, False])
def test_the_fit_is_a_maximum_of_the_dense_likelihood(terms, reml, any_factor):
    fit = nf.fit(f"y ~ x + {terms}", DATA, weights="w", reml=reml)
    dense = Dense(values_of(fit), MODELS[terms])
    np.testing.assert_allclose([fit.coef, fit.se], [dense.coef, np.sqrt(dense.cov.diagonal())], rtol=1e-8)
    criterion = "restricted" if reml else "deviance"
    assert not fit.at_boundary
    gradient = slopes(lambda values: getattr(Dense(values, MODELS[terms]), criterion), values_of(fit))
    np.testing.assert_allclose(gradient, 0, atol=1e-4)
    if not reml:
        assert fit.loglik == pytest.approx(-dense.deviance / 2, abs=1e-8)
        assert fit.loglik == pytest.approx(nf.fit(f"y ~ x + {terms}", DATA, weights="w").loglik, abs=1e-7)


@pytest.mark.parametrize("terms", ["(x | a)", "(1 | top) + (1 | a)"])
def test_satterthwaite_follows_the_observed_curvature(terms):
    fit = nf.fit(f"y ~ x + {terms}", DATA, weights="w")
    values, model = values_of(fit), MODELS[terms]
    hessian = slopes(lambda at: slopes(lambda here: Dense(here, model).restricted, at), values)
    changes = slopes(lambda at: Dense(at, model).cov.diagonal(), values)
    variances = np.einsum("ia,ij,ja->a", changes, 2 * np.linalg.inv(hessian), changes)
    np.testing.assert_allclose(fit.df_by_term, 2 * np.asarray(fit.se) ** 4 / variances, rtol=2e-3)


@pytest.mark.parametrize("terms", MODELS)
def test_predictions_are_the_conditional_means_and_variances(terms, any_factor):
    fit = nf.fit(f"y ~ x + {terms}", DATA, weights="w")
    values, model = values_of(fit), MODELS[terms]
    dense = Dense(values, model)
    new = pl.DataFrame(
        {"x": [0.5, 3, -1, 2], "a": [1, 2, 99, 99], "b": [0, 99, 3, 99], "top": [1, 5, 0, 99], "w": 2.0}
    )
    across = shared(values, model, new, DATA)
    mean = columns(new) @ dense.coef + across @ dense.precision @ dense.residuals
    np.testing.assert_allclose(fit.predict(new), mean, rtol=1e-8)
    np.testing.assert_allclose(fit.predict(new, population=True), columns(new) @ dense.coef, rtol=1e-8)
    np.testing.assert_allclose(
        DATA["y"] - fit.predict(DATA), dense.precision @ dense.residuals * fit.sigma**2 / DATA["w"], atol=1e-8
    )

    # The error of each mean, were the variances known; estimating them may only add a little.
    x = columns(new) - across @ dense.precision @ dense.x
    left = shared(values, model, new, new) - across @ dense.precision @ across.T + x @ dense.cov @ x.T
    bounds = fit.predict_interval(new)
    multiple = (
        (bounds["upper"] - bounds["lower"]).to_numpy() / 2 / np.sqrt(left.diagonal() + fit.sigma**2 / 2)
    )
    assert ((multiple > 1.959) & (multiple < 2.6)).all()
    assert left[0, 0] <= bounds["se"][0] ** 2 < 1.25 * left[0, 0]


@pytest.mark.parametrize("terms", ["(x | a)", "(x || a)", "(x | a) + (1 | b)"])
def test_group_effects_and_their_errors(terms, any_factor):
    fit = nf.fit(f"y ~ x + {terms}", DATA, weights="w")
    dense, own = Dense(values_of(fit), MODELS[terms]), term_covariance(fit.dependence, "a", [0, 1])
    across = own @ (dense.x * (DATA["a"].to_numpy() == 7)[:, None]).T
    weights = across @ dense.precision
    variances = own - weights @ across.T + weights @ dense.x @ dense.cov @ dense.x.T @ weights.T
    table = fit.group_effects("a").filter(level=7)
    assert table["term"].to_list() == EFFECTS
    np.testing.assert_allclose(table["estimate"], weights @ dense.residuals, rtol=1e-7)
    np.testing.assert_allclose(table["se"], np.sqrt(variances.diagonal()), rtol=1e-7)


def test_any_cell_of_the_inverse_of_a_sparse_matrix():
    rng = np.random.default_rng(0)
    rows, other = (
        np.r_[np.arange(400), rng.integers(400, size=500)],
        np.r_[np.arange(400), rng.integers(400, size=500)],
    )
    matrix = np.zeros((400, 400))
    matrix[rows, other] = rng.normal(size=900)
    matrix = matrix + matrix.T + 20 * np.eye(400)
    pattern = cholesky.Pattern(400, rows, other)
    assert 200 < pattern.head < 400
    values = np.zeros(pattern.cells)
    values[pattern.places(rows, other)] = matrix[rows, other]
    factor = cholesky.Cholesky(pattern, values)
    assert factor.log_det == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-13)
    inverse, want = factor.inverse(), np.linalg.inv(matrix)
    np.testing.assert_allclose(inverse.values[pattern.places(rows, other)], want[rows, other], atol=1e-15)
    np.testing.assert_allclose(
        inverse.cells(np.arange(400)[:, None], np.arange(0, 400, 7)), want[:, ::7], atol=1e-15
    )


@pytest.mark.parametrize("x", [M["x"], M["x"] + 2020, M["x"] * 1e5, M["x"] * 1e-120, M["x"] + 1e9])
def test_the_units_and_origin_of_a_slope_do_not_matter(x):
    fit = nf.fit("y ~ x + (x | g)", {**M, "x": x})
    assert fit.loglik == pytest.approx(-22.4836, abs=5e-5)
    assert fit.df_by_term["x"] == pytest.approx(4, rel=1e-4)
    assert not fit.at_boundary


@pytest.mark.parametrize("terms", MODELS)
def test_order_blocks_units_and_files_do_not_matter(terms, tmp_path):
    formula = f"y ~ x + {terms}"
    want = nf.fit(formula, DATA, weights="w")
    assert_same_fit(nf.fit(formula, DATA.sort("x"), weights="w"), want)
    assert_same_fit(nf.fit(formula, iter(DATA.sort("a").iter_slices(17)), weights="w"), want)
    DATA.write_csv(tmp_path / "rows.csv")
    assert_same_fit(nf.fit(formula, tmp_path / "rows.csv", weights="w"), want)
    scaled = nf.fit(
        formula, DATA.with_columns(y=pl.col("y") * 1e-100 + 1e-96, w=pl.col("w") * 1e12), weights="w"
    )
    np.testing.assert_allclose(np.asarray(scaled.se) * 1e100, want.se, rtol=1e-7)

    want.save(tmp_path / "model.json")
    loaded = nf.load(tmp_path / "model.json")
    assert loaded.predict_interval(DATA).equals(want.predict_interval(DATA))
    assert loaded.group_effects("a").equals(want.group_effects("a"))
    assert loaded.table().equals(want.table())


def test_counts_repeat_rows():
    data = DATA.with_columns(n=pl.Series(np.arange(len(DATA)) % 3))
    repeated = data[np.repeat(np.arange(len(data)), data["n"])]
    formula = "y ~ x + (x | a) + (1 | b)"
    assert_same_fit(nf.fit(formula, data, counts="n", weights="w"), nf.fit(formula, repeated, weights="w"))


def test_a_variance_at_zero_is_named():
    fit = nf.fit(
        "y ~ 1 + (1 | g)", {"g": np.repeat([1, 2, 3, 4], 3), "y": [1, 5, 9, 2, 5, 8, 3, 6, 7, 0, 4, 10]}
    )
    assert dict(fit.dependence) == {"sd(Intercept|g)": 0}
    assert list(fit.at_boundary) == ["sd(Intercept|g)"]
    assert fit.loglik == pytest.approx(-30.3207, abs=5e-5)
    assert fit.profile_interval("sd(Intercept|g)")[0] == 0


def test_a_correlation_at_one_is_named():
    x, effect = np.tile([0, 1, 2, 3], 5), np.repeat([-2, -1, 0, 1, 3], 4)
    fit = nf.fit("y ~ x + (x | g)", {"g": effect, "x": x, "y": effect * (1 + x) + np.tile([1, -1, -1, 1], 5)})
    assert fit.dependence["cor(Intercept,x|g)"] == 1
    assert list(fit.at_boundary) == ["cor(Intercept,x|g)"]


@pytest.mark.parametrize("spread", [1e3, 1e8])
def test_groups_that_differ_far_more_than_their_rows(spread):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(8, 5)) + spread * rng.normal(size=(8, 1))
    fit = nf.fit("y ~ 1 + (1 | g)", {"y": y.ravel(), "g": np.repeat(np.arange(8), 5)})
    assert fit.sigma**2 == pytest.approx(y.var(axis=1, ddof=1).mean(), rel=1e-6)
    assert fit.se["Intercept"] ** 2 == pytest.approx(y.mean(axis=1).var(ddof=1) / 8, rel=1e-6)


@pytest.mark.parametrize("terms", ["(x | a)", "(x | a) + (1 | b)"])
def test_degrees_of_freedom_beside_one_huge_variance(terms):
    effect = 3000 * np.random.default_rng(1).normal(size=24)[DATA["a"]]
    fit = nf.fit(f"y ~ x + {terms}", DATA.with_columns(y=DATA["y"] + (1 + DATA["x"]) * effect))
    np.testing.assert_allclose(fit.df_by_term, 23, rtol=0.02)


def test_a_meta_analysis_finds_the_better_of_two_maxima():
    y, variance = np.array([0, 0.001, 3, -4, 5, -2, 3.5]), np.array([1e-6, 1e-6, 0.5, 0.5, 0.5, 0.5, 0.5])
    fit = nf.fit(
        "y ~ 1 + (1 | study)", {"y": y, "v": variance, "study": np.arange(7)}, weights="1/v", scale=1
    )

    def loglik(sd):
        total = variance + sd**2
        return stats.norm.logpdf(y, np.average(y, weights=1 / total), np.sqrt(total)).sum()

    assert loglik(0) > loglik(0.001)
    assert fit.loglik == pytest.approx(max(map(loglik, np.linspace(0, 6, 3000))), abs=1e-5)
    assert fit.df_by_term["Intercept"] <= 6


@pytest.mark.parametrize("name", ["x", "scale", "sd(Intercept|a)", "sd(x|a)", "cor(Intercept,x|a)"])
def test_a_profile_interval_ends_where_the_dense_likelihood_has_fallen(name):
    data = DATA[:80]
    fit = nf.fit("y ~ x + (x | a)", data, weights="w")
    free = {key: value for key, value in values_of(fit).items() if key != name}

    def deviance(point, bound):
        dense = Dense({**dict(zip(free, point, strict=True)), name: bound}, MODELS["(x | a)"], data)
        return dense.deviance + ((bound - dense.coef[1]) ** 2 / dense.cov[1, 1] if name == "x" else 0)

    limits = [(-1, 1) if key.startswith("cor") else (0.01, None) for key in free]
    for bound in fit.profile_interval(name):
        rise = optimize.minimize(deviance, list(free.values()), (bound,), bounds=limits).fun + 2 * fit.loglik
        assert rise < 3.8415 if bound in (-1, 0, 1) else rise == pytest.approx(3.8415, abs=1e-3)


def test_clustered_errors_are_the_sandwich_of_whole_groups():
    terms = "(1 | top) + (1 | a)"
    fit = nf.fit(f"y ~ x + {terms}", DATA, weights="w", cov="cluster(top)")
    dense, top = Dense(values_of(fit), MODELS[terms]), DATA["top"].to_numpy()
    scores = np.eye(6)[top].T @ (dense.x * (dense.precision @ dense.residuals)[:, None])
    want = dense.cov @ scores.T @ scores @ dense.cov * (6 / 5) * (239 / 238)
    np.testing.assert_allclose(fit.se, np.sqrt(want.diagonal()), rtol=1e-7)
    assert list(fit.df_by_term.values()) == [5, 5]


@pytest.mark.parametrize("terms", ["(x | a)", "(x | a) + (1 | b)"])
def test_whitened_rows_have_the_fit_s_information(terms, any_factor):
    fit = nf.fit(f"y ~ x + {terms}", DATA, weights="w")
    solution = fit._fitted.solution
    block = solution.dependence.whitened(solution.working(fit._prepared.design)).first(len(DATA))
    residuals = block.y - block.x.times(solution.location.working)
    np.testing.assert_allclose(block.x.t_times(residuals * block.weights), 0, atol=1e-7)
    assert residuals**2 @ block.weights == pytest.approx(fit.sigma**2 * (len(DATA) - 2), rel=1e-8)


def test_draws_share_the_effect_of_a_new_group():
    fit = nf.fit("y ~ x + (1 | a)", DATA)
    between, within = fit.dependence["sd(Intercept|a)"] ** 2, fit.sigma**2
    new = fit.simulate({"x": np.zeros(40_000), "a": 100 + np.arange(40_000) // 2}, seed=0).reshape(-1, 2)
    np.testing.assert_allclose(np.cov(new.T), between + within * np.eye(2), rtol=0.04)
    known = fit.simulate({"x": np.zeros(20_000), "a": np.full(20_000, 3)}, seed=0)
    assert known.mean() == pytest.approx(fit.predict({"x": [0], "a": [3]})[0], abs=0.05)
    assert known.var() == pytest.approx(within, rel=0.04)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x + (1 | row)", {}, "an effect for each of the 240 rows"),
        ("y ~ x + (1 | one)", {}, "a single level"),
        ("y ~ x + C(a) + (1 | a)", {}, "cannot determine"),
        ("y ~ x + (1 | a) + (1 | top:a)", {}, "cannot determine"),
        ("y ~ even + (even | a)", {}, "cannot determine"),
        ("y ~ x + (one | a)", {}, "depends on the others"),
        ("y ~ x + (1 | a) + (x | a)", {}, "Intercept|intercept"),
        ("y ~ x + (C(a) | b)", {}, "the limit is 12"),
        ("top ~ x + (1 | a)", {}, "no residual noise"),
        ("top ~ x + (1 | a) + (1 | b)", {}, "no residual noise"),
        ("one ~ x + (1 | a)", {}, "no residual noise"),
        ("y ~ x + (1 | a)", {"cov": "HC1"}, "cluster"),
        ("y ~ x + (1 | a)", {"cov": "hac(2)"}, "cluster"),
        ("y ~ x + (1 | a)", {"cov": "cluster(b)"}, "within one cluster"),
        ("y ~ x + (1 | a)", {"scale": "~ x"}, "scale"),
        ("y ~ x + (1 | a)", {"censor": (0, None)}, "censor"),
        ("y ~ x + (1 | a)", {"noise": "student_t"}, "cluster"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(formula, options, cause):
    data = DATA.with_columns(row=pl.int_range(pl.len()), one=1.0, even=pl.col("a") % 2)
    with pytest.raises(nf.NoisefitError, match=cause):
        nf.fit(formula, data, **options)


def test_models_past_the_limits_are_refused(monkeypatch):
    monkeypatch.setattr(cholesky, "LARGEST_TAIL", 30)
    nested, rng = simulated(rows=2000, levels=400), np.random.default_rng(1)
    assert nf.fit("y ~ x + (1 | a) + (1 | top)", nested).nobs == 2000
    with pytest.raises(nf.FitError, match="cross so widely"):
        nf.fit("y ~ x + (1 | a) + (1 | c)", nested.with_columns(c=rng.integers(100, size=2000)))
    monkeypatch.setattr(refusals, "MOST_CELLS", 1000)
    with pytest.raises(nf.FitError, match="coefficients are too many"):
        nf.fit("y ~ C(b) + (1 | a)", nested)
