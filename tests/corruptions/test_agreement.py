"""Every corruption against imagecorruptions, given the same draws."""

import sys

import numpy as np
import pytest
from PIL import Image

from bench.corruptions import NAMES, SEVERITIES, libjpeg, weather
from bench.corruptions.draws import Draws
from tests.corruptions.reference import both_versions, share_within_one_level


def scene(height, width):
    """Smooth colours beside sharp noise, with flat patches of black, white and a colour."""
    generator = np.random.default_rng([height, width])
    coarse = Image.fromarray(generator.integers(0, 256, (5, 7, 3), dtype=np.uint8))
    image = np.array(coarse.resize((width, height), Image.Resampling.BICUBIC))
    image[height // 2 :] = generator.integers(0, 256, image[height // 2 :].shape)
    for index, colour in enumerate([0, 255, (200, 31, 97)]):
        image[: height // 4, index * width // 3 : (index + 1) * width // 3] = colour
    return image


def check(image, name, severity, seed=0):
    ours, theirs = both_versions(image, name, severity, seed)
    assert ours.shape == theirs.shape
    assert share_within_one_level(ours, theirs) >= 0.99
    return ours, theirs


@pytest.mark.parametrize("size", [(32, 32), (32, 129), (101, 32), (97, 61), (64, 128)], ids=str)
@pytest.mark.parametrize("severity", SEVERITIES)
@pytest.mark.parametrize("name", NAMES)
def test_agrees_on_odd_sizes(name, severity, size):
    ours, theirs = check(scene(*size), name, severity)
    assert np.mean(ours == theirs) > 0.5  # so that rounding, or a bias of one level, cannot pass


@pytest.mark.parametrize("severity", SEVERITIES)
@pytest.mark.parametrize("name", NAMES)
def test_agrees_on_an_image_larger_than_a_frost_texture(name, severity):
    check(scene(353, 531), name, severity)  # the fourth texture is 527x350


@pytest.mark.parametrize("size", [(40, 50), (611, 40), (40, 911), (611, 911)], ids=str)
@pytest.mark.parametrize("texture", range(5))
def test_every_frost_texture_agrees_however_it_is_enlarged(texture, size, monkeypatch):
    fractions = iter([(texture + 0.5) / 5, 0.0, 0.999])
    monkeypatch.setattr(Draws, "fraction", lambda self: next(fractions))
    check(scene(*size), "frost", 5)


def test_frost_uses_the_first_five_textures():
    assert [name.partition(".")[0] for name in weather.FROST_TEXTURES] == [f"frost{n}" for n in range(1, 6)]


@pytest.mark.parametrize("name", NAMES)
def test_agrees_on_flat_images(name):
    for level in (0, 1, 128, 255):
        for severity in SEVERITIES:
            check(np.full((32, 35, 3), level, np.uint8), name, severity)


@pytest.mark.parametrize("severity", SEVERITIES)
def test_glass_blur_agrees_on_flat_areas_of_every_level(severity):
    for levels in np.arange(258).clip(max=255).astype(np.uint8).reshape(-1, 3):
        check(np.tile(levels, (32, 32, 1)), "glass_blur", severity)


@pytest.mark.parametrize("name", ["motion_blur", "snow"])
def test_agrees_when_the_streak_is_longer_than_the_image(name):
    for seed in range(10):
        check(scene(32, 32), name, 5, seed)


@pytest.mark.parametrize("name", ["zoom_blur", "pixelate"])
def test_resampling_agrees_on_every_small_side(name):
    for side in range(32, 72):
        for severity in SEVERITIES:
            ours, theirs = check(scene(side, side + 40), name, severity)
            assert abs(ours.astype(int) - theirs).max() <= 1


@pytest.mark.parametrize("name", ["gaussian_noise", "shot_noise", "impulse_noise", "pixelate", "jpeg_compression"])
def test_whole_number_types_are_exact(name):
    for severity in SEVERITIES:
        np.testing.assert_array_equal(*both_versions(scene(75, 133), name, severity))


@pytest.mark.parametrize("opencv_imports", [True, False])
def test_jpeg_is_exact_with_opencv_and_without(opencv_imports, monkeypatch):
    if not opencv_imports:
        monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.setattr(libjpeg, "_opencv", libjpeg._opencv.__wrapped__)
    assert (libjpeg._opencv() is not None) == opencv_imports
    for side in range(32, 49):  # each remainder of a block
        for severity in SEVERITIES:
            np.testing.assert_array_equal(*both_versions(scene(side, 3 * side), "jpeg_compression", severity))
