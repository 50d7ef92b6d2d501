"""The numbers behind the pictures of residuals."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri

from noisefit.checks.calibration import CalibrationTable, Miscalibration
from noisefit.checks.coverage import Cell, Coverage
from noisefit.checks.examine import Examination, Sample
from noisefit.checks.group_effects import GroupEffectsShape
from noisefit.checks.independence import Independence
from noisefit.checks.scores import EDGES, NormalScores, histogram
from noisefit.checks.shape import ResidualShape
from noisefit.design.dataset import Prepared
from noisefit.inference.bands import SHOWN_ROWS, Scene, equal_bins, scene
from noisefit.inference.influence import bounded_influence
from noisefit.inference.losses import loss
from noisefit.inference.tails import LEVEL
from noisefit.noise import Gaussian, Noise
from noisefit.numerics import Array, Floats

EXPECTED_SIZE = math.sqrt(2 / math.pi)  # of a standard normal residual
_CHANCE = ndtri((1 + LEVEL) / 2)  # standard errors, within which chance stays at that level
_CURVE_POINTS = 401
_WIDTHS = 5.0  # how far to either side of its middle a noise is drawn
_LEVELS_SHOWN = 6
_STRONGEST = 100  # rows by Cook's distance, which are drawn whether or not they are in the sample


class Evidence(NamedTuple):
    """What rows add to a fit's own record."""

    examination: Examination
    scene: Scene
    influence: Mapping[str, Array] | None  # of training rows

    @classmethod
    def of(cls, examination: Examination, prepared: Prepared) -> Evidence:
        """Return the evidence, from three more passes."""
        fitted, influence = examination.fitted, None
        measurable = fitted.solution.dependence is None and not fitted.solution.passes_through_every_row
        if examination.training and measurable and fitted.terms and fitted.df_resid > 1:
            influence = bounded_influence(prepared.design, fitted.solution, SHOWN_ROWS, _STRONGEST)
        return cls(examination, scene(fitted, prepared), influence)


class Curves(NamedTuple):
    z: Floats
    own: Floats
    gaussian: Floats


def loss_curves(noise: Noise) -> Curves:
    scores = NormalScores(noise)
    z = (abs(scores.median) + 4 * scores.width()) * np.linspace(-1, 1, _CURVE_POINTS)
    return Curves(z, loss(noise, z), loss(Gaussian(), z))


def density_curves(noise: Noise) -> Curves:
    """Return the noise's density, and a Gaussian one with its median and the width of its central 68%."""
    scores = NormalScores(noise)
    middle, width = scores.median, scores.width()
    low, high = np.clip(scores.z_at(EDGES[[0, -1]]), middle - _WIDTHS * width, middle + _WIDTHS * width)
    z = np.linspace(low, high, _CURVE_POINTS)
    with np.errstate(all="ignore"):
        return Curves(
            z, np.exp(noise.log_density(z)), np.exp(Gaussian().log_density((z - middle) / width)) / width
        )


class Bars(NamedTuple):
    edges: Floats
    heights: Floats  # a density
    beyond: float  # the share of rows outside the edges


def residual_bars(examination: Examination, low: float, high: float) -> Bars:
    """Return all rows' quantile residuals, carried back to the scale of z."""
    counts = _counts(examination)
    edges = np.linspace(low, high, int(np.clip(4.5 * counts.sum() ** (1 / 3), 10, 70)) + 1)
    scores = NormalScores(examination.noise)(edges)
    shares = np.diff(np.interp(scores, EDGES, np.cumsum(counts)[:-1])) / counts.sum()
    return Bars(edges, shares / np.diff(edges), max(1 - float(shares.sum()), 0.0))


def has_residuals(examination: Examination) -> bool:
    """Return whether there are quantile residuals to draw."""
    return examination.sample is not None and np.isfinite(examination.sample.quantile_residual).sum() > 2


def _counts(examination: Examination) -> Floats:
    shape = examination.judgements["shape"]
    if isinstance(shape, ResidualShape):
        return shape.histogram
    sample = _known(examination)
    return histogram(sample.quantile_residual, sample.count)


def _known(examination: Examination) -> Sample:
    sample = examination.sample
    assert sample is not None
    known = np.isfinite(sample.quantile_residual)
    return Sample(**{name: column[known] for name, column in vars(sample).items()})


class Quantiles(NamedTuple):
    expected: Floats
    observed: Floats
    lower: Floats  # the envelope
    upper: Floats
    thinned: bool  # the points are a grid through all rows, and end at the histogram's edges


def quantiles(examination: Examination) -> Quantiles:
    sample, counts = _known(examination), _counts(examination)
    size = round(counts.sum())
    thinned = size > len(sample.count)
    if thinned:
        ranks = np.cumsum(counts)[:-1]
        kept = (counts[:-1] > 0) & (ranks >= 1) & (ranks <= size)
        ranks, observed = ranks[kept], EDGES[kept]
    else:
        size = len(sample.count)
        ranks, observed = np.arange(1, size + 1, dtype=float), np.sort(sample.quantile_residual)
    return _against_normal(observed, ranks, size, thinned)


def _against_normal(observed: Floats, ranks: Floats, size: int, thinned: bool) -> Quantiles:
    """Return the Q-Q plot of the values that have these ranks among `size`."""
    return Quantiles(_rank_scores(ranks, size, 0.5), observed, *envelope(ranks, size), thinned)


def envelope(ranks: Floats, size: int) -> tuple[Floats, Floats]:
    """Return bounds that hold all of `size` ordered normal draws at once, in about 95% of samples.

    Every rank gets the same local level. Neighbouring ranks move together, so they act as far fewer
    independent tests than there are rows. The curve for that number is checked by simulation.
    """
    local = 0.05 / (1 + 1.7 * math.log(size) ** 1.7)
    return _rank_scores(ranks, size, local / 2), _rank_scores(ranks, size, 1 - local / 2)


def _rank_scores(ranks: Floats, size: int, probability: float) -> Floats:
    return np.asarray(ndtri(betaincinv(ranks, size + 1 - ranks, probability)))


class Trend(NamedTuple):
    """A value for each sampled row, and its summary in bins along x."""

    x_name: str
    x: Floats
    values: Floats
    bin_x: Floats
    bin_values: Floats
    margins: Floats  # of chance at 95%, if the model is true; NaN where that is not known


def residual_trend(examination: Examination) -> Trend:
    """Return mean quantile residuals, or for a fitted quantile that quantile of the standardised ones."""
    tau, sample = examination.fitted.solution.family.target_quantile, examination.sample
    assert sample is not None
    if tau is None:
        sample = _known(examination)
        return _trend(sample, sample.quantile_residual, 1.0)
    return _trend(sample, sample.standardised, math.nan, tau)


def spread_trend(examination: Examination) -> Trend:
    sample = _known(examination)
    return _trend(sample, np.abs(sample.quantile_residual), math.sqrt(1 - EXPECTED_SIZE**2))


def _trend(sample: Sample, values: Floats, deviation: float, tau: float | None = None) -> Trend:
    flat = np.ptp(sample.fitted) <= 1e-9 * np.ptp(sample.response)
    x, counts = sample.position.astype(float) + 1 if flat else sample.fitted, sample.count
    bins = equal_bins(x, int(np.clip(len(x) // 25, 1, 10)))

    def centre(rows: np.ndarray) -> float:
        if tau is None:
            return float(np.average(values[rows], weights=counts[rows]))
        return float(np.quantile(values[rows], tau, weights=counts[rows], method="inverted_cdf"))

    margins = np.array([_CHANCE * deviation / math.sqrt(counts[rows].sum()) for rows in bins])
    middles = np.array([np.median(x[rows]) for rows in bins])
    return Trend(
        "row" if flat else "fitted value", x, values, middles, np.array([*map(centre, bins)]), margins
    )


def shown_groups(examination: Examination) -> list[tuple[Cell, ...]]:
    """Return the cells of all rows, of each bin of fitted values, and of the levels furthest off."""
    cells = examination.cells
    step = sum(cell.by == "all" for cell in cells)
    groups = [cells[at : at + step] for at in range(0, len(cells), step)]
    levels = [at for at, group in enumerate(groups) if group[0].by == "factor"]
    hidden = set(sorted(levels, key=lambda at: min(cell.p_value for cell in groups[at]))[_LEVELS_SHOWN:])
    return [group for at, group in enumerate(groups) if at not in hidden]


def telling_level(examination: Examination) -> float:
    """Return the interval that the check objects to, or else the 95% one. A quantile has only its own."""
    found = examination.judgements["coverage"]
    assert isinstance(found, Coverage)
    one_quantile = examination.fitted.solution.family.target_quantile is not None
    return found.worst.level if found.verdict != "ok" or one_quantile else LEVEL


def chance_range(cell: Cell) -> tuple[float, float]:
    """Return where the share inside lies 95% of the time, for independent rows and a true model."""
    from scipy.stats import binom

    rows = max(round(cell.rows), 1)
    low, high = binom.interval(0.95, rows, cell.level)
    return low / rows, high / rows


def calibration(examination: Examination) -> CalibrationTable | None:
    """Return the observed and predicted shares of successes by bin, for a binomial fit."""
    found = examination.judgements.get("calibration")
    return found.table if isinstance(found, Miscalibration) else None


class Correlogram(NamedTuple):
    along: str  # a column, or "the rows"
    lags: Array
    values: Floats
    margins: Floats  # of chance at 95%, if the rows are independent


def autocorrelations(examination: Examination) -> Correlogram | None:
    """Return the correlogram of the residuals, decorrelated if need be, along the tested order."""
    found = examination.judgements["independence"]
    if not isinstance(found, Independence) or found.autocorrelations is None:
        return None
    along, values, pairs = found.autocorrelations
    margins = _CHANCE / np.sqrt(pairs)
    return Correlogram(along.order or "the rows", np.arange(1, len(values) + 1), values, margins)


def effect_quantiles(examination: Examination) -> dict[str, Quantiles]:
    """Return a Q-Q plot of the standardised effects of each random term that was judged."""
    found = examination.judgements.get("group_effects")
    if not isinstance(found, GroupEffectsShape):
        return {}
    plots = {}
    for label, values in found.standardised.items():
        size = len(values)
        ranks = np.unique(np.rint(np.linspace(1, size, min(size, SHOWN_ROWS))))
        plots[label] = _against_normal(np.sort(values)[ranks.astype(int) - 1], ranks, size, thinned=False)
    return plots
