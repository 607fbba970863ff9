"""The tables of one run's audit. Every figure in them is on the audit's images."""

import numpy as np
import pandas as pd

from bench.reports.figures import audit_sample
from bench.reports.runs import Run
from bench.reports.tables import Table, scores_of
from bench.scoring import METRICS


def checks_table(run: Run) -> Table:
    checks = list(run.audit["checks"].values())
    frame = pd.DataFrame(
        [(check["verdict"], check["finding"]) for check in checks],
        index=pd.Index([check["claim"] for check in checks], name="check", dtype=object),
        columns=["verdict", "finding"],
    )
    return Table("Checks for masked gradients", _where(run), frame, asides=1)


def attacks_table(run: Run) -> Table:
    attacks = list(run.audit["attacks"].values())
    frame = pd.DataFrame(
        [[*scores_of(attack), *(attack.get(key, "") for key in ("gradients", "picked"))] for attack in attacks],
        index=pd.Index([attack["label"] for attack in attacks], name="attack", dtype=object),
        columns=[*METRICS, "gradients", "worst on"],
    )
    note = (
        f"{_where(run)} The last columns are the most gradients that a member of the ensemble may take on an image, "
        "and the number of images on which an attack was the most damaging."
    )
    return Table("The attacks", note, frame)


def curve_table(run: Run) -> Table:
    curve = run.audit["curve"]
    index = pd.Index([f"{point['eps']:g}/255" for point in curve], name="eps")
    return Table("Scores against eps", _where(run), pd.DataFrame(map(scores_of, curve), index, METRICS))


def class_scores(run: Run) -> pd.DataFrame:
    """Classes x metrics, each from the attack that gave the audited score."""
    columns = {metric: run.audit["attacks"][run.audit["lowest"][metric]]["per_class"] for metric in METRICS}
    rows = [[column[name][metric] for metric, column in columns.items()] for name in run.boxes]
    return pd.DataFrame(np.array(rows, float), pd.Index(list(run.boxes), name="class", dtype=object), METRICS)


def _where(run: Run) -> str:
    sample = audit_sample(run.result)
    return f"All are on the audit's sample, {sample}." if sample else "All are on every image of the run."
