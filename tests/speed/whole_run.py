"""The whole protocol beside mmdet's test_robustness.py, which makes 76 passes and no attack."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import bench
from bench.cli.long_job import keep_freed_memory
from bench.data.images import read_image
from bench.data.loading import load_dataset
from bench.evaluation.journal import Journal
from tests.speed import peer_run
from tests.speed.gfl_r50 import write_gfl_r50
from tests.speed.rows import COCO206, TEACHER, VOC5, Row
from tests.support import stock_mmdet

SEED = 0
EXTRAPOLATED = "the peer's 75 corrupted passes are 5 x its 15 of severity 3"


def rows():
    with tempfile.TemporaryDirectory() as name:
        yield whole_process_row(Path(name), images=25)
        yield large_model_row(Path(name), COCO206, images=2)


def whole_process_row(folder, images):
    options = ["--checkpoint", TEACHER, "--data", VOC5, "--limit", images, "--seed", SEED, "--device", "cpu"]
    ours, _ = peer_run.timed_process(["-m", "bench", "run", *options, "--out", "run"], folder)
    theirs, clean = peer_run.whole_process(TEACHER, load_dataset(VOC5).limited(images, SEED).samples, folder)
    assert bench.Result.load(folder / "run").cells["clean"]["AP50"] == pytest.approx(clean, abs=0.1)
    return Row(f"Whole run, the teacher, {images} images, whole process", ours, peer_run.NAME, theirs, "3x")


def large_model_row(folder, data, images, scale=(1333, 800)):
    dataset = load_dataset(data)
    checkpoint = write_gfl_r50(folder / "r50.pth", dataset, pretrained=True, scale=scale)
    timed = dataset.limited(images, SEED).samples
    theirs = peer_run.seconds_per_image(checkpoint, timed[-1:], timed, folder, "cpu")
    detector = bench.load_detector(checkpoint)
    assert_scores_are_stock_mmdets(detector, checkpoint, timed[0])
    ours = seconds_per_image(detector, data, images, "cpu")
    work = f"Whole run, GFL-R50 at {scale[0]}x{scale[1]}, CPU, per image after warm-up"
    return Row(work, ours, peer_run.NAME, theirs, "1.4x", f"{images} images; {EXTRAPOLATED}")


class _Swept(Exception):
    pass


def seconds_per_image(detector, data, images, device, warm_up="pgd-1,fog-3", **settings):
    """Of `bench.run` with all 79 cells, from the first image's resizing until the last is saved."""
    keep_freed_memory()  # as the command does
    _sweep_seconds(detector, data, 1, only=warm_up, device=device, config=settings)
    return _sweep_seconds(detector, data, images, device=device, config=settings) / images


def _sweep_seconds(detector, data, images, **options):
    starts, ends, resize, add = [], [], detector.resize, Journal.add

    def watched_resize(pixels):
        starts.append(time.perf_counter())
        return resize(pixels)

    def watched_add(*given, **named):
        add(*given, **named)
        ends.append(time.perf_counter())
        if len(ends) == images:
            raise _Swept

    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(detector, "resize", watched_resize),
        patch.object(Journal, "add", watched_add),
        pytest.raises(_Swept),
    ):
        bench.run(detector, data, limit=images, seed=SEED, out=out, quiet=True, **options)
    return ends[-1] - starts[0]


@torch.no_grad()
def assert_scores_are_stock_mmdets(detector, checkpoint, sample, tolerance=1e-4):
    """An untrained model's scores lie too close together to pair its boxes, so they are compared in order."""
    device, image = next(detector.parameters()).device, read_image(sample)
    stock, config = stock_mmdet.load(checkpoint)
    batch = stock_mmdet.prepared(stock.to(device), config, image)
    (own,) = stock.predict(batch["inputs"], batch["data_samples"], rescale=False)
    (found,) = detector.detect(detector.resize(torch.from_numpy(image).to(device).permute(2, 0, 1)[None]).float())
    assert len(found.scores)
    torch.testing.assert_close(found.scores, own.pred_instances.scores, rtol=0, atol=tolerance)
