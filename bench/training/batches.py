"""Training batches. Each depends only on the seed and the step, so a resumed run sees the same ones."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bench.corruptions import NAMES
from bench.corruptions.apply import corrupt
from bench.data.dataset import Sample
from bench.data.images import read_image
from bench.detectors.contract import Detector, Targets
from bench.detectors.targets import targets_of
from bench.detectors.trainable import Batch
from bench.training import ranks

_DECODERS = 4


@dataclass(frozen=True)
class Batches:
    samples: Sequence[Sample]
    upright: Sequence[bool]
    """Whether each image is taller than wide. Like shapes are batched together, to waste little on padding."""
    to_model: NDArray[np.int64]
    size: int
    seed: int
    corrupted: bool
    replays: int = 1
    """How many steps in a row take each batch."""

    @property
    def per_epoch(self) -> int:
        return math.ceil(len(self.samples) / self.size)

    def stream(self, model: Detector, device: torch.device, first: int, end: int) -> Iterator[Batch]:
        """This rank's share of steps `first` to `end`."""
        start, replayed = divmod(first, self.replays)
        batches = self._loaded(model, device, start, math.ceil(end / self.replays))
        return islice((batch for batch in batches for _ in range(self.replays)), replayed, replayed + end - first)

    def _loaded(self, model: Detector, device: torch.device, first: int, end: int) -> Iterator[Batch]:
        """The next batch's images are decoded while one is trained on."""
        picks = (pick for batch in self._picks(first, end) for pick in ranks.share_of(batch))
        share = self.size // ranks.count()
        with ThreadPoolExecutor(_DECODERS) as pool:
            started = ((sample, draw, pool.submit(read_image, sample)) for sample, draw in picks)
            waiting = deque(islice(started, share))
            while waiting:
                waiting.extend(islice(started, share))
                ready = [waiting.popleft() for _ in range(share)]
                yield _on_one_canvas([self._prepared(model, device, s, draw, job.result()) for s, draw, job in ready])

    def _picks(self, first: int, end: int) -> Iterator[list[tuple[Sample, int]]]:
        """For each batch, its samples, each with the number that decides its augmentation."""
        for epoch in range(first // self.per_epoch, math.ceil(end / self.per_epoch)):
            random = np.random.RandomState([self.seed, epoch])  # its stream is the same in every NumPy release
            order = random.permutation(len(self.samples))
            order = order[np.argsort(np.asarray(self.upright)[order], kind="stable")]
            batches = np.resize(order, (self.per_epoch, self.size))  # the last is filled up from the first
            batches = batches[random.permutation(self.per_epoch)]
            draws = random.randint(2**31, size=batches.shape, dtype=np.int64)
            for index, (batch, numbers) in enumerate(zip(batches, draws, strict=True), epoch * self.per_epoch):
                if first <= index < end:
                    yield [(self.samples[each], int(number)) for each, number in zip(batch, numbers, strict=True)]

    def _prepared(
        self, model: Detector, device: torch.device, sample: Sample, draw: int, decoded: NDArray[np.uint8]
    ) -> tuple[Tensor, Targets]:
        image = torch.from_numpy(decoded).to(device).permute(2, 0, 1).contiguous()
        if self.corrupted:
            image = corrupt(image, NAMES[draw // 2 % len(NAMES)], 1, seed=draw)
        pixels = model.resize(image[None])[0]
        boxes, labels = targets_of(sample, self.to_model, image, pixels)
        if draw % 2:
            left, top, right, bottom = boxes.unbind(1)
            pixels, boxes = (
                pixels.flip(2),
                torch.stack([pixels.shape[2] - right, top, pixels.shape[2] - left, bottom], 1),
            )
        return pixels, Targets(boxes, labels)


def _on_one_canvas(images: Sequence[tuple[Tensor, Targets]]) -> Batch:
    sizes = [(pixels.shape[1], pixels.shape[2]) for pixels, _ in images]
    canvas = images[0][0].new_zeros(len(images), 3, *map(max, zip(*sizes, strict=True)), dtype=torch.float32)
    for slot, (pixels, _), (height, width) in zip(canvas, images, sizes, strict=True):
        slot[:, :height, :width] = pixels
    return Batch(canvas, sizes, [targets for _, targets in images])
