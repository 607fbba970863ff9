"""Loads the checkpoints and matches them to the data, so that every mistake shows before any long work."""

import copy
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bench.auditing.ensemble import transfer_cell
from bench.cells import CLEAN, attacked
from bench.config import Config, load_config
from bench.corruptions import REFERENCE_SIDE
from bench.data.classes import ClassMatch, match_classes
from bench.data.dataset import COCO_DETECTION_CAP, Dataset, Sample
from bench.data.images import check_images, read_image_size
from bench.data.loading import load_dataset
from bench.data.overlap import count_training_overlap
from bench.detectors.contract import Detector, is_built_in
from bench.detectors.fingerprint import compute_identity
from bench.detectors.loading import load_detector
from bench.devices import seeded
from bench.errors import BenchError
from bench.evaluation.folder import folder_for
from bench.evaluation.job import Job, Source
from bench.evaluation.protocol_changes import find_model_changes
from bench.evaluation.records import dataset_record, protocol_record
from bench.evaluation.request import Checkpoint, Request
from bench.evaluation.standard_data import standard_data_for
from bench.evaluation.sweep import Sweep
from bench.evaluation.view import decoded

_NAMELESS_FILES = ("model", "pytorch_model", "best", "last", "latest", "checkpoint")


class Model(NamedTuple):
    detector: Detector
    record: dict[str, Any]
    """What result.json says of it."""


def prepare_jobs(request: Request, whole: Dataset | None, device: torch.device) -> list[Job]:
    settings, audit = request.settings, request.audit
    models = [_open(each, request.model_config, settings, device) for each in request.checkpoints]
    if whole is None:
        if len(places := {standard_data_for(model.detector, settings) for model in models}) > 1:
            raise BenchError("These checkpoints point to different datasets. Name one with --data.")
        whole = load_dataset(places.pop(), settings.split, exif_orientation=settings.exif_orientation)
    sources = (
        {each.cell: each for each in (_source(one, settings, whole, device) for one in audit.sources)} if audit else {}
    )
    jobs, images_sha256 = [], None
    for model, name, folder in zip(models, *_names_and_folders(request, models), strict=True):
        match, cells = _match(model.detector, whole, settings), _possible_cells(request, model, whole)
        dataset = match.dataset.limited(request.limit, settings.seed)
        audited = dataset.limited(audit.limit, settings.seed).samples if audit else ()
        if audit and all(sample.ignored.all() for sample in audited):
            raise BenchError("The images to audit have no true boxes. Raise --limit or --audit-limit.")
        if transfer_cell(model.record) in sources:
            raise BenchError(f"--transfer-from needs another checkpoint than {model.record['name']} itself.")
        images_sha256 = images_sha256 or check_images(dataset)
        detector, changes = _raise_detection_cap(model, dataset)
        sweep = Sweep(detector, match, settings, device)
        if audit and _has_declared_task_change(sweep, next(sample for sample in audited if not sample.ignored.all())):
            changes.add("loss-tasks")
        overlap_count = count_training_overlap(model.detector, dataset, settings)
        records = {
            "checkpoint": model.record,
            "dataset": dataset_record(dataset, match, whole)
            | {"images_sha256": images_sha256}
            | ({"training_overlap": overlap_count} if overlap_count else {}),
            "protocol": _describe_protocol(model, dataset, sweep, changes),
        }
        jobs.append(
            Job(sweep, dataset, records, folder, name, cells, frozenset(s.name for s in audited), [*sources.values()])
        )
    return jobs


def _describe_protocol(model: Model, dataset: Dataset, sweep: Sweep, model_changes: set[str]) -> dict[str, Any]:
    changes = model_changes | find_model_changes(model.record, protocol_record(dataset, sweep.settings))
    sizes = {
        sample.size or (sample.path and read_image_size(sample.path, sample.orientation_policy))
        for sample in dataset.samples
    }
    large_sizes = sorted((size for size in sizes if size and max(size) > REFERENCE_SIDE), key=max, reverse=True)
    for width, height in large_sizes:
        resized = model.detector.resize(torch.zeros(1, 3, height, width, dtype=torch.uint8, device=sweep.device))
        if sweep.get_corruption_size(height, width, resized) != (height, width):
            changes.add("corruption-resolution")
            break
    protocol = protocol_record(dataset, sweep.settings, changes, has_large_images=bool(large_sizes))
    # Without `resize`, the detector's input size is unknown: it may shrink the image inside `detect`.
    if large_sizes and getattr(model.detector.resize, "__func__", None) is Detector.resize:
        protocol["corruptions"]["resolution"] = "native"
    return protocol


def _raise_detection_cap(model: Model, dataset: Dataset) -> tuple[Detector, set[str]]:
    """The detector with the cap that `dataset` needs, and the protocol change if that is above its own."""
    detector, object_count = model.detector, dataset.max_objects_per_image
    if object_count <= COCO_DETECTION_CAP:
        return detector, set()
    is_capped = detector.detection_cap is not None and detector.detection_cap < object_count
    if "class" in model.record and is_built_in(detector):
        detector = copy.deepcopy(detector)  # the caller's object keeps its own cap for later runs
    detector.raise_detection_cap(object_count)
    if is_capped and not is_built_in(detector) and (detector.detection_cap or object_count) < object_count:
        raise BenchError(
            f"An image of {dataset.name} has {object_count} objects, and the detector's detection_cap is "
            f"{detector.detection_cap}. Raise it, or define raise_detection_cap."
        )
    return detector, {"detection-cap"} if is_capped else set()


def _has_declared_task_change(sweep: Sweep, sample: Sample) -> bool:
    """Whether an adapter gives some loss term another task than its name suggests, by which version 1 went."""
    if not is_built_in(detector := sweep.detector):
        return False
    view = sweep.view(sample.name, decoded(sample, sweep.device))
    with torch.no_grad(), seeded(sweep.device):
        terms = view.compute_losses(view.pixels, view.targets, CLEAN)
    return any(detector.get_loss_task(term) != Detector.get_loss_task(detector, term) for term in terms)


def _open(checkpoint: Checkpoint, model_config: str | Path | None, settings: Config, device: torch.device) -> Model:
    if isinstance(checkpoint, Detector):
        detector, name = checkpoint.eval().to(device), type(checkpoint).__name__
        own, used = (detector.details.get(key) for key in ("own_score_threshold", "score_threshold"))
        if own is not None and used != min(own, settings.score_threshold):
            raise BenchError(
                f"This detector was loaded with score_threshold {used}. Give load_detector the same config."
            )
        name = detector.details.get("architecture", name)
        # Its owner may have changed the weights since they were loaded, so no file's hash can stand for them.
        identity = compute_identity(detector) | {"class": type(detector).__qualname__}
    elif isinstance(checkpoint, str | Path):
        detector = load_detector(checkpoint, model_config=model_config, device=device, config=settings)
        path = Path(checkpoint).expanduser()
        name = path.resolve().name if not path.is_file() else path.stem
        if path.is_file() and name in _NAMELESS_FILES:
            name = path.resolve().parent.name + ("" if name.endswith("model") else f"-{name}")
        identity = {}
    else:
        raise BenchError(f"The checkpoint must be a path, a model's name or a bench.Detector, not {type(checkpoint)}.")
    record = {"name": name, **detector.details, **identity, "classes": list(detector.classes)}
    if detector.uses_mmdet_voc_boxes:
        record["box_convention"] = "mmdet-voc"
    if detector.why_no_loss:
        record["why_no_loss"] = detector.why_no_loss
    if loading := settings.model.model_dump(mode="json", exclude_none=True):
        record["model_settings"] = loading
    return Model(detector, record)


def _match(detector: Detector, whole: Dataset, settings: Config) -> ClassMatch:
    training = detector.details.get("training", {})
    own_set = settings.data is None or training.get("data", {}).get("name") == whole.name
    class_map = settings.class_map or (training.get("class_map", {}) if own_set else {})
    dataset = whole.with_mmdet_voc_boxes() if detector.uses_mmdet_voc_boxes else whole
    return match_classes(detector.classes, dataset, class_map)


def _possible_cells(request: Request, model: Model, whole: Dataset) -> list[str]:
    cells, attacks = list(request.cells), attacked(request.settings.attack.steps)
    if reason := model.detector.why_no_loss:
        cells = [cell for cell in cells if cell not in attacks]
        if request.audit or not cells:
            advice = "Score it with `bench run`" if request.audit else "Use --only clean,corruptions"
            raise BenchError(f"{model.record['name']} cannot be attacked: {reason.rstrip('.')}. {advice}.")
    if not whole.labelled and attacks.keys() & cells:
        advice = "" if request.audit else " Add --only clean,corruptions."
        raise BenchError(f"{whole.name} has no true boxes to attack.{advice}")
    return cells


def _source(checkpoint: Checkpoint, settings: Config, whole: Dataset, device: torch.device) -> Source:
    """The `model` settings describe the audited checkpoint, so this one gets them only if it needs some."""
    bare = settings.model_copy(update={"model": load_config().model})
    try:
        try:
            detector, record = _open(checkpoint, None, bare, device)
        except BenchError:
            if bare == settings:
                raise
            detector, record = _open(checkpoint, None, settings, device)
        if detector.why_no_loss:
            raise BenchError(f"{record['name']} cannot be attacked: {detector.why_no_loss.rstrip('.')}.")
        match = _match(detector, whole, settings)
    except BenchError as error:
        raise BenchError(f"--transfer-from: {error}") from None
    return Source(record["name"], transfer_cell(record), Sweep(detector, match, settings, device))


def _names_and_folders(request: Request, models: Sequence[Model]) -> tuple[Sequence[str | None], list[Path]]:
    """Of several checkpoints, each has a folder under `out`. Files of one name are told apart by their folders'."""
    own = [model.record["name"] for model in models]
    names: list[str | None] = [*request.names] or [
        f"{Path(checkpoint).resolve().parent.name}-{name}"
        if own.count(name) > 1 and isinstance(checkpoint, str | Path)
        else None
        for checkpoint, name in zip(request.checkpoints, own, strict=True)
    ]
    folders = [folder_for(name or default, None) for name, default in zip(names, own, strict=True)]
    if request.out is not None:
        folders = [Path(request.out).expanduser() / (folder.name if request.several else "") for folder in folders]
    ((twice, uses),) = Counter(folder.name.casefold() for folder in folders).most_common(1)
    if uses > 1:
        raise BenchError(f"Two checkpoints would share the folder '{twice}'. Give each a --name of its own.")
    return names, folders
