"""What the sweep finds, against the slow way of finding it."""

import numpy as np
import pytest
import torch

import bench
from bench.cells import CORRUPTED
from bench.config import load_config
from bench.data.classes import match_classes
from bench.data.images import read_image
from bench.data.loading import load_dataset
from bench.evaluation.sweep import Sweep, evaluate
from bench.evaluation.view import decoded
from tests.support.textbook import textbook_pgd
from tests.support.toys import SquareFinder, edit_annotations

ATTACKED = ["clean", "pgd-1", "pgd-2", "pgd-4"]


def sweep_first_image(detector, data, cells, **settings):
    match = match_classes(detector.classes, load_dataset(data), {})
    sample = match.dataset.samples[0]
    sweep = Sweep(detector, match, load_config(settings), torch.device("cpu"))
    return match, sample, evaluate([(sweep, sweep.view(sample.name, decoded(sample, sweep.device)), cells)])[0]


def resized(detector, image):
    pixels = detector.resize(torch.from_numpy(image).permute(2, 0, 1)[None]).float()
    return pixels, np.array([pixels.shape[3] / image.shape[1], pixels.shape[2] / image.shape[0]] * 2)


def assert_equal(ours, found, scale, detector, dataset):
    assert len(ours.scores) and np.array_equal(ours.scores, found.scores.detach())
    assert np.allclose(ours.boxes, found.boxes.numpy() / scale, atol=1e-4)
    assert [dataset.classes[label] for label in ours.labels] == [detector.classes[label] for label in found.labels]


@pytest.mark.parametrize("step_size", ["eps/4", "eps/steps"])
@pytest.mark.parametrize("kind", ["toy", "gfl"])
def test_the_shared_trajectory_equals_three_textbook_attacks(squares, gfl_checkpoint, kind, step_size):
    detector = SquareFinder() if kind == "toy" else bench.load_detector(gfl_checkpoint)
    match, sample, outcome = sweep_first_image(detector, squares, ATTACKED, attack={"step_size": step_size})
    clean, scale = resized(detector, read_image(sample))
    labels = [detector.classes.index(match.dataset.classes[label]) for label in sample.labels]
    truth = bench.Targets(torch.tensor(sample.boxes * scale).float(), torch.tensor(labels))
    for cell, steps in zip(ATTACKED, [0, 1, 2, 4], strict=True):
        size = 2 if step_size == "eps/4" else 8 / max(steps, 1)
        pixels = textbook_pgd(lambda x: sum(detector.losses(x, [truth]).values()), clean, 8, size, steps)
        assert_equal(outcome.boxes[cell], detector.detect(pixels)[0], scale, detector, match.dataset)
    assert not outcome.without_gradient


def test_the_trajectory_takes_five_passes_forward(squares, gfl_checkpoint):
    detector, passes = bench.load_detector(gfl_checkpoint), []
    detector.model.backbone.register_forward_hook(lambda *_: passes.append(1))
    sweep_first_image(detector, squares, ATTACKED)
    assert len(passes) == 5


@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_corrupted_cells_are_bench_corrupt_before_resizing(squares, order):
    detector, channels = SquareFinder(gain=0.02), slice(None, None, 1 if order == "rgb" else -1)
    settings = {"seed": 5, "batch_size": 7, "corruptions": {"channel_order": order}}
    _, sample, outcome = sweep_first_image(detector, squares, list(CORRUPTED), **settings)
    for cell, condition in CORRUPTED.items():
        image = bench.corrupt(read_image(sample)[..., channels], *condition, seed=5)[..., channels].copy()
        pixels, _ = resized(detector, image)
        assert outcome.boxes[cell].scores == pytest.approx(detector.detect(pixels)[0].scores.detach().numpy(), abs=1e-6)


def test_eps_0_equals_clean(squares, gfl_checkpoint):
    _, _, outcome = sweep_first_image(bench.load_detector(gfl_checkpoint), squares, ATTACKED, attack={"eps": 0})
    for cell in ATTACKED:
        assert all(map(np.array_equal, outcome.boxes[cell], outcome.boxes["clean"]))


def test_crowd_empty_and_outside_boxes_stay_out_of_the_loss(squares, gfl_checkpoint):
    detector = bench.load_detector(gfl_checkpoint)
    _, _, before = sweep_first_image(detector, squares, ["pgd-2"])
    odd = [{"bbox": [5, 5, 0, 9]}, {"bbox": [500, 500, 20, 20]}, {"bbox": [0, 0, 40, 40], "iscrowd": 1}]
    added = [{"id": 99, "image_id": 100, "category_id": 1} | each for each in odd]
    edit_annotations(squares, lambda content: content["annotations"].extend(added))
    _, _, after = sweep_first_image(detector, squares, ["pgd-2"])
    assert all(map(np.array_equal, after.boxes["pgd-2"], before.boxes["pgd-2"]))


def test_classes_that_the_dataset_lacks_are_dropped(squares):
    def drop_red(content):
        content["annotations"] = [each for each in content["annotations"] if each["category_id"] != 1]
        del content["categories"][0]

    edit_annotations(squares, drop_red)
    detector = SquareFinder(gain=0.02)
    _, sample, outcome = sweep_first_image(detector, squares, ["clean"])
    found = detector.detect(resized(detector, read_image(sample))[0])[0]
    assert 0 < len(outcome.boxes["clean"].scores) == (found.labels != 0).sum() < len(found.labels)


class Cramped(SquareFinder):
    def __init__(self, room):
        super().__init__()
        self.room, self.batches = room, []

    def detect(self, pixels):
        self.batches.append(len(pixels))
        if len(pixels) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().detect(pixels)


def test_the_batch_shrinks_when_memory_runs_out(squares, tmp_path):
    cells, detector = list(CORRUPTED)[:20], Cramped(room=6)
    _, _, outcome = sweep_first_image(detector, squares, cells, batch_size=64)
    _, _, expected = sweep_first_image(SquareFinder(), squares, cells, batch_size=5)
    assert detector.batches == [20, 10, 5, 5, 5, 5]
    assert all(np.array_equal(outcome.boxes[cell].scores, expected.boxes[cell].scores) for cell in cells)
    with pytest.raises(bench.BenchError, match="Out of memory on cpu"):
        bench.run(Cramped(room=0), squares, only=cells, out=tmp_path / "run")


def test_detections_that_are_not_numbers_are_refused(squares):
    class Broken(SquareFinder):
        def detect(self, pixels):
            return [found._replace(boxes=found.boxes / 0) for found in super().detect(pixels)]

    with pytest.raises(bench.BenchError, match="not a finite number"):
        sweep_first_image(Broken(), squares, ["clean"])


def test_half_precision_is_for_corrupted_cells_only_and_is_another_protocol(squares, tmp_path):
    class Watched(SquareFinder):
        def detect(self, pixels):
            seen.add((len(pixels), torch.is_autocast_enabled("cpu")))
            return super().detect(pixels)

    class Careless(SquareFinder):
        def detect(self, pixels):
            return [found._replace(boxes=found.boxes @ torch.eye(4)) for found in super().detect(pixels)]

    seen, options = set(), {"only": "clean,fog", "config": {"precision": "bfloat16"}}
    result = bench.run(Watched(), squares, out=tmp_path / "run", **options)
    assert seen == {(1, False), (5, True)} and result.protocol["corruptions"]["precision"] == "bfloat16"
    with pytest.raises(bench.BenchError, match=r"other corruption settings \(precision: bfloat16 there"):
        bench.run(Watched(), squares, out=tmp_path / "run")
    with pytest.raises(bench.BenchError, match="gave boxes in bfloat16"):
        bench.run(Careless(), squares, out=tmp_path / "careless", **options)


def test_a_detector_is_compiled_only_when_asked(squares, tmp_path):
    detector, calls = SquareFinder(), []
    detector.compile_detection = lambda: calls.append(1)
    assert "compile" not in bench.run(detector, squares, only="clean", out=tmp_path / "run").environment and not calls
    result = bench.run(detector, squares, only="fog", config={"compile": True}, out=tmp_path / "run")
    assert result.environment["compile"] and calls == [1]
