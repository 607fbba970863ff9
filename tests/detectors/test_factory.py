"""A user's own detector, named as file.py:factory."""

import re
import sys
from pathlib import Path

import pytest
import torch
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

import bench
from bench import BenchError
from tests.detectors import scene
from tests.support.contract import check_contract

MANUAL = Path(__file__).parents[2] / "docs" / "checkpoints.md"
LOSSLESS = """
import bench, torch
from tests.support.toys import SquareFinder

class Lossless(bench.Detector):
    classes = SquareFinder().classes
    def __init__(self):
        super().__init__()
        self.finder = SquareFinder(gain=0.2)
    def resize(self, images):
        return self.finder.resize(images)
    def detect(self, pixels):
        return self.finder.detect(pixels)

def build():
    return Lossless()
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would not notice two edits within a second

    def load(code, name=":build", **options):
        (tmp_path / "mine.py").write_text(code)
        return bench.load_detector(f"{tmp_path / 'mine.py'}{name}", **options)

    return load


def test_the_manuals_example_keeps_the_contract(load, tmp_path, monkeypatch):
    torch.manual_seed(0)
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4)
    pixels = torch.from_numpy(scene.IMAGE).permute(2, 0, 1)[None].float()
    truth = {"boxes": scene.BOXES, "labels": scene.LABELS + 1}
    scene.freeze_statistics(model, lambda: model([pixels[0] / 255, 1 - pixels[0] / 255]))

    def own_loss():
        with monkeypatch.context() as patch:
            patch.setattr(model, "training", True)
            return sum(model(pixels / 255, [truth]).values())

    scene.fit(model.head.parameters(), own_loss, 20, 1e-2)
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    monkeypatch.chdir(tmp_path)
    detector = load(re.search(r"```python\n(# mine.py.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    found = bench.Detections(**model(pixels / 255)[0])
    assert scene.has_learnt(found, truth["labels"])
    assert detector.why_no_loss is None
    check_contract(detector, pixels, bench.Targets(**truth), found, own_loss().item(), uses_autocast=False)


def test_a_detector_without_losses_says_why(load):
    detector = load(LOSSLESS)
    assert "no `losses`" in detector.why_no_loss
    with pytest.raises(BenchError, match="Lossless cannot be attacked"):
        bench.pgd(detector, scene.PURE_RED, [(scene.BOXES, scene.LABELS)])

    class WithLosses(type(detector)):
        def losses(self, pixels, targets):
            return self.finder.losses(pixels, targets)

    class WithReason(WithLosses):
        why_no_loss = "it is quantised"

    assert (WithLosses().why_no_loss, WithReason().why_no_loss) == (None, "it is quantised")


def test_a_run_takes_a_factory(load, squares, tmp_path):
    load(LOSSLESS)
    result = bench.run(f"{tmp_path}/mine.py:build", squares, only="clean,fog-1", out=tmp_path / "run", quiet=True)
    assert (result.name, result.checkpoint["factory"]) == ("mine-build", "mine.py:build")
    assert result.cells["clean"]["AP"] > 50
    assert str(tmp_path) not in (tmp_path / "run" / "result.json").read_text()


def test_its_identity_follows_its_code_and_weights(load, tmp_path):
    def identity(code):
        details = load(code).details
        sys.modules.pop("neighbour_of_mine")
        return details["sha256"], details["config_sha256"]

    code = "import neighbour_of_mine" + LOSSLESS.replace("0.2", f"torch.load({str(tmp_path / 'gain')!r})")
    (tmp_path / "neighbour_of_mine.py").write_text("THRESHOLD = 0.1")
    torch.save(0.2, tmp_path / "gain")
    seen = [identity(code)]
    assert identity(code) == seen[0]
    seen.append(identity(code + "Lossless.threshold = 0.5"))
    torch.save(0.3, tmp_path / "gain")
    seen.append(identity(code))
    (tmp_path / "neighbour_of_mine.py").write_text("THRESHOLD = 0.2")
    assert len({*seen, identity(code)}) == 4


def test_its_identity_follows_its_own_imports_and_no_others(load, tmp_path):
    (tmp_path / "parts_of_mine").mkdir()
    (tmp_path / "parts_of_mine" / "head.py").write_text("from . import anchors")
    (tmp_path / "parts_of_mine" / "anchors.py").write_text("SIZE = 8")
    (tmp_path / "stranger_to_mine.py").touch()
    code = "from parts_of_mine import head" + LOSSLESS
    first = load(code).details["config_sha256"]
    load("import stranger_to_mine" + LOSSLESS)
    assert load(code).details["config_sha256"] == first
    (tmp_path / "parts_of_mine" / "anchors.py").write_text("SIZE = 4")
    assert load(code).details["config_sha256"] != first


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        (LOSSLESS, {"name": ""}, "is code. Name the function.*mine.py:FUNCTION"),
        (LOSSLESS, {"name": ":biuld"}, "no function 'biuld'. Did you mean 'build'"),
        (LOSSLESS, {"name": "x.py:build"}, "There is no file at"),
        (LOSSLESS, {"config": {"model": {"input": (64, 64)}}}, "model.input cannot be used"),
        (LOSSLESS, {"model_config": "config.py"}, "--model-config is for mmdet"),
        ("import nothing_of_this_name", {}, "line 1, failed.*ModuleNotFoundError"),
        ("def build():\n    return 1 / 0", {}, "mine.py:build, line 2, failed.*ZeroDivisionError"),
        ("def build(weights): pass", {}, "missing 1 required positional argument"),
        ("import torch\nbuild = torch.nn.ReLU", {}, "must return a bench.Detector, not ReLU"),
        (LOSSLESS + "Lossless.classes = 'red'", {}, "needs `classes`"),
        (LOSSLESS + "del Lossless.classes", {}, "needs `classes`"),
        (LOSSLESS + "Lossless.details = {'eps': torch.ones(1)}", {}, "plain JSON"),
        (LOSSLESS + "Lossless.__init__ = lambda self: None", {}, r"must call super\(\).__init__"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_mistake_is_one_line(load, code, options, message):
    with pytest.raises(BenchError, match=message) as raised:
        load(code, **options)
    assert "\n" not in str(raised.value)
