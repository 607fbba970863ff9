"""Oversized, crafted and damaged files give a result or one line, and do nothing else."""

import copy
import json
import os
import random
import re
import struct
import subprocess
import sys
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from bench.data import limits
from bench.data.images import read_image, upright_size
from bench.data.loading import load_dataset
from bench.errors import BenchError
from tests.data import exports
from tests.data.layouts import refusal, voc_object, voc_xml, write

ROUNDS = int(os.environ.get("BENCH_FUZZ_ROUNDS", "100"))
CAPPED = """
import resource, sys
from bench.data.images import check_images
from bench.data.loading import load_dataset
from bench.errors import BenchError
resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
for path in sys.argv[1:]:
    try:
        check_images(load_dataset(path))
    except BenchError as error:
        print(error)
"""


def png_header(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_each_limit_is_refused_under_a_memory_cap(tmp_path):
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    aliases = "".join(f"e{n + 1}: &e{n + 1} [{f'*e{n},' * 10}]\n" for n in range(12))
    cases = [
        (exports.label_studio_coco, "result.json", limits.JSON_BYTES + 1, "over the limit of 2,048"),
        (exports.label_studio_coco, "result.json", limits.JSON_BYTES, "does not fit in the memory"),
        (exports.label_studio_coco, "result.json", '{"images": [' + "[]," * 10**7 + "0]}", "does not fit in the"),
        (exports.cvat, "annotations.xml", limits.XML_BYTES + 1, "over the limit of 512"),
        (exports.ultralytics, "data.yaml", limits.YAML_BYTES + 1, "over the limit of 1 "),
        (exports.labelimg_yolo, "a.txt", limits.TEXT_BYTES + 1, "over the limit of 256"),
        (exports.labelimg_voc, "a.jpg", limits.IMAGE_BYTES + 1, "over the limit of 1,024"),
        *[(exports.labelimg_yolo, "a.jpg", png_header(n, n), "80,000,000 pixels") for n in (9000, 10_000, 60_000)],
        (exports.label_studio_coco, "result.json", '{"images":' + "[" * 10**6, "nested too deeply"),
        (exports.labelimg_voc, "a.xml", "<annotation>" * 10**6, "nested too deeply"),
        (exports.ultralytics, "data.yaml", "names: " + "{a: " * 10**5, "nested too deeply"),
        (exports.labelimg_voc, "a.xml", f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}]>' + voc_xml("&e12;"), "entities"),
        (exports.ultralytics, "data.yaml", f"e0: &e0 ha\n{aliases}names: *e12", "should be some text"),
    ]
    for index, (export, name, content, _) in enumerate(cases):
        export(root := tmp_path / str(index))
        if isinstance(content, int):
            os.truncate(root / name, content)  # sparse, so it takes no disk
        else:
            write(root / name, content)
    command = [sys.executable, "-c", CAPPED, *(tmp_path / str(index) for index in range(len(cases)))]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=60, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert done.stderr == ""
    for line, (_, name, _, message) in zip(done.stdout.splitlines(), cases, strict=True):
        assert name in line and message in line


def test_an_8k_frame_is_read(coco, tmp_path):
    Image.new("L", (8192, 4320)).save(path := tmp_path / "frame.jpg")
    assert read_image(replace(coco.samples[0], path=path, size=upright_size(path))).shape == (4320, 8192, 3)


def test_an_external_entity_is_not_opened(tmp_path):
    exports.labelimg_voc(tmp_path)
    other = write(tmp_path / "other.txt", "private")
    write(tmp_path / "a.xml", f'<!DOCTYPE a [<!ENTITY x SYSTEM "{other.as_uri()}">]>' + voc_xml(voc_object("&x;")))
    line = refusal(load_dataset, tmp_path)
    assert "entities" in line and "private" not in line


def test_yaml_tags_and_download_scripts_do_not_run(tmp_path):
    exports.ultralytics(tmp_path)
    made = tmp_path / "made"
    extra = f"a: !!python/object/apply:os.mkdir ['{made}']\ndownload: mkdir {made}\n"
    write(tmp_path / "data.yaml", (tmp_path / "data.yaml").read_text() + extra)
    assert exports.objects(load_dataset(tmp_path)) == exports.SCENE and not made.exists()


def test_postscript_is_not_an_image(coco, tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "a.jpg", "EPS")
    assert "not an image" in refusal(read_image, replace(coco.samples[0], path=tmp_path / "a.jpg"))


WORDS = [
    "",
    "\0",
    "\n",
    "-",
    "1e999",
    "1e308",
    "nan",
    "9" * 5000,
    "²",
    "[",
    "]",
    "{",
    '"',
    "<",
    "&",
    ": ",
    ",",
    ";",
    "*a",
]
WORDS += ["/", "\\", "x" * 300, " ", "0", '"\\U99999999"']
VALUES = [None, True, 0, -1, 1e308, 10**400, "", "x", "9" * 5000, "\0", "\ud800", [], [[]], [1], ["x"], {}, {"x": 1}]


def damaged_text(content, chance):
    start = chance.randrange(len(content) + 1)
    word = chance.choice(
        [chance.choice(WORDS).encode(), chance.randbytes(1), content[chance.randrange(start + 1) :][:40]]
    )
    return content[:start] + word + content[start + chance.choice([0, 1, 3, 10, 10**6]) :]


def damaged_value(content, chance):
    """Leaves the syntax whole, and so gets past the parser."""
    values = list(re.finditer(rb'(?<=>)[^<>\n]+(?=<)|(?<==")[^"]*', content)) or list(re.finditer(rb"\S*", content))
    start, end = chance.choice(values).span()
    return content[:start] + chance.choice(WORDS).encode() + content[end:]


def damaged_json(content, chance):
    def slots(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from slots(value[key])

    parent, key = chance.choice(list(slots(tree := json.loads(content))))
    if chance.random() < 0.2:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(chance.choice(VALUES))
    return json.dumps(tree).encode()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("export", exports.EXPORTS)
def test_a_damaged_export_gives_a_result_or_one_line(tmp_path, export):
    export(tmp_path)
    chance, refusals = random.Random(export.__name__), 0
    files = sorted(file for file in tmp_path.rglob("*") if file.is_file() and file.suffix != ".jpg")
    for _ in range(ROUNDS):
        content = (file := chance.choice(files)).read_bytes()
        damage = chance.choice([damaged_text, damaged_json if file.suffix == ".json" else damaged_value])
        file.unlink()  # some file systems flush a file that is overwritten
        write(file, damage(content, chance))
        try:
            data = load_dataset(tmp_path)
        except BenchError as error:
            refusals += 1
            assert "\n" not in str(error)
        else:
            assert all(np.isfinite(sample.boxes).all() for sample in data.samples) and data.annotations_sha256()
        file.unlink()
        write(file, content)
    assert 0 < refusals < ROUNDS
