"""What result.json says of the data, the protocol and the machine."""

import platform
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from typing import Any

from bench.config import Config
from bench.data.classes import ClassMatch
from bench.data.dataset import COCO_DETECTION_CAP, Dataset
from bench.evaluation.estimates import count_images_with_objects
from bench.evaluation.protocol_changes import CHANGED_VERSION
from bench.scoring.sizes import count_sizes

_LIBRARY_MODULES = {"torch": "torch", "torchvision": "torchvision", "numpy": "numpy", "pillow": "PIL"} | {
    name: name for name in ("mmcv", "mmdet", "mmengine", "onnxruntime", "timm", "transformers", "ultralytics")
}


def dataset_record(dataset: Dataset, match: ClassMatch, whole: Dataset) -> dict[str, Any]:
    return {
        "name": dataset.name,
        "split": dataset.split,
        "images": len(dataset.samples),
        "images_in_split": len(whole.samples),
        "images_with_objects": count_images_with_objects(dataset),
        "classes": list(dataset.classes),
        "class_map": match.renamed | dict.fromkeys(match.left_out),
        "boxes": dataset.box_counts(),
        "boxes_by_size": count_sizes(dataset),
        "notes": list(dataset.notes),
        "annotations_sha256": dataset.annotations_sha256(),
    }


def scoring_record(dataset: Dataset, changes: Iterable[str] = ()) -> dict[str, Any]:
    """`changes` names the protocol changes that apply beside those of `dataset`."""
    names = sorted({*dataset.score_changes, *changes})
    record: dict[str, Any] = {"version": CHANGED_VERSION, "changes": names} if names else {"version": 1}
    if dataset.max_objects_per_image > COCO_DETECTION_CAP:
        record["detection_cap"] = dataset.max_objects_per_image
    return record | {"metric": dataset.metric}


def protocol_record(
    dataset: Dataset, settings: Config, changes: Iterable[str] = (), has_large_images: bool = False
) -> dict[str, Any]:
    attack = settings.attack
    orientation = {} if settings.exif_orientation == "auto" else {"exif_orientation": settings.exif_orientation}
    return scoring_record(dataset, changes) | {
        **orientation,
        "seed": settings.seed,
        "score_threshold": settings.score_threshold,
        # As sizes, so that eps/4 and 2/255 are one protocol.
        "attack": attack.model_dump(mode="json", exclude={"step_size"})
        | {"step_sizes": [*map(attack.step, attack.steps)], "reach": [*map(attack.reach, attack.steps)]},
        "corruptions": settings.corruptions.model_dump(
            mode="json", exclude=set() if has_large_images else {"resolution"}
        )
        | ({} if settings.precision == "float32" else {"precision": settings.precision}),
    }


@cache
def _get_bench_version() -> str:
    return version("detector-robustness-bench")


def environment_record() -> dict[str, Any]:
    return {
        "bench": _get_bench_version(),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    } | {name: sys.modules[module].__version__ for name, module in _LIBRARY_MODULES.items() if module in sys.modules}
