"""The contract of a check. A new one is a file with an `Assumption`, listed in `examine.ASSUMPTIONS`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from noisefit.checks.context import CheckContext
from noisefit.checks.inflation import Allowance
from noisefit.checks.residuals import ResidualRows
from noisefit.checks.verdict import (
    EXACT_FIT,
    FEW_ROWS,
    FEWEST,
    ONE_QUANTILE,
    TWO_OUTCOMES,
    Judgement,
    Skipped,
)
from noisefit.numerics.threads import add


class Assumption(ABC):
    """One thing that a model assumes, with its test. All are summarised in the same pass over the rows.

    An instance is made from the context and holds no rows, so that it can travel to a cluster. The
    `Judgement` that it returns describes itself.
    """

    name: ClassVar[str]
    needs_distribution: ClassVar[bool] = True  # a fit of one quantile does not assume it
    needs_spread: ClassVar[bool] = False  # a yes-or-no response has none of its own
    fewest: ClassVar[int] = FEWEST  # rows beyond one per coefficient

    def __init__(self, context: CheckContext) -> None:  # noqa: B027
        """Keep what `summarise` needs to know."""

    @classmethod
    def applies(cls, context: CheckContext) -> bool:
        """Return whether the finding is listed at all for this kind of model."""
        return True

    @classmethod
    def obstacle(cls, context: CheckContext) -> Skipped | None:
        """Return why it cannot be judged on these rows, or None if it can."""
        if cls.needs_spread and context.two_outcomes:
            return TWO_OUTCOMES
        if context.solution.passes_through_every_row:
            return EXACT_FIT
        free = context.fitted.df_resid if context.training else context.nobs
        if min(free, context.rows.usable.sum()) < cls.fewest:
            return FEW_ROWS
        return ONE_QUANTILE if cls.needs_distribution and context.one_quantile else None

    def summarise(self, rows: ResidualRows) -> Any:
        """Return what `judge` needs of a block. A check that reads only the sample needs nothing."""
        return ()

    def merge(self, left: Any, right: Any) -> Any:
        """Return the summary of two consecutive parts of the data."""
        return add(left, right)

    @abstractmethod
    def judge(self, context: CheckContext, summary: Any, allowance: Allowance) -> Judgement:
        """Return the verdict, from the summary of all rows and the allowance for their dependence."""
