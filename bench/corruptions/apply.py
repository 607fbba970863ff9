"""Corrupt an image once, or in many ways that share their work."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from numbers import Integral
from typing import overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bench.corruptions import FAMILIES, NAMES, SEVERITIES, SMALLEST_SIDE, blur, digital, noise, weather
from bench.corruptions.draws import Draws
from bench.corruptions.pixels import Source, as_planes, interleave
from bench.errors import BenchError, suggest

_MODULES = {"noise": noise, "blur": blur, "weather": weather, "digital": digital}
_CORRUPTIONS: dict[str, Callable[[Source, int, Draws], Tensor]] = {
    name: getattr(_MODULES[family], name) for family, names in FAMILIES.items() for name in names
}


@overload
def corrupt(image: Tensor, name: str, severity: int, seed: int = 0) -> Tensor: ...
@overload
def corrupt(image: NDArray[np.uint8], name: str, severity: int, seed: int = 0) -> NDArray[np.uint8]: ...
def corrupt(image: Tensor | NDArray[np.uint8], name: str, severity: int, seed: int = 0) -> Tensor | NDArray[np.uint8]:
    """A corrupted copy of a uint8 RGB image: an HWC array, or a CHW or NCHW tensor on any device.

    The result depends on the pixels and the arguments alone. An image in a batch comes out as it would by itself.
    """
    _checked((name, severity))
    _check_seed(seed)
    if isinstance(image, np.ndarray):
        _check_image(image, "HWC")
        # Torch takes neither negative strides nor read-only memory.
        shareable = image if image.flags.writeable and min(image.strides) > 0 else image.copy()
        source = Source(torch.from_numpy(shareable).permute(2, 0, 1))
        return interleave(_apply(source, name, severity, seed)).numpy()
    if not isinstance(image, Tensor):
        raise BenchError(f"The image must be a NumPy array or a torch tensor, not {type(image).__name__}.")
    _check_image(image, "CHW", "NCHW")
    if image.ndim == 3:
        return as_planes(_apply(Source(image), name, severity, seed))
    batch = image.new_empty(image.shape)
    for index, single in enumerate(image):
        batch[index] = _apply(Source(single), name, severity, seed)
    return batch


def corrupted_versions(image: Tensor, conditions: Iterable[tuple[str, int]], seed: int) -> Iterator[Tensor]:
    """What `corrupt` gives for a CHW tensor under each (name, severity), lazily and in order, but faster.

    The image must not change until the last version has been taken.
    """
    if not isinstance(image, Tensor):
        raise BenchError(f"The image must be a torch tensor, not {type(image).__name__}.")
    _check_image(image, "CHW")
    _check_seed(seed)
    return _versions(Source(image), conditions, seed)


def _versions(source: Source, conditions: Iterable[tuple[str, int]], seed: int) -> Iterator[Tensor]:
    for name, run in groupby(map(_checked, conditions), key=lambda condition: condition[0]):
        severities = (severity for _, severity in run)
        if name == "jpeg_compression":
            while together := list(islice(severities, len(SEVERITIES))):
                yield from map(as_planes, digital.jpeg_compressions(source, together))
        else:
            yield from (as_planes(_apply(source, name, severity, seed)) for severity in severities)


def _apply(source: Source, name: str, severity: int, seed: int) -> Tensor:
    draws = Draws(lambda: f"{source.digest} {int(seed)} {name} {int(severity)}".encode(), source.device)
    return _CORRUPTIONS[name](source, int(severity), draws)


def _check_image(image: Tensor | NDArray[np.uint8], *layouts: str) -> None:
    if image.dtype != (torch.uint8 if isinstance(image, Tensor) else np.uint8):
        raise BenchError(f"The image must be uint8, on 0..255, not {image.dtype}.")
    layout = next((layout for layout in layouts if len(layout) == image.ndim), None)
    if layout is None or image.shape[layout.index("C")] != 3:
        kind = "tensor" if isinstance(image, Tensor) else "array"
        raise BenchError(f"An image {kind} must be {' or '.join(layouts)} with 3 channels, not {tuple(image.shape)}.")
    height, width = image.shape[layout.index("H")], image.shape[layout.index("W")]
    if min(height, width) < SMALLEST_SIDE:
        raise BenchError(f"The image must be at least {SMALLEST_SIDE} pixels a side, not {width}x{height}.")


def _checked(condition: tuple[str, int]) -> tuple[str, int]:
    name, severity = condition
    if name not in NAMES:
        raise BenchError(f"Unknown corruption {name!r}. {suggest(str(name), NAMES)}")
    if not _is_integer(severity) or severity not in SEVERITIES:
        raise BenchError(f"The severity must be an integer from 1 to 5, not {severity!r}.")
    return name, severity


def _check_seed(seed: int) -> None:
    if not _is_integer(seed):
        raise BenchError(f"The seed must be an integer, not {seed!r}.")


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
