"""The image being corrupted, and conversions of its pixels."""

import zlib
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# More than float32 loses in a filter, so that a flat area does not drop a level when it is truncated.
ROUNDING_SLACK = 2**-11


class Axis(NamedTuple):
    """What a filter runs along: so many planes, one after the other, of `size` positions each."""

    size: int
    planes: int
    device: torch.device


class Source:
    """A clean image and what its corruptions share. Nothing here may be changed in place but `zoom_sums`."""

    def __init__(self, image: Tensor) -> None:
        self._image = image
        self.device = image.device
        _, self.height, self.width = image.shape
        self.interleaved = is_interleaved(image)
        self.across, self.down = Axis(self.width, 1, self.device), Axis(self.height, 3, self.device)
        # By step: how many layers so far, and their sum in the strip that starts at each column.
        self.zoom_sums: dict[float, tuple[int, dict[int, Tensor]]] = {}

    @cached_property
    def levels(self) -> Tensor:
        """(3, H, W) uint8."""
        return as_planes(self._image)

    @cached_property
    def values(self) -> Tensor:
        """(3, H, W) float32, on 0..255."""
        return self.levels.float()

    @cached_property
    def column_levels(self) -> Tensor:
        """(W, 3, H) uint8."""
        return as_columns(self._image)

    @cached_property
    def columns(self) -> Tensor:
        """(W, 3, H) float32, as `filters.separable` takes it."""
        return self.column_levels.float()

    @cached_property
    def array(self) -> NDArray[np.uint8]:
        """(H, W, 3) uint8, on the host."""
        return interleave(self._image).cpu().numpy()

    @cached_property
    def digest(self) -> str:
        """A hash of the size and the pixels, whatever their layout and device.

        A checksum will do, since two images that collide merely share their draws.
        """
        return f"{self.height}x{self.width} {zlib.crc32(self.array.data)}"


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """The array as a tensor on `device`, without waiting for the work queued on a GPU."""
    tensor = torch.from_numpy(array)
    # A copy from pageable memory may wait, even when asked not to.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def transpose(tensor: Tensor, rows: int) -> Tensor:
    """Read the elements as a matrix of so many rows, and give its transpose, contiguous.

    A channel shuffle of one channels-last pixel is just that, and on a CPU it is vectorised, as `t().contiguous()` is
    not: 4 times faster for floats, 8 for bytes.
    """
    count = tensor.numel()
    pixel = tensor.contiguous().as_strided((1, count, 1, 1), (count, 1, count, count))
    return torch.channel_shuffle(pixel, rows).view(-1, rows)


def is_interleaved(image: Tensor) -> bool:
    """Whether a (3, H, W) image lies in memory as (H, W, 3)."""
    return image.permute(1, 2, 0).is_contiguous()


def as_columns(image: Tensor) -> Tensor:
    """(C, H, W) to contiguous (W, C, H), which is one transpose away from either layout in memory."""
    channels, height, width = image.shape
    if is_interleaved(image):
        return transpose(image.permute(1, 2, 0), height).view(width, channels, height)
    return transpose(image, channels * height).view(width, channels, height)


def as_planes(image: Tensor) -> Tensor:
    """(3, H, W), contiguous."""
    if is_interleaved(image):
        return transpose(as_columns(image), image.shape[2]).view(image.shape)
    return image.contiguous()


def interleave(image: Tensor) -> Tensor:
    """(3, H, W) to contiguous (H, W, 3)."""
    channels, height, width = image.shape
    if is_interleaved(image):
        return image.permute(1, 2, 0)
    return transpose(as_columns(image), width * channels).view(height, width, channels)


def truncate(values: Tensor, slack: float = ROUNDING_SLACK) -> Tensor:
    """Clip to 0..255 and drop the fraction, as the reference does, giving int16. Overwrites `values`."""
    return values.add_(slack).to(torch.int16).clamp_(0, 255)
