"""Starts training runs, and compares what they wrote."""

import shutil
import subprocess
import sys

import torch

from bench.detectors.checkpoint import read_checkpoint
from tests.support.toys import edit_annotations, write_squares


def weights(path):
    return read_checkpoint(path)["state_dict"]


def record(path):
    return torch.load(path, weights_only=True)["bench"]["training"]


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def assert_moved_alike(start, found, expected):
    start, found = weights(start), weights(found)
    for key, tensor in weights(expected).items():
        assert (found[key] - tensor).float().norm() <= 0.01 * (start[key] - tensor).float().norm() + 1e-6, key


def squares_of_one_size(folder):
    """Each rank pads its own images, so ranks match one process only where there is no padding."""

    def keep_one_size(content):
        content["images"] = [image for image in content["images"] if image["width"] == image["height"]][:8]
        kept = {image["id"] for image in content["images"]}
        content["annotations"] = [each for each in content["annotations"] if each["image_id"] in kept]

    data = write_squares(folder, images=40)
    edit_annotations(data, keep_one_size)
    return data


def add_training_split(root, image_count=4):
    """Add train2017, with other images than val2017, to a set from `write_squares`. Returns its annotation file."""
    scratch = write_squares(root / "scratch", images=image_count, seed=1)
    (scratch / "val2017").rename(root / "train2017")
    file = (scratch / "annotations/instances_val2017.json").rename(root / "annotations/instances_train2017.json")
    shutil.rmtree(scratch)
    return file


def on_two_ranks(*arguments, cwd):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run([*torchrun, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done
