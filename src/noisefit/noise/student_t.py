"""Student's t noise. Formulas are in eta = 1 / df, so that they pass smoothly into the Gaussian ones."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from noisefit.noise.base import floats
from noisefit.noise.builtin import Symmetric
from noisefit.noise.derivatives import Derivatives, Z
from noisefit.noise.formulas import Formulas
from noisefit.noise.gaussian import Gaussian
from noisefit.noise.interpolation import interpolated
from noisefit.noise.shape import DegreesOfFreedom
from noisefit.noise.student_t_terms import by_eta, by_z
from noisefit.numerics import Floats
from noisefit.numerics.special import LOG_ROOT_TWO_PI, SERIES_BELOW, damped_log, damped_log_slopes

DF = DegreesOfFreedom("df", (4.0, 1.0, 30.0))
FAR_TAIL = 37.0  # where the distribution function can underflow, and its asymptotic series is exact
# Stirling's series for the log of the density at 0, by power of eta.
STIRLING = {1: -1 / 4, 3: 1 / 24, 5: -1 / 20, 7: 17 / 112, 9: -31 / 36, 11: 691 / 88}
STIRLING_FROM = 30.0
_FUSED_FROM, _KERNELS = 1500, "noisefit.numerics.compiled"  # only large data has loaded those


@lru_cache(maxsize=16)
def log_peak(eta: float) -> tuple[float, float, float]:
    """Return the log density at 0, and two derivatives by eta."""
    if eta * STIRLING_FROM <= 1:
        terms = STIRLING.items()
        return (
            sum(factor * eta**power for power, factor in terms) - LOG_ROOT_TWO_PI,
            sum(factor * power * eta ** (power - 1) for power, factor in terms),
            sum(factor * power * (power - 1) * eta ** (power - 2) for power, factor in terms if power > 1),
        )
    # The gamma function's recurrence links df to df + 2 j, where the series holds.
    start = df = 1 / eta
    value = slope = bend = 0.0  # by df, of the log of gamma((df + 1) / 2) / gamma(df / 2) / sqrt(df)
    while df <= STIRLING_FROM + 1:
        value -= math.log1p(1 / df)
        slope += 1 / df - 1 / (df + 1)
        bend += 1 / (df + 1) ** 2 - 1 / df**2
        df += 2
    far, far_slope, far_bend = log_peak(1 / df)
    value += far + math.log(df / start) / 2
    slope += (1 / df - eta) / 2 - far_slope / df**2
    bend += (eta**2 - 1 / df**2) / 2 + (far_bend / df + 2 * far_slope) / df**3
    return value, -slope * start**2, (bend * start + 2 * slope) * start**3


@dataclass(frozen=True)
class StudentT(Symmetric):
    """Student's t noise, or `noise="student_t"`, whose heavy tails let a fit ignore outliers.

    `x'coef` is the median, and for `df` above 1 the mean too.

    Args:
        df: The degrees of freedom, above 0. The smaller, the heavier the tails, and at inf the noise is
            Gaussian. None estimates them.

    Example:
        >>> import noisefit as nf
        >>> nf.StudentT(df=4).quantile([0.975]).round(3).tolist()
        [2.776]
    """

    df: float | None = None

    label = "student_t"
    parameters = (DF,)

    @property
    def quadratic(self) -> bool:
        return self.df == math.inf

    @property
    def eta(self) -> float:
        """This is 1 / df, which is 0 at the Gaussian limit."""
        return 1 / self.stated("df")

    def formulas(self) -> Formulas:
        if self.quadratic:
            return Gaussian().formulas()
        return Formulas(
            "Gamma((df + 1) / 2) / (sqrt(pi * df) * Gamma(df / 2)) * (1 + z^2 / df)^(-(df + 1) / 2)",
            "(df + 1) / 2 * log(1 + z^2 / df)",
            "log(sqrt(pi * df) * Gamma(df / 2) / Gamma((df + 1) / 2))",
            "a logarithmic loss",
            "It is like squared error near zero and then flattens: beyond sqrt(df) scales, the farther a row "
            "lies the less it pulls. As df grows it becomes squared error.",
        )

    def log_density(self, z: Floats) -> Floats:
        eta = self.eta
        if not eta:
            return Gaussian().log_density(z)
        size = np.abs(z) * math.sqrt(eta)
        capped = np.minimum(size, 1e100)  # its square must not overflow
        spread = np.log1p(capped * capped) + 2 * np.log(np.maximum(size / 1e100, 1.0))
        return floats(log_peak(eta)[0] - (1 + eta) / (2 * eta) * spread)

    def log_cdf(self, z: Floats) -> Floats:
        return (
            interpolated(self._log_cdf, floats(z), min(1.0, self.eta**-0.5))
            if self.eta
            else Gaussian().log_cdf(z)
        )

    def _log_cdf(self, z: Floats) -> Floats:
        from scipy.special import stdtr

        eta, distance = self.eta, np.abs(z)
        with np.errstate(divide="ignore"):
            tail = floats(np.log(stdtr(self.df, -distance)))
        far = (distance > FAR_TAIL) & (distance < np.inf)
        if far.any():
            out = distance[far]
            term = series = np.ones(len(out))
            for k in range(1, 7):  # the hypergeometric series 2F1(1/2, 1; df/2 + 1; -df/z^2)
                term = term * (1 - 2 * k) / (1 + 2 * k * eta) / out / out
                series = series + term
            tail[far] = self.log_density(out) + np.log((1 / out + eta * out) * series)
        return np.where(z < 0, tail, np.log1p(-np.exp(tail)))

    def quantile(self, p: Floats) -> Floats:
        from scipy.special import stdtrit

        if not self.eta:
            return Gaussian().quantile(p)
        p = floats(p)
        return floats(np.copysign(stdtrit(self.df, np.minimum(p, 1 - p)), p - 0.5))

    def draw(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        return rng.standard_t(1 / self.eta, size) if self.eta else rng.standard_normal(size)

    def mean(self) -> float | None:
        return 0.0 if self.eta < 1 else None

    def partial_mean(self, z: Floats) -> Floats:
        eta = self.eta
        if not eta:
            return Gaussian().partial_mean(z)
        area = np.log1p(eta * np.square(z)) / (2 * eta)
        return floats(
            math.exp(log_peak(eta)[0]) * (area if eta == 1 else np.expm1((eta - 1) * area) / (eta - 1))
        )

    def exponential_moment(self, s: Floats) -> Floats:
        return np.where(s == 0, 1.0, np.inf) if self.eta else Gaussian().exponential_moment(s)

    def fisher_information(self) -> float:
        return (1 + self.eta) / (1 + 3 * self.eta)

    def derivatives(self, z: Floats, free: Sequence[str] = ()) -> Derivatives:
        eta = self.eta
        peaks, square = log_peak(eta), z * z
        loss = damped_log(eta, square)
        if "df" not in free:
            value, slope, bend, _, _ = by_z(z, loss, eta, peaks[0])
            return Derivatives(value, {Z: slope}, {(Z, Z): bend})
        if eta >= SERIES_BELOW and z.ndim == 1 and z.size >= _FUSED_FROM and _KERNELS in sys.modules:
            from noisefit.noise.student_t_kernel import fused

            rows = np.empty((6, len(z)))
            fused(np.ascontiguousarray(z), loss, eta, *peaks, rows)
            value, slope, bend, by_df, cross, df_bend = rows
        else:
            value, slope, bend, damped, bounded = by_z(z, loss, eta, peaks[0])
            slopes = damped_log_slopes(eta, square, loss, bounded)
            by_df, cross, df_bend = by_eta(damped, bounded, loss, *slopes, eta, *peaks[1:])
        return Derivatives(
            value, {Z: slope, "df": by_df}, {(Z, Z): bend, (Z, "df"): cross, ("df", "df"): df_bend}
        )

    def _tail_by_shape(self, z: Floats, side: int, free: Sequence[str]) -> Derivatives:
        if "df" not in free:
            return super()._tail_by_shape(z, side, free)
        direct = super()._tail_by_shape

        def curves(points: Floats) -> Floats:
            tail = direct(points, side, free)
            return np.stack([tail.value, tail.first["df"], tail.second["df", "df"]])

        value, slope, bend = interpolated(curves, z, 1 / math.sqrt(max(self.eta, 1.0)))
        return Derivatives(value, {"df": slope}, {("df", "df"): bend})
