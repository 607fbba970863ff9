import pytest

from bench.data.loading import load_dataset
from tests.data import exports
from tests.data.exports import cvat_image, cvat_xml, objects
from tests.data.layouts import coco_content, refusal, voc_object, write, write_image, write_voc

BOX = '<box label="cat" xtl="10" ytl="20" xbr="50" ybr="40"/>'


@pytest.fixture
def read(tmp_path):
    return lambda shapes: load_dataset(write(tmp_path / "annotations.xml", cvat_xml(cvat_image("a.jpg", shapes))))


@pytest.mark.parametrize(
    "shapes",
    [
        BOX + '<tag label="night"/>',
        '<polygon label="cat" points="10,30;30,20;50,40"/>',
        '<ellipse label="cat" cx="30" cy="30" rx="20" ry="10"/>',
        '<ellipse label="cat" cx="30" cy="30" rx="10" ry="20" rotation="90"/>',
        '<mask label="cat" rle="0, 800" left="10" top="20" width="40" height="20"/>',
        '<box label="cat" xtl="20" ytl="10" xbr="40" ybr="50" rotation="270.00"/>',
        '<polygon label="cat" group_id="1" points="10,20;12,20;12,22"/>'
        '<polygon label="cat" group_id="1" points="50,40;48,40;48,38"/>',
        BOX.replace("/>", ' group_id="2"/>') + '<polygon label="cat" group_id="2" points="11,30;30,21;49,39"/>',
    ],
)
def test_each_shape_gives_its_upright_box(read, shapes):
    data = read(shapes)
    assert data.samples[0].boxes.tolist() == [pytest.approx([10, 20, 50, 40])]
    assert data.classes == ("cat", "stop sign")
    assert len(data.notes) == ('rotation="270' in shapes)


def test_grouped_boxes_stay_apart_and_crowds_are_flagged(read):
    crowd = BOX.replace("/>", ' group_id="1"><attribute name="is_crowd">true</attribute></box>')
    assert read(BOX.replace("/>", ' group_id="1"/>') + crowd).samples[0].ignored.tolist() == [False, True]


def test_a_label_drawn_without_boxes_is_left_out_with_a_note(read):
    data = read(BOX + '<polyline label="stop sign" points="1,1;9,9"/>')
    assert data.classes == ("cat",) and "stop sign (1 polyline)" in data.notes[0]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (BOX + '<points label="cat" points="1,1"/>', "'cat' is drawn as points"),
        (BOX.replace('"50"', '"5"'), "shape 1 ends before it starts"),
        (BOX.replace('"50"', '"50,5"'), "xbr is '50,5'"),
        (BOX.replace('label="cat"', ""), "has no label"),
        ('<polygon label="cat" points="1,2;3"/>', "three or more points"),
        ('</image><track id="0" label="cat"/><image name="b.jpg">', "video tracks"),
        ('</image><image name="a.jpg">', "more than once: a.jpg"),
    ],
)
def test_what_cannot_be_scored_is_named(read, shapes, message):
    line = refusal(read, shapes)
    assert message in line and "annotations.xml" in line


def test_a_projects_subsets_are_splits(tmp_path):
    exports.cvat_project(tmp_path)
    assert [load_dataset(tmp_path, split).split for split in (None, "train")] == ["Validation", "Train"]


def test_frames_are_named_without_an_extension(tmp_path):
    write(tmp_path / "annotations.xml", cvat_xml(cvat_image("frame_000000", BOX)))
    image = write_image(tmp_path / "images/frame_000000.PNG")
    assert load_dataset(tmp_path).samples[0].path == image


def test_the_angle_in_its_coco_and_voc_exports_is_obeyed(load_coco, tmp_path):
    content = coco_content()
    content["annotations"][1] |= {"bbox": [20, 10, 20, 40], "attributes": {"occluded": False, "rotation": 90.0}}
    angle = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    voc = load_dataset(write_voc(tmp_path / "voc", {"b": voc_object(box=(20, 10, 40, 50), extra=angle)}))
    for data in (load_coco(content), voc):
        assert objects(data)["b"][0][1] == pytest.approx((10, 20, 50, 40)) and "Rotated" in data.notes[-1]
