"""Distributions of the standardised residual. Location, scale and censoring belong to the likelihood."""

from noisefit.noise.base import Noise
from noisefit.noise.formulas import Formulas
from noisefit.noise.gaussian import Gaussian
from noisefit.noise.huber import Huber
from noisefit.noise.laplace import Laplace, Quantile
from noisefit.noise.logistic import Logistic
from noisefit.noise.parse import NOISES, parse_noise
from noisefit.noise.shape import PositiveShape, Shape
from noisefit.noise.skew_normal import SkewNormal
from noisefit.noise.skew_t import SkewT
from noisefit.noise.student_t import StudentT

__all__ = [
    "NOISES",
    "Formulas",
    "Gaussian",
    "Huber",
    "Laplace",
    "Logistic",
    "Noise",
    "PositiveShape",
    "Quantile",
    "Shape",
    "SkewNormal",
    "SkewT",
    "StudentT",
    "parse_noise",
]
