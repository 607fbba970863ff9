"""The changes that make a run's protocol version 2. A run that none of them affects stays at version 1."""

from collections.abc import Mapping
from typing import Any

CHANGED_VERSION = 2
DEFAULT_SCORE_THRESHOLD = 0.05
"""Up to this value `score_threshold` only lowers a detector's own threshold. Above it, it also drops detections."""

DESCRIPTIONS = {
    "corruption-resolution": "corruptions act at the resolution that the detector sees",
    "detection-cap": "the cap on detections follows the densest image",
    "exif-orientation": "EXIF orientation follows the labelling tool",
    "loss-tasks": "the audit splits the loss by each term's declared task",
    "score-threshold": "a score_threshold above 0.05 drops detections",
    "ultralytics-validation": "Ultralytics models are run as `yolo val` runs them",
    "voc-pixels": "VOC boxes are read in the detector's pixel convention",
}


def add_change(protocol: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {**protocol, "version": CHANGED_VERSION, "changes": sorted({*protocol.get("changes", ()), name})}


def find_model_changes(checkpoint: Mapping[str, Any], protocol: Mapping[str, Any]) -> set[str]:
    """The changes that the `checkpoint` and `protocol` sections of a result call for, whatever its images are."""
    framework = checkpoint.get("framework", "custom" if "class" in checkpoint else None)
    # Version 1 recorded no box convention. Of mmdet's models, those with COCO's classes were not trained on VOC XML.
    has_coco_classes = "toothbrush" in checkpoint.get("classes", ()) and "training" not in checkpoint
    has_continuous_boxes = has_coco_classes if framework == "mmdet" else framework is not None
    applies = {
        "score-threshold": protocol.get("score_threshold", 0) > DEFAULT_SCORE_THRESHOLD,
        "ultralytics-validation": framework == "ultralytics",
        "voc-pixels": protocol.get("metric") != "coco" and has_continuous_boxes and "box_convention" not in checkpoint,
    }
    return {name for name in applies if applies[name]}
