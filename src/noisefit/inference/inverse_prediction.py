"""Inverse prediction: the value of the one predictor at which a response would be expected."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.extents import Extent
from noisefit.design.model import Model, variables_of
from noisefit.design.variables import SetValues, predictor_variables
from noisefit.errors import NoisefitError, listed, quoted
from noisefit.formula.syntax import columns_of
from noisefit.inference.fitted import Fitted
from noisefit.inference.prediction import Predictor
from noisefit.numerics import Flags, Floats

_POINTS_INSIDE = 257
# Beyond the data, the search goes out to this many of their ranges, and as far in towards 0.
_FARTHEST = 1e12
_POINTS_OUTSIDE = 160
_HALVINGS = 60
_ROUNDING = 1e-12  # A curve that falls back by less than this share of its value has not turned.


def calibrated_column(model: Model) -> str:
    """Return the one numeric predictor of a model, or refuse a model that has anything else."""
    variables = predictor_variables(model, offsets=True)
    read = columns_of([*variables_of(model.spec), *model.offsets])
    names = [*variables, *(name for grouping in model.spec.mean.absorbed for name in grouping)]
    if not predictor_variables(model):
        raise NoisefitError(
            "inverse_predict needs a fit with one numeric predictor, and this one has no term."
        )
    if len(names) != 1 or len(read) != 1 or variables[names[0]].factor is not None:
        raise NoisefitError(
            "inverse_predict needs a fit with one numeric predictor, and this one has "
            f"{listed(names)}. Fit a curve for each group with nf.fit_groups, or solve for the "
            "value with estimate()."
        )
    return names[0]


@dataclass(frozen=True)
class InversePrediction:
    """Inverts the band of the mean of `replicates` new responses, or without those that of the curve."""

    fitted: Fitted
    predictor: Predictor
    level: float
    replicates: int | None
    weight: float | None  # of a new response, where the weights do not follow from the predictor

    def invert(self, responses: Floats, extent: Extent) -> dict[str, Floats]:
        """Return `estimate, lower, upper` for each response, which are NaN where the curve never gives it."""
        grid = _search_grid(extent)
        band = self._band(grid)
        grid, band = _around_the_data(grid, band, extent)
        # The estimate, the lower and the upper bound each lie between two neighbours on the grid.
        brackets, rising = np.full((3, 2, len(responses)), np.nan), np.zeros(len(responses), bool)
        for row, response in enumerate(responses.tolist()):
            at = self._crossing(grid, band[0], response, extent)
            if at is not None:
                rising[row] = band[0, at + 1] > band[0, at]
                brackets[:, :, row] = grid[at : at + 2], *_exits(grid, band, at, response)
        estimate = _bisected(
            brackets[0, 0], brackets[0, 1], lambda x: (self._band(x)[0] <= responses) == rising
        )
        columns = {"estimate": estimate}
        for name, outer, (inside, outside) in zip(
            ("lower", "upper"), (np.minimum, np.maximum), brackets[1:], strict=True
        ):
            is_open = np.isinf(outside)
            ends = outer(inside, estimate), np.where(is_open, np.nan, outside)
            columns[name] = np.where(
                is_open, outside, _bisected(*ends, lambda x: _covers(self._band(x), responses))
            )
        return columns

    def _crossing(self, grid: Floats, curve: Floats, response: float, extent: Extent) -> int | None:
        """Return the place after which the curve passes the response: within the data, or nearest to them."""
        (places,) = np.nonzero((curve[:-1] <= response) != (curve[1:] <= response))
        if not len(places):
            return None
        distances = np.maximum(np.maximum(extent.low - grid[places], grid[places + 1] - extent.high), 0.0)
        if np.count_nonzero(distances == 0) > 1:
            near = " and ".join(f"{value:.3g}" for value in grid[places[distances == 0]][:2])
            raise NoisefitError(
                f"The curve gives {response:g} more than once within the data, near {near}. Fit the stretch "
                "over which it only rises or only falls."
            )
        return int(places[distances.argmin()])

    def _band(self, x: Floats) -> Floats:
        """Return the centre and the band's ends at these values, with NaN where a term is undefined."""
        band = np.full((3, len(x)), np.nan)
        with np.errstate(all="ignore"):
            block = self._block(x)
            usable = np.isfinite(block.x.table()).all(axis=0)
            if block.weights is not None:
                usable &= np.isfinite(block.weights) & (block.weights > 0)
            if not usable.any():
                return band
            block = block.take(np.flatnonzero(usable))
            rows = self.predictor.centre_rows(block, errors=True)
            centre, _, *ends = self.predictor.confidence_of(rows, self.level)
            if self.replicates is not None:
                single = self.predictor.prediction(self.level)(block)[2:]
                ends = single if self.replicates == 1 else self._of_replicates(centre, ends, single)
        band[:, usable] = centre, *ends
        return band

    def _of_replicates(self, centre: Floats, of_curve: list[Floats], single: list[Floats]) -> list[Floats]:
        """Return the band of a mean. The noise's share of the squared reach falls, and the curve's stays."""
        assert self.replicates is not None
        ends = []
        for side, curve, response in zip((-1, 1), of_curve, single, strict=True):
            doubt, whole = np.square(curve - centre), np.square(response - centre)
            ends.append(centre + side * np.sqrt(doubt + np.maximum(whole - doubt, 0.0) / self.replicates))
        return ends

    def _block(self, x: Floats) -> Block:
        model, spec = self.fitted.model, self.fitted.model.spec
        name = calibrated_column(model)
        values = SetValues({name: x}, len(x), model.learnt)
        block = Block(model.mean.matrix(values, compiled=False), np.zeros(len(x)), span=len(x))
        block.scale_x = None if model.log_scale is None else model.log_scale.matrix(values, compiled=False)
        block.random_x = tuple(coding.matrix(values, compiled=False) for coding in model.random)
        if model.offsets:
            block.offset = np.sum([values.floats(offset) for offset in model.offsets], axis=0)
        if self.weight is not None:
            block.weights = np.full(len(x), self.weight**spec.weight_exponent)
        elif spec.weights is not None and spec.node(spec.weights).columns() == [name]:
            block.weights = values.floats(spec.node(spec.weights)) ** spec.weight_exponent
        elif spec.weights is not None and (self.replicates is not None or self.predictor.needs_scale):
            raise NoisefitError(
                f"The fit has the weights {quoted(spec.weights)}, so the noise of a new response is unknown. "
                "State its weight as weight=."
            )
        return block


def _search_grid(extent: Extent) -> Floats:
    low, high = extent.low, extent.high
    outward = np.geomspace(1 / _POINTS_INSIDE, _FARTHEST, _POINTS_OUTSIDE) * (high - low)
    inward = np.geomspace(1 / _FARTHEST, 1.0, _POINTS_OUTSIDE, endpoint=False)
    # A log or a root changes fastest between the data and 0.
    towards_zero = inward * (low if low > 0 else high if high < 0 else 0.0)
    inside = np.linspace(low, high, _POINTS_INSIDE)
    return np.unique(np.concatenate([low - outward, towards_zero, inside, high + outward]))


def _around_the_data(grid: Floats, band: Floats, extent: Extent) -> tuple[Floats, Floats]:
    """Return the stretch of the grid over which the curve is defined without a break."""
    middle = int(grid.searchsorted(extent.mean))
    (undefined,) = np.nonzero(~np.isfinite(band[0]))
    own = slice(
        undefined[undefined < middle].max(initial=-1) + 1,
        undefined[undefined >= middle].min(initial=len(grid)),
    )
    return grid[own], band[:, own]


def _exits(grid: Floats, band: Floats, at: int, response: float) -> list[tuple[float, float]]:
    """Return for each side the neighbours between which the band leaves the response, the inner one first.

    The outer one is infinite where the band does not close before the curve turns or ends.
    """
    first, last = _monotone_stretch(band[0], at)
    covered = _covers(band, response)
    sides = np.arange(at, first - 1, -1), np.arange(at + 1, last + 1)
    # Under a doubtful slope the band is open on one side, and comes back from far out on the other.
    doubtful = any(covered[places].all() for places in sides)
    exits = []
    for direction, places in zip((-1, 1), sides, strict=True):
        if covered[places].all() or (doubtful and covered[places[-1]]):
            exits.append((np.nan, direction * np.inf))
        else:
            outside = places[covered[places].argmin()]
            exits.append((grid[outside - direction], grid[outside]))
    return exits


def _monotone_stretch(curve: Floats, at: int) -> tuple[int, int]:
    """Return the first and the last place of the stretch around `at` over which the curve does not turn."""
    changes = np.diff(curve)
    (turns,) = np.nonzero(changes * np.sign(changes[at]) < -_ROUNDING * np.abs(curve[1:]))
    return int(turns[turns < at].max(initial=-1)) + 1, int(turns[turns > at].min(initial=len(changes)))


def _covers(band: Floats, responses: Floats | float) -> Flags:
    return np.asarray((band[1] <= responses) & (responses <= band[2]))


def _bisected(passing: Floats, failing: Floats, passes: Callable[[Floats], Flags]) -> Floats:
    for _ in range(_HALVINGS):
        middle = (passing + failing) / 2
        passed = passes(middle)
        passing, failing = np.where(passed, middle, passing), np.where(passed, failing, middle)
    return (passing + failing) / 2
