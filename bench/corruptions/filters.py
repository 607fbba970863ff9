"""Applies linear filters, with results that depend on neither TF32 nor the number of threads.

A filter along one axis is applied by `embedding_bag`, which sums weighted rows in a fixed order.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bench.corruptions.pixels import transpose
from bench.corruptions.taps import Taps, bell

STREAK_BITS = 16
Line = dict[tuple[int, int], int]  # the weight of the pixel so far down and to the right


def mix_rows(planes: Tensor, taps: Taps) -> Tensor:
    """Filter contiguous (C, H, W) float32 planes along H."""
    channels, _, width = planes.shape
    indices, weights = taps.indices.view(-1), taps.weights.view(-1)
    rows = torch.embedding_bag(planes.view(-1, width), indices, taps.starts, per_sample_weights=weights)[0]
    return rows.view(channels, -1, width)


def mix_columns(columns: Tensor, taps: Taps) -> Tensor:
    """Filter (W, C, H) along W, giving (C, H, W)."""
    width, channels, height = columns.shape
    mixed = mix_rows(columns.view(1, width, -1), taps)
    return transpose(mixed, mixed.shape[1]).view(channels, height, -1)


def separable(columns: Tensor, *, across: Taps, down: Taps) -> Tensor:
    """Filter (W, C, H) along both axes, giving (C, H, W)."""
    return mix_rows(mix_columns(columns, across), down)


def fading_line(height: int, width: int, *, radius: int, sigma: float, degrees: float) -> Line:
    """Whole weights that fade from the line's start, and add up to 2**STREAK_BITS if it fits in the image."""
    # Rounding the running total keeps the weights' sum exact.
    running = np.rint(bell(np.arange(2 * radius + 1), sigma).cumsum() * (1 << STREAK_BITS))
    sine, cosine = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
    line: Line = {}
    for distance, weight in enumerate(np.diff(running, prepend=0)):
        down, right = math.ceil(distance * sine - 0.5), math.ceil(distance * cosine - 0.5)
        if abs(down) >= height or abs(right) >= width:
            break  # the reference drops the rest of the line, and its share of the light
        if weight:
            line[down, right] = line.get((down, right), 0) + int(weight)
    return line


def streak(planes: Tensor, line: Line, rows: slice) -> Tensor:
    """Some rows of (C, H, W) planes of whole numbers below 2**15, smeared along a line.

    The sums are int32, and so exact. They come back multiplied by 2**STREAK_BITS.
    """
    channels, height, width = planes.shape
    downs, rights = zip(*line, strict=True)
    top, left = -min(downs), -min(rights)
    first, end = rows.start - top, rows.stop + max(downs)
    margins = left, max(rights), max(0, -first), max(0, end - height)
    padded = functional.pad(planes[:, max(0, first) : end].float(), margins, mode="replicate").int()
    total = padded.new_zeros(channels, rows.stop - rows.start, width)
    shape, strides = total.shape, padded.stride()
    for (down, right), weight in line.items():
        total.add_(padded.as_strided(shape, strides, (top + down) * strides[1] + left + right), alpha=weight)
    return total
