"""Newton's method with a wide factor, whose Hessian stays bordered."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import noisefit as nf
from noisefit.numerics.bordered import Bordered
from noisefit.solvers.newton import adjusted
from noisefit.solvers.newton.information import uphill_step


def levels(count, rows_each, noise):
    random = np.random.default_rng(0)
    g = np.arange(count * rows_each) % count
    x = random.normal(size=len(g))
    location = 0.3 * x + 0.3 * random.normal(size=count)[g]
    if noise == "poisson":
        return {"g": g, "x": x, "y": random.poisson(np.exp(1.5 + location))}
    return {"g": g, "x": x, "y": location + random.standard_t(4, len(g))}


@pytest.mark.parametrize(
    "options",
    [
        {"noise": "student_t"},
        {"noise": "logistic", "scale": "~ x"},
        {"noise": "huber", "cov": "HC1"},
        {"noise": "skew_normal", "censor": (-2, None)},
        {"noise": "poisson"},
    ],
    ids=str,
)
def test_a_wide_factor_agrees_with_its_columns_as_numbers(options):
    """The sum of neighbouring dummies spans the same space, and has no diagonal block."""
    data = levels(210, 14, options["noise"])
    fit = nf.fit("y ~ x + C(g)", data, **options)
    columns = {f"d{at}": 1.0 * np.isin(data["g"], [at, at + 1]) for at in range(1, 210)}
    dense = nf.fit("y ~ x + " + " + ".join(columns), data | columns, **options)
    assert fit.loglik == pytest.approx(dense.loglik, rel=1e-10)
    assert_allclose([fit.coef["x"], fit.se["x"]], [dense.coef["x"], dense.se["x"]], rtol=1e-5)


@pytest.mark.parametrize("options", [{"noise": "negative_binomial"}, {"scale": "~ x"}], ids=str)
def test_the_adjustment_of_a_very_wide_fit_is_close_to_the_exact_one(options, monkeypatch):
    data = levels(300, 100, "poisson")
    data["y"] *= np.random.default_rng(1).integers(1, 4, len(data["y"]))
    monkeypatch.setattr(adjusted, "_SLIGHT_BY_ROWS", 0.0)
    exact = nf.fit("y ~ x + C(g)", data, **options).table(include_noise=True)["se"]
    monkeypatch.setattr(adjusted, "VERY_WIDE", 300)
    assert_allclose(nf.fit("y ~ x + C(g)", data, **options).table(include_noise=True)["se"], exact, rtol=1e-3)


@pytest.mark.parametrize("first_bend", [2.0, 0.0, -1.0])
def test_a_bordered_step_leads_uphill(first_bend):
    random = np.random.default_rng(0)
    squares = np.append([first_bend, *random.uniform(1, 3, 8)], 40.0)
    row, gradient = np.append(random.normal(size=9), 40.0), random.normal(size=10)
    if not first_bend:  # a level without rows
        row[0] = gradient[0] = 0.0
    information = Bordered(squares, np.array([9]), row[None])
    step, concave = uphill_step(information, gradient)
    assert step @ gradient > 0
    assert concave == (first_bend >= 0)
    if concave:
        assert_allclose(step, np.linalg.lstsq(np.asarray(information), gradient)[0], atol=1e-12)


@pytest.mark.parametrize("noise", ["student_t", "poisson"])
def test_no_square_matrix_of_the_levels_is_made(noise):
    data = levels(3000, 10, noise)
    nf.fit("y ~ x + C(g)", data, noise=noise)  # loads the kernels
    tracemalloc.start()
    nf.fit("y ~ x + C(g)", data, noise=noise)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000**2 / 2
