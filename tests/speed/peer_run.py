"""Runs mmdet's test_robustness.py as shipped, in a process of its own, on the same stand-in operators as bench."""

import json
import os
import re
import subprocess
import sys
import time

from mmengine import Config

from bench.data.images import read_image
from bench.detectors.checkpoint import read_checkpoint
from bench.detectors.mmdet.config_text import read_config_text

NAME = "mmdet's `test_robustness.py`"
# It prints the time after each image. Its closing summary fails on VOC or on fewer severities, after all the passes.
_SCRIPT = """
import pathlib, runpy, sys, time
from bench.detectors.mmdet.operators import install_operators
install_operators()
import mmdet
from mmengine.runner import TestLoop
def run_iter(*given, own=TestLoop.run_iter):
    own(*given)
    print("image done at", time.perf_counter())
TestLoop.run_iter = run_iter
tools = pathlib.Path(mmdet.__file__).parent / ".mim"
sys.path.insert(0, str(tools))
try:
    runpy.run_path(str(tools / "tools/analysis_tools/test_robustness.py"), run_name="__main__")
except KeyError:
    pass
"""


def timed_process(arguments, folder, **environment):
    """Python's seconds and output."""
    command, started = [sys.executable, *map(str, arguments)], time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return time.perf_counter() - started, done.stdout


def whole_process(checkpoint, samples, folder):
    """The seconds of all 76 passes over some VOC images, and the clean AP50."""
    (folder / "sample.txt").write_text("".join(f"{sample.name}\n" for sample in samples))
    config, root = _stored(checkpoint)[0], samples[0].path.parents[1]
    for loader in (config.test_dataloader, config.val_dataloader):
        loader.dataset.update(data_root=str(root.parent), ann_file=str(folder / "sample.txt"))
        loader.dataset.data_prefix.sub_data_root = root.name
    seconds, log = _run(config, checkpoint, folder, "cpu")
    scores = re.findall(r"pascal_voc/mAP: ([\d.]+)", log)
    assert len(scores) == 76, f"the peer finished {len(scores)} passes"
    return seconds, 100 * float(scores[0])


def seconds_per_image(checkpoint, warm_up, timed, folder, device, workers=None):
    """For all 76 passes, from the clean one and the 15 of severity 3. Start-up, loader start and scoring are left out.

    Each pass takes the samples `warm_up` and then `timed`.
    """
    (config, classes), samples = _stored(checkpoint), [*warm_up, *timed]
    images = [
        {"id": index, "file_name": str(sample.path), "height": height, "width": width}
        for index, sample in enumerate(samples)
        for height, width, _ in [read_image(sample).shape]
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(classes)]
    listing = folder / "images.json"
    listing.write_text(json.dumps({"info": {}, "images": images, "annotations": [], "categories": categories}))
    for loader in (config.test_dataloader, config.val_dataloader):
        loader.num_workers = workers or loader.num_workers
        loader.dataset.update(data_root="", ann_file=str(listing), metainfo={"classes": classes})
        loader.dataset.data_prefix.img = ""
    config.test_evaluator.update(ann_file=str(listing), format_only=True, outfile_prefix=str(folder / "found"))
    _, log = _run(config, checkpoint, folder, device, "--severities", 0, 3)
    ends = [float(end) for end in re.findall(r"image done at ([\d.]+)", log)]
    assert len(ends) == 16 * len(samples), f"the peer finished {len(ends)} images"
    passes = [ends[start : start + len(samples)] for start in range(0, len(ends), len(samples))]
    clean, *corrupted = [(each[-1] - each[len(warm_up) - 1]) / len(timed) for each in passes]
    return clean + 5 * sum(corrupted)


def _stored(checkpoint):
    meta = read_checkpoint(checkpoint)["meta"]
    return Config(read_config_text(meta["cfg"], "config")), meta["dataset_meta"]["classes"]


def _run(config, checkpoint, folder, device, *options):
    config.dump(folder / "config.py")
    arguments = ["-c", _SCRIPT, "config.py", checkpoint, "--out", "peer.pkl", "--corruptions", "benchmark", *options]
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    return timed_process(arguments, folder, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1", **hidden)
