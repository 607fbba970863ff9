"""Decodes images to RGB, and checks all of a dataset's before a run."""

import hashlib
import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from bench.corruptions import SMALLEST_SIDE
from bench.data.dataset import Dataset, Sample
from bench.data.image_headers import get_header, open_image, read_header
from bench.data.limits import IMAGE_BYTES, IMAGE_PIXELS, read_limited
from bench.data.orientation import OrientationPolicy
from bench.errors import BenchError, listing

_MAX_LISTED = 50
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_STORED = _UPRIGHT | {6: _UPRIGHT[8], 8: _UPRIGHT[6]}  # the inverse transforms
_AMBIGUITY = (
    "and the annotations do not show whether the labelling tool applied it. In the config, set exif_orientation: apply "
    "if the boxes were drawn on the upright images, or exif_orientation: ignore if on the stored pixels."
)


class _AmbiguousOrientationError(BenchError):
    """Neither the annotations nor `exif_orientation` tell whether to apply an image's EXIF orientation."""


def read_image(sample: Sample) -> NDArray[np.uint8]:
    """The image as a writable HWC RGB array, turned the way that its boxes were drawn."""
    return np.array(_decode(sample, _read_bytes(sample)))


def read_image_size(path: Path, policy: OrientationPolicy) -> tuple[int, int] | None:
    """The width and height that `read_image` gives when none is annotated, from the header. None if it is unusable."""
    if (header := read_header(path)) is None:
        return None
    return header.upright_size if policy.should_apply(header, None) else header.stored_size


def upright_size(path: Path) -> tuple[int, int] | None:
    return read_image_size(path, OrientationPolicy("apply"))


def check_images(dataset: Dataset) -> str:
    """Decode every image, and name all unusable ones in one error. Returns a sha256 of names and file contents."""
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        outcomes = list(zip(dataset.samples, pool.map(_check, dataset.samples), strict=True))
    total = f"of the {len(outcomes)} images of {dataset.name}"
    if problems := [outcome.problem for _, outcome in outcomes if outcome.problem]:
        # Missing files come last, so that a long list of them hides no other fault.
        problems.sort(key=lambda problem: problem.endswith("was not found"))
        shown = _MAX_LISTED if any(sample.path for sample in dataset.samples) else 5
        raise BenchError(f"{len(problems)} {total} cannot be used: {listing(problems, shown, '; ')}.")
    if ambiguous := [sample.path.name for sample, outcome in outcomes if outcome.is_ambiguous and sample.path]:
        raise BenchError(
            f"{len(ambiguous)} {total} are turned or mirrored by an EXIF orientation ({listing(ambiguous, 3)}), "
            f"{_AMBIGUITY}"
        )
    hashes = sorted((sample.name, outcome.digest) for sample, outcome in outcomes)
    return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()


class _CheckOutcome(NamedTuple):
    digest: str = ""
    problem: str = ""
    is_ambiguous: bool = False


def _check(sample: Sample) -> _CheckOutcome:
    """The file's hash, or what is wrong with it. Only text is kept, so memory stays flat."""
    try:
        content = _read_bytes(sample)
        _decode(sample, content)
    except _AmbiguousOrientationError:
        return _CheckOutcome(is_ambiguous=True)
    except BenchError as error:
        return _CheckOutcome(problem=str(error).removesuffix("."))
    return _CheckOutcome(hashlib.sha256(content).hexdigest())


def _read_bytes(sample: Sample) -> bytes:
    if sample.path is None:
        raise BenchError(f"image {sample.name!r} was not found.")
    return read_limited(sample.path, IMAGE_BYTES)


def _decode(sample: Sample, content: bytes) -> Image.Image:
    try:
        with open_image(io.BytesIO(content)) as stored:
            # Pillow applies a TIFF's orientation itself, as it loads.
            if not (is_upright := stored.format == "TIFF"):
                stored.load()
            header = get_header(stored)
            stored.load()
            image = _to_rgb(stored)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BenchError(f"{sample.path} is over the limit of {IMAGE_PIXELS:,} pixels.") from None
    except MemoryError:
        raise BenchError(f"{sample.path} does not fit in the memory that is free.") from None
    except UnidentifiedImageError:
        raise BenchError(f"{sample.path} is {'not an image' if content else 'empty'}.") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise BenchError(f"{sample.path} cannot be decoded ({error}).") from None

    if sample.size is not None and sample.size not in (header.stored_size, header.upright_size):
        (width, height), annotated = header.upright_size, f"{sample.size[0]}x{sample.size[1]}"
        raise BenchError(f"{sample.path} is {width}x{height}, but is annotated as {annotated}.")
    if min(image.size) < SMALLEST_SIDE:
        raise BenchError(f"{sample.path} is {image.width}x{image.height}, under {SMALLEST_SIDE} pixels on a side.")
    should_apply = sample.orientation_policy.should_apply(header, sample.size)
    if should_apply is None:
        raise _AmbiguousOrientationError(f"{sample.path} has EXIF orientation {header.orientation}, {_AMBIGUITY}")
    if header.orientation == 1 or should_apply == is_upright:
        return image
    return image.transpose((_UPRIGHT if should_apply else _STORED)[header.orientation])


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips 16-bit grey to white.
        pixels = np.asarray(image)
        if image.mode == "F" or pixels.min() < 0 or pixels.max() > 0xFFFF:
            raise ValueError("its pixels are neither 8 nor 16 bits")
        image = Image.fromarray((pixels >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")  # going straight to RGB warns of a palette's transparency
    return image if image.mode == "RGB" else image.convert("RGB")
