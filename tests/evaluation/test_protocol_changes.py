"""The changes of protocol version 2: their scores, and which runs they keep apart."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from torch.nn import functional

import bench
from bench import BenchError
from bench.corruptions.resolution import compute_corruption_size
from bench.evaluation.identity import compute_comparability_key, find_missing_changes
from bench.evaluation.journal import open_journal
from tests.support import stock_mmdet
from tests.support.toys import COLOURS, SquareFinder


class RecordingDetector(SquareFinder):
    """Resizes to the long side `input_side`, and reports one box over the whole of its input."""

    def __init__(self, input_side):
        super().__init__()
        self.input_side, self.images = input_side, []

    def resize(self, images):
        self.images.append(images[0].cpu())
        return functional.interpolate(images.float(), scale_factor=self.input_side / max(images.shape[2:])).byte()

    def detect(self, pixels):
        box = pixels.new_tensor([[0, 0, pixels.shape[3], pixels.shape[2]]])
        return [bench.Detections(box, pixels.new_ones(1), pixels.new_zeros(1).long())] * len(pixels)


def write_dataset(directory, size, boxes):
    (directory / "images").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), dtype=np.uint8)
    Image.fromarray(pixels).save(directory / "images/0.png", compress_level=0)
    content = {
        "images": [{"id": 1, "file_name": "0.png", "width": size[0], "height": size[1]}],
        "annotations": [{"id": i + 1, "image_id": 1, "category_id": 1, "bbox": box} for i, box in enumerate(boxes)],
        "categories": [{"id": index + 1, "name": name} for index, name in enumerate(COLOURS)],
    }
    (directory / "annotations.json").write_text(json.dumps(content))
    return directory


@pytest.fixture
def large_images(tmp_path):
    return write_dataset(tmp_path / "large", (1280, 721), [[0, 0, 1280, 721]])


def rewrite_as_version_1(directory):
    with open_journal(directory) as journal:
        records = journal.note("run")
        for key in ("changes", "detection_cap"):
            records["protocol"].pop(key, None)
        records["protocol"]["corruptions"].pop("resolution", None)
        records["protocol"]["version"] = 1
        journal.write_notes(run=records)
    return records


@pytest.mark.parametrize(
    ("size", "input_side", "expected"),
    [
        ((480, 640), 320, (480, 640)),
        ((1500, 2000), 320, (480, 640)),
        ((4000, 3000), 1067, (1067, 800)),
        ((720, 1280), 1333, (720, 1280)),
        ((100, 8000), 640, (32, 2560)),
    ],
)
def test_compute_corruption_size_gives_the_larger_of_640_and_the_input(size, input_side, expected):
    assert compute_corruption_size(*size, input_side) == expected


def test_run_on_large_images_corrupts_at_each_detectors_resolution(large_images, tmp_path):
    detectors = [RecordingDetector(side) for side in (320, 800, 1333)]
    results = bench.run(detectors, large_images, only="clean,defocus_blur-5", name=[*"abc"], device="cpu", out=tmp_path)
    stored = Image.open(large_images / "images/0.png")
    for detector, result, size in zip(detectors, results, [(640, 360), (800, 451), (1280, 721)], strict=True):
        expected = bench.corrupt(np.array(stored.resize(size, Image.Resampling.BICUBIC)), "defocus_blur", 5)
        assert np.array_equal(detector.images[-1].permute(1, 2, 0), expected)
        for condition in ("clean", "defocus_blur-5"):
            (row,) = json.loads(bench.export(result.folder, condition).read_text())
            assert row["bbox"] == pytest.approx([0, 0, 1280, 721])
    assert [result.protocol["version"] for result in results] == [2, 2, 1]
    assert len({compute_comparability_key(result.to_dict()) for result in results}) == 1


def test_run_with_native_resolution_corrupts_the_stored_pixels(large_images, tmp_path):
    detector, options = RecordingDetector(320), {"only": "fog-1", "device": "cpu"}
    native = bench.run(
        detector, large_images, **options, config={"corruptions": {"resolution": "native"}}, out=tmp_path / "a"
    )
    expected = bench.corrupt(np.array(Image.open(large_images / "images/0.png")), "fog", 1)
    assert np.array_equal(detector.images[-1].permute(1, 2, 0), expected) and native.protocol["version"] == 1
    reduced = bench.run(detector, large_images, **options, out=tmp_path / "b")
    released_key = compute_comparability_key(rewrite_as_version_1(native.folder))
    assert released_key == compute_comparability_key(native.to_dict()) != compute_comparability_key(reduced.to_dict())


@pytest.mark.parametrize(
    ("input_side", "only", "is_refused"), [(320, "fog-1", True), (320, "clean", False), (1333, "fog-1", False)]
)
def test_resume_of_version_1_is_refused_only_if_affected(large_images, tmp_path, input_side, only, is_refused):
    def run(**options):
        return bench.run(RecordingDetector(input_side), large_images, out=tmp_path / "run", **options)

    native = {"corruptions": {"resolution": "native"}}
    rewrite_as_version_1(run(only=only, config=native).folder)
    if is_refused:
        with pytest.raises(
            BenchError, match="protocol version 1.*another --out, or set corruptions.resolution: native"
        ):
            run(only="fog-2")
        assert bench.export(tmp_path / "run", only).is_file()
    assert list(run(only="fog-2", config=native if is_refused else None).scored) == [only, "fog-2"]


def test_run_with_a_high_score_threshold_drops_detections(squares, tmp_path):
    def export_scores(name, **config):
        result = bench.run(SquareFinder(), squares, only="clean", config=config, out=tmp_path / name)
        return result, [row["score"] for row in json.loads(bench.export(result.folder).read_text())]

    (plain, all_scores), (filtered, scores) = export_scores("a"), export_scores("b", score_threshold=0.9)
    assert scores == [score for score in all_scores if score >= 0.9] != []
    assert filtered.cells["clean"]["AP"] < plain.cells["clean"]["AP"] and filtered.protocol["version"] == 2
    assert find_missing_changes(rewrite_as_version_1(filtered.folder)) == ["score-threshold"]


def test_run_on_a_dense_image_raises_the_cap_for_that_run_only(tmp_path):
    config = stock_mmdet.small_config("gfl")
    config.model.test_cfg.update(score_thr=0, nms={"type": "nms", "iou_threshold": 1})
    checkpoint = stock_mmdet.save(tmp_path / "model.pth", stock_mmdet.build(config), config)
    boxes = [[8 * (index % 15), 8 * (index // 15), 7, 7] for index in range(150)]
    dense = write_dataset(tmp_path / "dense", (128, 96), boxes)
    sparse = shutil.copytree(dense, tmp_path / "sparse")
    (sparse / "annotations.json").write_text(
        json.dumps(json.loads((dense / "annotations.json").read_text()) | {"annotations": []})
    )
    detector = bench.load_detector(checkpoint)
    results = [bench.run(detector, data, only="clean", out=data / "run") for data in (dense, sparse)]
    assert [len(json.loads(bench.export(result.folder).read_text())) for result in results] == [150, 100]
    assert [result.protocol.get("changes") for result in results] == [["detection-cap"], None]


@pytest.mark.parametrize(
    ("checkpoint", "metric", "expected"),
    [
        ({"framework": "ultralytics"}, "coco", ["ultralytics-validation"]),
        ({"framework": "torchvision"}, "voc07", ["voc-pixels"]),
        ({"class": "Mine"}, "voc", ["voc-pixels"]),
        ({"framework": "mmdet", "classes": ["person", "toothbrush"]}, "voc07", ["voc-pixels"]),
        ({"framework": "mmdet", "classes": ["person"]}, "voc07", []),
        ({"framework": "transformers"}, "coco", []),
    ],
)
def test_comparability_of_version_1_holds_only_if_unaffected(checkpoint, metric, expected):
    released = {"checkpoint": checkpoint, "dataset": {}, "protocol": {"version": 1, "metric": metric}}
    unaffected = released | {"checkpoint": {"framework": "mmdet"}}
    current = released | {"protocol": released["protocol"] | ({"version": 2, "changes": expected} if expected else {})}
    assert find_missing_changes(released) == expected
    assert compute_comparability_key(current) == compute_comparability_key(unaffected)
    assert (compute_comparability_key(released) == compute_comparability_key(current)) == (not expected)


@pytest.mark.parametrize("is_affected", [True, False])
def test_audit_with_a_declared_task_change_has_version_2(gfl_checkpoint, squares, tmp_path, is_affected):
    detector = bench.load_detector(gfl_checkpoint)
    if is_affected:
        detector.get_loss_task = lambda term: "classification"
    options = {"limit": 1, "out": tmp_path}
    assert bench.run(detector, squares, only="clean", **options).protocol["version"] == 1
    protocol = bench.audit(detector, squares, **options).protocol
    assert protocol.get("changes") == (["loss-tasks"] if is_affected else None)
    assert bench.run(detector, squares, only="fog-1", **options).protocol == protocol
    if is_affected:
        rewrite_as_version_1(tmp_path)
        with pytest.raises(BenchError, match="declared task"):
            bench.audit(detector, squares, **options)


def test_run_on_large_images_without_resize_is_recorded_as_native(large_images, tmp_path):
    class UnknownInputDetector(RecordingDetector):
        resize = bench.Detector.resize

    protocol = bench.run(UnknownInputDetector(320), large_images, only="clean", out=tmp_path / "run").protocol
    assert (protocol["version"], protocol["corruptions"]["resolution"]) == (1, "native")


def test_run_on_a_dense_image_with_a_cap_that_stays_low_raises(tmp_path):
    detector = SquareFinder()
    detector.detection_cap = 100
    dense = write_dataset(tmp_path / "dense", (128, 96), [[index % 99, index // 99, 7, 7] for index in range(150)])
    with pytest.raises(BenchError, match="150 objects.*detection_cap is 100"):
        bench.run(detector, dense, only="clean", out=tmp_path / "run")
