"""Absorbed effects give what the same fit with dummies gives."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import require_folder
from scipy.stats import chi2

import noisefit as nf
from noisefit.design.arguments import make_spec
from noisefit.design.dataset import prepare
from noisefit.numerics.levels import LevelSums
from noisefit.numerics.matrix import Matrix
from noisefit.solvers.choose import starting_point
from noisefit.solvers.covariance.kinds import MODEL
from noisefit.solvers.dependent import absorbed
from noisefit.solvers.dependent.absorbed import equations, variances

SHAPES = {
    "one": "a",
    "two": "a + t",
    "unconnected": "a + half:t",
    "iterated": "a + b + t",
    "thin": "t + a + near",
    "nested": "a + near + region + t",
    "three pairs": "i:j + i:t + j:t",
}


def panel(rows=1800, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.integers(rows // 4, size=rows)
    near = a * 4 // 5 + (rng.random(rows) < 0.25) * rng.integers(1, 4, rows)
    frame = pd.DataFrame({"a": a, "near": near, "region": near // 6, "half": a % 2})
    for name, levels in {"b": rows // 5, "t": 9, "i": 18, "j": 18, "c": 25}.items():
        frame[name] = rng.integers(levels, size=rows)
    frame["x"], frame["z"] = rng.normal(size=rows) + np.sin(a), rng.normal(size=rows) + frame.t
    frame["w"], frame["n"] = np.exp(rng.normal(size=rows)), rng.integers(1, 4, rows)
    return frame.assign(y=frame.x - 0.5 * frame.z + np.cos(a) + rng.normal(size=rows))


def dummies(frame, factors):
    each = [frame.groupby(factor.split(":")).ngroup().to_numpy() for factor in factors.split(" + ")]
    return np.hstack([np.eye(codes.max() + 1)[codes] for codes in each])


class WithDummies:
    """Weighted least squares by the eigenvectors of the whole design."""

    def __init__(self, frame, factors, weights):
        roots = np.sqrt(weights)
        self.x = np.column_stack([frame.x, frame.z, dummies(frame, factors)])
        scaled = self.x * roots[:, None]
        values, vectors = np.linalg.eigh(scaled.T @ scaled)
        kept = values > 1e-12 * values[-1]
        self.inverse, self.df = (
            (vectors[:, kept] / values[kept]) @ vectors[:, kept].T,
            len(frame) - kept.sum(),
        )
        self.coef = self.inverse @ scaled.T @ (frame.y.to_numpy() * roots)
        self.fitted = self.x @ self.coef
        self.residuals = (frame.y.to_numpy() - self.fitted) * roots
        self.sigma = np.sqrt(self.residuals @ self.residuals / self.df)
        self.variances = np.vecdot(self.x @ self.inverse, self.x)
        self.leverage = self.variances * weights
        self.influence = scaled @ self.inverse[:, :2] * self.residuals[:, None]


def values(named):
    return np.array(list(named.values()))


@pytest.mark.parametrize("shape", SHAPES)
def test_estimates_errors_and_predictions_are_those_of_the_dummies(shape, tmp_path):
    frame, factors = panel(), SHAPES[shape]
    expected = WithDummies(frame, factors, frame.w.to_numpy())
    fit = nf.fit(f"y ~ x + z | {factors}", frame, weights="w")
    assert list(fit.coef) == ["x", "z"]
    assert fit.df_resid == expected.df
    assert_allclose(values(fit.coef), expected.coef[:2], rtol=1e-8)
    assert_allclose(values(fit.se), expected.sigma * np.sqrt(expected.inverse.diagonal()[:2]), rtol=1e-8)
    fit.save(tmp_path / "model.json")
    for each in (fit, nf.load(tmp_path / "model.json")):
        assert_allclose(each.predict(frame), expected.fitted, atol=1e-6)
        errors = each.predict_interval(frame[:50], kind="confidence")["se"]
        assert_allclose(errors, expected.sigma * np.sqrt(expected.variances[:50]), rtol=1e-6)
    with np.errstate(all="ignore"):
        inflated = np.where(expected.leverage < 1 - 1e-6, 1 / (1 - expected.leverage), 0.0)
    robust = nf.fit(f"y ~ x + z | {factors}", frame, weights="w", cov="HC3")
    assert_allclose(
        values(robust.se), np.linalg.norm(expected.influence * inflated[:, None], axis=0), rtol=1e-6
    )


@pytest.mark.parametrize(
    "name", ["oneway_anorexia", "twoway_empluk", "weights_cluster_fatalities", "singletons_cps1985"]
)
def test_the_answers_of_r(name):
    folder = require_folder()
    (case,) = (
        each for each in json.loads((folder / "models.json").read_text()) if each["id"] == f"absorbed_{name}"
    )
    data = pd.read_csv(folder / "data" / case["data"])
    fit = nf.fit(case["formula"], data, **case["options"])
    for expected in case["expect"]:
        (step,), wanted = expected["get"], expected["value"]
        if isinstance(step, dict):
            found = getattr(fit, step["call"])(*step["args"], **step["kwargs"])
        elif step == "residuals":
            found = data[case["formula"].split()[0]] - fit.predict(data)
        else:
            found = getattr(fit, step)
        if isinstance(wanted, dict):
            found, wanted = [found[term] for term in wanted], list(wanted.values())
        assert_allclose(found, wanted, rtol=expected["rtol"], atol=expected["atol"], err_msg=str(step))


def test_variances_by_solving_agree_with_those_by_the_inverse(monkeypatch):
    frame = panel()
    fit = nf.fit("y ~ x + z | a + near + t", frame)
    expected = fit.predict_interval(frame[:20])["se"]
    monkeypatch.setattr(variances, "INVERTED_LEVELS", 0)
    assert_allclose(fit.predict_interval(frame[:20])["se"], expected, rtol=1e-8)
    monkeypatch.setattr(variances, "_MOST_WORK", 10 * len(frame))
    with pytest.raises(nf.NoisefitError, match="limited to 10 rows"):
        fit.predict_interval(frame[:20])
    with pytest.raises(nf.NoisefitError, match="HC1"):
        nf.fit("y ~ x | a + near", frame, cov="HC2")


def without_singletons(frame, factors):
    while True:
        kept = np.all([frame.groupby(name)[name].transform("size") > 1 for name in factors], axis=0)
        if kept.all():
            return frame
        frame = frame[kept]


@pytest.mark.parametrize(
    ("factors", "cluster", "nested"),
    [
        ("a + b", None, ""),
        ("a + t", "a", "a"),
        ("a + b + t", "c", ""),
        ("near + t", "region", "near"),
        ("a + near + t", "one_of_a", "a"),
        ("near + region + t", "region", "near + region"),
    ],
)
def test_small_sample_factors_leave_out_singletons_and_nested_effects(factors, cluster, nested):
    frame = panel(900).eval("one_of_a = a // 2")
    fit = nf.fit(f"y ~ x + z | {factors}", frame, cov=f"cluster({cluster})" if cluster else "HC1")
    assert fit.nobs == len(frame)
    rows = without_singletons(frame, factors.split(" + "))
    assert len(rows) < len(frame)
    expected = WithDummies(rows, factors, np.ones(len(rows)))
    sums, factor = expected.influence, len(rows) / expected.df
    if cluster:
        sums = pd.DataFrame(sums).groupby(rows[cluster].to_numpy()).sum().to_numpy()
        uncounted = np.linalg.matrix_rank(dummies(rows, nested)) - 1 if nested else 0
        factor = len(sums) / (len(sums) - 1) * (len(rows) - 1) / (expected.df + uncounted)
    assert_allclose(values(fit.se), np.sqrt(factor) * np.linalg.norm(sums, axis=0), rtol=1e-7)


@pytest.mark.parametrize("factors", ["a", "a + t", "a + near + t"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_what_the_effects_explain_is_aliased_and_named(factors, dtype):
    frame = panel()
    effects = sum(np.cos(frame[name]) for name in factors.split(" + "))
    frame = frame.assign(big=(1e6 * effects).astype(dtype), mixed=(frame.x + 3 * effects).astype(dtype))
    fit = nf.fit(f"y ~ big + x + mixed + z | {factors}", frame)
    assert list(fit.aliased) == ["big", "mixed"]
    assert_allclose(values(fit.coef), values(nf.fit(f"y ~ x + z | {factors}", frame).coef), rtol=1e-9)
    assert "big" in str(fit)


@pytest.mark.parametrize("factors", ["a", "a + near + t"])
def test_a_small_part_within_the_levels_is_kept(factors):
    frame = panel()
    expected = nf.fit(f"y ~ x + z | {factors}", frame)
    fit = nf.fit(f"y ~ x + z | {factors}", frame.assign(x=frame.x + 1e8 * np.cos(frame.a)))
    assert_allclose(values(fit.coef), values(expected.coef), rtol=1e-6)


@pytest.mark.parametrize("cov", ["model", "HC1", "cluster(a)", "cluster(a, t)"])
def test_units_offsets_order_blocks_and_counts_do_not_matter(cov):
    frame, formula = panel(), "y ~ x + z | a + near + t"
    expected = nf.fit(formula, frame.loc[frame.index.repeat(frame.n)], cov=cov)
    shuffled = frame.sample(frac=1, random_state=0)
    shuffled["a"] = "firm " + shuffled.a.astype(str)
    cases = [
        (frame, 1),
        (frame.assign(x=1e150 * frame.x, z=1e-150 * (frame.z + 1e5), y=frame.y + 1e5), [1e150, 1e-150]),
        ((shuffled[first : first + 250] for first in range(0, len(frame), 250)), 1),
    ]
    for data, units in cases:
        fit = nf.fit(formula, data, counts="n", cov=cov)
        assert_allclose(values(fit.coef) * units, values(expected.coef), rtol=1e-8)
        assert_allclose(values(fit.se) * units, values(expected.se), rtol=1e-7)
        assert (fit.df_resid, fit.loglik) == pytest.approx((expected.df_resid, expected.loglik), rel=1e-9)


def test_large_thin_data_gives_residuals_that_no_level_explains():
    frame = panel(60_000)
    fit = nf.fit("y ~ x + z + C(c) | a + near + t", frame)
    residuals = frame.y - fit.predict(frame)
    for name in ("a", "near", "t", "c"):
        assert residuals.groupby(frame[name]).mean().abs().max() < 1e-8
    assert abs(residuals @ frame.x) < 1e-6


def test_dask_and_a_file_give_the_fit_in_memory(tmp_path):
    dask_frames = pytest.importorskip("dask.dataframe")
    frame, formula = panel(600), "y ~ x + z | a + t"
    frame.loc[:70, "x"] = np.nan
    frame.to_csv(tmp_path / "panel.csv", index=False)
    expected = nf.fit(formula, frame, weights="w", cov="cluster(c)")
    for data in (tmp_path / "panel.csv", dask_frames.from_pandas(frame, npartitions=10)):
        assert_allclose(
            values(nf.fit(formula, data, weights="w", cov="cluster(c)").se), values(expected.se), rtol=1e-10
        )


def test_level_sums_survive_the_journey_between_workers():
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(40, 3)), rng.integers(100, size=(1, 40), dtype=np.int32)
    halves = [
        LevelSums([100], Matrix.of(x[rows]), None, codes[:, rows], False)
        for rows in (slice(25), slice(25, 40))
    ]
    left, right = (pickle.loads(pickle.dumps(half)) for half in halves)
    assert_allclose((left + right).table(), np.eye(100)[codes[0]].T @ x)


def test_an_unconverged_fit_is_refused(monkeypatch):
    monkeypatch.setattr(equations, "_STEPS", 1)
    with pytest.raises(nf.FitError, match="did not converge"):
        nf.fit("y ~ x | a + near", panel())


def test_group_effects_and_profiles_are_those_of_the_dummies():
    frame = panel(200)
    fit, full = nf.fit("y ~ x | c", frame), nf.fit("y ~ 0 + C(c) + x", frame)
    effects = fit.group_effects("c")
    assert list(effects["level"]) == sorted(set(frame.c))
    assert_allclose(effects["estimate"], values(full.coef)[:-1], rtol=1e-9)
    assert_allclose(effects["se"], values(full.se)[:-1], rtol=1e-9)
    fit, full = nf.fit("y ~ x | t + c", frame, cov="HC1"), nf.fit("y ~ 0 + C(t) + C(c) + x", frame)
    found = [*fit.group_effects("t")["estimate"], *list(fit.group_effects("c")["estimate"])[1:]]
    assert_allclose(found, values(full.coef)[:-1], rtol=1e-9)
    assert (fit.loglik, fit.aic) == pytest.approx((full.loglik, full.aic), rel=1e-12)
    for name in ("x", "scale"):
        assert_allclose(fit.profile_interval(name), full.profile_interval(name), rtol=1e-6)


def test_unseen_and_unconnected_levels_cannot_be_predicted():
    frame = panel(200).eval("u = 2 * t + half")
    fit = nf.fit("y ~ x | a + u", frame)
    with pytest.raises(nf.DataError, match="999"):
        fit.predict(frame.assign(a=999))
    with pytest.raises(nf.DataError, match="not connected"):
        fit.predict(frame.assign(u=frame.u ^ 1))
    with pytest.raises(nf.NoisefitError, match="random effect"):
        fit.predict(frame, population=True)


def test_exact_saturated_and_slopeless_fits():
    frame = panel(200)
    assert nf.fit("y ~ x | c + t", frame.eval("y = 0.1 * x + 0.3 * c + 0.7 * t")).sigma == 0
    with pytest.raises(nf.DataError, match="No residual degrees of freedom"):
        nf.fit("y ~ x | row", frame.assign(row=np.arange(len(frame))))
    fit = nf.fit("y ~ 1 | c", frame, cov="cluster(t)")
    assert_allclose(fit.predict(frame), frame.groupby("c").y.transform("mean"))


@pytest.mark.parametrize(
    ("term", "cov"),
    [("treated", "cluster(c)"), ("all_others", "cluster(c)"), ("one_row", "HC1"), ("one_row", "HC3")],
)
@pytest.mark.parametrize("factors", ["c", "c + t"])
def test_what_one_row_or_cluster_decides_with_the_effects_has_no_error(term, cov, factors):
    frame = panel(900)
    late = frame.t > 4
    frame["treated"], frame["all_others"] = (late & (frame.c == 3)) * 1.0, (late & (frame.c != 3)) * 1.0
    frame["one_row"] = (frame.index == 5) * 1.0
    fit = nf.fit(f"y ~ x + {term} | {factors}", frame, cov=cov)
    assert np.isnan(fit.se[term]) == (term != "all_others" or "t" in factors)
    assert np.isfinite(fit.se["x"])
    two = nf.fit(f"y ~ x + two | {factors}", frame.assign(two=(late & (frame.c < 2)) * 1.0), cov=cov)
    assert np.isfinite(two.se["two"])


@pytest.mark.parametrize("factors", ["firm", "firm + year"])
def test_whitened_residuals_of_a_short_panel_are_independent_at_the_stated_scale(factors):
    rng, rows = np.random.default_rng(0), 9000
    firm, year = np.divmod(np.arange(rows), 3)
    x, w = rng.normal(size=rows), rng.uniform(0.2, 5, rows)
    y = x + 5 * rng.normal(size=rows // 3)[firm] + rng.normal(size=rows) / np.sqrt(w)
    data = {"firm": firm, "year": year, "x": x, "w": w, "y": y}
    prepared = prepare(make_spec(f"y ~ x | {factors}", weights="w"), data)
    solution = absorbed.fit(prepared.design, prepared.model, MODEL, starting_point(prepared.design))
    (block,) = solution.dependence.whitened(solution.working(prepared.design)).blocks()
    residuals = ((block.y - block.x.times(solution.location.working)) * np.sqrt(w)).reshape(-1, 3)
    # Swept residuals would have variances of 2/3 and covariances of -1/3. The bound is four errors.
    assert_allclose(np.cov(residuals.T), np.eye(3), atol=4 * np.sqrt(2 / len(residuals)))


def test_simulated_responses_scatter_around_the_fitted_ones():
    frame = panel(900)
    fit = nf.fit("y ~ x | c + t", frame, weights="w")
    noise = (np.ravel(fit.simulate(frame, seed=0)) - fit.predict(frame)) * np.sqrt(frame.w) / fit.sigma
    assert chi2.ppf(1e-4, 900) < noise @ noise < chi2.isf(1e-4, 900)
