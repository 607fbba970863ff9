"""The end of a run of COCO's size and of ten times that: made-up detections go from a journal to a report."""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from bench.cells import CLEAN, CORRUPTED, all_cells
from bench.config import load_config
from bench.data.classes import match_classes
from bench.evaluation.folder import publish
from bench.evaluation.journal import open_journal
from bench.evaluation.records import dataset_record, environment_record, protocol_record
from bench.evaluation.summary import score_cells
from bench.results import Result
from tests.scoring.coco_like import made_up_dataset, made_up_detections, write_journal
from tests.speed.rows import Row

SEED = 2027  # not the one that the scorer was tuned on
FEW_CELLS = [CLEAN, "fog-1", "fog-5"]


def write(folder, images, cells):
    """Cells of one severity share their detections, which saves making them, and none of the scoring."""
    data = made_up_dataset(images, SEED)
    severities = {cell: CORRUPTED[cell][1] if cell in CORRUPTED else 5 * (cell != CLEAN) for cell in cells}
    found = {each: made_up_detections(data, SEED + each, damage=each / 3) for each in set(severities.values())}
    write_journal(folder, data, {cell: found[severity] for cell, severity in severities.items()})


def finish(folder, images, cells):
    """Seconds and CPU seconds from the journal to result.json and report.html, and the peak memory in bytes."""
    data, settings = made_up_dataset(images, SEED), load_config()
    names = [sample.name for sample in data.samples]
    started, worked = time.perf_counter(), time.process_time()
    with open_journal(folder) as journal:
        scored, summary, _ = score_cells(data, ((cell, journal.detections(cell, names)) for cell in cells), settings)
    dataset = dataset_record(data, match_classes(data.classes, data, {}), data) | {"images_sha256": None}
    records = {"name": "made up", "sha256": "0" * 64}, dataset, protocol_record(data, settings), environment_record()
    publish(Result("made up", *records, scored, summary, folder))
    seconds = time.perf_counter() - started, time.process_time() - worked
    assert list(Result.load(folder).cells) == cells
    return *seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def row(images, cells, target):
    # A new process for each step, so that the peak is the scoring's own.
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            pool.submit(write, folder, images, cells).result()
            seconds, cpu, peak = pool.submit(finish, folder, images, cells).result()
        size = sum(file.stat().st_size for file in folder.iterdir())
    note = f"{cpu:.1f} s of CPU, {peak / 1e6:,.0f} MB at the peak; the run's folder has {size / 1e6:,.0f} MB"
    return Row(f"Journal to report, {images:,} images x {len(cells)} cells", seconds, target=target, note=note)


def rows():
    yield row(5000, list(all_cells(load_config().attack.steps)), "5 minutes, 4 GB")
    for images in (5000, 20_000, 50_000):
        yield row(images, FEW_CELLS, "linear")
