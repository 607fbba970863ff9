"""Every score of some runs as one tidy DataFrame."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from bench.auditing.ensemble import AUDITED
from bench.cells import CORRUPTED
from bench.corruptions import FAMILIES
from bench.reports.budgets import marks_within
from bench.reports.figures import audit_sample, data_title
from bench.reports.ranking import comparable_groups
from bench.reports.runs import Run, Sources, load_runs
from bench.scoring import METRICS

_Named = tuple[str, str, Mapping[str, Any] | None]  # a cell, its kind and its figure
_FAMILY = {name: family for family, names in FAMILIES.items() for name in names}
_COLUMNS = ["run", "group", "data", "marks", "cell", "kind", "corruption", "severity"]
_COLUMNS += ["class", "boxes", "metric", "value", "low", "high", "audit"]


def to_dataframe(runs: Sources, *, per_class: bool = False) -> pd.DataFrame:
    """A row for each run, cell or summary figure, and metric. With `per_class`, for each class of each cell instead.

    `runs` is as for `report`. Only rows with the same `group` and the same `audit` are comparable.
    """
    return tidy(load_runs(runs), per_class)


def tidy(runs: Iterable[Run], per_class: bool) -> pd.DataFrame:
    rows: list[tuple[Any, ...]] = []
    for number, group in enumerate(comparable_groups(runs), 1):
        for run, marks in marks_within(group).items():
            data, marked = data_title(run.result), "; ".join(marks)
            own = _rows(_figures(run, per_class), run.boxes, per_class)
            rows += ((run.label, number, data, marked, *row, "") for row in own)
            if run.audit:
                sample = audit_sample(run.result)
                data += f"; audited on {sample}" * bool(sample)
                audited = _rows(_audit_figures(run, per_class), {} if sample else run.boxes, per_class)
                rows += ((run.label, number, data, marked, *row, str(run.audit_terms)) for row in audited)
    frame = pd.DataFrame(rows, columns=_COLUMNS)
    frame = frame.astype({"severity": "Int64", "boxes": "Int64", "value": float, "low": float, "high": float})
    return frame if per_class else frame.drop(columns="class")


def _figures(run: Run, per_class: bool) -> Iterator[_Named]:
    for cell, figure in run.cells.items():
        yield cell, _FAMILY[CORRUPTED[cell][0]] if cell in CORRUPTED else cell.partition("-")[0], figure
    if not per_class:
        yield from ((key, "summary", run.result.summary[key]) for key in ("adv", "mPC", "rPC"))


def _audit_figures(run: Run, per_class: bool) -> Iterator[_Named]:
    yield from ((f"audit/{name}", "audit", figure) for name, figure in run.audit["attacks"].items())
    if not per_class:
        yield from ((f"curve/{point['eps']:g}", "curve", point) for point in run.audit["curve"])
        yield AUDITED, "summary", run.result.summary[AUDITED]


def _rows(figures: Iterable[_Named], class_boxes: Mapping[str, int], per_class: bool) -> Iterator[tuple[Any, ...]]:
    all_boxes = sum(class_boxes.values()) if class_boxes else None
    for cell, kind, figure in figures:
        if figure is None:
            continue
        corruption, severity = CORRUPTED.get(cell, ("", None))
        parts: Mapping[Any, Any] = figure.get("per_class", {}) if per_class else {None: figure}
        for name, scores in parts.items():
            boxes = class_boxes.get(name) if per_class else all_boxes
            for metric in METRICS:
                low, high = (scores or {}).get("interval", {}).get(metric) or (None, None)
                yield (
                    cell,
                    kind,
                    corruption or None,
                    severity,
                    name,
                    boxes,
                    metric,
                    scores and scores[metric],
                    low,
                    high,
                )
