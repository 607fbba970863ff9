"""Tells checkpoints apart, and hands each to its framework's adapter."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from bench.config import Config, ConfigSource, load_config
from bench.data.parsing import without_collection
from bench.detectors.checkpoint import fields_of, find_weights, read_checkpoint
from bench.detectors.contract import Detector
from bench.detectors.convolutions import speed_up_convolutions
from bench.devices import choose_device
from bench.errors import BenchError, listing

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@\w[\w.+-]*(/\w[\w.+-]*)*)?")
_FACTORY = re.compile(r"(.+\.py):([^:/\\]*)")
_FILE_SUFFIXES = (".pth", ".pt", ".ckpt", ".bin", ".safetensors", ".pkl", ".tar", ".onnx", ".py")


def load_detector(
    checkpoint: str | Path,
    *,
    model_config: str | Path | None = None,
    device: str | torch.device | None = "cpu",
    config: ConfigSource = None,
    for_training: bool = False,
) -> Detector:
    """A frozen `Detector` from a checkpoint file, a transformers folder or hub name, or `file.py:factory`.

    `for_training` keeps an mmdet model's BatchNorm layers unfolded and its weights trainable.
    """
    settings = load_config(config, device=device and str(device))
    target = choose_device(settings.device)
    with without_collection(), torch.random.fork_rng(devices=[]):  # building a model draws its first weights
        detector = _load(checkpoint, Path(model_config).expanduser() if model_config else None, settings, for_training)
    if target.type == "cpu" and not for_training and "factory" not in detector.details:
        speed_up_convolutions(detector)
    return (detector if for_training else detector.requires_grad_(False)).eval().to(target)


def _load(checkpoint: str | Path, model_config: Path | None, settings: Config, for_training: bool) -> Detector:
    path = Path(checkpoint).expanduser()
    beside_its_config = path.name in ("model.safetensors", "pytorch_model.bin") and model_config is None
    if path.is_file() and beside_its_config and (path.parent / "config.json").is_file():
        path = path.parent
    elif (path / "model.pth").is_file() and not (path / "config.json").exists():  # a folder from bench train
        path = path / "model.pth"
    if path.is_file():
        return _load_file(path, model_config, settings, for_training)

    factory = _FACTORY.fullmatch(str(path))
    if not (factory or path.is_dir() or _is_hub_name(checkpoint)):
        unfinished = path.name == "model.pth" and path.with_name("state.pth").exists()
        hint = " Its training has not ended: run that command again, or score state.pth." if unfinished else ""
        raise BenchError(f"There is no checkpoint at {checkpoint}.{hint}")
    if path.is_dir() and not (path / "config.json").is_file():
        raise BenchError(f"{checkpoint} has no config.json or model.pth. Name the checkpoint's own file.")
    if model_config is not None:
        raise BenchError(f"--model-config is for mmdet checkpoint files, and {checkpoint} is not a file.")
    if factory:
        from bench.detectors.factory import load_factory

        return load_factory(Path(factory[1]), factory[2], settings)
    from bench.detectors.transformers.building import load_transformers

    return load_transformers(path if path.is_dir() else str(checkpoint), settings)


def _load_file(path: Path, model_config: Path | None, settings: Config, for_training: bool) -> Detector:
    if path.suffix == ".py":
        raise BenchError(f"{path} is code. Name the function in it that returns a bench.Detector: {path}:FUNCTION.")
    content = read_checkpoint(path)
    if model_config is None and (detector := _load_unless_mmdet(path, content, settings)) is not None:
        return detector
    from bench.detectors.mmdet.building import load_mmdet

    return load_mmdet(path, content, model_config, settings, for_training)


def _load_unless_mmdet(path: Path, content: Mapping[str, Any], settings: Config) -> Detector | None:
    from bench.detectors.torchvision.building import load_torchvision
    from bench.detectors.torchvision.recognising import prefixes_of_detectors
    from bench.detectors.ultralytics.building import load_ultralytics, place_of_yolo

    if place := place_of_yolo(content):
        return load_ultralytics(path, content, place, settings)
    _, weights = find_weights(content, path)
    if prefixes_of_detectors(weights):
        return load_torchvision(path, content, settings)
    if fields_of(content.get("meta")):
        return None
    raise BenchError(
        f"{path} does not say what model its weights ({listing(weights, 3)}) belong to. For mmdet, give its config "
        "file with --model-config; for transformers, its folder; for any other, file.py:factory."
    )


def _is_hub_name(checkpoint: str | Path) -> bool:
    """Whether it is `owner/name` or `owner/name@revision`. A mistyped local path is not sent to the hub."""
    return (
        isinstance(checkpoint, str)
        and (match := _HUB_NAME.fullmatch(checkpoint)) is not None
        and not checkpoint.lower().endswith(_FILE_SUFFIXES)
        and not Path(match["repository"]).parent.is_dir()
    )
