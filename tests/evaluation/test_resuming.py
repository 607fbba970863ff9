"""An output directory never gives one detector another's scores."""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import bench
from bench import BenchError
from tests.support.toys import COLOURS, SquareFinder

FILE_FACTORY = """
import json, pathlib
from tests.support.toys import SquareFinder

class FileDetector(SquareFinder):
    def logits(self, pixels):
        return super().logits(pixels) * json.loads(pathlib.Path("sign.json").read_text())

def create_detector():
    return FileDetector()
"""


class ExternalDetector(bench.Detector):
    """Has no torch parameter or buffer of its own."""

    classes = COLOURS

    def __init__(self, gain):
        super().__init__()
        self.detect_externally = SquareFinder(gain=gain).detect
        self.resize = SquareFinder().resize

    def detect(self, pixels):
        return self.detect_externally(pixels)


@pytest.fixture
def run(squares, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda detector, only="clean", out="run": bench.run(detector, squares, only=only, out=out)


def test_resume_without_torch_weights_is_refused(run):
    first = run(ExternalDetector(0.2))
    assert first.checkpoint["sha256"] is None
    with pytest.raises(BenchError, match="weights outside torch.*compute_fingerprint"):
        run(ExternalDetector(-0.2))
    assert bench.Result.load("run") == first
    assert run(ExternalDetector(-0.2), out="other").cells["clean"]["AP"] < 20 < first.cells["clean"]["AP"]


def test_resume_with_a_native_object_is_refused(run):
    detector = SquareFinder()
    detector.session = cv2.dnn.Net()
    run(detector)
    with pytest.raises(BenchError, match="weights outside torch"):
        run(detector)


@pytest.mark.parametrize("source", ["compute_fingerprint", "details"])
def test_resume_with_a_declared_hash_follows_the_hash(run, source):
    def create_detector(digest):
        detector = ExternalDetector(0.2)
        setattr(detector, source, {"weights": digest} if source == "details" else lambda: digest)
        return detector

    run(create_detector("a" * 64))
    assert list(run(create_detector("a" * 64), only="fog-1").scored) == ["clean", "fog-1"]
    with pytest.raises(BenchError, match="another checkpoint"):
        run(create_detector("b" * 64))


def test_resume_after_an_array_changes_is_refused(run):
    detector = SquareFinder()
    detector.heads = {"rare_class": [np.zeros(3)]}
    run(detector)
    run(detector)
    detector.heads["rare_class"][0][1] = 1
    with pytest.raises(BenchError, match="another checkpoint"):
        run(detector)


@pytest.mark.parametrize("only", ["clean", "fog-2", "pgd-1"])
def test_resume_after_an_unhashed_file_changes_is_refused(run, only):
    Path("mine.py").write_text(FILE_FACTORY)
    Path("sign.json").write_text("1")
    first = run("mine.py:create_detector", only)
    assert run("mine.py:create_detector", only).cells == first.cells
    Path("sign.json").write_text("-1")
    with pytest.raises(BenchError, match=f"does not repeat its detections in {only}"):
        run("mine.py:create_detector", only)
    assert json.loads(Path("run/result.json").read_text()) == first.to_dict()


def test_resume_with_a_stochastic_detector_continues(run):
    class NoisyDetector(SquareFinder):
        def logits(self, pixels):
            return super().logits(pixels + 30 * torch.randn_like(pixels))

    run(NoisyDetector(), only="clean,pgd-1")
    assert list(run(NoisyDetector(), only="fog-1").scored) == ["clean", "pgd-1", "fog-1"]


@pytest.mark.parametrize(
    ("before", "after"), [(0, 3), ({"cat": [0.5]}, {"cat": [0.6]}), ({"a"}, {"b"}), (torch.zeros(2), torch.ones(2))]
)
def test_resume_after_a_plain_attribute_changes_is_refused(run, before, after):
    detector = SquareFinder()
    detector.option = before
    run(detector)
    detector.option = after
    with pytest.raises(BenchError, match="attributes differ"):
        run(detector)


def test_resume_after_a_factory_global_changes_is_refused(run):
    source = (
        "from tests.support.toys import SquareFinder\nimport pathlib\nWEIGHTS = pathlib.Path('weights').read_text()"
    )
    Path("mine.py").write_text(source)
    Path("weights").write_text("1")
    run("mine.py:SquareFinder")
    Path("weights").write_text("2")
    with pytest.raises(BenchError, match="attributes differ"):
        run("mine.py:SquareFinder")


def test_resume_with_a_counter_that_the_run_changed_continues(run):
    class CountingDetector(SquareFinder):
        call_count = 0

        def detect(self, pixels):
            self.call_count += 1
            return super().detect(pixels)

    detector = CountingDetector()
    for condition in ("clean", "fog-1", "fog-2"):
        result = run(detector, only=condition)
    assert list(result.scored) == ["clean", "fog-1", "fog-2"]


def test_resume_with_a_date_in_details_is_refused(run):
    detector = ExternalDetector(0.2)
    detector.details = {"exported": "20270108120000"}
    run(detector)
    with pytest.raises(BenchError, match="weights outside torch"):
        run(detector)


def test_resume_after_a_change_that_only_corruptions_show_is_refused(run):
    is_defended = False

    class DefendedDetector(SquareFinder):
        def logits(self, pixels):
            return super().logits(pixels.clamp(80, 200) if is_defended else pixels)

    run(DefendedDetector(), only="clean,impulse_noise-5")
    is_defended = True
    with pytest.raises(BenchError, match="does not repeat its detections in impulse_noise-5"):
        run(DefendedDetector())
