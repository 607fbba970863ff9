"""Loads an Ultralytics YOLO from the modules that its checkpoint pickles."""

import math
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from bench.config import Config, Model
from bench.detectors.checkpoint import Inert, fields_of, not_finite, require_fit
from bench.detectors.contract import Detector
from bench.detectors.folding import fold_batch_norms, probe_pixels, use_channels_last
from bench.detectors.model_settings import (
    LARGEST_SIDE,
    class_names,
    config_sha256,
    failures_of,
    input_sides,
    refuse_settings,
)
from bench.detectors.ultralytics.adapter import MOST_DETECTIONS, NMS_IOU, UltralyticsDetector
from bench.detectors.ultralytics.importing import import_ultralytics
from bench.detectors.ultralytics.layers import revive_layers
from bench.errors import BenchError
from bench.files import file_sha256

_DETECTION_MODELS = ("DetectionModel", "YOLOv10DetectionModel")
_HEADS = ("one-to-many", "one-to-one")
# Ultralytics' defaults, for a file that records none.
_TRAINING = {"imgsz": 640, "box": 7.5, "cls": 0.5, "dfl": 1.5}
_VAL_THRESHOLD = 0.001
_IMGSZ_MULTIPLE = 32  # `val` rounds imgsz up to this, whatever the model's stride


def place_of_yolo(content: Mapping[str, Any]) -> str | None:
    """The key under which an Ultralytics checkpoint holds its model, the averaged one first."""
    for key in ("ema", "model"):
        if isinstance(content.get(key), Inert) and content[key].name.startswith("ultralytics."):
            return key
    return None


def load_ultralytics(path: Path, content: Mapping[str, Any], place: str, settings: Config) -> Detector:
    record, kind = fields_of(content[place]), content[place].name.rpartition(".")[2]
    if kind not in _DETECTION_MODELS:
        raise BenchError(f"{path} holds Ultralytics' {kind}. bench runs its YOLO models of the task 'detect'.")
    import_ultralytics(path)
    train_args = fields_of(content.get("train_args"))
    recorded = {key: value for key, value in train_args.items() if key in _TRAINING}
    training = _TRAINING | recorded
    with failures_of("Ultralytics", path):
        channel_count = fields_of(record.get("yaml")).get("channels", 3)
        if channel_count not in (1, 3):
            raise BenchError(f"{path} takes {channel_count} input channels. bench runs models with 1 or 3 (RGB).")
        model = _assemble(record, training, path)
        head = model.model[-1]
        chosen_head = _choose_head(head, settings.model, path)
        classes = class_names(settings.model, _own_names(record.get("names")), head.nc, path)
        sides = input_sides(settings.model) or _own_sides(training["imgsz"], path)
        detector = UltralyticsDetector(
            model,
            classes,
            sides,
            min(_VAL_THRESHOLD, settings.score_threshold),
            is_grayscale=channel_count == 1,
            is_single_class=bool(train_args.get("single_cls")),
        ).eval()
        inputs, _ = detector.letterboxed(probe_pixels(128))
        folded_count = fold_batch_norms(model, lambda: _raw_outputs(model(inputs)[1]))
        use_channels_last(model)
        detector.detect(probe_pixels(128))
    if head.cv2 is None:
        detector.why_no_loss = "the model was saved fused, without the one-to-many head that its loss needs"
    assumed = {key: value for key, value in _TRAINING.items() if key not in recorded}
    if settings.model.input:
        assumed.pop("imgsz", None)
    detector.details = {
        "sha256": file_sha256(path),
        "framework": "ultralytics",
        "weights": place,
        "architecture": _name(record),
        "config_sha256": config_sha256(classes, sides, chosen_head),
        "input": f"within {sides[0]}x{sides[1]}",
        "head": chosen_head,
        "folded_batch_norms": folded_count,
        "own_score_threshold": _VAL_THRESHOLD,
        "score_threshold": detector.score_threshold,
        "assumed": assumed | {"max_det": MOST_DETECTIONS} | ({} if head.end2end else {"iou": NMS_IOU}),
    }
    return detector


def _assemble(record: Mapping[str, Any], training: Mapping[str, Any], path: Path) -> Any:
    from ultralytics.nn.modules.head import Detect, v10Detect
    from ultralytics.nn.tasks import DetectionModel

    parts = [fields_of(record["_modules"])["model"], record["save"], record.get("class_weights")]
    model = object.__new__(DetectionModel)
    nn.Module.__init__(model)
    model.model, model.save, model.class_weights = revive_layers(parts, path)
    model.args = SimpleNamespace(**{gain: float(training[gain]) for gain in ("box", "cls", "dfl")})
    head = model.model[-1]
    if type(head) not in (Detect, v10Detect):
        raise BenchError(f"{path} ends in a {type(head).__name__} layer. bench runs YOLO's Detect head.")
    # What the last prediction or export left on it. The class has the defaults.
    for name in ("shape", "anchors", "strides", "export", "format", "dynamic", "xyxy", "agnostic_nms"):
        vars(head).pop(name, None)
    require_fit(str(path), not_finite=not_finite(model.state_dict()))
    return model.float()


def _choose_head(head: Any, model: Model, path: Path) -> str:
    """YOLOv10 and YOLO26 have two. `val` uses the one-to-many head and NMS, unless it is told otherwise."""
    if getattr(head, "one2one_cv2", None) is None:
        refuse_settings(model, "architecture", because=f"{path} holds its own layers, and has one head")
        return _HEADS[0]
    choices = _HEADS[1:] if head.cv2 is None else _HEADS
    chosen = model.architecture or choices[0]
    if chosen not in choices:
        raise BenchError(f"model.architecture is '{chosen}', and the heads of {path} are: {', '.join(choices)}.")
    head.end2end = chosen == _HEADS[1]
    return chosen


def _own_names(names: Any) -> list[str] | None:
    if isinstance(names, Mapping):
        by_label = {int(label): name for label, name in names.items()}
        names = [by_label[label] for label in range(len(by_label))]
    listed = [str(name) for name in names or ()]
    unnamed = all(name in (str(label), f"class{label}") for label, name in enumerate(listed))
    return None if unnamed else listed


def _own_sides(size: Any, path: Path) -> tuple[int, int]:
    if isinstance(size, list | tuple) and size:
        size = max(size)
    if not (isinstance(size, int) and 0 < size <= LARGEST_SIDE):
        raise BenchError(f"{path} records imgsz {size}. Give the size as model.input: [long side, short side].")
    side = math.ceil(size / _IMGSZ_MULTIPLE) * _IMGSZ_MULTIPLE
    return side, side


def _raw_outputs(outputs: Mapping[str, Any]) -> list[Tensor]:
    heads = [outputs["one2many"], outputs["one2one"]] if "one2one" in outputs else [outputs]
    return [head[part] for head in heads if head for part in ("boxes", "scores")]


def _name(record: Mapping[str, Any]) -> str:
    """Such as yolo11n, without the folders of the machine that trained it."""
    file = fields_of(record.get("yaml")).get("yaml_file")
    return Path(file.replace("\\", "/")).stem if isinstance(file, str) else "YOLO"
