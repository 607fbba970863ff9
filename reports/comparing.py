"""Two runs compared. The page works out any pair from one file per run; exports are against one baseline."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bench.auditing.ensemble import AUDITED
from bench.reports.budgets import marks_within
from bench.reports.charts import Chart, Series, round_ticks
from bench.reports.figures import (
    MASKED,
    TRAINED_ON_CORRUPTIONS,
    audit_caveats,
    audit_sample,
    data_caveats,
    data_title,
)
from bench.reports.leaderboard import TRAINING_SIGNS, Board
from bench.reports.pages import render
from bench.reports.ranking import count_paired_images, gain_over
from bench.reports.runs import BY_CORRUPTION, BY_SEVERITY, SUMMARY_KEYS, Estimate, Run
from bench.reports.tables import Score, Table
from bench.scoring import METRICS
from bench.scoring.replicates import FEWEST_TO_JUDGE, unpack

# A row's name, the two estimates, and the number of images with objects or boxes behind them.
_Row = tuple[str, Estimate | None, Estimate | None, int]
_SIGNS = {TRAINED_ON_CORRUPTIONS: "*", MASKED: "\N{DAGGER}", **TRAINING_SIGNS}


def render_compare_page(boards: Sequence[Board], metric: str, baseline: Run | None, credit: str) -> str:
    site = {
        "metrics": METRICS,
        "fewestToJudge": FEWEST_TO_JUDGE,
        "corruptions": list(BY_CORRUPTION.items()),
        "severities": list(BY_SEVERITY.items()),
        "baseline": baseline and baseline.slug,
    }
    return render("compare", boards=boards, metric=metric, site=site, credit=credit)


def run_script(run: Run, board: Board) -> str:
    """What the page needs of one run. It is a script because a page opened from disk may not fetch JSON."""

    def values(figure: dict[str, Any]) -> list[float | None]:
        return [figure[metric] for metric in METRICS]

    def packed(figures: dict[str, Any]) -> dict[str, Any]:
        return {
            name: {"values": values(each), "packed": each.get("packed_replicates", "")}
            for name, each in figures.items()
        }

    classes = {}
    for mean, cells in run.means.items():
        if run.has(cells):
            scores = np.column_stack([run.class_scores({mean: cells}, metric) for metric in METRICS])
            classes[mean] = [
                {
                    "values": [None if np.isnan(value) else value for value in row],
                    "packed": run.packed_class_replicates(mean, name),
                }
                for name, row in zip(run.boxes, scores.tolist(), strict=True)
            ]
    content = {
        "slug": run.slug,
        "label": run.label,
        "group": board.number,
        "differences": board.differences,
        "data": board.title,
        "images": run.images_behind("clean"),
        "caveats": board.caveats,
        "marks": list(board.marks[run].values()),
        "boxes": list(run.boxes.items()),
        "headings": list(run.headings.items()),
        "cells": packed(run.cells),
        "summary": {
            key: {"values": values(figure), "replicates": figure.get("replicates", {})}
            for key in SUMMARY_KEYS
            if (figure := run.result.summary[key])
        },
        "classes": classes,
    }
    if run.audit:
        content["audit"] = {
            "terms": str(run.audit_terms),
            "images": run.images_behind(AUDITED),
            "sample": audit_sample(run.result),
            "caveats": audit_caveats(run.result),
            "labels": [(name, each["label"]) for name, each in run.audit["attacks"].items()],
            "attacks": packed(run.audit["attacks"]),
        }
    return f"receiveRun({json.dumps(content, separators=(',', ':'))});\n".replace("<", "\\u003c")


def gain_files(base: Run, run: Run, metric: str) -> dict[str, str]:
    """Tables and charts of `run` less `base`, which must be comparable."""
    marks = marks_within([base, run])
    notes = [f"{each.label}: {text}" for each in (base, run) for text in marks[each].values()]
    notes += data_caveats(run.result)
    if base.audit_terms == run.audit_terms:
        notes += audit_caveats(run.result)
    elif base.audit and run.audit:
        notes.append(f"Their audits do not compare ({run.audit_terms} against {base.audit_terms}).")
    context = " ".join([f"{data_title(run.result)}.", *notes])
    flags = [flag for flag in _SIGNS if any(flag in marks[each] for each in (run, base))]
    stars = ["".join(_SIGNS[flag] for flag in flags if flag in marks[each]) for each in (run, base)]
    title = f"{run.label}{stars[0]} less {base.label}{stars[1]}"
    files: dict[str, str] = {}
    for name, rows in _sections(base, run, metric):
        known = [(label, one, two, size) for label, one, two, size in rows if one and two]
        if known:
            gains = [gain_over(one, two, size) for _, one, two, size in known]
            frame = pd.DataFrame(
                [(one.value, two.value, gain) for (_, one, two, _), gain in zip(known, gains, strict=True)],
                index=pd.Index([row[0] for row in known], name=name.partition("-")[0], dtype=object),
                columns=["baseline", "run", "gain"],
            )
            note = f"{metric} by {name.replace('-', ', ')}. Ranges are paired 95% intervals."
            files |= Table(title, note, frame).exports(f"gain-by-{name}", context)
            x_title = " ".join(["gain in", *name.split("-")[1:], metric])
            x_title += "".join(f" ({_SIGNS[flag]} {flag})" for flag in flags)
            x_title += f", on {sample}" if name == "audit" and (sample := audit_sample(run.result)) else ""
            files[f"gain-by-{name}.svg"] = _gain_chart(title, x_title, list(frame.index), gains).svg()
    return files


def _sections(base: Run, run: Run, metric: str) -> Iterator[tuple[str, list[_Row]]]:
    images = count_paired_images([base, run], "clean")
    audited_alike = bool(run.audit) and base.audit_terms == run.audit_terms
    yield (
        "condition",
        [
            (label, base.estimate(key, metric), run.estimate(key, metric), count_paired_images([base, run], key))
            for key, label in run.headings.items()
            if key != AUDITED or audited_alike
        ],
    )
    if audited_alike:
        yield (
            "audit",
            [
                (
                    each["label"],
                    base.audit_estimate([name], metric),
                    run.audit_estimate([name], metric),
                    count_paired_images([base, run], AUDITED),
                )
                for name, each in run.audit["attacks"].items()
                if base.audit["attacks"].get(name, {}).get("label") == each["label"]
            ],
        )
    for name, groups in {"corruption": BY_CORRUPTION, "severity": BY_SEVERITY}.items():
        yield (
            name,
            [
                (label, base.mean_estimate(cells, metric), run.mean_estimate(cells, metric), images)
                for label, cells in groups.items()
            ],
        )
    for mean, cells in run.means.items():
        if base.has(cells) and run.has(cells):
            sizes = [min(images, boxes) for boxes in run.boxes.values()]
            yield (
                f"class-{mean}",
                list(zip(run.boxes, _by_class(base, mean, metric), _by_class(run, mean, metric), sizes, strict=True)),
            )


def _by_class(run: Run, mean: str, metric: str) -> Iterator[Estimate | None]:
    for name, value in zip(run.boxes, run.class_scores({mean: run.means[mean]}, metric)[mean], strict=True):
        replicates = unpack(run.packed_class_replicates(mean, name))[:, METRICS.index(metric)]
        yield None if np.isnan(value) else Estimate(value, replicates)


def _gain_chart(title: str, x_title: str, labels: Sequence[str], gains: Sequence[Score]) -> Chart:
    heights = [float(len(labels) - index) for index in range(len(labels))]
    rows = list(zip(gains, heights, strict=True))
    whiskers = [((gain.interval[0], y), (gain.interval[1], y)) for gain, y in rows if gain.interval]
    y_ticks = {0.5: " ", **dict(zip(heights, labels, strict=True)), len(labels) + 0.5: " "}
    x_ticks = round_ticks([0, *(gain.value for gain in gains), *(x for ends in whiskers for x, _ in ends)])
    dots = Series(None, [(gain.value, y) for gain, y in rows], line=False)
    return Chart(title, x_title, "", [dots], whiskers, x_ticks, y_ticks, (560, 100 + 18 * len(labels)), (0, ""))
