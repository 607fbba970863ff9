"""Which runs share a ranking, which are seeds of one recipe, and which neighbours are tied."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from bench.auditing.ensemble import AUDITED
from bench.evaluation.identity import COMPARABLE, differences
from bench.reports.budgets import marks_within
from bench.reports.figures import MASKED, TRAINING_OVERLAP, get_unfinished_steps, training
from bench.reports.runs import AuditTerms, Estimate, Run
from bench.reports.tables import Score
from bench.scoring import METRICS
from bench.scoring.intervals import interval
from bench.scoring.replicates import FEWEST_TO_JUDGE, is_constant_gain, paired_interval


class Entry:
    """A row of the leaderboard: one run, or the seeds of one recipe."""

    def __init__(self, runs: Sequence[Run], marks: Mapping[Run, Mapping[str, str]]) -> None:
        self.runs = runs
        self.label = runs[0].label if len(runs) == 1 else _shared_name(runs)
        self.marks = {mark: text for run in runs for mark, text in marks[run].items()}
        self.figures: dict[tuple[str, str], Estimate] = {}
        self.spreads: dict[tuple[str, str], float] = {}
        """The standard deviation between seeds."""
        self.audit_terms = runs[0].audit_terms if len({run.audit_terms for run in runs}) == 1 else None
        """None unless every seed was audited alike."""
        for key in runs[0].headings:
            if key == AUDITED and not self.audit_terms:
                continue
            for metric in METRICS:
                each = [found for run in runs if (found := run.estimate(key, metric))]
                if len(each) == len(runs):
                    self.figures[key, metric] = self._over_seeds(each, key)
                if len(each) == len(runs) > 1:
                    self.spreads[key, metric] = float(np.std([found.value for found in each], ddof=1))

    def adv_on_audited_images(self, metric: str) -> Estimate | None:
        each = [found for run in self.runs if (found := run.audit_estimate(run.means["adv"], metric))]
        return self._over_seeds(each, AUDITED) if self.audit_terms and len(each) == len(self.runs) else None

    def is_discredited(self, key: str) -> bool:
        """Whether the model was trained on these images, or masked gradients may have defeated the column's attack."""
        if TRAINING_OVERLAP in self.marks:
            return True
        return MASKED in self.marks and key in (*self.runs[0].means["adv"], "adv", AUDITED)

    def _over_seeds(self, each: Sequence[Estimate], key: str) -> Estimate:
        """The mean. Each replicate resamples the seeds as well as the images, so a lucky seed decides no rank."""
        if len(each) == 1:
            return each[0]
        seeds, shared = len(each), min(len(found.replicates) for found in each)
        scores = np.array([found.replicates[:shared] for found in each])
        random = np.random.RandomState(zlib.crc32(ascii(training(self.runs[0].result)["recipe_sha256"]).encode()))
        drawn = np.take_along_axis(scores, random.randint(seeds, size=scores.shape, dtype=np.int32), axis=0)
        # Resampling n values understates their variance by (n - 1) / n, which matters for three seeds.
        replicates = scores.mean(axis=0) + np.sqrt(seeds / (seeds - 1)) * (drawn - scores).mean(axis=0)
        value = float(np.mean([found.value for found in each]))
        if count_paired_images(self.runs, key) < FEWEST_TO_JUDGE:
            return Estimate(value, replicates)
        return Estimate(value, replicates, interval(value, replicates, np.inf if key == "rPC" else 100))


class Place(NamedTuple):
    rank: int
    tied_with: list[int]
    """The ranks of those of its two neighbours that it cannot be told from."""


def comparable_groups(runs: Iterable[Run]) -> list[list[Run]]:
    """The largest group first."""
    groups: list[list[Run]] = []
    for run in runs:
        home = next((group for group in groups if not what_differs(group[0], run)), None)
        if home is None:
            groups.append([run])
        else:
            home.append(run)
    return sorted(groups, key=lambda group: (-len(group), -group[0].result.dataset["images"]))


def what_differs(first: Run, other: Run) -> list[str]:
    """How `other` differs from `first` in what a score depends on. Empty if they are comparable."""
    one, two = first.result.to_dict(), other.result.to_dict()
    if ("attack" in one["protocol"]) != ("attack" in two["protocol"]):
        # A detections file says nothing of images or settings, so listing each of those would mislead.
        known = {key: phrase for key, phrase in COMPARABLE.items() if key[0] == "dataset" and key[1] != "images_sha256"}
        bare = [{"dataset": each["dataset"], "protocol": {"metric": each["protocol"]["metric"]}} for each in (two, one)]
        source = "a model's own run" if "attack" in two["protocol"] else "a detections file"
        return [f"scores from {source}", *differences(bare[0], bare[1], known, ("here", "there"))]
    return list(differences(two, one, COMPARABLE, ("here", "there")))


def entries_of(group: Iterable[Run]) -> list[Entry]:
    """Seeds merge only if finished, and trained and evaluated alike. No seed, and so no checkpoint, counts twice."""
    rows: dict[object, dict[int, Run]] = {}
    marks = marks_within(list(group))
    for run in marks:
        key, seed = _build_seed_key(run), training(run.result).get("seed")
        if key is None or seed is None or seed in rows.get(key, {}):
            rows[run] = {0: run}
        else:
            rows.setdefault(key, {})[seed] = run
    entries = [Entry([seeds[seed] for seed in sorted(seeds)], marks) for seeds in rows.values()]
    uses = Counter(entry.label for entry in entries)
    for entry in entries:
        if len(entry.runs) > 1 and uses[entry.label] > 1:
            entry.label = " + ".join(run.label for run in entry.runs)
    return entries


def _build_seed_key(run: Run) -> tuple[object, ...] | None:
    """What must be equal for runs to be averaged as seeds. None for a run that is never averaged."""
    record, checkpoint = training(run.result), run.result.checkpoint
    if record.get("recipe_sha256") is None or get_unfinished_steps(run.result):
        return None
    schedule = record.get("settings", {})
    budget = schedule.get("epochs"), schedule.get("steps"), record.get("data", {}).get("images")
    # A model config or a class_map given at evaluation changes the detector, not the recipe.
    evaluation = [str(checkpoint.get(key)) for key in ("input", "config_sha256", "classes")]
    class_map = frozenset(run.result.dataset.get("class_map", {}).items())
    has_overlap = bool(run.result.dataset.get("training_overlap"))
    return record["recipe_sha256"], budget, *evaluation, class_map, has_overlap, frozenset(run.cells)


def usual_audit(entries: Iterable[Entry]) -> AuditTerms | None:
    """The terms that the audited ranking is on: the commonest; among equals, the newest, then on the most images."""
    uses = Counter(entry.audit_terms for entry in entries if entry.audit_terms)
    return max(uses, key=lambda terms: (uses[terms], terms.version, terms.images, terms.eps), default=None)


def audited_alike(entries: Sequence[Entry]) -> list[Entry]:
    terms = usual_audit(entries)
    return [entry for entry in entries if terms and entry.audit_terms == terms]


def places(entries: Sequence[Entry], key: str, metric: str) -> dict[Entry, Place]:
    """Best first. An entry has no place without the figure, or with one that is discredited or does not compare."""
    figures = {
        entry: entry.figures[key, metric]
        for entry in (audited_alike(entries) if key == AUDITED else entries)
        if (key, metric) in entry.figures and not entry.is_discredited(key)
    }
    order = sorted(figures, key=lambda entry: -figures[entry].value)
    found = {entry: Place(rank, []) for rank, entry in enumerate(order, 1)}
    for above, below in pairwise(order):
        if not is_significantly_higher(
            figures[above], figures[below], count_paired_images([*above.runs, *below.runs], key)
        ):
            found[above].tied_with.append(found[below].rank)
            found[below].tied_with.append(found[above].rank)
    return found


def is_significantly_higher(higher: Estimate, lower: Estimate, sample_size: int) -> bool:
    if (bounds := gain_over(lower, higher, sample_size).interval) is not None:
        return bounds[0] > 0
    # A gap that no resample changes, such as 100 against 0, has no interval and is no tie.
    return sample_size >= FEWEST_TO_JUDGE and is_constant_gain(lower.replicates, higher.replicates)


def in_order(entries: Sequence[Entry], ranked: Mapping[Entry, Place]) -> list[Entry]:
    """Those without a place come last."""
    return [*ranked, *(entry for entry in entries if entry not in ranked)]


def count_paired_images(runs: Iterable[Run], key: str) -> int:
    """The number of images with objects behind a heading of comparable runs: the tightest bound among them."""
    return min(run.images_behind(key) for run in runs)


def gain_over(base: Estimate, other: Estimate, sample_size: int) -> Score:
    """`other` less `base`, with a paired interval if the sample is large enough for one."""
    gain = other.value - base.value
    if sample_size < FEWEST_TO_JUDGE:
        return Score(gain, None)
    return Score(gain, paired_interval(gain, base.replicates, other.replicates))


def pareto_front(spots: Sequence[tuple[float, float]]) -> list[int]:
    """The spots that no other equals on one axis and beats on the other, or beats on both. Left to right."""
    front = [
        index
        for index, spot in enumerate(spots)
        if not any(other != spot and other[0] >= spot[0] and other[1] >= spot[1] for other in spots)
    ]
    return sorted(front, key=spots.__getitem__)


def _shared_name(runs: Sequence[Run]) -> str:
    """udfa-seed0 and udfa-seed1 are udfa. Names with no words in common give way to the method's."""
    names = [run.label for run in runs]
    equal_columns = takewhile(lambda column: len(set(column)) == 1, zip(*names, strict=False))
    shared = "".join(column[0] for column in equal_columns)
    if shared not in names:
        shared = shared[: max(0, *(shared.rfind(separator) for separator in "-_ ./"))]
    for ending in ("seed", "s"):
        if shared[-len(ending) - 1 :] in [separator + ending for separator in "-_ ./"]:
            shared = shared[: -len(ending) - 1]
    return shared or training(runs[0].result).get("method") or names[0]
