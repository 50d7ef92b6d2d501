"""The stepwise choice of a formula for log(scale): forward, and then backward."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from noisefit.inference.criteria import penalty
from noisefit.inference.fitted import Fitted
from noisefit.selection.evidence import overfit_penalty, search_penalty
from noisefit.selection.scale_terms import Form, ScaleTerms, doubtful, scale_formula

_ROUNDS = 8  # of additions; each may add several terms
# A line, a log, a root or a parabola. A scale that follows the mean needs no such choice.
_SHAPES_OF_A_TERM = 4
_ROWS_PER_COEFFICIENT = 10  # With fewer, the scale can collapse onto a few rows.


def choose_scale_formula(
    terms: ScaleTerms, constant: Fitted, fit_with: Callable[[str | None], Fitted | None], criterion: str
) -> tuple[str | None, float]:
    """Return the formula, or None if no term earns a place, and its fees for the search.

    `fit_with` returns the fit with a formula, or None if there is none.
    """
    search = _Stepwise(terms, constant, fit_with, penalty(criterion, constant.tally.nobs))
    if terms.columns:
        search.go_forward()
        search.go_backward()
    if not search.held:
        return None, 0.0
    return scale_formula(search.held), search.fees(len(search.held)) + search_penalty(_SHAPES_OF_A_TERM)


class _Stepwise:
    """Every step that is taken lowers the criterion of a real fit, by more than the fees."""

    def __init__(
        self,
        terms: ScaleTerms,
        constant: Fitted,
        fit_with: Callable[[str | None], Fitted | None],
        price: float,
    ) -> None:
        self.terms, self.fit_with = terms, fit_with
        self.price = price  # of one parameter
        self.fitted = constant
        self.held: tuple[Form, ...] = ()

    def fees(self, chosen: int) -> float:
        """Return what so many terms must gain beyond the price of their coefficients."""
        return search_penalty(self.terms.variable_count, chosen) + chosen * overfit_penalty(self.fitted)

    def go_forward(self) -> None:
        barred: set[Form] = set()
        for _ in range(_ROUNDS):
            added = self.terms.additions(self.fitted, self.held, barred, self.price, self.fees(1))
            if not added:
                return
            together, alone = (self.terms.joined(self.held, forms) for forms in (added, added[:1]))
            if not (self._step(together) or self._step(alone)):
                barred.add(added[0])

    def go_backward(self) -> None:
        while any(self._step(forms) for forms in self._neighbours()):
            pass

    def _neighbours(self) -> Iterator[tuple[Form, ...]]:
        for weak in doubtful(self.fitted, self.held, self.price):
            yield tuple(form for form in self.held if form != weak)
        # Far from its maximum a score test favours curves, so their rivals get a real fit too.
        for form in self.held:
            rivals = [
                other for other in self.terms.columns if other.variable == form.variable and other != form
            ]
            if any(rival.hurdle <= form.hurdle for rival in rivals):
                yield from (self.terms.joined(self.held, [rival]) for rival in rivals)

    def _step(self, forms: tuple[Form, ...]) -> bool:
        """Move to these forms if they are better, and return whether they are."""
        coefficients = 1 + sum(len(self.terms.columns[form]) for form in forms)
        if _ROWS_PER_COEFFICIENT * coefficients > self.fitted.df_resid:
            return False
        fitted = self.fit_with(scale_formula(forms))
        if fitted is None or self._cost(fitted, forms) >= self._cost(self.fitted, self.held):
            return False
        self.held, self.fitted = forms, fitted
        return True

    def _cost(self, fitted: Fitted, forms: Sequence[Form]) -> float:
        parameters = fitted.solution.parameter_count + sum(form.hurdle for form in forms)
        return self.price * parameters + self.fees(len(forms)) - 2 * fitted.solution.loglik
