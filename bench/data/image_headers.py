"""Opens image files, and reads their stored size and EXIF orientation."""

import os
import re
import warnings
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

from PIL import ExifTags, Image

from bench.data.files import IMAGE_SUFFIXES
from bench.data.limits import IMAGE_PIXELS

# IMAGE_PIXELS is lower than Pillow's limit, so its warning would only add lines to the error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Pillow warns of each damaged EXIF entry that it skips.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")

_PNG_TRAILER_BYTES = 1 << 17
_PNG_METADATA = re.compile(rb"eXIf|Raw profile type exif|XML:com\.adobe\.xmp")


class ImageHeader(NamedTuple):
    stored_size: tuple[int, int]
    orientation: int
    """The EXIF value, 1 to 8. It is 1 (no transform) if the tag is absent or damaged."""

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.stored_size[::-1] if self.orientation >= 5 else self.stored_size


def open_image(stream: IO[bytes]) -> Image.Image:
    image = Image.open(stream, formats=_get_formats())
    if image.width * image.height > IMAGE_PIXELS:
        raise Image.DecompressionBombError
    return image


def get_header(image: Image.Image) -> ImageHeader:
    """Call it before a TIFF is loaded, which removes the tag, and after a PNG is, whose tag may follow the pixels."""
    try:
        # The PNG plug-in's own getexif would decode the whole image.
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # Pillow's EXIF parser raises many types
        tag = None
    header = ImageHeader(image.size, int(tag) if tag is not None and tag in range(2, 9) else 1)
    if image.format == "TIFF":  # its `size` may already be the upright one
        tags = image.getexif()
        return header._replace(stored_size=(tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]))
    return header


def read_header(path: Path) -> ImageHeader | None:
    """None if the file is unusable: `check_images` reports the cause."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as stream, open_image(stream) as image:
            if image.format == "PNG":
                stream.seek(max(0, stream.seek(0, os.SEEK_END) - _PNG_TRAILER_BYTES))
                if _PNG_METADATA.search(stream.read()):
                    image.load()
            return get_header(image)
    except Exception:  # Pillow's decoders raise many types on damaged files
        return None


@cache
def _get_formats() -> tuple[str, ...]:
    """Not all that Pillow knows: it would hand PostScript named .jpg to Ghostscript."""
    known = Image.registered_extensions()
    return tuple(dict.fromkeys(known[suffix] for suffix in IMAGE_SUFFIXES if known.get(suffix) in Image.OPEN))
