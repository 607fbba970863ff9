"""Sets the audit beside plain PGD-100 and ART's PGD, on the same images. It needs adversarial-robustness-toolbox.

python -m tests.speed.audit_strength CHECKPOINT DATA --out DIR [--split S] [--limit 50] [--eps 8]

Each part is kept in DIR, so the command resumes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.object_detection import PyTorchObjectDetector

import bench
from bench.auditing.ensemble import MEMBERS
from bench.cli.long_job import keep_freed_memory
from bench.data.classes import match_classes
from bench.data.loading import load_dataset
from bench.evaluation.view import View, decoded
from bench.scoring import METRICS
from bench.scoring.scorer import Scorer

PROTOCOL_STEPS = 4
ART_STEPS = 50


class AsTorchvision(torch.nn.Module):
    """ART calls a model as torchvision's detectors are called, on 0..1."""

    def __init__(self, detector):
        super().__init__()
        self.losses = detector.losses  # not a child module, which ART would switch to training

    def forward(self, images, targets):
        truth = [bench.Targets(each["boxes"], each["labels"]) for each in targets]
        return {"loss": sum(self.losses(255 * images, truth).values())}


def art_scores(checkpoint, data, split, limit, eps):
    detector = bench.load_detector(checkpoint)
    match = match_classes(detector.classes, load_dataset(data, split), {})
    dataset, found = match.dataset.limited(limit, 0), []
    estimator = PyTorchObjectDetector(AsTorchvision(detector), clip_values=(0, 1), attack_losses=("loss",))
    attack = ProjectedGradientDescent(
        estimator, eps=eps / 255, eps_step=eps / 8 / 255, max_iter=ART_STEPS, batch_size=1, verbose=False
    )
    for sample in dataset.samples:
        view = View(detector, match, sample, decoded(sample, torch.device("cpu")))
        truth = view.targets._asdict()
        pixels = 255 * torch.from_numpy(attack.generate(view.pixels.numpy() / 255, np.array([truth])))
        assert eps - 0.1 < (pixels - view.pixels).abs().max() < eps + 0.001 or not len(truth["labels"])
        found += view.to_dataset(view.detect(pixels, "art"))
    return dict(zip(METRICS, Scorer(dataset, 0).score(found).mean.tolist(), strict=True))


def show(attack, gradients, figure):
    print(f"| {attack} | {gradients} | {figure['AP']:.3f} | {figure['AP50']:.3f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split")
    parser.add_argument("--limit", type=int, default=50)
    parser.add_argument("--eps", type=int, default=8)
    given = parser.parse_args()
    keep_freed_memory()
    options = {"split": given.split, "limit": given.limit, "quiet": True}

    long = {"attack": {"eps": given.eps, "steps": [100]}}
    plain = bench.run(given.checkpoint, given.data, only="pgd", config=long, out=given.out / "pgd-100", **options)
    show("PGD-100, steps of eps/4", 100, plain.cells["pgd-100"])

    if not (saved := given.out / "art.json").exists():
        saved.write_text(json.dumps(art_scores(given.checkpoint, given.data, given.split, given.limit, given.eps)))
    show("ART's PGD, steps of eps/8", ART_STEPS, json.loads(saved.read_text()))

    radius = {"attack": {"eps": given.eps}}
    audited = bench.audit(given.checkpoint, given.data, config=radius, out=given.out / "audit", **options)
    most = PROTOCOL_STEPS + sum(member.steps for member in MEMBERS.values())
    assert most <= ART_STEPS
    spent = f"{PROTOCOL_STEPS + audited.audit['gradients']:.1f}, at most {most}"
    show("The ensemble, with PGD-4", spent, audited.audit["attacks"]["audited"])


if __name__ == "__main__":
    main()
