"""Checks that each derived figure of a result.json follows from the figures that it is computed from."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bench.cells import CLEAN, CORRUPTED, all_cells, attacked
from bench.evaluation.estimates import read_replicates
from bench.scoring import METRICS
from bench.scoring.intervals import compute_bounds
from bench.scoring.replicates import PACKING_ERROR, PercentileMethod, unpack

_Section = Mapping[str, Any]

_TOLERANCE = 1e-6
# A bound is a percentile less up to twice the replicates' mean, so it has up to three packing errors.
_PACKED_TOLERANCE = 3 * PACKING_ERROR + _TOLERANCE
_STORED_METHODS: tuple[PercentileMethod, ...] = ("weibull", "linear")  # format 1 has intervals of both


def find_inconsistencies(stored: _Section) -> Iterator[str]:
    """A phrase for each figure that contradicts its source. `stored` must satisfy the schema."""
    steps, dataset = stored["protocol"].get("attack", {"steps": []})["steps"], stored["dataset"]
    cells = {name: cell for name in all_cells(steps) if (cell := stored["cells"].get(name))}
    for name, cell in cells.items():
        yield from _check_scored_classes(f"cells.{name}", cell, dataset["boxes"])
        yield from _check_class_mean(f"cells.{name}", cell)
        yield from _check_intervals(f"cells.{name}", cell, dataset["images"])
    summary = stored["summary"]
    for name, members in {"clean": [CLEAN], "adv": list(attacked(steps)), "mPC": list(CORRUPTED)}.items():
        if members and cells.keys() >= set(members):
            yield from _check_cell_mean(f"summary.{name}", summary[name], [cells[member] for member in members])
        if summary[name]:
            yield from _check_class_replicates(f"summary.{name}", summary[name])
            yield from _check_intervals(f"summary.{name}", summary[name], dataset["images"])
    yield from _check_rpc(summary)
    if summary["rPC"]:
        yield from _check_intervals("summary.rPC", summary["rPC"], dataset["images"], math.inf)
    if audit := stored.get("audit"):
        yield from _check_attacks(audit, cells if audit["images"] == dataset["images"] else {})
        yield from _check_audited_score(summary["audited"], audit)
        yield from _check_curve(audit, summary["audited"])


def _check_scored_classes(key: str, cell: _Section, box_counts: Mapping[str, int]) -> Iterator[str]:
    for name, scores in cell["per_class"].items():
        if any((_get_score(scores, metric) is None) != (box_counts[name] == 0) for metric in METRICS):
            yield f"{key}.per_class.{name} must be null exactly if dataset.boxes.{name} is 0"


def _check_class_mean(key: str, figure: _Section) -> Iterator[str]:
    for metric in METRICS:
        scores = [score for each in figure["per_class"].values() if (score := _get_score(each, metric)) is not None]
        yield from _compare_score(key, figure, metric, _compute_mean(scores), f"the mean of {key}.per_class")


def _check_cell_mean(key: str, figure: _Section | None, cells: Sequence[_Section]) -> Iterator[str]:
    for metric in METRICS:
        expected = _compute_mean([cell[metric] for cell in cells])
        yield from _compare_score(key, figure, metric, expected, "the mean of its cells")
        actual, sources = _read_optional_replicates(figure, metric), [read_replicates(cell, metric) for cell in cells]
        if len(actual) and all(map(len, sources)) and not _is_mean_of(actual, sources):
            yield f"{key}.replicates.{metric} is not the mean of its cells' replicates"


def _check_class_replicates(key: str, figure: _Section) -> Iterator[str]:
    by_class = [unpack(text) for text in figure.get("packed_class_replicates", {}).values()]
    for index, metric in enumerate(METRICS):
        actual = read_replicates(figure, metric)
        if by_class and len(actual) and not _is_mean_of(actual, [each[:, index] for each in by_class]):
            yield f"{key}.replicates.{metric} is not the mean of {key}.packed_class_replicates"


def _check_rpc(summary: _Section) -> Iterator[str]:
    for metric in METRICS:
        clean, corrupted = (_get_score(summary[name], metric) for name in ("clean", "mPC"))
        expected = 100 * corrupted / clean if clean and corrupted is not None else None
        yield from _compare_score("summary.rPC", summary["rPC"], metric, expected, "100 x mPC / clean")
        actual, numerators, denominators = (
            _read_optional_replicates(summary[name], metric) for name in ("rPC", "mPC", "clean")
        )
        if len(actual) and len(numerators) == len(denominators) > 0:
            ratios = 100 * numerators / np.where(denominators > 0, denominators, np.nan)
            if not _are_close(actual, ratios, _TOLERANCE):
                yield f"summary.rPC.replicates.{metric} is not 100 x mPC / clean on each resample"


def _check_intervals(key: str, figure: _Section, image_count: int, highest: float = 100) -> Iterator[str]:
    for metric in METRICS:
        bounds, score = figure.get("interval", {}).get(metric), figure[metric]
        if bounds is None:
            continue
        if score is None or not bounds[0] - _TOLERANCE <= score <= bounds[1] + _TOLERANCE:
            yield f"{key}.interval.{metric} does not contain {key}.{metric}"
        elif not (image_count == 1 and bounds[0] == 0 and bounds[1] >= 100):  # format 1 may give one image this range
            replicates = read_replicates(figure, metric)
            finite = replicates[np.isfinite(replicates)]
            expected = (compute_bounds(score, finite, highest, method) for method in _STORED_METHODS)
            if len(finite) and not any(_are_close(bounds, each, _PACKED_TOLERANCE) for each in expected):
                yield f"{key}.interval.{metric} does not follow from its replicates"


def _check_attacks(audit: _Section, cells_on_same_images: Mapping[str, _Section]) -> Iterator[str]:
    for name, attack in audit["attacks"].items():
        key = f"audit.attacks.{name}"
        if "per_class" in attack:
            yield from _check_class_mean(key, attack)
        if cell := cells_on_same_images.get(name):
            for metric in METRICS:
                yield from _compare_score(key, attack, metric, cell[metric], f"cells.{name}.{metric}")
        yield from _check_intervals(key, attack, audit["images"])


def _check_audited_score(audited: _Section, audit: _Section) -> Iterator[str]:
    key, attacks = "summary.audited", audit["attacks"]
    for metric in METRICS:
        scores, lowest = [attack[metric] for attack in attacks.values()], audit["lowest"][metric]
        minimum = None if None in scores else min(scores)
        yield from _compare_score(key, audited, metric, minimum, "the minimum of audit.attacks")
        yield from _compare_score(key, audited, metric, attacks[lowest][metric], f"audit.attacks.{lowest}.{metric}")
        # Only an upper bound: the minimum also covers the attacks of smaller radii, whose replicates are not stored.
        actual = read_replicates(audited, metric)
        for name, attack in attacks.items():
            limit = read_replicates(attack, metric)
            if len(actual) and len(limit) and (len(actual) != len(limit) or (actual > limit + _PACKED_TOLERANCE).any()):
                yield f"{key}.replicates.{metric} is not bounded by the replicates of audit.attacks.{name}"
    yield from _check_intervals(key, audited, audit["images"])


def _check_curve(audit: _Section, audited: _Section) -> Iterator[str]:
    sources = {0: ("audit.attacks.clean", audit["attacks"][CLEAN]), audit["eps"]: ("summary.audited", audited)}
    for index, point in enumerate(audit["curve"]):
        if point["eps"] in sources:
            name, source = sources[point["eps"]]
            for metric in METRICS:
                yield from _compare_score(f"audit.curve.{index}", point, metric, source[metric], f"{name}.{metric}")
        yield from _check_intervals(f"audit.curve.{index}", point, audit["images"])
    points = sorted(audit["curve"], key=lambda point: point["eps"])
    for metric in METRICS:
        scores = [point[metric] for point in points if point[metric] is not None]
        if any(wider > narrower + _TOLERANCE for narrower, wider in pairwise(scores)):
            yield f"{metric} in audit.curve increases with eps"


def _compare_score(
    key: str, figure: _Section | None, metric: str, expected: float | None, source: str
) -> Iterator[str]:
    actual = _get_score(figure, metric)
    if actual != expected and (actual is None or expected is None or abs(actual - expected) > _TOLERANCE):
        actual_text, expected_text = ("null" if value is None else f"{value:.9g}" for value in (actual, expected))
        yield f"{key}.{metric} is {actual_text}, but {source} is {expected_text}"


def _get_score(figure: _Section | None, metric: str) -> float | None:
    return figure[metric] if figure else None


def _read_optional_replicates(figure: _Section | None, metric: str) -> NDArray[np.float64]:
    return read_replicates(figure or {}, metric)


def _compute_mean(scores: Sequence[Any]) -> float | None:
    return None if not scores or None in scores else fmean(scores)


def _is_mean_of(actual: NDArray[np.float64], sources: Sequence[NDArray[np.float64]]) -> bool:
    """Whether each replicate is the mean of the packed `sources` that have a score on that resample."""
    if any(len(row) != len(actual) for row in sources):
        return False
    with np.errstate(invalid="ignore"):
        return _are_close(actual, np.nansum(sources, axis=0) / np.isfinite(sources).sum(axis=0), _PACKED_TOLERANCE)


def _are_close(actual: ArrayLike, expected: ArrayLike, tolerance: float) -> bool:
    return np.shape(actual) == np.shape(expected) and np.allclose(actual, expected, 0, tolerance, equal_nan=True)
