"""The steps for a response, or its log, that is a location plus a scale times a noise."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from noisefit.design.support import Support
from noisefit.inference.losses import has_density_at_zero, loss
from noisefit.model.location_scale import LocationScale
from noisefit.noise import Gaussian, Noise
from noisefit.noise.free_shapes import starting_shapes
from noisefit.render.derivations.rows import Derivation, formulas_of
from noisefit.render.explanation import Item, Math, Step
from noisefit.render.page import Grid, number

VARIANCES = (0.1, 10.0)  # at which least squares is shown to have the same coefficients
_RESIDUALS = np.array([-10.0, -3.0, -1.0, 0.0, 1.0, 3.0, 10.0])
_SHAPES_SHOWN = 4


@dataclass(frozen=True)
class ShiftedDerivation(Derivation):
    """Its formulas are in the standardised residual z."""

    family: LocationScale

    def title(self) -> str:
        return super().title() + (" in log(y)" if self._logged else "")

    def steps(self) -> Iterator[Step]:
        yield Step("The model", list(self._model()))
        yield Step("The density of the noise", list(self.density("f(z)")))
        yield Step("The likelihood", list(self._likelihood()))
        stretch = " - log(y_i)" if self._logged else ""
        yield Step("The log-likelihood", list(self.log_likelihood(f"log(f(z_i)) - log({self.s}){stretch}")))
        yield Step("The loss", list(self._loss()))
        yield Step("What the scale changes", list(self._scale()))

    def below(self, bound: str) -> str:
        return f"F(({self._linear(bound)} - mu_i) / {self.s})"

    @property
    def _logged(self) -> bool:
        return self.family.support is Support.POSITIVE

    def _linear(self, value: str) -> str:
        """Return a value of the response on the scale where the noise is added."""
        return f"log({value})" if self._logged else value

    def _model(self) -> Iterator[Item]:
        what = "The log of each response" if self._logged else "Each response"
        yield f"{what} is a linear location plus a scale times an independent draw z of the noise."
        yield Math(f"{self._linear('y_i')} = mu_i + {self.s} * z_i")
        yield self.linear_predictor()
        if self._logged:
            yield "So a term multiplies every quantile of y by the exponential of its coefficient."
        yield from self.row_scale()

    def _likelihood(self) -> Iterator[Item]:
        also = ", and going back from log(y) divides it by y" if self._logged else ""
        yield f"Stretching a density by a scale divides it by that scale{also}. This is a row's share p."
        yield Math(f"z_i = ({self._linear('y_i')} - mu_i) / {self.s}")
        yield from self.shares(f"f(z_i) / ({self.s} * y_i)" if self._logged else f"f(z_i) / {self.s}")

    def _loss(self) -> Iterator[Item]:
        formulas, examples = formulas_of(self.family), self._examples()
        yield "Split minus the log density into a loss rho, which depends on the residual, and the rest."
        yield Math("-log(f(z)) = rho(z) + c")
        if formulas:
            yield from (Math(f"rho(z) = {formulas.loss}"), Math(f"c = {formulas.constant}"))
        elif has_density_at_zero(examples[0]):
            yield from (Math("rho(z) = log(f(0)) - log(f(z))"), Math("c = -log(f(0))"))
        else:
            yield from (Math("rho(z) = -log(f(z))"), Math("c = 0"))
        stretch = " + log(y_i)" if self._logged else ""
        yield from self.objective(f"rho(z_i) + log({self.s}) + c{stretch}")
        if not self.family.quadratic:
            examples.append(Gaussian())
        rows = [[str(each), *(number(value, 3) for value in loss(each, _RESIDUALS))] for each in examples]
        yield Grid(["rho(z) at z =", *(f"{z:g}" for z in _RESIDUALS)], rows)

    def _examples(self) -> list[Noise]:
        noise = self.family.noise
        return [noise.with_shape(shape) for shape in starting_shapes(noise)[:_SHAPES_SHOWN]]

    def _scale(self) -> Iterator[Item]:
        depends = "so the coefficients depend on it. In plain least squares they do not."
        if isinstance(self.spec.scale, str):
            yield from self.changing_scale()
        elif self.spec.censored:
            yield f"The scale decides how far beyond its bound a censored row is likely to lie, {depends}"
        elif self.family.quadratic and not self.free:
            yield from self._least_squares()
        elif self.family.pinball is not None:
            yield (
                "This loss is proportional to the size of the residual, so the scale factors out of the sum. "
                "Whatever the scale, the same coefficients minimise"
            )
            weight = f"{self.weight} * " if self.weight else ""
            yield Math(f"D = sum({self.m}{weight}rho(y_i - mu_i))")
            yield "With n observations, the maximum-likelihood scale is"
            yield Math("s = D / n")
        else:
            yield f"The scale decides which residuals count as large, {depends}"

    def _least_squares(self) -> Iterator[Item]:
        weight = "w_i * " if self.spec.weights else ""
        rest = f" - sum({self.m}log(w_i)) / 2" if self.spec.weights else ""
        if self._logged:
            rest += f" + sum({self.m}log(y_i))"
        yield "With n observations, the coefficients enter only through the residual sum of squares."
        yield Math(f"RSS = sum({self.m}{weight}({self._linear('y_i')} - mu_i)^2)")
        yield Math(f"-log(L) = RSS / (2 * s^2) + n * log(2 * pi * s^2) / 2{rest}")
        yield f"Take the variance to be {VARIANCES[0]:g}, and then {VARIANCES[1]:g}:"
        for variance in VARIANCES:
            yield Math(f"-log(L) = {0.5 / variance:g} * RSS + n * log(2 * pi * {variance:g}) / 2{rest}")
        yield (
            "Both rise with RSS, so the same coefficients minimise both: maximising the likelihood is "
            "minimising squared error, whatever the variance. The variance sets only the width of "
            "intervals. Its own maximum-likelihood value is"
        )
        yield Math("s^2 = RSS / n")
