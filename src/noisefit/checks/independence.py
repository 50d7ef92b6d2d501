"""Are the residuals of neighbours alike, or those of one group?"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtr

from noisefit.checks.advice import (
    NO_ADVICE,
    Advice,
    Change,
    advise,
    change,
    clustered_by,
    random_intercept,
    robust_errors,
)
from noisefit.checks.context import CheckContext, date_columns
from noisefit.checks.contract import Assumption
from noisefit.checks.inflation import Allowance
from noisefit.checks.listing import Listing, counting_column, is_sorted_in_groups, listing_of
from noisefit.checks.neighbours import Along, NeighbourScan, Serial, group_keys, kept_share
from noisefit.checks.residuals import LARGEST_SIZE, ResidualRows
from noisefit.checks.verdict import (
    CLEAR,
    FEW_ROWS,
    FEWEST,
    MATERIAL_VARIANCE,
    Case,
    Judgement,
    Skipped,
    sidak_adjust,
    verdict_of,
)
from noisefit.inference.fitted import Fitted
from noisefit.numerics import Floats, Ints
from noisefit.numerics.hashing import uniform_hash
from noisefit.solvers.covariance.hac import andrews_lags

MATERIAL = 0.1  # at this correlation the error of a mean or a trend is understated by a tenth
_STRONG = 0.3  # from this correlation on, dependence does more harm than a wrong shape or scale
# Rows may be sorted by anything that goes with the response. So where nothing explains their order,
# neighbours must be alike enough to double the variance of a mean.
_UNEXPLAINED = 1 / 3
_ERRORS = 3.0  # times the usual squared error of the estimates
_ASK = "Name the column that orders the rows, or their groups, to have it tested."
_SORTED = Skipped.because(
    f"The rows are in the order of the response, so neighbours are bound to be alike. {_ASK}"
)
_COUNTED = Skipped.because(f"Rows that are counted or repeated stand in no order. {_ASK}")


class Autocorrelations(NamedTuple):
    """Those of the residuals along one arrangement of the rows, from lag 1 on."""

    along: Along
    values: Floats
    pairs: Floats


@dataclass(frozen=True)
class Independence(Judgement):
    """The effect is the correlation of each residual with the next, or with the others of its group."""

    along: Along
    lag: int  # between the rows that correlate so; 0 for any two rows of a group
    variance_factor: float  # by which the variance of a mean is off
    answered: bool  # the standard errors allow for it
    asked: bool  # the user or the fit named the arrangement
    lags: int = 1  # of the autoregression that would take it up, or 0 if the times allow none
    tied: bool = False  # many neighbours share their time
    listing: Listing | None = None  # groups that explain why neighbouring rows are alike
    autocorrelations: Autocorrelations | None = None
    tested: str = ""  # the orders that were tried unasked, in words

    @property
    def is_strong(self) -> bool:
        """Whether it is to be repaired before a wrong scale or shape."""
        return not self.lag or abs(self.effect) >= (_STRONG if self.explained else 2 * _STRONG)

    @property
    def explained(self) -> bool:
        """Whether anything but their place in the table says that these rows belong together."""
        return self.asked or self.along.order is not None or self.listing is not None

    @property
    def doubt(self) -> str:
        if self.p_value < CLEAR:
            return (
                "That matters if the order of the rows means something, and not if they were merely sorted."
            )
        return super().doubt

    def describe(self, case: Case) -> tuple[str, Advice]:
        message = f"{self._subject()} correlate by {self.effect:.2f}"
        if case.fitted.solution.dependence is not None:
            message += " beyond what the model allows for"
        if self.verdict == "ok":
            return f"{message}, which is within chance.", NO_ADVICE
        if self.answered:
            return f"{message}. The {case.fitted.covariance} errors allow for that.", NO_ADVICE
        if self.verdict != "minor":
            message += f", so standard errors may be off by a factor of {math.sqrt(self.variance_factor):.2g}"
            if case.fitted.covariance.kind == "hac" and self.lag:
                message += f", and {case.fitted.covariance} does not make up for that"
        if self.listing is not None:
            message += f". They are listed by {self.listing.column}"
        return self._unless_harmless(f"{message}.", self._advice(case.fitted))

    def _subject(self) -> str:
        order, group = self.along
        if not self.lag:
            return f"Rows of one {group}"
        rows = "Neighbours" if order else "Neighbouring rows"
        if self.lag > 1:
            rows = f"Rows {self.lag} steps apart"
        return rows + (f" along {order}" if order else "") + (f" within each {group}" if group else "")

    def _alike_column(self) -> str | None:
        """Return the column whose equal values mark the rows that are alike, if there is one."""
        if self.listing is not None:
            return self.listing.column
        if not self.lag:
            return self.along.group
        return self.along.order if self.tied else None

    def _advice(self, fitted: Fitted) -> Advice:
        spec, family = fitted.model.spec, fitted.solution.family
        order, group = self.along
        gaussian = family.is_gaussian and not fitted.solution.free_shape
        plain = gaussian and not (spec.censored or spec.counts or isinstance(spec.scale, str))
        alike = self._alike_column()
        if alike is not None:
            taken = spec.correlation or spec.mean.absorbed or alike in spec.mean.grouping_columns
            if plain and fitted.covariance.trusts_model and not taken:
                intercept, clustered = random_intercept(spec, alike), clustered_by(alike)
                if self.listing is None or not self.listing.serial:
                    return advise("Try ", intercept, ", or ", clustered, ".")
                # A shared effect is not all that they share, and clustered errors allow for the rest.
                both = Change({**intercept.options, **clustered.options}, intercept.words)
                return advise("Try ", both, ", together with ", clustered, ".")
            if not spec.mean.random:
                return advise("Try ", clustered_by(alike), ".")
        if spec.mean.grouping_columns:
            clustered_errors = clustered_by(group) if group and spec.mean.absorbed else robust_errors(spec)
            if clustered_errors is None:
                return advise("Look for a random slope or a grouping that the formula lacks.")
            return advise("Try ", clustered_errors, ".")
        series = {name: column for name, column in self.along._asdict().items() if column is not None}
        robust = change(cov="hac", **series) if group is None else clustered_by(group)
        modelled = change(correlation=f"ar({self.lags})", **series) if plain and self.lags else None
        if self.asked or order is not None:
            if modelled is None:
                return advise("Try ", robust, ".")
            return advise("Try ", modelled, ". For the standard errors alone, ", robust, " will do.")
        # Nothing says that the rows run in time, so the first remedy is the one that changes no prediction.
        advice = advise("Try ", robust, ", whose errors allow for it.")
        if modelled is not None:
            advice = advice.followed_by(" If the rows run in time, ", modelled, " describes it.")
        return advice.followed_by(
            " If they are listed group by group, use a random effect or clustered errors."
        )


class _ResidualSums(NamedTuple):
    keys: Ints
    sums: Floats  # for each group: its rows, the sum of its residuals, and that of their squares


class IndependenceCheck(Assumption):
    """Tests what was asked about. Unasked, it tests along the model's dates and the order of the rows."""

    name = "independence"
    needs_distribution = False

    def __init__(self, context: CheckContext) -> None:
        spec, covariance = context.fitted.model.spec, context.fitted.covariance
        order, group = context.order, context.group
        if order and not group:
            group = next((name for name in spec.mean.grouping_columns if name != order), None)
        declared = Along(spec.order, spec.group) if covariance.kind == "hac" or spec.correlation else None
        self.asked = [Along(order, group)] if order or declared else []
        self.unasked = []
        if not (self.asked or group):
            self.unasked = [*map(Along, date_columns(context.fitted.model)), Along(None)]
        self.hac = declared if covariance.kind == "hac" else None
        arrangements = dict.fromkeys([*self.asked, *self.unasked, *filter(None, [self.hac])])
        self.scans = [NeighbourScan.of(context, along) for along in arrangements]
        self.group, self.group_share = context.group, kept_share(context, context.group)

    def summarise(self, rows: ResidualRows) -> tuple[list[Any], ...]:
        return self._group_sums(rows), *(scan.summarise(rows) for scan in self.scans)

    def _group_sums(self, rows: ResidualRows) -> list[_ResidualSums]:
        if self.group is None:
            return []
        keys, chosen = group_keys(rows.block.columns[self.group])
        chosen &= uniform_hash(keys) < self.group_share
        counts, residuals = rows.usable[chosen], np.clip(rows.deviation[chosen], -LARGEST_SIZE, LARGEST_SIZE)
        return [_by_group(keys[chosen], np.array([counts, counts * residuals, counts * residuals**2]))]

    def judge(self, context: CheckContext, summary: Any, allowance: Allowance) -> Judgement:
        return self.judge_and_allow(context, summary)[0]

    def judge_and_allow(self, context: CheckContext, summary: Any) -> tuple[Judgement, Allowance]:
        """Return the verdict, and the dependence that the other checks must allow for."""
        groups, *pieces = summary
        serials = {scan.along: scan.serial(own) for scan, own in zip(self.scans, pieces, strict=True)}
        tests, obstacle = [], FEW_ROWS
        for along in *self.asked, *self.unasked:
            serial, by_row = serials[along], along in self.unasked and along.order is None
            if by_row and (context.design.layout.counted or (serial is not None and serial.repeated)):
                obstacle = _COUNTED
            elif by_row and serial is not None and serial.sorted_by_response:
                obstacle = _SORTED
            elif serial is not None:
                test = self._along_series(context, serial)
                if by_row and test.verdict != "ok" and is_sorted_in_groups(context, serial):
                    obstacle = _SORTED
                else:
                    tests.append(test)
        if self.group is not None and (within := _within_groups(context, self.group, groups)):
            tests.append(within)
        declared = Allowance(context, serials.get(self.hac or Along("")), context.fitted.covariance.clusters)
        if not tests:
            return obstacle, declared
        worst = _gravest(tests)
        shown = worst.autocorrelations or tests[0].autocorrelations
        tested = " and ".join(f"that of {test.along.order or 'the rows'}" for test in tests)
        worst = replace(worst, autocorrelations=shown, tested=tested)
        if worst.p_value >= CLEAR or (worst.answered and worst.lag):
            return worst, declared
        if not worst.lag:
            return worst, replace(declared, groups=tuple(dict.fromkeys([*declared.groups, str(self.group)])))
        serial = serials[worst.along]
        if worst.verdict == "fail" and worst.along == Along(None) and not worst.asked and serial is not None:
            worst = replace(worst, along=Along(counting_column(context)))
            if worst.along.order is None:
                worst = replace(worst, listing=listing_of(context, serial))
            if not worst.explained and worst.effect < _UNEXPLAINED:
                return replace(worst, verdict="unclear"), declared
        return worst, replace(declared, serial=serial)

    def _along_series(self, context: CheckContext, serial: Serial) -> Independence:
        along, fitted_lags = serial.along, context.fitted.model.spec.correlation
        asked, correlations = along in self.asked, serial.autocorrelations
        # In new rows the error of the estimates makes neighbours alike, by about their leverage.
        low, high = (-serial.leverage, 0.0) if context.training else (0.0, _ERRORS * serial.leverage)
        if not asked and along.order is None:
            low = -1.0  # Rows that alternate between two treatments are unlike, and that is no series.
        excess = np.maximum(np.maximum(correlations - high, low - correlations), 0.0)
        statistics = excess * np.sqrt(serial.pairs / max(serial.variance, 1.0))
        lag, p_value, lags = 1, float(2 * ndtr(-statistics[0])), _autoregressive_order(serial)
        if fitted_lags:
            # The fit has taken up the first lags, so the others are tested together (Box and Pierce, 1970).
            df = max(len(correlations) - (fitted_lags if context.training else 0), 1)
            lag, p_value = int(statistics.argmax()) + 1, float(chdtrc(df, statistics @ statistics))
            lags = max(lag, fitted_lags + 1)
        correlation = float(correlations[lag - 1])
        answered = serial.clustered or self._hac_suffices(context, serial)
        return Independence(
            verdict_of(p_value, abs(correlation) >= MATERIAL and not answered),
            p_value,
            correlation,
            along,
            lag,
            (1 + abs(correlation)) / (1 - abs(correlation)),
            answered,
            asked,
            lags if serial.regular else 0,
            serial.tied,
            autocorrelations=Autocorrelations(along, correlations, serial.pairs),
        )

    def _hac_suffices(self, context: CheckContext, serial: Serial) -> bool:
        """Return whether the errors follow this order, with about the lags that it calls for."""
        if self.hac is None:
            return False
        in_order = self.hac.order == serial.along.order or (self.hac.order is None and serial.follows_rows)
        own = context.fitted.covariance.lags or 0
        needed = andrews_lags(serial.autocorrelations[:1], context.nobs)
        ratio = _bartlett_variance(serial.correlation, own) / _bartlett_variance(serial.correlation, needed)
        return in_order and (own >= needed or 1 / MATERIAL_VARIANCE < ratio < MATERIAL_VARIANCE)


def _bartlett_variance(correlation: float, lags: int) -> float:
    """Return the variance factor that so many lags find in a first-order autoregression."""
    steps = np.arange(1, lags + 1)
    return float(1 + 2 * (1 - steps / (lags + 1)) @ correlation**steps)


def _autoregressive_order(serial: Serial) -> int:
    """Return the order that BIC prefers, by the recursion of Levinson and Durbin."""
    correlations, rows = serial.autocorrelations, serial.pairs[0]
    coef, variance, criteria = np.empty(0), 1.0, []
    for at, correlation in enumerate(correlations):
        partial = (correlation - coef @ correlations[:at][::-1]) / variance
        if abs(partial) >= 1:
            break
        coef, variance = np.append(coef - partial * coef[::-1], partial), variance * (1 - partial**2)
        criteria.append(rows * math.log(variance) + len(coef) * math.log(rows))
    return int(np.argmin(criteria)) + 1


def _by_group(keys: Ints, values: Floats) -> _ResidualSums:
    keys, codes = np.unique(keys, return_inverse=True)
    return _ResidualSums(keys, np.array([np.bincount(codes, column, len(keys)) for column in values]))


def _within_groups(context: CheckContext, group: str, pieces: list[_ResidualSums]) -> Independence | None:
    """Return the analysis of variance of the residuals by group, or None if there are too few rows for it."""
    sums = _by_group(np.concatenate([p.keys for p in pieces]), np.hstack([p.sums for p in pieces])).sums
    counts, totals, squares = sums[:, sums[0] > 0]
    rows, groups = counts.sum(), len(counts)
    if groups < 2 or rows - groups < FEWEST / 2:
        return None
    explained = totals @ (totals / counts)
    between = (explained - totals.sum() ** 2 / rows) / (groups - 1)
    within = max((squares.sum() - explained) / (rows - groups), np.finfo(float).eps)
    size = (rows - counts @ counts / rows) / (groups - 1)
    correlation = float((between - within) / (between + (size - 1) * within))
    # In new rows the error of the estimates adds to the differences between groups.
    expected = within if context.training else within + size * _ERRORS * np.mean(context.rows.leverage)
    p_value = float(fdtrc(groups - 1, rows - groups, max(between, 0.0) / expected))
    factor = float(1 + (size - 1) * max(correlation, 0.0))
    answered = any(_is_nested(context, group, cluster) for cluster in context.fitted.covariance.clusters)
    verdict = verdict_of(p_value, factor >= MATERIAL_VARIANCE and not answered)
    return Independence(verdict, p_value, correlation, Along(None, group), 0, factor, answered, True)


def _is_nested(context: CheckContext, group: str, cluster: str) -> bool:
    """Return whether each group of the sample lies within one cluster."""
    groups, clusters = (group_keys(context.sample.columns[name])[0] for name in (group, cluster))
    rows = np.argsort(groups)
    return not ((np.diff(groups[rows]) == 0) & (np.diff(clusters[rows]) != 0)).any()


def _gravest(tests: list[Independence]) -> Independence:
    """Return the test to report, with its verdict corrected for their number."""

    def corrected(test: Independence) -> Independence:
        p_value = sidak_adjust(test.p_value, len(tests))
        return replace(
            test, p_value=p_value, verdict=verdict_of(p_value, test.verdict in ("fail", "unclear"))
        )

    def gravity(test: Independence) -> tuple[int, float]:
        rank = ("ok", "minor", "unclear", "fail").index(test.verdict)
        # A date says more than the rows' order. A shared effect is the simpler account of a group's series.
        preference = 1 + MATERIAL if test.along.order is not None and test.along.group is None else 1.0
        if not test.lag:
            preference = 1.5
        return rank, abs(test.effect) * preference if rank else -test.p_value

    return max(map(corrected, tests), key=gravity)
