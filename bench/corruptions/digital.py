"""Contrast, elastic transform, pixelation and JPEG compression."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bench.corruptions import filters, libjpeg, taps
from bench.corruptions.draws import Draws
from bench.corruptions.pixels import Axis, Source, as_columns, transpose, truncate, upload
from bench.corruptions.strips import by_columns, by_rows, column_strips, row_strips

CONTRAST_FACTORS = (0.4, 0.3, 0.2, 0.1, 0.05)
ELASTIC_STRENGTHS = (12.5, 16.25, 21.25, 25.0, 30.0)
PIXELATE_SCALES = (0.6, 0.5, 0.4, 0.3, 0.25)
JPEG_QUALITIES = (25, 18, 15, 10, 7)


def contrast(source: Source, severity: int, draws: Draws) -> Tensor:
    factor = CONTRAST_FACTORS[severity - 1]
    # Whole numbers add up alike in any order; a row's sum is below 2**24 for widths up to 65,793.
    sums = torch.cat([source.levels[:, rows].float().sum(2) for rows in row_strips(source)], 1).long().sum(1)
    pull = sums.float().mul_((1 - factor) / (source.height * source.width))
    return by_rows(source, lambda rows: truncate(source.levels[:, rows].float().mul_(factor).add_(pull[:, None, None])))


def elastic_transform(source: Source, severity: int, draws: Draws) -> Tensor:
    height, width = source.height, source.width
    limit = 0.005 * height * ELASTIC_STRENGTHS[severity - 1]  # the reference uses the height for both directions
    noise = as_columns(draws.uniform(limit, 2, height, width))
    across = taps.gaussian(source.across, 0.01 * width, reach=3, border=taps.reflect_edge)
    down = taps.gaussian(Axis(height, 2, source.device), 0.01 * height, reach=3, border=taps.reflect_edge)
    parts = column_strips(width, source.device)
    shifts = torch.cat([filters.separable(noise, across=across.part(columns), down=down) for columns in parts], 2)
    # `grid_sample` measures from the centre, in halves of the side.
    x = torch.arange(width, dtype=torch.float32, device=source.device) - (width - 1) / 2
    y = torch.arange(height, dtype=torch.float32, device=source.device) - (height - 1) / 2

    def strip(rows: slice) -> Tensor:
        grid = shifts[:, rows]
        grid[0].add_(x).mul_(2 / width)
        grid[1].add_(y[rows, None]).mul_(2 / height)
        grid = grid.permute(1, 2, 0)[None]
        warped = functional.grid_sample(source.values[None], grid, padding_mode="reflection", align_corners=False)
        return truncate(warped[0])

    return by_rows(source, strip)


def pixelate(source: Source, severity: int, draws: Draws) -> Tensor:
    """Pillow's box reduction, which rounds after each axis, then its nearest-neighbour enlargement."""
    scale = PIXELATE_SCALES[severity - 1]
    height, width = int(source.height * scale), int(source.width * scale)
    across, down = _box_means(source.across, width), _box_means(source.down, height)

    def strip(columns: slice) -> Tensor:
        # Only the columns under these boxes become floats, with a few to spare for taps of no weight.
        first, end = columns.start * source.width // width, columns.stop * source.width // width + 3
        boxes = across.part(columns)
        boxes = boxes._replace(indices=boxes.indices - first)
        narrow = filters.mix_columns(source.column_levels[first:end].float(), boxes).add_(0.501).floor_()
        return truncate(filters.mix_rows(narrow, down), slack=0.501)

    small = by_columns(source, strip, (height, width))
    wide = as_columns(small).index_select(0, _nearest(width, source.width, source.device))
    rows = _nearest(height, source.height, source.device)
    # To change the layout later, at full size, would take as long as all the rest.
    if source.interleaved:
        return transpose(wide, 3 * source.width).view(height, -1, 3).index_select(0, rows).permute(2, 0, 1)
    return transpose(wide, source.width).view(3, height, -1).index_select(1, rows)


@taps.kept
def _box_means(size: int, reduced: int) -> taps.Table:
    """The mean of the pixels whose centres lie in each box. The arithmetic follows Pillow's, which settles ties."""
    span = size / reduced
    centres = (np.arange(reduced)[:, None] + 0.5) * span
    first, end = (centres - span / 2 + 0.5).astype(np.int64), (centres + span / 2 + 0.5).astype(np.int64)
    indices = first + np.arange((end - first).max())
    gaps = (indices - centres + 0.5) * (1 / span)
    inside = (indices < np.minimum(end, size)) & (gaps > -0.5) & (gaps <= 0.5)
    return taps.repeat_edge(indices, size), inside / inside.sum(axis=1, keepdims=True)


@lru_cache(maxsize=64)
def _nearest(size: int, enlarged: int, device: torch.device) -> Tensor:
    """The pixel that each enlarged one copies. Pillow adds up its steps, and the rounding settles ties."""
    steps = np.full(enlarged, size / enlarged)
    steps[0] /= 2
    return upload(steps.cumsum().astype(np.int64), device)


def jpeg_compression(source: Source, severity: int, draws: Draws) -> Tensor:
    return upload(libjpeg.round_trip(source.array, JPEG_QUALITIES[severity - 1]), source.device).permute(2, 0, 1)


def jpeg_compressions(source: Source, severities: Iterable[int]) -> Tensor:
    """Several severities as (N, 3, H, W), which reach the device in one copy."""
    versions = np.stack([libjpeg.round_trip(source.array, JPEG_QUALITIES[severity - 1]) for severity in severities])
    return upload(versions, source.device).permute(0, 3, 1, 2)
