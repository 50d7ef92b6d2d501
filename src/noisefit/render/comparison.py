"""The page that a comparison prints."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from noisefit.checks.examine import Examination
from noisefit.checks.ranking import ANY_NOISE, Ranking
from noisefit.inference.fitted import Fitted
from noisefit.render.check import verdict_lines
from noisefit.render.findings import Finding
from noisefit.render.page import Grid, Heading, Page, number, percent
from noisefit.render.summary import dropped_text, formula_text

_RANKS_SHOWN = 20
_TERMS_SHOWN = 20
_CELL_WIDTH = 36
_CLOSE = 2.0  # a difference in the criterion that is no evidence


def noise_text(fitted: Fitted) -> str:
    """As the option is spelt: without the shapes that were estimated."""
    return str(fitted.solution.stated_family)


def scale_text(scale: str | float | None) -> str:
    return "constant" if scale is None else scale.strip() if isinstance(scale, str) else f"{scale:g}"


def comparison_page(ranking: Ranking, examination: Examination, found: Mapping[str, Finding]) -> Page:
    best, name = ranking.entries[0].fitted, ranking.criterion.upper()
    page: list[Heading | Grid | str] = [
        Heading(title(ranking)),
        subtitle(ranking) + dropped_text(best.tally),
        ranking_grid(ranking),
        "in 95%: the rows inside their 95% interval. worst: the same in the group that is most clearly off.",
        *ranking.notes,
        *failure_lines(ranking),
        Heading(f"Best: {winner_text(ranking)}"),
    ]
    if len(ranking.entries) > 1 and ranking.differences[1] < _CLOSE:
        page.append(f"The next is within {_CLOSE:g} of it in {name}, so the data hardly tells them apart.")
    page += [*(f"Note: {note}" for note in best.notes), *movement(ranking)]
    failed = [f"{key}: {each.message}" for key, each in found.items() if each.verdict == "fail"]
    if failed:
        page += ["Even the winner fails its checks.", *failed]
    return [*page, *verdict_lines(examination, found)]


def title(ranking: Ranking) -> str:
    if ranking.several_formulas:
        return "Comparison of formulas and noises"
    return formula_text(ranking.entries[0].fitted)


def subtitle(ranking: Ranking) -> str:
    nobs = ranking.entries[0].fitted.tally.nobs
    return f"{len(ranking.entries)} fits to the same {nobs:,} rows, ranked by {ranking.criterion.upper()}"


def winner_text(ranking: Ranking) -> str:
    best, several = ranking.entries[0].fitted, ranking.several_formulas
    scale = best.model.spec.scale
    how = f"log(scale) {scale_text(scale)}" if isinstance(scale, str) else f"{scale_text(scale)} scale"
    return f"{formula_text(best) + ', ' if several else ''}{best.solution.noise} noise, {how}"


def ranking_grid(ranking: Ranking) -> Grid:
    several = ranking.several_formulas
    rows, formulas = [], _abridged([formula_text(entry.fitted) for entry in ranking.entries])
    for entry, difference, weight in zip(ranking.entries, ranking.differences, ranking.weights, strict=True):
        fitted, worst = entry.fitted, entry.worst_group
        rows.append(
            [
                *[formulas[formula_text(fitted)]] * several,
                noise_text(fitted),
                _shortened(scale_text(fitted.model.spec.scale)),
                f"{entry.score(ranking.criterion):.1f}",
                f"{difference:.1f}",
                f"{weight:.2f}",
                percent(entry.coverage(0.95)) if entry.cells else "",
                percent(worst.inside) if worst else "",
            ]
        )
    if len(rows) > _RANKS_SHOWN:
        rows[_RANKS_SHOWN - 1 :] = [[f"and {len(rows) - _RANKS_SHOWN + 1} more", *[""] * (6 + several)]]
    header = ["noise", "scale", ranking.criterion.upper(), "behind", "weight", "in 95%", "worst"]
    return Grid(["formula"] * several + header, rows, left=range(2 + several))


def _shortened(scale: str) -> str:
    terms = scale.split(" + ")
    kept = max(sum(len(" + ".join(terms[:count])) <= _CELL_WIDTH for count in range(1, len(terms) + 1)), 1)
    return scale if kept >= len(terms) - 1 else f"{' + '.join(terms[:kept])} + {len(terms) - kept} more"


def _abridged(formulas: Sequence[str]) -> dict[str, str]:
    """Long formulas lose the leading terms that they all share."""
    sides = {text: text.partition("~") for text in formulas}
    terms = {text: [term.strip() for term in right.split("+")] for text, (_, _, right) in sides.items()}
    shared = len(list(takewhile(lambda alike: len(set(alike)) == 1, zip(*terms.values(), strict=False))))
    if not shared or max(map(len, formulas)) <= _CELL_WIDTH:
        return {text: text for text in formulas}
    return {text: f"{sides[text][0]}~ {' + '.join(['...', *terms[text][shared:]])}" for text in formulas}


def failure_lines(ranking: Ranking) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for formula, noise, scale, reason in ranking.failures:
        parts = [formula] * ranking.several_formulas + [noise] * (noise != ANY_NOISE)
        parts += [f"scale {scale_text(scale)}"] * (scale is not None)
        by_reason.setdefault(reason, []).append(", ".join(parts))
    yield from (f"Left out ({'; '.join(names)}): {reason}" for reason, names in by_reason.items())


def movement(ranking: Ranking) -> list[Grid | str]:
    """How the coefficients differ between the Gaussian fit and the winner."""
    best, baseline = ranking.entries[0].fitted, ranking.rival_baseline
    if baseline is None or not best.terms:
        return []
    rows = []
    for term, *values in zip(
        best.terms,
        baseline.solution.location.coef,
        baseline.se,
        best.solution.location.coef,
        best.se,
        strict=True,
    ):
        moved = float(values[2] - values[0]) / float(values[1]) if values[1] else math.nan
        rows.append((moved, [term, *map(number, values), "" if math.isnan(moved) else f"{moved:+.1f} se"]))
    lines = []
    if len(rows) > _TERMS_SHOWN:
        lines.append(f"These {_TERMS_SHOWN} of {len(rows):,} coefficients moved most.")
        rows = sorted(rows, key=lambda row: -abs(row[0]) if row[0] == row[0] else 0)[:_TERMS_SHOWN]
    if best.solution.noise.mean():
        lines.append("Under a skew noise the coefficients give the location, which is not the mean.")
    return [Grid(["", "gaussian", "se", "best", "se", "moved"], [row for _, row in rows]), *lines]
