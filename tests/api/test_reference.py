"""R's answers for least squares and the smooth noises, and NIST's certified values."""

import json

import numpy as np
import polars as pl
import pytest
from reference import assert_matches, cases, data_path, require_folder

import noisefit as nf

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]


def fit_case(case, formula=None, **changes):
    path, options = data_path(case), case["options"]
    formula = (formula or case["formula"]) + (
        f" + offset({options['offset']})" if "offset" in options else ""
    )
    shape = ", ".join(f"{name}={options[name]}" for name in ("df", "k") if name in options)
    return nf.fit(
        formula,
        path,
        noise=f"{case['noise']}({shape})",
        weights=options.get("weights"),
        scale=options.get("scale_formula", options.get("fixed_scale")),
        censor=(options.get("left"), options.get("right")),
        **changes,
    )


def spaced(by_term):
    return {term.replace("**", " ** "): value for term, value in by_term.items()}


def as_f(test):
    return {"statistic": test.statistic, "df_num": test.df[0], "df_den": test.df[1], "p": test.p_value}


def assert_robust_errors(case):
    for label, kind in case["options"].get("cov", {}).items():
        spelling = {
            "cluster": f"cluster({', '.join(kind.get('cluster', []))})",
            "HAC": f"hac({kind.get('lags')})",
        }
        fit = fit_case(case, cov=spelling.get(kind["type"], kind["type"]))
        assert_matches(case, "robust_se", spaced(fit.se), case["expect"]["robust_se"][label])


@pytest.mark.parametrize("case", cases("ols_"))
def test_least_squares_matches_r(case):
    fit = fit_case(case)
    options, expect = case["options"], case["expect"]
    level = options.get("level", 0.95)
    table, rows = fit.table(level), fit.influence()
    got = {
        name: getattr(fit, name)
        for name in ["nobs", "df_resid", "sigma", "loglik", "aic", "bic", "r2", "adj_r2"]
    }
    columns = {"coef": "estimate", "t": "statistic", "p": "p_value", "ci_lower": "lower", "ci_upper": "upper"}
    for key, column in {**columns, "se": "se"}.items():
        got[key] = spaced(dict(zip(table["term"], table[column], strict=True)))
    got["f_test"] = as_f(fit.f_test)
    if "rows" in expect:
        got |= {"rows": rows["row"], "fitted": rows["fitted"], "hat": rows["leverage"]}
        got |= {"cooks_distance": rows["cooks_distance"], "rstudent": rows["studentized"]}
    if "predict" in expect:
        mean = fit.predict_interval(options["newdata"], level, "confidence")
        new = fit.predict_interval(options["newdata"], level)
        got["predict"] = {"mean": fit.predict(options["newdata"]), "se_mean": mean["se"]}
        got["predict"] |= {"ci_lower": mean["lower"], "ci_upper": mean["upper"]}
        got["predict"] |= {"pi_lower": new["lower"], "pi_upper": new["upper"]}
    if "anova" in expect:
        got["anova"] = as_f(nf.anova(fit_case(case, options["reduced_formula"]), fit))
    for key, value in got.items():
        assert_matches(case, key, value)
    assert list(got["coef"]) == list(expect["coef"])
    assert list(fit.aliased) == expect.get("aliased", [])
    assert_robust_errors(case)


@pytest.mark.parametrize("case", cases("t_", "sn_", "st_", "logistic_", "huber_", "tobit_", "hetero_"))
def test_other_likelihoods_match_r(case):
    fit = fit_case(case, cov="model")
    shapes = {**fit.shape, **{f"{name}_se": se for name, se in fit.shape_se.items()}}
    shapes["n_left"], shapes["n_right"] = fit.n_censored
    for key in case["expect"].keys() - {"robust_se"}:
        assert_matches(case, key, shapes[key] if key in shapes else getattr(fit, key))
    assert_robust_errors(case)


def digits(got, certified):
    want = np.array(certified, dtype=float)
    errors = np.abs(np.asarray(got) - want) / np.where(want == 0, 1, np.abs(want))
    return -np.log10(max(errors.max(), 1e-16))


@pytest.mark.parametrize("repeats", [1, 4096])
@pytest.mark.parametrize("name", NIST)
def test_nist_digits(name, repeats):
    """Repeating every row leaves the coefficients as they are, and takes the path of large data."""
    folder = require_folder() / "nist"
    certified = json.loads((folder / "certified.json").read_text())[name]
    powers = [f"I(x^{power})" for power in range(1, certified.get("degree", 0) + 1)]
    formula = f"y ~ {int(certified['intercept'])} + {' + '.join(powers or certified['columns'])}"
    data = folder / f"{name}.csv"
    if repeats > 1:
        table = pl.read_csv(data, infer_schema=False).cast(pl.Float64)
        data = pl.concat([table] * repeats, rechunk=True)
    fit, wanted = nf.fit(formula, data), 7 if name == "Filip" else 13
    assert not fit.aliased
    assert digits(fit.coef, certified["coef"]) >= wanted
    freedom = certified["nobs"] - len(fit.coef)
    assert digits(np.asarray(fit.se) * np.sqrt(fit.df_resid / freedom), certified["se"]) >= wanted
    assert digits(fit.r2, certified["r2"]) >= wanted
