"""What training needs of a detector, beyond scoring it."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from bench.detectors.contract import Detector, Targets


class Batch(NamedTuple):
    """Resized training images, each in the top left corner of one canvas, and their true boxes."""

    pixels: Tensor
    """N x 3 x H x W, RGB on 0..255. The model never reads the canvas outside an image, so no attack can use it."""
    sizes: Sequence[tuple[int, int]]
    """Each image's height and width."""
    targets: Sequence[Targets]


class Features(NamedTuple):
    backbone: Tensor
    """The backbone's last stage."""
    pyramid: Sequence[Tensor]
    """The neck's outputs, finest first."""


class Pass(NamedTuple):
    """What one forward pass of a batch gives."""

    terms: dict[str, Tensor]
    """The detection loss, as named, weighted terms."""
    features: Features

    @property
    def loss(self) -> Tensor:
        first, *rest = self.terms.values()
        return sum(rest, first)


class Trainable(Detector):
    """Calling it on a `Batch` gives a `Pass`. BatchNorm statistics are frozen and dropout is off."""

    @property
    @abstractmethod
    def backbone(self) -> nn.Module: ...

    @property
    @abstractmethod
    def strides(self) -> tuple[int, ...]:
        """Each pyramid level's stride in pixels. Empty if the model has no such pyramid."""

    @abstractmethod
    def forward(self, batch: Batch) -> Pass: ...

    @abstractmethod
    def features(self, batch: Batch) -> Features:
        """The features alone, without running the head."""

    @abstractmethod
    def image_losses(self, batch: Batch) -> Tensor:
        """Each image's own detection loss, without gradients, from one pass of the batch."""

    @abstractmethod
    def frozen_copy(self) -> "Trainable":
        """The model as it is now, made fast for passes that train nothing. Call it while the model is on the CPU."""

    @abstractmethod
    def to_checkpoint(self) -> dict[str, Any]:
        """`meta` and `state_dict`, as the adapter's framework loads them. Layers added by a method are left out."""
