"""Checks what a detector returns, so that a broken one gives an error and never a score."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_hook
from torch.overrides import TorchFunctionMode

from bench.detectors.contract import Detections, Detector

# Thresholds, and the conversions after which one would be applied outside torch.
_WATCHED_FUNCTIONS = {
    "gt",
    "ge",
    "lt",
    "le",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "numpy",
    "array",
    "tolist",
}


def find_structure_error(output: object, image_count: int) -> str | None:
    """Why `output` is not a `Detections` of tensors for each of `image_count` images, if it is not."""
    if isinstance(output, Detections) or not isinstance(output, Sequence):
        return f"returned {type(output).__name__}, not a list with a bench.Detections for each image"
    if len(output) != image_count:
        return f"returned {len(output)} results for {image_count} images"
    for detections in output:
        if not isinstance(detections, tuple) or len(detections) != len(Detections._fields):
            return f"returned {type(detections).__name__} for an image, not bench.Detections(boxes, scores, labels)"
        for field, value in zip(Detections._fields, detections, strict=True):
            if not isinstance(value, Tensor):
                return f"returned its {field} as {type(value).__name__}, not as a torch tensor"
        boxes, scores, labels = detections
        is_empty = not any(value.numel() for value in detections)
        if not is_empty and not (scores.ndim == 1 and boxes.shape == (len(scores), 4) and labels.shape == scores.shape):
            shapes = ", ".join(str(list(value.shape)) for value in detections)
            return f"returned boxes, scores and labels of the shapes {shapes}, not [n, 4], [n], [n]"
    return None


def find_loss_error(terms: object) -> str | None:
    if isinstance(terms, Mapping) and all(isinstance(term, Tensor) for term in terms.values()):
        return None
    return f"returned its losses as {type(terms).__name__}, not as a dict of scalar tensors"


def find_value_error(boxes: Tensor, scores: Tensor, labels: Tensor, class_count: int) -> str | None:
    if not (boxes.isfinite().all() and scores.isfinite().all()):
        return "gave a box or score that is not a finite number"
    if len(labels) and not (0 <= labels.min() <= labels.max() < class_count and (labels == labels.long()).all()):
        return f"gave a label outside its {class_count} classes"
    return None


class NanWatcher(TorchFunctionMode):
    """Notices a NaN that meets a threshold. The comparison is false, so the detection disappears without a trace."""

    def __init__(self) -> None:
        super().__init__()
        self._flags: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if not torch.compiler.is_compiling() and _get_operator_name(func) in _WATCHED_FUNCTIONS:
            self.inspect_values(args)
        return func(*args, **kwargs or {})

    def inspect_values(self, values: Iterable[object]) -> None:
        self._flags += [
            value.isnan().any() for value in values if isinstance(value, Tensor) and value.is_floating_point()
        ]

    def has_found_nan(self) -> bool:
        devices = {flag.device for flag in self._flags}
        return any(torch.stack([flag for flag in self._flags if flag.device == device]).any() for device in devices)


def _get_operator_name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "").strip("_").partition(".")[0]


def has_dropped_nan(detector: Detector, pixels: Tensor) -> bool:
    """Whether `detector` drops NaN scores on one image. NaN in post-processing, such as an IoU of 0/0, is harmless."""
    network_watcher = NanWatcher()
    network_watcher.inspect_values([*detector.parameters(), *detector.buffers()])
    with (
        register_module_forward_hook(lambda _, __, output: network_watcher.inspect_values([output])),
        NanWatcher() as threshold_watcher,
        torch.no_grad(),
    ):
        (detections,) = detector.detect(pixels)
    return threshold_watcher.has_found_nan() and (network_watcher.has_found_nan() or not detections[1].numel())
