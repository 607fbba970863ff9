"""`bench.train`: works out a training run from its arguments, and runs it."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from bench.config import Config, ConfigSource, changes_in, load_config
from bench.data.classes import match_classes
from bench.data.dataset import Dataset
from bench.data.demo import DEMO, is_demo
from bench.data.training_set import hash_json, hash_training_data
from bench.detectors.training_record import encode_image_hashes, truncate_image_hash
from bench.devices import choose_device, device_record, repeatable_kernels
from bench.errors import BenchError
from bench.evaluation.folder import claimed, folder_for
from bench.evaluation.records import environment_record
from bench.evaluation.standard_data import standard_data_for
from bench.progress import Reporter
from bench.training import ranks
from bench.training.batches import Batches
from bench.training.data import (
    choose_recipe,
    hash_sampled_split,
    image_hashes,
    image_sizes,
    load_training_set,
    reject_evaluation_overlap,
    usual_size,
)
from bench.training.finding import FoundMethod, find_method
from bench.training.loop import Diverged, Trainer
from bench.training.method import Method
from bench.training.schedule import plan_schedule
from bench.training.start import Start, from_preset, from_teacher
from bench.training.storage import Storage

_PAPER_MASK_SCALE, _PAPER_SHORT_SIDE = 56, 800
_ENVIRONMENT_KEYS = ("bench", "python", "platform", "torch", "torchvision", "numpy", "pillow", "mmdet", "mmengine")


def train(
    method: str | Path | type[Method],
    data: str | Path | None = None,
    *,
    teacher: str | Path | None = None,
    model: str | None = None,
    split: str | None = None,
    epochs: int | None = None,
    limit: int | None = None,
    seed: int | None = None,
    config: ConfigSource = None,
    model_config: str | Path | None = None,
    device: str | int | torch.device | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
) -> Path:
    """Train with a method, and return the path of model.pth. Called again, it goes on from where it stopped.

    The options are those of `bench train`; `method` may also be a `Method` class, and `config` a dict.
    """
    if teacher is not None and model is not None:
        raise BenchError("Give --teacher or --model, not both: a student has its teacher's architecture.")
    if not isinstance(teacher, str | Path | None):
        raise BenchError(f"The teacher must be a checkpoint's path, not a {type(teacher).__name__}.")
    if teacher is None and model_config is not None:
        raise BenchError("--model-config describes the checkpoint that --teacher names.")
    given = {"split": split, "model": model, "epochs": epochs, "teacher_epochs": epochs}
    arguments: dict[str, Any] = {"data": data, "seed": seed, "device": None if device is None else str(device)}
    arguments["train"] = {key: value for key, value in given.items() if value is not None}
    changes = changes_in(config)
    settings, found = load_config(changes, **arguments), find_method(method)
    changed = changes.get("train") or {}
    if "epochs" in changed and "teacher_epochs" not in changed:  # else a recipe's own count would outlast the user's
        arguments["train"].setdefault("teacher_epochs", None)

    with ranks.joined(choose_device(settings.device)) as target:
        reporter = Reporter(quiet or ranks.index() > 0)
        start = None if teacher is None else from_teacher(teacher, model_config, settings, target)
        path = settings.data.expanduser() if settings.data else _default_data(start, settings, reporter)
        whole, test_path = load_training_set(path, settings.train.split, settings.exif_orientation)
        teacher_hashes = start.image_hashes if start else frozenset()
        reject_evaluation_overlap(whole.limited(limit, settings.seed), teacher_hashes, test_path, settings)
        for note in whole.notes:
            reporter.note(note)
        recipe = choose_recipe(settings, path, whole)
        defaults = load_config({"recipes": settings.recipes}, recipe=recipe).train.method
        own = changed.get("method") or {}
        job = _Job(
            load_config(changes, recipe=recipe, **arguments),
            recipe,
            defaults,
            own,
            whole,
            limit,
            test_path,
            target,
            reporter,
        )
        folder = folder_for(found.name, out)
        if start is None:
            start = from_preset(job.settings, whole, target)
            if "teacher" in found.kind.needs:
                job.configure(found, start)  # a mistake in its settings should not wait for the teacher
                reporter.note(f"There is no teacher, so one is trained first and kept in {folder / 'teacher'}.")
                trained = job.run(find_method("std"), start, folder / "teacher")
                start = from_teacher(trained, None, job.settings, target)
        return job.run(found, start, folder)


def _default_data(start: Start | None, settings: Config, reporter: Reporter) -> Path:
    if start is None:
        model = settings.train.model or "the slim model"
        reporter.note(f"With no --data or --teacher, this trains {model} on the generated set 'demo'.")
        return DEMO
    path = standard_data_for(start.student, settings)
    seen = start.student.details.get("training", {}).get("data", {}).get("name")
    # VOC2007 is the test set of models trained on both years.
    return path.parent if path.name == "VOC2007" != seen and (path.parent / "VOC2012").is_dir() else path


@dataclass(frozen=True)
class _Job:
    """What the teacher's training and the student's share."""

    settings: Config
    recipe: str | None
    method_defaults: Mapping[str, Any]
    method_settings: Mapping[str, Any]
    whole: Dataset
    limit: int | None
    test_path: Path
    device: torch.device
    reporter: Reporter

    def configure(self, found: FoundMethod, start: Start) -> tuple[Method, dict[str, Any]]:
        if "pyramid" in found.kind.needs and not start.student.strides:
            raise BenchError(f"{found.name} needs a feature pyramid with known strides, and {start.name} has none.")
        long, short = usual_size(image_sizes(self.whole.limited(200, 0)))
        resized = start.student.resize(torch.zeros(1, 3, short, long, dtype=torch.uint8))
        derived = {"mask_scale": round(_PAPER_MASK_SCALE * min(resized.shape[2:]) / _PAPER_SHORT_SIDE, 1)}
        return found.configure(self.method_defaults, self.method_settings, derived)

    def run(self, found: FoundMethod, start: Start, folder: Path) -> Path:
        settings, student = self.settings, start.student
        match = match_classes(student.classes, self.whole, settings.class_map)
        dataset = match.dataset.limited(self.limit, settings.seed)
        if not any(dataset.box_counts().values()):
            raise BenchError(f"{dataset.name} has no true boxes to train on.")
        method, method_settings = self.configure(found, start)
        schedule = plan_schedule(
            settings.train, len(dataset.samples), start.sha256 is not None, self.device, method.rate_share
        )
        # A run that has begun decoded its images then, and goes on only if their hashes are the same.
        hashes = image_hashes(dataset, decode=not Storage.has_begun(folder))
        augmented = settings.train.corrupted_augmentation
        chosen = {"recipe": self.recipe, "corrupted_augmentation": augmented, "method": method_settings}
        record = {
            "method": found.name,
            "model": start.name,
            "corrupted_augmentation": augmented or start.saw_corruptions,
            "settings": asdict(schedule) | start.settings | chosen,
            "data": {"name": dataset.name, "split": dataset.split, "images": len(dataset.samples)},
            "class_map": settings.class_map,
            "teacher_sha256": start.sha256,
            "method_sha256": found.source_sha256,
            "data_sha256": hash_training_data(dataset, hashes, match),
        }
        # Seeds of one recipe may each have trained a teacher of their own, and drawn their own sample of the images.
        recipe = record | {"teacher_sha256": start.lineage}
        if len(dataset.samples) < len(self.whole.samples):
            recipe["data_sha256"] = hash_sampled_split(match, len(dataset.samples))
        record = {"seed": settings.seed, **record, "recipe_sha256": hash_json(recipe)}
        provenance = {
            "data": _relative(self.test_path, folder),
            "image_hashes": encode_image_hashes(start.image_hashes | {truncate_image_hash(each) for _, each in hashes}),
            "mmdet_voc_boxes": dataset.inclusive_pixels,
        }
        storage = Storage(folder, record, provenance, _describe_environment(self.device))

        teacher = start.prepare(method, settings.seed)
        with claimed(folder) if ranks.index() == 0 else nullcontext():
            if storage.is_finished():
                self.reporter.note(f"{storage.model} is trained already.")
                return storage.model
            trainer = Trainer(method, student, teacher, schedule, settings.seed)
            storage.resume(trainer)
            ranks.wait_for_all()
            self._introduce(record, trainer.step)
            if (replays := method.steps_per_batch()) > 1:
                self.reporter.note(schedule.replaying(replays))
            upright = [height > width for width, height in image_sizes(dataset)]
            batches = Batches(
                dataset.samples, upright, match.to_model, schedule.batch_size, settings.seed, augmented, replays
            )
            self._fit(trainer, batches, storage)
        return storage.model

    def _fit(self, trainer: Trainer, batches: Batches, storage: Storage) -> None:
        steps, writes = trainer.schedule.steps, ranks.index() == 0
        stream = batches.stream(trainer.student, self.device, trainer.step, steps)
        try:
            with repeatable_kernels(), self.reporter.counting("steps", steps, trainer.step) as advance:
                trainer.fit(stream, lambda state: storage.save_state(trainer, state) if writes else None, advance)
        except Diverged as error:
            kept = f" The last good state is in {storage.state}." if storage.state.exists() else ""
            raise BenchError(f"{error}{kept} Try a lower train.rate, with another --out.") from None
        if writes:
            storage.save_model(trainer)
        ranks.wait_for_all()

    def _introduce(self, record: Mapping[str, Any], step: int) -> None:
        data, chosen = record["data"], dict(record["settings"])
        split = f" {data['split']}" if data["split"] else ""
        place = f"{ranks.count()} x {self.device.type}" if ranks.count() > 1 else self.device
        self.reporter.note(
            f"Training {record['method']} on {place}: {record['model']}; {data['name']}{split}, {data['images']} images"
        )
        for title, values in [("Method", chosen.pop("method")), ("Schedule", chosen)]:
            if values:
                self.reporter.note(
                    f"{title}: " + ", ".join(f"{key} {value}" for key, value in values.items() if value is not None)
                )
        if step:
            self.reporter.note(f"Resuming at step {step}.")


def _describe_environment(device: torch.device) -> dict[str, Any]:
    versions = {key: str(value) for key, value in environment_record().items() if key in _ENVIRONMENT_KEYS}
    return versions | device_record(device) | {"ranks": ranks.count()}


def _relative(data: Path, folder: Path) -> str:
    return str(DEMO) if is_demo(data) else f"./{Path(os.path.relpath(data.resolve(), folder.resolve())).as_posix()}"
