"""Newey-West errors along an order and within groups, against the sum over all pairs of rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import noisefit as nf


def panel(lengths, correlation=0.6):
    random = np.random.default_rng(0)
    x, noise = lfilter([1], [1, -correlation], random.normal(size=(2, sum(lengths))))
    t = np.concatenate([np.cumsum(random.uniform(0.1, 2, length)) for length in lengths])
    g = np.repeat([f"firm {at}" for at in range(len(lengths))], lengths)
    return pd.DataFrame({"g": g, "t": t, "x": x, "y": x + noise, "n": random.integers(1, 6, len(t))})


def by_pairs(frame, lags):
    X, g, row = np.column_stack([np.ones(len(frame)), frame.x]), frame.g.to_numpy(), np.arange(len(frame))
    scores = X * (frame.y.to_numpy() - X @ np.linalg.lstsq(X, frame.y)[0])[:, None]
    weights = np.maximum(1 - abs(row[:, None] - row) / (lags + 1), 0) * (g[:, None] == g)
    bread = np.linalg.inv(X.T @ X)
    return np.sqrt(np.diag(bread @ scores.T @ weights @ scores @ bread))


def errors(data, lags, **options):
    return list(nf.fit("y ~ x", data, cov=f"hac({lags})", order="t", group="g", **options).se.values())


@pytest.mark.parametrize("lags", [0, 1, 4, 60])
def test_lags_count_rows_within_each_group(lags):
    frame = panel([20, 1, 3, 30, 5, 2, 11])
    shuffled = frame.sample(frac=1, random_state=0)
    streams = ([rows[at : at + 4] for at in range(0, len(rows), 4)] for rows in (frame, shuffled))
    for data in frame, shuffled, *streams:
        np.testing.assert_allclose(errors(data, lags), by_pairs(frame, lags), rtol=1e-10)
    repeated = frame.loc[frame.index.repeat(frame.n)]
    np.testing.assert_allclose(errors(shuffled, lags, counts="n"), by_pairs(repeated, lags), rtol=1e-10)


@pytest.mark.parametrize("noise", ["student_t", "laplace", "huber"])
def test_any_noise_follows_the_order(noise):
    frame = panel([151])
    want = list(nf.fit("y ~ x", frame, cov="hac(3)", noise=noise).se.values())
    np.testing.assert_allclose(errors(frame.sample(frac=1, random_state=0), 3, noise=noise), want, rtol=1e-6)


def test_shuffled_dates():
    t = np.arange(1, 61)
    frame = pd.DataFrame({"day": pd.to_datetime(t, unit="D"), "y": 0.01 * t + np.sin(t / 4)})
    fit = nf.fit("y ~ day", frame.sample(frac=1, random_state=0), cov="hac(6)", order="day")
    assert fit.se["day"] == pytest.approx(0.01179, abs=5e-6)


@pytest.mark.parametrize("correlation", [0.5, 0.9])
def test_chosen_lags_follow_andrews_rule_in_any_units(correlation):
    frame = panel([20_000], correlation)
    fit = nf.fit("y ~ 1", frame, cov="hac")
    rule = 1.1447 * (len(frame) * (2 * correlation / (1 - correlation**2)) ** 2) ** (1 / 3)
    assert int(fit.cov[4:-1]) == pytest.approx(rule, rel=0.05)
    assert fit.se == nf.fit("y ~ 1", frame, cov=fit.cov).se
    moved = frame.assign(x=frame.x * 1e6 + 1e9).sample(frac=1, random_state=0)
    assert nf.fit("y ~ x", moved, cov="hac", order="t").cov == nf.fit("y ~ x", frame, cov="hac").cov


def test_more_lags_than_the_rows_support_are_refused():
    with pytest.raises(nf.DataError, match="at most 6"):
        nf.fit("y ~ x", panel([12]), cov="hac(50)")


def test_a_model_without_coefficients_has_no_meat():
    data = {"y": [0, 1] * 10, "w": np.zeros(20)}
    assert nf.fit("y ~ 0 + offset(w)", data, noise="binomial", cov="hac").loglik == pytest.approx(
        -20 * np.log(2)
    )
