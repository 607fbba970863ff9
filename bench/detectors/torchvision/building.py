"""Rebuilds a torchvision detector from its state dict, asking for what that cannot say."""

import inspect
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn
from torchvision import models
from torchvision.models import detection
from torchvision.ops import FrozenBatchNorm2d

from bench.config import Config, Model
from bench.detectors.checkpoint import fields_of, find_weights, load_weights
from bench.detectors.contract import Detector
from bench.detectors.folding import fold_batch_norms, probe_pixels, use_channels_last
from bench.detectors.model_settings import (
    LARGEST_SIDE,
    MOST_CLASSES,
    config_sha256,
    failures_of,
    input_sides,
    refuse_settings,
)
from bench.detectors.torchvision.adapter import TorchvisionDetector
from bench.detectors.torchvision.recognising import Recognised, recognise, unwrap
from bench.errors import BenchError
from bench.files import file_sha256

_COCO = tuple(detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"])
_BACKGROUND = re.compile(r"[_\W]*(background|bg|n/a|none|no[ _]?(object|person))[_\W]*", re.IGNORECASE)
# Asked for their COCO_V1 weights, these builders also set BatchNorm's eps to 0, which no state dict records.
_EPS_0_BUILDERS = tuple(f"{kind}_resnet50_fpn" for kind in ("fasterrcnn", "maskrcnn", "keypointrcnn", "retinanet"))
_EPS_0 = "+eps0"


def load_torchvision(path: Path, content: Mapping[str, Any], settings: Config) -> Detector:
    place, weights = find_weights(content, path)
    sha256 = file_sha256(path)
    with failures_of("torchvision", path):
        prefix, weights = unwrap(weights, str(path))
        found = recognise(weights, str(path))
        if not 0 < found.outputs <= MOST_CLASSES:
            raise BenchError(f"{path} has {found.outputs} classes, and bench takes from 1 to {MOST_CLASSES}.")
        recorded = _published(found, sha256) or _recorded(content)
        architecture = _architecture(found, recorded, settings.model, path)
        options = _options(architecture, recorded, settings.model)
        model = _build(architecture, found, options)
        if model.transform.min_size[-1] > LARGEST_SIDE:
            raise BenchError(f"{path} records a min_size above {LARGEST_SIDE}. Give the size as model.input.")
        load_weights(model, found.weights, f"{path}, read as torchvision's {architecture},")
        classes = _classes(architecture, found.outputs, recorded, settings.model, path)

        scorer = getattr(model, "roi_heads", model)
        own_threshold = scorer.score_thresh
        scorer.score_thresh = min(own_threshold, settings.score_threshold)
        detector = TorchvisionDetector(model, classes).eval()
        inputs = model.transform(list(probe_pixels(320 if architecture.startswith("ssd300") else 64) / 255))[0].tensors
        folded_count = fold_batch_norms(model.backbone, lambda: list(model.backbone(inputs).values()))
        use_channels_last(model)
        detector.detect(probe_pixels(inputs.shape[-1]))  # a recorded option that is no use should fail here

    sizing = detector.sizing
    size = f"within {sizing.max_size}x{sizing.min_size[-1]}"
    detector.details = {
        "sha256": sha256,
        "framework": "torchvision",
        "weights": f"{place} ({prefix}*)" if prefix else place,
        "architecture": architecture,
        "config_sha256": config_sha256(architecture, options, classes),
        "input": "{}x{}".format(*sizing.fixed_size) if sizing.fixed_size else size,
        "own_score_threshold": own_threshold,
        "score_threshold": scorer.score_thresh,
        "folded_batch_norms": folded_count,
        "options": options,
        "assumed": {} if "published" in recorded else _assumed(architecture, options, detector, recorded, settings),
    }
    return detector


def _published(found: Recognised, sha256: str) -> dict[str, Any]:
    """What torchvision says of a file of its own, whose address ends in the start of its hash."""
    for name in set(found.architectures) & set(models.list_models(detection)):
        for weights in models.get_model_weights(name):
            if weights.url.endswith(f"-{sha256[:8]}.pth"):
                suffix = _EPS_0 if name in _EPS_0_BUILDERS and weights.name == "COCO_V1" else ""
                return {"published": name + suffix, "classes": weights.meta["categories"]}
    return {}


def _recorded(content: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a training script or Lightning saved beside the weights."""
    sections = [content, *(fields_of(content.get(key)) for key in ("config", "args", "hyper_parameters"))]
    return {key: value for each in sections for key, value in each.items() if value is not None and key != "published"}


def _architecture(found: Recognised, recorded: Mapping[str, Any], model: Model, path: Path) -> str:
    choices = [*found.architectures, *(name + _EPS_0 for name in found.architectures if name in _EPS_0_BUILDERS)]
    if model.architecture is not None:
        if model.architecture not in choices:
            raise BenchError(f"model.architecture is '{model.architecture}', and {path} fits: {', '.join(choices)}.")
        return model.architecture
    for key in ("published", "architecture", "arch", "model_name", "model"):
        if isinstance(name := recorded.get(key), str) and name in choices:
            return name
    if len(found.architectures) > 1:
        raise BenchError(
            f"The weights in {path} fit both {' and '.join(found.architectures)}, which score differently. In a file "
            "given with --config, name one as model.architecture."
        )
    return found.architectures[0]


def _options(architecture: str, recorded: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """The constructor's arguments that the checkpoint records under their own names, and the user's input size."""
    kinds = {"ssd": detection.ssd.SSD, "fcos": detection.FCOS, "retinanet": detection.RetinaNet}
    kind = next((kind for start, kind in kinds.items() if architecture.startswith(start)), detection.FasterRCNN)
    options = {}
    for name, parameter in inspect.signature(kind).parameters.items():
        if name in recorded and name != "num_classes" and parameter.default is not parameter.empty:
            value = recorded[name]
            if not all(type(each) in (int, float) for each in (value if isinstance(value, list | tuple) else [value])):
                raise BenchError(f"The checkpoint sets its own {name}. Build the model yourself, as file.py:factory.")
            options[name] = value
    if kind is detection.ssd.SSD:
        refuse_settings(model, "input", because=f"{architecture} has a fixed input size")
    elif sides := input_sides(model):
        options["max_size"], options["min_size"] = sides
    elif not options.keys() & {"min_size", "max_size"}:
        for key in ("image_size", "img_size", "imgsz", "input_size"):
            if key in recorded:
                raise BenchError(
                    f"The checkpoint records {key}, which is no setting of torchvision's. In a file given with "
                    "--config, give the size that the model works at as model.input: [long side, short side]."
                )
    return options


def _build(architecture: str, found: Recognised, options: Mapping[str, Any]) -> Any:
    builder = re.sub(r"^(mask|keypoint)", "faster", architecture.removesuffix(_EPS_0))
    model = models.get_model(builder, weights=None, weights_backbone=None, num_classes=found.outputs, **options)
    if architecture.endswith(_EPS_0):
        for name, layer in list(model.backbone.body.named_modules()):
            if isinstance(layer, nn.BatchNorm2d):
                model.backbone.body.set_submodule(name, FrozenBatchNorm2d(layer.num_features, eps=0.0))
    if builder.startswith("ssdlite") and len(found.weights.get("backbone.features.1.3.0.weight", ())) == 960:
        # Trained from ImageNet weights, it has MobileNet's full tail, which the builder makes only by fetching them.
        norm = partial(nn.BatchNorm2d, eps=0.001)
        layers = models.mobilenet_v3_large(norm_layer=norm).features
        model.backbone = detection.ssdlite.SSDLiteFeatureExtractorMobileNet(layers, 13, norm)
        model.head = detection.ssdlite.SSDLiteHead([672, 960, 512, 256, 256, 128], [6] * 6, found.outputs, norm)
    return model


def _own_names(recorded: Mapping[str, Any]) -> list[str] | None:
    for key in ("classes", "class_names", "categories"):
        names = recorded.get(key)
        if isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names):
            return list(names)
    return None


def _classes(architecture: str, outputs: int, recorded: Mapping[str, Any], model: Model, path: Path) -> tuple[str, ...]:
    """A name for every output, so that torchvision's labels index them as they are."""
    names = model.classes or _own_names(recorded)
    if names is None and outputs == len(_COCO):
        return _COCO
    if architecture.startswith(("retinanet", "fcos")):  # a sigmoid each: any output may be a class, or unused
        if names is None or len(names) != outputs:
            raise BenchError(
                f"{path} needs a name for each of its {outputs} outputs. In a file given with --config, list them in "
                "order as model.classes, with 'background' for one that no class was trained on (often the first)."
            )
        return tuple(names)
    if names is not None and _BACKGROUND.fullmatch(names[0]):
        names = names[1:]
    if names is None or len(names) != outputs - 1:
        given = "which it does not name" if names is None else f"not the {len(names)} that are named"
        raise BenchError(
            f"{path} has a background output and {outputs - 1} classes, {given}. In a file given with --config, list "
            "them in the model's order as model.classes."
        )
    return ("__background__", *names)


def _assumed(
    architecture: str,
    options: Mapping[str, Any],
    detector: TorchvisionDetector,
    recorded: Mapping[str, Any],
    settings: Config,
) -> dict[str, Any]:
    """What no state dict says, and was taken from torchvision's builder."""
    sizing, scorer = detector.sizing, getattr(detector.model, "roi_heads", detector.model)
    defaults = {
        "image_mean": sizing.image_mean,
        "image_std": sizing.image_std,
        "nms_thresh": scorer.nms_thresh,
        "detections_per_img": scorer.detections_per_img,
    }
    if not sizing.fixed_size:
        defaults |= {"min_size": sizing.min_size[-1], "max_size": sizing.max_size}
    assumed = {name: value for name, value in defaults.items() if not options.keys() & {name, f"box_{name}"}}
    if architecture in _EPS_0_BUILDERS and settings.model.architecture is None:
        assumed["batch_norm_eps"] = 1e-5
    if settings.model.classes is None and _own_names(recorded) is None:
        assumed["classes"] = "COCO's"
    return assumed | {"anchors_and_loss": "the builder's"}
