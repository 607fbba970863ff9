"""The signs of masked gradients (Athalye et al., 2018), each as a verdict and a sentence."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from bench.auditing.ensemble import AUDITED, LONGEST, MOST_WITHOUT_GRADIENT, NOISE, ONE_STEP
from bench.cells import CLEAN
from bench.evaluation.estimates import Figure
from bench.reports.figures import counted
from bench.scoring import METRICS
from bench.scoring.replicates import FEWEST_TO_JUDGE, compute_percentiles, paired_interval

Verdict = Literal["passed", "failed", "unclear", "not run"]

# A gap below this share of the clean AP50, or below one point, is no gap.
_SLACK = 0.05
# A detector with no score threshold finds some objects by chance, whatever the image.
_CHANCE_SHARE, _CHANCE_POINTS = 0.25, 5
_AP50 = METRICS.index("AP50")
_CLAIMS = {
    "steps": "More steps do not help the defender",
    "noise": "Noise of the same size is weaker than the attack",
    "transfer": "A transferred attack is weaker than the direct one",
    "huge_eps": "A huge eps reaches zero",
    "gradients": "The gradients are finite and not zero",
    "repeatable": "The same image gives the same detections",
}


class Evidence(NamedTuple):
    figures: Mapping[str, Figure]
    """By cell, on the audit's images."""
    labels: Mapping[str, str]
    protocol_attacks: Sequence[str]
    transfers: Sequence[str]
    widest: str
    with_objects: int
    without_gradient: int
    random: int

    def score(self, cell: str) -> float:
        return float(self.figures[cell][0, _AP50])

    @property
    def slack(self) -> float:
        return max(1, _SLACK * self.score(CLEAN))

    def lead(self, cell: str, other: str) -> tuple[float, float, float]:
        """How much lower `cell`'s attack takes AP50 than `other`'s, and the ends of that gap's paired interval."""
        gap = self.score(other) - self.score(cell)
        first, second = self.figures[cell][1:, _AP50], self.figures[other][1:, _AP50]
        span = paired_interval(gap, first, second)
        # A gap that is equal on the resamples, such as 100 against 0, has no interval but is not sampling noise.
        if span is None and np.allclose(compute_percentiles(second - first), gap):
            span = gap, gap
        return (gap, *span) if span and self.with_objects >= FEWEST_TO_JUDGE else (gap, -100, 100)


def run_checks(evidence: Evidence) -> dict[str, dict[str, str]]:
    found = {
        "steps": _more_steps(evidence),
        "noise": _noise(evidence),
        "transfer": _transfer(evidence),
        "huge_eps": _huge_eps(evidence),
    }
    if evidence.score(CLEAN) <= _CHANCE_POINTS:
        blind: tuple[Verdict, str] = "unclear", "The detector finds next to nothing even on the clean images."
        found = {key: each if each[0] == "not run" else blind for key, each in found.items()}
    found |= {"gradients": _gradients(evidence), "repeatable": _repeatable(evidence)}
    return {key: {"claim": _CLAIMS[key], "verdict": verdict, "finding": text} for key, (verdict, text) in found.items()}


def _more_steps(evidence: Evidence) -> tuple[Verdict, str]:
    shorter = min([ONE_STEP, *evidence.protocol_attacks], key=evidence.score)
    return _no_stronger(evidence, shorter, LONGEST)


def _noise(evidence: Evidence) -> tuple[Verdict, str]:
    # Only attacks that have nothing but the gradient: the ensemble's random starts are noise themselves.
    attack = min([*evidence.protocol_attacks, ONE_STEP], key=evidence.score)
    finding, lowest = _both(evidence, attack, NOISE), min(evidence.score(attack), evidence.score(NOISE))
    gap, _, most = evidence.lead(attack, NOISE)
    if gap > evidence.slack:
        return "passed", finding
    if lowest > evidence.score(CLEAN) - evidence.slack:
        return "unclear", f"{finding} Neither does any harm to speak of."
    if evidence.score(attack) <= evidence.slack:
        return "unclear", f"{finding} Both leave next to nothing."
    return ("failed", finding) if most <= evidence.slack else ("unclear", f"{finding} That could be chance.")


def _transfer(evidence: Evidence) -> tuple[Verdict, str]:
    if not evidence.transfers:
        return "not run", "Name another checkpoint with --transfer-from."
    strongest = min(evidence.transfers, key=evidence.score)
    return _no_stronger(evidence, strongest, AUDITED)


def _huge_eps(evidence: Evidence) -> tuple[Verdict, str]:
    left = evidence.score(evidence.widest)
    finding = f"With every pixel free to change, AP50 goes from {evidence.score(CLEAN):.1f} to {left:.1f}."
    if left <= evidence.slack:
        return "passed", finding
    if left <= max(_CHANCE_POINTS, _CHANCE_SHARE * evidence.score(CLEAN)):
        return "unclear", f"{finding} So little could be found by chance."
    return "failed", finding


def _gradients(evidence: Evidence) -> tuple[Verdict, str]:
    spoiled, images = evidence.without_gradient, evidence.with_objects
    finding = f"PGD could use them on {images - spoiled} of {counted(images, 'image')} with objects."
    return "passed" if spoiled <= MOST_WITHOUT_GRADIENT * images else "failed", finding


def _repeatable(evidence: Evidence) -> tuple[Verdict, str]:
    if not evidence.random:
        return "passed", "Two passes agreed on every clean image."
    return "unclear", (
        f"Two passes differed on {counted(evidence.random, 'clean image')}. The attacks do not average over a "
        "detector's randomness, so the score may be far too high."
    )


def _no_stronger(evidence: Evidence, weak: str, strong: str) -> tuple[Verdict, str]:
    """Fails only if the attack that should be the weaker wins by more than chance."""
    (gap, least, _), finding = evidence.lead(weak, strong), _both(evidence, weak, strong)
    if gap <= evidence.slack:
        return "passed", finding + " That gap is too small to count." * (gap >= 0.05)
    return ("failed", finding) if least > 0 else ("unclear", f"{finding} That gap could be chance.")


def _both(evidence: Evidence, first: str, second: str) -> str:
    one, two = (f"{evidence.score(cell):.1f} ({evidence.labels[cell]})" for cell in (first, second))
    return f"AP50 is {one} against {two}."
