"""The page that a comparison prints."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from noisefit.checks.examine import Examination
from noisefit.checks.wording import percent
from noisefit.inference.fitted import Fitted
from noisefit.inference.tails import LEVEL
from noisefit.model.family import Family
from noisefit.render.check import verdict_lines
from noisefit.render.findings import Finding
from noisefit.render.page import Grid, Heading, Page, number
from noisefit.render.summary import dropped_text, formula_text
from noisefit.selection.effects import largest_first
from noisefit.selection.ranking import ANY_NOISE, Failure, Ranking, noise_label

_RANKS_SHOWN = 12
_TERMS_SHOWN = 20
_NAMES_SHOWN = 4
_COVERAGE_LEGEND = (
    "in 95%: the rows inside their 95% interval. worst: the same in the group that is most clearly off."
)
_CELL_WIDTH = 26
_CLOSE = 2.0  # a difference in the criterion that is no evidence


def noise_text(fitted: Fitted) -> str:
    """Return the noise as its option is spelt, without estimated shapes, and its correlation if any."""
    return noise_label(fitted.model.spec, str(fitted.solution.stated_family))


def scale_text(scale: str | float | None) -> str:
    """Return a scale as `scales=` spells it."""
    if scale is None:
        return "constant"
    return scale.strip() if isinstance(scale, str) else f"{scale:g}"


def comparison_page(ranking: Ranking, examination: Examination, found: Mapping[str, Finding]) -> Page:
    """Return the ranking, what the winner changes, and the verdict of its check."""
    best, name = ranking.entries[0].fitted, ranking.criterion.upper()
    page: list[Heading | Grid | str] = [
        Heading(title(ranking)),
        subtitle(ranking) + dropped_text(best.tally),
        ranking_grid(ranking),
        *([_COVERAGE_LEGEND] if _has_coverage(ranking) else []),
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
    best = ranking.entries[0].fitted
    return ranking.formulas[0] if ranking.addition(best.model.spec.formula) else formula_text(best)


def subtitle(ranking: Ranking) -> str:
    nobs = ranking.entries[0].fitted.tally.nobs
    if len(ranking.entries) == 1:
        return f"1 fit to {nobs:,} rows"
    return f"{len(ranking.entries)} fits to the same {nobs:,} rows, ranked by {ranking.criterion.upper()}"


def winner_text(ranking: Ranking) -> str:
    best = ranking.entries[0].fitted
    text = model_text(best, best.solution.family)
    return (
        f"{formula_text(best)}, {text}"
        if best.model.spec.formula != ranking.formulas[0] or ranking.several_formulas
        else text
    )


def model_text(fitted: Fitted, family: Family | None = None) -> str:
    """Return a fit's noise, link and scale. By default the noise is without its estimated shapes."""
    solution, spec = fitted.solution, fitted.model.spec
    parts = [noise_label(spec, f"{family or solution.stated_family} noise")]
    if solution.family.link.name != "identity":
        parts.append(f"{solution.family.link.name} link")
    if spec.log_scale is not None:
        parts.append(f"log(scale) {scale_text(spec.scale)}")
    elif isinstance(spec.scale, float):
        parts.append(f"known scale {scale_text(spec.scale)}")
    elif spec.support.continuous:
        parts.append(f"{scale_text(spec.scale)} scale")
    return ", ".join(parts)


def _has_coverage(ranking: Ranking) -> bool:
    return any(entry.cells for entry in ranking.entries)


def ranking_grid(ranking: Ranking) -> Grid:
    formulas = _abridged([formula_text(entry.fitted) for entry in ranking.entries])
    words = ["formula"] if ranking.several_formulas else []
    words += ["noise", "link", "scale"]
    header = [*words, ranking.criterion.upper(), "behind", "weight"]
    if _has_coverage(ranking):
        header += ["in 95%", "worst"]
    rows = []
    for entry, weight in zip(ranking.entries, ranking.weights, strict=True):
        fitted, worst = entry.fitted, entry.worst_group
        spec = fitted.model.spec
        row = [formulas[formula_text(fitted)]] if ranking.several_formulas else []
        row += [
            ", ".join(filter(None, [noise_text(fitted), ranking.addition(spec.formula)])),
            fitted.solution.family.link.name,
            _shortened(scale_text(spec.scale)) if spec.support.continuous else "",
            f"{entry.score(ranking.criterion):.1f}",
            f"{ranking.behind(entry):.1f}",
            f"{weight:.2f}",
            percent(entry.coverage(LEVEL)) if entry.cells else "",
            percent(worst.inside) if worst else "",
        ]
        rows.append(row[: len(header)])
    if len(rows) > _RANKS_SHOWN:
        # Least squares and the best dependent fit stay in view, since users look for them.
        fits = list(enumerate(entry.fitted for entry in ranking.entries))
        plain = [at for at, fitted in fits if fitted is ranking.baseline]
        dependent = [at for at, fitted in fits if fitted.solution.dependence is not None]
        shown = sorted({*range(_RANKS_SHOWN - 1), *plain, *dependent[:1]})
        rest = [f"and {len(rows) - len(shown)} more", *("" for _ in header[1:])]
        rows = [rows[at] for at in shown] + ([rest] if len(shown) < len(rows) else [])
    return Grid(header, rows, left=range(len(words)))


def _shortened(scale: str) -> str:
    """Return a long scale formula with its last terms counted and not named."""
    terms = scale.split(" + ")
    kept = 1
    while kept < len(terms) and len(" + ".join(terms[: kept + 1])) <= _CELL_WIDTH:
        kept += 1
    return scale if kept >= len(terms) - 1 else f"{' + '.join(terms[:kept])} + {len(terms) - kept} more"


def _abridged(formulas: Sequence[str]) -> dict[str, str]:
    """Return each formula as it is shown: long ones lose the leading terms that they all share."""
    sides = {text: text.partition("~") for text in formulas}
    terms = {text: [term.strip() for term in right.split("+")] for text, (_, _, right) in sides.items()}
    shared = len(list(takewhile(lambda alike: len(set(alike)) == 1, zip(*terms.values(), strict=False))))
    if not shared or max(map(len, formulas)) <= _CELL_WIDTH:
        return {text: text for text in formulas}
    return {
        text: f"{sides[text][0].strip()} ~ {' + '.join(['...', *terms[text][shared:]])}" for text in formulas
    }


def failure_lines(ranking: Ranking) -> Iterator[str]:
    """Yield a line for each reason why candidates were set aside or could not be fitted."""
    groups = {
        "Ahead, but set aside": [each.failure for each in ranking.set_aside],
        "Left out": ranking.unfitted,
    }
    for heading, failures in groups.items():
        by_reason: dict[str, list[str]] = {}
        for failure in failures:
            by_reason.setdefault(failure.reason, []).append(_failure_name(failure, ranking))
        for reason, names in by_reason.items():
            more = f"; {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
            yield f"{heading} ({'; '.join(names[:_NAMES_SHOWN])}{more}): {reason}"


def _failure_name(failure: Failure, ranking: Ranking) -> str:
    formula = failure.formula if ranking.several_formulas else ranking.addition(failure.formula)
    parts = [formula] if formula else []
    if failure.noise != ANY_NOISE:
        parts.append(failure.noise)
    if failure.scale is not None:
        parts.append(f"scale {_shortened(scale_text(failure.scale))}")
    return ", ".join(parts)


def movement(ranking: Ranking) -> list[Grid | str]:
    """Return how the effects on the mean differ between the Gaussian fit and the winner."""
    changes, lines = ranking.changes, []
    if not changes:
        return []
    if len(changes) > _TERMS_SHOWN:
        lines.append(f"These {_TERMS_SHOWN} of {len(changes):,} effects moved most.")
        changes = largest_first(changes)[:_TERMS_SHOWN]
    rows = []
    for change in changes:
        values = change.before.estimate, change.before.se, change.after.estimate, change.after.se
        moved = "" if math.isnan(change.shift) else f"{change.shift:+.1f} se"
        rows.append([change.term, *map(number, values), moved])
    return [Grid(["effect on the mean", "gaussian", "se", "best", "se", "moved"], rows), *lines]
