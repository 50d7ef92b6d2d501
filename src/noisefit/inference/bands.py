"""A sample of the rows with the fit and its bands, laid out along whatever shows them best."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.dataset import Prepared
from noisefit.design.encode import Encoder
from noisefit.design.model import Model, variables_of
from noisefit.design.screen import Screen
from noisefit.design.spec import TERMS_ONLY
from noisefit.errors import NoisefitError
from noisefit.formula.evaluate import Values
from noisefit.formula.functions import is_call
from noisefit.formula.syntax import Node
from noisefit.inference.fitted import Fitted
from noisefit.inference.prediction import Predictor, has_mean
from noisefit.inference.tails import LEVEL
from noisefit.numerics import Flags, Floats, Ints
from noisefit.numerics.hashing import uniform_hash
from noisefit.sources.base import Chunk, Factor

SHOWN_ROWS = 2000
MOST_CURVES = 4
MOST_GROUPS = 12
_GRID = np.linspace(0, 1, 80)
_STRAIGHTENING = ("log", "log2", "log10", "log1p", "sqrt")


class Band(NamedTuple):
    """Each pair of ends is 2 x points, and NaN where there is no such interval."""

    name: str
    x: Floats
    centre: Floats
    confidence: Floats
    prediction: Floats


class Scene(NamedTuple):
    kind: Literal["curves", "groups", "fitted"]  # along a variable, by group, or against the fitted value
    x_name: str
    y_name: str
    centre_name: str
    x: Floats
    y: Floats  # for a censored row, its bound
    band_of: Ints
    outside: Flags  # of the row's own prediction interval
    censored: Ints
    bands: list[Band]
    sampled: bool
    weighted: bool  # the bands are those of a row of median weight
    factors: str = ""  # whose levels name the bands


def scene(fitted: Fitted, prepared: Prepared) -> Scene:
    """One pass."""
    model = fitted.model
    roots = [*(node for node in variables_of(model.spec) if node not in model.factors), *model.offsets]
    numeric = list(dict.fromkeys(name for node in roots for name in node.columns()))
    factors = [node for node in model.factors if set(node.columns()) != set(numeric)]
    simple = len(numeric) <= 1
    names = numeric + [name for node in factors for name in node.columns()] if simple else []
    design = prepared.dataset.design(model, list(dict.fromkeys(names)), simple)
    block = design.sample(SHOWN_ROWS).block
    with np.errstate(all="ignore"):
        own = _band(fitted, block, np.empty(0))
        y = block.y if block.offset is None else block.y + block.offset
        censored = np.zeros(block.size, np.int8) if block.censored is None else block.censored
        outside = ((y < own.prediction[0]) | (y > own.prediction[1])) & (censored == 0)
        general = Scene(
            "fitted",
            f"fitted {_centre_name(fitted)}",
            model.response.label,
            _centre_name(fitted),
            own.centre,
            y,
            np.zeros(block.size, np.intp),
            outside & (fitted.solution.scale.constant != 0),
            censored,
            [_typical(own)],
            block.size < design.tally.used,
            block.weights is not None,
        )
        if simple:
            # A grid may reach values that no row has, and at which a term is not defined.
            with suppress(NoisefitError):
                return _along_terms(general, fitted, block, numeric[0] if numeric else None, factors)
        return general


def vertical_range(scenes: Sequence[Scene]) -> tuple[float, float]:
    """It holds the fits. Wild rows and wide bands widen it, but not so far that the rest becomes a streak."""
    bands = [band for each in scenes for band in each.bands]
    y = np.concatenate([each.y for each in scenes])
    ends = np.concatenate([np.quantile(y, [0.025, 0.975]), *(band.centre for band in bands)])
    low, high = np.nanmin(ends), np.nanmax(ends)
    for values, room in (y, 2.0), (np.concatenate([band.prediction.ravel() for band in bands]), 0.25):
        reach = room * (high - low) or np.inf
        ends = np.clip([low, high, *values], low - reach, high + reach)
        low, high = np.nanmin(ends), np.nanmax(ends)
    margin = (high - low or abs(high) or 1.0) / 20
    return float(low - margin), float(high + margin)


def equal_bins(x: Floats, most: int) -> list[Ints]:
    """The rows in up to so many runs of rising x with about equal numbers. Ties stay together."""
    order = np.argsort(x, kind="stable")
    rising = x[order]
    cuts = np.searchsorted(rising, rising[np.arange(1, most) * len(x) // most])
    return np.split(order, np.unique(cuts[cuts > 0]))


def _centre_name(fitted: Fitted) -> str:
    family = fitted.solution.family
    if family.target_quantile is not None:
        return f"{family.pinball:g} quantile" if family.pinball else "location"
    return "mean" if has_mean(fitted.solution) else "median"


def _band(fitted: Fitted, block: Block, x: Floats, name: str = "") -> Band:
    median = _centre_name(fitted) == "median"
    predictor = Predictor(fitted.solution, fitted.tally.nobs, median=median)
    prediction = np.full((2, block.size), np.nan)
    if fitted.solution.family.target_quantile is None:
        # Where the parameters have no standard errors, the fitted quantiles are what is left.
        plain = predictor.quantiles(np.array([0.5 - LEVEL / 2, 0.5 + LEVEL / 2]))(block)
        prediction = np.array(predictor.prediction(LEVEL)(block)[2:])
        prediction = np.where(np.isnan(prediction), plain, prediction)
    centre, _, *ends = predictor.confidence(LEVEL)(block)
    confidence = np.array(ends)
    return Band(name, x, centre, confidence, prediction)


def _typical(own: Band) -> Band:
    """Rows with one fitted value differ in their intervals, so the band is the median among neighbours."""
    bins = equal_bins(own.centre, int(np.clip(len(own.centre) // 40, 1, 12)))
    middles = [np.median(own.centre[rows]) for rows in bins]
    reaches = np.array([np.median((own.prediction - own.centre)[:, rows], axis=1) for rows in bins]).T
    x = np.array([own.centre.min(), *middles, own.centre.max()])
    return Band("", x, x, np.full((2, len(x)), np.nan), x + np.pad(reaches, ((0, 0), (1, 1)), "edge"))


def _along_terms(
    general: Scene, fitted: Fitted, block: Block, column: str | None, factors: list[Node]
) -> Scene:
    model = fitted.model
    band_of, names = _groups(model, block, factors)
    if len(names) > (MOST_CURVES if column else MOST_GROUPS):
        return general
    bands, general = [], general._replace(factors=", ".join(node.label for node in factors))
    if column is None:
        kind: Literal["curves", "groups"] = "groups" if factors else "curves"
        x_name = general.factors or "row"
        positions = block.positions()
        x = np.asarray(
            band_of + (uniform_hash(positions) - 0.5) / 2 if factors else positions + 1, dtype=float
        )
        for at, name in enumerate(names):
            ends = np.array([at - 0.35, at + 0.35] if factors else [x.min(), x.max()])
            rows = block.take(np.flatnonzero(band_of == at)[[0, 0]])
            bands.append(_band(fitted, _at_median_weight(rows, block), ends, name))
        return general._replace(kind=kind, x_name=x_name, x=x, band_of=band_of, bands=bands)

    raw, axis = np.asarray(block.columns[column], dtype=float), _straightening(model)

    def placed(values: Floats) -> Floats:
        return (
            values if axis is None else Values({column: values}, len(values), int, model.learnt).floats(axis)
        )

    encoder = Encoder(model, Screen(), TERMS_ONLY._replace(scale=True), False)
    for at, name in enumerate(names):
        (members,) = np.nonzero(band_of == at)
        own = raw[members]
        grid = np.union1d(np.quantile(own, _GRID), np.linspace(own.min(), own.max(), len(_GRID)))
        like_first = np.full(len(grid), members[0])
        columns = {key: values[like_first] for key, values in block.columns.items()} | {column: grid}
        rows = encoder.encode(Chunk(0, len(grid), columns))[0]
        bands.append(_band(fitted, _at_median_weight(rows, block), placed(grid), name))
    x_name = column if axis is None else axis.label
    return general._replace(kind="curves", x_name=x_name, x=placed(raw), band_of=band_of, bands=bands)


def _at_median_weight(rows: Block, sample: Block) -> Block:
    weights = sample.weights
    return rows if weights is None else replace(rows, weights=np.full(rows.size, np.median(weights)))


def _straightening(model: Model) -> Node | None:
    """The only numeric variable, if it is one such as log(x) along which the fit is best drawn."""
    numeric = [node for node in model.spec.mean.variables if node not in model.factors]
    if len(numeric) == 1 and any(is_call(numeric[0], name) for name in _STRAIGHTENING):
        return numeric[0] if numeric[0].parts[0].kind == "name" else None
    return None


def _groups(model: Model, block: Block, factors: list[Node]) -> tuple[Ints, list[str]]:
    """Each row's combination of levels, and their names."""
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
