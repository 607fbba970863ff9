"""Finds NaN and infinity in a network's raw outputs, which score thresholds and NMS would silently drop."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from bench.detectors.contract import Detections, mark_non_finite


def predict_if_finite(predict: Callable[[], list[Detections]], heads: Iterable[nn.Module]) -> list[Detections] | None:
    """The result of `predict()`, or None if one of `heads` returns a non-finite value during the call."""
    sums: list[Tensor] = []

    def record_sums(_: nn.Module, __: Any, outputs: Any) -> None:
        sums.extend(leaf.detach().sum(dtype=torch.float32) for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor))

    def are_outputs_finite() -> bool:
        return not sums or bool(torch.stack(sums).isfinite().all())

    with ExitStack() as hooks:
        for head in heads:
            hooks.enter_context(head.register_forward_hook(record_sums))
        try:
            detections = predict()
        except Exception:  # post-processing can fail on NaN
            if are_outputs_finite():
                raise
            return None
    return detections if are_outputs_finite() else None


def mark_non_finite_images(detect: Callable[[Tensor], list[Detections]], pixels: Tensor) -> list[Detections]:
    """The detections of a batch with non-finite outputs, in which only the affected images are marked.

    It calls `detect` on each image alone, since the outputs of an RoI head or a DETR are not indexed by image.
    """
    if len(pixels) > 1:
        return [detect(image)[0] for image in pixels.detach().split(1)]
    empty = Detections(pixels.new_zeros(0, 4), pixels.new_zeros(0), pixels.new_zeros(0, dtype=torch.long))
    return mark_non_finite([empty], torch.tensor([False]))
