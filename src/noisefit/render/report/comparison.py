"""The report on a comparison: the ranking, then all of the winner's own report."""

from __future__ import annotations

from collections.abc import Iterator

from noisefit.checks.examine import Examination
from noisefit.checks.pictures import Evidence
from noisefit.inference.fitted import Intervals
from noisefit.render import comparison
from noisefit.render.plots.comparison import paired_panels, ranking_panel, shift_panels
from noisefit.render.report.document import Item, Report, Section, Table, Verdict, wrapping
from noisefit.render.report.fit import fit_sections, verdict_of
from noisefit.selection.ranking import Ranking


def comparison_report(
    ranking: Ranking,
    examination: Examination,
    profiled: Intervals,
    best: Evidence | None,
    baseline: Evidence | None,
) -> Report:
    """Return the report. `examination`, `profiled` and `best` are the winner's."""
    winner, own = ranking.entries[0].fitted, verdict_of(examination, "Its check")
    details = [line for line in (" ".join(_leads(ranking)), own.headline, *own.details) if line]
    verdict = Verdict(own.tone, f"Best: {comparison.winner_text(ranking)}", details)
    ranked: list[Item] = [
        Table(comparison.ranking_grid(ranking), marked=0, wraps=True),
        "Weight is a candidate's share of the evidence. In 95% is the share of rows inside their 95% "
        "interval, and worst is the same in the group that is most clearly off.",
        *ranking.notes,
        *comparison.failure_lines(ranking),
    ]
    scenes, diagnostics = paired_panels(best, baseline) if baseline else ([], [])
    bars = [ranking_panel(ranking)] if len(ranking.entries) > 1 else []
    pictures = [*scenes, *diagnostics, *bars, *shift_panels(ranking)]
    sections = [
        Section("The ranking", ranked),
        Section("What changes", [*pictures, *map(wrapping, comparison.movement(ranking))]),
        *(
            Section(f"The winner: {each.title.lower()}", each.items)
            for each in fit_sections(winner, profiled, best)
        ),
    ]
    return Report(comparison.title(ranking), comparison.subtitle(ranking), verdict, sections)


def _leads(ranking: Ranking) -> Iterator[str]:
    """Yield how far the winner is ahead of least squares, and of the next candidate."""
    others = ranking.entries[1:]
    for entry in others:
        if entry.fitted is ranking.baseline:
            yield f"It is {ranking.behind(entry):,.1f} ahead of least squares in {ranking.criterion.upper()}."
    if others:
        yield f"The next is {ranking.behind(others[0]):,.1f} behind."
