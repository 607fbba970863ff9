"""Files that commit 05bcfd0 wrote open, resume and report. Never regenerate or edit the files in format_1/."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import bench
from bench.config import load_config
from bench.detectors.checkpoint import read_checkpoint

pytestmark = pytest.mark.usefixtures("golden")

RUN_OPTIONS = {"config": {"replicates": 40}, "device": "cpu", "quiet": True}
RUN_ARGUMENTS = {
    "run": {"checkpoint": "teacher/model.pth", "data": "voc"},
    "factory_run": {"checkpoint": "factory.py:create_detector", "data": "coco", "only": "clean,fog"},
}
TRAINING_OPTIONS = {
    "teacher": "teacher/model.pth",
    "epochs": 1,
    "config": {"train": {"batch_size": 2, "warmup_steps": 0}},
    "device": "cpu",
}
DETECTION_DTYPE = [("box", "<f4", 4), ("score", "<f4"), ("label", "<u2")]


def read_json(path):
    return json.loads(Path(path).read_text())


def read_detection_rows(directory):
    with closing(sqlite3.connect(f"{directory}/detections.sqlite")) as database:
        rows = database.execute("SELECT cell, image, boxes FROM detections")
        return {(condition, image): blob for condition, image, blob in rows}


def get_ap_by_condition(conditions):
    return {name: condition and condition["AP"] for name, condition in conditions.items()}


@pytest.mark.parametrize("directory", ["run", "audit", "factory_run", "score"])
def test_result_format_1_loads_every_value_and_reports(directory):
    stored = read_json(f"{directory}/result.json")
    assert bench.Result.load(directory).to_dict() == stored
    index = bench.report([directory], out="site")
    assert f"{stored['summary']['clean']['AP']:.1f}" in index.read_text()
    assert stored["summary"]["clean"]["AP"] in bench.to_dataframe(directory)["value"].tolist()


@pytest.mark.parametrize("name", RUN_ARGUMENTS)
def test_run_unfinished_format_1_resumes_to_the_released_detections(name):
    directory = f"{name}_unfinished"
    stored, expected = read_detection_rows(directory), read_detection_rows(name)
    assert stored.keys() < expected.keys()
    result = bench.run(**RUN_ARGUMENTS[name], **RUN_OPTIONS, out=directory)

    resumed = read_detection_rows(directory)
    assert resumed.keys() == expected.keys() and stored.items() < resumed.items()
    for condition, image in expected.keys() - stored.keys():
        actual_score, expected_score = (
            np.frombuffer(rows[condition, image], DETECTION_DTYPE)["score"].max(initial=0)
            for rows in (resumed, expected)
        )
        # Another CPU rounds differently, which flips the sign of the smallest gradients.
        assert actual_score == pytest.approx(expected_score, abs=0.02 if "pgd" in condition else 0.005), condition
    released = read_json(f"{name}/result.json")
    assert result.protocol == released["protocol"]
    assert result.summary["clean"]["AP"] == pytest.approx(released["summary"]["clean"]["AP"], abs=0.01)
    assert Path(directory, "report.html").is_file()


@pytest.mark.parametrize("name", RUN_ARGUMENTS)
def test_run_finished_format_1_rescores_to_the_released_scores(name):
    released, rows = read_json(f"{name}/result.json"), read_detection_rows(name)
    result = bench.run(**RUN_ARGUMENTS[name], **RUN_OPTIONS, out=name)
    assert read_detection_rows(name) == rows
    assert get_ap_by_condition(result.cells) == pytest.approx(get_ap_by_condition(released["cells"]))


def test_audit_format_1_rescores_to_the_released_scores():
    released = read_json("audit/result.json")
    result = bench.audit("teacher/model.pth", "voc", transfer_from="student/model.pth", **RUN_OPTIONS, out="audit")
    expected = get_ap_by_condition(released["audit"]["attacks"])
    assert get_ap_by_condition(result.audit["attacks"]) == pytest.approx(expected)


def test_export_format_1_equals_the_released_export():
    assert read_json(bench.export("run", "fog-3")) == read_json("run/exported-fog-3.json")


def test_model_format_1_runs_without_options_and_keeps_its_training_record():
    released = read_json("run/result.json")
    result = bench.run("teacher/model.pth", only="clean", **RUN_OPTIONS, out="new")
    assert result.checkpoint["training"].items() >= released["checkpoint"]["training"].items()
    assert result.summary["clean"]["AP"] == pytest.approx(released["summary"]["clean"]["AP"], abs=0.01)


def test_train_finished_format_1_leaves_the_model_unchanged():
    content = Path("student/model.pth").read_bytes()
    assert bench.train("udfa-advprop", "voc", **TRAINING_OPTIONS, out="student").read_bytes() == content


def test_train_unfinished_format_1_resumes_to_the_released_weights(capsys):
    initial = read_checkpoint(Path("student_unfinished/state.pth"))["state_dict"]
    resumed = read_checkpoint(bench.train("udfa-advprop", "voc", **TRAINING_OPTIONS, out="student_unfinished"))
    assert "Resuming at step 2" in capsys.readouterr().err
    expected = read_checkpoint(Path("student/model.pth"))

    def measure_distance(weights):
        return torch.stack([(weights[key] - value).float().norm() for key, value in expected["state_dict"].items()])

    assert measure_distance(resumed["state_dict"]).norm() < 0.02 * measure_distance(initial).norm()
    assert resumed["bench"]["training"]["recipe_sha256"] == expected["bench"]["training"]["recipe_sha256"]


def test_state_format_1_is_scored_and_reported():
    result = bench.run("student_unfinished/state.pth", only="clean", **RUN_OPTIONS, out="state")
    assert result.checkpoint["training"]["steps_done"] == 2
    assert "udfa-advprop" in Path("state/report.html").read_text()


def test_config_format_1_with_every_key_keeps_every_value(golden):
    stored, settings = yaml.safe_load(Path("benchmark.yaml").read_text()), load_config("benchmark.yaml")
    expected = stored | {
        "attack": stored["attack"] | {"eps": 4},
        "data": golden / "voc",
        "standard_data": {"coco": golden / "coco", "voc": golden / "voc"},
    }

    def assert_loaded(actual, expected, key):
        if isinstance(expected, dict):
            for name, value in expected.items():
                assert_loaded(actual[name], value, f"{key}.{name}")
        elif isinstance(expected, Path):
            assert actual.resolve() == expected, key
        elif isinstance(actual, str):  # methods and recipes parse their own values
            assert yaml.safe_load(actual) == expected, key
        else:
            assert (list(actual) if isinstance(actual, tuple) else actual) == expected, key

    assert_loaded(settings.model_dump(), expected, "")


def test_config_format_1_defaults_give_the_released_protocol():
    result = bench.run("teacher/model.pth", only="clean", config="default_benchmark.yaml", device="cpu", out="new")
    assert result.protocol == read_json("run/result.json")["protocol"]
