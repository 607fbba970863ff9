"""The interface: kinds of input, determinism, shared work and errors."""

import gc
import importlib.util
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from bench import BenchError, corrupt
from bench.corruptions import NAMES, SEVERITIES, digital, strips, taps, weather
from bench.corruptions.apply import corrupted_versions

CONDITIONS = [(name, severity) for name in NAMES for severity in SEVERITIES]
FIXED = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}


def make_array(height=45, width=67, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def make_tensor(height=45, width=67, seed=0):
    return torch.from_numpy(make_array(height, width, seed)).permute(2, 0, 1).contiguous()


def assert_same_versions(first, second):
    for condition, one, other in zip(CONDITIONS, first, second, strict=True):
        assert torch.equal(one, other), condition


@pytest.mark.parametrize("name", NAMES)
def test_arrays_tensors_and_batches_give_the_same_bytes(name):
    array, tensor, other = make_array(), make_tensor(), make_tensor(seed=1)
    from_array, from_tensor = corrupt(array, name, 3), corrupt(tensor, name, 3)
    assert (from_array.dtype, from_array.shape, from_array.flags.c_contiguous) == (np.uint8, array.shape, True)
    assert from_array.flags.writeable
    assert (from_tensor.dtype, from_tensor.is_contiguous()) == (torch.uint8, True)
    np.testing.assert_array_equal(from_tensor.permute(1, 2, 0), from_array)
    batch, expected = torch.stack([other, tensor]), torch.stack([corrupt(other, name, 3), from_tensor])
    assert torch.equal(corrupt(batch, name, 3), expected)
    assert torch.equal(corrupt(batch.contiguous(memory_format=torch.channels_last), name, 3), expected)
    np.testing.assert_array_equal(array, make_array())
    assert torch.equal(tensor, make_tensor())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
def test_any_memory_layout_will_do(name):
    array, read_only = make_array(), make_array()
    read_only.flags.writeable = False
    repeated = np.broadcast_to(array[:1], array.shape)
    for view in (read_only, repeated, array[::-1], array[..., ::-1], array[3:, ::2], np.asfortranarray(array)):
        np.testing.assert_array_equal(corrupt(view, name, 2), corrupt(view.copy(), name, 2))


def test_an_empty_batch_stays_empty():
    assert corrupt(torch.empty(0, 3, 32, 32, dtype=torch.uint8), "fog", 1).shape == (0, 3, 32, 32)


@pytest.mark.parametrize("name", NAMES)
def test_the_seed_decides_the_random_types_only(name):
    image = make_array()
    np.testing.assert_array_equal(corrupt(image, name, 4, seed=-5), corrupt(image, name, np.int64(4), np.int8(-5)))
    assert np.array_equal(corrupt(image, name, 4), corrupt(image, name, 4, seed=2**70)) == (name in FIXED)


def test_global_generators_are_neither_read_nor_changed():
    def versions_after_seeding(seed):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
        versions = list(corrupted_versions(make_tensor(), CONDITIONS, 0))
        following = random.random(), np.random.random(), torch.rand(1)
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
        assert following == (random.random(), np.random.random(), torch.rand(1))
        return versions

    assert_same_versions(versions_after_seeding(1), versions_after_seeding(2))


def test_versions_equal_separate_calls_in_any_order():
    image = make_tensor()
    expected = {condition: corrupt(image, *condition, seed=3) for condition in CONDITIONS}
    mixed = random.Random(0).choices(CONDITIONS, k=100)
    zooms = [("zoom_blur", severity) for severity in (1, 1, 2, 1, 4, 3, 4, 5, 2)]
    jpegs = [("jpeg_compression", severity) for severity in (5, 5, 1, 2, 3, 4, 1)]
    for conditions in (CONDITIONS, CONDITIONS[::-1], mixed, zooms, jpegs, []):
        for condition, version in zip(conditions, corrupted_versions(image, conditions, 3), strict=True):
            assert torch.equal(version, expected[condition]), condition
            version.zero_()  # a caller may overwrite what it is given
    assert torch.equal(image, make_tensor())


def test_versions_are_made_lazily():
    conditions = iter(CONDITIONS)
    next(corrupted_versions(make_tensor(), conditions, 0))
    assert next(conditions) == CONDITIONS[1]


def test_the_thread_count_changes_nothing():
    image, original = make_tensor(251, 333), torch.get_num_threads()  # large enough for torch to split its work
    try:
        torch.set_num_threads(1)
        expected = list(corrupted_versions(image, CONDITIONS, 0))
        torch.set_num_threads(3)
        assert_same_versions(corrupted_versions(image, CONDITIONS, 0), expected)
    finally:
        torch.set_num_threads(original)


@pytest.mark.parametrize(("pixels", "columns"), [(1, 1), (500, 7), (3000, 66)])
def test_the_size_of_a_strip_changes_nothing(monkeypatch, pixels, columns):
    image = make_tensor()
    whole = list(corrupted_versions(image, CONDITIONS, 0))
    monkeypatch.setattr(strips, "PIXELS_PER_STRIP", pixels)
    monkeypatch.setattr(strips, "COLUMNS_PER_STRIP", columns)
    assert_same_versions(corrupted_versions(image, CONDITIONS, 0), whole)


def test_autocast_and_inference_mode_change_nothing():
    with torch.autocast("cpu"), torch.inference_mode():
        versions = list(corrupted_versions(make_tensor(), CONDITIONS, 0))
    assert_same_versions(versions, corrupted_versions(make_tensor(), CONDITIONS, 0))


def test_no_tensor_is_made_on_the_default_device():
    image = make_tensor()
    with torch.device("meta"):
        versions = list(corrupted_versions(image, CONDITIONS, 0))
    assert_same_versions(versions, corrupted_versions(image, CONDITIONS, 0))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu():
    image = make_tensor(251, 333)
    for condition, version in zip(CONDITIONS, corrupted_versions(image.cuda(), CONDITIONS, 0), strict=True):
        assert version.is_cuda
        gaps = (version.cpu().int() - corrupt(image, *condition)).abs()
        assert (gaps == 0).float().mean() > 0.99, condition


def test_nothing_is_kept_from_image_to_image_but_a_bounded_number_of_tables():
    tables = taps._on_device, digital._nearest

    def tensors_alive_after(sides):
        for side in sides:
            list(corrupted_versions(make_tensor(side, side + 1), CONDITIONS, 0))
        for cache in tables:
            assert cache.cache_info().currsize <= taps.KEPT_TABLES
            cache.cache_clear()
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    assert tensors_alive_after(range(32, 44)) == tensors_alive_after(range(44, 48))


def test_frost_imports_none_of_the_reference():
    script = (
        "import sys, bench.corruptions; assert 'torch' not in sys.modules;"
        "import numpy; bench.corrupt(numpy.zeros((32, 32, 3), 'uint8'), 'frost', 1);"
        "assert not {'imagecorruptions', 'numba', 'cv2', 'scipy', 'skimage'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_missing_textures_say_what_to_install(monkeypatch):
    weather._frost_texture.cache_clear()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(BenchError, match="pip install imagecorruptions-imaug"):
        corrupt(make_array(), "frost", 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": make_array() / 255}, "uint8.*float64"),
        ({"image": make_tensor().float()}, "uint8.*float32"),
        ({"image": make_array()[..., 0]}, r"HWC with 3 channels, not \(45, 67\)"),
        ({"image": make_array()[None]}, "HWC"),
        ({"image": make_tensor().numpy()}, "HWC"),
        ({"image": torch.from_numpy(make_array())}, "CHW or NCHW"),
        ({"image": make_tensor()[None, :1]}, "3 channels"),
        ({"image": make_array(31, 40)}, "at least 32 pixels a side, not 40x31"),
        ({"image": make_tensor(40, 31)[None]}, "at least 32"),
        ({"image": make_array(32, 65_501), "name": "jpeg_compression"}, "at most 65,500 pixels a side"),
        ({"image": "cat.jpg"}, "not str"),
        ({"name": "gausian_noise"}, "Did you mean 'gaussian_noise'"),
        ({"name": None}, "Choose from"),
        *(({"severity": severity}, "from 1 to 5") for severity in (0, 6, -1, 2.0, "3", True, None)),
        ({"seed": 0.5}, "seed must be an integer"),
    ],
)
def test_bad_input_is_explained_in_one_line(change, message):
    with pytest.raises(BenchError, match=message) as error:
        corrupt(**{"image": make_array(), "name": "fog", "severity": 1} | change)
    assert "\n" not in str(error.value)


def test_versions_check_their_input():
    for image in (make_array(), make_tensor()[None], make_tensor(31, 31)):
        with pytest.raises(BenchError):
            corrupted_versions(image, CONDITIONS, 0)
    with pytest.raises(BenchError, match="Did you mean 'fog'"):
        list(corrupted_versions(make_tensor(), [("fogg", 1)], 0))
