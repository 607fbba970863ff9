"""Decides whether an image's boxes refer to its stored pixels or to the result of its EXIF orientation."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from bench.data.image_headers import ImageHeader, read_header

type ExifOrientation = Literal["auto", "apply", "ignore"]
type _Size = tuple[int, int]

_EVIDENCE_LOCK = threading.Lock()  # decoder threads share one scan of the headers


def infer_from_size(header: ImageHeader, annotated_size: _Size | None) -> bool | None:
    """Whether the labelling tool applied the orientation. None if `annotated_size` fits both ways, or neither."""
    fits_upright, fits_stored = annotated_size == header.upright_size, annotated_size == header.stored_size
    return None if fits_upright == fits_stored else fits_upright


@dataclass(frozen=True, eq=False)
class OrientationPolicy:
    """The rule for one split. It reads image headers only on demand."""

    setting: ExifOrientation = "apply"
    tool_applies_exif: bool = False
    """True if the format's own tool is known to display images upright."""
    annotated_sizes: Sequence[tuple[Path, _Size]] = field(default=(), repr=False)
    """The split's images whose size the annotations state."""

    def should_apply(self, header: ImageHeader, annotated_size: _Size | None) -> bool | None:
        """Whether to apply the image's orientation. None if that is ambiguous."""
        if header.orientation == 1:
            return False
        if (applied := infer_from_size(header, annotated_size)) is not None:
            return applied
        if self.setting != "auto":
            return self.setting == "apply"
        with _EVIDENCE_LOCK:
            evidence = self._evidence
        if evidence:
            return True in evidence if len(evidence) == 1 else None
        return True if self.tool_applies_exif else None

    def ignores_unconfirmed_tag(self, path: Path, size: _Size | None) -> bool:
        """True if the image's orientation is ignored although no annotated size of its own requires that."""
        if self.setting == "apply" or (self.setting == "auto" and not self.annotated_sizes):
            return False
        if (header := read_header(path)) is None or header.orientation == 1:
            return False
        is_confirmed = bool(self.annotated_sizes) and infer_from_size(header, size) is not None
        return not is_confirmed and self.should_apply(header, size) is False

    @cached_property
    def _evidence(self) -> set[bool]:
        """For the split's quarter turns of non-square images, whether the tool applied them."""
        headers = ((read_header(path), size) for path, size in self.annotated_sizes)
        outcomes = (infer_from_size(header, size) for header, size in headers if header)
        return {applied for applied in outcomes if applied is not None}
