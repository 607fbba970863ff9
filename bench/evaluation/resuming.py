"""Decides whether the detections in an output directory belong to the run that is starting."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.cells import CLEAN, CORRUPTED
from bench.data.dataset import Boxes, Dataset
from bench.detectors.contract import Detector
from bench.detectors.fingerprint import compute_identity
from bench.errors import BenchError
from bench.evaluation.folder import require_same_run
from bench.evaluation.journal import Journal
from bench.evaluation.protocol_changes import DESCRIPTIONS
from bench.evaluation.sweep import Sweep, evaluate
from bench.evaluation.view import decoded

_FINAL_STATE_KEY = "final_state_sha256"
_PROBE_COUNT = 4  # of images, and of corrupted conditions
# Wide enough for another device's rounding, which can also flip a few decisions of NMS.
_SCORE_TOLERANCE, _PIXEL_TOLERANCE, _MAX_UNMATCHED_FRACTION = 0.005, 0.5, 0.05
_FINGERPRINT_ADVICE = "Choose another --out or --name. To make runs resumable, define Detector.compute_fingerprint."


def validate_records(directory: Path, journal: Journal, current: Mapping[str, Any], if_resized: str) -> None:
    """Raise unless the records of the run in `journal` allow it to continue under the records `current`."""
    saved, conditions = journal.note("run"), journal.image_counts()
    if current["checkpoint"]["sha256"] is None:
        raise BenchError(
            f"{directory} holds a run already, and this detector has weights outside torch, so it may be another "
            f"model's. {_FINGERPRINT_ADVICE}"
        )
    if saved["checkpoint"].get("sha256") == current["checkpoint"]["sha256"] and all(
        saved["dataset"][key] == current["dataset"][key] for key in ("images_sha256", "annotations_sha256")
    ):
        _validate_changes(directory, saved["protocol"], current["protocol"], conditions)
    require_same_run(directory, _adopt_versioned_keys(saved, current), current, if_resized)
    initial_state, state = (records["checkpoint"].get("state_sha256") for records in (saved, current))
    if initial_state is not None and state not in (initial_state, journal.note(_FINAL_STATE_KEY)):
        raise BenchError(
            f"{directory} holds a run with another checkpoint: the detector's attributes differ. {_FINGERPRINT_ADVICE}"
        )


def save_final_state(journal: Journal, detector: Detector) -> None:
    """A run may change a detector's counters and caches, and the same object must still resume it."""
    if state := compute_identity(detector).get("state_sha256"):
        journal.write_notes(**{_FINAL_STATE_KEY: state})


def validate_detections(directory: Path, journal: Journal, dataset: Dataset, sweep: Sweep) -> None:
    """Raise unless the detector repeats a few stored detections: no hash covers all that a user's code depends on."""
    stored_conditions = journal.image_counts()
    attack_conditions = [name for name in stored_conditions if name.startswith("pgd-")]
    conditions = [next(name for name in [CLEAN, *CORRUPTED, *attack_conditions] if name in stored_conditions)]
    if sweep.settings.precision == "float32":  # a defence may leave clean images as they are
        conditions += _select_evenly([name for name in reversed(CORRUPTED) if name in stored_conditions])
    for condition in dict.fromkeys(conditions):
        _validate_condition(directory, journal, dataset, sweep, condition)


def _select_evenly[T](items: Sequence[T]) -> Sequence[T]:
    return items[:: max(1, len(items) // _PROBE_COUNT)][:_PROBE_COUNT]


def _validate_condition(directory: Path, journal: Journal, dataset: Dataset, sweep: Sweep, condition: str) -> None:
    names = journal.images_in(condition)
    samples = _select_evenly([sample for sample in dataset.samples if sample.name in names])
    views = [sweep.view(sample.name, decoded(sample, sweep.device)) for sample in samples]
    stored = [journal.detections_of(condition, view.sample.name) for view in views]
    if _are_close(stored, [evaluate([(sweep, view, [condition])])[0].boxes[condition] for view in views]):
        return
    # A stochastic detector's output depends on how its batches were seeded, so only its hashes can identify it.
    first, second = (
        [view.to_dataset({CLEAN: view.detect(view.pixels, [CLEAN], key)[0]})[CLEAN] for view in views] for key in (0, 1)
    )
    if _are_close(first, second):
        raise BenchError(
            f"{directory} holds a run with another checkpoint: this detector does not repeat its detections in "
            f"{condition}. Choose another --out or --name."
        )


def _validate_changes(
    directory: Path, saved: Mapping[str, Any], current: Mapping[str, Any], conditions: Collection[str]
) -> None:
    saved_changes, current_changes = (set(protocol.get("changes", ())) for protocol in (saved, current))
    for name in sorted(saved_changes ^ current_changes):
        if not _affects_any(name, conditions):
            continue
        relation = "with" if name in saved_changes else "without"
        step = "Run again with another --out"
        if name == "corruption-resolution":
            step += f", or set corruptions.resolution: {'detector' if name in saved_changes else 'native'}"
        raise BenchError(
            f"{directory} holds a run of protocol version {saved['version']}, made {relation} this change: "
            f"{DESCRIPTIONS.get(name, name)}. It still opens and exports, and cannot be resumed. {step}."
        )


def _affects_any(change: str, conditions: Collection[str]) -> bool:
    if change == "corruption-resolution":
        return any(condition in CORRUPTED for condition in conditions)
    return change != "loss-tasks" or any(condition.startswith("audit") for condition in conditions)


def _adopt_versioned_keys(saved: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """`saved`, with `current`'s value for the keys that matter only where `protocol.changes` says so."""
    saved_protocol, protocol = saved["protocol"], current["protocol"]
    versioned_keys = {"version", "changes", "detection_cap"}
    if "exif-orientation" not in {*saved_protocol.get("changes", ())} & {*protocol.get("changes", ())}:
        versioned_keys.add("exif_orientation")

    def adopt(old: Mapping[str, Any], new: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
        return {key: old[key] for key in old if key not in keys} | {key: new[key] for key in keys if key in new}

    adopted = adopt(saved_protocol, protocol, versioned_keys)
    adopted["corruptions"] = adopt(saved_protocol["corruptions"], protocol["corruptions"], ["resolution"])
    checkpoint = adopt(saved["checkpoint"], current["checkpoint"], ["box_convention"])
    return {**saved, "protocol": adopted, "checkpoint": checkpoint}


def _are_close(first: list[Boxes], second: list[Boxes]) -> bool:
    unmatched_count = total_count = 0
    for one, other in zip(first, second, strict=True):
        matches = (
            (one.labels[:, None] == other.labels)
            & (np.abs(one.scores[:, None] - other.scores) <= _SCORE_TOLERANCE)
            & (np.abs(one.boxes[:, None] - other.boxes) <= _PIXEL_TOLERANCE).all(axis=2)
        )
        unmatched_count += int((~matches.any(axis=1)).sum() + (~matches.any(axis=0)).sum())
        total_count += len(one.scores) + len(other.scores)
    return unmatched_count <= _MAX_UNMATCHED_FRACTION * total_count
