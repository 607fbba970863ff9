"""Checks and times every CUDA path, on generated data, with no download.

python -m tests.speed.cuda [--device cpu]

On a CPU it runs the same lines at tiny sizes, to show that they run: its figures then mean nothing.
"""

import argparse
import json
import sys
import tempfile
import time
import traceback
import warnings
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from bench.cells import CORRUPTED
from bench.corruptions.apply import corrupted_versions
from bench.data.demo import demo_folder
from bench.data.loading import load_dataset
from bench.devices import repeatable_kernels
from bench.evaluation.view import decoded
from tests.speed import peer_run, whole_run
from tests.speed.attack import attack_row
from tests.speed.gfl_r50 import write_gfl_r50
from tests.speed.rows import Row
from tests.speed.training_step import training_rows

COCO_VAL_IMAGES = 5000


class Sizes(NamedTuple):
    photos: tuple[tuple[int, int], ...]
    input: tuple[int, int]
    batch: int
    images: int
    """For each timing of the large model; the small one is scored on as many."""
    workers: int
    epochs: int


FULL = Sizes(((640, 480), (640, 427), (480, 640), (640, 480), (500, 375)), (1333, 800), 25, 12, 16, 4)
TINY = Sizes(((96, 64), (64, 96)), (96, 64), 2, 1, 3, 1)


class Checks:
    """Each of `STEPS` asserts what must agree, and yields its rows."""

    STEPS = ("corruptions", "waits", "scores", "audit", "attack", "training", "half_precision", "compiling", "sweep")

    def __init__(self, device, folder):
        self.device, self.folder, self.on_gpu = device, folder, device == "cuda"
        self.sizes = FULL if self.on_gpu else TINY
        self.photos = _write_photos(folder / "photos", self.sizes.photos)
        self.dataset = load_dataset(self.photos)
        self.large = write_gfl_r50(folder / "r50.pth", self.dataset, pretrained=False, scale=self.sizes.input)

    @cached_property
    def small(self):
        """A model that has learnt something, so that its AP can be compared."""
        options = {"epochs": self.sizes.epochs, "device": self.device, "out": self.folder / "small", "quiet": True}
        return bench.train("std", "demo", **options)

    def corruptions(self):
        image, conditions = self._image(0), list(CORRUPTED.values())
        seconds, ours = self._timed(lambda: list(corrupted_versions(image, conditions, 0)))
        gaps = [
            (one.cpu().short() - other).abs()
            for one, other in zip(ours, corrupted_versions(image.cpu(), conditions, 0), strict=True)
        ]
        close, cell = min(((gap <= 1).float().mean().item(), cell) for gap, cell in zip(gaps, CORRUPTED, strict=True))
        note = f"at worst {close:.2%} of values within one grey level of the CPU's ({cell})"
        yield Row("75 corruptions, {}x{}".format(*self.sizes.photos[0]), seconds, target="under 40 ms", note=note)
        assert close >= 0.99, note

    def waits(self):
        detector = self._detector()
        pixels = self._batch(detector)
        targets = [bench.Targets(pixels.new_tensor([[8, 8, 50, 50]]), pixels.new_zeros(1).long())]

        def gradient():
            leaf = pixels[:1].clone().requires_grad_()
            torch.autograd.grad(sum(detector.losses(leaf, targets).values()), leaf)

        for work, run in [
            (f"GFL-R50's detections, a batch of {len(pixels)}", partial(detector.detect, pixels)),
            ("GFL-R50's input gradient, one image", gradient),
        ]:
            seconds, waits = self._timed(run)[0], self._waits(run)
            yield Row(work, seconds, note=f"{waits} host synchronisations")
            assert waits <= 2, f"{work}: {waits} host synchronisations"

    def scores(self):
        """Rounding, and TF32 in the convolutions, are all that may differ."""
        _, expected = self._scored(bench.run, "cpu", only="clean,pgd")
        seconds, found = self._scored(bench.run, self.device, only="clean,pgd")
        pairs = {cell: (found.cells[cell]["AP"], own["AP"]) for cell, own in expected.cells.items()}
        note = ", ".join(f"{cell} {here:.1f} (CPU {there:.1f})" for cell, (here, there) in pairs.items())
        yield Row("A small trained model's clean and attacked AP", seconds, note=note)
        assert pairs["clean"][1] > 0, "the model has learnt nothing"
        assert all(
            here == pytest.approx(there, abs=1 if cell == "clean" else 3) for cell, (here, there) in pairs.items()
        )

    def audit(self):
        seconds, result = self._scored(bench.audit, self.device, limit=min(4, self.sizes.images))
        audited, attacked = result.summary["audited"]["AP"], result.cells["pgd-4"]["AP"]
        yield Row("`bench.audit` of that model", seconds, note=f"audited AP {audited:.1f}, PGD-4 {attacked:.1f}")
        assert audited <= attacked

    def attack(self):
        # TF32 keeps three digits, so more of the smallest gradients change their sign.
        yield attack_row(self.large, self.photos, self.device, self.sizes.images, same_pixels=0.9)

    def training(self):
        steps = {"warm_up": 5, "timed": 15} if self.on_gpu else {"warm_up": 1, "timed": 1, "batch_size": 2}
        yield from training_rows(self.large, self.photos, self.device, **steps, udfa=False)

    def half_precision(self):
        detector = self._detector()
        detect = partial(detector.detect, self._batch(detector))
        exact_seconds, exact = self._timed(detect)[0], self._scored(bench.run, self.device)[1].summary["mPC"]["AP"]
        for precision in ("bfloat16", "float16"):
            with torch.autocast(self.device, getattr(torch, precision)):
                seconds, _ = self._timed(detect)
            half = self._scored(bench.run, self.device, config={"precision": precision})[1].summary["mPC"]["AP"]
            note = f"the small model's mPC {half:.2f}, and {exact:.2f} in float32"
            yield Row(f"GFL-R50's batch in {precision}", seconds, "float32", exact_seconds, note=note)
            assert half == pytest.approx(exact, abs=1), note

    def compiling(self):
        eager, compiled = self._detector(), self._detector()
        whole_run.assert_scores_are_stock_mmdets(eager, self.large, self.dataset.samples[0], tolerance=5e-3)
        compiled.compile_detection()
        started, graphs = time.perf_counter(), torch._dynamo.utils.counters["stats"]
        for index in range(len(self.sizes.photos)):
            pixels = self._batch(eager, index)[index % 2 :]
            for ours, plain in zip(compiled.detect(pixels), eager.detect(pixels), strict=True):
                torch.testing.assert_close(ours.scores[:20], plain.scores[:20], rtol=0, atol=5e-3)
        cost, pixels = time.perf_counter() - started, self._batch(eager)
        ours, theirs = (self._timed(partial(detector.detect, pixels))[0] for detector in (compiled, eager))
        saved = (theirs - ours) * len(CORRUPTED) / len(pixels)
        repaid = f"repaid after {cost / saved:.0f} images" if saved > 0 else "never repaid"
        note = f"{graphs['unique_graphs']} graphs for {len(set(self.sizes.photos))} sizes in {cost:.0f} s, {repaid}"
        yield Row("GFL-R50's batch, compiled", ours, "eager", theirs, note=note)

    def sweep(self):
        ours = {}
        for name, settings in [("eager", {"compile": False}), ("compiled", {"compile": True})]:
            timing = (self._detector(), self.photos, self.sizes.images, self.device)
            ours[name] = whole_run.seconds_per_image(*timing, warm_up="pgd-1,fog", **settings)
        torch.cuda.empty_cache()
        for workers, target in [(None, "10x"), (self.sizes.workers, "4x")]:
            # Whole rounds of the workers, and more than they load ahead.
            first = workers or 2
            samples = self.dataset.samples[: first + max(3 * first, 2 * self.sizes.images)]
            run = (self.large, samples[:first], samples[first:], self.folder, self.device, workers)
            theirs = peer_run.seconds_per_image(*run)
            peer = f"{peer_run.NAME} {f'with {workers} workers' if workers else 'as shipped'}"
            for name, seconds in ours.items():
                note = f"COCO val in {COCO_VAL_IMAGES * seconds / 60:.0f} minutes; {whole_run.EXTRAPOLATED}"
                yield Row(f"Whole run, GFL-R50, {name}, per image", seconds, peer, theirs, target, note)

    def _detector(self):
        return bench.load_detector(self.large, device=self.device)

    def _image(self, index):
        return decoded(self.dataset.samples[index], torch.device(self.device))

    def _batch(self, detector, index=0):
        return detector.resize(self._image(index)[None]).float().repeat(self.sizes.batch, 1, 1, 1)

    def _scored(self, verb, device, **options):
        checkpoint, started = self.small, time.perf_counter()
        options = {"limit": max(2, self.sizes.images), "out": tempfile.mkdtemp(dir=self.folder)} | options
        result = verb(checkpoint, "demo", device=device, quiet=True, **options)
        return time.perf_counter() - started, result

    def _timed(self, work):
        """The median after one run to warm up, and the answer."""
        times = []
        for _ in range(6 if self.on_gpu else 2):
            started = time.perf_counter()
            with repeatable_kernels():  # as in the sweep
                answer = work()
            torch.get_device_module(self.device).synchronize()
            times.append(time.perf_counter() - started)
        return median(times[1:]), answer

    def _waits(self, work):
        watch = torch.cuda.set_sync_debug_mode if self.on_gpu else lambda _: None
        with warnings.catch_warnings(record=True, action="always") as caught:
            watch("warn")
            try:
                work()
            finally:
                watch("default")
        return sum("called a synchronizing" in str(each.message) for each in caught)


def _write_photos(folder, sizes):
    """The demo's scenes at COCO's sizes, as grainy JPEGs."""
    source, random = load_dataset(demo_folder(), "train"), np.random.default_rng(0)
    images, annotations = [], []
    for part in ("train2017", "annotations"):
        (folder / part).mkdir(parents=True)
    for index, sample in enumerate(source.samples[:100]):
        size, name = sizes[index % len(sizes)], f"{index:03}.jpg"
        pixels = np.asarray(Image.open(sample.path).resize(size)) + random.normal(0, 4, (*size[::-1], 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / "train2017" / name, quality=90)
        images.append({"id": index, "file_name": name, "width": size[0], "height": size[1]})
        for box, label in zip(sample.boxes * np.tile(np.divide(size, sample.size), 2), sample.labels, strict=True):
            corner, sides = box[:2], box[2:] - box[:2]
            known = {"id": len(annotations) + 1, "image_id": index, "category_id": int(label), "iscrowd": 0}
            annotations.append(known | {"bbox": [*corner, *sides], "area": sides.prod()})
    categories = [{"id": label, "name": name} for label, name in enumerate(source.classes)]
    content = json.dumps({"images": images, "annotations": annotations, "categories": categories})
    (folder / "val2017").symlink_to("train2017")
    for split in ("train", "val"):
        (folder / "annotations" / f"instances_{split}2017.json").write_text(content)
    return folder


def checked_rows(device, steps=Checks.STEPS):
    """A step that fails does not stop the others: time on a GPU is dear."""
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(device, Path(folder))
        for step in steps:
            started = time.perf_counter()
            try:
                yield from getattr(checks, step)()
            except Exception:
                traceback.print_exc()
                failed.append(step)
            print(f"{step}: {time.perf_counter() - started:.0f} s", file=sys.stderr, flush=True)
    assert not failed, f"failed: {', '.join(failed)}"


def rows():
    if torch.cuda.is_available():
        yield from checked_rows("cuda")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", nargs="+", choices=Checks.STEPS, default=Checks.STEPS)
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. --device cpu runs the same lines at tiny sizes.")
    for row in checked_rows(arguments.device, arguments.only):
        print(row, flush=True)


if __name__ == "__main__":
    main()
