"""Takes one image through the protocol's cells, for one detector or several."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from bench.attacks.pgd import ascend, chosen_loss, starting_point
from bench.cells import CLEAN, CORRUPTED, attacked
from bench.config import Config
from bench.corruptions.apply import corrupted_versions
from bench.corruptions.resolution import compute_corruption_size, reduce_image
from bench.data.classes import ClassMatch
from bench.data.dataset import Boxes, Sample
from bench.detectors.contract import Detections, Detector
from bench.devices import is_out_of_memory, seeded
from bench.errors import BenchError
from bench.evaluation.protocol_changes import DEFAULT_SCORE_THRESHOLD
from bench.evaluation.view import View, decoded

# On a CPU, larger batches fall out of the cache and run slower.
_PIXELS_PER_BATCH = {"cpu": 400_000, "cuda": 28_000_000}


@dataclass
class Outcome:
    """One image's detections in each cell, and the attacked cells that a zero or non-finite gradient spoiled."""

    boxes: dict[str, Boxes] = field(default_factory=dict)
    without_gradient: set[str] = field(default_factory=set)
    notes: dict[str, Any] = field(default_factory=dict)


class Sweep:
    """One detector's part."""

    def __init__(self, detector: Detector, match: ClassMatch, settings: Config, device: torch.device) -> None:
        self.detector, self.match, self.settings, self.device = detector, match, settings, device
        self._largest_batch = settings.batch_size or len(CORRUPTED)
        self._attacked = attacked(settings.attack.steps)
        self._samples = {sample.name: sample for sample in match.dataset.samples}
        self._min_score = settings.score_threshold if settings.score_threshold > DEFAULT_SCORE_THRESHOLD else -math.inf

    def view(self, name: str, image: Tensor) -> View:
        return View(self.detector, self.match, self._samples[name], image, self._min_score)

    def get_corruption_size(self, height: int, width: int, resized: Tensor) -> tuple[int, int]:
        """The size at which to corrupt an image of `height` and `width` that the detector resizes to `resized`."""
        if self.settings.corruptions.resolution == "native":
            return height, width
        return compute_corruption_size(height, width, max(resized.shape[2:]))

    def picture(self, sample: Sample, cell: str) -> Tensor:
        """The cell's version of the image, made again: uint8 CHW, at the size at which it was attacked or corrupted."""
        image = decoded(sample, self.device)
        if cell == CLEAN:
            return image
        view = self.view(sample.name, image)
        if cell in self._attacked:
            steps = self._attacked[cell]
            return self._attack(view, self.settings.attack.step(steps), {steps: cell}, {}, {})[0].round().byte()
        size = self.get_corruption_size(image.shape[1], image.shape[2], view.pixels)
        return next(_versions(reduce_image(image, size), [cell], self.settings))

    def clean_and_attacked(self, view: View, cells: Sequence[str]) -> tuple[dict[str, Detections], dict[str, Tensor]]:
        """Detections; and for each attacked cell, whether all its gradients were usable."""
        found: dict[str, Detections] = {}
        usable: dict[str, Tensor] = {}
        trajectories: dict[float, dict[int, str]] = {}
        for cell in filter(self._attacked.__contains__, cells):
            steps = self._attacked[cell]
            trajectories.setdefault(self.settings.attack.step(steps), {})[steps] = cell
        for step_size, stops in trajectories.items():
            if self.settings.attack.start == "clean":
                stops[0] = CLEAN
            self._attack(view, step_size, stops, found, usable)
        if CLEAN in cells and CLEAN not in found:
            (found[CLEAN],) = self._detect(view, view.pixels, [CLEAN])
        return found, usable

    def _attack(
        self,
        view: View,
        step_size: float,
        stops: dict[int, str],
        found: dict[str, Detections],
        usable: dict[str, Tensor],
    ) -> Tensor:
        """Follow one trajectory. The pass that gives a step's gradient also gives the last step's detections."""
        attack, key, steps = self.settings.attack, (self.settings.seed, view.sample.name), max(stops)

        def objective(pixels: Tensor, taken: int) -> Tensor:
            with seeded(self.device, *key, taken):  # R-CNN's samplers draw from the global generator
                if condition := stops.get(taken):
                    terms, found[condition] = view.compute_losses_and_detections(pixels, view.targets, condition)
                else:
                    terms = view.compute_losses(pixels, view.targets, stops[steps])
            return chosen_loss(terms, attack.loss)

        pixels, fine = starting_point(view.pixels, attack, *key), []
        for reached, gradient in ascend(objective, view.pixels, pixels, eps=attack.eps, step_sizes=[step_size] * steps):
            fine.append(gradient.isfinite().all() & gradient.any())
            pixels = reached
        (found[stops[steps]],) = self._detect(view, pixels, [stops[steps]])
        if len(view.targets.labels):
            usable |= {cell: torch.stack(fine[:taken]).all() for taken, cell in stops.items() if taken}
        return pixels

    def _detect(self, view: View, pixels: Tensor, conditions: Sequence[str]) -> list[Detections]:
        return view.detect(pixels, conditions, self.settings.seed, conditions[0])

    def batch_size(self, view: View) -> int:
        fitting = max(1, _PIXELS_PER_BATCH[self.device.type] // view.pixels[0, 0].numel())
        return min(self.settings.batch_size or fitting, self._largest_batch)

    def detect_versions(self, view: View, resized: Mapping[str, Tensor]) -> list[Detections]:
        """All versions of an image share its shape, so they batch with no padding. Without memory, the batch halves."""
        found: list[Detections] = []
        precision = getattr(torch, self.settings.precision)
        while batch := list(resized)[len(found) :][: self._largest_batch]:
            try:
                with torch.autocast(self.device.type, precision, enabled=precision != torch.float32):
                    pixels = torch.cat([resized[cell] for cell in batch]).float()
                    found += self._detect(view, pixels, batch)
                continue
            except Exception as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback keeps the failed batch's tensors alive.
            self._largest_batch = len(batch) // 2
            torch.cuda.empty_cache()
        if precision != torch.float32 and any(each.boxes.dtype == precision for each in found):
            raise BenchError(
                f"The detector gave boxes in {self.settings.precision}, which moves them by whole pixels. Decode them "
                "outside torch.autocast, or set precision to float32."
            )
        return found


def evaluate(work: Sequence[tuple[Sweep, View, Sequence[str]]]) -> list[Outcome]:
    """Each detector's detections in its cells, on one image. Each corrupted version is made once, for all of them."""
    found, usable = zip(*(sweep.clean_and_attacked(view, cells) for sweep, view, cells in work), strict=True)
    sizes = [
        sweep.get_corruption_size(view.image.shape[1], view.image.shape[2], view.pixels) for sweep, view, _ in work
    ]
    for size in dict.fromkeys(sizes):
        indices = [index for index in range(len(work)) if sizes[index] == size]
        _detect_corrupted([work[index] for index in indices], [found[index] for index in indices], size)
    # Only now does anything come back from the device.
    return [
        Outcome(
            view.to_dataset({cell: detections[cell] for cell in cells}),
            {cell for cell, fine in gradients.items() if not fine},
        )
        for (_, view, cells), detections, gradients in zip(work, found, usable, strict=True)
    ]


def _detect_corrupted(
    work: Sequence[tuple[Sweep, View, Sequence[str]]], found: Sequence[dict[str, Detections]], size: tuple[int, int]
) -> None:
    """Add each detector's corrupted cells to its entry of `found`, corrupting the image at `size`."""
    left = [[cell for cell in CORRUPTED if cell in cells] for _, _, cells in work]
    waiting: list[dict[str, Tensor]] = [{} for _ in work]
    wanted = [cell for cell in CORRUPTED if any(cell in cells for cells in left)]
    if not wanted:
        return
    image = reduce_image(work[0][1].image, size)
    for cell, version in zip(wanted, _versions(image, wanted, work[0][0].settings), strict=True):
        for (sweep, view, _), own, batch, detections in zip(work, left, waiting, found, strict=True):
            if cell not in own:
                continue
            batch[cell] = sweep.detector.resize(version[None])
            view.input_sizes[cell] = batch[cell].shape[2:]
            if len(batch) >= sweep.batch_size(view) or cell == own[-1]:
                detections.update(zip(batch, sweep.detect_versions(view, batch), strict=True))
                batch.clear()


def _versions(image: Tensor, cells: Sequence[str], settings: Config) -> Iterator[Tensor]:
    as_bgr = settings.corruptions.channel_order == "bgr"
    conditions = [CORRUPTED[cell] for cell in cells]
    for version in corrupted_versions(image.flip(0) if as_bgr else image, conditions, settings.seed):
        yield version.flip(0) if as_bgr else version
