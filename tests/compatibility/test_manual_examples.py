"""The Python examples of the manual at commit 05bcfd0 run as they were printed."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

import bench

pytestmark = pytest.mark.usefixtures("golden")

EXAMPLES = dict(
    re.findall(
        r"^## (\S+)\n\n```python\n(.*?)^```",
        Path(__file__).with_name("format_1").joinpath("manual_examples.md").read_text(),
        re.DOTALL | re.MULTILINE,
    )
)


def execute_example(name, source=None, **variables):
    namespace = {"bench": bench, "np": np} | variables
    exec(source or EXAMPLES[name], namespace)
    return namespace


def read_test_image():
    return np.array(Image.open("voc/JPEGImages/8.png"))


def test_examples_each_has_a_test():
    source = Path(__file__).read_text()
    assert len(EXAMPLES) == 10 and all(f'"{name}"' in source for name in EXAMPLES)


def test_audit_example_returns_an_audited_score():
    shutil.copy("teacher/model.pth", "model.pth")
    summary = execute_example("audit-1")["result"].summary
    assert summary["audited"]["AP"] <= summary["adv"]["AP"] < summary["clean"]["AP"]


def test_run_example_returns_per_class_scores():
    shutil.copytree("voc", "VOCdevkit/VOC2007")
    for path in Path("VOCdevkit/VOC2007/Annotations").iterdir():
        path.write_text(path.read_text().replace("red", "cat"))
    content = torch.load("teacher/model.pth")
    content["meta"]["dataset_meta"]["classes"] = [
        name.replace("red", "cat") for name in content["meta"]["dataset_meta"]["classes"]
    ]
    torch.save(content, "model.pth")
    result = execute_example("protocol-2")["result"]
    assert list(result.cells) == ["clean", "pgd-1", "pgd-2", "pgd-4"]
    assert result.summary["adv"]["AP"] < result.summary["clean"]["AP"]


def test_several_checkpoints_example_returns_a_result_for_each():
    shutil.copy("teacher/model.pth", "a.pth")
    shutil.copy("student/model.pth", "b.pth")
    variables = execute_example("scale-1")
    assert [variables[name].folder for name in ("first", "second")] == [Path("runs/a"), Path("runs/b")]
    assert variables["first"].summary["mPC"]["AP"] > variables["second"].summary["mPC"]["AP"]


def test_pgd_example_stays_within_eps():
    shutil.copy("teacher/model.pth", "model.pth")
    images = torch.from_numpy(read_test_image()).permute(2, 0, 1)[None]
    boxes, labels = torch.tensor([[0.0, 0, 32, 32]]), torch.tensor([0])
    variables = execute_example("protocol-1", images=images, boxes=boxes, labels=labels)
    assert (variables["attacked"] - variables["pixels"]).abs().max() == 8
    assert isinstance(variables["detections"][0], bench.Detections)


def test_load_detector_example_uses_the_given_classes():
    torch.save(
        {"state_dict": ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3).state_dict()}, "last.ckpt"
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images = torch.from_numpy(read_test_image()).permute(2, 0, 1)[None].to(device)
    targets = [bench.Targets(torch.tensor([[0.0, 0, 99, 99]], device=device), torch.tensor([1], device=device))]
    source = EXAMPLES["checkpoints-2"].replace("cuda", device)
    variables = execute_example("checkpoints-2", source, images=images, targets=targets)
    assert list(variables["detector"].classes)[-2:] == ["cat", "dog"] and len(variables["detections"]) == 1


def test_custom_detector_example_runs_and_resumes(capsys):
    torch.save(ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4).state_dict(), "weights.pth")
    Path("mine.py").write_text(EXAMPLES["checkpoints-1"])
    for _ in range(2):
        result = bench.run("mine.py:build", "coco", only="clean,pgd-1", limit=1)
    assert list(result.scored) == ["clean", "pgd-1"] and "done already" in capsys.readouterr().err


def test_corruption_example_returns_images_of_the_same_shape():
    image = read_test_image()
    tensor = torch.from_numpy(image).permute(2, 0, 1)
    variables = execute_example("corruptions-1", image=image, tensor=tensor)
    assert variables["foggy"].shape == image.shape and (variables["foggy"] != image).any()
    assert len(variables["conditions"]) == 75 and variables["version"].shape == tensor.shape


def test_detection_dtype_example_reads_a_new_store():
    bench.run("factory.py:create_detector", "coco", only="clean", out="new")
    with closing(sqlite3.connect("new/detections.sqlite")) as database:
        (boxes,) = database.execute("SELECT boxes FROM detections").fetchone()
    rows = eval(EXAMPLES["formats-1"], {"np": np, "boxes": boxes})
    assert len(rows) and (rows["box"][:, 2:] - rows["box"][:, :2] == 16).all()


def test_report_example_writes_a_site():
    shutil.copytree("run", "runs/gfl")
    shutil.copytree("audit", "runs/udfa")
    execute_example("reports-1")
    assert "teacher" in Path("site/index.html").read_text()


def test_custom_method_example_trains():
    Path("noisy.py").write_text(EXAMPLES["training-1"])
    model = bench.train("noisy.py", "voc", teacher="teacher/model.pth", epochs=1)
    training = torch.load(model)["bench"]["training"]
    assert training["settings"]["method"] == {"alpha": 0.5, "sigma": 16}
    assert {"det", "det_noisy"} < training["curve"]["losses"].keys()
