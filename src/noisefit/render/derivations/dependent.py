"""The steps for Gaussian noise whose rows depend on each other."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from noisefit.render.derivations.shifted import ShiftedDerivation
from noisefit.render.explanation import Item, Math, Step

_LAGS_SHOWN = 4


@dataclass(frozen=True)
class AbsorbedDerivation(ShiftedDerivation):
    """It is least squares, with a coefficient for each level that never has to be formed."""

    def steps(self) -> Iterator[Step]:
        yield from super().steps()
        yield Step("Absorbing the effects", list(self._absorbing()))

    def _absorbing(self) -> Iterator[Item]:
        yield (
            "A row's effects are one coefficient for its level of each absorbed factor. For any slopes, the "
            "best effects take out of the residuals all that those levels explain. Let M do so to a column: "
            "with one factor, it subtracts each level's mean. Then"
        )
        weight = "w_i * " if self.spec.weights else ""
        offset = " - offset" if self.spec.mean.offsets else ""
        yield Math(f"v = M(y{offset}) - M(X) * coef")
        yield Math(f"RSS = sum({self.m}{weight}v[i]^2)")
        yield (
            "So least squares on the swept columns has the same slopes and residuals as with a dummy for "
            "each level (Frisch, Waugh and Lovell). Only what varies within the levels bears on a slope."
        )


@dataclass(frozen=True)
class CorrelatedDerivation(ShiftedDerivation):
    """All rows are one draw from a Gaussian distribution with the covariance matrix V."""

    def title(self) -> str:
        return "From dependent gaussian noise to generalised squared error"

    def steps(self) -> Iterator[Step]:
        yield Step("The model", list(self.dependence()))
        yield Step("The likelihood", list(self._joint_likelihood()))
        yield Step("The loss", list(self._generalised_loss()))
        yield Step("Estimating V", list(self._variances()))

    @abstractmethod
    def dependence(self) -> Iterator[Item]:
        """Yield the model, and the cells of V."""

    @abstractmethod
    def effect_on_loss(self) -> str:
        """Return in words what this V makes of squared error."""

    def _joint_likelihood(self) -> Iterator[Item]:
        yield (
            "The rows are not independent, so their densities do not multiply. Together the n residuals r "
            "are one draw from a Gaussian distribution with the covariance matrix V."
        )
        yield Math("r = y - mu")
        yield Math("L = exp(-(r'V^-1 * r) / 2) / sqrt((2 * pi)^n * det(V))")

    def _generalised_loss(self) -> Iterator[Item]:
        yield "Maximising the likelihood is minimising minus its logarithm."
        yield Math("-log(L) = Q / 2 + log(det(V)) / 2 + n * log(2 * pi) / 2")
        yield Math("Q = r'V^-1 * r")
        yield f"The coefficients enter only through Q, the generalised squared error. {self.effect_on_loss()}"

    def _variances(self) -> Iterator[Item]:
        yield "The term log(det(V)) is the price of large variances, which would otherwise shrink Q to 0."
        if not self.spec.reml:
            yield "This fit minimises -log(L) over V too, which is maximum likelihood."
            return
        yield (
            "But the coefficients have taken up some of the noise, so the V that minimises -log(L) is too "
            "small. Restricted maximum likelihood (REML) allows for that, as dividing by n - p does in least "
            "squares. With the terms as the columns of X, it minimises"
        )
        yield Math("R = -log(L) + log(det(X'V^-1 * X)) / 2")


@dataclass(frozen=True)
class AutoregressiveDerivation(CorrelatedDerivation):
    def dependence(self) -> Iterator[Item]:
        order = self.spec.correlation
        lags = [f"ar{lag} * e[t - {lag}]" for lag in range(1, order + 1)]
        if order > _LAGS_SHOWN:
            lags[1:-1] = ["..."]
        yield (
            "Each response is a linear location plus the noise e at its time t. The noise carries over a "
            "part of its past, and adds an independent standard normal draw z."
        )
        yield Math(f"y_i = mu_i + {self.over_weight('e[t_i]')}")
        yield self.linear_predictor()
        yield Math(f"e[t] = {' + '.join(lags)} + s * z[t]")
        apart = " Rows of different series have none." if self.spec.group else ""
        yield f"The series has run long enough to settle, which fixes the covariance of any two rows.{apart}"
        weights = " / sqrt(w_i * w_j)" if self.spec.weights else ""
        yield Math(f"V[i, j] = cov(e[t_i], e[t_j]){weights}")

    def effect_on_loss(self) -> str:
        return (
            "It squares only what is new in each residual, the part that earlier rows did not forecast. A "
            "long run on one side of the fit is thus one surprise, and not many."
        )


@dataclass(frozen=True)
class RandomEffectsDerivation(CorrelatedDerivation):
    def dependence(self) -> Iterator[Item]:
        yield (
            "Each response is a linear location, plus the effects b of its groups, plus an independent "
            "standard normal draw z. The vector u holds the row's random terms in the places of its own "
            "groups, and 0 elsewhere."
        )
        yield Math(f"y_i = mu_i + u_i'b + {self.over_weight('s')} * z_i")
        yield self.linear_predictor()
        yield (
            "The effects are Gaussian too, with mean 0 and independent from level to level. Their standard "
            "deviations and correlations make the covariance matrix G. Rows that share a group share its "
            "effects, so their covariance is"
        )
        own = "s^2 / w_i" if self.spec.weights else "s^2"
        yield Math(f"V[i, j] = u_i'G * u_j + {own} if i == j else u_i'G * u_j")

    def effect_on_loss(self) -> str:
        return (
            "It charges less for what the rows of a group have in common, so a large group does not count as "
            "that many independent rows."
        )
