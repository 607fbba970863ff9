"""Loads results, and gives each run a label, a file name and its scores."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.auditing.ensemble import AUDITED
from bench.cells import CLEAN, CORRUPTED
from bench.corruptions import NAMES, SEVERITIES
from bench.errors import BenchError
from bench.evaluation.estimates import read_replicates
from bench.evaluation.schema import find_fault
from bench.progress import Reporter, printable
from bench.reports.discovery import list_directories, list_result_files, require_finished_jobs
from bench.reports.figures import attack_labels, audit_labels, bound_images_with_objects, counted
from bench.results import FILE_NAME, Result
from bench.scoring import METRICS

Source = str | Path | Result
Sources = Source | Iterable[Source]

SUMMARY_KEYS = ("clean", "adv", AUDITED, "mPC", "rPC")
BY_CORRUPTION = {name.replace("_", " "): [f"{name}-{severity}" for severity in SEVERITIES] for name in NAMES}
BY_SEVERITY = {f"severity {severity}": [f"{name}-{severity}" for name in NAMES] for severity in SEVERITIES}


class Estimate(NamedTuple):
    value: float
    replicates: NDArray[np.float64]
    interval: Sequence[float] | None = None


class AuditTerms(NamedTuple):
    """What must be equal for the audits of comparable runs to compare. Samples are seeded, so their size is enough."""

    version: int
    eps: float
    images: int

    def __str__(self) -> str:
        return f"version {self.version}, {self.eps:g}/255, {counted(self.images, 'image')}"


class Run:
    def __init__(self, result: Result, label: str | None = None) -> None:
        self.result = result
        self.label = label or printable(result.name)
        # The hash keeps names apart that share their letters, and clear of those that Windows reserves.
        words = "-".join(re.findall("[a-z0-9]+", self.label.lower()))[:40].strip("-") or "run"
        self.slug = f"{words}-{hashlib.sha256(self.label.encode()).hexdigest()[:8]}"
        self.cells = result.scored
        self.boxes: dict[str, int] = {name: result.dataset["boxes"][name] for name in result.dataset["classes"]}
        attacks = attack_labels(result)
        self.means = {"clean": [CLEAN], "adv": list(attacks), "mPC": list(CORRUPTED)}
        self.audit: dict[str, Any] = result.audit or {}
        self.audit_terms = AuditTerms(*(self.audit[key] for key in AuditTerms._fields)) if self.audit else None
        self.headings = {"clean": "clean", **attacks, "adv": "adv", **audit_labels(result), "mPC": "mPC", "rPC": "rPC"}
        """The leaderboard's columns: a key of `cells` or `summary`, and its label."""
        self.conditions = {
            label: self.means.get(key, [key]) for key, label in self.headings.items() if key not in ("rPC", AUDITED)
        }
        """The labels of those that are means of cells, each with its cells."""

    def has(self, cells: Sequence[str]) -> bool:
        return bool(cells) and all(cell in self.cells for cell in cells)

    def score(self, cells: Sequence[str], metric: str) -> float:
        """The mean of the cells. NaN unless every one of them has a score."""
        return _mean_score(self.cells, cells, metric)

    def mean_estimate(self, cells: Sequence[str], metric: str) -> Estimate | None:
        return _mean_estimate(self.cells, cells, metric)

    def audit_estimate(self, attacks: Sequence[str], metric: str) -> Estimate | None:
        """The mean of some of the audit's attacks, on the audit's images."""
        return _mean_estimate(self.audit.get("attacks", {}), attacks, metric)

    def images_behind(self, key: str) -> int:
        """How many images with objects one of the `headings` is scored on, at most."""
        return bound_images_with_objects(self.result, audited=key == AUDITED)

    def estimate(self, key: str, metric: str) -> Estimate | None:
        """One of the `headings`, with the interval that the result gives it."""
        figure = self.result.summary[key] if key in SUMMARY_KEYS else self.cells.get(key)
        if not figure or figure[metric] is None:
            return None
        return Estimate(figure[metric], read_replicates(figure, metric), figure.get("interval", {}).get(metric))

    def class_scores(self, groups: Mapping[str, Sequence[str]], metric: str) -> pd.DataFrame:
        """Classes x groups: the mean of each group of cells that is all there."""
        means = {
            label: np.mean([self._per_class[cell][:, METRICS.index(metric)] for cell in cells], axis=0)
            for label, cells in groups.items()
            if self.has(cells)
        }
        return pd.DataFrame(means, index=pd.Index(list(self.boxes), name="class", dtype=object), dtype=float)

    def packed_class_replicates(self, mean: str, name: str) -> str:
        return str((self.result.summary[mean] or {}).get("packed_class_replicates", {}).get(name, ""))

    @cached_property
    def _per_class(self) -> dict[str, NDArray[np.float64]]:
        nothing = dict.fromkeys(METRICS)
        return {
            cell: np.array(
                [(figure["per_class"].get(name) or nothing)[metric] for name in self.boxes for metric in METRICS], float
            ).reshape(-1, len(METRICS))
            for cell, figure in self.cells.items()
        }


def _mean_score(figures: Mapping[str, Any], names: Sequence[str], metric: str) -> float:
    values: list[Any] = [figures[name][metric] if name in figures else None for name in names]
    return np.nan if not values or None in values else float(sum(values) / len(values))


def _mean_estimate(figures: Mapping[str, Any], names: Sequence[str], metric: str) -> Estimate | None:
    if np.isnan(value := _mean_score(figures, names, metric)):
        return None
    each = [read_replicates(figures[name], metric) for name in names]
    shared = min(map(len, each))
    return Estimate(value, np.mean([replicates[:shared] for replicates in each], axis=0))


def load_runs(sources: Sources) -> list[Run]:
    """Each run once, in the order given. Runs that share a name are numbered."""
    runs: dict[str, Run] = {}
    for result in _load_results([sources] if isinstance(sources, Source) else sources):
        name = label = " ".join(printable(result.name).split()) or "unnamed"
        copies = 1
        while label in runs:
            copies += 1
            label = f"{name} ({copies})"
        runs[label] = Run(result, label)
    return list(runs.values())


def _load_results(sources: Iterable[Source]) -> list[Result]:
    results: dict[Path, Result] = {}
    searched: list[Path] = []
    without_results: list[Path] = []
    for source in sources:
        if isinstance(source, Result):
            if fault := find_fault(source.to_dict()):
                raise BenchError(f"The result '{source.name}' is invalid ({fault}).")
            results.setdefault((source.folder / FILE_NAME).resolve(), source)
            continue
        path = Path(source).expanduser()
        directories = list_directories(path)
        files = list_result_files(path, directories)
        results |= {file.resolve(): Result.load(file) for file in files}
        searched += directories
        without_results += [] if files else [path]
        for directory in directories:
            if directory.parent == path != directory and not any(directory.iterdir()):
                Reporter(quiet=False).note(f"Skipped the empty directory {directory}.")
    require_finished_jobs(searched, results)
    if without_results:
        raise BenchError(f"{without_results[0]} holds no {FILE_NAME}, and no folder with one.")
    if not results:
        raise BenchError("Name at least one run.")
    return list(results.values())
