"""Loads a transformers detector from a folder or the Hugging Face hub, fetching nothing that its config names."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bench.config import Config, Model
from bench.detectors.checkpoint import find_weights, not_finite, read_checkpoint, require_fit
from bench.detectors.contract import Detector
from bench.detectors.folding import fold_batch_norms, probe_pixels, use_channels_last
from bench.detectors.model_settings import MOST_CLASSES, class_names, config_sha256, failures_of, refuse_settings
from bench.detectors.transformers.adapter import TransformersDetector
from bench.detectors.transformers.families import FAMILIES
from bench.detectors.transformers.files import find_model_files
from bench.detectors.transformers.processing import build_processor, describe_input
from bench.errors import BenchError
from bench.files import file_sha256

_MOST_TENSORS = 10_000
_MOST_WEIGHTS = 2_000_000_000
_TIMM_BY_DEFAULT = ("detr", "table-transformer", "conditional_detr", "deformable_detr", "dab-detr")
# Each of these can make transformers download code or weights.
_DROPPED_KEY = re.compile(r"auto_map|.*_implementation.*|quantization_config|use_pretrained_backbone|use_kernels")


def load_transformers(source: Path | str, settings: Config) -> Detector:
    """`source` is a folder, or a model's name on the hub, with an optional `@revision`."""
    if not (find_spec("transformers") and find_spec("timm")):
        raise BenchError(f"{source} needs transformers. Run: pip install 'detector-robustness-bench[transformers]'")
    refuse_settings(settings.model, "architecture", because=f"the config.json of {source} gives it")
    config, preprocessor, weights = find_model_files(source)
    with failures_of("transformers", source), _quiet():
        detector, place = _build(config, preprocessor, weights, settings.model, str(source))
    detector.details = {
        **detector.details,
        "sha256": file_sha256(weights),
        "framework": "transformers",
        "weights": place,
        "architecture": type(detector.model).__name__,
        "config_sha256": config_sha256(file_sha256(config), file_sha256(preprocessor), settings.model.model_dump()),
        "input": describe_input(detector.processor),
        "own_score_threshold": None,
        "score_threshold": None,
    }
    if isinstance(source, str) and "@" in source:  # a revision such as refs/pr/1 has slashes
        detector.details = {**detector.details, "name": source.partition("/")[2].replace("/", "-")}
    return detector


def _build(
    config_file: Path, preprocessor: Path, weights_file: Path, asked: Model, source: str
) -> tuple[TransformersDetector, str]:
    import transformers

    settings = json.loads(config_file.read_bytes())
    if (kind := settings.get("model_type")) not in FAMILIES:
        raise BenchError(f"{source} is a '{kind}' model. bench runs: {', '.join(FAMILIES)}.")
    if kind not in transformers.CONFIG_MAPPING:
        raise BenchError(
            f"{source} is a '{kind}' model, which transformers {transformers.__version__} lacks. Upgrade it."
        )
    if settings.get("num_labels", 0) > MOST_CLASSES:
        raise BenchError(f"{source} has {settings['num_labels']} classes, and bench takes {MOST_CLASSES} at most.")
    config = transformers.CONFIG_MAPPING[kind].from_dict(_vetted(settings))
    processor = build_processor(json.loads(preprocessor.read_bytes()), FAMILIES[kind], asked, source)
    own_names = [str(config.id2label[label]) for label in range(config.num_labels)]
    unnamed = all(name == f"LABEL_{label}" for label, name in enumerate(own_names))
    classes = class_names(asked, None if unnamed else own_names, config.num_labels, source)

    place, weights = find_weights(read_checkpoint(weights_file), weights_file)
    with _limited_size(source):
        model, report = transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING[type(config)].from_pretrained(
            None,
            config=config,
            state_dict=weights,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported, and refused below
        )
    require_fit(
        source,
        missing=sorted(report["missing_keys"]),
        misshapen=sorted(name for name, *_ in report["mismatched_keys"]),
        left_over=sorted(name for name in report["unexpected_keys"] if not name.endswith("num_batches_tracked")),
        not_finite=not_finite(weights),
    )
    detector = TransformersDetector(model, processor, classes).eval()
    detector.details = {"folded_batch_norms": fold_batch_norms(model, lambda: _probe(detector))}
    use_channels_last(model)
    return detector, place


def _probe(detector: TransformersDetector) -> list[Tensor]:
    """Outputs that every BatchNorm feeds, from before any choice of the best queries, which rounding could change."""
    pixels, processor, family = probe_pixels(128), detector.processor, detector.family
    if family.proposal_head or (processor.do_pad and processor.pad_size):  # these may work at one size only
        pixels = detector.resize(pixels.byte()).float()
    if not family.proposal_head:
        outputs = detector.outputs(pixels)
        return [outputs.get("encoder_last_hidden_state", outputs.logits)]
    scores: list[Tensor] = []
    with detector.model.get_submodule(family.proposal_head).register_forward_hook(
        lambda _module, _inputs, output: scores.append(output)
    ):
        detector.outputs(pixels)
    return scores[:1]


@contextmanager
def _limited_size(source: str) -> Iterator[None]:
    """transformers lays a model out on the meta device first, so one too large is refused before it takes memory."""
    sizes: list[int] = []

    def count(module: nn.Module, name: str, weight: Tensor) -> None:
        sizes.extend([weight.numel()] if weight.is_meta else [])
        if len(sizes) > _MOST_TENSORS or sum(sizes) > _MOST_WEIGHTS:
            raise BenchError(
                f"The config of {source} asks for more than {_MOST_WEIGHTS:,} weights or {_MOST_TENSORS:,} tensors."
            )

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def _vetted(settings: dict[str, Any]) -> dict[str, Any]:
    """The config without what would reach the network."""
    kept = {
        key: _vetted(value) if isinstance(value, dict) and "label" not in key else value
        for key, value in settings.items()
        if not _DROPPED_KEY.fullmatch(key)
    }
    kind = kept.get("model_type")
    backbone = kept.get("backbone") or ("resnet50" if kind in _TIMM_BY_DEFAULT else None)
    if backbone and not kept.get("backbone_config"):
        if not re.fullmatch(r"[\w.-]+", str(backbone)):
            raise BenchError(
                f"The config's backbone is refused: building '{backbone}' would fetch it. Saving the model again with "
                "a current transformers writes the backbone's settings into config.json."
            )
        if kind != "timm_backbone":  # given a bare name, transformers may ask the hub about it
            kept.pop("backbone", None)
            kept["backbone_config"] = _timm_backbone(str(backbone), kept.pop("backbone_kwargs", None) or {}, kept)
    return kept


def _timm_backbone(name: str, options: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """What transformers makes of a config from before it wrote the backbone's settings out."""
    stages = [1, 2, 3, 4]
    if settings.get("model_type") == "deformable_detr":
        stages = [2, 3, 4] if settings.get("num_feature_levels", 4) > 1 else [4]
    return {
        "model_type": "timm_backbone",
        "backbone": name,
        "out_indices": options.get("out_indices", stages),
        "output_stride": options.get("output_stride", 16 if settings.get("dilation") else None),
    }


@contextmanager
def _quiet() -> Iterator[None]:
    """bench reports on the weights itself."""
    from transformers.utils import logging

    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()
