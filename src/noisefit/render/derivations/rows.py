"""The steps that all models of independent rows share: from a row's density to a sum of losses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from noisefit.design.spec import Spec
from noisefit.model.family import Family
from noisefit.model.location_scale import LocationScale
from noisefit.noise import Formulas
from noisefit.noise.builtin import is_custom
from noisefit.render.explanation import Item, Math, Step

PLAIN = Spec("y ~ x")
_MEAN_SCALES = {"power": "{a} * abs(mu_i)^{k}", "relative": "sqrt({a}^2 + ({b} * mu_i)^2)"}


def formulas_of(family: Family) -> Formulas | None:
    """Return the family's formulas. A user's noise inherits none, since it may have changed the density."""
    if isinstance(family, LocationScale):
        noise = family.noise
        if is_custom(noise) and "formulas" not in vars(type(noise)):
            return None
    return family.formulas()


def loss_name(family: Family) -> str:
    """Return what the family's loss is called, as it stands in a sentence."""
    formulas = formulas_of(family)
    return formulas.loss_name if formulas else "minus its log density"


@dataclass(frozen=True)
class Derivation(ABC):
    """The steps for one family. What `spec` says of weights, counts, the scale and censoring enters them."""

    family: Family
    free: Sequence[str]  # the shape parameters that are estimated
    spec: Spec = PLAIN

    predictor = "mu_i"  # the symbol of the sum of the terms

    def title(self) -> str:
        return f"From {self.family} noise to {loss_name(self.family)}"

    @abstractmethod
    def steps(self) -> Iterator[Step]: ...

    @property
    def s(self) -> str:
        """The symbol of a row's scale."""
        return "s_i" if self.spec.weights or isinstance(self.spec.scale, str) else "s"

    @property
    def m(self) -> str:
        """The factor for the number of times that a row was observed, if rows have counts."""
        return "m_i * " if self.spec.counts else ""

    @property
    def weight(self) -> str:
        """What divides a row's scale, if anything does."""
        if not self.spec.weights:
            return ""
        power = self.family.weight_power
        return {0.5: "sqrt(w_i)", 1.0: "w_i"}.get(power, f"w_i^{power:g}")

    def over_weight(self, scale: str) -> str:
        return f"{scale} / {self.weight}" if self.weight else scale

    def scale_symbol(self, name: str) -> str:
        """Return the symbol of a parameter of the scale, which must differ from those of the shapes."""
        return f"{name}_s" if name in self.family.shape else name

    def total(self, terms: str) -> str:
        return f"sum(m_i * ({terms}))" if self.spec.counts else f"sum({terms})"

    def linear_predictor(self) -> Math:
        added = ["x_i'coef"]
        if self.spec.mean.offsets:
            added.append("offset_i")
        if self.spec.mean.absorbed:
            added.append("effects_i")
        return Math(f"{self.predictor} = {' + '.join(added)}")

    def row_scale(self) -> Iterator[Item]:
        """Yield how the rows' scales differ, if they do."""
        scale = "s"
        if self.spec.log_scale is not None:
            yield "The logarithm of the scale is linear in terms u of its own."
            scale = "exp(u_i'gamma)"
        elif isinstance(self.spec.scale, str):
            yield "The scale follows the location."
            scale = _MEAN_SCALES[self.spec.scale].format(**{name: self.scale_symbol(name) for name in "abk"})
        if self.spec.weights:
            yield "A row of weight w is more precise, so its scale is smaller."
        if self.s != "s":
            yield Math(f"s_i = {self.over_weight(scale)}")

    def density(self, function: str) -> Iterator[Item]:
        """Yield the definition of `function`, such as "f(z)", and the values of its shapes."""
        if formulas := formulas_of(self.family):
            yield Math(f"{function} = {formulas.density}")
            if formulas.legend:
                yield formulas.legend
            shape = self.family.shape.items()
            yield from (Math(f"{name} = {value:.6g}") for name, value in shape if value is not None)
        else:
            yield f"{function} is the density of {self.family}, as its code computes it."
        if self.free:
            yield f"The fit estimates {' and '.join(self.free)} along with the coefficients."

    @abstractmethod
    def below(self, bound: str) -> str:
        """Return the probability that a row's response is at most `bound`."""

    def shares(self, exact: str) -> Iterator[Item]:
        """Yield each row's share of the likelihood, which is `exact` for an exact row, and their product."""
        from_f = "so its share is a probability, from the distribution function F that belongs to f."
        if self.spec.censor:
            yield f"A censored row is only known to lie at or beyond its bound, {from_f}"
            yield Math(
                f"p_i = {self.below('lower_i')} if y_i <= lower_i "
                f"else 1 - {self.below('upper_i')} if y_i >= upper_i else {exact}"
            )
        elif self.spec.event:
            yield f"A row without its event (d = 0) is only known to lie above y, {from_f}"
            yield Math(f"p_i = {exact} if d_i == 1 else 1 - {self.below('y_i')}")
        elif self.spec.mean.interval:
            yield f"Equal ends give y itself. Any other row is only known to lie between its ends, {from_f}"
            yield Math(
                f"p_i = {exact} if low_i == high_i else {self.below('high_i')} - {self.below('low_i')}"
            )
        else:
            yield Math(f"p_i = {exact}")
        if self.spec.counts:
            yield "The rows are independent, so their shares multiply, each as often (m) as it was observed."
            yield Math("L = prod(p_i^m_i)")
        else:
            yield "The rows are independent, so their shares multiply."
            yield Math("L = prod(p_i)")

    def log_likelihood(self, exact: str) -> Iterator[Item]:
        """Yield the log-likelihood, given the log of an exact row's share."""
        yield "The logarithm turns the product into a sum, and has its maximum in the same place."
        expanded = "" if self.spec.censored else f" = {self.total(exact)}"
        yield Math(f"log(L) = sum({self.m}log(p_i)){expanded}")

    def objective(self, cost: str) -> Iterator[Item]:
        """Yield what the fit minimises, given the cost of an exact row, and what that does to it."""
        if self.spec.censored:
            yield "A row that was observed exactly costs the following. A censored row costs -log(p) instead."
            yield Math(f"-log(p_i) = {cost}")
        else:
            yield "Maximising the likelihood is therefore minimising"
            yield Math(f"-log(L) = {self.total(cost)}")
        if formulas := formulas_of(self.family):
            yield f"The loss is {formulas.loss_name}. {formulas.meaning}".strip()

    def changing_scale(self) -> Iterator[Item]:
        """Yield what a scale that differs between rows does to the fit."""
        yield (
            "Rows with a small scale count for more. The term log(s) is the price of a large scale: without "
            "it, the loss could be made as small as one likes."
        )
        if self.spec.log_scale is not None:
            yield "Location and scale are found together."
        else:
            yield (
                "If the scale could pull on the coefficients, a wrong scale would bias them. So they "
                "minimise -log(L) with each row's scale held, and the scale's parameters with each row's "
                "location held, until neither moves."
            )
