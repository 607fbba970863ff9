import pytest
import torch

import bench
from bench.attacks.pgd import ascend
from tests.support.textbook import textbook_pgd
from tests.support.toys import SquareFinder

PIXELS = torch.randint(256, (2, 3, 64, 96), generator=torch.Generator().manual_seed(0)).float()
TARGETS = [bench.Targets(torch.tensor([[32.0, 0, 64, 32]]), torch.tensor([label])) for label in (1, 2)]


@pytest.mark.parametrize(
    ("options", "eps", "step_size", "steps"),
    [
        ({}, 8, 2, 4),
        ({"eps": "3/255", "steps": 7, "step_size": 2}, 3, 2, 7),
        ({"steps": 2, "step_size": "eps/steps"}, 8, 4, 2),
        ({"eps": 0}, 0, 0, 4),
        ({"eps": 4 / 255, "step_size": 1 / 255}, 4, 1, 4),
        ({"loss": "loss_objects"}, 8, 2, 4),
    ],
)
def test_it_is_the_textbook_attack_on_each_image(options, eps, step_size, steps):
    detector = SquareFinder()
    with torch.no_grad():
        attacked = bench.pgd(detector, PIXELS.byte(), TARGETS, **options)
    for clean, truth, ours in zip(PIXELS, TARGETS, attacked, strict=True):

        def loss_of(pixels, truth=truth):
            terms = detector.losses(pixels, [truth])
            return terms[options["loss"]] if "loss" in options else sum(terms.values())

        assert torch.equal(ours, textbook_pgd(loss_of, clean[None], eps, step_size, steps)[0])
    assert (attacked - PIXELS).abs().max() == eps
    assert detector.gain.grad is None


def test_a_random_start_is_seeded_and_within_the_budget():
    first, again, other = (
        bench.pgd(SquareFinder(), PIXELS, TARGETS, start="random", steps=1, seed=s) for s in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert 7 < (first - PIXELS).abs().max() <= 8
    assert first.min() >= 0 and first.max() <= 255


def test_mistakes_are_named():
    with pytest.raises(bench.BenchError, match="Did you mean 'loss_objects'"):
        bench.pgd(SquareFinder(), PIXELS, TARGETS, loss="loss_object")
    with pytest.raises(bench.BenchError, match="ambiguous"):
        bench.pgd(SquareFinder(), PIXELS, TARGETS, eps=0.03)
    with pytest.raises(bench.BenchError, match="seem to be on 0..1"):
        bench.pgd(SquareFinder(), PIXELS / 255, TARGETS)
    for wrong in [TARGETS[0]._asdict(), TARGETS[0]._replace(labels=torch.tensor([3]))]:
        with pytest.raises(bench.BenchError, match="bench.Targets"):
            bench.pgd(SquareFinder(), PIXELS[:1], [wrong])
    with pytest.raises(bench.BenchError, match="N targets"):
        bench.pgd(SquareFinder(), PIXELS, TARGETS[:1])


def test_momentum_and_a_schedule_follow_the_published_rule():
    """Dong et al. (arXiv 1710.06081), equations 6 and 7, with a projection."""
    detector, clean, sizes = SquareFinder(), PIXELS[:1], [5, 3, 2, 0.5]

    def loss_of(pixels, _=None):
        return sum(detector.losses(pixels, TARGETS[:1]).values())

    expected, velocity = clean, 0
    ours = ascend(loss_of, clean, clean, eps=6, step_sizes=sizes, momentum=0.75)
    for size, (reached, _) in zip(sizes, ours, strict=True):
        gradient = torch.func.grad(loss_of)(expected)
        velocity = 0.75 * velocity + gradient / gradient.abs().sum()
        expected = (clean + (expected + size * velocity.sign() - clean).clamp(-6, 6)).clamp(0, 255)
        assert torch.equal(reached, expected)
    *_, (plain, _) = ascend(loss_of, clean, clean, eps=6, step_sizes=sizes)
    assert not torch.equal(plain, expected)


def test_one_useless_gradient_does_not_spoil_the_momentum():
    def objective(pixels, taken):
        return pixels.sum() * [0, float("nan"), 1][taken]

    *_, (reached, _) = ascend(objective, PIXELS, PIXELS, eps=8, step_sizes=[1, 1, 1], momentum=0.5)
    assert torch.equal(reached, (PIXELS + 1).clamp(0, 255))
