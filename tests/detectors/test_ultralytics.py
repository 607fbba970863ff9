"""The Ultralytics adapter against Ultralytics' own validator and loss, on briefly trained models."""

import copy
import functools
import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_convert

import bench
from bench import BenchError
from bench.detectors.ultralytics import importing
from tests.detectors import scene
from tests.support.contract import assert_same_detections, check_contract
from tests.support.damage import assert_damage_is_survived
from tests.support.toys import COLOURS

pytestmark = pytest.mark.usefixtures("offline")

try:
    importing.import_ultralytics("This test")
except BenchError as error:
    pytest.skip(str(error), allow_module_level=True)

from ultralytics import YOLO  # noqa: E402
from ultralytics.cfg import get_cfg  # noqa: E402
from ultralytics.data.augment import LetterBox  # noqa: E402
from ultralytics.models.yolo.detect import DetectionValidator  # noqa: E402
from ultralytics.nn import modules, tasks  # noqa: E402

# Unscaled, halved, rounded up, portrait, enlarged, square, and a short side of half a stride beyond a multiple of it.
IMAGE_SIZES = [(128, 72), (256, 144), (500, 333), (47, 91), (41, 40), (200, 200), (160, 100)]
TRAIN_ARGS = {"imgsz": 128, "box": 6.0, "cls": 0.7, "dfl": 1.2, "task": "detect"}
LETTERBOXED = torch.from_numpy(LetterBox((96, 160), scaleup=False)(image=scene.IMAGE)).permute(2, 0, 1)[None] / 255
BATCH = {
    "img": LETTERBOXED,
    "batch_idx": torch.zeros(2),
    "cls": scene.LABELS[:, None].float(),
    "bboxes": box_convert(scene.BOXES + torch.tensor([16, 12, 16, 12]), "xyxy", "cxcywh") / torch.tensor([160, 96] * 2),
}


def own_loss(model):
    model.train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    return model(BATCH)[0].sum()


@functools.cache
def trained(name):
    """Only the head learns, on features that are computed once."""
    torch.manual_seed(0)
    model = tasks.DetectionModel(f"{name}.yaml", nc=3, verbose=False).eval()
    model.names, model.args = dict(enumerate(COLOURS)), get_cfg(overrides=TRAIN_ARGS)
    scene.freeze_statistics(model, lambda: model(torch.cat([LETTERBOXED, torch.rand_like(LETTERBOXED)])))
    head = model.model[-1]
    features = [each.detach() for each in scene.first_input(head, lambda: model(LETTERBOXED))]
    scene.fit(head.parameters(), lambda: model.loss(BATCH, head(features))[0].sum(), 60, 3e-3)
    return model.eval()


def save(path, model, key="model", **train_args):
    """As its trainer does: the whole module, in half precision, here with its loss still attached."""
    torch.save({key: copy.deepcopy(model).half(), "train_args": TRAIN_ARGS | train_args, "epoch": -1}, path)
    return path


def write_dataset(root, images, channel_count=3, object_count=1):
    for kind in ("images", "labels"):
        (root / kind / "val").mkdir(parents=True)
    for index, image in enumerate(images):
        Image.fromarray(image).save(root / f"images/val/image{index}.png")
        rows = [f"{row % 3} {0.25 + row / 1000} 0.5 0.3 0.6\n" for row in range(object_count)]
        (root / f"labels/val/image{index}.txt").write_text("".join(rows))
    description = {"train": "images/val", "val": "images/val", "names": COLOURS, "channels": channel_count}
    (root / "data.yaml").write_text(json.dumps(description))
    return root / "data.yaml"


def run_validator(path, data_file, **options):
    """The detections of `yolo val batch=1`, by file stem, in the frame of the stored image."""
    detections = {}

    class RecordingValidator(DetectionValidator):
        def pred_to_json(self, rows, batch):
            found = bench.Detections(rows["bboxes"].clone(), rows["conf"].clone(), rows["cls"].long())
            detections[Path(batch["im_file"]).stem] = found

    options |= {"batch": 1, "save_json": True, "plots": False, "device": "cpu", "project": data_file.parent / "runs"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "set_num_threads", lambda _: None)  # a new count would move later tests' last digits
        YOLO(path).val(RecordingValidator, data=data_file, **options)
    return detections


def validate_scene(path, **options):
    with tempfile.TemporaryDirectory() as directory:
        return run_validator(path, write_dataset(Path(directory), [scene.IMAGE]), **options)["image0"]


def found_by(detector):
    (found,) = detector.detect(scene.resized(detector)[0])
    assert len(found.scores)
    return found


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("yolo11n", None),
        ("yolo26n", None),
        ("yolo26n", "one-to-one"),
        *(pytest.param(name, None, marks=pytest.mark.slow) for name in ("yolov5n", "yolov8n", "yolov9t", "yolo12n")),
        pytest.param("yolov10n", "one-to-one", marks=pytest.mark.slow),
    ],
)
def test_the_contract(name, head, tmp_path):
    path = save(tmp_path / "best.pt", trained(name))
    found = validate_scene(path, **({"nms": False} if head else {}))
    assert scene.has_learnt(found)
    model = YOLO(path).model
    model.args, model.criterion = get_cfg(overrides=TRAIN_ARGS), None

    detector = bench.load_detector(path, config={"model": {"architecture": head}})
    pixels, _ = scene.resized(detector)
    assert (detector.classes, detector.details["architecture"]) == (COLOURS, name)
    assert (detector.details["own_score_threshold"], detector.details["score_threshold"]) == (0.001, 0.001)
    check_contract(detector, pixels, bench.Targets(scene.BOXES, scene.LABELS), found, own_loss(model).item())
    scene.assert_background_can_be_attacked(detector, pixels)


def test_the_attack_reaches_the_one_to_one_head(tmp_path):
    detector = bench.load_detector(save(tmp_path / "m.pt", trained("yolo26n")))
    leaf, seen = scene.resized(detector)[0].requires_grad_(), []
    detector.model.model[-1].one2one_cv3[0].register_forward_hook(lambda *call: seen.append(call[-1]))
    detector.losses(leaf, [bench.Targets(scene.BOXES, scene.LABELS)])
    assert torch.autograd.grad(seen[0].sum(), leaf)[0].any()


def build_untrained_model(name, class_bias=-7.0, channel_count=3):
    """Its scores spread around sigmoid(`class_bias`) at any input size, where `trained` saturates and gives ties."""
    torch.manual_seed(0)
    model = tasks.DetectionModel(f"{name}.yaml", ch=channel_count, nc=3, verbose=False).eval()
    model.names = dict(enumerate(COLOURS))
    padded = [LetterBox(160, scaleup=False)(image=LetterBox(128)(image=generate_image(*size))) for size in IMAGE_SIZES]
    inputs = torch.from_numpy(np.stack(padded)).permute(0, 3, 1, 2)[:, :channel_count] / 255
    scene.freeze_statistics(model, lambda: model(inputs))
    head = model.model[-1]
    for branch in [*head.cv3, *(getattr(head, "one2one_cv3", None) or ())]:
        torch.nn.init.normal_(branch[-1].weight, std=0.3)
        torch.nn.init.constant_(branch[-1].bias, class_bias)
    return model


def generate_image(width, height, channel_count=3):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    return image if channel_count == 3 else image[..., 0]


def assert_run_matches_validator(path, data_file, output_directory, head=None):
    expected = run_validator(path, data_file, **({"nms": False} if head else {}))
    config = {"model": {"architecture": head}}
    bench.run(path, data_file, only="clean", config=config, out=output_directory, quiet=True)
    rows = json.loads(bench.export(output_directory).read_text())
    assert {row["image_id"] for row in rows} == expected.keys()
    for image_id, detections in expected.items():
        boxes, scores, labels = (
            torch.tensor([row[key] for row in rows if row["image_id"] == image_id])
            for key in ("bbox", "score", "category_id")
        )
        assert_same_detections(bench.Detections(box_convert(boxes, "xywh", "xyxy"), scores, labels), detections)
    return expected


@pytest.mark.parametrize(
    ("name", "head", "channel_count", "train_args"),
    [
        ("yolo11n", None, 3, {"imgsz": 120}),
        ("yolo11n", None, 3, {"imgsz": [96, 128], "single_cls": True}),
        ("yolo11n", None, 1, {}),
        ("yolo26n", None, 3, {}),
        ("yolo26n", "one-to-one", 3, {}),
    ],
)
def test_run_clean_detections_equal_the_validators(name, head, channel_count, train_args, tmp_path):
    model = build_untrained_model(name, channel_count=channel_count)
    images = [generate_image(*size, channel_count) for size in IMAGE_SIZES]
    data_file = write_dataset(tmp_path / "data", images, channel_count)
    expected = assert_run_matches_validator(
        save(tmp_path / "m.pt", model, **train_args), data_file, tmp_path / "run", head
    )
    assert len(expected) == len(IMAGE_SIZES)
    assert min(each.scores.min() for each in expected.values()) == pytest.approx(0.001, rel=0.05)


@pytest.mark.parametrize(("name", "head"), [("yolo11n", None), ("yolo26n", "one-to-one")])
@pytest.mark.parametrize(("object_count", "expected_count"), [(1, 300), (320, 320)])
def test_run_dense_image_uses_the_validators_cap(name, head, object_count, expected_count, tmp_path):
    data_file = write_dataset(tmp_path / "data", [generate_image(128, 128)], object_count=object_count)
    path = save(tmp_path / "m.pt", build_untrained_model(name, class_bias=-3))
    (expected,) = assert_run_matches_validator(path, data_file, tmp_path / "run", head).values()
    assert len(expected.boxes) == expected_count


def test_resize_one_channel_model_matches_opencv_grayscale_and_has_a_gradient(tmp_path):
    import cv2

    detector = bench.load_detector(save(tmp_path / "m.pt", build_untrained_model("yolo11n", channel_count=1)))
    image = generate_image(500, 333)
    expected = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (128, 86), interpolation=cv2.INTER_LINEAR)
    pixels, _ = scene.resized(detector, image)
    assert torch.equal(pixels, torch.from_numpy(expected).float().expand(1, 3, -1, -1))
    attacked = bench.pgd(detector, pixels, [bench.Targets(scene.BOXES, scene.LABELS)], steps=1, step_size=2)
    assert (attacked - pixels).abs().median() == 2


@pytest.mark.parametrize(("name", "head"), [("yolo11n", None), ("yolo26n", "one-to-one")])
def test_detect_negative_running_variance_gives_a_nan_detection(name, head, tmp_path):
    model = copy.deepcopy(trained(name))
    model.model[0].bn.running_var[0] = -1
    detector = bench.load_detector(save(tmp_path / "m.pt", model), config={"model": {"architecture": head}})
    pixels, _ = scene.resized(detector)
    _, with_losses = detector.losses_and_detections(pixels, [bench.Targets(scene.BOXES, scene.LABELS)])
    for (detections,) in (detector.detect(pixels), with_losses):
        assert detections.scores.isnan().tolist() == [True]


def test_get_loss_task_each_term_matches_the_branch_that_it_trains(tmp_path):
    detector = bench.load_detector(save(tmp_path / "m.pt", trained("yolo11n"))).requires_grad_()
    class_biases = [branch[-1].bias for branch in detector.model.model[-1].cv3]
    for name, term in detector.losses(scene.resized(detector)[0], [bench.Targets(scene.BOXES, scene.LABELS)]).items():
        gradients = torch.autograd.grad(term, class_biases, retain_graph=True, materialize_grads=True)
        expected = "classification" if any(gradient.any() for gradient in gradients) else "localization"
        assert detector.get_loss_task(name) == expected


def test_averaged_fused_and_older_files(tmp_path):
    model = trained("yolo11n")
    torch.save({"model": trained("yolo26n"), "ema": copy.deepcopy(model).half()}, tmp_path / "last.pt")
    averaged = bench.load_detector(tmp_path / "last.pt", config={"model": {"input": (128, 128)}})
    assert (averaged.details["weights"], averaged.details["assumed"]["box"]) == ("ema", 7.5)
    assert_same_detections(found_by(averaged), validate_scene(save(tmp_path / "m.pt", model)))

    fused = save(tmp_path / "fused.pt", copy.deepcopy(model).fuse(verbose=False))
    assert_same_detections(found_by(bench.load_detector(fused)), validate_scene(fused))
    one_head = copy.deepcopy(trained("yolo26n"))
    one_head.end2end = True
    detector = bench.load_detector(save(fused, one_head.fuse(verbose=False)))
    assert "saved fused" in detector.why_no_loss
    assert_same_detections(found_by(detector), validate_scene(fused))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(modules.Conv, "__module__", "ultralytics.nn.modules")
        older = save(tmp_path / "older.pt", model)
    assert_same_detections(found_by(bench.load_detector(older)), found_by(averaged))


def test_the_model_settings_are_honoured_or_refused(tmp_path):
    model = copy.deepcopy(trained("yolo11n"))
    path = save(tmp_path / "m.pt", model)
    own, sized = (bench.load_detector(path, config={"model": {"input": sides}}) for sides in (None, (256, 256)))
    assert scene.resized(sized)[0].shape[-2:] == (144, 256)
    assert own.details["config_sha256"] != sized.details["config_sha256"]
    with pytest.raises(BenchError, match="model.architecture cannot be used"):
        bench.load_detector(path, config={"model": {"architecture": "one-to-one"}})
    model.names = {label: str(label) for label in range(3)}
    with pytest.raises(BenchError, match="does not name its 3 classes.*model.classes"):
        bench.load_detector(save(path, model))
    assert bench.load_detector(path, config={"model": {"classes": COLOURS}}).classes == COLOURS


def test_a_model_that_would_be_wrong_is_refused(tmp_path):
    spoiled, multispectral = (copy.deepcopy(trained("yolo11n")) for _ in range(2))
    spoiled.model[0].conv.weight.data[0] = float("nan")
    multispectral.yaml["channels"] = 4
    for model, message in [
        (spoiled, "not finite: model.0.conv.weight"),
        (multispectral, "takes 4 input channels"),
        (tasks.ClassificationModel("yolo11n-cls.yaml", nc=3, verbose=False), "ClassificationModel.*'detect'"),
    ]:
        with pytest.raises(BenchError, match=message):
            bench.load_detector(save(tmp_path / "m.pt", model))


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_the_file_runs_no_code(tmp_path, monkeypatch):
    marker = tmp_path / "ran"
    yaml, parse_model = trained("yolo11n").yaml, tasks.parse_model
    monkeypatch.setattr(tasks, "parse_model", lambda *args, **kwargs: marker.touch() or parse_model(*args, **kwargs))
    for attribute, payload in [
        ("act", Calls(os.mkdir, str(marker))),
        ("act", Calls(tasks.DetectionModel, yaml)),  # its parser calls the constructors that the YAML names
        ("act", Calls(modules.Conv, 3, 3)),
        ("act", tasks.torch_safe_load),
        ("act", torch.nn.DataParallel(torch.nn.SiLU())),
        ("forward", Calls(getattr, torch.nn.SiLU(), "__init__")),
        ("_forward_hooks", {0: functools.partial(tasks.DetectionModel, yaml)}),
    ]:
        model = copy.deepcopy(trained("yolo11n"))
        vars(model.model[0])[attribute] = payload
        torch.save({"model": model}, tmp_path / "m.pt")
        with torch.serialization.safe_globals([tasks.DetectionModel]), pytest.raises(BenchError, match="is refused"):
            bench.load_detector(tmp_path / "m.pt")
    assert len(found_by(bench.load_detector(save(tmp_path / "m.pt", trained("yolo11n")))).scores)
    assert not marker.exists()
    pickle.loads(pickle.dumps(Calls(tasks.DetectionModel, yaml)))
    assert marker.exists(), "an unrestricted unpickler should reach the parser"


WATCHED = """
import os, sys, torch, bench
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto") or (
        event == "subprocess.Popen" and "install" in str(arguments[1])
    ):
        print(event, flush=True)
        os._exit(1)
sys.addaudithook(watch)
save = torch.save
detector = bench.load_detector(sys.argv[1])
bench.pgd(detector, torch.zeros(1, 3, 64, 64), [(torch.tensor([[8.0, 8, 40, 40]]), torch.tensor([0]))], steps=1)
from ultralytics import utils
from ultralytics.utils.events import events
assert not (utils.ONLINE or utils.AUTOINSTALL or events.enabled)
assert torch.save is save and not any(name.startswith("YOLO") for name in os.environ)
"""


def test_using_it_reaches_no_network_and_leaves_no_settings(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("YOLO", "PYTEST"))}
    environment |= {"HOME": str(home), "XDG_CONFIG_HOME": str(home)}
    command = [sys.executable, "-c", WATCHED, save(tmp_path / "m.pt", trained("yolo11n"))]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert not list(home.rglob("*ltralytics*"))


def test_a_missing_extra_is_one_line(tmp_path, monkeypatch):
    path = save(tmp_path / "m.pt", trained("yolo11n"))
    monkeypatch.delitem(sys.modules, "ultralytics.nn.tasks")
    monkeypatch.setattr(importing, "find_spec", lambda _: None)
    with pytest.raises(BenchError, match=r"needs Ultralytics.*pip install '.*\[ultralytics\]'$"):
        bench.load_detector(path)


def test_a_damaged_pickle_gives_a_detector_or_one_line(tmp_path):
    assert_damage_is_survived(save(tmp_path / "best.pt", trained("yolo11n")), rounds=25)
