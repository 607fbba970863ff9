"""Linear filters and resampling along one axis, as tables of taps. Each is built on the host and kept on the device."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Concatenate, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bench.corruptions.pixels import Axis, upload

Indices = NDArray[np.integer]
Weights = NDArray[np.floating]
Border = Callable[[Indices, int], Indices]
# Output position `i` is the sum over `k` of `weights[i, k]` times the input at `indices[i, k]`.
Table = tuple[Indices, Weights]

KEPT_TABLES = 1024  # each side of an image takes about 80


class Taps(NamedTuple):
    """A table as `embedding_bag` takes it, repeated for each plane. The first two are (planes, outputs, taps)."""

    indices: Tensor
    weights: Tensor
    starts: Tensor

    def part(self, outputs: slice) -> "Taps":
        indices, weights = self.indices[:, outputs].contiguous(), self.weights[:, outputs].contiguous()
        return Taps(indices, weights, self.starts[: indices.shape[0] * indices.shape[1]])


def kept[**Settings](build: Callable[Concatenate[int, Settings], Table]) -> Callable[Concatenate[Axis, Settings], Taps]:
    """Turn a function of an axis's size into one of the axis, whose result is ready for use and remembered."""

    @wraps(build)
    def taps(axis: Axis, /, *arguments: Settings.args, **options: Settings.kwargs) -> Taps:
        return _on_device(build, axis, arguments, tuple(options.items()))

    return taps


@lru_cache(maxsize=KEPT_TABLES)
def _on_device(
    build: Callable[..., Table], axis: Axis, arguments: tuple[object, ...], options: tuple[tuple[str, object], ...]
) -> Taps:
    indices, weights = build(axis.size, *arguments, **dict(options))
    indices = np.stack([indices + plane * axis.size for plane in range(axis.planes)], dtype=np.int32)
    weights = np.stack([weights.astype(np.float32, order="C")] * axis.planes)
    starts = np.arange(0, indices.size, indices.shape[2], dtype=np.int32)
    return Taps(*(upload(array, axis.device) for array in (indices, weights, starts)))


def repeat_edge(indices: Indices, size: int) -> Indices:
    """a a | a b c"""
    return np.minimum(np.maximum(indices, 0), size - 1)


def reflect_edge(indices: Indices, size: int) -> Indices:
    """b a | a b c"""
    return np.where(indices < 0, -1 - indices, np.minimum(indices, 2 * size - 1 - indices))


def mirror_edge(indices: Indices, size: int) -> Indices:
    """c b | a b c"""
    return np.minimum(abs(indices), 2 * size - 2 - indices)


def bell(offsets: Indices, sigma: float) -> Weights:
    """Gaussian weights that sum to one."""
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    return np.asarray(weights / weights.sum())


def sliding(size: int, offsets: Indices, weights: Weights, border: Border) -> Table:
    """The same weights around every position."""
    indices = border(np.arange(size, dtype=np.int32)[:, None] + offsets.astype(np.int32), size)
    return indices, np.broadcast_to(weights, indices.shape)


@kept
def gaussian(size: int, sigma: float, *, reach: float, border: Border) -> Table:
    """A Gaussian blur, cut off at `reach` sigmas."""
    radius = int(reach * sigma + 0.5)
    offsets = np.arange(-radius, radius + 1)
    return sliding(size, offsets, bell(offsets, sigma), border)


def zoom(crop: int, factor: float, *, start: int = 0, limit: int | None = None) -> Table:
    """Linear enlargement of `crop` positions from `start`, with the ends aligned. Keeps the first `limit` outputs."""
    length = round(crop * factor)
    positions = np.arange(length)[:limit] * ((crop - 1) / (length - 1))
    before = positions.astype(np.int64)
    fractions = positions - before
    weights = np.stack([1 - fractions, fractions], axis=1)
    weights[positions > crop - 1] = 0  # SciPy gives black where rounding pushes the last position past the edge
    return start + repeat_edge(before[:, None] + np.arange(2), crop), weights
