"""The verbs that have no peer, through the command and in a process that has imported everything."""

import hashlib
import json
import os
import random
import statistics
import tempfile
import threading
import time
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from unittest.mock import patch

import bench
from bench.cli.long_job import keep_freed_memory
from bench.data.download import download
from bench.data.sources import SOURCES, Archive, Source
from tests.speed.peer_run import timed_process
from tests.speed.rows import TEACHER, VOC5, Row

DOWNLOAD = """
import json, sys
from bench.cli import main
from bench.data.sources import SOURCES, Archive, Source
SOURCES["coco"] = Source("", (Archive(*json.loads(sys.argv[1])),))
main(["download", "coco", "--out", "by-command"])
"""


def rows():
    keep_freed_memory()
    for word in ("--help", "list"):
        seconds = statistics.median(timed_process(["-m", "bench", word], None)[0] for _ in range(9))
        yield Row(f"`bench {word}`", seconds, target="0.3 s")
    bench.load_detector(TEACHER)
    for verb, images, only in [("run", 1, "clean"), ("run", 500, "clean"), ("audit", 1, "pgd"), ("audit", 10, "pgd")]:
        yield scoring_row(verb, images, only)
    yield several_checkpoints_row(checkpoints=3, images=5)
    for files in (10, 5000):
        yield download_row(files)


def timed(call, *arguments, **options):
    started = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - started


def scoring_row(verb, images, only):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--checkpoint", TEACHER, "--data", VOC5, "--limit", images, "--only", only]
        command, _ = timed_process(["-m", "bench", verb, *options], folder)
        call = timed(getattr(bench, verb), TEACHER, VOC5, limit=images, only=only, out=Path(folder, "api"), quiet=True)
    work = f"`bench {verb}{' --only clean' * (verb == 'run')} --limit {images}`, the teacher"
    return Row(work, command, note=f"API {call:.1f} s")


def several_checkpoints_row(checkpoints, images):
    names, options = [f"copy-{index}" for index in range(checkpoints)], {"limit": images, "quiet": True}
    with tempfile.TemporaryDirectory() as folder:
        together = timed(bench.run, [TEACHER] * checkpoints, VOC5, name=names, out=folder, **options)
        alone = timed(bench.run, TEACHER, VOC5, out=Path(folder, "alone"), **options)
        assert bench.Result.load(Path(folder, names[-1])).cells == bench.Result.load(Path(folder, "alone")).cells
    work = f"{checkpoints} checkpoints in one `bench.run`, {images} images"
    return Row(work, together, f"{checkpoints} x one run", checkpoints * alone)


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def download_row(files):
    """From a server on this machine, so it times the checksum and the unpacking, and no network."""
    photo = random.Random(0).randbytes(160_000)
    with (
        tempfile.TemporaryDirectory() as folder,
        HTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server,
    ):
        with zipfile.ZipFile(path := Path(folder, "val2017.zip"), "w") as archive:
            for index in range(files):
                archive.writestr(f"val2017/{index}.jpg", photo)
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        served = Archive(f"http://127.0.0.1:{server.server_port}/{path.name}", path.stat().st_size, sha256)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with patch.dict(os.environ, no_proxy="127.0.0.1"), patch.dict(SOURCES, coco=Source("", (served,))):
            command, _ = timed_process(["-c", DOWNLOAD, json.dumps(served)], folder)
            call = timed(download, "coco", out=Path(folder, "by-call"), quiet=True)
        server.shutdown()
    work = f"`bench download`, {files:,} files of {served.size / 1e6:.0f} MB in all, from a local server"
    return Row(work, command, note=f"API {call:.2f} s")
