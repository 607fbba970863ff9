"""A few sentences, computed from a run, that say what breaks its detector."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bench.auditing.ensemble import AUDITED
from bench.cells import CLEAN
from bench.corruptions import SEVERITIES
from bench.reports.figures import MASKED, attack_labels, audit_sample, marks
from bench.reports.runs import BY_CORRUPTION, BY_SEVERITY, Run
from bench.scoring.replicates import FEWEST_TO_JUDGE

_NAMED = 3
_LEAST_CLEAN_SCORE = 5  # below it, the share that a class keeps is a ratio of two noises
_NEVER = "never"


def findings(run: Run, metric: str) -> dict[str, str]:
    """Heading -> sentence. Each compares with clean images, so a run with no clean score has none."""
    clean = run.score([CLEAN], metric)
    if not clean > 0:
        return {}
    return dict(
        [
            *_corruptions(run, metric, clean),
            *_halving(run, metric, clean),
            *_attack(run, metric, clean),
            *_audit(run, metric),
            *_classes(run, metric),
        ]
    )


def halving_severity(scores: Sequence[float], clean: float) -> str:
    """The first severity at which half of `clean` or less is left; "-" if a missing score hides the answer."""
    for severity, score in zip(SEVERITIES, scores, strict=True):
        if math.isnan(score):
            return "-"
        if score <= clean / 2:
            return str(severity)
    return _NEVER


def _corruptions(run: Run, metric: str, clean: float) -> Iterator[tuple[str, str]]:
    means = {name: run.score(cells, metric) for name, cells in BY_CORRUPTION.items() if run.has(cells)}
    if means:
        worst = sorted(means, key=means.__getitem__)[:_NAMED]
        among = "" if len(means) == len(BY_CORRUPTION) else f" (of {len(means)} with all severities)"
        kept = ", ".join(f"{name} ({means[name] / clean:.0%})" for name in worst)
        yield f"Worst corruptions{among}", f"Share of clean {metric} left, over the five severities: {kept}."


def _halving(run: Run, metric: str, clean: float) -> Iterator[tuple[str, str]]:
    if not run.has(run.means["mPC"]):
        return
    means = [run.score(cells, metric) for cells in BY_SEVERITY.values()]
    overall = halving_severity(means, clean)
    text = f"The mean over corruptions halves at severity {overall}."
    if overall == _NEVER:
        text = f"The mean over corruptions never halves: severity 5 leaves {means[-1] / clean:.1%}."
    each = {
        name: halving_severity([run.score([cell], metric) for cell in cells], clean)
        for name, cells in BY_CORRUPTION.items()
    }
    if halved := [severity for severity in each.values() if severity.isdigit()]:
        first = [name for name, severity in each.items() if severity == min(halved)]
        named = ", ".join(first) if len(first) <= _NAMED else f"{len(first)} of them"
        text += f" One by one, {len(halved)} of the {len(each)} halve it; soonest {named}, at severity {min(halved)}."
    yield f"Where {metric} halves", text


def _attack(run: Run, metric: str, clean: float) -> Iterator[tuple[str, str]]:
    done = [(cell, label) for cell, label in attack_labels(run.result).items() if cell in run.cells]
    if done:
        cell, label = done[-1]
        left = run.score([cell], metric)
        text = f"{label} takes {metric} from {clean:.1f} to {left:.1f}, which is {left / clean:.0%} of clean."
        if run.cells[cell].get("images_without_gradient"):
            text += " Its gradient failed on some images, so this overstates robustness."
        elif MASKED in marks(run.result):
            text += " Its gradients look masked, so this is not evidence of robustness."
        yield "Under attack", text


def _audit(run: Run, metric: str) -> Iterator[tuple[str, str]]:
    """Against the clean and adv scores on the audit's own images."""
    clean, adv = (run.audit_estimate(run.means[key], metric) for key in ("clean", "adv"))
    if clean and (audited := run.estimate(AUDITED, metric)):
        start = f"On {sample}, it" if (sample := audit_sample(run.result)) else "It"
        text = f"{start} takes {metric} from {clean.value:.1f} to {audited.value:.1f}"
        text += f", where adv is {adv.value:.1f}." if adv else "."
        yield "Under the audit", text + " A check for masked gradients failed." * run.audit["masked"]


def _classes(run: Run, metric: str) -> Iterator[tuple[str, str]]:
    scores = run.class_scores(run.means, metric)
    judged = scores[(np.array(list(run.boxes.values())) >= FEWEST_TO_JUDGE) & (scores["clean"] >= _LEAST_CLEAN_SCORE)]
    if len(judged) < 2:
        return
    parts = []
    for mean, words in {"mPC": "when corrupted", "adv": "when attacked"}.items():
        if mean in judged:
            kept = (judged[mean] / judged["clean"]).nsmallest(min(_NAMED, len(judged) - 1))
            parts.append(f"{words}: " + ", ".join(f"{name} ({share:.0%})" for name, share in kept.items()))
    if parts:
        text = f"Share of clean {metric} left {'; '.join(parts)}."
        if len(judged) < len(scores):
            text += f" Among the {len(judged)} with at least {FEWEST_TO_JUDGE} boxes and {_LEAST_CLEAN_SCORE} points."
        yield "Most fragile classes", text
