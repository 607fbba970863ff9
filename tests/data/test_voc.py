import pytest

from bench.data.images import read_image
from bench.data.loading import load_dataset
from tests.data.layouts import refusal, voc_object, voc_xml, write, write_image, write_voc


@pytest.fixture
def read(tmp_path):
    return lambda body: load_dataset(write_voc(tmp_path, {"a": body})).samples[0]


def test_reads_a_split_with_the_classes_of_all(tmp_path):
    data = load_dataset(write_voc(tmp_path / "pets"))
    assert (data.name, data.split, data.classes, data.category_ids) == ("pets", "test", ("cat", "dog"), (1, 2))
    (sample,) = data.samples
    assert (sample.id, sample.name, sample.size) == ("000005", "000005", (64, 48))
    assert sample.boxes.tolist() == [[0, 1, 30, 40]]
    training = load_dataset(tmp_path / "pets", for_training=True)
    assert (training.split, training.classes) == ("trainval", data.classes)


@pytest.mark.parametrize(("text", "difficult"), [(None, False), ("", False), ("Unspecified", False), (" 1 ", True)])
def test_difficult(read, text, difficult):
    extra = "" if text is None else f"<difficult>{text}</difficult>"
    assert read(voc_object(extra=extra)).ignored.tolist() == [difficult]


def test_coordinates_of_zero_or_with_decimals(read):
    assert read(voc_object(box=(0, 0, 10.5, " 20.25\n"))).boxes.tolist() == [[0, 0, 10.5, 20.25]]


def test_parts_are_ignored(tmp_path):
    part = voc_object("hand", (5, 5, 9, 9)).replace("object", "part")
    data = load_dataset(write_voc(tmp_path, {"a": voc_object("person", extra=part)}))
    assert (data.classes, data.samples[0].boxes.tolist()) == (("person",), [[0, 1, 30, 40]])


def test_the_image_is_found_by_the_stem_whatever_filename_says(read, tmp_path):
    write_image(tmp_path / "JPEGImages/other.jpg")
    assert read("<filename>other.jpg</filename>").path.name == "a.jpg"


def test_a_size_of_zero_comes_from_the_image(tmp_path):
    write(write_voc(tmp_path) / "Annotations/000005.xml", voc_xml(voc_object(), size=(0, 0)))
    (sample,) = load_dataset(tmp_path).samples
    assert (sample.size, read_image(sample).shape) == (None, (48, 64, 3))


def test_files_as_windows_and_macos_leave_them(tmp_path):
    root = tmp_path / "données"
    write(root / "annotations/ét é.XML", "\ufeff" + voc_xml(voc_object(" 猫 ")).replace("\n", "\r\n"))
    write(root / "annotations/._ét é.xml", b"\0\5")
    write(root / "ImageSets/Main/test.TXT", "\ufeffét é \r\n\r\nJPEGImages\\ét é.JPG\r\n")
    image = write_image(root / "JPEGImages/ét é.JPG")
    data = load_dataset(root)
    assert (data.classes, [sample.path for sample in data.samples]) == (("猫",), [image])


@pytest.mark.parametrize(
    ("name", "folder", "metric"),
    [("VOC2007", "", "voc07"), ("copy", "VOC2007", "voc07"), ("VOC2012", "VOC2012", "voc"), ("VOC0712", "", "voc")],
)
def test_only_voc2007_is_scored_at_11_points(tmp_path, name, folder, metric):
    body = f"<folder>{folder}</folder><source><database>The VOC2007 Database</database></source>"
    assert load_dataset(write_voc(tmp_path / name, {"a": body})).metric == metric


def test_devkit_levels_and_several_years(tmp_path):
    write_voc(tmp_path / "VOCdevkit/VOC2007")
    assert load_dataset(tmp_path).metric == load_dataset(tmp_path / "VOCdevkit").metric == "voc07"
    write_voc(tmp_path / "VOCdevkit/VOC2012")
    message = refusal(load_dataset, tmp_path)
    assert "VOC2007" in message and "VOC2012" in message


def test_per_class_lists_are_not_splits(tmp_path):
    write_voc(tmp_path, splits={"val": "000005", "cat_val": "000005  1\n000007 -1", "night_val": "000007"})
    assert refusal(load_dataset, tmp_path, "zzz").endswith("Choose from: night_val, val.")


def test_a_test_split_without_annotations_is_unlabelled_and_not_the_default(tmp_path):
    write_voc(tmp_path, splits={"val": "000005", "test": "withheld"})
    write_image(tmp_path / "JPEGImages/withheld.jpg")
    assert load_dataset(tmp_path).split == "val"
    assert not load_dataset(tmp_path, "test").labelled


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("ImageSets/Main/test.txt", "000005\nlost", "no XML file in Annotations: 'lost'"),
        ("ImageSets/Main/test.txt", "\n", "lists no images"),
        ("ImageSets/Main/test.txt", "000005".encode("utf-16"), "not UTF-8"),
        ("Annotations/000005.xml", "<annotation>", "not valid XML"),
        ("Annotations/000005.xml", "<annotations/>", "not a VOC annotation"),
        ("Annotations/000005.xml", voc_xml(voc_object(box=(1, "2,5", 3, 4))), "object 1: <ymin> is '2,5'"),
        ("Annotations/000005.xml", voc_xml(voc_object(box=(9, 2, 3, 4))), "object 1 ends before it starts"),
        ("Annotations/000005.xml", voc_xml(voc_object("")), "object 1 has no <name>"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, file, text, message):
    path = write(write_voc(tmp_path) / file, text)
    line = refusal(load_dataset, tmp_path)
    assert message in line and str(path) in line


def test_load_dataset_bccd_keeps_its_two_boxes_of_one_pixel(shared):
    samples = [s for split in ("trainval", "test") for s in load_dataset(shared / "data/bccd", split).samples]
    assert sum((s.boxes[:, 2:] == s.boxes[:, :2] + 1).any(axis=1).sum() for s in samples) == 2


def test_original_voc2012_files(shared, tmp_path):
    export = shared / "data/exports/voc2012_original_xml"
    (tmp_path / "Annotations").symlink_to(export / "gts_vocpascal_format")
    (tmp_path / "JPEGImages").symlink_to(export / "images")
    data = load_dataset(tmp_path)
    assert data.metric == "voc" and "head" not in data.classes and all(sample.path for sample in data.samples)
