"""--quiet, --device with an index, and pipes as file options."""

import json
from dataclasses import replace

import pytest
import torch

import bench
from bench import BenchError
from bench.cli import main
from bench.cli.table import print_result
from tests.support.pipes import open_pipe
from tests.support.toys import SquareFinder
from tests.training.runs import add_training_split


@pytest.fixture
def run_command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code or 0, *capfd.readouterr()

    return run


def test_run_quiet_prints_only_the_table(run_command, squares, gfl_checkpoint):
    line = f"run --checkpoint {gfl_checkpoint} --data squares --only clean --limit 2"
    status, stdout, stderr = run_command(f"{line} --quiet")
    header, _, row = filter(str.strip, stdout.splitlines())
    assert (status, stderr, header.split()[0], row.split()[0]) == (0, "", "AP", "clean")
    assert row.split()[2] == "-", "two images give no interval"
    assert "This is a sample" in run_command(line)[1]


def test_train_and_corrupt_quiet_print_nothing(run_command, squares, gfl_checkpoint, tmp_path):
    add_training_split(squares, image_count=2)
    assert run_command(f"train std --teacher {gfl_checkpoint} --data squares --epochs 1 --quiet") == (0, "", "")
    assert run_command("corrupt squares --out copies --only fog-1 --limit 1 --quiet") == (0, "", "")
    assert (tmp_path / "runs/std/model.pth").exists() and (tmp_path / "copies/fog-1").is_dir()


@pytest.mark.parametrize("quiet", [False, True])
def test_print_result_shows_overlap_and_unfinished_training(squares, tmp_path, capsys, quiet):
    result = bench.run(SquareFinder(), squares, only="clean", out=tmp_path / "run", quiet=True)
    checkpoint = result.checkpoint | {"training": {"unfinished": {"step": 3, "steps": 8}}}
    print_result(replace(result, checkpoint=checkpoint, dataset=result.dataset | {"training_overlap": 2}), quiet=quiet)
    stdout, stderr = capsys.readouterr()
    for expected in ("trained on 2 of these 4 images", "step 3 of 8"):
        assert (expected in stdout, expected in stderr) == (not quiet, quiet)


def test_run_reads_config_and_model_config_from_pipes(run_command, squares, gfl_checkpoint, tmp_path):
    config_text = torch.load(gfl_checkpoint, weights_only=False)["meta"]["cfg"]
    with open_pipe("data: squares\nseed: 9") as config, open_pipe(config_text) as model_config:
        status, _, stderr = run_command(
            f"run --checkpoint {gfl_checkpoint} --config {config} --model-config {model_config} --only clean --out run"
        )
    assert status == 0, stderr
    assert bench.Result.load(tmp_path / "run").protocol["seed"] == 9


def test_score_reads_detections_from_a_pipe(run_command, squares, tmp_path):
    annotations = json.loads((squares / "annotations/instances_val2017.json").read_text())["annotations"]
    with open_pipe(json.dumps([annotation | {"score": 1} for annotation in annotations])) as pipe:
        assert run_command(f"score --data squares --detections {pipe} --out scored")[0] == 0
    assert bench.Result.load(tmp_path / "scored").cells["clean"]["AP"] == 100


@pytest.mark.parametrize("options", [{"device": 0}, {"device": "0"}, {"config": {"device": 0}}])
def test_train_device_index_selects_that_gpu(squares, monkeypatch, options):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(BenchError, match="There is no device (cuda:)?0"):
        bench.train("std", squares, **options)
