"""The mixed models that are too large or that the rows cannot determine, each refused with its cause."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from noisefit.errors import FitError, listed, quoted
from noisefit.numerics import Floats
from noisefit.solvers.dependent.gls import GeneralisedLeastSquares
from noisefit.solvers.dependent.random_effects.columns import GroupedColumns
from noisefit.solvers.dependent.random_effects.parameters import VarianceParameters
from noisefit.solvers.dependent.random_effects.sums import GroupSums

MOST_EFFECTS = 12  # of one grouping; a step of the search takes time as the sixth power of their number
MOST_CELLS = 200_000_000  # of one array, which then takes 1.6 GB
_RANK_TOLERANCE = 1e-10  # of a level's Z'WZ, which has squared the rounding of its columns
_SAME_DEVIANCE = 1e-9  # for each observation
_INVOLVED = 1e-5  # a term's share of an undetermined change, above which it is not rounding


def require_room(groupings: Sequence[GroupedColumns], rank: int) -> None:
    """Refuse a model whose sums or derivatives would be too large, before they are formed."""
    for columns in groupings:
        name, width = quoted(columns.grouping.name), columns.width
        if width > MOST_EFFECTS:
            raise FitError(
                f"The grouping {name} has {width:,} random effects for each level, and the limit is "
                f"{MOST_EFFECTS}. For a factor f within groups g, use (1 | g/f)."
            )
        if max(columns.grouping.count * width * rank, (width * width * rank) ** 2) > MOST_CELLS:
            raise FitError(
                f"{rank:,} coefficients are too many beside the {columns.grouping.count * width:,} random "
                f"effects of {name}. Give a factor with many levels a random intercept, or absorb all "
                "groupings as in 'y ~ x | a + b'."
            )


def require_replicates(
    groupings: Sequence[GroupedColumns], sums: GroupSums, nobs: int, sigma_is_known: bool
) -> None:
    """Refuse a grouping with one level, and a term that leaves no row to show the residual noise."""
    for columns, own in zip(groupings, sums.own_couplings, strict=True):
        name, levels = columns.grouping.name, columns.grouping.count
        if levels < 2:
            raise FitError(
                f"The used rows hold a single level of {quoted(name)}, which cannot show a spread "
                "between groups. Remove its random term."
            )
        for term, part in zip(columns.terms, columns.slices, strict=True):
            if sigma_is_known or levels * len(term.names) < nobs:
                continue
            span = columns.span(part)
            ranks = np.linalg.matrix_rank(span.T @ own.blocks @ span, rtol=_RANK_TOLERANCE, hermitian=True)
            if ranks.sum() >= nobs:
                raise FitError(
                    f"The term {quoted(term.label)} has an effect for each of the {nobs:,} rows, "
                    "so it cannot be told from the residual noise. Use groups with more rows, or fewer "
                    "effects. If each row's variance is known, as in a meta-analysis, state "
                    "weights='1/variance' and scale=1."
                )


def require_information(
    problem: GeneralisedLeastSquares,
    standard: VarianceParameters,
    changes: Sequence[Floats],
    of_variance: float,
) -> None:
    """Refuse the model if the likelihood ignores this change of the covariances and of sigma^2."""
    step = 0.5 / max(map(len, changes))
    deviances = []
    for size in (-step, 0.0, step):
        covariances = [(np.eye(len(part)) + size * part) / (1 + size * of_variance) for part in changes]
        theta = standard.theta_of(
            [np.linalg.cholesky(covariance).astype(float) for covariance in covariances]
        )
        deviances.append(problem.deviance(theta, reml=True))
    if max(deviances) - min(deviances) > _SAME_DEVIANCE * problem.nobs:
        return
    largest = max(np.abs(part).max() for part in changes)
    labels = [
        standard.names_of(term).label
        for term, part in zip(standard.terms, changes, strict=True)
        if np.abs(part).max() > _INVOLVED * largest
    ]
    raise FitError(
        f"The rows cannot determine the variances of {listed(labels)}: other values fit exactly as well. "
        "This happens when a grouping is also a fixed factor, when two groupings have the same groups, "
        "or when a slope's column does not vary within groups. Remove the term or the slope. For a "
        "factor f, write (f | g) or (1 | g/f) in place of (f || g)."
    )


def no_residual_noise() -> FitError:
    """Return the error for a likelihood that rises without end as sigma falls."""
    return FitError(
        "The terms and the groups' effects leave next to no residual noise, so the likelihood has no "
        "maximum that can be computed. If the response is constant within groups, fit one row for each group."
    )
