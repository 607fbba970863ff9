"""The random numbers of one corrupted image: the same on every device and library version."""

import hashlib
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from bench.corruptions import pcg

WORD_BITS = 16
WORD_VALUES = 1 << WORD_BITS


def word_quantiles(bits: int = WORD_BITS) -> Tensor:
    """The number in (0, 1) that each word of this width stands for: the middle of its share of the interval."""
    return (torch.arange(1 << bits, dtype=torch.float64, device="cpu") + 0.5) / (1 << bits)


@cache
def normal_quantiles(device: torch.device) -> Tensor:
    """The standard normal value that each word stands for."""
    quantiles: Tensor = torch.special.ndtri(word_quantiles())
    return quantiles.to(device, torch.float32)


def look_up(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`, several times faster on a CPU."""
    return table.index_select(0, indices.flatten()).view(indices.shape)


class Draws:
    """A private stream of random numbers.

    NumPy keeps a bit generator's raw output fixed across versions, but not its distributions, and torch's generators
    differ between devices. So only raw bits are taken.
    """

    def __init__(self, key: Callable[[], bytes], device: torch.device) -> None:
        self._key = key  # called on the first draw, so that the types which draw nothing never hash the image
        self._device = device

    @cached_property
    def _bits(self) -> np.random.PCG64:
        return np.random.PCG64(int.from_bytes(hashlib.sha256(self._key()).digest(), "little"))

    def fraction(self) -> float:
        """One number, uniform on [0, 1)."""
        return (int(self._bits.random_raw()) >> 11) / (1 << 53)

    def words(self, *shape: int) -> Tensor:
        """A uint16 tensor, uniform on 0..65535."""
        count = torch.Size(shape).numel()
        if self._device.type == "cpu":
            raw = torch.from_numpy(self._bits.random_raw(-(-count // 4)).view(np.int64))
        else:
            raw = pcg.raw_outputs(self._bits, -(-count // 4), self._device)
        # Each quarter is read as signed, then raised by half the range, which flips its top bit.
        return raw.view(torch.int16).bitwise_xor_(-WORD_VALUES // 2)[:count].view(torch.uint16).view(shape)

    def uniform(self, limit: float, *shape: int) -> Tensor:
        """A float32 tensor, uniform on (-limit, limit)."""
        return self.words(*shape).float().sub_((WORD_VALUES - 1) / 2).mul_(2 * limit / WORD_VALUES)

    def normal(self, *shape: int) -> Tensor:
        """A float32 tensor of standard normal values."""
        return look_up(normal_quantiles(self._device), self.words(*shape).int())
