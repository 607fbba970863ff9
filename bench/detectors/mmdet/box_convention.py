"""Determines whether a model was trained on VOC XML boxes as mmdet reads them: all four coordinates minus 1."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.data.demo import is_demo
from bench.data.loading import load_dataset
from bench.detectors import training_record
from bench.detectors.mmdet.config_values import dictionaries, mapping
from bench.detectors.mmdet.version2 import is_version_2
from bench.errors import BenchError

# Constructor parameters of XMLDataset, or keys of its data_prefix, that no other mmdet dataset has.
_XML_DATASET_KEYS = {"ann_subdir", "img_subdir", "sub_data_root"}
_COCO_RECIPES = ("coco", "minitrain", "demo")


def is_trained_on_xml_dataset(configs: Sequence[Mapping[str, Any]]) -> bool:
    """Whether mmdet's XMLDataset read the training data of the first of `configs` that declares any.

    If none does, as in a config reduced for deployment, the evaluation data decides.
    """
    for splits in (("train",), ("test", "val")):
        for config in configs:
            sections = [config.get(f"{split}_dataloader") or mapping(config.get("data")).get(split) for split in splits]
            if any(sections):
                return any(_is_xml_dataset(dataset, is_version_2(config)) for dataset in dictionaries(sections))
    return False


def _is_xml_dataset(dataset: Mapping[str, Any], from_version_2: bool) -> bool:
    from mmdet.datasets import WIDERFaceDataset, XMLDataset
    from mmdet.registry import DATASETS

    if "type" not in dataset:
        return False
    dataset_class = DATASETS.module_dict.get(str(dataset["type"]).rpartition(".")[2])
    if dataset_class is None:  # a user's subclass that is not imported, or not a dataset
        keys = dataset.keys() | mapping(dataset.get("data_prefix")).keys()
        return bool(keys & _XML_DATASET_KEYS) or "ImageSets" in str(dataset.get("ann_file"))
    if issubclass(dataset_class, WIDERFaceDataset):  # mmdet 3 parses it with minus_one=False
        return from_version_2
    return issubclass(dataset_class, XMLDataset)


def is_trained_on_voc_xml(content: Mapping[str, Any], trained_on: Path) -> bool:
    """Whether `bench train` made the checkpoint `content` from a VOC XML set, whose path is `trained_on`."""
    record = content[training_record.KEY]
    if "mmdet_voc_boxes" in record:
        return bool(record["mmdet_voc_boxes"])
    if is_demo(trained_on):
        return False
    try:
        return load_dataset(trained_on).metric != "coco"
    except BenchError:
        # The dataset has moved. The result matters only on VOC XML, which is then the likely training format too.
        return mapping(mapping(record["training"]).get("settings")).get("recipe") not in _COCO_RECIPES
