"""Rebuilds an mmdet model from the config and weights in its checkpoint."""

import copy
import hashlib
import json
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.config import Config, Model
from bench.detectors.checkpoint import find_weights, load_weights
from bench.detectors.contract import Detector
from bench.detectors.mmdet.box_branch import drop_mask_branch, require_box_detector
from bench.detectors.mmdet.box_convention import is_trained_on_voc_xml, is_trained_on_xml_dataset
from bench.detectors.mmdet.config_text import read_config_file, read_config_text
from bench.detectors.mmdet.config_values import dictionaries, mapping
from bench.detectors.mmdet.limits import SizeBudget, refuse_long_loops
from bench.detectors.mmdet.operators import install_operators, operator_source
from bench.detectors.mmdet.pipeline import InputPipeline
from bench.detectors.mmdet.preparing import prepare
from bench.detectors.mmdet.version2 import as_version_3, is_version_2, refuse_version_1, saved_by
from bench.detectors.mmdet.weights import weights_for
from bench.detectors.training_record import read_image_hashes, read_training_record
from bench.devices import is_out_of_memory
from bench.errors import BenchError, cause
from bench.files import file_sha256

if TYPE_CHECKING:
    from bench.detectors.mmdet.trainable import MMDetTrainable


def load_mmdet(
    path: Path, content: Mapping[str, Any], model_config: Path | None, settings: Config, for_training: bool
) -> Detector:
    place, weights = find_weights(content, path)
    meta = mapping(content.get("meta"))
    training, trained_on = read_training_record(content, path)
    config = _config(meta, path, model_config)
    training_configs = [config]
    if model_config is not None:
        with suppress(BenchError):  # the checkpoint's own config, if readable, is the one that it was trained with
            training_configs.insert(0, _config(meta, path, None))
    try:
        with warnings.catch_warnings(action="ignore"):  # mmdet's use of deprecated torch calls is not the user's
            require_box_detector(config["model"].get("type"))
            refuse_version_1(config["model"], saved_by(meta))
            converted = is_version_2(config)
            config = as_version_3(config, saved_by(meta)) if converted else config
            _apply_settings(config, settings.model)
            detector = build_detector(
                config, meta, settings.score_threshold, classes=settings.model.classes, budget=SizeBudget(weights)
            )
            load_weights(detector.model, weights_for(detector.model, weights), str(path))
            folded_count = prepare(detector, fold=not for_training)
            detector.uses_mmdet_voc_boxes = (
                is_trained_on_voc_xml(content, trained_on)
                if trained_on
                else is_trained_on_xml_dataset(training_configs)
            )
    except Exception as error:  # mmdet checks its settings with bare asserts and lookups
        if isinstance(error, BenchError) or is_out_of_memory(error):
            raise
        if isinstance(error.__cause__ or error.__context__, BenchError):  # mmengine's registry wraps some
            raise BenchError(str(error.__cause__ or error.__context__)) from None
        raise BenchError(f"mmdet cannot run the model in {model_config or path} ({cause(error)}).") from error
    origin = {"sha256": file_sha256(path), "weights": place, **({"converted_from": "mmdet 2"} if converted else {})}
    detector.details = {**origin, **detector.details, "folded_batch_norms": folded_count, **training}
    detector.trained_on = trained_on
    detector.training_image_hashes = read_image_hashes(content, path)
    return detector


def build_detector(
    config: Mapping[str, Any],
    meta: Mapping[str, Any],
    highest_threshold: float,
    *,
    classes: Sequence[str] | None = None,
    budget: AbstractContextManager[Any] | None = None,
) -> "MMDetTrainable":
    """The model that an mmdet 3 config describes, before its weights are loaded."""
    dataset, given = _test_dataset(config), copy.deepcopy(dict(config["model"]))
    preprocessor = given.pop("data_preprocessor", None) or {"type": "DetDataPreprocessor"}
    pipeline = InputPipeline(dataset["pipeline"], preprocessor)
    refuse_long_loops(given)
    install_operators()
    from mmdet.registry import MODELS
    from mmengine import ConfigDict, DefaultScope

    from bench.detectors.mmdet.class_names import class_names
    from bench.detectors.mmdet.trainable import MMDetTrainable
    from bench.detectors.mmdet.vetting import vetted

    drop_mask_branch(given)
    model_settings = vetted(given)
    thresholds = _lower_threshold(model_settings, highest_threshold)
    with DefaultScope.overwrite_default_scope("mmdet"), budget or nullcontext():
        model = MODELS.build(ConfigDict(copy.deepcopy(model_settings)))
    classes = class_names(model_settings, meta, dataset, classes)
    test_set = {"type": "CocoDataset", "metainfo": {"classes": tuple(classes)}, "pipeline": dataset["pipeline"]}
    own_config = {
        "default_scope": "mmdet",
        "model": model_settings | {"data_preprocessor": preprocessor},
        "test_dataloader": {"dataset": test_set},
    }
    detector = MMDetTrainable(model, pipeline, classes, own_config).eval()
    backbone = mapping(model_settings.get("backbone"))
    head = mapping(model_settings.get("bbox_head")).get("type")
    kind = "GFLV2" if head in ("GFLV2Head", "GFocalHead") else model_settings["type"]
    detector.details = {
        "framework": "mmdet",
        "architecture": f"{kind} {backbone.get('type', '')}{backbone.get('depth', '')}".strip(),
        "config_sha256": hashlib.sha256(json.dumps(own_config, sort_keys=True, default=str).encode()).hexdigest(),
        "input": pipeline.describe(),
        "operators": operator_source(),
        **thresholds,
    }
    return detector


def _config(meta: Mapping[str, Any], path: Path, model_config: Path | None) -> dict[str, Any]:
    text = meta.get("cfg") or meta.get("config")  # mmdet 3's key, and mmdet 2's
    if model_config is not None:
        config = read_config_file(model_config)
    elif isinstance(text, str):
        try:
            config = read_config_text(text, f"The config in {path}")
        except BenchError as error:
            refuse_version_1({}, saved_by(meta))
            if "cfg" in meta:
                raise
            # mmdet 2.0 and 2.1 saved the text of several files, with their names in between.
            raise BenchError(f"{error} Give the model's config file with --model-config.") from None
    else:
        raise BenchError(f"{path} holds no mmdet config. Give the model's config file with --model-config.")
    if not isinstance(config.get("model"), dict):
        raise BenchError(f"The config in {model_config or path} has no `model`.")
    return config


def _test_dataset(config: Mapping[str, Any]) -> Mapping[str, Any]:
    for loader in ("test_dataloader", "val_dataloader"):
        for dataset in dictionaries(config.get(loader)):  # it may be inside a wrapper, such as ConcatDataset
            if dataset.get("pipeline"):
                return dataset
    if config.get("test_pipeline"):
        return {"pipeline": config["test_pipeline"]}
    raise BenchError("The model's config has no test pipeline. Give a whole config with --model-config.")


def _apply_settings(config: Mapping[str, Any], settings: Model) -> None:
    if settings.architecture is not None:
        raise BenchError("The setting model.architecture does not apply: an mmdet config states it. Remove it.")
    if settings.input is not None:
        steps = _test_dataset(config)["pipeline"]
        resizes = [step for step in steps if str(step.get("type")).endswith("Resize")]
        if not resizes or InputPipeline(steps, {"type": "DetDataPreprocessor"}).has_one_size:
            raise BenchError(
                "The setting model.input does not apply: this model is not resized to fit within a long and a short "
                "side. Change its test pipeline in a --model-config."
            )
        resizes[0].update(scale=settings.input, scale_factor=None)


def _lower_threshold(model_settings: Mapping[str, Any], highest: float) -> dict[str, float | None]:
    own = None
    for section in dictionaries(model_settings.get("test_cfg")):
        if section.get("conf_thr") is not None:  # YOLOv3's, on objectness, which is a factor of the score
            section["conf_thr"] = min(section["conf_thr"], highest)
        if section.get("score_thr") is not None:
            own = section["score_thr"]
            section["score_thr"] = min(own, highest)
    return {"own_score_threshold": own, "score_threshold": None if own is None else min(own, highest)}
