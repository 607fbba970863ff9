"""Copies of benchmark.yaml, `Config` objects and pipes as the source of settings."""

import os
from pathlib import Path

import pytest
import yaml

import bench
from bench import BenchError
from bench.config import changes_in, load_config
from bench.methods.udfa import UDFA
from tests.support.pipes import open_pipe
from tests.training.runs import add_training_split, record

CURRENT_FILE = Path(bench.__file__).with_name("benchmark.yaml")
RELEASED_FILE = Path(__file__).parent / "compatibility/format_1/default_benchmark.yaml"
RECIPES = [None, *load_config().recipes]
NON_DEFAULT_SETTINGS = {
    "data": "/sets/a",
    "split": "2007",
    "allow_overlap": True,
    "exif_orientation": "ignore",
    "standard_data": {"coco": "/sets/coco", "voc": "/sets/voc"},
    "model": {"classes": ["no", "a, b", "null"], "architecture": "ssd300_vgg16", "input": [300, 200]},
    "class_map": {"010": None, "on": "~"},
    "seed": 7,
    "attack": {"eps": "0.123456789/255", "steps": [3], "step_size": "0.00001/255", "start": "random", "loss": ["a"]},
    "corruptions": {"channel_order": "bgr", "resolution": "native"},
    "score_threshold": 1e-7,
    "replicates": 41,
    "device": 0,
    "batch_size": 3,
    "compile": True,
    "precision": "bfloat16",
    "train": {
        "split": "a",
        "model": "gflv1-r50",
        "pretrained": False,
        "input": [64, 64],
        "recipe": "none",
        "epochs": 2,
        "teacher_epochs": 3,
        "batch_size": 5,
        "optimiser": "sgd",
        "rate": 1e-9,
        "warmup_steps": 0,
        "sgd_rate_at_16": 1,
        "adamw_rate_at_16": 2,
        "adamw_teacher_rate_at_16": 3,
        "decay": "steps",
        "momentum": 0,
        "weight_decay": 0,
        "clip": None,
        "precision": "float32",
        "corrupted_augmentation": True,
        "method": {"beta": "2", "sigma": "4"},
    },
    "recipes": {"coco": {"method": {"gamma_fg": "7"}}},
}


def write_copy(directory, source=CURRENT_FILE, replace=("", "")):
    assert replace[0] in source.read_text()
    (directory / "copy.yaml").write_text(source.read_text().replace(*replace, 1))
    return directory / "copy.yaml"


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("source", [CURRENT_FILE, RELEASED_FILE])
def test_unedited_copy_changes_nothing(tmp_path, source, recipe):
    parsed = yaml.safe_load(source.read_text())
    copies = [write_copy(tmp_path, source), parsed, {"train": parsed["train"]}, load_config(), load_config(parsed)]
    copies.append({"train": {"method": parsed["train"]["method"]}})
    assert [load_config(copy, recipe=recipe) for copy in copies] == [load_config(recipe=recipe)] * len(copies)


@pytest.mark.parametrize("source", [CURRENT_FILE, RELEASED_FILE])
@pytest.mark.parametrize(
    ("replace", "changes"),
    [
        (("\nseed: 0", "\nseed: 3"), {"seed": 3}),
        (("  clip: 35", "  clip: 10"), {"train": {"clip": 10}}),
        (("gamma_bg: 6", "gamma_bg: 9"), {"train": {"method": {"gamma_bg": "9"}}}),
        (("gamma_fg: 5", "gamma_fg: 9"), {"recipes": {"coco": {"method": {"gamma_fg": "9"}}}}),
        (("coco: data/coco", "coco: /sets/coco"), {"standard_data": {"coco": "/sets/coco"}}),
    ],
)
def test_copy_with_one_edited_line_changes_only_that_setting(tmp_path, source, replace, changes):
    expected, copy = load_config(changes, recipe="coco"), write_copy(tmp_path, source, replace)
    assert load_config(copy, recipe="coco") == load_config(load_config(copy), recipe="coco") == expected
    assert expected != load_config(recipe="coco") and expected.train.optimiser == "sgd"


def test_short_file_with_default_values_overrides_the_recipe(tmp_path):
    file = tmp_path / "short.yaml"
    file.write_text(
        "standard_data: {coco: data/coco}\ntrain: {optimiser: adamw, epochs: auto, clip: 35, method: {gamma_fg: 1}}"
    )
    for source in (file, load_config(file)):
        settings = load_config(source, recipe="coco")
        assert (settings.train.optimiser, settings.train.epochs, settings.train.clip) == ("adamw", None, 35)
        assert (settings.train.method["gamma_fg"], settings.train.method["gamma_bg"]) == ("1", "30")
        assert (settings.train.decay, settings.standard_data.coco) == ("steps", tmp_path / "data/coco")


def test_train_with_a_piped_copy_keeps_the_recipe_and_the_defaults_of_the_method(squares, gfl_checkpoint, tmp_path):
    class OwnAlpha(UDFA):
        alpha = 0.25

    add_training_split(squares, image_count=2)
    text = CURRENT_FILE.read_text().replace("recipe: auto", "recipe: coco").replace("gamma_bg: 30", "gamma_bg: 31", 1)
    with open_pipe(text) as pipe:
        model = bench.train(OwnAlpha, squares, teacher=gfl_checkpoint, epochs=1, config=pipe, out=tmp_path / "a")
    settings = record(model)["settings"]
    assert (settings["recipe"], settings["optimiser"], settings["clip"]) == ("coco", "sgd", None)
    assert [settings["method"][key] for key in ("alpha", "gamma_fg", "gamma_bg")] == [0.25, 5, 31]


def test_every_setting_round_trips_through_yaml(tmp_path):
    settings, defaults = load_config(NON_DEFAULT_SETTINGS), load_config().model_dump()
    for key, value in settings.model_dump(exclude={"format"}).items():
        assert value != defaults[key], key
        if key in ("standard_data", "model", "attack", "corruptions", "train"):
            assert [name for name in value if value[name] == defaults[key][name]] == []
    (tmp_path / "dump.yaml").write_text(yaml.safe_dump(changes_in(settings)))
    assert load_config(tmp_path / "dump.yaml") == load_config(settings) == settings
    assert (settings.attack.eps, settings.attack.step_size, settings.device) == (0.123456789, 1e-5, "0")


def test_pipe_is_read_once_and_its_paths_start_at_the_working_directory():
    with open_pipe("data: sets/a\nrecipes: {coco: {epochs: 5}}") as pipe:
        settings = load_config(pipe, recipe="coco")
    assert (settings.data, settings.train.epochs) == (Path("sets/a"), 5)
    assert load_config(os.devnull) == load_config()


def test_pipe_with_invalid_content_is_named_in_the_error():
    with (
        open_pipe("attack:\n\teps: 4") as pipe,
        pytest.raises(BenchError, match=r"^/dev/fd/\d+, line 2, is not valid YAML"),
    ):
        load_config(pipe)
    with pytest.raises(BenchError, match="^/dev/zero is over the limit of 1 MiB"):
        load_config("/dev/zero")


def test_pipe_shared_by_ranks_raises(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with open_pipe("seed: 1") as pipe, pytest.raises(BenchError, match="only one of torchrun's ranks"):
        load_config(pipe)
