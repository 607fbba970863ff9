"""The 75 corruptions beside imagecorruptions on one core, and `bench corrupt` on all cores."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import cv2
import imagecorruptions
import numpy as np
import torch
from PIL import Image

import bench
from bench.corruptions import NAMES, SEVERITIES
from bench.corruptions.apply import corrupted_versions
from tests.speed.rows import COCO206, Row

PEER = "imagecorruptions"
CONDITIONS = [(name, severity) for name in NAMES for severity in SEVERITIES]
NOT_RANDOM = ("defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression")
PHOTOS = sorted((COCO206 / "val2017").glob("*.jpg"))[:9]
SECONDS_PER_TYPE = 1.5  # a type is timed on more photos until this is spent
DATASET_IMAGES = 20


def rows():
    with one_core():
        small = photos(64, 64)[0]
        for name, severity in CONDITIONS:  # numba compiles, and the noises' tables are built
            reference(small, name, severity), bench.corrupt(small, name, severity)
        vga = photos(640, 480)
        calls = separate_calls(vga)
        yield calls
        yield sweep(vga, calls.peer_seconds)
        yield separate_calls(photos(1920, 1080))
    yield command("one photo", 1, PHOTOS[0])
    yield command(f"{DATASET_IMAGES} images of coco206", DATASET_IMAGES, COCO206, "--limit", DATASET_IMAGES)


@contextmanager
def one_core():
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def photos(width, height):
    return [np.array(Image.open(path).convert("RGB").resize((width, height))) for path in PHOTOS]


def reference(image, name, severity):
    return imagecorruptions.corrupt(image, severity, name)


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def all_severities(corrupt, image, name):
    return timed(lambda: [corrupt(image, name, severity) for severity in SEVERITIES])


def type_seconds(images, name):
    """The medians of bench and its peer, taking turns."""
    times = []
    for image in images:
        our_seconds, ours = all_severities(bench.corrupt, image, name)
        their_seconds, theirs = all_severities(reference, image, name)
        if name in NOT_RANDOM and not times:
            for one, other in zip(ours, theirs, strict=True):
                assert np.mean(abs(one.astype(np.int16) - other) <= 1) >= 0.99, name
        times.append((our_seconds, their_seconds))
        if np.sum(times) > SECONDS_PER_TYPE:
            break
    return np.median(times, axis=0)


def separate_calls(images):
    height, width, _ = images[0].shape
    first = sum(all_severities(bench.corrupt, images[-1], name)[0] for name in NAMES)
    seconds = {name: type_seconds(images, name) for name in NAMES}
    ratios = sorted((theirs / ours, name) for name, (ours, theirs) in seconds.items())
    lowest = ", ".join(f"{name} {ratio:.2f}x" for ratio, name in ratios[:3])
    ours, theirs = np.sum(list(seconds.values()), axis=0)
    work, note = f"75 calls of `bench.corrupt`, {width}x{height}, one core", f"lowest: {lowest}"
    return Row(work, ours, PEER, theirs, "10x, no type slower", f"{note}; the size's first image {first:.2f} s")


def sweep(images, peer_seconds):
    times = []
    for image in images[:5]:
        tensor = torch.from_numpy(image).permute(2, 0, 1).contiguous()
        seconds, versions = timed(partial(list, corrupted_versions(tensor, CONDITIONS, 0)))
        times.append(seconds)
    for condition, version in zip(CONDITIONS, versions, strict=True):
        assert torch.equal(version, bench.corrupt(tensor, *condition)), condition
    return Row("The sweep's `corrupted_versions`, all 75, 640x480, one core", median(times), PEER, peer_seconds, "10x")


def command(source, images, *arguments):
    with tempfile.TemporaryDirectory() as out:
        line = [sys.executable, "-m", "bench", "corrupt", *map(str, arguments), "--out", out, "--device", "cpu"]
        seconds, _ = timed(lambda: subprocess.run(line, check=True, capture_output=True))
        sizes = [file.stat().st_size for file in Path(out).rglob("*.png")]
    assert len(sizes) == images * len(CONDITIONS)
    return Row(
        f"`bench corrupt`, {source}, whole process", seconds, note=f"{len(sizes)} files, {sum(sizes) / 1e6:.0f} MB"
    )
