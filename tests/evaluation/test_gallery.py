import base64
import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import bench
from bench.cells import CORRUPTED
from bench.config import load_config
from bench.data.classes import match_classes
from bench.data.images import read_image
from bench.data.loading import load_dataset
from bench.evaluation.gallery import read_gallery
from bench.evaluation.journal import open_journal
from bench.evaluation.sweep import Sweep, evaluate
from bench.reports.site import report
from tests.support.toys import SquareFinder, write_squares


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gallery")
    data = write_squares(folder / "squares", images=10)
    return data, bench.run(SquareFinder(), data, only="clean,pgd,fog,contrast", out=folder / "run")


def test_each_failure_shows_the_right_pixels_and_boxes(ran):
    data, result = ran
    samples, failures = {each.name: each for each in load_dataset(data).samples}, read_gallery(result).failures
    assert [failure.cell for failure in failures] == ["pgd-4", "pgd-4", "fog-3", "contrast-3"]
    assert len({failure.image for failure in failures}) == 4
    for failure in failures:
        sample = samples[failure.image]
        scale = failure.size[0] / sample.size[0]
        assert np.allclose([box.corners for box in failure.truth], sample.boxes * scale, atol=0.3)
        with open_journal(result.folder) as journal:
            (found,) = journal.detections(failure.cell, [sample.name])
        confident = found.boxes[found.scores >= result.cells["clean"]["errors"]["threshold"]]
        assert np.allclose(
            np.reshape([box.corners for box in failure.after.detections], (-1, 4)), confident * scale, atol=0.3
        )
        assert [box.corners for box in failure.before.detections] != [box.corners for box in failure.after.detections]
        if failure.cell in CORRUPTED:
            expected = Image.fromarray(bench.corrupt(read_image(sample), *CORRUPTED[failure.cell])).resize(failure.size)
            shown = Image.open(io.BytesIO(base64.b64decode(failure.after.jpeg)))
            assert np.abs(np.array(shown, float) - np.array(expected)).mean() < 2


def test_the_attacked_picture_is_the_one_that_was_scored(squares):
    detector = SquareFinder()
    match = match_classes(detector.classes, load_dataset(squares), {})
    sweep, sample = Sweep(detector, match, load_config(), torch.device("cpu")), match.dataset.samples[0]
    scores = detector.detect(sweep.picture(sample, "pgd-4")[None].float())[0].scores.detach()
    (outcome,) = evaluate([(sweep, sweep.view(sample.name, sweep.picture(sample, "clean")), ["pgd-1", "pgd-4"])])
    assert np.array_equal(scores, outcome.boxes["pgd-4"].scores)


def test_a_site_holds_photos_only_while_asked_to(ran, tmp_path):
    def holds_photos(**options):
        report(ran[1].folder, tmp_path, **options)
        photo = read_gallery(ran[1]).failures[0].before.jpeg
        return any(photo in path.read_text(encoding="utf-8") for path in tmp_path.rglob("*.*"))

    assert [holds_photos(), holds_photos(gallery=True), holds_photos()] == [False, True, False]
    assert "data:image/jpeg" in (ran[1].folder / "report.html").read_text(encoding="utf-8")


def test_a_gallery_is_kept_if_sound_replaced_if_damaged_and_never_shown_for_another_run(ran, tmp_path):
    data, result = ran
    folder, idle = shutil.copytree(result.folder, tmp_path / "run"), SquareFinder()
    idle.losses = None  # drawing an attacked thumbnail again would call it
    assert read_gallery(bench.run(idle, data, only="clean", out=folder)) == read_gallery(result)
    (folder / "gallery.json").write_text("{")
    with pytest.raises(bench.BenchError, match="gallery.json is damaged"):
        report(folder, tmp_path / "site", gallery=True)
    assert read_gallery(bench.run(SquareFinder(), data, only="clean", out=folder)) == read_gallery(result)
    other = bench.run(SquareFinder(gain=0.3), data, only="clean", out=tmp_path / "other")
    shutil.copy(folder / "gallery.json", other.folder)
    assert read_gallery(other) is None
