"""The classical tests against R and statsmodels, and under invariances."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from reference import assert_matches, cases, data_path
from scipy import stats
from statsmodels.stats.diagnostic import het_breuschpagan, linear_reset
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.stats.stattools import durbin_watson

import noisefit as nf
from noisefit import diagnostics

KEYS = {"breusch_pagan", "shapiro_wilk", "durbin_watson", "vif", "reset"}
CASES = [case for case in cases("ols_") if not case.values[0] or KEYS & set(case.values[0]["expect"])]


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    x, w = random.uniform(size=(2, 300))
    y = 1 + x + x * x - w + (0.5 + x) * random.standard_t(6, 300)
    return pl.DataFrame({"y": y, "x": x, "w": w + x, "p": 1 / (0.5 + w), "n": random.integers(1, 4, 300)})


def figures(fit, **data):
    tests = [
        test(fit, **data) for test in (diagnostics.breusch_pagan, diagnostics.reset, diagnostics.shapiro_wilk)
    ]
    others = [diagnostics.durbin_watson(fit, **data), *diagnostics.vif(fit, **data).values()]
    return [value for test in tests for value in (test.statistic, test.p_value)] + others


@pytest.mark.parametrize("case", CASES)
def test_matches_r(case):
    path = data_path(case)
    fit = nf.fit(case["formula"], path, weights=case["options"].get("weights"))
    for key in KEYS & set(case["expect"]):
        got = getattr(diagnostics, key)(fit)
        if isinstance(got, nf.TestResult):
            degrees = {"df": got.df} if got.df else {}
            if isinstance(got.df, tuple):
                degrees = {"df_num": got.df[0], "df_den": got.df[1]}
            got = {"statistic": got.statistic, "p": got.p_value, **degrees}
        assert_matches(case, key, got)


def test_matches_statsmodels(frame):
    X = sm.add_constant(frame.select("x", "w").to_numpy())
    peer = sm.OLS(frame["y"].to_numpy(), X).fit()
    ramsey = linear_reset(peer, power=3, use_f=True)
    want = [*het_breuschpagan(peer.resid, X)[:2], ramsey.fvalue, ramsey.pvalue, *stats.shapiro(peer.resid)]
    want += [durbin_watson(peer.resid), *(variance_inflation_factor(X, at) for at in (1, 2))]
    np.testing.assert_allclose(figures(nf.fit("y ~ x + w", frame)), want, rtol=1e-8)


def test_weighted_fits_use_weighted_residuals(frame):
    y, weights = frame["y"].to_numpy(), frame["p"].to_numpy()
    X = sm.add_constant(frame.select("x", "w").to_numpy())
    peer, fit = sm.WLS(y, X, weights).fit(), nf.fit("y ~ x + w", frame, weights="p")
    bigger = sm.WLS(y, np.column_stack([X, peer.fittedvalues**2, peer.fittedvalues**3]), weights).fit()
    assert diagnostics.reset(fit).statistic == pytest.approx(bigger.compare_f_test(peer)[0])
    assert diagnostics.breusch_pagan(fit).statistic == pytest.approx(het_breuschpagan(peer.wresid, X)[0])
    assert diagnostics.durbin_watson(fit) == pytest.approx(durbin_watson(peer.wresid))


def test_units_blocks_and_counts_do_not_matter(frame, tmp_path):
    fit = nf.fit("y ~ x + w", frame)
    moved = frame.with_columns(y=pl.col("y") * 1e100, x=pl.col("x") + 1e6, w=pl.col("w") * 1e-30)
    np.testing.assert_allclose(figures(nf.fit("y ~ x + w", moved)), figures(fit), rtol=1e-6)
    blocks = [frame[:7], frame[:0], frame[7:8], frame[8:]]
    np.testing.assert_allclose(figures(nf.fit("y ~ x + w", blocks)), figures(fit), rtol=1e-9)
    repeated = nf.fit("y ~ x + w", frame[np.repeat(np.arange(300), frame["n"])])
    np.testing.assert_allclose(figures(nf.fit("y ~ x + w", frame, counts="n")), figures(repeated), rtol=1e-8)
    fit.save(tmp_path / "fit.json")
    assert figures(nf.load(tmp_path / "fit.json"), data=frame) == figures(fit)


def test_vif_of_nearly_collinear_columns(frame):
    close = frame.with_columns(v=pl.col("x") + 1e-4 * pl.col("p"))
    want = np.linalg.inv(np.corrcoef(close.select("x", "w", "v").to_numpy().T)).diagonal()
    np.testing.assert_allclose(diagnostics.vif(nf.fit("y ~ x + w + v", close)), want, rtol=1e-5)


def test_tests_without_a_meaning_are_errors(frame):
    for test, formula, options, message in [
        (diagnostics.breusch_pagan, "y ~ 1", {}, "needs a term"),
        (diagnostics.reset, "y ~ C(n)", {}, "add no column"),
        (diagnostics.shapiro_wilk, "y ~ x", {"censor": (0, None)}, "censored"),
        (diagnostics.durbin_watson, "I(2 * n) ~ n", {}, "every row"),
    ]:
        with pytest.raises(nf.NoisefitError, match=message):
            test(nf.fit(formula, frame, **options))
    with pytest.raises(nf.NoisefitError, match="not a list"):
        diagnostics.vif([1.0])
