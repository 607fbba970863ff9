"""The tables of one run."""

import numpy as np
import pandas as pd

from bench.auditing.ensemble import AUDITED
from bench.cells import CLEAN, CORRUPTED
from bench.corruptions import SEVERITIES
from bench.reports import audit_tables
from bench.reports.figures import audit_sample, headline
from bench.reports.findings import halving_severity
from bench.reports.runs import BY_CORRUPTION, Run
from bench.reports.tables import Table, scores_of
from bench.scoring import METRICS
from bench.scoring.replicates import FEWEST_TO_JUDGE

_FEW_BOXES = f"With under {FEWEST_TO_JUDGE} true boxes, a row is mostly noise."
_OUTCOMES = ("found", "badly_placed", "wrong_class", "missed", "false_alarm")


def run_tables(run: Run, metric: str) -> dict[str, Table]:
    """By file name: those that the run has figures for."""
    if not any(run.boxes.values()):
        return {}
    tables = {
        "summary": _summary(run),
        "corruptions": _corruptions(run, metric),
        "classes": _classes(run, metric),
        "classes-by-corruption": _classes_by_corruption(run, metric),
        "sizes": _sizes(run, metric),
        "errors": _errors(run),
    }
    if run.audit:
        tables |= {
            "audit-checks": audit_tables.checks_table(run),
            "audit-curve": audit_tables.curve_table(run),
            "audit-attacks": audit_tables.attacks_table(run),
            "audit-classes": _audited_classes(run, metric),
        }
    return {name: table for name, table in tables.items() if table is not None and not table.frame.empty}


def _summary(run: Run) -> Table:
    rows = {label: scores_of(figure) for label, figure in headline(run.result).items()}
    frame = pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="condition"), columns=METRICS)
    return Table("Summary", "Ranges are 95% bootstrap intervals over images.", frame)


def _corruptions(run: Run, metric: str) -> Table | None:
    if not run.cells.keys() & CORRUPTED.keys():
        return None
    rows = [
        [*(run.score([cell], metric) for cell in cells), run.score(cells, metric)] for cells in BY_CORRUPTION.values()
    ]
    frame = pd.DataFrame(
        rows, index=pd.Index(BY_CORRUPTION, name="corruption"), columns=[*map(str, SEVERITIES), "mean"]
    )
    clean = run.score([CLEAN], metric)
    if not clean > 0:
        return Table(f"{metric} by corruption and severity", "Severity runs from 1 to 5.", frame)
    lost = 1 - frame / clean
    frame["halves at"] = [halving_severity(row[:-1], clean) for row in rows]
    note = f"The last column is the first severity at or below half of clean ({clean:.1f})."
    return Table(f"{metric} by corruption and severity", note, frame, lost)


def _classes(run: Run, metric: str) -> Table | None:
    scores = run.class_scores(run.conditions, metric)
    note = f"{_FEW_BOXES} A class with none has no score, and is left out of the means."
    return _beside_boxes(f"{metric} by class", note, scores, run.boxes)


def _audited_classes(run: Run, metric: str) -> Table | None:
    audited, note = audit_tables.class_scores(run), "From the attack that gave the audited score."
    if sample := audit_sample(run.result):
        # The cells' classes are on other images, so none stands beside these.
        note += f" On the audit's sample, {sample}; a class with no true box there has no score."
        return Table("Audited scores by class", note, audited)
    scores = run.class_scores({key: run.means[key] for key in ("clean", "adv")}, metric)
    scores[AUDITED] = audited[metric]
    return _beside_boxes(f"Audited {metric} by class", f"{note} {_FEW_BOXES}", scores, run.boxes)


def _classes_by_corruption(run: Run, metric: str) -> Table | None:
    if not any(map(run.has, BY_CORRUPTION.values())):
        return None
    scores = run.class_scores({"clean": [CLEAN]} | BY_CORRUPTION, metric)
    note = f"Each is the mean of the five severities. {_FEW_BOXES}"
    return _beside_boxes(f"{metric} by class and corruption", note, scores, run.boxes)


def _sizes(run: Run, metric: str) -> Table | None:
    boxes = run.result.dataset.get("boxes_by_size", {})
    means = {
        label: np.array([[run.cells[cell]["by_size"][size][metric] for size in boxes] for cell in cells], float).mean(0)
        for label, cells in _conditions_with(run, "by_size").items()
    }
    # Results that lack images_with_objects also predate the use of COCO's `area`.
    uses_annotated_area = "images_with_objects" in run.result.dataset
    area = "COCO's annotated area, or else the box's" if uses_annotated_area else "the area of the box"
    note = f"By {area}: small is up to 32 x 32 pixels, large from 96 x 96. {_FEW_BOXES}"
    scores = pd.DataFrame(means, index=pd.Index(boxes, name="size"))
    return _beside_boxes(f"{metric} by object size", note, scores, boxes)


def _errors(run: Run) -> Table | None:
    conditions = _conditions_with(run, "errors")
    conditions.pop("adv", None)
    if "clean" not in conditions:
        return None
    rows = {
        label.replace("mPC", "corruptions"): np.mean(
            [[run.cells[cell]["errors"][outcome] for outcome in _OUTCOMES] for cell in cells], axis=0
        )
        for label, cells in conditions.items()
    }
    columns = [outcome.replace("_", " ") for outcome in _OUTCOMES]
    frame = pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="images"), columns=columns)
    note = (
        f"Per 100 true boxes, at IoU 0.5, counting detections that score {run.cells[CLEAN]['errors']['threshold']:.3g} "
        "or more: the threshold with the best F1 on these clean images. Each true box is in one of the first four "
        "columns. A row of corruptions is the mean of its cells."
    )
    return Table("Error types", note, 100 * frame / sum(run.boxes.values()))


def _conditions_with(run: Run, key: str) -> dict[str, list[str]]:
    """The main conditions whose cells all hold `key`; and in place of a missing mPC, the whole corruptions."""
    conditions = run.conditions | ({} if run.has(run.means["mPC"]) else BY_CORRUPTION)
    return {
        label: cells
        for label, cells in conditions.items()
        if run.has(cells) and all(key in run.cells[cell] for cell in cells)
    }


def _beside_boxes(title: str, note: str, scores: pd.DataFrame, boxes: dict[str, int]) -> Table | None:
    if scores.empty:
        return None
    counts, lost = np.array(list(boxes.values())), None
    if "clean" in scores:
        lost = 1 - scores.div(scores["clean"].where((scores["clean"] > 0) & (counts >= FEWEST_TO_JUDGE)), axis=0)
    scores.insert(0, "boxes", counts)
    return Table(title, note, scores, lost)
