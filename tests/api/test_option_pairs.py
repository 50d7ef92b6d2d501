"""Every pair of options gives what a directly written likelihood gives, or a refusal that names both."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import noisefit as nf

ROWS = 240
# Each option's name, the argument that it fills, and what a refusal must call it.
OPTIONS = {
    **{name: ("noise", name, name) for name in ("logistic", "student_t", "laplace", "gamma", "weibull")},
    **{name: ("noise", name, name) for name in ("poisson", "negative_binomial", "binomial")},
    "known scale": ("scale", 0.7, "scale"),
    "scale formula": ("scale", "~ x", "scale"),
    "power": ("scale", "power", "scale"),
    "relative": ("scale", "relative", "scale"),
    "weights": ("weights", "1/v", "weights"),
    "counts": ("counts", "n", "counts"),
    "trials": ("trials", "tries", "trials"),
    "censor": ("censor", (None, "top"), "censor"),
    "event": ("event", "seen", "event"),
    "interval": ("response", "interval(low, high)", "interval"),
    "offset": ("offset", "offset(o)", "offset"),
    "HC0": ("cov", "HC0", "HC0"),
    "HC3": ("cov", "HC3", "HC3"),
    "cluster": ("cov", "cluster(g)", "cluster"),
    "hac": ("cov", "hac(2)", "hac"),
    "ar": ("correlation", "ar(1)", "correlation"),
    "random": ("random", "(1 | g)", "random"),
    "absorbed": ("absorbed", "| g", "absorbed"),
}
PAIRS = [pair for pair in combinations(OPTIONS, 2) if OPTIONS[pair[0]][0] != OPTIONS[pair[1]][0]]
LAWS = {
    "gaussian": lambda m, s, shape: stats.norm(m, s),
    "logistic": lambda m, s, shape: stats.logistic(m, s),
    "laplace": lambda m, s, shape: stats.laplace(m, s),
    "student_t": lambda m, s, shape: stats.t(shape, m, s),
    "gamma": lambda m, s, shape: stats.gamma(s**-2.0, scale=np.exp(m) * s**2),
    "weibull": lambda m, s, shape: stats.weibull_min(1 / s, scale=np.exp(m)),
    "poisson": lambda m, s, shape: stats.poisson(np.exp(m)),
    "negative_binomial": lambda m, s, shape: stats.nbinom(shape, shape / (shape + np.exp(m))),
    "binomial": lambda m, tries, shape: stats.binom(tries, stats.logistic.cdf(m)),
}
COUNTS = ("poisson", "negative_binomial", "binomial")


def generate(noise, stated):
    random = np.random.default_rng(3)
    data = pd.DataFrame({"x": random.uniform(-1, 1, ROWS), "g": np.arange(ROWS) // 8})
    data = data.assign(v=random.uniform(0.7, 1.4, ROWS), n=random.integers(1, 3, ROWS))
    data = data.assign(o=random.uniform(-0.2, 0.2, ROWS), tries=random.integers(1, 6, ROWS))
    additive = noise in ("gaussian", "logistic", "laplace", "student_t")
    location = (6 + 3 * data.x if additive else 0.8 + data.x) + 0.3 * random.normal(size=30)[data.g]
    scale = np.hypot(0.4, 0.08 * location)
    if noise == "binomial":
        scale = data.tries if "trials" in stated else 1
    y = LAWS[noise](location, scale, 3.0).rvs(random_state=random)
    low, top = np.floor(2 * y) / 2, np.quantile(y, 0.85) + 0.1 * data.x
    return data.assign(y=y, top=top, seen=random.random(ROWS) < 0.8, low=low, high=low + 0.5)


def row_logs(point, data, noise, stated, held):
    """Return each row's log-likelihood at (coefficients, scale parameters, shape)."""
    location = point[0] + point[1] * data.x.to_numpy() + (data.o.to_numpy() if "offset" in stated else 0)
    kind, own = stated.get("scale"), point[2:]
    if noise in COUNTS:
        scale = data.tries if "trials" in stated else 1
    elif isinstance(kind, str):
        scale = {
            "~ x": lambda: np.exp(own[0] + own[1] * data.x),
            "power": lambda: own[0] * np.abs(held) ** own[1],
            "relative": lambda: np.hypot(own[0], own[1] * held),
        }[kind]()
    else:
        scale = kind or own[0]
    if "weights" in stated:
        scale = scale * data.v ** (1 if noise == "laplace" else 0.5)
    law = LAWS[noise](location, scale, point[-1])
    if noise in COUNTS:
        return law.logpmf(data.y)
    if "response" in stated:
        return np.log(
            np.where(
                data.low > law.median(),
                law.sf(data.low) - law.sf(data.high),
                law.cdf(data.high) - law.cdf(data.low),
            )
        )
    if "censor" in stated:
        return np.where(data.y >= data.top, law.logsf(data.top), law.logpdf(data.y))
    return np.where(data.seen | ("event" not in stated), law.logpdf(data.y), law.logsf(data.y))


def assert_independent_fit(fit, data, noise, stated):
    own = list((fit.scale_coef or {}).values()) + [fit.scale] * (fit.scale_se is not None)
    point = np.array([*fit.coef.values(), *own, *fit.shape.values()])
    counts = data.n.to_numpy() if "counts" in stated else np.ones(ROWS)
    held = point[0] + point[1] * data.x + (data.o if "offset" in stated else 0)
    steps = 1e-4 * np.diag(np.maximum(np.abs(point), 0.1))

    def scores(at):
        moves = [
            row_logs(at + s, data, noise, stated, held) - row_logs(at - s, data, noise, stated, held)
            for s in steps
        ]
        return np.array(moves).T / (2 * steps.diagonal())

    assert fit.loglik == pytest.approx(counts @ row_logs(point, data, noise, stated, held), rel=1e-9)
    if noise == "laplace":
        assert all(
            counts @ row_logs(point + s, data, noise, stated, held) <= fit.loglik + 1e-9
            for s in (*steps, *-steps)
        )
        return
    rows = scores(point)
    np.testing.assert_allclose(counts @ rows / np.sqrt(counts @ rows**2 + 1e-6), 0, atol=1e-4)
    if stated.get("cov") not in ("HC0", "cluster(g)", "hac(2)") or fit.at_boundary:
        return
    hessian = np.array([counts @ (scores(point + s) - scores(point - s)) for s in steps]) / (
        2 * steps.diagonal()[:, None]
    )
    rows, groups = rows.repeat(counts.astype(int), axis=0), data.g.repeat(counts.astype(int)).to_numpy()
    apart = np.abs(np.subtract.outer(*[np.arange(len(rows))] * 2))
    kernel = {
        "HC0": apart == 0,
        "hac(2)": np.maximum(1 - apart / 3, 0),
        "cluster(g)": np.equal.outer(groups, groups) * (30 / 29 * (len(rows) - 1) / (len(rows) - 2)),
    }[stated["cov"]]
    pulls = rows @ np.linalg.inv(hessian)[:, :2]
    np.testing.assert_allclose(fit.se, np.sqrt((pulls.T @ kernel @ pulls).diagonal()), rtol=1e-4)


def assert_dependent_fit(fit, data, stated):
    """Generalised least squares on the whole covariance matrix, at the fit's own variances."""
    data = data.loc[data.index.repeat(data.n if "counts" in stated else 1)]
    roots = fit.scale * np.sqrt(data.v.to_numpy() if "weights" in stated else np.ones(len(data)))
    X, y, V = (
        np.column_stack([np.ones(len(data)), data.x]),
        data.y - (data.o if "offset" in stated else 0),
        np.diag(roots**2),
    )
    if "absorbed" in stated:
        X = np.column_stack([pd.get_dummies(data.g), data.x]).astype(float)
    elif "random" in stated:
        V += fit.dependence["sd(Intercept|g)"] ** 2 * np.equal.outer(*[data.g.to_numpy()] * 2)
    else:
        rho = fit.dependence["ar1"]
        V = linalg.toeplitz(rho ** np.arange(len(data))) / (1 - rho**2) * np.outer(roots, roots)
    pulled = np.linalg.solve(V, X)
    coef = np.linalg.solve(X.T @ pulled, pulled.T @ y)
    assert fit.coef["x"] == pytest.approx(coef[-1], rel=1e-7)
    assert fit.loglik == pytest.approx(stats.multivariate_normal(X @ coef, V).logpdf(y), rel=1e-8)


@pytest.mark.parametrize("pair", PAIRS, ids=" with ".join)
def test_a_pair_is_right_or_refused_by_name(pair):
    stated = dict(OPTIONS[name][:2] for name in pair)
    if "trials" in stated:
        stated.setdefault("noise", "binomial")
    noise, options = stated.get("noise", "gaussian"), dict(stated)
    terms = " + ".join(filter(None, ["x", options.pop("offset", ""), options.pop("random", "")]))
    formula = f"{options.pop('response', 'y')} ~ {terms} {options.pop('absorbed', '')}"
    data, dependent = generate(noise, stated), bool(stated.keys() & {"correlation", "random", "absorbed"})
    try:
        fit = nf.fit(formula, data, **options, reml=False)
    except nf.NoisefitError as error:
        # Trials need binomial noise, so it is that noise which may be what the other option cannot take.
        names = ["trials|binomial" if name == "trials" else OPTIONS[name][2] for name in pair]
        assert all(re.search(name, str(error), re.IGNORECASE) for name in names), error
        assert not isinstance(error, nf.FitError)
        return
    if dependent:
        assert_dependent_fit(fit, data, stated)
    else:
        assert_independent_fit(fit, data, noise, stated)
    assert str(fit) and np.isfinite(fit.predict_interval(data[:5], kind="confidence").to_numpy()).all()
