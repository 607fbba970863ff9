"""The transformers adapter against transformers' own processor, model and post-processing, briefly trained."""

import json
import shutil
import types

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image
from transformers.loss import loss_for_object_detection

import bench
from bench import BenchError
from bench.detectors.transformers.families import FAMILIES
from tests.detectors import scene
from tests.support.contract import assert_same_detections, check_contract
from tests.support.toys import COLOURS

pytestmark = pytest.mark.usefixtures("offline")

PROCESSOR = "preprocessor_config.json"
ANNOTATIONS = {
    "image_id": 0,
    "annotations": [
        {"bbox": [left, top, right - left, bottom - top], "category_id": label, "area": 1, "iscrowd": 0}
        for (left, top, right, bottom), label in zip(scene.BOXES.tolist(), scene.LABELS.tolist(), strict=True)
    ],
}
SMALL = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
TIMM = {"model_type": "timm_backbone", "backbone": "test_resnet", "out_indices": [1, 2, 3, 4]}
DETR = SMALL | {"backbone_config": TIMM, "num_queries": 7, "auxiliary_loss": True, "init_std": 0.1}
DEFORMABLE = DETR | {"backbone_config": TIMM | {"out_indices": [2, 3, 4]}}
RESNET = {"model_type": "rt_detr_resnet", "embedding_size": 8, "hidden_sizes": [8, 16, 16, 16], "depths": [1] * 4}
RT_DETR = SMALL | {
    "backbone_config": RESNET | {"layer_type": "basic", "out_indices": [2, 3, 4]},
    "encoder_in_channels": [16] * 3,
    "encoder_hidden_dim": 32,
    "decoder_in_channels": [32] * 3,
    "num_queries": 12,
    "num_denoising": 8,
    "dropout": 0.1,
    "initializer_range": 0.1,
}
YOLOS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
DAB_DETR = {"hidden_size": 32} | {key: value for key, value in DETR.items() if key != "d_model"}
DINOV3 = YOLOS | {"model_type": "dinov3_vit", "num_hidden_layers": 3, "out_indices": [1, 2, 3]}
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 16, "out_indices": [1, 2]}
GROUP_DETR = {
    "d_model": 32,
    "decoder_layers": 2,
    "decoder_ffn_dim": 32,
    "decoder_self_attention_heads": 2,
    "decoder_cross_attention_heads": 2,
    "c2f_num_blocks": 1,
    "num_queries": 7,
    "group_detr": 3,
    "attention_dropout": 0.1,
    "class_loss_coefficient": 2,
    "init_std": 0.1,
}
LW_DETR = GROUP_DETR | {
    "backbone_config": VIT | {"model_type": "lw_detr_vit", "num_windows": 4, "window_block_indices": [0]},
    "projector_scale_factors": [1.0],
}
RF_DETR = GROUP_DETR | {"backbone_config": VIT | {"model_type": "rf_detr_dinov2", "num_windows": 2, "image_size": 96}}
DOC_LAYOUT = RT_DETR | {"num_denoising": 0}
READING_ORDER = YOLOS | {"num_hidden_layers": 1, "coordinate_size": 4, "shape_size": 8}
DOC_LAYOUT_MODELS = {
    "pp_doclayout_v2": DOC_LAYOUT
    | {"class_thresholds": [0.5] * 3, "class_order": [0, 1, 2], "reading_order_config": READING_ORDER},
    "pp_doclayout_v3": DOC_LAYOUT
    | {"backbone_config": RT_DETR["backbone_config"] | {"out_indices": [1, 2, 3, 4]}, "x4_feat_dim": 8},
    "pp_doclayout_v4": DOC_LAYOUT,
}
WITHIN, SQUARE = {"size": {"shortest_edge": 90, "longest_edge": 160}}, {"size": {"height": 96, "width": 96}}
# As transformers' own fine-tuning example sets it.
PADDED = {"size": {"max_height": 96, "max_width": 96}, "do_pad": True, "pad_size": {"height": 96, "width": 96}}
MODELS = {
    "detr": ("detr", DETR, WITHIN),
    "detr, padded": ("detr", DETR, PADDED),
    "table-transformer": ("table-transformer", DETR | {"auxiliary_loss": False}, WITHIN),
    "conditional_detr": ("conditional_detr", DETR, WITHIN),
    "deformable_detr": ("deformable_detr", DEFORMABLE, WITHIN),
    "deformable_detr, two-stage": (
        "deformable_detr",
        DEFORMABLE | {"two_stage": True, "with_box_refine": True, "two_stage_num_proposals": 7},
        WITHIN,
    ),
    "yolos": ("yolos", YOLOS | {"image_size": [96, 160], "num_detection_tokens": 7}, WITHIN),
    "yolos, padded": ("yolos", YOLOS | {"image_size": [96, 160], "num_detection_tokens": 7}, PADDED),
    "rt_detr": ("rt_detr", RT_DETR, SQUARE),
    "rt_detr_v2, padded": ("rt_detr_v2", RT_DETR, PADDED),
    "d_fine": ("d_fine", RT_DETR, SQUARE),
    "dab-detr": ("dab-detr", DAB_DETR, WITHIN),
    "deimv2": ("deimv2", RT_DETR, SQUARE),
    "deimv2, DINOv3": ("deimv2", RT_DETR | {"backbone_config": DINOV3}, SQUARE),
    "lw_detr": ("lw_detr", LW_DETR, SQUARE),
    "rf_detr": ("rf_detr", RF_DETR, SQUARE),
}
ALL_MODELS = MODELS | {kind: (kind, settings, SQUARE) for kind, settings in DOC_LAYOUT_MODELS.items()}


def build_model(name, **overrides):
    kind, settings, sizes = ALL_MODELS[name]
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {kind}")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, id2label=dict(enumerate(COLOURS)), **json.loads(json.dumps(settings | overrides))
    )
    model = transformers.AutoModelForObjectDetection.from_config(config).eval()
    processor = getattr(transformers, f"{FAMILIES[kind].processor}ImageProcessor")(**sizes)
    return model, processor


def build(name, folder, rounds, **overrides):
    model, processor = build_model(name, **overrides)
    inputs = processor(scene.IMAGE, annotations=ANNOTATIONS, return_tensors="pt")
    scene.freeze_statistics(model, lambda: model(inputs["pixel_values"]))
    height, width = processor(scene.IMAGE, do_pad=False, return_tensors="pt")["pixel_values"].shape[-2:]
    scale = torch.tensor([width / scene.WIDTH, height / scene.HEIGHT] * 2)
    for _ in range(rounds):  # how soon a model learns depends on the CPU's rounding
        # Without batch statistics, the convolutions would diverge.
        scene.fit((each for each in model.parameters() if each.ndim < 4), lambda: own_loss(model, inputs), 40, 3e-3)
        found = own_detections(model, processor, inputs)
        if scene.has_learnt(found._replace(boxes=found.boxes / scale)):
            break
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor, inputs


@torch.no_grad()
def own_detections(model, processor, inputs):
    outputs = model(**{key: value for key, value in inputs.items() if key != "labels"})
    (own,) = processor.post_process_object_detection(outputs, 0, [inputs["pixel_values"].shape[-2:]])
    return bench.Detections(own["boxes"], own["scores"], own["labels"])


def own_loss(model, inputs):
    """In train mode, but for BatchNorm, dropout and DINOv3's random rescaling of positions."""
    model.train()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.functional, "dropout", lambda values, *_, **__: values)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d) or type(module).__name__.startswith("DINOv3"):
                module.eval()
            if hasattr(module, "attention_dropout"):
                patch.setattr(module, "attention_dropout", 0.0)
        loss = model(**inputs).loss
    model.eval()
    return loss


def test_every_family_is_tested():
    assert {kind for kind, _, _ in ALL_MODELS.values()} == FAMILIES.keys()


@pytest.mark.parametrize("name", MODELS)
def test_the_contract(name, tmp_path):
    model, processor, inputs = build(name, tmp_path, rounds=12)
    found = own_detections(model, processor, inputs)
    torch.manual_seed(1)
    loss = own_loss(model, inputs).item()

    detector = bench.load_detector(tmp_path)
    pixels, scale = scene.resized(detector)
    assert detector.classes == COLOURS
    assert scene.has_learnt(found._replace(boxes=found.boxes / scale))
    check_contract(detector, pixels, bench.Targets(scene.BOXES * scale, scene.LABELS), found, loss)
    scene.assert_background_can_be_attacked(detector, pixels)


def save_untrained(name, directory):
    model, processor = build_model(name)
    inputs = processor(scene.IMAGE, return_tensors="pt")
    scene.freeze_statistics(model, lambda: model(**inputs))
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return model, processor, inputs


@pytest.mark.parametrize("name", DOC_LAYOUT_MODELS)
def test_detect_document_layout_model_matches_transformers(name, tmp_path):
    expected = own_detections(*save_untrained(name, tmp_path))
    detector = bench.load_detector(tmp_path)
    pixels, _ = scene.resized(detector)
    assert len(expected.scores) == detector.detection_cap == 12
    assert_same_detections(detector.detect(pixels)[0], expected)
    assert "no training loss" in detector.why_no_loss
    with pytest.raises(BenchError, match="cannot be attacked: transformers has no training loss"):
        bench.pgd(detector, pixels, [bench.Targets(scene.BOXES, scene.LABELS)])


def test_load_detector_rf_detr_with_detr_processor_uses_its_resize_and_sigmoid_scores(tmp_path):
    model, postprocessor, _ = save_untrained("rf_detr", tmp_path)
    processor = transformers.DetrImageProcessor(**SQUARE)
    processor.save_pretrained(tmp_path)
    expected = own_detections(model, postprocessor, processor(scene.IMAGE, return_tensors="pt"))
    detector = bench.load_detector(tmp_path)
    assert_same_detections(detector.detect(scene.resized(detector)[0])[0], expected)


@pytest.mark.parametrize("name", [name for name in ALL_MODELS if "," not in name])
def test_detect_nan_activations_marks_only_that_image(name, tmp_path):
    save_untrained(name, tmp_path)
    detector = bench.load_detector(tmp_path)
    pixels, scale = scene.resized(detector)
    batch = torch.cat([pixels, pixels * torch.nan]).requires_grad_()
    results = [detector.detect(batch)]
    if not detector.why_no_loss:
        terms, detections = detector.losses_and_detections(
            batch, [bench.Targets(scene.BOXES * scale, scene.LABELS)] * 2
        )
        assert sum(terms.values()).isnan()
        results.append(detections)
    for intact, broken in results:
        assert_same_detections(intact, detector.detect(pixels)[0])
        assert broken.scores.isnan().tolist() == [True]


@pytest.mark.parametrize(
    ("name", "default_cap", "raised_cap"),
    [
        ("conditional_detr", 100, 150),
        ("dab-detr", 100, 150),
        ("deformable_detr", 100, 150),
        ("lw_detr", 100, 150),
        ("rf_detr", 120, 150),
        ("detr", 120, 120),
        ("rt_detr", 120, 120),
    ],
)
def test_raise_detection_cap_above_top_k_keeps_more_detections(name, default_cap, raised_cap, tmp_path):
    backbone = ALL_MODELS[name][1]["backbone_config"]
    if "patch_size" in backbone:  # the queries are selected from the patches
        backbone = backbone | {"patch_size": 8}
    build(name, tmp_path, rounds=0, num_queries=120, backbone_config=backbone)
    detector = bench.load_detector(tmp_path)
    pixels, _ = scene.resized(detector)
    for object_count, expected_count in [(50, default_cap), (150, raised_cap), (50, raised_cap)]:
        detector.raise_detection_cap(object_count)
        assert len(detector.detect(pixels)[0].scores) == detector.detection_cap == expected_count


@pytest.mark.parametrize("name", ["detr", "dab-detr", "rt_detr", "d_fine", "deimv2", "lw_detr"])
def test_get_loss_task_each_term_matches_the_head_that_it_trains(name, tmp_path):
    """Only a classification term has a gradient in the biases of the layers that output class logits."""
    save_untrained(name, tmp_path)
    detector = bench.load_detector(tmp_path).requires_grad_()
    biases = [layer.bias for name, layer in detector.named_modules() if "class_" in name and hasattr(layer, "bias")]
    pixels, scale = scene.resized(detector)
    for name, term in detector.losses(pixels, [bench.Targets(scene.BOXES * scale, scene.LABELS)]).items():
        gradients = torch.autograd.grad(term, biases, retain_graph=True, materialize_grads=True)
        expected = "classification" if any(gradient.any() for gradient in gradients) else "localization"
        assert detector.get_loss_task(name) == expected, name


@pytest.mark.parametrize("name", ["lw_detr", "rf_detr"])
def test_losses_in_a_process_group_run_no_collective(name, tmp_path, monkeypatch):
    def all_reduce(*_, **__):
        raise ConnectionError

    model, _, inputs = build(name, tmp_path, rounds=0)
    expected = own_loss(model, inputs).item()
    detector = bench.load_detector(tmp_path)
    pixels, scale = scene.resized(detector)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    terms = detector.losses(pixels, [bench.Targets(scene.BOXES * scale, scene.LABELS)])
    assert sum(terms.values()).item() == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ConnectionError):
        own_loss(model, inputs)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detr")
    build("detr", folder, rounds=0)
    return folder


def test_the_model_settings_are_honoured_or_refused(saved):
    own = bench.load_detector(saved)
    sized = bench.load_detector(saved, config={"model": {"input": (256, 144), "classes": ("a", "b", "c")}})
    assert (own.details["input"], sized.details["input"]) == ("within 160x90", "within 256x144")
    assert (scene.resized(sized)[0].shape[-2:], sized.classes) == ((144, 256), ("a", "b", "c"))
    assert own.details["config_sha256"] != sized.details["config_sha256"]
    for settings, message in [({"architecture": "detr"}, "cannot be used"), ({"classes": "a"}, "3 classes.* names 1")]:
        with pytest.raises(BenchError, match=message):
            bench.load_detector(saved, config={"model": settings})


def test_red_reaches_the_model_as_red(saved):
    detector = bench.load_detector(saved)
    seen = scene.first_input(detector.model.model.backbone, lambda: detector.detect(scene.PURE_RED))
    assert seen[0, :, 9, 9].tolist() == pytest.approx([(1 - 0.485) / 0.229, -0.456 / 0.224, -0.406 / 0.225], abs=1e-5)


def test_the_loss_runs_no_collective_under_accelerate(saved, monkeypatch):
    def reduce(_):
        raise ConnectionError

    detector = bench.load_detector(saved)
    state = types.SimpleNamespace(_shared_state={"num_processes": 2})
    for name, value in {"is_accelerate_available": lambda: True, "PartialState": state, "reduce": reduce}.items():
        monkeypatch.setattr(loss_for_object_detection, name, value, raising=False)
    assert sum(detector.losses(scene.PURE_RED, [bench.Targets(scene.BOXES / 2, scene.LABELS)]).values()) > 0
    with pytest.raises(ConnectionError):  # as transformers would, left to itself
        detector.outputs(scene.PURE_RED, [{"class_labels": scene.LABELS, "boxes": scene.BOXES / 200}])


def test_deformable_detr_in_the_older_layout_takes_three_stages(tmp_path):
    folder = tmp_path / "saved"
    build("deformable_detr", folder, rounds=0)
    older = changed(folder, tmp_path, backbone_config=None, backbone="test_resnet", use_timm_backbone=True)
    detectors = [bench.load_detector(each) for each in (older, folder)]
    assert_same_detections(*(each.detect(scene.resized(each)[0])[0] for each in detectors))


def changed(folder, tmp_path, file="config.json", **changes):
    copy = shutil.copytree(folder, tmp_path / "copy", dirs_exist_ok=True)
    (copy / file).write_text(json.dumps(json.loads((copy / file).read_text()) | changes))
    return copy


def test_the_config_fetches_nothing(saved, tmp_path):
    remote = {"auto_map": {"AutoConfig": "someone/model--code.Config"}, "_attn_implementation": "someone/kernel"}
    remote |= {"_attn_implementation_internal": "someone/kernel", "use_pretrained_backbone": True}
    older_layout = {
        "backbone_config": None,
        "backbone": "test_resnet",
        "backbone_kwargs": {"out_indices": [1, 2, 3, 4]},
    }
    detector = bench.load_detector(changed(saved, tmp_path, **remote, **older_layout) / "model.safetensors")
    pixels = torch.full((1, 3, 64, 64), 99.0)
    assert torch.equal(detector.detect(pixels)[0].scores, bench.load_detector(saved).detect(pixels)[0].scores)
    timm_from_hub = {"model_type": "timm_backbone", "backbone": "hf-hub:someone/model"}
    for changes in [{"backbone_config": None, "backbone": "someone/model"}, {"backbone_config": timm_from_hub}]:
        with pytest.raises(BenchError, match="backbone is refused"):
            bench.load_detector(changed(saved, tmp_path, **changes))


def test_a_model_that_would_be_wrong_is_refused(saved, tmp_path):
    for changes, message in [
        ({"decoder_layers": 3}, "missing: model.decoder.layers.2"),
        ({"decoder_layers": 1}, "left over: model.decoder.layers.1"),
        ({"num_queries": 9}, "misshapen: model.query_position_embeddings"),
        ({"model_type": "bert"}, "is a 'bert' model"),
        ({"id2label": {label: f"LABEL_{label}" for label in range(3)}}, "does not name its 3 classes.*model.classes"),
        ({"encoder_ffn_dim": 10**9}, "more than 2,000,000,000 weights"),
        ({"num_labels": 10**9}, "25000 at most"),
        ({"file": PROCESSOR, "do_center_crop": True}, "input step do_center_crop"),
        ({"file": PROCESSOR, "do_flip_channel_order": True}, "input step do_flip_channel_order"),
        ({"file": PROCESSOR, "image_processor_type": "YolosImageProcessor"}, "needs a DetrImageProcessor"),
        ({"file": PROCESSOR, "pad_size": {"height": 64, "width": 64}}, "pads to 64x64"),
    ]:
        with pytest.raises(BenchError, match=message):
            bench.load_detector(changed(saved, tmp_path, **changes))
    folder = changed(saved, tmp_path)
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    weights["class_labels_classifier.bias"] = weights["class_labels_classifier.bias"] * float("nan")
    safetensors.torch.save_file(weights, tmp_path / "spoiled")
    (tmp_path / "spoiled").replace(folder / "model.safetensors")
    with pytest.raises(BenchError, match="not finite: class_labels_classifier.bias"):
        bench.load_detector(folder)
    (folder / PROCESSOR).unlink()
    with pytest.raises(BenchError, match="has no preprocessor_config.json"):
        bench.load_detector(folder)


@pytest.mark.slow
def test_the_contract_on_published_weights(monkeypatch, shared):
    monkeypatch.undo()  # this one may download
    name = "facebook/detr-resnet-50"
    image = np.array(Image.open(min((shared / "data" / "coco206").rglob("*.jpg"))).convert("RGB"))
    size = {"shortest_edge": 320, "longest_edge": 480}
    inputs = transformers.DetrImageProcessor.from_pretrained(name, size=size)(
        image, annotations=ANNOTATIONS, return_tensors="pt"
    )
    with torch.no_grad():
        outputs = transformers.AutoModelForObjectDetection.from_pretrained(name).eval()(**inputs)
    (own,) = transformers.DetrImageProcessor().post_process_object_detection(
        outputs, 0, [inputs["pixel_values"].shape[-2:]]
    )
    assert own["scores"].max() > 0.9

    detector = bench.load_detector(name, config={"model": {"input": (480, 320)}})
    pixels, scale = scene.resized(detector, image)
    found = bench.Detections(own["boxes"], own["scores"], own["labels"])
    check_contract(detector, pixels, bench.Targets(scene.BOXES * scale, scene.LABELS), found, outputs.loss.item())
