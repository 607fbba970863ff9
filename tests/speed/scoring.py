"""Scoring beside pycocotools, and `bench score` and `bench export`, on made-up data in COCO's proportions."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from numpy.testing import assert_allclose

import bench
from bench.cells import CLEAN
from bench.config import load_config
from bench.data.coco_results import read_detections
from bench.data.loading import load_dataset
from bench.evaluation.summary import score_cells
from bench.results import Result
from bench.scoring import METRICS
from bench.scoring.scorer import Scorer
from bench.scoring.sizes import SIZES
from tests.scoring.coco_like import made_up_dataset, made_up_detections, write_annotations, write_journal
from tests.speed.rows import Row

SEED = 2027  # not the one that the scorer was tuned on
PEER = """
import json, sys, time
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
truth = COCO(sys.argv[1])
found = truth.loadRes(sys.argv[2])
started = time.perf_counter()
evaluation = COCOeval(truth, found, "bbox")
evaluation.evaluate()
evaluation.accumulate()
evaluation.summarize()
print(json.dumps([time.perf_counter() - started, (100 * evaluation.stats[:6]).tolist()]))
"""


def timed(work, repeats=3):
    """The median time, and the last outcome. `work` takes the number of the repeat."""
    seconds = []
    for repeat in range(repeats):
        started = time.perf_counter()
        outcome = work(repeat)
        seconds.append(time.perf_counter() - started)
    return sorted(seconds)[repeats // 2], outcome


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def rows_for(folder, images):
    size, truth, run = f"{images:,} images", folder / "instances_val.json", folder / "run"
    data = made_up_dataset(images, SEED)
    write_annotations(truth, data)
    write_journal(run, data, {CLEAN: made_up_detections(data, SEED)})

    seconds, file = timed(lambda _: bench.export(run))
    yield Row(f"`bench.export`, {size}", seconds, note=f"writes {file.stat().st_size / 1e6:.1f} MB")
    yield Row(f"`bench export`, {size}, whole process", timed(lambda _: python("-m", "bench", "export", run))[0])

    whole, printed = timed(lambda _: python("-c", PEER, truth, file), repeats=1 if images > 500 else 3)
    in_memory, expected = json.loads(printed.splitlines()[-1])
    data, settings = load_dataset(truth), load_config()
    found, _ = read_detections(file, data)
    plain, scores = timed(lambda _: Scorer(data, 0).score(found))
    assert_allclose([*scores.mean, *scores.by_size[:, 0]], expected, rtol=0, atol=1e-6)
    if images > 500:
        yield Row(f"Scoring {size}, in memory", plain, "pycocotools", in_memory, "50x")
        seconds, _ = timed(lambda _: score_cells(data, [(CLEAN, found)], settings))
        note = f"{settings.replicates} replicates, and error types"
        yield Row("The same, with intervals", seconds, "pycocotools, without", in_memory, "20x", note)

    yield Row(f"`bench.score`, {size}", timed(lambda n: bench.score(truth, file, out=folder / f"api{n}"))[0])
    command = ["-m", "bench", "score", "--data", truth, "--detections", file, "--out"]
    seconds, _ = timed(lambda n: python(*command, folder / f"cli{n}"))
    cell = Result.load(folder / "cli0").cells[CLEAN]
    figures = [cell[metric] for metric in METRICS] + [cell["by_size"][name]["AP"] for name in SIZES]
    assert_allclose(figures, expected, rtol=0, atol=1e-6)
    note = "with intervals and the report"
    yield Row(f"`bench score`, {size}, whole process", seconds, "a pycocotools script", whole, note=note)


def rows():
    for images in (100, 5000):
        with tempfile.TemporaryDirectory() as scratch:
            yield from rows_for(Path(scratch), images)
