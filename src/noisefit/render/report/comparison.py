"""The report on a comparison: the ranking, then all of the winner's own report."""

from __future__ import annotations

from noisefit.checks.examine import Examination
from noisefit.checks.pictures import Evidence
from noisefit.inference.fitted import Intervals
from noisefit.render import comparison
from noisefit.render.plots.comparison import paired_panels, ranking_panel, shift_panels
from noisefit.render.report.document import Item, Report, Section, Table, Verdict
from noisefit.render.report.fit import fit_sections, verdict_of
from noisefit.selection.ranking import Ranking


def comparison_report(
    ranking: Ranking,
    examination: Examination,
    profiled: Intervals,
    best: Evidence | None,
    baseline: Evidence | None,
) -> Report:
    winner, name = ranking.entries[0].fitted, ranking.criterion.upper()
    own = verdict_of(examination)
    details = [own.headline.replace("The model fails", "Even the winner fails"), *own.details]
    gaps = [
        gap
        for entry, gap in zip(ranking.entries, ranking.differences, strict=True)
        if entry.fitted is ranking.baseline
    ]
    lead = [f"It is {gap:,.1f} ahead of least squares in {name}." for gap in gaps if gap]
    lead += [f"The next is {gap:,.1f} behind." for gap in ranking.differences[1:2]]
    verdict = Verdict(own.tone, f"Best: {comparison.winner_text(ranking)}", [" ".join(lead), *details])

    ranked: list[Item] = [
        Table(comparison.ranking_grid(ranking), marked=0),
        "Weight is a candidate's share of the evidence. In 95% is the share of rows inside their 95% "
        "interval, and worst is the same in the group that is most clearly off.",
        *ranking.notes,
        *comparison.failure_lines(ranking),
    ]
    scenes, quantiles = paired_panels(best, baseline) if baseline else ([], [])
    pictures = [*scenes, *quantiles, ranking_panel(ranking), *shift_panels(ranking)]
    sections = [
        Section("The ranking", ranked),
        Section("What changes", [*pictures, *comparison.movement(ranking)]),
        *(
            Section(f"The winner: {each.title.lower()}", each.items)
            for each in fit_sections(winner, profiled, best)
        ),
    ]
    return Report(comparison.title(ranking), comparison.subtitle(ranking), verdict, sections)
