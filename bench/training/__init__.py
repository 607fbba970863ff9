"""What a training method imports."""

from bench.attacks.pgd import signed_step
from bench.detectors.trainable import Batch, Features, Pass, Trainable
from bench.training.attacks import attack, pgd_attack, task_oriented_attack
from bench.training.method import Count, GreyLevels, Method, Share, Weight
from bench.training.norms import add_auxiliary_norms, auxiliary_norms

__all__ = [
    "Batch",
    "Count",
    "Features",
    "GreyLevels",
    "Method",
    "Pass",
    "Share",
    "Trainable",
    "Weight",
    "add_auxiliary_norms",
    "attack",
    "auxiliary_norms",
    "pgd_attack",
    "signed_step",
    "task_oriented_attack",
]
