"""One image as one detector sees it, and the way back from its detections to the dataset's."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bench.data.classes import ClassMatch
from bench.data.dataset import Boxes, Sample
from bench.data.images import read_image
from bench.detectors.contract import Detections, Detector, Targets, is_built_in
from bench.detectors.targets import targets_of
from bench.devices import seeded
from bench.errors import BenchError, listing
from bench.evaluation.output_validation import (
    NanWatcher,
    find_loss_error,
    find_structure_error,
    find_value_error,
    has_dropped_nan,
)


def decoded(sample: Sample, device: torch.device) -> Tensor:
    """uint8 CHW."""
    return torch.from_numpy(read_image(sample)).to(device).permute(2, 0, 1).contiguous()


class View:
    """The parameters `condition` and `conditions` name the images of `pixels` in error messages."""

    def __init__(
        self, detector: Detector, match: ClassMatch, sample: Sample, image: Tensor, min_score: float = -np.inf
    ) -> None:
        self.detector, self.match, self.sample, self.image = detector, match, sample, image
        self.pixels = detector.resize(image[None]).float()
        self.input_sizes: dict[str, Sequence[int]] = {}
        """The height and width of the detector's input, for conditions in which they may differ from `pixels`."""
        self._min_score = min_score

    @cached_property
    def targets(self) -> Targets:
        return targets_of(self.sample, self.match.to_model, self.image, self.pixels)

    def detect(self, pixels: Tensor, conditions: Sequence[str], *key: object) -> list[Detections]:
        """`key` seeds whatever the detector draws at random, so that a resumed run gives the same numbers."""
        with torch.no_grad(), seeded(pixels.device, self.sample.name, *key), self._watch_call(pixels, conditions):
            return self._validate_structure(self.detector.detect(pixels), len(pixels), listing(conditions, 3))

    def compute_losses(self, pixels: Tensor, targets: Targets, condition: str) -> dict[str, Tensor]:
        with self._annotate_errors(condition):
            terms = self.detector.losses(pixels, [targets])
        self.raise_output_error(find_loss_error(terms), condition)
        return terms

    def compute_losses_and_detections(
        self, pixels: Tensor, targets: Targets, condition: str
    ) -> tuple[dict[str, Tensor], Detections]:
        with self._watch_call(pixels, [condition]):
            terms, output = self.detector.losses_and_detections(pixels, [targets])
            self.raise_output_error(find_loss_error(terms), condition)
            return terms, self._validate_structure(output, 1, condition)[0]

    def to_dataset(self, found: Mapping[str, Detections]) -> dict[str, Boxes]:
        """Copy all conditions from the device at once, undo the resize, and drop the classes that the dataset lacks."""
        if not found:
            return {}
        boxes, scores, labels = (torch.cat(parts).detach().cpu() for parts in zip(*found.values(), strict=True))
        class_count = len(self.detector.classes)
        if find_value_error(boxes, scores, labels, class_count):
            for condition, detections in found.items():
                self.raise_output_error(find_value_error(*detections, class_count), condition)
        ends = np.cumsum([len(each.scores) for each in found.values()])[:-1]
        columns = boxes.double().numpy(), scores.float().numpy(), self.match.to_dataset[labels.long().numpy()]
        return {
            condition: self._convert_boxes(Boxes(*rows), condition)
            for condition, *rows in zip(found, *(np.split(column, ends) for column in columns), strict=True)
        }

    def raise_output_error(self, problem: str | None, condition: str) -> None:
        if problem:
            raise BenchError(f"The detector {problem}, on the image '{self.sample.name}' in {condition}.")

    @contextmanager
    def _annotate_errors(self, condition: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, BenchError):  # the author of a detector needs its traceback
                error.add_note(f"The detector failed on the image '{self.sample.name}' in {condition}.")
            raise

    @contextmanager
    def _watch_call(self, pixels: Tensor, conditions: Sequence[str]) -> Iterator[None]:
        """The adapters report NaN themselves. A user's detector drops it at its own threshold."""
        watcher = NanWatcher()
        with self._annotate_errors(listing(conditions, 3)), nullcontext() if is_built_in(self.detector) else watcher:
            yield
        if watcher.has_found_nan():
            for image, condition in zip(pixels.detach().split(1), conditions, strict=True):
                if has_dropped_nan(self.detector, image):
                    self.raise_output_error("gave a box or score that is not a finite number", condition)

    def _convert_boxes(self, found: Boxes, condition: str) -> Boxes:
        height, width = self.input_sizes.get(condition, self.pixels.shape[2:])
        scale = (width / self.image.shape[2], height / self.image.shape[1]) * 2
        kept = (found.labels >= 0) & (found.scores >= self._min_score)
        return Boxes((found.boxes[kept] / scale).astype(np.float32), found.scores[kept], found.labels[kept])

    def _validate_structure(self, output: Sequence[Detections], image_count: int, condition: str) -> list[Detections]:
        self.raise_output_error(find_structure_error(output, image_count), condition)
        return [
            Detections(boxes, scores, labels)
            if scores.numel()
            else Detections(boxes.reshape(0, 4), scores.reshape(0), labels.reshape(0))
            for boxes, scores, labels in output
        ]
