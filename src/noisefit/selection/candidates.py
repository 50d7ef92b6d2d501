"""What a comparison tries: families that suit the response, scales, and kinds of dependence."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.design.dataset import Dataset
from noisefit.design.screen import MAX_COUNT
from noisefit.design.spec import MEAN_SCALES, Spec
from noisefit.design.support import Support
from noisefit.errors import DataError, NoisefitError, unknown
from noisefit.formula.factors import FACTOR_CALLS
from noisefit.formula.syntax import is_call, spelt
from noisefit.model.compatibility import spec_for
from noisefit.model.families import parse_family
from noisefit.model.family import Family
from noisefit.numerics import Floats
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.sources.base import Factor

Scale: TypeAlias = str | float | None
AUTO = "auto"  # as a scale, the formula whose terms each earn their place
DEFAULT_SCALES = (None, *MEAN_SCALES, AUTO)
DEFAULT_NOISES = {
    Support.REAL: ("gaussian", "laplace", "logistic", "student_t", "skew_normal", "skew_t"),
    Support.POSITIVE: ("gamma", "lognormal", "weibull"),
    Support.COUNT: ("poisson", "negative_binomial"),
    Support.BINARY: ("binomial",),
}
LINKS = ("identity", "log", "logit", "probit")
_AUTOREGRESSIVE_ORDERS = (1, 2)
_LARGE_COUNT = 1000  # From here on, a negative binomial fit can hardly be told from a gamma one.
_FIRST_ROWS = 100


class Request(NamedTuple):
    """The options of a comparison. None leaves the choice to the response."""

    families: Sequence[Family] | None = None
    scales: Sequence[Scale] | None = None
    link: str | None = None
    criterion: str = "bic"
    covariance: Covariance | None = None

    @property
    def may_be_binomial(self) -> bool:
        """Whether the response may be labels."""
        if self.families is None:
            return self.link not in ("identity", "log")
        return any(family.support is Support.BINARY for family in self.families)


def checked_link(link: object) -> str | None:
    """Return the name of a link, or raise."""
    if link is not None and not (isinstance(link, str) and link in LINKS):
        raise NoisefitError(unknown("link", link, LINKS))
    return link


def allowing_labels(spec: Spec) -> Spec:
    """Return the spec with which to open data whose response may turn out to be labels."""
    return spec if spec.censored else spec._replace(support=Support.BINARY)


def accepts(spec: Spec, family: Family) -> bool:
    """Return whether the family takes all the options of the spec."""
    if family.pinball is not None and (spec.censored or isinstance(spec.scale, str)):
        return False
    try:
        spec_for(spec, family)
    except NoisefitError:
        return False
    return True


def choose_families(dataset: Dataset, spec: Spec, request: Request) -> tuple[Spec, list[Family]]:
    """Return the families to try, and the spec, in which two values other than 0 and 1 have become labels."""
    if request.families is not None:
        return spec, list(request.families)
    binomial = parse_family("binomial(link=probit)" if request.link == "probit" else "binomial")
    if request.may_be_binomial:
        if spec.trials is not None or _holds_text(dataset, spec):
            return spec, [binomial]
        if not (spec.censored or spec.dependent) and has_two_values(dataset.prepare(spec).design):
            return spec if _lies_in(Support.BINARY, dataset, spec) else _with_labels(spec), [binomial]
    families = []
    for support in _supports(dataset, spec):
        suited = [family for family in map(parse_family, DEFAULT_NOISES[support]) if accepts(spec, family)]
        suited = [family for family in suited if request.link in (None, family.link.name)]
        if not suited or not (support is Support.REAL or _lies_in(support, dataset, spec)):
            continue
        if support is not Support.COUNT or not _are_amounts(
            dataset.prepare(spec._replace(support=support)).design
        ):
            families += suited
    if not families:
        if request.link in (None, "identity"):
            spec_for(spec, parse_family("gaussian"))  # This raises with the option that stands in the way.
        raise NoisefitError(
            f"No noise with the {request.link} link suits {spec.response.text} and these options. The log "
            "link is for counts and values above 0, and logit and probit are for two values. Leave link out."
        )
    return spec, families


def dependent_specs(spec: Spec, order: str | None, group: str | None) -> Iterator[Spec]:
    """Yield the spec with each kind of dependence that `order` and `group` suggest."""
    if order is not None:
        for within in dict.fromkeys([None, group]):
            for lags in _AUTOREGRESSIVE_ORDERS:
                yield spec._replace(correlation=lags, order=order, group=within)
    if group is not None:
        yield spec._replace(formula=f"{spec.formula} + (1 | {spelt(group)})")


def has_two_values(design: Design) -> bool:
    """Return whether the response takes exactly two values."""

    def distinct(block: Block) -> Floats:
        return np.unique(block.y if block.offset is None else np.round(block.y + block.offset, 9))[:3]

    if len(distinct(design.first(_FIRST_ROWS))) > 2:
        return False
    return len(design.fold(distinct, lambda left, right: np.union1d(left, right)[:3])) == 2


def _supports(dataset: Dataset, spec: Spec) -> list[Support]:
    """A response under a log or a power has its link already, so its noise is additive."""
    response = dataset.learn(spec).transformation
    if response is not None and any(step.kind != "line" for step in response.steps):
        return [Support.REAL]
    return [Support.REAL, Support.POSITIVE, Support.COUNT]


def _holds_text(dataset: Dataset, spec: Spec) -> bool:
    if spec.response.kind != "name":
        return is_call(spec.response, *FACTOR_CALLS)
    column = dataset.rows.first().columns[spec.response.value]
    return isinstance(column, Factor) and any(isinstance(level, str) for level in column.levels)


def _lies_in(support: Support, dataset: Dataset, spec: Spec) -> bool:
    try:
        return dataset.prepare(spec._replace(support=support)).design.tally.used > 0
    except DataError:
        return False


def _are_amounts(design: Design) -> bool:
    """Return whether whole numbers are all large or all multiples of a step, as prices are."""

    def summarise(block: Block) -> tuple[float, int]:
        whole = np.minimum(block.y, MAX_COUNT).astype(np.int64)
        return block.y.min(initial=np.inf), int(np.gcd.reduce(whole, initial=0))

    least, step = design.fold(
        summarise, lambda left, right: (min(left[0], right[0]), math.gcd(left[1], right[1]))
    )
    return least >= _LARGE_COUNT or step > 1


def _with_labels(spec: Spec) -> Spec:
    terms = spec.formula[spec.formula.index(spec.response.text) + len(spec.response.text) :].partition("~")[2]
    return spec._replace(formula=f"C({spec.response.text}) ~{terms}")
