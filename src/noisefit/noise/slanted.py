"""What skew-normal and skew-t noise share: the first is the second at df = inf."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from noisefit.noise.base import floats
from noisefit.noise.builtin import BuiltIn
from noisefit.noise.derivatives import Derivatives, Z, pairs
from noisefit.noise.formulas import Formulas
from noisefit.noise.gaussian import Gaussian
from noisefit.noise.interpolation import interpolated
from noisefit.noise.shape import Slant
from noisefit.noise.short_tail import log_short_tail
from noisefit.noise.student_t import StudentT, log_peak
from noisefit.numerics import Floats
from noisefit.numerics.special import damped_log, damped_log_slopes

ALPHA = Slant("alpha", (2.0, -2.0))
LOG_TWO = math.log(2)
_FLAT_TOP = 1e-5  # so near zero, the density times the distance is more exact than a difference of tails
_INFORMATION_POINTS = 120
_SHARPEST, _FARTHEST = 1e15, 300.0  # the slant and the z beyond which the information's grid does not reach


class Slanted(BuiltIn):
    """A symmetric density times twice a distribution function, which moves mass across zero."""

    @property
    @abstractmethod
    def symmetric(self) -> StudentT:
        """The noise at slant 0."""

    @property
    def _alpha(self) -> float:
        return self.stated("alpha")

    @property
    def _delta(self) -> float:
        return math.sin(math.atan(self._alpha))

    @property
    def _skewing(self) -> StudentT:
        """The noise whose distribution function does the slanting."""
        return StudentT(self.symmetric.stated("df") + 1)

    def formulas(self) -> Formulas:
        alpha, df = self.shape["alpha"], self.shape.get("df", math.inf)
        plain = StudentT(df).formulas()
        if alpha is not None and math.isinf(alpha):
            return plain.folded(alpha)
        skewing, legend = "Phi(alpha * z)", "Phi is the standard normal distribution function."
        if df != math.inf:
            skewing = "T(alpha * z * sqrt((df + 1) / (df + z^2)), df + 1)"
            legend = "T(t, d) is Student's distribution function on d degrees of freedom."
        return Formulas(
            f"2 * {skewing} * {plain.density}",
            f"{plain.loss} - log(2 * {skewing})",
            plain.constant,
            "a lopsided " + plain.loss_name.removeprefix("a "),
            "With alpha above 0, a row below the location costs more than one as far above it; with alpha "
            "below 0, less. The location is then not the mean: predictions add scale times the mean of z.",
            legend,
        )

    def log_density(self, z: Floats) -> Floats:
        z, alpha, eta = floats(z), self._alpha, self.symmetric.eta
        if math.isinf(alpha):
            skewing = np.where(self._delta * z < 0, -np.inf, 0.0)
        else:
            finite = np.clip(z, -1e150, 1e150)
            skewing = self._skewing.log_cdf(alpha * finite * np.sqrt((1 + eta) / (1 + eta * finite * finite)))
        return LOG_TWO + self.symmetric.log_density(z) + skewing

    def _log_tail(self, z: Floats, side: int) -> Floats:
        if math.isinf(self._alpha):
            return super()._log_tail(z, side)
        width = 1 / math.hypot(1.0, self._alpha, self.symmetric.eta)
        return np.minimum(interpolated(partial(self._exact_log_tail, side=side), z, width), 0.0)

    def _exact_log_tail(self, z: Floats, side: int) -> Floats:
        """Return the log of a tail, from the short tail beyond |z| and the symmetric noise's."""
        distance, symmetric = np.abs(z), self.symmetric
        short = log_short_tail(distance, abs(self._alpha), symmetric.eta)
        both = LOG_TWO + symmetric.log_cdf(-distance)  # the two tails together do not depend on the slant
        with np.errstate(all="ignore"):
            if side * self._alpha > 0:
                long = np.where(np.isneginf(both), both, both + np.log1p(-np.exp(short - both)))
                return np.where(side * z >= 0, long, np.log1p(-np.exp(short)))
            flat_top = 2 * math.exp(log_peak(symmetric.eta)[0]) * distance
            between = np.log(np.where(distance < _FLAT_TOP, flat_top, -np.expm1(both)))
            long = np.exp(both) - np.exp(short)
            rest = np.where(long < 0.5, np.log1p(-long), np.logaddexp(short, between))
        return np.where(side * z >= 0, short, rest)

    def quantile(self, p: Floats) -> Floats:
        if math.isinf(self._alpha):
            return self.symmetric.quantile((floats(p) + (self._alpha > 0)) / 2)
        return super().quantile(p)

    def draw(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        folded, plain = np.abs(rng.standard_normal(size)), rng.standard_normal(size)
        z = self._delta * folded + plain / math.hypot(1.0, self._alpha)
        eta = self.symmetric.eta
        return z / np.sqrt(eta * rng.chisquare(1 / eta, size)) if eta else z

    def mean(self) -> float | None:
        eta = self.symmetric.eta
        return 2 * self._delta * math.exp(log_peak(eta)[0]) / (1 - eta) if eta < 1 else None

    def exponential_moment(self, s: Floats) -> Floats:
        s = floats(s)
        if not self.symmetric.eta:
            with np.errstate(over="ignore"):
                return 2 * np.exp(s * s / 2 + Gaussian().log_cdf(self._delta * s))
        return (
            super().exponential_moment(s) if math.isinf(self._alpha) else self.symmetric.exponential_moment(s)
        )

    def fisher_information(self) -> float:
        return _fisher_information(self)

    def derivatives(self, z: Floats, free: Sequence[str] = ()) -> Derivatives:
        base = self.symmetric.derivatives(z, free)
        if math.isinf(self._alpha):
            return _without_slant(base._replace(value=self.log_density(z)), free)
        inner = self._argument(z, free)
        eta = self.symmetric.eta
        skewing = (self._skewing if eta or "df" in free else Gaussian()).tail_derivatives(
            inner.value, -1, free
        )
        slope, bend = skewing.first[Z], skewing.second[Z, Z]
        variables = [Z, *free]
        first = {name: slope * inner.first[name] for name in variables}
        second = {
            (one, other): bend * inner.first[one] * inner.first[other] + slope * inner.second[one, other]
            for one, other in pairs(variables)
        }
        if "df" in free:  # the skewing has df + 1 degrees of freedom, so it moves with eta / (1 + eta)
            pace = 1 / (1 + eta) ** 2
            first["df"] += pace * skewing.first["df"]
            cross = pace * skewing.second[Z, "df"]
            for name in variables:
                second[name, "df"] += (2 if name == "df" else 1) * cross * inner.first[name]
            second["df", "df"] += pace * (
                pace * skewing.second["df", "df"] - 2 / (1 + eta) * skewing.first["df"]
            )
        for name, term in base.first.items():
            first[name] += term
        for pair, term in base.second.items():
            second[pair] += term
        return Derivatives(LOG_TWO + base.value + skewing.value, first, second)

    def _tail_by_shape(self, z: Floats, side: int, free: Sequence[str]) -> Derivatives:
        """Return a log tail with its derivatives by the shapes. Those by the slant have a closed form.

        Per unit of its asinh, whose cosh is c, the slant moves mass past z at the rate
        (1 + eta q)^(-1 / (2 eta)) / (pi c), with q = (c z)^2.
        """
        tail = super()._tail_by_shape(z, side, [name for name in free if name != "alpha"])
        if "alpha" not in free or math.isinf(self._alpha):
            return _without_slant(tail, free)
        eta, stretch = self.symmetric.eta, ALPHA.slope(self._alpha)
        square = np.square(stretch * z)
        bounded = square / (1 + eta * square)
        loss = damped_log(eta, square)
        rate = side / (math.pi * stretch) * np.exp(-loss / 2 - tail.value)
        second = {("alpha", "alpha"): -rate * (self._delta * (1 + bounded) + rate), **tail.second}
        if "df" in free:
            second["alpha", "df"] = -rate * (
                damped_log_slopes(eta, square, loss, bounded)[0] / 2 + tail.first["df"]
            )
        return Derivatives(tail.value, {"alpha": rate, **tail.first}, second)

    def _argument(self, z: Floats, free: Sequence[str]) -> Derivatives:
        """Return alpha * q and its derivatives, with q = z sqrt((1 + eta) / (1 + eta z^2))."""
        alpha, eta = self._alpha, self.symmetric.eta
        damping = 1 / (1 + eta * z * z)
        root = np.sqrt((1 + eta) * damping)
        q = z * root
        first = {Z: root * damping}
        second = {(Z, Z): -3 * eta * z * damping * first[Z]}
        if "df" in free:
            bounded, inverse = z * z * damping, 1 / (1 + eta)
            rate = (inverse - bounded) / 2
            first["df"] = q * rate
            second[Z, "df"] = first[Z] * (rate - bounded)
            second["df", "df"] = first["df"] * (rate - bounded - inverse)
        argument = Derivatives(
            alpha * q,
            {name: alpha * term for name, term in first.items()},
            {pair: alpha * term for pair, term in second.items()},
        )
        if "alpha" in free:
            pace = ALPHA.slope(alpha)
            argument.first["alpha"] = pace * q
            argument.second[Z, "alpha"] = pace * first[Z]
            argument.second["alpha", "alpha"] = argument.value
            if "df" in free:
                argument.second["alpha", "df"] = pace * first["df"]
        return argument


@lru_cache(maxsize=32)
def _fisher_information(noise: Slanted) -> float:
    """Return the information, on a grid that is as fine around zero as the noise's edge is sharp."""
    width = 1 / math.hypot(1.0, min(abs(noise.stated("alpha")), _SHARPEST))
    reach = math.asinh(_FARTHEST / width)
    return noise._information_on(np.linspace(-reach, reach, _INFORMATION_POINTS), width)


def _without_slant(known: Derivatives, free: Sequence[str]) -> Derivatives:
    """Return the derivatives with zeros for a slant at its limit, where it moves nothing."""
    names = [Z, *free] if Z in known.first else list(free)
    zeros = np.zeros_like(known.value)
    first = {name: known.first.get(name, zeros) for name in names}
    return Derivatives(known.value, first, {pair: known.second.get(pair, zeros) for pair in pairs(names)})
