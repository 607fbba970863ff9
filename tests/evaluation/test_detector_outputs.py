"""What a run does with a user's detector that is exported, broken or returns the wrong types."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

import bench
from bench import BenchError
from bench.devices import choose_device
from tests.support.toys import SquareFinder, write_squares

EXPORT_FACTORY = """
import torch
from tests.support.toys import SquareFinder

class ExportedDetector(SquareFinder):
    def __init__(self):
        super().__init__()
        self.stages = torch.nn.Sequential(torch.export.load("program.pt2").module(), torch.nn.Dropout(0.9))

    def logits(self, pixels):
        return self.stages(super().logits(pixels).reshape(-1, 3)).reshape(super().logits(pixels).shape)

def create_detector():
    return ExportedDetector()
"""


def create_altered_detector(alter):
    class AlteredDetector(SquareFinder):
        def detect(self, pixels):
            return alter(super().detect(pixels))

    return AlteredDetector()


@pytest.mark.parametrize("only", ["clean", "pgd-2", "fog-3"])
@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda found: [each._asdict() for each in found], "returned dict for an image, not bench.Detections"),
        (lambda found: [each._replace(boxes=each.boxes.cpu().numpy()) for each in found], "boxes as ndarray"),
        (lambda found: found[0], "returned Detections, not a list"),
        (lambda found: None, "returned NoneType, not a list"),
        (lambda found: found * 2, "returned 2 results for 1 images"),
        (lambda found: [each._replace(scores=each.scores[:, None]) for each in found], r"not \[n, 4\], \[n\], \[n\]"),
        (lambda found: [each._replace(labels=each.labels + 3) for each in found], "label outside its 3 classes"),
        (lambda found: [each._replace(scores=each.scores * torch.nan) for each in found], "not a finite number"),
    ],
)
def test_run_with_invalid_output_names_image_and_condition(squares, tmp_path, only, alter, message):
    with pytest.raises(BenchError, match=f"{message}.*on the image '0' in {only.replace('pgd-2', '(clean|pgd-2)')}"):
        bench.run(create_altered_detector(alter), squares, only=only, out=tmp_path)


def test_run_with_invalid_losses_names_image_and_condition(squares, tmp_path):
    detector = SquareFinder()
    detector.losses = lambda pixels, targets: pixels.sum()
    with pytest.raises(BenchError, match="losses as Tensor.*image '0'"):
        bench.run(detector, squares, only="pgd", out=tmp_path)


@pytest.mark.parametrize("is_thresholded", [True, False])
def test_run_with_nan_in_one_condition_names_it(tmp_path, is_thresholded):
    class FlatImageFailure(SquareFinder):
        def logits(self, pixels):
            is_flat = pixels.std((2, 3), keepdim=True).amax(1, keepdim=True) < 1.2
            return super().logits(pixels).masked_fill(is_flat, torch.nan)

        def detect(self, pixels):
            if is_thresholded:
                return super().detect(pixels)
            box, label = pixels.new_tensor([[0, 0, 9, 9]]), pixels.new_zeros(1).long()
            return [bench.Detections(box, logits.max().sigmoid()[None], label) for logits in self.logits(pixels)]

    data = write_squares(tmp_path / "squares", images=1)
    with pytest.raises(BenchError, match="not a finite number.*image '0' in contrast-5"):
        bench.run(FlatImageFailure(), data, only="clean,contrast-1,contrast-5", out=tmp_path / "run")


def test_run_with_empty_tensors_of_any_shape_scores_zero(squares, tmp_path):
    detector = create_altered_detector(lambda found: [bench.Detections(*[torch.empty(0)] * 3) for _ in found])
    assert bench.run(detector, squares, only="clean,fog", out=tmp_path).cells["fog-1"]["AP"] == 0


def test_run_with_an_exported_module_equals_the_plain_detector(squares, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    identity = nn.Linear(3, 3, bias=False)
    nn.init.eye_(identity.weight)
    program = torch.export.export(identity, (torch.zeros(5, 3),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program, "program.pt2")
    (tmp_path / "mine.py").write_text(EXPORT_FACTORY)
    exported, plain = (
        bench.run(detector, squares, only="clean,pgd", device="cpu", out=name)
        for name, detector in [("exported", "mine.py:create_detector"), ("plain", SquareFinder())]
    )
    assert exported.summary["clean"]["AP"] > 90 and exported.cells == plain.cells


def test_run_after_fp32_precision_is_set_records_it(squares, tmp_path):
    with torch.backends.flags(fp32_precision="tf32"):
        environment = bench.run(SquareFinder(), squares, only="clean", out=tmp_path).environment
    assert environment["fp32_precision"] == {"convolutions": "tf32", "matmul": "tf32"}


def test_device_record_on_cuda_after_fp32_precision_is_set_records_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GPU")
    convolutions = torch.backends.cudnn.conv
    previous, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        record = bench.devices.device_record(torch.device("cuda"))
    finally:
        convolutions.fp32_precision = previous
    assert record == {"device": "GPU", "fp32_precision": {"convolutions": "ieee", "matmul": "ieee"}}


def test_choose_device_with_an_index_returns_that_gpu(monkeypatch, squares):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert choose_device("1") == torch.device("cuda:1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(BenchError, match="no device cuda:0"):
        bench.run(SquareFinder(), squares, device=0)


@pytest.mark.parametrize(
    ("returned", "only", "expected"), [(True, "fog", True), (False, "fog", False), (True, "clean", False)]
)
def test_run_with_compile_records_what_ran(squares, tmp_path, returned, only, expected):
    detector = SquareFinder()
    detector.compile_detection = lambda: returned
    result = bench.run(detector, squares, only=only, config={"compile": True}, out=tmp_path)
    assert result.environment["compile"] is expected


def test_run_after_a_failed_compilation_has_no_record_of_it(squares, tmp_path):
    def fail(_):
        raise BenchError("Compiling the model failed")

    detector = SquareFinder()
    detector.compile_detection = lambda: setattr(detector, "detect", fail)
    with pytest.raises(BenchError, match="Compiling"):
        bench.run(detector, squares, only="fog", config={"compile": True}, out=tmp_path)
    assert not bench.run(SquareFinder(), squares, only="fog", out=tmp_path).environment.keys() & {"compile", "earlier"}


def test_run_records_the_versions_of_ultralytics_and_timm(squares, tmp_path):
    modules = {name: pytest.importorskip(name) for name in ("timm", "ultralytics")}
    environment = bench.run(SquareFinder(), squares, only="clean", out=tmp_path).environment
    assert all(environment[name] == module.__version__ for name, module in modules.items())


@pytest.mark.parametrize("uses_numpy", [False, True])
@pytest.mark.parametrize("only", ["clean", "pgd-1", "fog"])
def test_run_with_nan_in_one_class_raises(squares, tmp_path, uses_numpy, only):
    class NormalizedDetector(SquareFinder):
        def logits(self, pixels):
            logits = self.norm(super().logits(pixels))
            if uses_numpy:
                return logits.new_tensor(np.nan_to_num(logits.detach().cpu().numpy(), nan=-99))
            return logits

    detector = NormalizedDetector()
    detector.norm = nn.BatchNorm2d(3)
    detector.norm.running_var[1] = -1
    with pytest.raises(BenchError, match="not a finite number, on the image '0'"):
        bench.run(detector, squares, only=only, out=tmp_path)


def test_run_with_nan_only_in_post_processing_scores(squares, tmp_path):
    detector = create_altered_detector(lambda found: None if torch.zeros(1) / 0 > 0.5 else found)
    assert bench.run(detector, squares, only="clean", out=tmp_path).cells["clean"]["AP"] > 90


def test_run_with_an_exception_in_detect_notes_image_and_condition(squares, tmp_path):
    with pytest.raises(ZeroDivisionError, match="on the image '0' in fog-1"):
        bench.run(create_altered_detector(lambda found: 1 / 0), squares, only="fog-1", out=tmp_path)
