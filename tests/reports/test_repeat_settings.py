"""Every setting that reaches a result round-trips through the page's repeat.yaml."""

import html
import random
import re
from dataclasses import replace

import pytest

import bench
from bench.config import Config, load_config
from bench.evaluation.records import protocol_record
from bench.reports import repeating
from bench.reports.runs import Run
from tests.support.toys import SquareFinder

NAMES = [
    "no",
    "010",
    "null",
    "nULL",
    "~",
    "a: b",
    "x, y",
    "#1",
    "'",
    '"',
    "\\",
    "猫",
    "a\xa0b",
    "[",
    "long " * 30 + "name",
]
VALUES = {
    "seed": [0, 7, 2**32 - 1],
    "score_threshold": [0, 1e-7, 0.05, 0.5, 1],
    "precision": ["float32", "float16", "bfloat16"],
    "exif_orientation": ["auto", "apply", "ignore"],
    "corruptions.channel_order": ["rgb", "bgr"],
    "corruptions.resolution": ["detector", "native"],
    "attack.eps": [0, "0.00001/255", "0.5/255", "1/255", 8, 255],
    "attack.steps": [[1], [3], [1, 2, 4], [2, 7]],
    "attack.step_size": ["eps", "eps/3", "eps/1000000", "eps/steps", "0.2/255", 2],
    "attack.start": ["clean", "random"],
    "attack.loss": ["total", ["loss_cls", "d0.loss_bbox"]],
    "model.classes": [None, NAMES],
    "model.architecture": [None, "fcos_resnet50_fpn"],
    "model.input": [None, [96, 64]],
    "class_map": [{}, dict(zip(NAMES, [None, *NAMES], strict=False))],
    "allow_overlap": [False, True],
    "compile": [False, True],
}
# `replicates` is tested on real runs, and `split` is in the command. The others do not affect a run's result.
OTHER_SETTINGS = {"replicates", "split", "format", "data", "standard_data", "device", "batch_size", "train", "recipes"}


def sample_config(seed):
    generator, changes = random.Random(seed), {}
    for key, values in VALUES.items():
        section, _, name = key.rpartition(".")
        (changes.setdefault(section, {}) if section else changes)[name] = generator.choice(values)
    return load_config(changes)


def record_settings(result, data, settings):
    """`result`, with the records that a run with `settings` writes."""
    return replace(
        result,
        protocol=protocol_record(data, settings, has_large_images=True),
        checkpoint={"model_settings": settings.model.model_dump(mode="json", exclude_none=True)},
        dataset=result.dataset | {"class_map": settings.class_map, "training_overlap": int(settings.allow_overlap)},
        environment={"compile": settings.compile},
    )


def test_sampled_values_cover_every_setting():
    defaults = load_config().model_dump()
    expected = set()
    for name in Config.model_fields.keys() - OTHER_SETTINGS:
        expected |= (
            {f"{name}.{key}" for key in defaults[name]} if name in ("attack", "corruptions", "model") else {name}
        )
    assert set(VALUES) == expected


def test_settings_of_sampled_configs_round_trip(field, data, tmp_path):
    for seed in range(60):
        settings = sample_config(seed)
        (tmp_path / "repeat.yaml").write_text(
            repeating.settings(Run(record_settings(field["unfinished"], data, settings))), encoding="utf-8"
        )
        repeated = load_config(tmp_path / "repeat.yaml")
        step_sizes = [[each.attack.step(steps) for steps in each.attack.steps] for each in (repeated, settings)]
        assert step_sizes[0] == step_sizes[1]
        exclude = {"attack": {"step_size"}}  # eps/4 and 2/255 are the same size
        assert repeated.model_dump(exclude=exclude) == settings.model_dump(exclude=exclude), seed


def test_settings_omit_protocol_keys_that_are_not_settings(field, tmp_path):
    protocol = field["plain"].protocol | {"version": 2, "changes": ["detection-cap"], "detection_cap": 150}
    (tmp_path / "repeat.yaml").write_text(repeating.settings(Run(replace(field["plain"], protocol=protocol))))
    assert load_config(tmp_path / "repeat.yaml").model_dump(exclude={"attack"}) == load_config().model_dump(
        exclude={"attack"}
    )


def read_repeat_settings(result, path):
    page = (result.folder / "report.html").read_text(encoding="utf-8")
    path.write_text(html.unescape(re.search('<pre id="settings".*?>(.*?)</pre>', page, re.S)[1]), encoding="utf-8")
    return path


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_run_with_page_settings_repeats_a_reduced_precision_run(squares, tmp_path, precision):
    config = {"precision": precision, "replicates": 40, "score_threshold": 0.3}
    first = bench.run(SquareFinder(), squares, only="fog-1", config=config, out=tmp_path / "first")
    config = read_repeat_settings(first, tmp_path / "repeat.yaml")
    assert (
        bench.run(SquareFinder(), squares, only="fog-1", config=config, out=tmp_path / "second").to_dict()
        == first.to_dict()
    )


def test_score_with_page_settings_repeats_the_score(squares, tmp_path):
    detections = bench.export(bench.run(SquareFinder(), squares, only="clean", out=tmp_path / "run").folder)
    config = {"replicates": 40, "score_threshold": 0.3, "class_map": {"blue": None}}
    first = bench.score(squares, detections, limit=2, config=config, out=tmp_path / "first")
    config = read_repeat_settings(first, tmp_path / "repeat.yaml")
    assert (
        bench.score(squares, detections, limit=2, config=config, out=tmp_path / "second").to_dict() == first.to_dict()
    )


def test_command_for_a_scored_sample_asks_for_the_seed_unless_it_is_recorded(field):
    dataset = {key: value for key, value in field["plain"].dataset.items() if key != "sample_seed"}
    result = replace(field["plain"], protocol={"metric": "coco"}, dataset=dataset | {"images_in_split": 99})
    assert repeating.command(Run(result)).endswith("--limit 24 --seed SEED")
    recorded = Run(replace(result, dataset=result.dataset | {"sample_seed": 7}))
    assert repeating.command(recorded).endswith("--limit 24") and repeating.settings(recorded).startswith("seed: 7\n")
