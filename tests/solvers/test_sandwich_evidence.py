"""A sandwich has no evidence on what one row or cluster decides, and on nothing else."""

import numpy as np
import pytest
from scipy.linalg import null_space

import noisefit as nf


def clustered(clusters=30, size=5, seed=0):
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(clusters), size)
    rows = len(ids)
    return {
        "id": ids,
        "t": np.tile(np.arange(size), clusters),
        "x": rng.normal(size=rows),
        "z": rng.normal(size=clusters)[ids],
        "one": (ids == 3) * 1.0,
        "two": (ids < 2) * 1.0,
        "row": (np.arange(rows) == 7) * 1.0,
        "g": np.where(ids == 0, "a", np.where(ids % 2, "b", "c")),
        "w": rng.uniform(0.5, 2, rows),
        "y": rng.normal(size=rows) + rng.normal(size=clusters)[ids],
    }


def undefined(fit):
    return {term for term, error in fit.se.items() if np.isnan(error)}


@pytest.mark.parametrize("noise", ["gaussian", "logistic", "laplace", "student_t"])
@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("one", {"one"}),
        ("x + z + one", {"one"}),
        ("x + I(1 - one)", {"Intercept", "I(1 - one)"}),
        ("x + g", {"Intercept", "g[T.b]", "g[T.c]"}),
        ("0 + g + x", {"g[a]"}),
        ("x + one:x", {"one:x"}),
        ("I(x + 1000 * one) + x", {"I(x + 1000 * one)", "x"}),
        ("x + z + two", set()),
    ],
)
def test_what_one_cluster_decides_has_no_error(noise, terms, expected):
    fit = nf.fit(f"y ~ {terms}", clustered(size=25), noise=noise, weights="w", cov="cluster(id)")
    assert {term.replace("x:one", "one:x") for term in undefined(fit)} == expected
    assert any("single cluster" in note for note in fit.notes) == bool(expected)


@pytest.mark.parametrize("noise", ["gaussian", "logistic", "laplace"])
@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3", "hac(2)", "cluster(id)", "cluster(id, t)"])
def test_a_dummy_for_one_row_has_no_error_under_any_sandwich(noise, cov):
    if noise != "gaussian" and cov in ("HC2", "HC3"):
        return
    fit = nf.fit("y ~ x + row", clustered(size=25), noise=noise, cov=cov)
    assert undefined(fit) == {"row"}
    assert any("NaN" in note for note in fit.notes)
    baseline = nf.fit("y ~ x + I(1 - row)", clustered(size=25), noise=noise, cov=cov)
    assert undefined(baseline) == {"Intercept", "I(1 - row)"}


def test_a_scale_term_of_one_cluster_has_no_error():
    fit = nf.fit("y ~ x", clustered(), scale="~ one", cov="cluster(id)")
    assert not undefined(fit)
    assert np.isnan(fit.scale_coef_se["one"])


@pytest.mark.parametrize("seed", range(12))
def test_the_rule_agrees_with_leaving_out_each_cluster(seed):
    rng = np.random.default_rng(seed)
    clusters = int(rng.integers(3, 8))
    ids = np.repeat(np.arange(clusters), 6)
    by_cluster = rng.normal(size=(clusters, int(rng.integers(0, clusters - 1))))[ids]
    sparse = rng.normal(size=(len(ids), 4)) * (rng.random((clusters, 4)) < 0.3)[ids]
    x = np.column_stack([by_cluster, sparse[:, sparse.any(axis=0)]])
    data = {f"x{at}": column for at, column in enumerate(x.T)}
    fit = nf.fit(
        f"y ~ 1 + {' + '.join(data)}", {**data, "id": ids, "y": rng.normal(size=len(ids))}, cov="cluster(id)"
    )
    x = np.column_stack([np.ones(len(ids)), x])
    lost = np.hstack([null_space(x[ids != left_out], rcond=1e-10) for left_out in range(clusters)])
    assert np.isnan(list(fit.se.values())).tolist() == (np.abs(lost) > 1e-8).any(axis=1).tolist()


@pytest.mark.parametrize("levels", [30, 400])
def test_slopes_keep_their_errors_beside_a_dummy_for_every_cluster(levels):
    data = clustered(levels)
    fit = nf.fit("y ~ x + C(id)", data, cov="cluster(id)")
    assert set(fit.se) - undefined(fit) == {"x"}
    x, y = (data[name].reshape(levels, -1) for name in "xy")
    x, y = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    sums = (x * (y - fit.coef["x"] * x)).sum(axis=1)
    factor = levels / (levels - 1) * (x.size - 1) / (x.size - levels - 1)
    assert fit.se["x"] == pytest.approx(np.sqrt(factor * sums @ sums) / (x * x).sum(), rel=1e-9)


def test_a_wide_factor_across_the_clusters_loses_only_its_lone_level():
    data = clustered(12, 300)
    data["t"] = np.where((data["t"] == 9) & (data["id"] > 0), 10, data["t"])
    assert undefined(nf.fit("y ~ x + C(t)", data, cov="cluster(id)")) == {"C(t)[T.9]"}


@pytest.mark.parametrize("term", ["g", "d", "0 + g"])
@pytest.mark.parametrize("ratio", [1e7, 1e-7, 1e9])
@pytest.mark.parametrize("size", [20, 60_000])
def test_very_different_spreads_give_the_numbers(term, ratio, size):
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=size), ratio * rng.normal(size=size + 3)
    d = np.r_[np.zeros(len(a)), np.ones(len(b))]
    fit = nf.fit(f"y ~ {term}", {"y": np.r_[a, b], "d": d, "g": np.where(d, "b", "a")}, cov="HC1")
    of_a, of_b = (each.var() / len(each) * len(d) / (len(d) - 2) for each in (a, b))
    expected = np.sqrt([of_a, of_b if term == "0 + g" else of_a + of_b])
    np.testing.assert_allclose(list(fit.se.values()), expected, rtol=1e-6)
    assert not fit.notes


def test_a_group_whose_responses_are_all_equal_has_no_error_of_its_own():
    y = np.r_[np.full(7, 0.3), np.random.default_rng(0).normal(size=9)]
    d = np.r_[np.zeros(7), np.ones(9)]
    assert undefined(nf.fit("y ~ d", {"y": y, "d": d}, cov="HC1")) == {"Intercept"}


def test_two_way_errors_of_a_large_panel_with_some_shared_pairs():
    rng = np.random.default_rng(2)
    firm, year = rng.integers(30_000, size=250_000), rng.integers(20, size=250_000)
    y = rng.normal(size=len(firm)) + rng.normal(size=30_000)[firm]
    fit = nf.fit("y ~ 1", {"y": y, "firm": firm, "year": year}, cov="cluster(firm, year)")

    def part(keys):
        sums = np.bincount(np.unique(keys, return_inverse=True)[1], y - y.mean())
        return sums @ sums * len(sums) / (len(sums) - 1)

    variance = (part(firm) + part(year) - part(20 * firm + year)) / len(y) ** 2
    assert fit.se["Intercept"] == pytest.approx(np.sqrt(variance), rel=1e-10)


@pytest.mark.parametrize("noise", ["poisson", "binomial", "gamma"])
def test_other_families_have_no_error_for_a_dummy_of_one_cluster(noise):
    data = clustered(size=25)
    data["y"] = {"poisson": np.round(np.exp(data["y"])), "binomial": 1.0 * (data["w"] > 1)}.get(
        noise, np.exp(data["y"])
    )
    assert undefined(nf.fit("y ~ x + one", data, noise=noise, cov="cluster(id)")) == {"one"}
