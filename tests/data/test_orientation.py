"""Which pixels an image with an EXIF orientation is read as."""

import struct
import warnings
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

import bench
from bench.copies import write_copies
from bench.data.images import check_images, read_image
from bench.data.loading import load_dataset
from tests.data import exports
from tests.data.layouts import refusal, write, write_json
from tests.support.toys import LookupDetector

pytestmark = pytest.mark.filterwarnings("error")

STORED = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
STORED_SIZE, TURNED_SIZE = (64, 48), (48, 64)
# From the EXIF specification's table of where the first row and column are displayed.
UPRIGHT = {
    2: STORED[:, ::-1],
    3: STORED[::-1, ::-1],
    4: STORED[::-1],
    5: STORED.swapaxes(0, 1),
    6: np.rot90(STORED, -1),
    7: STORED[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(STORED),
}
FORMATS = {"png": {}, "webp": {"lossless": True}, "tif": {}, "tiff": {"compression": "tiff_lzw"}}


def encode_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def save_image(path, exif, pixels=STORED):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = encode_exif(exif) if isinstance(exif, int) else exif
    Image.fromarray(pixels).save(path, exif=exif, **FORMATS.get(path.suffix[1:], {}))
    return path


def write_coco(root, images, suffix="png"):
    """`images` holds each image's EXIF orientation and annotated size."""
    entries, annotations = [], []
    for index, (exif, size) in enumerate(images):
        name = save_image(root / f"{index}.{suffix}", exif).name
        entries.append({"id": index, "file_name": name, "width": size[0], "height": size[1]})
        annotations.append({"image_id": index, "category_id": 1, "bbox": [2, 4, 10, 12]})
    content = {"images": entries, "annotations": annotations, "categories": [{"id": 1, "name": "cat"}]}
    return write_json(root / "annotations.json", content).parent


def write_yolo(root, exif):
    write(root / "data.yaml", "names: [cat]\nval: .\n")
    write(root / "a.txt", "0 0.5 0.5 0.5 0.5\n")
    return save_image(root / "a.png", exif)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_read_image_quarter_turn_follows_the_annotated_size(tmp_path, suffix, orientation):
    dataset = load_dataset(write_coco(tmp_path, [(orientation, STORED_SIZE), (orientation, TURNED_SIZE)], suffix))
    assert_array_equal(read_image(dataset.samples[0]), STORED)
    assert_array_equal(read_image(dataset.samples[1]), UPRIGHT[orientation])
    assert dataset.score_changes == ()


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("orientation", range(2, 9))
def test_read_image_without_annotated_size_follows_the_setting(tmp_path, suffix, orientation):
    write_coco(tmp_path, [(orientation, (0, 0))], suffix)
    applied, ignored = (load_dataset(tmp_path, exif_orientation=setting) for setting in ("apply", "ignore"))
    assert_array_equal(read_image(applied.samples[0]), UPRIGHT[orientation])
    assert_array_equal(read_image(ignored.samples[0]), STORED)
    assert (applied.score_changes, ignored.score_changes) == ((), ("exif-orientation",))
    assert "exif_orientation" in refusal(read_image, load_dataset(tmp_path).samples[0])


@pytest.mark.parametrize(("size", "expected"), [(STORED_SIZE, STORED), (TURNED_SIZE, UPRIGHT[3])])
def test_read_image_half_turn_follows_the_splits_quarter_turns(tmp_path, size, expected):
    whole = load_dataset(write_coco(tmp_path, [(3, STORED_SIZE), (6, size)]))
    limited = next(each for seed in range(50) if (each := whole.limited(1, seed)).samples[0].name == "0")
    assert_array_equal(read_image(limited.samples[0]), expected)
    assert limited.score_changes == (("exif-orientation",) if size == STORED_SIZE else ())


@pytest.mark.parametrize("others", [[], [(6, STORED_SIZE), (8, TURNED_SIZE)]])
def test_check_images_without_consistent_evidence_counts_turned_images(tmp_path, others):
    write_coco(tmp_path, [(3, STORED_SIZE), (2, STORED_SIZE), (1, STORED_SIZE), (6, (48, 48)), *others])
    save_image(tmp_path / "3.png", 6, STORED[:, :48])
    message = refusal(check_images, load_dataset(tmp_path))
    assert message.startswith(f"3 of the {4 + len(others)} images") and "(0.png, 1.png, 3.png)" in message
    assert "exif_orientation: apply" in message and "exif_orientation: ignore" in message


@pytest.mark.parametrize("export", [exports.cvat, exports.label_studio, exports.ultralytics])
def test_read_image_format_whose_tool_applies_exif_is_upright(tmp_path, export):
    export(tmp_path)
    pixels = np.random.default_rng(0).integers(0, 256, (exports.HEIGHT, exports.WIDTH, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(load_dataset(tmp_path).samples[0].path, "PNG", exif=encode_exif(3))
    assert_array_equal(read_image(load_dataset(tmp_path).samples[0]), pixels[::-1, ::-1])
    assert_array_equal(read_image(load_dataset(tmp_path, exif_orientation="ignore").samples[0]), pixels)


@pytest.mark.parametrize("export", [exports.cvat, exports.labelimg_voc])
def test_check_images_old_cvat_task_or_voc_is_ambiguous(tmp_path, export):
    export(tmp_path)
    if (file := tmp_path / "annotations.xml").exists():
        write(file, file.read_text().replace("<task>", "<task><created>2021-03-01 10:00:00+00:00</created>"))
    Image.new("RGB", exports.SIZE).save(load_dataset(tmp_path).samples[0].path, exif=encode_exif(3))
    assert refusal(check_images, load_dataset(tmp_path)).startswith("1 of the 3 images")


def test_load_dataset_yolo_with_ignore_scales_boxes_by_the_stored_size(tmp_path):
    write_yolo(tmp_path, 6)
    applied, ignored = load_dataset(tmp_path), load_dataset(tmp_path, exif_orientation="ignore")
    assert (applied.samples[0].boxes.tolist(), applied.score_changes) == ([[12, 16, 36, 48]], ())
    assert (ignored.samples[0].boxes.tolist(), ignored.score_changes) == ([[16, 12, 48, 36]], ("exif-orientation",))
    assert_array_equal(read_image(ignored.samples[0]), STORED)


def test_read_image_yolo_of_an_unknown_tool_with_a_half_turn_is_ambiguous(tmp_path):
    write_yolo(tmp_path, 3)
    (tmp_path / "data.yaml").unlink()
    write(tmp_path / "classes.txt", "cat\n")
    assert "exif_orientation" in refusal(read_image, load_dataset(tmp_path).samples[0])


def test_load_dataset_yolo_png_with_exif_after_the_pixels_is_upright(tmp_path):
    content = (path := write_yolo(tmp_path, b"")).read_bytes()
    chunk = b"eXIf" + encode_exif(6).removeprefix(b"Exif\0\0")
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    write(path, content[:-12] + chunk + content[-12:])
    assert_array_equal(read_image(load_dataset(tmp_path).samples[0]), UPRIGHT[6])


@pytest.mark.parametrize("suffix", ["png", "webp", "jpg"])
@pytest.mark.parametrize("exif", [b"Exif\0\0damaged bytes", b"Exif\0\0MM", encode_exif(6)[:18], 0, 9])
def test_read_image_damaged_exif_gives_the_stored_pixels(tmp_path, suffix, exif):
    warnings.filterwarnings("ignore", "Corrupt EXIF data")  # as bench does on import; pytest resets the filters
    dataset = load_dataset(write_coco(tmp_path / "coco", [(exif, STORED_SIZE)], suffix))
    with Image.open(save_image(tmp_path / f"plain.{suffix}", b"")) as expected:
        assert_array_equal(read_image(dataset.samples[0]), np.asarray(expected))
    write_yolo(tmp_path / "yolo", b"").unlink()
    save_image(tmp_path / f"yolo/a.{suffix}", exif)
    assert load_dataset(tmp_path / "yolo").samples[0].size == STORED_SIZE


@pytest.mark.filterwarnings("default")
def test_commands_with_ignored_half_turn_need_the_setting_except_score(tmp_path):
    root, config = write_coco(tmp_path / "data", [(3, STORED_SIZE)]), {"exif_orientation": "ignore"}
    detector = LookupDetector(["cat"], [(root / "0.png", [[2, 4, 12, 16]], [0])])
    assert "exif_orientation" in refusal(bench.run, detector, root, only="clean", out=tmp_path / "run")
    assert "exif_orientation" in refusal(write_copies, root, tmp_path / "copies", only="clean")

    run = bench.run(detector, root, only="clean", config=config, out=tmp_path / "run")
    assert (run.cells["clean"]["AP"], run.protocol["changes"]) == (pytest.approx(100), ["exif-orientation"])
    (directory,) = write_copies(root, tmp_path / "copies", only="clean", config=config)
    assert_array_equal(read_image(load_dataset(directory).samples[0]), STORED)
    file = bench.export(run.folder)
    for name, settings in [("default", None), ("ignore", config)]:
        scored = bench.score(root, file, config=settings, out=tmp_path / name)
        assert (scored.cells["clean"]["AP"], scored.protocol["version"]) == (pytest.approx(100), 1)
