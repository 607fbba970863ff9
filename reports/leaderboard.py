"""The leaderboard: a table and Pareto plots for each group of comparable runs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bench.auditing.ensemble import AUDITED
from bench.reports.audit_charts import curves_chart
from bench.reports.audit_ranking import ranking_change, why_left_out
from bench.reports.budgets import LARGER_BUDGET, marks_within
from bench.reports.charts import Chart, Series
from bench.reports.figures import (
    MASKED,
    METRIC_NAMES,
    TRAINED_ON_CORRUPTIONS,
    TRAINING_OVERLAP,
    UNFINISHED_TRAINING,
    audit_caveats,
    data_caveats,
    data_title,
)
from bench.reports.pages import render
from bench.reports.ranking import Entry, entries_of, in_order, pareto_front, places, usual_audit, what_differs
from bench.reports.runs import Run
from bench.reports.tables import Score, Table
from bench.scoring import METRICS

_ROBUST = {"adv": "Clean against attacked", "mPC": "Clean against corrupted"}
_MOST_WITH_WHISKERS = 6  # intervals are often wider than the whole field, and more of them hide its dots
_FLAGS = {"adv": (MASKED, "gradient failed"), "mPC": (TRAINED_ON_CORRUPTIONS,)}

TRAINING_SIGNS = {LARGER_BUDGET: "+", TRAINING_OVERLAP: "!", UNFINISHED_TRAINING: "~"}
"""The suffix that stands for each of these marks in a chart."""


class Board:
    def __init__(self, number: int, runs: Sequence[Run], first: Run) -> None:
        """`first` is a run of the first board, which the others say how they differ from."""
        self.number, self.runs, self.entries = number, runs, entries_of(runs)
        self.marks = marks_within(runs)
        self.title = f"{data_title(runs[0].result)}, {METRIC_NAMES[runs[0].result.protocol['metric']]}"
        self.caveats = data_caveats(runs[0].result)
        self.differences = what_differs(first, runs[0])
        self.audit_terms = usual_audit(self.entries)
        typical = next((run for run in runs if run.audit_terms == self.audit_terms), runs[0])
        self.headings = {key: label for key, label in typical.headings.items() if key != AUDITED or self.audit_terms}
        if "attack" not in runs[0].result.protocol:
            self.headings = {"clean": "clean"}
        self.audit_caveats = audit_caveats(typical.result) if self.audit_terms else []
        self.left_out = {entry: why for entry in self.entries if (why := why_left_out(entry, self.audit_terms))}
        self.changes = {metric: change for metric in METRICS if (change := ranking_change(self.entries, metric))}
        self.places = {(key, metric): places(self.entries, key, metric) for key in self.headings for metric in METRICS}
        self.ranked_by = next((key for key in _ROBUST if self.places.get((key, "AP"))), "clean")
        self.charts = {metric: self._charts(metric) for metric in METRICS}
        """By metric, then by file name."""

    def in_order(self, metric: str) -> list[Entry]:
        return in_order(self.entries, self.places[self.ranked_by, metric])

    def files(self) -> dict[str, str]:
        files: dict[str, str] = {}
        for metric in METRICS:
            context = [*self.caveats, *self.audit_caveats]
            if change := self.changes.get(metric):
                context += [change.verdict, *change.swaps]
            context += [f"{entry.label}: {why}." for entry, why in self.left_out.items()]
            files |= self.charts[metric]
            files |= self._table(metric).exports(f"leaderboard-{self.number}-{metric}", " ".join(context))
        return files

    def _charts(self, metric: str) -> dict[str, str]:
        charts = {f"pareto-{self.number}-{key}": self._pareto(key, metric) for key in _ROBUST}
        charts[f"audit-curves-{self.number}"] = curves_chart(self.entries, metric)
        return {f"{name}-{metric}.svg": chart.svg() for name, chart in charts.items() if chart}

    def _table(self, metric: str) -> Table:
        entries, ranked, rows = self.in_order(metric), self.places[self.ranked_by, metric], []
        for entry in entries:
            place, notes = ranked.get(entry), list(entry.marks)
            notes += [f"{len(entry.runs)} seeds"] if len(entry.runs) > 1 else []
            notes += [f"tied with {' and '.join(map(str, place.tied_with))}"] if place and place.tied_with else []
            row: dict[str, object] = {"rank": str(place.rank) if place else ""}
            for key, label in self.headings.items():
                found = entry.figures.get((key, metric))
                if found and key == AUDITED and entry.audit_terms != self.audit_terms:
                    notes.append(f"audited {found.value:.1f} on other terms ({entry.audit_terms})")
                    found = None
                row[label] = Score(found.value, found.interval, entry.spreads.get((key, metric))) if found else np.nan
            rows.append(
                row | {"input": str(entry.runs[0].result.checkpoint.get("input", "")), "notes": "; ".join(notes)}
            )
        note = (
            f"Ranked by {self.ranked_by}. Ranges are 95% bootstrap intervals; seeds give a mean and standard deviation."
        )
        frame = pd.DataFrame(rows, index=pd.Index([entry.label for entry in entries], name="run", dtype=object))
        return Table(f"{metric} on {self.title}", note, frame, asides=2)

    def _pareto(self, key: str, metric: str) -> Chart | None:
        entries = [entry for entry in self.entries if {("clean", metric), (key, metric)} <= entry.figures.keys()]
        if len(entries) < 2:
            return None
        pairs = [(entry.figures["clean", metric], entry.figures[key, metric]) for entry in entries]
        spots = [(clean.value, robust.value) for clean, robust in pairs]
        whiskers = []
        for clean, robust in pairs:
            if clean.interval and len(entries) <= _MOST_WITH_WHISKERS:
                whiskers.append(((clean.interval[0], robust.value), (clean.interval[1], robust.value)))
            if robust.interval and len(entries) <= _MOST_WITH_WHISKERS:
                whiskers.append(((clean.value, robust.interval[0]), (clean.value, robust.interval[1])))
        flags = [flag for flag in _FLAGS[key] if any(flag in entry.marks for entry in entries)]
        labels = [
            entry.label
            + "*" * bool(entry.marks.keys() & flags)
            + "".join(sign for mark, sign in TRAINING_SIGNS.items() if mark in entry.marks)
            for entry in entries
        ]
        credible = [index for index, entry in enumerate(entries) if not entry.is_discredited(key)]
        front = [credible[index] for index in pareto_front([spots[index] for index in credible])]
        rest = [index for index in range(len(spots)) if index not in front]
        series = [
            Series(
                name, [spots[i] for i in chosen], line=on_front, quiet=not on_front, labels=[labels[i] for i in chosen]
            )
            for name, chosen, on_front in [("Pareto front", front, True), ("others", rest, False)]
            if chosen
        ]
        signs = [f"* {flags[0] if len(flags) == 1 else 'gradient masked or failed'}"] if flags else []
        present = {mark for entry in entries for mark in entry.marks}
        signs += [f"{sign} {mark}" for mark, sign in TRAINING_SIGNS.items() if mark in present]
        y_title = f"{key} ({metric})" if key == "mPC" else f"{key} {metric}"
        return Chart(
            _ROBUST[key], f"clean {metric}", y_title, series, whiskers, size=(480, 360), subtitle=", ".join(signs)
        )


def render_leaderboard(boards: Sequence[Board], metric: str, credit: str) -> str:
    return render("leaderboard", boards=boards, metric=metric, credit=credit)
