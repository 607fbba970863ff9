"""`bench.score`: scores detections that another tool made."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench import results
from bench.cells import CLEAN
from bench.config import ConfigSource, load_config
from bench.data.classes import match_classes
from bench.data.coco_results import group_detections, read_result_rows
from bench.data.dataset import Boxes, Dataset
from bench.data.loading import load_dataset
from bench.errors import BenchError
from bench.evaluation import journal
from bench.evaluation.folder import REPORT_FILE_NAME, claimed, folder_for, publish, refuse_files, require_same_run
from bench.evaluation.protocol_changes import DEFAULT_SCORE_THRESHOLD
from bench.evaluation.records import dataset_record, environment_record, scoring_record
from bench.evaluation.summary import score_cells
from bench.files import file_sha256
from bench.progress import Reporter
from bench.results import Result
from bench.scoring.id_validation import validate_ids

_SOURCE = "detections file"


def score(
    data: str | Path | None,
    detections: str | Path,
    *,
    split: str | None = None,
    limit: int | None = None,
    seed: int | None = None,
    config: ConfigSource = None,
    name: str | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
) -> Result:
    """Score a COCO results file as the one cell `clean`, and write result.json and report.html."""
    settings = load_config(config, data=data, split=split, seed=seed)
    if settings.data is None:
        raise BenchError("Name the dataset with --data.")
    whole = load_dataset(settings.data.expanduser(), settings.split, exif_orientation=settings.exif_orientation)
    path = Path(detections).expanduser()
    rows = read_result_rows(path)
    if rows.inclusive_pixels:
        whole = whole.with_mmdet_voc_boxes()
        rows = rows._replace(boxes=rows.boxes - whole.export_offset)
    match = match_classes([*whole.classes, *filter(None, settings.class_map.values())], whole, settings.class_map)
    if not match.dataset.labelled:
        raise BenchError(f"{whole.name} has no true boxes to score against.")
    found, notes = group_detections(rows, match.dataset)
    validate_ids(rows, whole)
    by_image = dict(zip(match.dataset.samples, found, strict=True))
    dataset = match.dataset.limited(limit, settings.seed)
    boxes = [by_image[sample] for sample in dataset.samples]
    notes += _coverage_notes(path, dataset, boxes, settings.seed)
    # No pixels are read, so no EXIF orientation changes this score.
    without_images = replace(dataset, samples=tuple(replace(sample, path=None) for sample in dataset.samples))
    protocol = scoring_record(without_images)
    if (threshold := settings.score_threshold) > DEFAULT_SCORE_THRESHOLD:
        boxes = [Boxes._make(column[each.scores >= threshold] for column in each) for each in boxes]
        protocol = scoring_record(without_images, changes=["score-threshold"]) | {"score_threshold": threshold}
    if settings.exif_orientation != "auto":  # it sets the sizes by which YOLO's boxes are scaled
        protocol["exif_orientation"] = settings.exif_orientation
    records: dict[str, dict[str, Any]] = {
        "checkpoint": {"name": path.name, "framework": _SOURCE, "sha256": file_sha256(path)},
        "dataset": dataset_record(replace(dataset, notes=(*dataset.notes, *notes)), match, whole)
        | {"images_sha256": None}
        | ({"sample_seed": settings.seed} if len(dataset.samples) < len(whole.samples) else {}),
        "protocol": protocol,
    }

    name = name or path.stem
    folder = folder_for(name, out)
    with claimed(folder):
        if (folder / journal.FILE_NAME).exists():
            raise BenchError(f"{folder} holds a run of a checkpoint. Choose another --out or --name.")
        if not (folder / results.FILE_NAME).exists():
            refuse_files(folder, REPORT_FILE_NAME, beside=results.FILE_NAME)
        elif (earlier := Result.load(folder)).checkpoint.get("sha256") != records["checkpoint"]["sha256"]:
            raise BenchError(f"{folder} holds the result of another file. Choose another --out or --name.")
        else:
            require_same_run(folder, earlier.to_dict(), records)
        cells, summary, _ = score_cells(dataset, [(CLEAN, boxes)], settings)
        result = Result(name, **records, environment=environment_record(), cells=cells, summary=summary, folder=folder)
        publish(result)
    for note in result.dataset["notes"]:
        Reporter(quiet).note(note)
    return result


def _coverage_notes(path: Path, dataset: Dataset, boxes: Sequence[Boxes], seed: int) -> list[str]:
    """An image with no detections counts as all missed, which is wrong if the detector never saw it."""
    covered = tuple(sample for sample, found in zip(dataset.samples, boxes, strict=True) if len(found.scores))
    count, total = len(covered), len(dataset.samples)
    if (
        count
        and math.comb(total, min(count, total - count, 10)) > 1000
        and covered == dataset.limited(count, seed).samples
    ):
        raise BenchError(f"{path} covers just the sample of a run with --limit {count}. Add --limit {count}.")
    note = f"Images without detections: {total - count} of {total}."
    if count < total:
        note += f" {path.name} covers only {count} of the {total} images, and the others' objects count as missed."
    return [note]
