"""Measures how often a paired interval tells apart two simulated detectors that are equally good.

Usage: python -m tests.scoring.false_differences DATASET SPLIT
"""

import sys

import numpy as np

from bench.data.loading import load_dataset
from bench.scoring.replicates import FEWEST_TO_JUDGE, paired_interval
from bench.scoring.scorer import Scorer
from tests.scoring.interval_coverage import simulate


def excludes_0(gain, base, other):
    bounds = paired_interval(gain, base, other)
    return bounds is not None and not bounds[0] <= 0 <= bounds[1]


def main(path, split):
    whole, random = load_dataset(path, split), np.random.default_rng(0)
    for size in (10, 20, 50, 200):
        overall, by_class = [], []
        for trial in range(300):
            data = whole.limited(size, trial)
            scorer = Scorer(data, 200)
            a, b = (scorer.score([simulate(each, len(data.classes), random) for each in data.samples]) for _ in "ab")
            overall.append(excludes_0(b.mean[0] - a.mean[0], a.replicates[:, 0], b.replicates[:, 0]))
            for label in np.flatnonzero(np.array(list(data.box_counts().values())) >= FEWEST_TO_JUDGE):
                gain = b.per_class[label, 0] - a.per_class[label, 0]
                by_class.append(excludes_0(gain, a.class_replicates[label, :, 0], b.class_replicates[label, :, 0]))
        print(f"{size} images: {np.mean(overall):.1%} of pairs, {np.mean(by_class):.1%} of {len(by_class)} classes")


if __name__ == "__main__":
    main(*sys.argv[1:])
