"""Builds a model's image processor, refusing any step of it that the adapter would not apply."""

import re
from typing import Any

from torch import Tensor

from bench.config import Model
from bench.detectors.model_settings import input_sides, refuse_settings
from bench.detectors.transformers.families import Family
from bench.errors import BenchError

_APPLIED = re.compile(
    r"do_(resize|rescale|normalize|pad|convert_rgb)|size|max_size|resample|rescale_factor|image_(mean|std)|pad_size"
    r"|pad_and_return_pixel_mask"
)
# These concern annotations, the form of what is returned, or which class wrote the file.
_IMMATERIAL = re.compile(
    r"format|do_convert_annotations|return_\w+|(input_)?data_format|default_to_square|device|disable_grouping"
    r"|(image_processor|feature_extractor)_type|_?processor_class|_valid_processor_keys|auto_map|use_fast"
)
_INTERCHANGEABLE = {"Detr", "ConditionalDetr", "DeformableDetr", "RfDetr"}


def build_processor(settings: dict[str, Any], family: Family, model: Model, source: str) -> Any:
    import transformers

    for step, value in settings.items():
        if value and not (_APPLIED.fullmatch(step) or _IMMATERIAL.fullmatch(step)):
            raise BenchError(f"bench cannot reproduce {source}'s input step {step}, which may change the scores.")
    named = settings.get("image_processor_type") or settings.get("feature_extractor_type") or family.processor
    prefix = re.sub(r"(ImageProcessor|FeatureExtractor).*", "", named)
    if prefix != family.processor and not {prefix, family.processor} <= _INTERCHANGEABLE:
        raise BenchError(f"{source} has a {named}, and its model needs a {family.processor}ImageProcessor.")
    kind = getattr(transformers, f"{prefix}ImageProcessor")
    processor = kind.from_dict(dict(settings))
    if processor.do_pad and processor.pad_size:
        refuse_settings(model, "input", because=f"{source} pads its input to a fixed size")
    if sides := input_sides(model):
        keys = ("width", "height") if processor.size.width else ("longest_edge", "shortest_edge")
        processor = kind.from_dict(settings | {"do_resize": True, "size": dict(zip(keys, sides, strict=True))})
    return processor


def build_postprocessor(family: Family) -> Any:
    import transformers

    return getattr(transformers, f"{family.postprocessor or family.processor}ImageProcessor")()


def resize_images(processor: Any, images: Tensor) -> Tensor:
    """Run only the resize step of `processor`, whose antialiasing and rounding depend on its class and version."""
    if type(processor).__name__ == "RfDetrImageProcessor":  # it rescales to floating point before it resizes
        images = images.float()
    options = {"do_rescale": False, "do_normalize": False, "do_pad": False, "input_data_format": "channels_first"}
    resized: Tensor = processor(images, return_tensors="pt", **options)["pixel_values"]
    return resized.clamp(0, 255)


def describe_input(processor: Any) -> str:
    size = processor.size
    if not processor.do_resize:
        return "1 x the image's size"
    if size.width:
        return f"{size.width}x{size.height}"
    return f"within {size.longest_edge or size.max_width}x{size.shortest_edge or size.max_height}"
