"""Autoregressive noise, against the Gaussian likelihood written with its whole covariance matrix."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.linalg import solve_discrete_lyapunov
from scipy.signal import lfilter

import noisefit as nf
from noisefit.solvers.dependent.autoregression import sums


def covariance(phi, frame):
    """Return that of the rows, for innovations of variance 1."""
    order, t, g = len(phi), frame.t.to_numpy(), frame.g.to_numpy()
    transition = np.vstack([phi, np.eye(order)[:-1]])
    lagged = list(solve_discrete_lyapunov(transition, np.diag(np.eye(order)[0]))[0])
    while len(lagged) <= np.ptp(t):
        lagged.append(np.dot(phi, lagged[: -order - 1 : -1]))
    root = np.sqrt(frame.w.to_numpy())
    return np.array(lagged)[abs(t[:, None] - t)] * (g[:, None] == g) / np.outer(root, root)


def terms(frame):
    return np.column_stack([np.ones(len(frame)), frame.x])


def dense(phi, frame, reml=False, sigma=None):
    """Return the log-likelihood, the coefficients, their covariance and sigma."""
    V, X, y = covariance(phi, frame), terms(frame), frame.y.to_numpy()
    information = X.T @ np.linalg.solve(V, X)
    coef = np.linalg.solve(information, X.T @ np.linalg.solve(V, y))
    squares, df = (y - X @ coef) @ np.linalg.solve(V, y - X @ coef), len(y) - 2 * reml
    sigma = sigma or np.sqrt(squares / df)
    deviance = df * np.log(2 * np.pi * sigma**2) + squares / sigma**2 + np.linalg.slogdet(V)[1]
    deviance += reml * np.linalg.slogdet(information)[1]
    return -deviance / 2, coef, sigma**2 * np.linalg.inv(information), sigma


def panel(groups=3, length=30, kept=0.8, phi=(0.6, -0.3), seed=0, weighted=False):
    random = np.random.default_rng(seed)
    size = groups * length
    w = random.uniform(0.5, 3, size) if weighted else np.ones(size)
    noise = lfilter([1], [1, *-np.array(phi)], random.normal(size=(groups, length + 50)))[:, 50:].ravel()
    x = random.normal(size=size)
    g, t = np.divmod(np.arange(size), length)
    frame = pd.DataFrame({"g": g, "t": t, "x": x, "w": w, "y": 1 + 2 * x + noise / np.sqrt(w)})
    return frame[random.random(size) < kept].reset_index(drop=True)


def fit(frame, order=2, **options):
    return nf.fit("y ~ x", frame, correlation=f"ar({order})", **{"order": "t", "group": "g", **options})


def phi_of(result):
    return np.array(list(result.dependence.values()))


def figures(result):
    return np.array(
        [*result.coef.values(), *result.se.values(), *phi_of(result), result.sigma, result.loglik]
    )


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize(
    ("order", "shape"),
    [
        (1, {"kept": 1}),
        (3, {"kept": 1, "groups": 1, "length": 60}),
        (2, {"weighted": True}),
        (3, {"kept": 0.5, "length": 50}),
        (2, {"groups": 40, "length": 4, "kept": 0.7}),
    ],
    ids=str,
)
def test_the_fit_is_the_maximum_of_the_dense_likelihood(order, shape, reml):
    frame = panel(**shape)
    result = fit(frame.sample(frac=1, random_state=0), order, reml=reml, weights="w")
    phi = phi_of(result)
    best, coef, coef_covariance, sigma = dense(phi, frame, reml)
    slopes = [
        dense(phi + move, frame, reml)[0] - dense(phi - move, frame, reml)[0] for move in 1e-5 * np.eye(order)
    ]
    np.testing.assert_allclose(np.array(slopes) / 2e-5, 0, atol=1e-4)
    np.testing.assert_allclose(list(result.coef.values()), coef, rtol=1e-8)
    np.testing.assert_allclose(list(result.se.values()), np.sqrt(coef_covariance.diagonal()), rtol=1e-7)
    assert result.sigma == pytest.approx(sigma, rel=1e-7)
    plain = fit(frame, order, reml=False, weights="w").loglik if reml else best
    assert result.loglik == pytest.approx(plain, abs=1e-7)
    assert result.aic == pytest.approx(-2 * plain + 2 * (3 + order))


def test_a_known_scale_is_that_of_the_innovations():
    frame = panel()
    result = fit(frame, 1, scale=1.3, reml=False)
    want = optimize.minimize_scalar(lambda phi: -dense([phi], frame, sigma=1.3)[0], bounds=(-0.9, 0.9))
    assert result.loglik == pytest.approx(-want.fun, abs=1e-7)


def test_a_gap_is_missing_observations():
    y = [1, 1.4, 1.9, 2.1, 1.8, 1.6, -1.2, -1.6, -1.1, -0.5, -0.2, 0.3]
    frame = pd.DataFrame({"t": [*range(1, 7), *range(11, 17)], "y": y})
    dropped = frame.set_index("t").reindex(range(1, 17))
    for data, order in (frame.sample(frac=1, random_state=0), "t"), (dropped, None):
        result = nf.fit("y ~ 1", data, correlation="ar(1)", order=order, reml=False)
        got = result.dependence["ar1"], result.coef["Intercept"], result.loglik
        assert got == pytest.approx((0.866059, 0.51040, -10.4325), rel=1e-5)


def test_a_vast_gap_parts_two_series():
    frame = panel(groups=2, kept=1)
    apart = fit(frame.assign(t=frame.t + frame.g * 10**12), group=None)
    np.testing.assert_allclose(figures(apart), figures(fit(frame)), rtol=1e-6)


def test_satterthwaite_follows_the_observed_curvature():
    frame = panel()
    result = fit(frame)
    point = np.append(phi_of(result), result.sigma)
    moves = 1e-4 * np.eye(3)

    def at(move):
        return dense((point + move)[:2], frame, True, (point + move)[2])

    hessian = [[at(a + b)[0] - at(a - b)[0] - at(b - a)[0] + at(-a - b)[0] for a in moves] for b in moves]
    slopes = np.array([at(move)[2].diagonal() - at(-move)[2].diagonal() for move in moves]) / 2e-4
    spread = np.einsum("ia,ij,ja->a", slopes, np.linalg.inv(-np.array(hessian) / 4e-8), slopes)
    np.testing.assert_allclose(
        list(result.df_by_term.values()), 2 * at(0)[2].diagonal() ** 2 / spread, rtol=1e-3
    )


@pytest.mark.parametrize("deferred", [0, 9])
@pytest.mark.parametrize("order", [1, 3])
def test_the_split_into_blocks_does_not_matter(monkeypatch, order, deferred):
    frame = panel(groups=6, length=40, weighted=True)
    frame.loc[20:40, "y"] = np.nan
    whole = fit(frame, order, weights="w")
    new = pd.DataFrame({"g": range(6), "t": 41, "x": 0.0, "w": 1.0})
    monkeypatch.setattr(sums, "_DEFERRED_ROWS", deferred)
    for rows, source in (1, frame), (7, frame), (23, frame), (23, frame.sort_values("t")):
        pieces = fit([source[at : at + rows] for at in range(0, len(frame), rows)], order, weights="w")
        np.testing.assert_allclose(figures(pieces), figures(whole), rtol=1e-7)
        np.testing.assert_allclose(pieces.predict(new), whole.predict(new), rtol=1e-7)


def test_large_data_in_any_order_has_the_likelihood_of_its_parts():
    """Copies of one panel share its maximum. So many rows take threads, kernels and compressed gaps."""
    frame, copies = panel(), 1500
    small = fit(frame, reml=False)
    many = pd.concat([frame.assign(g=frame.g + 3 * copy) for copy in range(copies)], ignore_index=True)
    for data in many, many.sample(frac=1, random_state=0):
        large = fit(data, reml=False)
        np.testing.assert_allclose(phi_of(large), phi_of(small), rtol=1e-6)
        assert large.loglik == pytest.approx(copies * small.loglik, rel=1e-11)


def test_units_and_offsets_do_not_matter():
    frame = panel()
    moved = frame.assign(y=frame.y * 1e150, x=frame.x * 1e-3 + 1e4, t=1990 + frame.t / 12)
    first, second = fit(frame), fit(moved)
    np.testing.assert_allclose(phi_of(second), phi_of(first), rtol=1e-6)
    assert second.se["x"] == pytest.approx(first.se["x"] * 1e153, rel=1e-6)
    assert second.df_by_term["x"] == pytest.approx(first.df_by_term["x"], rel=1e-4)


@pytest.mark.parametrize("sums_taken", [1, 2])
def test_a_long_series_near_a_unit_root_keeps_its_digits(sums_taken):
    steps = np.random.default_rng(0).normal(size=50_000)
    y = steps.cumsum() if sums_taken == 1 else steps.cumsum().cumsum()
    result = nf.fit("y ~ 1", {"y": y}, correlation="ar(2)")
    np.testing.assert_allclose(phi_of(result), [[1, 0], [2, -1]][sums_taken - 1], atol=0.02)
    assert result.sigma == pytest.approx(steps.std(), rel=1e-3)


def test_the_higher_of_two_maxima_is_found():
    """The response follows the predictor with a delay, so levels and changes give different slopes."""
    for seed in range(8):
        random = np.random.default_rng(seed)
        x = random.normal(size=61).cumsum()
        frame = pd.DataFrame(
            {"x": x[1:], "y": x[:-1] + 0.3 * random.normal(size=60), "t": range(60), "g": 0, "w": 1}
        )
        highest = max(dense([phi], frame)[0] for phi in np.tanh(np.linspace(-2, 4, 25)))
        assert fit(frame, 1).loglik >= highest - 1e-9


def test_a_unit_root_is_named_and_leaves_the_slope_of_the_changes():
    frame = pd.DataFrame({"t": range(30), "y": np.random.default_rng(0).normal(size=30).cumsum().cumsum()})
    result = nf.fit("y ~ t", frame, correlation="ar(1)", order="t")
    changes = np.diff(frame.y)
    assert "ar1" in result.at_boundary and "unit root" in " ".join(result.notes)
    assert result.coef["t"] == pytest.approx(changes.mean(), rel=1e-4)
    assert result.se["t"] == pytest.approx(stats.sem(changes), rel=1e-4)
    assert result.predict({"t": [30]})[0] == pytest.approx(frame.y.iloc[-1] + changes.mean(), rel=1e-4)


def conditional(result, frame, new):
    """Return the mean and covariance of new rows given the old, and the derivative by the coefficients."""
    V, old = covariance(phi_of(result), pd.concat([frame, new])), len(frame)
    gain, coef = np.linalg.solve(V[:old, :old], V[:old, old:]).T, np.array(list(result.coef.values()))
    mean = terms(new) @ coef + gain @ (frame.y - terms(frame) @ coef)
    return mean, result.sigma**2 * (V[old:, old:] - gain @ V[:old, old:]), terms(new) - gain @ terms(frame)


@pytest.fixture(scope="module")
def forecast():
    frame = panel(length=150, weighted=True, phi=(0.5, 0.3))
    frame = frame[(frame.t != 148) | (frame.g == 0)]
    new = pd.DataFrame({"g": [1, 0, 1, 2, 2, 9], "t": [153, 150, 150, 151, 190, 150], "x": np.arange(6.0)})
    return fit(frame, weights="w"), frame, new.assign(w=np.linspace(0.5, 2, 6))


def test_a_forecast_is_the_conditional_distribution(forecast):
    result, frame, new = forecast
    mean, noise, slopes = conditional(result, frame, new)
    np.testing.assert_allclose(result.predict(new), mean, rtol=1e-9)
    variance = noise.diagonal() + np.diag(slopes @ dense(phi_of(result), frame, True)[2] @ slopes.T)
    bounds = result.predict_interval(new)
    ratio = (bounds["upper"] - mean) / (stats.norm.ppf(0.975) * np.sqrt(variance))
    # The interval also allows for the estimated correlation and scale.
    assert ((ratio > 1) & (ratio < 1.04)).all()


def test_only_rows_after_the_end_are_forecasts(forecast):
    result, frame, new = forecast
    coef = np.array(list(result.coef.values()))
    np.testing.assert_allclose(result.predict(new, population=True), terms(new) @ coef)
    np.testing.assert_allclose(result.predict(frame), terms(frame) @ coef)
    with pytest.raises(nf.DataError, match="not a whole number of steps"):
        result.predict(new.assign(t=new.t + 0.5))


def test_draws_continue_each_series(forecast):
    result, frame, new = forecast
    mean, noise, _ = conditional(result, frame, new)
    draws = np.array([result.simulate(new, seed=seed) for seed in range(600)])
    standard = np.linalg.solve(np.linalg.cholesky(noise), (draws - mean).T)
    np.testing.assert_allclose(standard.mean(axis=1), 0, atol=4 / np.sqrt(600))
    np.testing.assert_allclose(np.cov(standard), np.eye(6), atol=4 * np.sqrt(2 / 600))


def test_a_saved_model_forecasts_alike(forecast, tmp_path):
    result, _, new = forecast
    result.save(tmp_path / "model.json")
    loaded = nf.load(tmp_path / "model.json")
    assert loaded.dependence == result.dependence and loaded.df_by_term == result.df_by_term
    np.testing.assert_array_equal(loaded.predict_interval(new), result.predict_interval(new))


def test_profile_intervals_end_where_the_likelihood_has_dropped():
    frame = panel()
    result = fit(frame, 1)
    floor = result.loglik - stats.chi2.ppf(0.95, 1) / 2
    for phi in result.profile_interval("ar1"):
        assert dense([phi], frame)[0] == pytest.approx(floor, abs=1e-5)
    for sigma in result.profile_interval("scale"):
        best = optimize.minimize_scalar(
            lambda phi, s: -dense([phi], frame, sigma=s)[0], bounds=(0, 0.9), args=(sigma,)
        )
        assert -best.fun == pytest.approx(floor, abs=1e-5)
    for slope in result.profile_interval("x"):
        held = nf.fit(
            "y ~ 1", frame.assign(y=frame.y - slope * frame.x), correlation="ar(1)", order="t", group="g"
        )
        assert held.loglik == pytest.approx(floor, abs=1e-5)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_sandwich_is_that_of_the_whitened_rows(shuffled):
    frame = panel(groups=12, length=10, weighted=True)
    data = frame.sample(frac=1, random_state=0) if shuffled else frame
    for cov in "HC1", "cluster(g)", "hac(2)":
        result = fit(data, weights="w", cov=cov)
        root = np.linalg.cholesky(covariance(phi_of(result), frame))
        one, x, y = np.linalg.solve(root, np.column_stack([terms(frame), frame.y])).T
        plain = nf.fit(
            "y ~ 0 + one + x",
            frame.assign(one=one, x=x, y=y),
            cov=cov,
            **({"order": "t", "group": "g"} if cov == "hac(2)" else {}),
        )
        np.testing.assert_allclose(list(result.se.values()), list(plain.se.values()), rtol=1e-7)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"group": None}, "group="),
        ({"t": lambda frame: frame.t // 2}, {}, "within one level of 'g'"),
        ({"t": lambda frame: frame.t * 2 + (frame.t > 9)}, {}, "not a whole number of steps"),
        ({"g": lambda frame: np.arange(len(frame))}, {}, "longest has 1"),
        ({"w": 2}, {"counts": "w"}, "counts has no meaning"),
        ({}, {"cov": "HC3"}, "HC3"),
        ({"y": lambda frame: 2.0 * frame.t, "x": lambda frame: frame.t}, {}, "through every row"),
        ({"y": lambda frame: np.sin(frame.t)}, {}, "lower order|simpler"),
    ],
)
def test_refusals_name_the_cause(change, options, message):
    with pytest.raises(nf.NoisefitError, match=message):
        fit(panel().assign(**change), **options)


def test_limits():
    with pytest.raises(nf.NoisefitError, match="limit of 50"):
        fit(panel(length=100), 51)
    with pytest.raises(nf.DataError, match="cannot determine"):
        fit(panel()[:5], 2)


def test_a_series_without_coefficients_is_forecast_from_its_last_row():
    frame = panel(groups=1, kept=1)
    result = nf.fit("y ~ 0", frame, correlation="ar(1)", order="t")
    want = frame.y.iloc[-1] * result.dependence["ar1"] ** np.array([1, 5])
    np.testing.assert_allclose(result.predict_interval({"t": [30, 34]})["estimate"], want)


def test_a_date_just_after_the_last_month_is_no_silent_mean():
    months = np.arange("2019-04", "2024-04", dtype="datetime64[M]").astype("datetime64[D]") - 1
    fit = nf.fit("y ~ 1", {"t": months, "y": np.sin(np.arange(60) / 4)}, correlation="ar(1)", order="t")
    with pytest.raises(nf.DataError, match="2024-03-01"):
        fit.predict({"t": np.array(["2024-03-01"], "datetime64[D]")})


def test_a_calendar_term_leaves_the_order_a_date():
    months = np.arange("2019-01", "2025-01", dtype="datetime64[M]")
    data = {
        "day": months.astype("datetime64[D]"),
        "y": np.sin(np.arange(72) / 4),
        "t": np.arange(72),
        "m": np.arange(72) % 12,
    }
    dated = nf.fit("y ~ month(day)", data, correlation="ar(1)", order="day")
    assert dated.loglik == pytest.approx(nf.fit("y ~ C(m)", data, correlation="ar(1)", order="t").loglik)
