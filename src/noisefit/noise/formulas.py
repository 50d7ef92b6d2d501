"""A noise in words and symbols, for `explain`."""

from __future__ import annotations

from typing import NamedTuple


class Formulas(NamedTuple):
    """Expressions in z and the shape parameters, with -log(density) = loss + constant and a loss of 0 at 0.

    They are written as in Python, with ^ for a power. They are shown and typeset, and never run.
    """

    density: str
    loss: str
    constant: str
    loss_name: str
    meaning: str = ""  # what the loss does to a fit
    legend: str = ""  # what the functions in the expressions are

    def folded(self, side: float) -> Formulas:
        """Return the formulas of a symmetric noise with all its mass moved to one side of zero."""
        kept = "z >= 0" if side > 0 else "z <= 0"
        return Formulas(
            f"2 * {self.density} if {kept} else 0",
            f"{self.loss} if {kept} else inf",
            f"{self.constant} - log(2)",
            "a one-sided " + self.loss_name.removeprefix("a "),
            f"The slant is at its limit: no row may lie {'below' if side > 0 else 'above'} the location, "
            "which therefore runs along the edge of the data.",
            self.legend,
        )
