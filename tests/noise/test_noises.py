"""One contract for every noise, and the ways to spell one."""

import importlib
import math
import pickle
from dataclasses import FrozenInstanceError, dataclass
from itertools import pairwise

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from noisefit.errors import NoisefitError
from noisefit.noise import NOISES, Laplace, Noise, PositiveShape, SkewNormal, SkewT, StudentT, parse_noise
from noisefit.noise.derivatives import Z


class Secant(Noise):
    def log_density(self, z):
        return -np.log(np.pi * np.cosh(z))


@dataclass(frozen=True)
class LogGamma(Noise):
    c: float | None = None
    parameters = (PositiveShape("c"),)

    def log_density(self, z):
        return self.c * z - np.exp(z) - math.lgamma(self.c)


SPECS = [
    "gaussian",
    "laplace",
    "quantile(0.8)",
    "logistic",
    "huber",
    "huber(k=3)",
    *(f"student_t({df})" for df in (0.7, 1, 4, 45, 5000, "inf")),
    *(f"skew_normal({alpha})" for alpha in (-5, 0, 0.5, 40)),
    "skew_t(3, 4)",
    "skew_t(-1, 0.9)",
    "skew_t(2, inf)",
]
LIMITS = [SkewNormal(math.inf), SkewT(-math.inf, 5)]
REGULAR = [*map(parse_noise, [*SPECS, stats.gumbel_r, stats.johnsonsu(1, 2), Secant, LogGamma(2.0)])]
SMOOTH = [noise for noise in REGULAR if noise.pinball is None]
every_noise = pytest.mark.parametrize("noise", REGULAR + LIMITS, ids=str)
POINTS = np.array([-4.1, -1.2, -0.3, 0.02, 0.9, 2.6])


def integral(noise, function, lower=-np.inf, upper=np.inf):
    def integrand(z):
        with np.errstate(all="ignore"):
            density = math.exp(noise.log_density(np.array([z]))[0])
        return function(z) * density if density else 0.0

    cuts = sorted({lower, upper, *(cut for cut in (-3, -1.345, 0, 1.345, 3) if lower < cut < upper)})
    return sum(integrate.quad(integrand, a, b, epsabs=1e-11)[0] for a, b in pairwise(cuts))


def test_the_contract_covers_every_registered_noise():
    assert set(NOISES) <= {noise.name for noise in REGULAR}


@every_noise
def test_density_integrates_to_the_distribution_function(noise):
    assert integral(noise, lambda z: 1) == pytest.approx(1, abs=1e-8)
    below = np.array([integral(noise, lambda z: 1, upper=z) for z in POINTS[1::2]])
    assert_allclose(noise.cdf(POINTS[1::2]), below, atol=1e-8)
    assert_allclose(np.exp(noise.log_sf(POINTS[1::2])), 1 - below, atol=1e-8)


@every_noise
def test_cdf_and_quantile_invert(noise):
    p = np.array([1e-6, 0.01, 0.3, 0.5, 0.77, 0.999, 1 - 1e-7])
    z = noise.quantile(p)
    assert_allclose(noise.cdf(z), p, rtol=1e-8)
    assert_allclose(np.exp(noise.log_sf(z)), 1 - p, rtol=1e-7)
    assert noise.quantile(0.3) == pytest.approx(z[2])
    assert noise.cdf(z[2].item()) == pytest.approx(0.3)
    assert_allclose(noise.cdf(np.array([-np.inf, np.inf, np.nan])), [0, 1, np.nan], atol=1e-14)


@pytest.mark.parametrize("noise", REGULAR, ids=str)
def test_quantiles_of_certainty_are_infinite(noise):
    assert noise.quantile(np.array([0.0, 1.0])).tolist() == [-np.inf, np.inf]


@every_noise
def test_many_points_at_once_equal_few(noise):
    z = np.linspace(-9, 9, 6000)
    for method in noise.log_density, noise.log_cdf, noise.log_sf:
        assert_allclose(method(z)[::97], method(z[::97]), rtol=1e-9, atol=1e-9)
        assert method(z.reshape(2, -1)).shape == (2, 3000)


@every_noise
def test_draws_follow_the_distribution(noise):
    assert stats.kstest(noise.draw(np.random.default_rng(0), 3000), noise.cdf).pvalue > 1e-3


@every_noise
def test_moments(noise):
    df = noise.shape.get("df", math.inf)
    if df <= 1:
        assert noise.mean() is None
        assert Noise.mean(noise) is None
    else:
        assert noise.mean() == pytest.approx(integral(noise, lambda z: z), abs=1e-7)
        assert noise.clipped_mean(-np.inf, np.inf) == pytest.approx(noise.mean(), abs=1e-9)
    clipped = integral(noise, lambda z: min(max(z, -1.345), 3))
    assert noise.clipped_mean(np.array([-1.345]), np.array([3.0])) == pytest.approx(clipped, abs=1e-7)
    moment = noise.exponential_moment(np.array([0.15, 0.0]))
    heavy = (df < math.inf and noise.shape.get("alpha") != -math.inf) or noise.name == "scipy.johnsonsu"
    expected = math.inf if heavy else integral(noise, lambda z: math.exp(0.15 * z))
    assert_allclose(moment, [expected, 1], rtol=1e-7)


@pytest.mark.parametrize("noise", ["laplace", "logistic", "huber", Secant], ids=str)
def test_exponential_tails_have_no_large_exponential_moment(noise):
    assert parse_noise(noise).exponential_moment(np.array([-1.5, 1.5])).tolist() == [np.inf, np.inf]


@pytest.mark.parametrize("side", [0, -1, 1])
@pytest.mark.parametrize("noise", SMOOTH, ids=str)
def test_derivatives_match_numerical_ones(noise, side):
    shapes = {each.name: each for each in noise.parameters if each.starts}
    z = POINTS / max(1, abs(noise.shape.get("alpha", 1)) / 2)

    def at(name, step):
        moved = noise
        if name != Z:
            shape = shapes[name]
            moved = noise.with_shape({name: shape.value(shape.coordinate(noise.shape[name]) + step)})
        points = z + step * (name == Z)
        return (
            moved.tail_derivatives(points, side, [*shapes]) if side else moved.derivatives(points, [*shapes])
        )

    here = at(Z, 0)
    assert_allclose(here.value, [noise.log_density, noise.log_sf, noise.log_cdf][side](z), atol=1e-13)
    step = 1e-4
    for name in Z, *shapes:
        one, two = at(name, step), at(name, 2 * step)  # one-sided, since df = inf is an end
        slope = (4 * one.value - 3 * here.value - two.value) / (2 * step)
        assert_allclose(here.first[name], slope, rtol=1e-4, atol=1e-6)
        for (row, column), bend in here.second.items():
            if column == name:
                slope = (4 * one.first[row] - 3 * here.first[row] - two.first[row]) / (2 * step)
                assert_allclose(bend, slope, rtol=2e-2 if side or "alpha" in shapes else 1e-4, atol=1e-4)


@pytest.mark.parametrize("noise", [*map(parse_noise, SPECS)], ids=str)
def test_extreme_arguments_stay_finite(noise):
    z = np.array([-1e100, -1e8, -700, -40, 0, 40, 700, 1e8, 1e100])
    for values in noise.log_density(z), noise.log_cdf(z), noise.log_sf(z):
        assert np.isfinite(values).all()
    assert (np.diff(noise.log_cdf(z)) >= 0).all()
    if noise.pinball is None:
        local = noise.derivatives(z[1:-1], [each.name for each in noise.parameters if each.starts])
        assert np.isfinite([local.value, *local.first.values(), *local.second.values()]).all()


@pytest.mark.parametrize(
    ("spec", "peer"),
    [("student_t(2.5)", stats.t(2.5)), ("skew_normal(-3)", stats.skewnorm(-3)), ("logistic", stats.logistic)],
)
def test_densities_are_scipys(spec, peer):
    assert_allclose(parse_noise(spec).log_density(POINTS), peer.logpdf(POINTS), rtol=1e-13)


@pytest.mark.parametrize(("df", "z"), [(3, -1e5), (2000, -60), (0.5, -38), (1e6, -36)])
def test_far_t_tail_against_high_precision(df, z):
    with mpmath.workdps(40):
        tail = mpmath.betainc(df / 2, 0.5, 0, mpmath.mpf(df) / (df + z * z), regularized=True) / 2
        assert StudentT(df).log_cdf(z) == pytest.approx(float(mpmath.log(tail)), rel=1e-12)


def test_far_skew_normal_tail():
    z = np.array([-300.0, -30, -8, -2])  # at slant 1 the distribution function is the normal one squared
    assert_allclose(SkewNormal(1).log_cdf(z), 2 * stats.norm.logcdf(z), rtol=1e-10)


@pytest.mark.parametrize("value", [*SPECS, *LIMITS, "skew_t(df=3)", stats.nct, stats.t(4, scale=2)])
def test_spec_and_pickle_round_trip(value):
    noise = parse_noise(value)
    assert parse_noise(noise.spec()) == noise == pickle.loads(pickle.dumps(noise))


def test_spellings():
    assert parse_noise(" student_t( df = 4 ) ") == parse_noise("student_t(4)") == StudentT(df=4)
    assert parse_noise(StudentT).shape == {"df": None}
    assert parse_noise(stats.laplace) == Laplace()
    assert parse_noise(stats.norminvgauss).shape == {"a": None, "b": None}
    with pytest.raises(FrozenInstanceError):
        StudentT(4).df = 5
    with pytest.raises(NoisefitError, match="never holds code"):
        Secant().spec()


class Unnormalised(Noise):
    def log_density(self, z):
        return -z * z / 2


class Scalar(Noise):
    def log_density(self, z):
        return -math.log(math.pi * (1 + z * z))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("studentt", "Did you mean 'student_t'"),
        ("student_t(nu=4)", "Choose from: 'df'"),
        ("student_t(df=0)", "above 0"),
        ("student_t(df=nan)", "above 0"),
        ("student_t(df=2*2)", "must be a number"),
        ("skew_t(1, alpha=2)", "twice"),
        ("gaussian(1)", "too many"),
        ("quantile", "needs an argument"),
        ("quantile(90)", "between 0 and 1"),
        ("__import__('os').getcwd()", "Unknown noise"),
        ("scipy.describe", "Unknown noise"),
        (stats.expon, "real line"),
        (stats.t(-1), "real line"),
        (stats.poisson(3), "not a noise"),
        (None, "not a noise"),
        (Noise, "must define log_density"),
        (Unnormalised, "Subtract 0.918938533"),
        (Scalar, "NumPy array"),
    ],
)
def test_bad_noises_are_refused(value, message):
    with pytest.raises(NoisefitError, match=message):
        parse_noise(value)


@pytest.mark.parametrize("df", [0.7, 4.0, 900.0])
def test_the_compiled_t_derivatives_have_the_same_bits(df):
    importlib.import_module("noisefit.numerics.compiled")
    z = np.random.default_rng(0).standard_t(2, 4000)
    fused, plain = (StudentT(df).derivatives(values, ["df"]) for values in (z, z.reshape(2, -1)))
    for ours, theirs in zip(
        *([d.value, *d.first.values(), *d.second.values()] for d in (fused, plain)), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs.ravel())
