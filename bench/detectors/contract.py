"""What bench needs of a detector: RGB pixels in; detections and differentiable losses out."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from bench.errors import BenchError

_NO_LOSSES = "the detector defines no `losses` method"
_LOCALIZATION_TERM = re.compile("box|dfl|iou|l1|loc(?!k)|offset|reg|wh|xy")

LossTask = Literal["classification", "localization"]


class Detections(NamedTuple):
    """One image's detections. Boxes are xyxy in the frame of the pixels given; labels index `Detector.classes`."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor


class Targets(NamedTuple):
    """One image's true boxes, in the same frame and labels as `Detections`."""

    boxes: Tensor
    labels: Tensor


class Detector(nn.Module, ABC):
    """A model behind its own input pipeline.

    `pixels` is always a float32 N x 3 x H x W batch of RGB on 0..255, at the size that `resize` gave.
    Channel order, normalisation and padding happen inside, so an attack's radius is always in grey levels.
    """

    classes: Sequence[str]
    details: Mapping[str, Any] = MappingProxyType({})
    """Facts for result.json: where the weights came from, the input size, the score threshold."""
    trained_on: Path | None = None
    """For a model from `bench train`, the dataset to score it on when none is named."""
    training_image_hashes: frozenset[bytes] = frozenset()
    """For a model from `bench train`, truncated hashes of the image files that it was trained on."""
    uses_mmdet_voc_boxes: bool = False
    """Whether it was trained on boxes as mmdet reads VOC XML: all four coordinates minus 1, with inclusive pixels."""
    detection_cap: int | None = None
    """The most detections that its post-processing keeps for an image, if known."""
    why_no_loss: str | None = _NO_LOSSES
    """Why the detector cannot be attacked, which makes its PGD cells null. Defining `losses` makes it None."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.losses is not Detector.losses and cls.why_no_loss is _NO_LOSSES:
            cls.why_no_loss = None

    def resize(self, images: Tensor) -> Tensor:
        """Stretch a uint8 N x 3 x H x W batch to the size that the model works at, with no crop or padding."""
        return images

    @abstractmethod
    def detect(self, pixels: Tensor) -> list[Detections]:
        """Each image's detections, after the model's own post-processing."""

    def train(self, mode: bool = True) -> Self:
        """As `nn.Module.train`, except that a `torch.export` module keeps the mode that it was exported in."""
        _set_training_mode(self, mode)
        return self

    def compile_detection(self) -> bool | None:
        """Called before a run with `compile: true`. Return True if `detect` will now run compiled code."""
        return False

    def raise_detection_cap(self, count: int) -> None:
        """Let post-processing keep at least `count` detections: the number of objects in the densest image."""

    def compute_fingerprint(self) -> str | None:
        """A string that changes whenever the weights do. Define it for weights outside torch, so that runs resume."""
        return None

    def get_loss_task(self, term: str) -> LossTask | None:
        """The task that the loss term named `term` trains, or None for neither or both. By default its name decides."""
        return "localization" if _LOCALIZATION_TERM.search(term) else "classification"

    def losses(self, pixels: Tensor, targets: Sequence[Targets]) -> dict[str, Tensor]:
        """The training loss as named, weighted scalars, with normalisation frozen and dropout off."""
        raise BenchError(f"{type(self).__name__} cannot be attacked: {self.why_no_loss or _NO_LOSSES}.")

    def losses_and_detections(
        self, pixels: Tensor, targets: Sequence[Targets]
    ) -> tuple[dict[str, Tensor], list[Detections]]:
        """Both at once. Override it where they can share a forward pass."""
        return self.losses(pixels, targets), self.detect(pixels.detach())


def is_built_in(detector: Detector) -> bool:
    """Whether `detector` is one of bench's adapters, as opposed to a user's class."""
    return type(detector).__module__.startswith("bench.")


def mark_non_finite(detections: Sequence[Detections], finite: Tensor) -> list[Detections]:
    """Give one NaN detection to each image whose entry in `finite` (N booleans) is False.

    Score thresholds and NMS drop NaN silently, so a broken network would otherwise score 0.
    """
    return [
        image_detections if is_finite else _create_nan_detection(image_detections)
        for image_detections, is_finite in zip(detections, finite.tolist(), strict=True)
    ]


def _create_nan_detection(like: Detections) -> Detections:
    return Detections(like.boxes.new_zeros(1, 4), like.scores.new_full((1,), torch.nan), like.labels.new_zeros(1))


def _set_training_mode(module: nn.Module, mode: bool) -> None:
    module.training = mode
    for child in module.children():
        try:
            child.train(mode)
        except NotImplementedError:  # raised by an exported module, which is `child` or lies within it
            _set_training_mode(child, mode)
