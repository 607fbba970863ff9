"""The model that training starts from: a copy of a teacher, or a new one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from bench.config import Config
from bench.data.dataset import Dataset
from bench.data.overlap import get_training_hashes
from bench.detectors.checkpoint import find_weights, read_checkpoint
from bench.detectors.convolutions import speed_up_convolutions
from bench.detectors.loading import load_detector
from bench.detectors.trainable import Trainable
from bench.devices import seeded
from bench.errors import BenchError
from bench.presets import find_preset
from bench.training.data import image_sizes, usual_size
from bench.training.failures import explaining
from bench.training.method import Method
from bench.training.norms import learn_statistics

_SMALLEST_INPUT = 128  # the coarsest pyramid level's stride


@dataclass(frozen=True)
class Start:
    name: str
    student: Trainable
    """On the CPU, until it is prepared."""
    device: torch.device
    settings: dict[str, Any]
    sha256: str | None = None
    """Of the teacher's file."""
    lineage: str | None = None
    """The same for teachers that differ only in their seed."""
    saw_corruptions: bool = False
    image_hashes: frozenset[bytes] = frozenset()
    """Truncated, of the images that the teacher is known to have been trained on."""

    def prepare(self, method: Method, seed: int) -> Trainable:
        """Make the student ready for the method, and give its teacher."""
        teacher = self.student.frozen_copy().to(self.device)
        if self.device.type == "cpu":
            speed_up_convolutions(teacher)
        self.student.to(self.device)
        # Seeded, so that any new layers start alike on all ranks.
        with explaining(method, self.device), seeded(self.device, seed, "prepare"):
            method.prepare(self.student)
        if self.settings.get("pretrained") is False:
            learn_statistics(self.student)
        self.student.to(self.device)
        return teacher


def from_teacher(
    checkpoint: str | Path, model_config: str | Path | None, settings: Config, device: torch.device
) -> Start:
    student = _load_student(checkpoint, model_config, settings)
    if student.why_no_loss:
        raise BenchError(f"{checkpoint} cannot be trained: {student.why_no_loss}")
    details = student.details
    earlier = details.get("training", {})
    lineage = earlier.get("recipe_sha256", details["sha256"])
    if unfinished := earlier.get("unfinished"):
        lineage += f" at step {unfinished['step']}"
    return Start(
        name=earlier.get("model", details["architecture"]),
        student=student,
        device=device,
        settings={"input": details["input"]},
        sha256=details["sha256"],
        lineage=lineage,
        saw_corruptions=bool(earlier.get("corrupted_augmentation")),
        image_hashes=get_training_hashes(student, settings),
    )


def _load_student(checkpoint: str | Path, model_config: str | Path | None, settings: Config) -> Trainable:
    try:
        loaded = load_detector(checkpoint, model_config=model_config, config=settings, for_training=True)
        if isinstance(loaded, Trainable):
            return loaded
        framework = loaded.details.get("framework", "custom")
    except BenchError:
        if model_config is not None or not _is_torchvision(Path(checkpoint).expanduser()):
            raise
        framework = "torchvision"  # it would be asked for class names or an architecture, in vain
    raise BenchError(f"{checkpoint} is a {framework} model, and bench trains only mmdet's.")


def _is_torchvision(path: Path) -> bool:
    from bench.detectors.torchvision.recognising import prefixes_of_detectors

    try:
        return path.is_file() and bool(prefixes_of_detectors(find_weights(read_checkpoint(path), path)[1]))
    except BenchError:
        return False


def from_preset(settings: Config, dataset: Dataset, device: torch.device) -> Start:
    from bench.detectors.mmdet.presets import build_preset

    wanted = settings.train
    name = wanted.model or ("gflv2-r18" if device.type == "cuda" else "gflv2-slim")
    preset = find_preset(name)
    long, short = (
        min(largest, max(usual, _SMALLEST_INPUT))
        for largest, usual in zip(preset.largest_input, usual_size(image_sizes(dataset.limited(200, 0))), strict=True)
    )
    classes = dataset.regrouped(settings.class_map).classes
    with seeded(torch.device("cpu"), settings.seed, "weights"):
        student = build_preset(preset, classes, wanted.input or (long, short), wanted.pretrained)
    return Start(name, student, device, {"input": student.details["input"], "pretrained": wanted.pretrained})
