"""The steps for a response whose distribution is set by a mean, which a link ties to the terms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from noisefit.design.support import Support
from noisefit.inference.losses import example_costs
from noisefit.render.derivations.rows import Derivation, formulas_of
from noisefit.render.explanation import Item, Math, Step
from noisefit.render.page import Grid, number

_INVERSE_LINKS = {"log": "exp(eta_i)", "logit": "1 / (1 + exp(-eta_i))", "probit": "Phi(eta_i)"}
_LOCATIONS = np.array([-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0])


@dataclass(frozen=True)
class LinkedDerivation(Derivation):
    """Its formulas are in the response y and the mean mu, and in the trials t or the scale s if any."""

    predictor = "eta_i"

    def steps(self) -> Iterator[Step]:
        kind = "density" if self._scaled else "probability"
        f = f"f({self._of_row('y_i')})"
        yield Step("The model", list(self._model()))
        yield Step(f"The {kind} of a response", list(self.density(f"f(y, mu{self._further})")))
        yield Step("The likelihood", [f"A row's share p is the {kind} of its response.", *self.shares(f)])
        yield Step("The log-likelihood", list(self.log_likelihood(f"log({f})")))
        yield Step("The loss", list(self._loss()))
        yield Step("What the scale changes" if self._scaled else "The spread", list(self._spread()))

    def below(self, bound: str) -> str:
        return f"F({self._of_row(bound)})"

    @property
    def _scaled(self) -> bool:
        return self.family.support.continuous

    @property
    def _binary(self) -> bool:
        return self.family.support is Support.BINARY

    @property
    def _further(self) -> str:
        """The argument of the formulas that follows y and mu, if there is one."""
        if self._scaled:
            return ", s"
        return ", t" if self._binary else ""

    @property
    def _further_of_row(self) -> str:
        if self._scaled:
            return f", {self.s}"
        return ", t_i" if self._binary else ""

    def _of_row(self, value: str) -> str:
        return f"{value}, mu_i{self._further_of_row}"

    def _model(self) -> Iterator[Item]:
        link = self.family.link.name
        mu = "probability of success" if self._binary else "mean"
        yield (
            f"Each response is an independent draw with its own {mu} mu. The terms add up to eta, which is "
            f"{self.family.meaning}, so no coefficient can make mu impossible."
        )
        yield self.linear_predictor()
        yield Math(f"mu_i = {_INVERSE_LINKS.get(link, 'g(eta_i)')}")
        if link not in _INVERSE_LINKS:
            yield f"g is the inverse of the {link} link."
        elif "Phi" in _INVERSE_LINKS[link]:
            yield "Phi is the standard normal distribution function."
        yield from self.row_scale()

    def _loss(self) -> Iterator[Item]:
        formulas = formulas_of(self.family)
        f, rho, c = f"f(y, mu{self._further})", f"rho(y, mu{self._further})", f"c(y{self._further})"
        yield "Split minus the log of f into a loss rho, which depends on mu, and the rest."
        yield Math(f"-log({f}) = {rho} + {c}")
        yield Math(f"{rho} = {formulas.loss}" if formulas else f"{rho} = -log({f})")
        yield Math(f"{c} = {formulas.constant if formulas else 0}")
        yield from self.objective(f"rho({self._of_row('y_i')}) + c(y_i{self._further_of_row})")
        costs = example_costs(self.family, _LOCATIONS)
        scale = f" and s = {costs.scale:g}" if self._scaled else ""
        yield f"This is what one row costs, rho + c, under {costs.family}{scale}:"
        rows = [[f"y = {y:g}", *(number(cost, 3) for cost in own)] for y, own in costs.by_response.items()]
        yield Grid(["at mu =", *(number(mu, 3) for mu in costs.means)], rows)

    def _spread(self) -> Iterator[Item]:
        if isinstance(self.spec.scale, str):
            yield from self.changing_scale()
        elif self._scaled:
            yield (
                "The scale sets the width of intervals. It moves the coefficients only as far as it changes "
                "the shape of the loss, or the share of a censored row."
            )
        else:
            shapes = "".join(f" and {name}" for name in self.family.shape)
            yield (
                f"There is no scale to estimate: the spread follows from mu{shapes}. If the responses vary "
                "more than that, the standard errors are too small."
            )
