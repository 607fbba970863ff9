"""Several checkpoints in one run."""

import shutil

import pytest

import bench
from bench import BenchError
from bench.cli import main
from bench.evaluation import sweep
from tests.support.toys import SquareFinder

FEW = "clean,pgd-2,fog,shot_noise-2"


class Reversed(SquareFinder):
    """Its classes are in another order."""

    def __init__(self):
        super().__init__(classes=("blue", "green", "red"), gain=0.1)

    def logits(self, pixels):
        return super().logits(pixels).flip(1)


def test_each_gets_its_own_numbers_and_each_image_is_corrupted_once(squares, tmp_path, monkeypatch):
    detectors = [SquareFinder(), Reversed()]
    alone = [bench.run(each, squares, only=FEW, out=tmp_path / f"alone-{n}") for n, each in enumerate(detectors)]
    bench.run(detectors[1], squares, only="fog-2", out=tmp_path / "both" / "Reversed")

    made, corrupted_versions = [], sweep.corrupted_versions
    monkeypatch.setattr(sweep, "corrupted_versions", lambda *given: made.append(given[1]) or corrupted_versions(*given))
    together = bench.run(detectors, squares, only=FEW, batch_size=4, out=tmp_path / "both")
    assert [result.folder.name for result in together] == ["SquareFinder", "Reversed"]
    assert [result.cells for result in together] == [result.cells for result in alone]
    assert alone[0].cells != alone[1].cells
    assert [len(conditions) for conditions in made if len(conditions) > 1] == [6] * 4  # the rest are thumbnails


def test_files_of_one_name_are_told_apart_by_their_folders(squares, gfl_checkpoint, tmp_path, capsys):
    arguments = ["run", "--data", str(squares), "--only", "clean", "--out", str(tmp_path / "runs")]
    for folder in "ab":
        (tmp_path / folder).mkdir()
        arguments += ["--checkpoint", str(shutil.copy(gfl_checkpoint, tmp_path / folder / "epoch_12.pth"))]
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert not stop.value.code and "b-epoch_12 " in capsys.readouterr().out
    assert [bench.Result.load(path).name for path in sorted((tmp_path / "runs").iterdir())] == [
        "a-epoch_12",
        "b-epoch_12",
    ]


def test_no_two_may_share_a_folder(squares, tmp_path):
    pair = [SquareFinder(), SquareFinder(gain=0.1)]
    for checkpoints, name, message in [
        (pair, None, "Give each a --name"),
        (pair, ["a b", "A-b"], "Give each a --name"),
        (pair, "one", "one --name for each checkpoint, not 1 for 2"),
        ([], None, "at least one checkpoint"),
    ]:
        with pytest.raises(BenchError, match=message):
            bench.run(checkpoints, squares, name=name, out=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()
    named = bench.run(pair, squares, only="clean", name=["x", "y"], out=tmp_path / "runs")
    assert [(result.name, result.folder) for result in named] == [(name, tmp_path / "runs" / name) for name in "xy"]
