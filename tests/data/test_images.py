from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

from bench.data.images import check_images, read_image
from bench.data.orientation import OrientationPolicy
from tests.data.layouts import refusal, write, write_image

pytestmark = pytest.mark.filterwarnings("error")


def noise(height=48, width=64):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)


@pytest.fixture
def saved(coco, tmp_path):
    def save(image, size=None, name="a", format="PNG", **options):
        image.save(tmp_path / f"{name}.jpg", format=format, **options)
        return replace(coco.samples[0], name=name, path=tmp_path / f"{name}.jpg", size=size)

    return save


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


@pytest.mark.parametrize(
    ("mode", "colour", "options", "rgb"),
    [
        ("RGB", (255, 0, 0), {}, [255, 0, 0]),
        ("1", 1, {}, [255, 255, 255]),
        ("L", 90, {}, [90, 90, 90]),
        ("LA", (90, 0), {}, [90, 90, 90]),
        ("P", (255, 0, 0), {"transparency": b"\x80"}, [255, 0, 0]),
        ("RGBA", (255, 0, 0, 0), {}, [255, 0, 0]),
        ("CMYK", (0, 255, 255, 0), {"format": "JPEG"}, [255, 0, 0]),
        ("I;16", 32768, {}, [128, 128, 128]),
    ],
)
def test_every_mode_becomes_rgb_whatever_the_extension(saved, mode, colour, options, rgb):
    pixels = read_image(saved(Image.new(mode, (64, 48), colour), **options))
    assert (pixels.shape, pixels.dtype, pixels.flags.writeable) == ((48, 64, 3), np.uint8, True)
    assert pixels[0, 0].tolist() == rgb


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("width", [48, 64])
def test_exif_is_obeyed_as_opencv_does(saved, orientation, width):
    sample = saved(Image.fromarray(noise(48, width)), format="JPEG", subsampling=0, exif=exif(orientation))
    expected = cv2.imread(str(sample.path))[..., ::-1]
    sample = replace(sample, orientation_policy=OrientationPolicy("apply"))
    for size in (None, expected.shape[1::-1]):
        assert np.abs(read_image(replace(sample, size=size)).astype(int) - expected).max() <= 3


def test_exif_is_not_obeyed_where_the_annotated_size_is_the_stored_one(saved):
    assert_array_equal(read_image(saved(Image.fromarray(noise()), (64, 48), exif=exif(6))), noise())


@pytest.mark.parametrize(("size", "orientation"), [((32, 24), 6), ((48, 64), 1)])
def test_a_size_that_fits_neither_way_names_the_file(saved, size, orientation):
    message = refusal(read_image, saved(Image.fromarray(noise()), size, exif=exif(orientation)))
    assert "a.jpg" in message and f"annotated as {size[0]}x{size[1]}" in message


def test_all_unusable_images_are_named_at_once(coco, saved):
    image = Image.fromarray(noise())
    good, cut, text, gone = (saved(image, name=name, format="JPEG") for name in ("good", "cut", "text", "gone"))
    write(cut.path, cut.path.read_bytes()[:-500])
    write(text.path, "<html>")
    gone.path.unlink()
    tiny, scaled = saved(image.resize((64, 31)), name="tiny"), saved(image, (128, 96), name="scaled")
    samples = (replace(good, name="lost", path=None), good, cut, text, gone, tiny, scaled)
    message = refusal(check_images, replace(coco, samples=samples))
    assert message.startswith("6 of the 7 images") and "good.jpg" not in message
    assert all(name in message for name in ("'lost'", "cut.jpg", "text.jpg", "gone.jpg", "tiny.jpg", "scaled.jpg"))


def test_a_long_list_is_cut_short(coco):
    message = refusal(check_images, replace(coco, samples=coco.samples * 400))
    assert message.startswith("1200 of the 1200") and len(message) < 400


def test_the_hash_follows_names_and_contents_only(coco, tmp_path):
    def digest(folder, samples, size=(64, 48)):
        written = (replace(s, size=None, path=write_image(tmp_path / folder / f"{s.id}.png", size)) for s in samples)
        return check_images(replace(coco, samples=tuple(written)))

    assert digest("one", coco.samples) == digest("two", coco.samples[::-1]) != digest("one", coco.samples, (64, 49))
    assert digest("one", coco.samples[:1]) != digest("one", coco.samples[1:2])
