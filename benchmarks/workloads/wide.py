"""Factors of thousands of levels, aliased columns among them, very many clusters, and HAC errors."""

from functools import partial

import numpy as np
from harness import Race, Workload
from workloads.least_squares import MILLION, estimates, table

import noisefit as nf

LEVELS = 2000


def wide_factor(extra="", cov=None, for_pyfixest="iid"):
    import pyfixest

    frame, names, text = table(MILLION, 10)
    codes = np.random.default_rng(1).integers(LEVELS, size=MILLION)
    frame = frame.assign(g=codes, within=np.sin(codes), region=codes // 20, y=frame.y + np.cos(codes))
    frame["category"] = frame.g.astype("category")

    def ours():
        fit = nf.fit(f"{text} + C(g){extra}", frame, cov=cov)
        return [fit.coef[name] for name in names], [fit.se[name] for name in names]

    def absorbed():
        # Every level counts as a coefficient, also where the levels are the clusters.
        fit = pyfixest.feols(f"{text} | g", frame, vcov=for_pyfixest, ssc=pyfixest.ssc(k_fixef="full"))
        return fit.coef(), fit.se()

    def with_glum():
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(alpha=0, drop_first=True).fit(frame[[*names, "category"]], frame.y)
        return (model.coef_[: len(names)],)  # it has no standard errors

    def agree(found, expected):
        return np.allclose(found[: len(expected)], expected, rtol=1e-6, atol=0)

    return Race(ours, {"pyfixest": absorbed, **({} if extra or cov else {"glum": with_glum})}, agree)


def many_clusters(*ways, text_ids=False):
    import pyfixest

    frame, _, text = table(MILLION, 10)
    random = np.random.default_rng(1)
    frame["firm"], frame["year"] = random.integers(100_000, size=MILLION), random.integers(20, size=MILLION)
    if text_ids:
        frame["firm"] = "firm " + frame.firm.astype(str)

    def peer():
        ssc = pyfixest.ssc(G_df="conventional")
        fit = pyfixest.feols(text, frame, vcov={"CRV1": "+".join(ways)}, ssc=ssc)
        return fit.coef(), fit.se()

    return Race(lambda: estimates(nf.fit(text, frame, cov=f"cluster({', '.join(ways)})")), {"pyfixest": peer})


def hac(lags):
    import statsmodels.formula.api as smf

    frame, _, text = table(MILLION, 10)

    def peer():
        fit = smf.ols(text, frame).fit(cov_type="HAC", cov_kwds={"maxlags": lags})
        return fit.params, fit.bse

    return Race(lambda: estimates(nf.fit(text, frame, cov=f"hac({lags})")), {"statsmodels": peer})


WORKLOADS = [
    Workload("2,000-level factor, 1M x 10", 2, wide_factor),
    Workload("2,000-level factor and an aliased column", 2, partial(wide_factor, " + within")),
    Workload("2,000-level factor nested in another", 2, partial(wide_factor, " + C(region)")),
    Workload("2,000-level factor, HC1 errors", 2, partial(wide_factor, "", "HC1", "HC1")),
    Workload("2,000-level factor, clustered by it", 2, partial(wide_factor, "", "cluster(g)", {"CRV1": "g"})),
    Workload("100,000 clusters, 1M x 10", 2, partial(many_clusters, "firm")),
    Workload("100,000 clusters with text ids", 2, partial(many_clusters, "firm", text_ids=True)),
    Workload("100,000 clusters by 20 years", 2, partial(many_clusters, "firm", "year")),
    Workload(
        "100,000 clusters with text ids by 20 years", 2, partial(many_clusters, "firm", "year", text_ids=True)
    ),
    Workload("HAC errors with 4 lags, 1M x 10", 2, partial(hac, 4)),
]
