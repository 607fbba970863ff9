"""Hub names, resolved offline from a cache in the layout that huggingface_hub writes."""

import os

import pytest
import torch
from huggingface_hub import constants

import bench
from bench import BenchError
from tests.detectors import scene
from tests.detectors.test_transformers import build_model, own_detections
from tests.support.contract import assert_same_detections

pytestmark = pytest.mark.usefixtures("offline")

REPOSITORY = "someone/detector"
MAIN_COMMIT, OTHER_COMMIT = "a" * 40, "b" * 40


@pytest.fixture
def repository_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "cache/models--someone--detector"


def write_snapshot(repository_cache, commit, ref, *, is_zip=True, **overrides):
    """Cache a model with only pytorch_model.bin, and return its own detections."""
    model, processor = build_model("yolos", **overrides)
    snapshot = repository_cache / "snapshots" / commit
    model.config.save_pretrained(snapshot)
    processor.save_pretrained(snapshot)
    torch.save(model.state_dict(), snapshot / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    ref_file = repository_cache / "refs" / ref
    ref_file.parent.mkdir(parents=True, exist_ok=True)
    ref_file.write_text(commit)
    return own_detections(model, processor, processor(scene.IMAGE, return_tensors="pt"))


def detect_scene(detector):
    return detector.detect(scene.resized(detector)[0])[0]


@pytest.mark.parametrize("is_zip", [True, False])
def test_load_detector_cached_bin_weights_load_offline(repository_cache, is_zip):
    expected = write_snapshot(repository_cache, MAIN_COMMIT, "main", is_zip=is_zip)
    assert_same_detections(detect_scene(bench.load_detector(REPOSITORY)), expected)


@pytest.mark.parametrize(
    ("ref", "revision", "run_name"),
    [
        ("v1.0", "v1.0", "detector@v1.0"),
        ("refs/pr/1", "refs/pr/1", "detector@refs-pr-1"),
        ("unused", OTHER_COMMIT, f"detector@{OTHER_COMMIT}"),
    ],
)
def test_load_detector_name_with_revision_loads_that_revision(repository_cache, ref, revision, run_name):
    write_snapshot(repository_cache, MAIN_COMMIT, "main")
    expected = write_snapshot(repository_cache, OTHER_COMMIT, ref, num_detection_tokens=5)
    detector = bench.load_detector(f"{REPOSITORY}@{revision}")
    assert_same_detections(detect_scene(detector), expected)
    assert detector.details["name"] == run_name


def test_load_detector_uncached_revision_or_weights_raises(repository_cache):
    write_snapshot(repository_cache, MAIN_COMMIT, "main")
    with pytest.raises(BenchError, match="detector@v2 is not a local path, and its config.json is neither cached"):
        bench.load_detector(f"{REPOSITORY}@v2")
    (repository_cache / "snapshots" / MAIN_COMMIT / "pytorch_model.bin").unlink()
    with pytest.raises(BenchError, match="model.safetensors or pytorch_model.bin is neither cached"):
        bench.load_detector(REPOSITORY)


@pytest.mark.parametrize("is_zip", [True, False])
def test_load_detector_bin_weights_with_a_call_runs_no_code(repository_cache, tmp_path, is_zip):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    write_snapshot(repository_cache, MAIN_COMMIT, "main")
    weights_file = repository_cache / "snapshots" / MAIN_COMMIT / "pytorch_model.bin"
    torch.save({"weight": CreatesDirectory()}, weights_file, _use_new_zipfile_serialization=is_zip)
    with pytest.raises(BenchError, match="is refused"):
        bench.load_detector(REPOSITORY)
    assert not (tmp_path / "marker").exists()
