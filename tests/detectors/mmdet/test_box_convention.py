"""Which models are marked as trained on VOC XML boxes as mmdet reads them."""

import pytest
import torch

import bench
from bench.detectors.mmdet.box_convention import is_trained_on_xml_dataset
from bench.detectors.mmdet.config_text import read_config_file
from tests.support import stock_mmdet

# isort: split
from mmdet.registry import DATASETS

ANNOTATION = """<annotation><folder>f</folder><filename>a.jpg</filename>
<size><width>64</width><height>64</height></size>
<object><name>a</name><bndbox><xmin>5</xmin><ymin>6</ymin><xmax>30</xmax><ymax>40</ymax></bndbox></object>
</annotation>"""


def create_config(dataset, split="train"):
    return {"model": {"data_preprocessor": {}}, f"{split}_dataloader": {"dataset": dataset}}


@pytest.fixture
def load_with(gfl_checkpoint, tmp_path):
    def load(config_suffix="", model_config=None, **entries):
        content = torch.load(gfl_checkpoint, weights_only=False) | entries
        content["meta"]["cfg"] += f"\n{config_suffix}\n"
        torch.save(content, tmp_path / "model.pth")
        return bench.load_detector(tmp_path / "model.pth", model_config=model_config)

    return load


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pascal_voc/faster-rcnn_r50_fpn_1x_voc0712.py", True),  # a ConcatDataset within a RepeatDataset
        ("pascal_voc/ssd300_voc0712.py", True),
        ("pascal_voc/faster-rcnn_r50_fpn_1x_voc0712-cocofmt.py", False),
        ("wider_face/retinanet_r50_fpn_1x_widerface.py", False),
        ("yolox/yolox_nano_8xb8-300e_coco.py", False),
    ],
)
def test_is_trained_on_xml_dataset_stock_config_follows_its_dataset(name, expected):
    assert is_trained_on_xml_dataset([read_config_file(stock_mmdet.CONFIGS / name)]) is expected


@pytest.mark.parametrize("name", ["XMLDataset", "VOCDataset", "WIDERFaceDataset"])
def test_is_trained_on_xml_dataset_each_reader_matches_the_boxes_that_it_parses(name, tmp_path):
    (tmp_path / "Annotations").mkdir()
    (tmp_path / "Annotations" / "a.xml").write_text(ANNOTATION)
    dataset = DATASETS.get(name)(metainfo={"classes": ("a",)}, data_prefix={"img": str(tmp_path)}, lazy_init=True)
    dataset.cat2label = {"a": 0}
    image = {"xml_path": str(tmp_path / "Annotations" / "a.xml"), "img_id": "a", "file_name": "a.jpg"}
    (instance,) = dataset.parse_data_info(image)["instances"]
    assert is_trained_on_xml_dataset([create_config({"type": name})]) is (instance["bbox"] == [4, 5, 29, 39])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model": {}, "data": {"train": {"type": "RepeatDataset", "dataset": {"type": "VOCDataset"}}}}, True),
        ({"model": {}, "data": {"train": [{"type": "WIDERFaceDataset"}]}}, True),
        ({"model": {}, "data": {"train": {"type": "CocoDataset"}, "test": {"type": "VOCDataset"}}}, False),
        (create_config({"type": "mmdet.VOCDataset"}), True),
        (create_config({"type": "CustomXML", "data_prefix": {"sub_data_root": "VOC2007/"}}), True),
        (create_config({"type": "CustomXML", "ann_file": "ImageSets/Main/train.txt"}), True),
        (create_config({"type": "CustomJSON", "ann_file": "train.json"}), False),
        (create_config({"type": "VOCDataset"}, "test"), True),
        (create_config({"type": "CocoDataset"}) | create_config({"type": "VOCDataset"}, "test"), False),
    ],
)
def test_is_trained_on_xml_dataset_other_configs_follow_the_training_data(config, expected):
    assert is_trained_on_xml_dataset([config]) is expected


def test_load_detector_model_config_given_prefers_the_saved_training_data(load_with, tmp_path):
    config = stock_mmdet.small_config("gfl")
    config.train_dataloader = {"dataset": {"type": "CocoDataset"}}
    config.dump(tmp_path / "config.py")
    voc_training = "train_dataloader = dict(dataset=dict(type='VOCDataset'))"
    assert load_with(voc_training, tmp_path / "config.py").uses_mmdet_voc_boxes
    assert not load_with("", tmp_path / "config.py").uses_mmdet_voc_boxes


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"data": "./voc"}, True),
        ({"data": "./squares"}, False),
        ({"data": "demo"}, False),
        ({"data": "./moved"}, True),
        ({"data": "./moved", "training": {"settings": {"recipe": "coco"}}}, False),
        ({"data": "./moved", "mmdet_voc_boxes": False}, False),
        ({"data": "./squares", "mmdet_voc_boxes": True}, True),
    ],
)
def test_load_detector_training_record_follows_the_training_set(load_with, squares, tmp_path, record, expected):
    (tmp_path / "voc" / "Annotations").mkdir(parents=True)
    (tmp_path / "voc" / "Annotations" / "a.xml").write_text(ANNOTATION)
    assert load_with(bench={"format": 1, "training": {}} | record).uses_mmdet_voc_boxes is expected
