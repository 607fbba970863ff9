"""`bench.run`: what it writes, how it resumes, and what it refuses."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import bench
from bench import BenchError
from bench.cells import CORRUPTED
from bench.cli.table import print_result
from bench.detectors.mmdet.operators import install_operators
from bench.evaluation.gallery import read_gallery
from bench.evaluation.journal import open_journal
from bench.reports.site import report
from tests.support.toys import SquareFinder, edit_annotations, write_squares

FEW = "clean,pgd,fog,shot_noise-2"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    data = write_squares(folder / "squares", images=6)
    return data, bench.run(SquareFinder(), data, out=folder / "run")


def test_the_result_has_every_cell_and_their_means(whole):
    data, result = whole
    text = (result.folder / "result.json").read_text()
    assert json.loads(text) == result.to_dict() == bench.Result.load(result.folder).to_dict()
    assert str(data.parent) not in text
    cells, summary = result.cells, result.summary
    assert len(cells) == 79 and summary["audited"] is None
    assert cells["clean"]["AP"] > 90 and cells["pgd-4"]["AP"] < cells["pgd-1"]["AP"] <= cells["clean"]["AP"]
    for metric in ("AP", "AP50", "AP75"):
        mean_corrupted = np.mean([cells[cell][metric] for cell in CORRUPTED])
        assert summary["adv"][metric] == pytest.approx(np.mean([cells[f"pgd-{n}"][metric] for n in (1, 2, 4)]))
        assert summary["mPC"][metric] == pytest.approx(mean_corrupted)
        assert summary["rPC"][metric] == pytest.approx(100 * mean_corrupted / cells["clean"][metric])
    clean, corrupted, relative = (np.array(summary[name]["replicates"]["AP"]) for name in ("clean", "mPC", "rPC"))
    assert len(clean) == 200 and corrupted.std() > 0
    assert relative == pytest.approx(100 * corrupted / clean)


@pytest.mark.parametrize("cell", ["clean", "pgd-4", "fog-5"])
def test_an_exported_cell_scores_the_same_in_pycocotools_and_bench_score(whole, tmp_path, cell):
    data, result = whole
    exported = bench.export(result.folder, cell)
    truth = COCO(data / "annotations" / "instances_val2017.json")
    evaluation = COCOeval(truth, truth.loadRes(str(exported)), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert result.cells[cell]["AP"] == pytest.approx(100 * evaluation.stats[0], abs=1e-6)
    assert bench.score(data, exported, out=tmp_path).cells["clean"]["interval"] == result.cells[cell]["interval"]


def test_run_on_enough_images_has_intervals_around_its_scores(tmp_path):
    result = bench.run(SquareFinder(), write_squares(tmp_path / "squares", images=20), only="pgd", out=tmp_path / "run")
    for estimate in [*result.cells.values(), result.summary["adv"]]:
        low, high = estimate["interval"]["AP"]
        assert low <= estimate["AP"] <= high and low < high


def test_asking_for_more_cells_extends_the_run(whole, tmp_path):
    data, expected = whole
    mild = [cell for cell, (_, severity) in CORRUPTED.items() if severity <= 2]
    first = bench.run(SquareFinder(), data, only=["pgd-2", *mild], out=tmp_path, name="mine", batch_size=1)
    assert len(first.cells) == 31 and not any(first.summary.values())
    second = bench.run(SquareFinder(), data, only="clean,pgd,corruptions", out=tmp_path, batch_size=9)
    assert (second.name, second.cells, second.summary) == ("mine", expected.cells, expected.summary)
    assert bench.run(SquareFinder(), data, only="fog-1", out=tmp_path).cells == expected.cells


def run_in_a_child(data, out, interruption):
    script = f"""
import os, resource, signal, bench
from bench.evaluation import journal
from bench.detectors.mmdet.operators import install_operators
from tests.support.toys import SquareFinder
{interruption}
bench.run(SquareFinder(), {str(data)!r}, only={FEW!r}, out={str(out)!r})
"""
    return subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)


KILLED_IN_A_WRITE = """
connect, written = journal.sqlite3.connect, []
def die(statement):
    written.extend([statement] * statement.startswith("INSERT"))
    if len(written) == 35:
        os.kill(os.getpid(), signal.SIGKILL)
def watched(*arguments, **options):
    database = connect(*arguments, **options)
    database.execute("PRAGMA cache_size = 1")
    database.set_trace_callback(die)
    return database
journal.sqlite3.connect = watched
"""
DISK_FULL = "resource.setrlimit(resource.RLIMIT_FSIZE, (90_000, 90_000))"  # the empty tables take 81,920


@pytest.mark.parametrize(
    ("interruption", "status", "said"),
    [(KILLED_IN_A_WRITE, -signal.SIGKILL, ""), (DISK_FULL, 1, "Finished images are saved")],
    ids=["killed", "disk full"],
)
def test_an_interrupted_run_resumes_to_the_same_numbers(whole, tmp_path, interruption, status, said):
    data, expected = whole
    child = run_in_a_child(data, tmp_path, interruption)
    assert child.returncode == status and said in child.stderr
    assert not (tmp_path / "result.json").exists()
    with pytest.raises(BenchError, match="Finish the run first"):
        bench.export(tmp_path)

    with open_journal(tmp_path) as journal:
        saved = journal.image_counts()["clean"]
    detector, attacked = SquareFinder(), []
    losses = detector.losses
    detector.losses = lambda *given: attacked.append(1) or losses(*given)
    resumed = bench.run(detector, data, only=FEW, out=tmp_path)
    thumbnails = sum(failure.cell == "pgd-4" for failure in read_gallery(resumed).failures)
    assert 0 < saved < 6 and len(attacked) / 4 == 6 - saved + thumbnails
    assert len(resumed.cells) == 10 and resumed.cells.items() <= expected.cells.items()


def test_another_run_in_the_folder_is_refused_and_nothing_is_lost(squares, tmp_path):
    def run(detector=None, data=squares, **options):
        return bench.run(detector or SquareFinder(), data, only="clean", out=tmp_path / "run", **options)

    first = run()
    moved = shutil.copytree(squares, tmp_path / "moved")
    relabelled = shutil.copytree(squares, tmp_path / "relabelled")
    edit_annotations(relabelled, lambda content: content["annotations"].pop())
    for options, message in [
        ({"detector": SquareFinder(gain=0.3)}, "another checkpoint"),
        ({"data": write_squares(tmp_path / "other", seed=1)}, "other images"),
        ({"data": relabelled}, "other annotations"),
        ({"limit": 2}, r"another number of images \(4 there, 2 now\)"),
        ({"seed": 1}, "another seed"),
        ({"config": {"attack": {"eps": 4}}}, r"other attack settings \(eps: 8.0 there, 4.0 now\)"),
        ({"config": {"corruptions": {"channel_order": "bgr"}}}, "other corruption settings"),
    ]:
        with pytest.raises(BenchError, match=message):
            run(**options)
    with FileLock(tmp_path / "run" / ".lock"), pytest.raises(BenchError, match="Another process"):
        run()
    with pytest.raises(BenchError, match="holds a run"):
        bench.score(squares, bench.export(first.folder), out=first.folder)
    assert bench.Result.load(first.folder) == first
    assert run(data=moved, config={"attack": {"step_size": "2/255"}}).cells == first.cells

    (first.folder / "detections.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(BenchError, match="is damaged"):
        run()
    (first.folder / "detections.sqlite").unlink()
    with pytest.raises(BenchError, match="holds a result.json and no detections.sqlite"):
        run()


@pytest.mark.parametrize("spoil", [torch.round, torch.Tensor.detach, lambda pixels: pixels + (0 * pixels).sqrt()])
def test_a_useless_gradient_is_counted_and_reported(squares, tmp_path, spoil):
    class Masked(SquareFinder):
        def logits(self, pixels):
            return super().logits(spoil(pixels))

    edit_annotations(squares, lambda content: content.update(annotations=content["annotations"][3:]))
    result = bench.run(Masked(), squares, only="clean,pgd", out=tmp_path)
    assert result.cells["pgd-4"]["images_without_gradient"] == 3  # the image with no objects is not counted
    assert "not finite on 3 of 3 images with objects" in (tmp_path / "report.html").read_text()
    assert "not ranked by PGD, adv or audited" in report(result, tmp_path / "site").read_text()


def test_a_detector_that_finds_nothing_scores_0(squares, tmp_path):
    class Blind(SquareFinder):
        def logits(self, pixels):
            return super().logits(pixels) - 1000

    summary = bench.run(Blind(), squares, limit=1, out=tmp_path).summary
    assert (summary["clean"]["AP"], summary["mPC"]["AP"], summary["rPC"]) == (0, 0, None)


def test_a_detector_with_no_loss_is_not_attacked(squares, tmp_path, capsys):
    class Lossless(SquareFinder):
        why_no_loss = "it is an exported graph"
        losses = None

    with pytest.raises(BenchError, match="cannot be attacked: it is an exported graph"):
        bench.run(Lossless(), squares, only="pgd", out=tmp_path / "run")
    result = bench.run(Lossless(), squares, out=tmp_path / "run")
    assert bench.Result.load(result.folder) == result
    assert [cell for cell, figure in result.cells.items() if figure is None] == ["pgd-1", "pgd-2", "pgd-4"]
    assert len(result.cells) == 79 and result.summary["adv"] is None and result.summary["mPC"]["AP"] > 0
    assert result.checkpoint["why_no_loss"] == "it is an exported graph"
    print_result(result)
    site = report(result, tmp_path / "site")
    for text in [capsys.readouterr().out, (result.folder / "report.html").read_text(), site.read_text()]:
        assert "offers no loss: it is an exported graph" in text and "of the 79 cells" not in text


def test_an_unlabelled_set_gives_detections_and_no_scores(squares, tmp_path):
    edit_annotations(squares, lambda content: content.pop("annotations"))
    with pytest.raises(BenchError, match="--only clean,corruptions"):
        bench.run(SquareFinder(), squares, out=tmp_path)
    result = bench.run(SquareFinder(), squares, only="clean", out=tmp_path)
    assert result.cells["clean"]["AP"] is None and result.summary["clean"] is None
    assert {row["image_id"] for row in json.loads(bench.export(tmp_path).read_text())} == {100, 101, 102, 103}


def test_class_matching_is_printed_and_recorded(tmp_path, capsys):
    data = write_squares(tmp_path / "data", classes=("Aeroplane", "grass", "sky"))
    detector = SquareFinder(classes=("airplane", "green", "blue"))
    settings = {"class_map": {"grass": "green", "sky": None}}
    result = bench.run(detector, data, only="clean", config=settings, out=tmp_path / "run")
    assert result.dataset["class_map"] == {"Aeroplane": "airplane", "grass": "green", "sky": None}
    assert result.cells["clean"]["AP"] == pytest.approx(100)
    assert "Aeroplane -> airplane" in capsys.readouterr().err


def test_with_no_data_the_models_classes_choose_the_set(squares, tmp_path, monkeypatch):
    install_operators()
    from mmdet.evaluation.functional import coco_classes, voc_classes

    monkeypatch.chdir(tmp_path)
    for classes, message in [
        (voc_classes(), "VOC's classes"),
        (coco_classes(), "no dataset at data/coco"),
        ("abc", "--data"),
    ]:
        with pytest.raises(BenchError, match=message):
            bench.run(SquareFinder(classes=classes))
    write_squares(tmp_path / "data" / "coco", classes=coco_classes()[:3])
    result = bench.run(SquareFinder(classes=coco_classes()), only="clean", name="../a b")
    assert (result.dataset["name"], result.folder) == ("coco", Path("runs/a-b"))


def test_a_loaded_detector_must_have_the_runs_score_threshold(squares, gfl_checkpoint, tmp_path):
    with pytest.raises(BenchError, match="loaded with score_threshold 0.05"):
        bench.run(bench.load_detector(gfl_checkpoint), squares, config={"score_threshold": 0.001}, out=tmp_path)
