"""Makes an image a strip at a time on a CPU, so that the steps in between stay in its cache. A GPU takes it whole.

A pixel's arithmetic is the same in any strip, so the strips' size changes nothing but the time.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from bench.corruptions.pixels import Source

PIXELS_PER_STRIP = 160_000
COLUMNS_PER_STRIP = 128


def row_strips(source: Source) -> list[slice]:
    return _split(source.height, max(1, PIXELS_PER_STRIP // source.width), source.device)


def column_strips(width: int, device: torch.device) -> list[slice]:
    return _split(width, COLUMNS_PER_STRIP, device)


def _split(size: int, step: int, device: torch.device) -> list[slice]:
    step = step if device.type == "cpu" else size
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def by_rows(source: Source, make: Callable[[slice], Tensor]) -> Tensor:
    """(3, H, W) uint8, from a function that gives the grey levels of some rows."""
    image = torch.empty(3, source.height, source.width, dtype=torch.uint8, device=source.device)
    for rows in row_strips(source):
        image[:, rows] = make(rows)
    return image


def by_columns(source: Source, make: Callable[[slice], Tensor], size: tuple[int, int] | None = None) -> Tensor:
    """The same by columns, which suits filters: a strip needs no rows but its own. `size` is another (H, W)."""
    height, width = size or (source.height, source.width)
    image = torch.empty(3, height, width, dtype=torch.uint8, device=source.device)
    for columns in column_strips(width, source.device):
        image[:, :, columns] = make(columns)
    return image
