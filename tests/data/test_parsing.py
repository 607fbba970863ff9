import gc
import json
import random
import struct

import pytest

from bench.data.loading import load_dataset
from bench.data.parsing import read_json
from tests.data.layouts import refusal


@pytest.mark.parametrize("layout", [{}, {"indent": 1}, {"separators": (",", ":")}])
@pytest.mark.parametrize("mask", [[[1.5, 2], [3e-9, -4]], [], [[1], "]"], [[1], {}], [{}], {"counts": [1], "size": []}])
def test_passing_over_masks_changes_nothing_else(tmp_path, mask, layout):
    rest = {"image_id": 1, "bbox": [1, 2, 3, 4], "note": '"segmentation": [[1]]'}
    content = {"annotations": [{"segmentation": mask} | rest, rest | {"segmentation": mask}], "images": [[5]]}
    (file := tmp_path / "a.json").write_text(json.dumps(content, **layout))
    read = read_json(file)
    for annotation in read["annotations"]:
        annotation.pop("segmentation", None)
    assert read == {"annotations": [rest, rest], "images": [[5]]}


def test_numbers_are_read_as_python_reads_them(tmp_path):
    chance = random.Random(0)
    numbers = [*struct.unpack("2000d", chance.randbytes(16000)), *struct.unpack("2000f", chance.randbytes(8000))]
    numbers += [round(chance.uniform(0, 640), digits) for digits in range(17) for _ in range(100)]
    (file := tmp_path / "a.json").write_text(text := json.dumps([*numbers, 2**70, float("inf"), -0.0]))
    assert json.dumps(read_json(file)) == text


def test_an_error_is_placed_in_the_file_as_it_is(tmp_path):
    (file := tmp_path / "a.json").write_text('{"segmentation": [[1,\n2]],\n"images": oops}')
    assert "line 3 column 11" in refusal(load_dataset, file)
    assert gc.isenabled()
