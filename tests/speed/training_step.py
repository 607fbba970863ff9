"""A step of `bench train` beside one of mmdet's Runner: the same model, optimiser, rates, batches and flips."""

import logging
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context, set_start_method
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import bench
from bench.cli.long_job import keep_freed_memory
from bench.data.loading import load_dataset
from bench.detectors.checkpoint import read_checkpoint
from bench.detectors.mmdet.config_text import read_config_text
from bench.training.batches import Batches
from bench.training.loop import Trainer
from tests.speed.gfl_r50 import write_gfl_r50
from tests.speed.rows import COCO206, TEACHER, VOC5, Row
from tests.support import stock_mmdet

# isort: split
from mmdet.datasets import BaseDetDataset
from mmdet.datasets.transforms import RandomFlip
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from mmengine.runner import Runner

WORKERS = 2  # as in mmdet's configs
clock = time.perf_counter


def rows():
    with tempfile.TemporaryDirectory() as folder:
        large = write_gfl_r50(Path(folder) / "r50.pth", load_dataset(COCO206), pretrained=False)
        cases = [
            partial(_listed_rows, TEACHER, VOC5, "cpu", warm_up=5, timed=40, split="test"),
            partial(_listed_rows, large, COCO206, "cpu", warm_up=1, timed=2, batch_size=2, udfa=False),
        ]
        for case in cases:  # a process each, so that each Runner has the stock allocator
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                yield from process.submit(case).result()


def _listed_rows(*arguments, **options):
    set_start_method("fork", force=True)  # for the Runner's workers, as in mmdet's configs
    return list(training_rows(*arguments, **options))


def training_rows(checkpoint, data, device, *, warm_up=10, timed=30, batch_size=4, split=None, udfa=True):
    """For an mmdet 3 checkpoint that draws no samples and only resizes, such as GFL. Loading is timed too."""
    steps, device = warm_up + timed, torch.device(device)
    options = {"teacher": checkpoint, "data": data, "split": split, "limit": steps * batch_size, "device": device}

    def mean(ends):
        return (ends[-1] - ends[warm_up - 1]) / timed

    with tempfile.TemporaryDirectory() as folder:
        _, trainer, batches = _train("std", 0, batch_size, options, Path(folder) / "plan")
        peer = _run_mmdet(checkpoint, trainer.schedule, batches, steps, device, folder)
        keep_freed_memory()  # as bench's command does. It lasts, so the Runner goes first.
        ours, trainer, _ = _train("std", steps, batch_size, options, Path(folder) / "std")
        precision = trainer.schedule.precision
        # mmdet scales boxes in float32, which now and then breaks a tie between anchors the other way.
        gaps = sorted(abs(own / other - 1) for own, other in zip(ours.losses, peer.losses, strict=True))
        assert gaps[steps // 2] < (0.001 if precision == "float32" else 0.05) and gaps[-1] < 0.1, gaps
        model = f"{trainer.student.details['architecture']} {trainer.student.details['input']}"
        work, target = f"{batch_size} images, {model}, {device.type}", "1.2x" if device.type == "cpu" else "2x"
        note = "" if precision == "float32" else f"{precision}, beside mmdet's float32"
        yield Row(f"A standard training step: {work}", mean(ours.ends), "mmdet's Runner", mean(peer.ends), target, note)
        if udfa:
            seconds = mean(_train("udfa", steps, batch_size, options, Path(folder) / "udfa")[0].ends)
            yield Row(f"A UDFA step: {work}", seconds, note=f"{seconds / mean(ours.ends):.2f} standard steps")


class _Steps(Hook):
    """Each step's loss, and the time at its end."""

    def __init__(self, device):
        self.device, self.losses, self.ends = device, [], []

    def add(self, loss):
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.losses.append(float(loss))
        self.ends.append(clock())

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.add(outputs["loss"].detach())


class _Enough(Exception):
    pass


def _train(method, stop, batch_size, options, out):
    """`bench.train` itself, watched, and stopped after `stop` steps."""
    seen, found = _Steps(options["device"]), {}
    fit, update, stream = Trainer.fit, Trainer.update, Batches.stream

    def watched_update(trainer, terms):
        update(trainer, terms)
        seen.add(terms["total"])

    def short_fit(trainer, batches, *rest):
        fit(trainer, islice(batches, stop), *rest)
        raise _Enough(trainer)

    def watched_stream(batches, *arguments):
        found["batches"] = batches
        return stream(batches, *arguments)

    # A low rate, so that rounding does not take the two sides' losses apart. Over so many epochs it stays level.
    settings = {"train": {"recipe": "none", "batch_size": batch_size, "rate": 1e-5, "warmup_steps": 0}}
    settings["allow_overlap"] = True  # the model is only timed
    with (
        patch.object(Trainer, "fit", short_fit),
        patch.object(Trainer, "update", watched_update),
        patch.object(Batches, "stream", watched_stream),
        pytest.raises(_Enough) as stopped,
    ):
        bench.train(method, **options, epochs=10_000, config=settings, out=out, quiet=True)
    return seen, stopped.value.args[0], found["batches"]


class _Listed(BaseDetDataset):
    def __init__(self, items, **options):
        self.items = items
        super().__init__(**options)

    def load_data_list(self):
        return self.items


class _GivenFlip(RandomFlip):
    def transform(self, results):
        if results["flip"]:
            self._flip(results)
        return results


def _run_mmdet(checkpoint, schedule, batches, steps, device, folder):
    content = read_checkpoint(checkpoint)
    config = stock_mmdet.Config(read_config_text(content["meta"]["cfg"], "config"))
    config.model.backbone.init_cfg = None
    (resize,) = [step for step in config.test_dataloader.dataset.pipeline if step.type == "Resize"]
    items = [
        {
            "img_path": str(sample.path),
            "flip": bool(draw % 2),
            "flip_direction": "horizontal",
            "instances": [
                {"bbox": box.tolist(), "bbox_label": int(batches.to_model[label]), "ignore_flag": 0}
                for box, label in zip(sample.boxes[~sample.ignored], sample.labels[~sample.ignored], strict=True)
            ],
        }
        for batch in batches._picks(0, steps + 2 * WORKERS)  # so that its workers load ahead to the end
        for sample, draw in batch
    ]
    stock_mmdet.init_default_scope("mmdet")
    loading = [{"type": "LoadImageFromFile"}, {"type": "LoadAnnotations", "with_bbox": True}]
    dataset = _Listed(items, pipeline=[*loading, resize, _GivenFlip(prob=0.5), {"type": "PackDetInputs"}])
    model, seen = stock_mmdet.MODELS.build(config.model), _Steps(device)
    model.load_state_dict(content["state_dict"])
    model.init_weights = lambda: None
    optimiser = {"type": "AdamW", "lr": schedule.rate, "weight_decay": schedule.weight_decay}
    with patch("mmengine.runner.runner.get_device", lambda: str(device)):  # else it takes a GPU wherever there is one
        Runner(
            model,
            folder,
            train_dataloader=torch.utils.data.DataLoader(
                dataset, schedule.batch_size, num_workers=WORKERS, collate_fn=pseudo_collate
            ),
            train_cfg={"type": "IterBasedTrainLoop", "max_iters": steps},
            optim_wrapper={"optimizer": optimiser, "clip_grad": {"max_norm": schedule.clip}},
            default_hooks={"checkpoint": None},
            custom_hooks=[seen],
            default_scope="mmdet",
            log_level=logging.ERROR,
        ).train()
    return seen
