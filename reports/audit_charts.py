"""The audit's curve of a score against eps: one run's, and those of a leaderboard's entries together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bench.auditing.ensemble import AUDITED
from bench.reports.charts import MOST_LINES, Chart, Series, round_ticks
from bench.reports.figures import MASKED, TRAINING_OVERLAP, audit_sample
from bench.reports.ranking import Entry, audited_alike
from bench.reports.runs import Run


def curve_chart(run: Run, metric: str) -> Chart | None:
    if not (curve := _curve(run, metric)):
        return None
    # A radius without an interval contributes its score, so the band does not bridge it.
    intervals = {point["eps"]: point.get("interval", {}).get(metric) for point in run.audit["curve"]}
    ends = {eps: intervals[eps] or (score, score) for eps, score in curve.items()} if any(intervals.values()) else {}
    band = [(eps, low) for eps, (low, _) in ends.items()] + [(eps, high) for eps, (_, high) in reversed(ends.items())]
    return _against_eps(f"{metric} against eps", [Series(None, list(curve.items()), band=band)], run, metric)


def curves_chart(entries: Sequence[Entry], metric: str) -> Chart | None:
    """As many of the best audited entries as there are colours. Seeds give their mean."""
    curves = {
        entry: curve
        for entry in audited_alike(entries)
        if TRAINING_OVERLAP not in entry.marks
        and (AUDITED, metric) in entry.figures
        and (curve := _mean([_curve(run, metric) for run in entry.runs]))
    }
    if len(curves) < 2:
        return None

    def merit(entry: Entry) -> tuple[bool, float, float]:
        """Audited scores that print alike, as many do near 0, are told apart by the rest of the curve."""
        attacked = sum(score for eps, score in curves[entry].items() if eps)
        return MASKED not in entry.marks, round(entry.figures[AUDITED, metric].value, 1), attacked

    best = sorted(curves, key=merit, reverse=True)[:MOST_LINES]
    series = [Series(entry.label + "*" * (MASKED in entry.marks), list(curves[entry].items())) for entry in best]
    title = f"{metric} against eps" + f", best {len(best)}" * (len(best) < len(curves))
    title += f" (* {MASKED})" * any(MASKED in entry.marks for entry in best)
    return _against_eps(title, series, best[0].runs[0], metric)


def _curve(run: Run, metric: str) -> dict[float, float]:
    return {point["eps"]: point[metric] for point in run.audit.get("curve", []) if point[metric] is not None}


def _mean(curves: Sequence[Mapping[float, float]]) -> dict[float, float]:
    shared = [eps for eps in curves[0] if all(eps in curve for curve in curves)]
    return {eps: float(np.mean([curve[eps] for curve in curves])) for eps in shared}


def _against_eps(title: str, series: Sequence[Series], run: Run, metric: str) -> Chart:
    """Each doubling of eps is one step along the axis, and 0 stands a step before the smallest."""
    radius = run.audit["eps"]
    radii = sorted({0, radius, *(eps for each in series for eps, _ in [*each.spots, *each.band])})
    steps = {eps: math.log2(eps) for eps in radii if eps > 0} or {1: 0.0}
    steps[0] = min(steps.values()) - 1
    placed = [
        replace(each, spots=[(steps[eps], y) for eps, y in each.spots], band=[(steps[eps], y) for eps, y in each.band])
        for each in series
    ]
    y_ticks = round_ticks([0, 1, *(y for each in series for _, y in [*each.spots, *each.band])])
    x_title = "eps, in 255ths" + f" (on {audit_sample(run.result)})" * bool(audit_sample(run.result))
    x_ticks = {step: f"{eps:g}" for eps, step in sorted(steps.items())}
    rule = (steps[radius], f"audited at {radius:g}/255")
    return Chart(title, x_title, metric, placed, (), x_ticks, y_ticks, (480, 360), rule)
