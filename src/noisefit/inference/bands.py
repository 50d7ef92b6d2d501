"""A sample of the rows with the fit and its bands, laid out along whatever shows them best."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from noisefit.design.blocks import EXACT, Block
from noisefit.design.dataset import Prepared
from noisefit.design.grouping import Grouping
from noisefit.design.model import Model, variables_of
from noisefit.design.support import Support
from noisefit.errors import NoisefitError, quoted
from noisefit.formula.evaluate import Values
from noisefit.formula.syntax import Node, columns_of, is_call
from noisefit.inference.fitted import Fitted
from noisefit.inference.forecast import Forecast, forecast
from noisefit.inference.grids import encode_columns
from noisefit.inference.marginals import Frequencies, Survival, frequencies, survival
from noisefit.inference.prediction import Predictor, has_mean
from noisefit.inference.tails import LEVEL
from noisefit.numerics import Flags, Floats, Ints
from noisefit.numerics.hashing import uniform_hash
from noisefit.sources.base import DATE_ROLES, Factor

SHOWN_ROWS = 2000
MOST_CURVES = 4
MOST_GROUPS = 12
_MOST_TRACKS = 30
_GRID = np.linspace(0, 1, 80)
_STRAIGHTENING = ("log", "log2", "log10", "log1p", "sqrt")
_ROWS_PER_BIN = 40
_MOST_BINS = 12
_ROWS_PER_SHARE = 20  # fewer outcomes of 0 or 1 say too little of a probability
# So many times their own height may wild rows, and then wide bands, add to either side of a picture.
_ROOM_FOR_ROWS, _ROOM_FOR_BANDS = 2.0, 0.25
_TAILS = np.array([0.5 - LEVEL / 2, 0.5 + LEVEL / 2])


class Band(NamedTuple):
    """The fit along x. Each pair of ends is 2 x points, and NaN where there is no such interval."""

    name: str
    x: Floats
    centre: Floats
    confidence: Floats
    prediction: Floats


class Scene(NamedTuple):
    """The sampled rows in the response's units, and the fit beside them. Successes are shares of trials."""

    kind: Literal["curves", "groups", "fitted"]  # along a variable, by group, or against the fitted value
    x_name: str
    y_name: str
    centre_name: str
    x: Floats
    y: Floats  # for a censored row, its bound
    y_end: Floats  # the upper end of a row's interval; for any other row, y
    band_of: Ints
    outside: Flags  # of the row's own prediction interval
    censored: Ints
    bands: list[Band]
    sampled: bool
    typical: str  # the bands are those of a row with the median of this: "weight", "trials" or nothing
    factors: str = ""  # whose levels name the bands
    dated: bool = False  # x is in days since 1970
    population: bool = False  # the bands are those of a new group or series
    tracks: Sequence[tuple[Floats, Floats]] = ()  # x and the fitted mean, for each of some groups
    shares: Sequence[tuple[Floats, Floats]] = ()  # for each band of a 0/1 response, x and the mean in bins
    frequencies: Frequencies | None = None
    survival: Survival | None = None
    forecast: Forecast | None = None


def scene(fitted: Fitted, prepared: Prepared) -> Scene:
    """Return what the pictures of the data show, from one pass and another for a forecast."""
    model, spec = fitted.model, fitted.model.spec
    roots = [*(node for node in variables_of(spec) if node not in model.factors), *model.offsets]
    numeric = columns_of(roots)
    factors = [node for node in model.factors if set(node.columns()) != set(numeric)]
    if spec.correlation and spec.order and not numeric and not factors:
        numeric = [spec.order]
    # Absorbed effects have no population that one curve could stand for.
    simple = len(numeric) <= 1 and not spec.mean.absorbed
    names = numeric + columns_of(factors) if simple else []
    design = prepared.dataset.design(model, list(dict.fromkeys(names)), simple)
    block = design.sample(SHOWN_ROWS).block
    with np.errstate(all="ignore"):
        found = _against_fitted(fitted, block, sampled=block.size < design.tally.used)
        # A grid or a forecast may reach values that no row has, and at which a term is not defined.
        with suppress(NoisefitError):
            found = found._replace(forecast=forecast(fitted, prepared))
        if simple:
            with suppress(NoisefitError):
                found = _along_terms(found, fitted, block, numeric[0] if numeric else None, factors)
    return found


def is_yes_or_no(fitted: Fitted) -> bool:
    """Return whether each response is 0 or 1, so that no interval can say anything of it."""
    return fitted.solution.family.support is Support.BINARY and fitted.model.spec.trials is None


def vertical_range(scenes: Sequence[Scene]) -> tuple[float, float]:
    """Return a range that holds the fits. Wild rows and wide bands widen it only so far."""
    bands = [band for each in scenes for band in each.bands]
    y = np.concatenate([values for each in scenes for values in (each.y, each.y_end)])
    ends = np.concatenate([np.quantile(y, _TAILS), *(band.centre for band in bands)])
    low, high = np.nanmin(ends), np.nanmax(ends)
    edges = np.concatenate([ends.ravel() for band in bands for ends in (band.prediction, band.confidence)])
    for values, room in (y, _ROOM_FOR_ROWS), (edges, _ROOM_FOR_BANDS):
        reach = room * (high - low) or np.inf
        ends = np.clip([low, high, *values], low - reach, high + reach)
        low, high = np.nanmin(ends), np.nanmax(ends)
    margin = (high - low or abs(high) or 1.0) / 20
    return float(low - margin), float(high + margin)


def equal_bins(x: Floats, most: int) -> list[Ints]:
    """Return the rows in up to so many runs of rising x with about equal numbers. Ties stay together."""
    order = np.argsort(x, kind="stable")
    rising = x[order]
    cuts = np.searchsorted(rising, rising[np.arange(1, most) * len(x) // most])
    return np.split(order, np.unique(cuts[cuts > 0]))


def _against_fitted(fitted: Fitted, block: Block, sampled: bool) -> Scene:
    own, (y, y_end) = _band(fitted, block, np.empty(0)), _observed(fitted, block)
    censored = np.zeros(block.size, np.int8) if block.censored is None else block.censored
    spec, y_name, typical = fitted.model.spec, fitted.model.response.label, ""
    if spec.trials:
        y_name, typical = f"{y_name} / {spec.trials}", "trials"
    elif spec.weights:
        typical = "weight"
    elif fitted.model.response.key in fitted.model.numberings:
        y_name = f"{y_name} is {quoted(fitted.model.classes[fitted.model.success])}"
    return Scene(
        kind="fitted",
        x_name=f"fitted {_centre_name(fitted)}",
        y_name=y_name,
        centre_name=_centre_name(fitted),
        x=own.centre,
        y=y,
        y_end=y_end,
        band_of=np.zeros(block.size, np.intp),
        outside=_outside(fitted, own, y, censored),
        censored=censored,
        bands=[_typical(own)],
        sampled=sampled,
        typical=typical,
        frequencies=frequencies(fitted, block),
        survival=survival(fitted, block, y),
    )


def _observed(fitted: Fitted, block: Block) -> tuple[Floats, Floats]:
    """Return both ends of each row's response, in the units that are drawn."""
    support = fitted.solution.family.support
    y = block.y + block.offset if block.offset is not None and support.continuous else block.y
    if block.trials is not None:
        y = y / np.maximum(block.trials, 1.0)
    y_end = y if block.width is None else y + block.width
    return (np.exp(y), np.exp(y_end)) if support is Support.POSITIVE else (y, y_end)


def _outside(fitted: Fitted, own: Band, y: Floats, censored: Ints) -> Flags:
    if fitted.solution.passes_through_every_row:
        return np.zeros(len(y), bool)
    return np.asarray(((y < own.prediction[0]) | (y > own.prediction[1])) & (censored == EXACT))


def _centre_name(fitted: Fitted) -> str:
    family = fitted.solution.family
    if family.target_quantile is not None:
        return f"{family.pinball:g} quantile" if family.pinball else "location"
    if family.support is Support.BINARY:
        return "probability"
    return "mean" if _draws_mean(fitted) else "median"


def _draws_mean(fitted: Fitted) -> bool:
    """Return whether the mean exists. That of a positive response may exist at some rows' scales only."""
    solution = fitted.solution
    if solution.family.support is Support.POSITIVE and not solution.family.location_is_mean:
        return solution.scale.constant is not None and not fitted.model.spec.weights and has_mean(solution)
    return has_mean(solution)


def _band(fitted: Fitted, block: Block, x: Floats, name: str = "", population: bool = False) -> Band:
    solution = fitted.solution
    median = _centre_name(fitted) == "median"
    predictor = Predictor(solution, fitted.tally.nobs, median=median, population=population)
    unknown = np.full((2, block.size), np.nan)
    if solution.location_count > solution.rank:
        # The errors of absorbed effects may take a solution of all their equations for each row.
        rows = solution.family.distribution(predictor.rows(block).predictors)
        return Band(name, x, rows.mean(), unknown, np.array([rows.quantile(p) for p in _TAILS.tolist()]))
    centre, _, *ends = predictor.confidence(LEVEL)(block)
    if solution.family.target_quantile is not None or is_yes_or_no(fitted):
        return Band(name, x, centre, np.array(ends), unknown)
    prediction = np.array(predictor.prediction(LEVEL)(block)[2:])
    if np.isnan(prediction).any():
        # Where the parameters have no standard errors, the fitted quantiles are what is left.
        prediction = np.where(np.isnan(prediction), predictor.quantiles(_TAILS)(block), prediction)
    if block.trials is not None:
        prediction /= np.maximum(block.trials, 1.0)
    return Band(name, x, centre, np.array(ends), prediction)


def _typical(own: Band) -> Band:
    """Return the median band among neighbours, since rows with one fitted value differ in their intervals."""
    bins = equal_bins(own.centre, int(np.clip(len(own.centre) // _ROWS_PER_BIN, 1, _MOST_BINS)))
    order = np.argsort(own.centre)
    bins = [order[:1], *bins, order[-1:]]
    x = np.array([np.median(own.centre[rows]) for rows in bins])
    prediction = np.array([np.median(own.prediction[:, rows], axis=1) for rows in bins]).T
    return Band("", x, x, np.full((2, len(x)), np.nan), prediction)


def _along_terms(
    general: Scene, fitted: Fitted, block: Block, column: str | None, factors: list[Node]
) -> Scene:
    band_of, names = _groups(fitted.model, block, factors)
    if len(names) > (MOST_CURVES if column else MOST_GROUPS):
        return general
    found = general._replace(band_of=band_of, factors=", ".join(node.label for node in factors))
    if column is None:
        found = _side_by_side(found, fitted, block, names)
    else:
        found = _along_column(found, fitted, block, column, names)
    if fitted.solution.dependence is not None:
        own = _band(fitted, block, found.x, population=True)
        found = found._replace(population=True, outside=_outside(fitted, own, found.y, found.censored))
        if column is not None and not factors:
            found = found._replace(tracks=_tracks(fitted.model, block, found.x, general.x))
    if is_yes_or_no(fitted):
        found = found._replace(shares=[_shares(found, block, at) for at in range(len(names))])
    return found


def _side_by_side(general: Scene, fitted: Fitted, block: Block, names: list[str]) -> Scene:
    """Return a box for each combination of levels, or without factors one along the row numbers."""
    positions, bands = block.positions(), []
    x = general.band_of + (uniform_hash(positions) - 0.5) / 2 if general.factors else positions + 1.0
    for at, name in enumerate(names):
        ends = np.array([at - 0.35, at + 0.35] if general.factors else [x.min(), x.max()])
        rows = block.take(np.flatnonzero(general.band_of == at)[[0, 0]])
        bands.append(_band(fitted, _as_typical(rows, block), ends, name, population=True))
    kind: Literal["curves", "groups"] = "groups" if general.factors else "curves"
    return general._replace(kind=kind, x_name=general.factors or "row", x=np.asarray(x), bands=bands)


def _along_column(general: Scene, fitted: Fitted, block: Block, column: str, names: list[str]) -> Scene:
    """Return a curve for each combination of levels."""
    model, bands = fitted.model, []
    raw, axis = np.asarray(block.columns[column], dtype=float), _straightening(model)

    def placed(values: Floats) -> Floats:
        if axis is None:
            return values
        return Values({column: values}, len(values), int, model.learnt).floats(axis)

    for at, name in enumerate(names):
        (members,) = np.nonzero(general.band_of == at)
        own = raw[members]
        grid = np.union1d(np.quantile(own, _GRID), np.linspace(own.min(), own.max(), len(_GRID)))
        like_first = block.take(np.full(len(grid), members[0]))
        rows = encode_columns(model, {**like_first.columns, column: grid}, len(grid))
        bands.append(_band(fitted, _as_typical(rows, block), placed(grid), name, population=True))
    x_name, dated = (column, model.roles[column] in DATE_ROLES) if axis is None else (axis.label, False)
    return general._replace(kind="curves", x_name=x_name, x=placed(raw), bands=bands, dated=dated)


def _as_typical(rows: Block, sample: Block) -> Block:
    """Return the rows with the sample's median weight and trials."""
    if sample.weights is not None:
        rows = replace(rows, weights=np.full(rows.size, np.median(sample.weights)))
    if sample.trials is not None:
        rows = replace(rows, trials=np.full(rows.size, np.ceil(np.median(sample.trials))))
    return rows


def _tracks(model: Model, block: Block, x: Floats, means: Floats) -> list[tuple[Floats, Floats]]:
    """Return the fitted means of the first few groups along x, where there is one grouping."""
    groupings = {term.grouping for term in model.spec.mean.random}
    if len(groupings) != 1:
        return []
    codes = Grouping.of(groupings.pop(), block.columns).codes(block.columns)
    members = (np.flatnonzero(codes == code) for code in np.unique(codes)[:_MOST_TRACKS])
    in_order = (rows[np.argsort(x[rows])] for rows in members)
    return [(x[rows], means[rows]) for rows in in_order]


def _shares(found: Scene, block: Block, band: int) -> tuple[Floats, Floats]:
    """Return the mean x and the share of successes in bins of one band's rows."""
    (members,) = np.nonzero(found.band_of == band)
    counts = block.counts_or_ones()
    most = 1
    if found.kind != "groups":
        most = int(np.clip(counts[members].sum() // _ROWS_PER_SHARE, 1, _MOST_BINS))
    bins = [members[rows] for rows in equal_bins(found.x[members], most)]
    x, y = (
        np.array([np.average(each[rows], weights=counts[rows]) for rows in bins])
        for each in (found.x, found.y)
    )
    return (np.array([float(band)]) if found.kind == "groups" else x), y


def _straightening(model: Model) -> Node | None:
    """Return the only numeric variable, if it is one such as log(x) along which the fit is best drawn."""
    numeric = [node for node in model.spec.mean.variables if node not in model.factors]
    if len(numeric) == 1 and any(is_call(numeric[0], name) for name in _STRAIGHTENING):
        return numeric[0] if numeric[0].parts[0].kind == "name" else None
    return None


def _groups(model: Model, block: Block, factors: list[Node]) -> tuple[Ints, list[str]]:
    """Return each row's combination of levels, and the names of the combinations."""
    if not factors:
        return np.zeros(block.size, np.intp), [""]
    numberings, places = [model.numberings[node.key] for node in factors], []
    for node, numbering in zip(factors, numberings, strict=True):
        factor = block.columns[node.label]
        assert isinstance(factor, Factor)
        places.append(numbering.places(factor.levels)[factor.codes])
    present, group_of = np.unique(np.column_stack(places), axis=0, return_inverse=True)
    names = [", ".join(each.labels[at] for each, at in zip(numberings, row, strict=True)) for row in present]
    return group_of.reshape(-1), names
