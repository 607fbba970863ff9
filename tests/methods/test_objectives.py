"""Each method's loss, gradients and BatchNorm statistics against the slow transcription."""

import copy
from dataclasses import replace

import pytest
import torch

import bench
from bench.methods import BUILT_IN
from bench.methods.udfa import UDFA, object_masks
from bench.training import Batch, attack, pgd_attack
from bench.training.finding import find_method
from bench.training.loop import Trainer
from bench.training.schedule import Schedule
from tests.support import stock_mmdet

# isort: split
from tests.methods import transcription

SETTINGS = {"alpha": 0.3, "beta": 1.7, "lambda": 2, "gamma_fg": 3, "gamma_bg": 5, "mask_scale": 14}
SETTINGS |= {"cosine_weight": 300, "attack_step": 3, "radius": 5, "attack_steps": 4, "replays": 2}
SETTINGS |= {"radius_growth": 0}
SIZES = [(100, 150), (130, 90), (96, 128), (70, 70)]
BOXES = [[[10, 12, 70, 80], [60, 20, 140, 95], [5, 5, 20, 22]], [[20, 30, 60, 120]], [[30, 30, 66, 60]], []]
TARGETS = [bench.Targets(torch.tensor(each).float().view(-1, 4), torch.arange(len(each))) for each in BOXES]
SCHEDULE = Schedule(
    1, 1, 4, "sgd", rate=0.1, warmup_steps=0, decay="steps", momentum=0, weight_decay=0, clip=None, precision="float32"
)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A teacher, and a student that has drifted from it."""
    config, folder = stock_mmdet.small_config("gfl"), tmp_path_factory.mktemp("models")
    # On the top levels, 32 groups would each normalise a handful of values, and magnify rounding.
    config.model.bbox_head.norm_cfg = {"type": "GN", "num_groups": 2}
    teacher = stock_mmdet.build(config)
    teacher.bbox_head.gfl_cls.bias.data.fill_(-3)  # so that neither task's loss drowns the other's
    student = copy.deepcopy(teacher)
    for weight in student.parameters():
        weight.data *= 1 + 0.2 * torch.randn_like(weight)
    return [(model, stock_mmdet.save(folder / f"{n}.pth", model, config)) for n, model in enumerate([student, teacher])]


@pytest.fixture(scope="module")
def batch():
    pixels = torch.rand(4, 3, 13, 15, generator=torch.Generator().manual_seed(3)) * 275 - 10
    return Batch(
        torch.nn.functional.interpolate(pixels, scale_factor=10, mode="bilinear").clamp(0, 255), SIZES, TARGETS
    )


def unpadded(batch):
    return [image[:, :height, :width].detach() for image, (height, width) in zip(*batch[:2], strict=True)]


def checked_against(shown):
    def checked(expected):
        """Rounding flips the sign of a few gradients near zero, so both sides go on from the same pixels."""
        ours = unpadded(shown.pop(0))
        if expected is not None:
            assert all(((a - b).abs() < 1e-4).float().mean() > 0.999 for a, b in zip(ours, expected, strict=True))
        return ours

    return checked


def assert_same_gradients(student, slow):
    ours, theirs = student.model.state_dict(keep_vars=True), slow.tensors()
    assert {key for key, tensor in ours.items() if tensor.is_floating_point()} == theirs.keys()
    for key, expected in theirs.items():
        assert torch.allclose(ours[key], expected, atol=1e-4), key  # running statistics, main and auxiliary
        assert ours[key].requires_grad == expected.requires_grad, key
        if expected.grad is not None:
            assert (ours[key].grad - expected.grad).norm() <= 0.002 * expected.grad.norm() + 1e-7, key


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "free-at"])
def test_a_step_equals_the_transcription(models, batch, name):
    (stock_student, student_file), (stock_teacher, teacher_file) = models
    method, _ = find_method(name).configure(SETTINGS, {}, {})
    student, teacher = (bench.load_detector(file, for_training=True) for file in (student_file, teacher_file))
    teacher = teacher.frozen_copy()
    before, shown = copy.deepcopy(teacher.state_dict()), []
    method.prepare(student)
    student.register_forward_pre_hook(lambda _, given: shown.append(given[0]))
    trainer = Trainer(method, student, teacher, SCHEDULE, seed=0)
    terms = trainer.differentiate(batch)
    attacked = [each for each in shown if not torch.equal(each.pixels, batch.pixels)]

    slow = transcription.Transcription(copy.deepcopy(stock_student), stock_teacher, unpadded(batch), TARGETS, SETTINGS)
    loss = slow.loss(name, checked_against(attacked))
    assert not attacked, "bench made more passes than the method has"
    loss.backward()
    assert terms["total"] == pytest.approx(loss.item(), rel=1e-4)
    assert all(value > 0.003 * terms["total"] for value in terms.values()), "each term should be large enough to show"
    assert set(getattr(slow, "choices", [0, 1])) == {0, 1}, "images should differ in their worse task"
    assert_same_gradients(student, slow)

    trainer.update(terms)
    assert all(torch.equal(tensor, before[key]) for key, tensor in teacher.state_dict().items())
    assert all(weight.grad is None for weight in teacher.parameters())


def test_free_at_equals_the_transcription_over_replays_and_into_a_batch_of_other_shapes(models, batch):
    (stock_student, student_file), (stock_teacher, _) = models
    student, stock = bench.load_detector(student_file, for_training=True), copy.deepcopy(stock_student)
    shown, deltas = [], [torch.zeros(3, 1, 1)] * 4
    student.register_forward_pre_hook(lambda _, given: shown.append(given[0]))
    method, _ = find_method("free-at").configure(SETTINGS, {}, {})
    trainer = Trainer(method, student, None, replace(SCHEDULE, steps=12, rate=0.01), seed=0)
    other = Batch(batch.pixels.flip(0)[..., :140], [(70, 70), (96, 128), (130, 90), (100, 140)], TARGETS[::-1])
    for x in (batch, batch, other, other):
        terms = trainer.differentiate(x)
        stock.load_state_dict(student.model.state_dict())
        stock.zero_grad()
        slow = transcription.Transcription(stock, stock_teacher, unpadded(x), x.targets, SETTINGS)
        loss, deltas = slow.replay(deltas, checked_against(shown))
        loss.backward()
        assert not shown, "a replay is one pass"
        assert terms["total"] == pytest.approx(loss.item(), rel=1e-4)
        assert_same_gradients(student, slow)
        trainer.update(terms)
    assert all(delta.abs().max() == pytest.approx(5, abs=1e-4) for delta in method.carried)


def test_pgd_at_starts_anywhere_in_the_ball_and_anew_at_each_step(models, batch):
    student, shown = bench.load_detector(models[0][1], for_training=True), []
    student.register_forward_pre_hook(lambda _, given: shown.append(given[0].pixels.detach() - 100))
    method, _ = find_method("pgd-at").configure(SETTINGS, {"attack_steps": 1}, {})
    trainer = Trainer(method, student, None, SCHEDULE, seed=0)
    for trainer.step in (0, 1, 0):
        trainer.differentiate(batch._replace(pixels=torch.full_like(batch.pixels, 100)))
    first, _, moved, second, _, _, again, _, _ = shown
    assert torch.equal(first, again) and (first * second).mean().abs() < 0.1
    assert first.flatten().quantile(torch.linspace(0, 1, 5)).tolist() == pytest.approx([-5, -2.5, 0, 2.5, 5], abs=0.05)
    assert (moved - first).abs().max() == pytest.approx(1.25 * 5, abs=1e-4) and moved.abs().max() == 5


def test_pgd_ats_radius_grows_over_its_share_of_the_run(models, batch):
    student, reach = bench.load_detector(models[0][1], for_training=True), []
    student.register_forward_pre_hook(
        lambda _, given: reach.append((given[0].pixels - batch.pixels).abs().max().item())
    )
    method, _ = find_method("pgd-at").configure(SETTINGS, {"attack_steps": 1, "radius_growth": 0.5}, {})
    trainer = Trainer(method, student, None, replace(SCHEDULE, steps=10), seed=0)
    for trainer.step in (0, 2, 4, 9):
        trainer.differentiate(batch)
    assert reach[2::3] == pytest.approx([1, 3, 5, 5], abs=1e-4)


@pytest.mark.parametrize("clip", [0.01, 1e6])
def test_steps_are_torchs_plain_sgd_on_clipped_gradients(models, batch, clip):
    student, plain = (bench.load_detector(models[0][1], for_training=True) for _ in range(2))
    schedule = replace(SCHEDULE, steps=100, rate=0.01, momentum=0.9, weight_decay=0.01, clip=clip)
    trainer = Trainer(find_method("std").configure({}, {}, {})[0], student, None, schedule, seed=0)
    optimiser = torch.optim.SGD(plain.parameters(), 0.01, 0.9, weight_decay=0.01, foreach=False)
    for _ in range(2):
        trainer.update(trainer.differentiate(batch))
        optimiser.zero_grad()
        plain(batch).loss.backward()
        assert torch.nn.utils.clip_grad_norm_(plain.parameters(), clip) > 0.1
        optimiser.step()
    torch.testing.assert_close(student.state_dict(), plain.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "auxiliary_passes"), [("udfa-advprop", 2), ("det-advprop", 4)])
def test_main_norms_see_only_clean_images(models, batch, name, auxiliary_passes):
    method, _ = find_method(name).configure(SETTINGS, {}, {})
    student, seen = bench.load_detector(models[0][1], for_training=True), []
    method.prepare(student)
    clean = student.pipeline.collate(batch.pixels, batch.sizes)[0]
    norm = student.backbone.layer3[0].bn1
    student.backbone.register_forward_pre_hook(lambda _, x: seen.append((norm.use_auxiliary, torch.equal(x[0], clean))))
    method.losses(student, bench.load_detector(models[1][1]), batch)
    assert seen == [(True, True), *[(True, False)] * (auxiliary_passes - 1), (False, True)]
    assert not any("aux" in key for key in student.to_checkpoint()["state_dict"])


def test_the_attack_stays_in_float32_and_off_the_padding(models, batch):
    student = bench.load_detector(models[0][1], for_training=True)
    _, exact = attack(student, batch, 2)
    with torch.autocast("cpu", torch.bfloat16):
        _, mixed = attack(student, batch, 2)
        assert student(batch).loss.dtype == torch.float32
    assert torch.equal(mixed.pixels, exact.pixels)
    moved = (exact.pixels - batch.pixels).abs()
    assert moved.max() == pytest.approx(2, abs=1e-4) and not moved[0, :, 100:].any() and not moved[1, :, :, 90:].any()


def test_pgd_stays_in_float32(models, batch):
    student, found = bench.load_detector(models[0][1], for_training=True), []
    for mixed in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, mixed):
            found.append(pgd_attack(student, batch, 4, [3, 3]).pixels)
    assert torch.equal(*found)


def pyramid(count=1, side=1024):
    return [torch.zeros(count, 4, side // stride, side // stride) for stride in transcription.STRIDES]


def masks_of(boxes_of_images, levels, scale=56):
    targets = [bench.Targets(boxes, torch.zeros(len(boxes), dtype=torch.long)) for boxes in boxes_of_images]
    return object_masks(Batch(None, None, targets), levels, transcription.STRIDES, scale)


def test_the_hand_computed_masks():
    udfa, zeros = UDFA(gamma_fg=1, gamma_bg=6), pyramid()
    ones = [level + 1 for level in zeros]
    M = masks_of([torch.tensor([[100.0, 60, 300, 220]])], zeros)
    assert [int(level.sum()) for level in M] == [0, 120, 0, 0, 0] and M[1][0, 3:13, 6:18].all()
    assert udfa.D(ones, zeros, M).item() == pytest.approx(0.775)
    on_each_level = torch.tensor([[0.0, 0, side, side] for side in (50, 150, 300, 600, 900)])
    assert udfa.D(ones, zeros, masks_of([on_each_level], zeros)).item() == pytest.approx(0.875)


@pytest.mark.parametrize("seed", range(20))
def test_masks_equal_the_loops(seed):
    torch.manual_seed(seed)
    corners = [(torch.rand(count, 2, 2) * 300 - 20).clamp(0, 256).sort(1).values.flatten(1) for count in (9, 0, 3)]
    corners[2][0] = torch.tensor([250.0, 3, 256, 200])
    levels, scale = pyramid(3, 256), [4, 14, 56][seed % 3]
    expected = transcription.masks(corners, [level.shape[2:] for level in levels], scale)
    assert all(
        torch.equal(ours.float(), slow) for ours, slow in zip(masks_of(corners, levels, scale), expected, strict=True)
    )
