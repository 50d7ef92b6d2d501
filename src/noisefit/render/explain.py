"""The steps from a noise to its loss."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from noisefit.design.blocks import Layout
from noisefit.inference.losses import loss
from noisefit.noise import Formulas, Gaussian, Noise
from noisefit.noise.builtin import is_custom
from noisefit.noise.free_shapes import starting_shapes
from noisefit.render.explanation import Explanation, Item, Math, Step
from noisefit.render.page import Grid, number

VARIANCES = (0.1, 10.0)
_RESIDUALS = np.array([-10.0, -3.0, -1.0, 0.0, 1.0, 3.0, 10.0])
_SHAPES_SHOWN = 4
_PLAIN = Layout((), True)


def formulas_of(noise: Noise) -> Formulas | None:
    """A user's subclass may have changed the density, so it does not inherit formulas."""
    return noise.formulas() if not is_custom(noise) or "formulas" in vars(type(noise)) else None


def loss_name(noise: Noise) -> str:
    formulas = formulas_of(noise)
    return formulas.loss_name if formulas else "minus its log density"


def explain_noise(noise: Noise) -> Explanation:
    free = [name for name, value in noise.shape.items() if value is None]
    derivation = Derivation(noise, free)
    return Explanation(derivation.title(), list(derivation.steps()))


@dataclass(frozen=True)
class Derivation:
    """The general steps. What `layout` says of weights, counts, the scale and censoring enters them."""

    noise: Noise
    free: Sequence[str]  # the shape parameters that are estimated
    layout: Layout = _PLAIN
    offset: bool = False

    def title(self) -> str:
        return f"From {self.noise} noise to {loss_name(self.noise)}"

    def steps(self) -> Iterator[Step]:
        yield Step("The model", list(self._model()))
        yield Step("The density of the noise", list(self._density()))
        yield Step("The likelihood", list(self._likelihood()))
        yield Step("The log-likelihood", list(self._log_likelihood()))
        yield Step("The loss", list(self._loss()))
        yield Step("What the scale changes", list(self._scale()))

    @property
    def _s(self) -> str:
        return "s_i" if self.layout.weighted or self.layout.scale_names is not None else "s"

    @property
    def _n(self) -> str:
        return "m_i * " if self.layout.counted else ""

    @property
    def _weight(self) -> str:
        """What divides a row's scale, if anything does."""
        power = self.noise.weight_power
        return {0.5: "sqrt(w_i)", 1.0: "w_i"}.get(power, f"w_i^{power:g}") * self.layout.weighted

    def over_weight(self, scale: str) -> str:
        return f"{scale} / {self._weight}" if self._weight else scale

    def _sum(self, terms: str) -> str:
        return f"sum(m_i * ({terms}))" if self.layout.counted else f"sum({terms})"

    def _model(self) -> Iterator[Item]:
        yield "Each response is a linear location plus a scale times an independent draw z of the noise."
        yield Math(f"y_i = mu_i + {self._s} * z_i")
        yield Math("mu_i = x_i'coef" + " + offset_i" * self.offset)
        if self.layout.scale_names is not None:
            yield "The logarithm of the scale is linear in terms u of its own."
        if self.layout.weighted:
            yield "A row of weight w is more precise, so its scale is smaller."
        if self._s != "s":
            yield Math(
                "s_i = " + self.over_weight("s" if self.layout.scale_names is None else "exp(u_i'gamma)")
            )

    def _density(self) -> Iterator[Item]:
        if formulas := formulas_of(self.noise):
            yield Math(f"f(z) = {formulas.density}")
            yield from filter(None, [formulas.legend])
            shape = self.noise.shape.items()
            yield from (Math(f"{name} = {value:.6g}") for name, value in shape if value is not None)
        else:
            yield f"f(z) is the density of {self.noise}, as its code computes it."
        if self.free:
            yield f"The fit estimates {' and '.join(self.free)} along with the coefficients."

    def _likelihood(self) -> Iterator[Item]:
        yield "Stretching a density by the scale divides it by the scale. That gives each row's share p."
        yield Math(f"z_i = (y_i - mu_i) / {self._s}")
        if self.layout.censored:
            yield (
                "A censored row is only known to lie at or beyond its bound, so its share is a probability, "
                "from the distribution function F of the noise."
            )
            yield Math(
                f"p_i = F((lower_i - mu_i) / {self._s}) if y_i <= lower_i "
                f"else 1 - F((upper_i - mu_i) / {self._s}) if y_i >= upper_i else f(z_i) / {self._s}"
            )
        else:
            yield Math(f"p_i = f(z_i) / {self._s}")
        yield "The rows are independent, so their shares multiply" + (
            ", each as many times m as it was observed." if self.layout.counted else "."
        )
        yield Math("L = prod(p_i^m_i)" if self.layout.counted else "L = prod(p_i)")

    def _log_likelihood(self) -> Iterator[Item]:
        yield "The logarithm turns the product into a sum, and has its maximum in the same place."
        expanded = "" if self.layout.censored else " = " + self._sum(f"log(f(z_i)) - log({self._s})")
        yield Math(f"log(L) = sum({self._n}log(p_i)){expanded}")

    def _loss(self) -> Iterator[Item]:
        formulas = formulas_of(self.noise)
        yield "Split minus the log density into a loss rho, which depends on the residual, and the rest."
        yield Math("-log(f(z)) = rho(z) + c")
        if formulas:
            yield from (Math(f"rho(z) = {formulas.loss}"), Math(f"c = {formulas.constant}"))
        elif np.isfinite(self._examples()[0].log_density(np.zeros(1))).all():
            yield from (Math("rho(z) = log(f(0)) - log(f(z))"), Math("c = -log(f(0))"))
        else:
            yield from (Math("rho(z) = -log(f(z))"), Math("c = 0"))
        cost = f"rho(z_i) + log({self._s}) + c"
        if self.layout.censored:
            yield "A row between the bounds costs the following. A censored row costs -log(p) instead."
            yield Math(f"-log(p_i) = {cost}")
        else:
            yield "Maximising the likelihood is therefore minimising"
            yield Math(f"-log(L) = {self._sum(cost)}")
        if formulas:
            yield f"The loss is {formulas.loss_name}. {formulas.meaning}".strip()
        shown = self._examples() + [Gaussian()] * (not self.noise.quadratic)
        rows = [[str(each), *(number(value, 3) for value in loss(each, _RESIDUALS))] for each in shown]
        yield Grid(["rho(z) at z =", *(f"{z:g}" for z in _RESIDUALS)], rows)

    def _examples(self) -> list[Noise]:
        return [self.noise.with_shape(shape) for shape in starting_shapes(self.noise)[:_SHAPES_SHOWN]]

    def _scale(self) -> Iterator[Item]:
        weight = self._n + "w_i * " * self.layout.weighted
        simple = self.layout.scale_names is None and not self.layout.censored
        if self.layout.scale_names is not None:
            yield (
                "Rows with a small scale count for more. The term log(s) is the price of a large scale: "
                "without it, the loss could be made as small as one likes. Location and scale are found "
                "together."
            )
        elif simple and self.noise.quadratic and not self.free:
            yield "With n observations, the coefficients enter only through the residual sum of squares."
            yield Math(f"RSS = sum({weight}(y_i - mu_i)^2)")
            weights = f" - sum({self._n}log(w_i)) / 2" * self.layout.weighted
            yield Math(f"-log(L) = RSS / (2 * s^2) + n * log(2 * pi * s^2) / 2{weights}")
            yield f"Take the variance to be {VARIANCES[0]:g}, and then {VARIANCES[1]:g}:"
            for variance in VARIANCES:
                yield Math(
                    f"-log(L) = {0.5 / variance:g} * RSS + n * log(2 * pi * {variance:g}) / 2{weights}"
                )
            yield (
                "Both rise with RSS, so the same coefficients minimise both: maximising the likelihood is "
                "minimising squared error, whatever the variance. The variance sets only the width of "
                "intervals. Its own maximum-likelihood value is"
            )
            yield Math("s^2 = RSS / n")
        elif simple and self.noise.pinball is not None:
            yield (
                "This loss is proportional to the size of the residual, so the scale factors out of the sum. "
                "Whatever the scale, the same coefficients minimise"
            )
            yield Math(f"D = sum({self._n}{self._weight + ' * ' if self._weight else ''}rho(y_i - mu_i))")
            yield "With n observations, the maximum-likelihood scale is"
            yield Math("s = D / n")
        else:
            yield (
                "The scale decides how far beyond its bound a censored row is likely to lie"
                if self.layout.censored
                else "The scale decides which residuals count as large"
            ) + ", so the coefficients depend on it. In plain least squares they do not."
