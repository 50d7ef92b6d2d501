"""`nf.anova` of fits with dependent noise."""

import numpy as np
import pytest
from scipy.stats import chi2

import noisefit as nf

RNG = np.random.default_rng(0)
G, T = np.divmod(np.arange(120), 10)
X, LEVEL = RNG.normal(size=120), RNG.normal(size=12)[G]
DATA = {
    "g": G,
    "t": T,
    "x": X,
    "z": LEVEL,
    "y": 0.4 * RNG.normal(size=12)[G] * (1 + X) + RNG.normal(size=120),
}


def fit(terms, **options):
    return nf.fit(f"y ~ {terms}", DATA, **options)


@pytest.mark.parametrize(
    ("small", "big", "mixture"),
    [
        ("x", "x + (1 | g)", [0, 1]),
        ("x + (1 | g)", "x + (x || g)", [0, 1]),
        ("x + (1 | g)", "x + (x | g)", [1, 2]),
        ("x + (x || g)", "x + (x | g)", [1]),
        ("1 + (1 | g)", "x + (1 | g)", [1]),
    ],
)
def test_a_variance_is_tested_by_the_boundary_mixture(small, big, mixture):
    statistic = 2 * (fit(big, reml=False).loglik - fit(small).loglik)
    result = nf.anova(fit(small), fit(big))
    assert result.statistic == pytest.approx(statistic, rel=1e-6)
    assert result.p_value == pytest.approx(
        np.mean([chi2.sf(statistic, df) if df else 0 for df in mixture]), rel=1e-5
    )


def test_a_variance_at_zero_is_no_evidence():
    data = {"g": np.repeat([1, 2, 3, 4], 3), "y": [1, 5, 9, 2, 5, 8, 3, 6, 7, 0, 4, 10]}
    assert nf.anova(nf.fit("y ~ 1", data), nf.fit("y ~ 1 + (1 | g)", data)).p_value == 1


def test_an_autoregression_is_tested_by_its_likelihood():
    small, big = fit("x"), fit("x", correlation="ar(2)", order="t", group="g")
    assert nf.anova(small, big).p_value == pytest.approx(chi2.sf(2 * (big.loglik - small.loglik), 2))


@pytest.mark.parametrize(
    ("small", "big", "small_dummies", "big_dummies"),
    [
        ("x + z", "x + z | g", "x + z", "x + C(g)"),
        ("x | g", "x | g + t", "x + C(g)", "x + C(g) + C(t)"),
        ("x | g", "x + t | g", "x + C(g)", "x + t + C(g)"),
        ("x | g", "x + t + C(g)", "x + C(g)", "x + t + C(g)"),
    ],
)
def test_absorbed_effects_get_the_f_test_of_their_dummies(small, big, small_dummies, big_dummies):
    got, want = nf.anova(fit(small), fit(big)), nf.anova(fit(small_dummies), fit(big_dummies))
    assert (got.statistic, *got.df) == pytest.approx((want.statistic, *want.df))


@pytest.mark.parametrize(
    ("small", "big", "options"),
    [
        ("1 + (1 | t)", "x + (x | g)", {}),
        ("1 + (x | g)", "x + z + (x || g)", {}),
        ("x + (1 | g)", "x | g", {}),
        ("x | t", "x | g", {}),
        ("1", "x + z + (1 | g)", {"correlation": "ar(1)", "order": "t", "group": "g"}),
    ],
)
def test_other_dependence_is_not_nested(small, big, options):
    with pytest.raises(nf.NoisefitError, match="Neither fit contains"):
        nf.anova(fit(small, **options), fit(big))
