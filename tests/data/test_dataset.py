from dataclasses import replace

import pytest

from tests.data.layouts import coco_content, refusal


def test_limits_are_nested_seeded_and_blind_to_order(coco):
    data = replace(coco, samples=tuple(replace(coco.samples[0], id=n, name=f"image{n}") for n in range(50)))

    def ids(data, count, seed=0):
        return [sample.id for sample in data.limited(count, seed).samples]

    assert set(ids(data, 5)) < set(ids(data, 20))
    assert ids(data, 20) == sorted(ids(data, 20)) != ids(data, 20, seed=1)
    assert ids(replace(data, samples=data.samples[::-1]), 20)[::-1] == ids(data, 20)
    assert ids(data, None) == ids(data, 99) == list(range(50))
    assert "at least 1" in refusal(data.limited, 0, 0)


def test_a_dropped_class_takes_its_boxes_along(coco):
    assert coco.box_counts() == {"cat": 0, "stop sign": 1, "toothbrush": 2}
    less = coco.regrouped({"stop sign": None})
    assert (less.box_counts(), less.category_ids, len(less.samples)) == ({"cat": 0, "toothbrush": 2}, (17, 90), 3)
    assert less.samples[0].boxes.tolist() == [[30, 8, 50, 28]]


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("annotations", {"bbox": [1, 2, 20, 30.6]}),
        ("annotations", {"iscrowd": 1}),
        ("categories", {"name": "sign"}),
        ("images", {"file_name": "c.jpg"}),
    ],
)
def test_the_hash_follows_the_content(coco, load_coco, section, change):
    content = coco_content()
    content[section][0].update(change)
    assert load_coco(content).annotations_sha256() != coco.annotations_sha256()
