"""Defocus, glass, motion and zoom blur."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bench.corruptions import filters, taps
from bench.corruptions.draws import WORD_BITS, Draws, look_up
from bench.corruptions.pixels import ROUNDING_SLACK, Source, as_columns, truncate
from bench.corruptions.strips import by_columns, by_rows

DEFOCUS_RADIUS_SOFTNESS = ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))
GLASS_SIGMA_REACH_PASSES = ((0.7, 1, 2), (0.9, 2, 1), (1.0, 2, 3), (1.1, 3, 2), (1.5, 4, 2))
# A chain of glass blur's copies goes on with a chance of at most 27/64, so 1 in 10**24 is longer than 2**6.
GLASS_CHAIN_DOUBLINGS = 6
MOTION_RADIUS_SIGMA = ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))
# The counts are those that the reference's floating-point ranges really have.
ZOOM_STEP_COUNT = ((0.01, 12), (0.01, 16), (0.02, 11), (0.02, 13), (0.03, 11))


def defocus_blur(source: Source, severity: int, draws: Draws) -> Tensor:
    """A disk is flat inside, so as a sum of horizontal boxes it has few terms: only those along its rim."""
    disk = DEFOCUS_RADIUS_SOFTNESS[severity - 1]
    boxes = _disk_as_boxes(*disk)
    downs = {half: _box_rows(source.down, disk, half) for half, (offsets, _) in enumerate(boxes) if len(offsets)}
    levels, margin = source.levels, len(boxes) - 1
    padded = torch.cat([levels[..., 1 : margin + 1].flip(2), levels, levels[..., -margin - 1 : -1].flip(2)], 2)

    def strip(columns: slice) -> Tensor:
        wide, width = padded[..., columns.start : columns.stop + 2 * margin].short(), columns.stop - columns.start
        box = wide.narrow(2, margin, width).clone()
        total = torch.zeros_like(box, dtype=torch.float32)
        for half_width in range(margin + 1):
            if half_width:
                box += wide.narrow(2, margin - half_width, width)
                box += wide.narrow(2, margin + half_width, width)
            if half_width in downs:
                total += filters.mix_rows(box.float(), downs[half_width])
        return truncate(total)

    return by_columns(source, strip)


@taps.kept
def _box_rows(size: int, disk: tuple[int, float], half_width: int) -> taps.Table:
    return taps.sliding(size, *_disk_as_boxes(*disk)[half_width], taps.mirror_edge)


@cache
def _disk_as_boxes(radius: int, softness: float) -> list[tuple[taps.Indices, taps.Weights]]:
    """For each half-width from 0, the rows of the softened disk that hold a box so wide, and the boxes' weights."""
    extent, soft_extent = (8, 1) if radius <= 8 else (radius, 2)
    offsets = np.arange(-extent, extent + 1)
    kernel = (offsets[:, None] ** 2 + offsets**2 <= radius**2).astype(np.float64)
    kernel /= kernel.sum()
    # The reference softens the disk inside its own square, mirrored, so the two largest sum to more than one.
    near = np.arange(-soft_extent, soft_extent + 1)
    indices, weights = taps.sliding(len(offsets), near, taps.bell(near, softness), taps.mirror_edge)
    for _ in range(2):
        kernel = (kernel[indices] * weights[..., None]).sum(axis=1).T

    steps = -np.diff(kernel[:, extent:], append=0).T
    present = abs(steps) > 1e-12
    widest = np.flatnonzero(present.any(axis=1))[-1]
    return [(offsets[present[half]], steps[half, present[half]]) for half in range(widest + 1)]


def glass_blur(source: Source, severity: int, draws: Draws) -> Tensor:
    sigma, reach, passes = GLASS_SIGMA_REACH_PASSES[severity - 1]
    across = taps.gaussian(source.across, sigma, reach=4, border=taps.repeat_edge)
    down = taps.gaussian(source.down, sigma, reach=4, border=taps.repeat_edge)

    def blur(image: Tensor, slack: float) -> Tensor:
        return by_columns(
            source, lambda columns: truncate(filters.separable(image, across=across.part(columns), down=down), slack)
        )

    blurred = blur(source.columns, ROUNDING_SLACK)
    origins = _glass_origins(source, reach, draws)
    for _ in range(passes - 1):
        origins = look_up(origins, _glass_origins(source, reach, draws))
    scattered = torch.stack([look_up(plane.flatten(), origins) for plane in blurred]).view_as(blurred)
    # Truncating twice, the reference loses 0, 1 or 2 levels in a flat area, as its rounding falls. Always lose 1.
    return blur(as_columns(scattered).float(), -ROUNDING_SLACK)


def _glass_origins(source: Source, reach: int, draws: Draws) -> Tensor:
    """The flat index from which each pixel has its value after one pass.

    The reference goes from the bottom right, overwriting each pixel with a neighbour. A neighbour later in the image
    has been overwritten already, so copies form chains. Pointer jumping follows them all at once.
    """
    height, width, span = source.height, source.width, 2 * reach
    choices = draws.words(height - span, width - span).int().mul_(span * span).bitwise_right_shift_(WORD_BITS)
    near = torch.arange(-reach, reach, dtype=torch.int32, device=source.device)
    moves = look_up((near[:, None] * width + near).flatten(), choices)
    moves = functional.pad(moves, (reach + 1, reach - 1, reach + 1, reach - 1)).flatten()
    positions = torch.arange(height * width, dtype=torch.int32, device=source.device)
    if reach == 1:  # no move leads forward
        return moves.add_(positions)
    chain_ends = moves.clamp(min=0).add_(positions)
    for _ in range(GLASS_CHAIN_DOUBLINGS):  # to check whether they are done would be a wait on a GPU
        chain_ends = look_up(chain_ends, chain_ends)
    return look_up(moves.add_(positions), chain_ends)


def motion_blur(source: Source, severity: int, draws: Draws) -> Tensor:
    radius, sigma = MOTION_RADIUS_SIGMA[severity - 1]
    degrees = -45 + 90 * draws.fraction()
    line = filters.fading_line(source.height, source.width, radius=radius, sigma=sigma, degrees=degrees)
    return by_rows(
        source, lambda rows: filters.streak(source.levels, line, rows).bitwise_right_shift_(filters.STREAK_BITS)
    )


def zoom_blur(source: Source, severity: int, draws: Draws) -> Tensor:
    """The mean of the image and its enlargements. A severity carries on from a milder one with the same step."""
    step, count = ZOOM_STEP_COUNT[severity - 1]
    done, totals = source.zoom_sums.pop(step, (1, {}))
    if done > count:
        done, totals = 1, {}
    # As `arange` rounds them; the last bit can change a crop.
    factors = [1 + index * ((1 + step) - 1) for index in range(done, count)]
    layers = [(_central_zoom(source.across, factor), _central_zoom(source.down, factor)) for factor in factors]

    def strip(columns: slice) -> Tensor:
        if columns.start not in totals:
            totals[columns.start] = source.levels[..., columns].float().mul_(2)  # the image, and its enlargement by 1
        total = totals[columns.start]
        for across, down in layers:
            total += filters.separable(source.columns, across=across.part(columns), down=down)
        return truncate(total * (1 / (count + 1)))

    source.zoom_sums = {step: (count, totals)}
    return by_columns(source, strip)


@taps.kept
def _central_zoom(size: int, factor: float) -> taps.Table:
    crop = math.ceil(size / factor)
    return taps.zoom(crop, factor, start=(size - crop) // 2, limit=size)
