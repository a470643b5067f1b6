"""What a reader must be told beside a number."""

from collections.abc import Sequence

from lreid_plugins.reporting.study import Group
from lreid_plugins.store.records import Trial
from lreid_plugins.store.result import Result

CORRECTED = {"patchkd": 2, "krkc": 2, "lstkc-plus": 2, "dkp-plus": 2, "bi-c2r": 2}
"""The built-in methods' revisions above 1. Asking the methods would import Avalanche."""
LEGEND = "s̄, ū: mean over the seen, the unseen domains. δ: range of the first domain's score."
CAMERA_MEANS = "The mean of each camera's test features was subtracted"
MARKS = {
    "†": "keeps training images.",
    "‡": "was trained before a correction of the method.",
    "§": f"{CAMERA_MEANS}, which uses the test images without their labels.",
}


def imperfections(result: Result) -> list[str]:
    """Of its training labels, in few enough words for a figure."""
    data = result.setup_record.parsed_settings().data
    found = []
    if data.label_rate < 1:
        found.append(f"label rate {data.label_rate:g}")
    if data.label_noise:
        found.append(f"label noise {data.label_noise:g}")
    return found


def data_notes(result: Result) -> list[str]:
    """What a reader must know of the data before trusting a number."""
    facts, data = result.setup_record.domains, result.setup_record.parsed_settings().data
    notes = []
    if result.generated:
        notes.append("Generated data: no real people, and no guide to real scores.")
    if result.partial:
        notes.append(f"Partial: every average lacks {', '.join(result.setup_record.missing)}.")
    if data.label_rate < 1:
        notes.append(
            f"Label rate {data.label_rate:g}: that share of each person's training images has a "
            "label, and at least two."
        )
    if data.label_noise:
        notes.append(f"Label noise {data.label_noise:g}: that share of the labels is wrong.")
    if data.validation_identities:
        notes.append(
            f"{data.validation_identities} training people of each domain were held out, and not "
            "trained on."
        )
    if variants := [f"{name} ({f.variant})" for name, f in facts.items() if f.variant]:
        notes.append(f"Variants: {', '.join(variants)}.")
    if any(f.variant == "cut" for f in facts.values()):
        notes.append("Scores on cut sets cannot be compared with published ones.")
    if unlike := [name for name, f in facts.items() if f.unlike_published]:
        notes.append(f"Counts differ from the published ones: {', '.join(unlike)}.")
    if pooled := [name for name, f in facts.items() if f.protocol == "tracklet"]:
        notes.append(f"Scored by tracklet, on the mean of its frames: {', '.join(pooled)}.")
    if changing := [name for name, f in facts.items() if f.clothes_rule]:
        notes.append(f"Matches in the same clothes are dropped: {', '.join(changing)}.")
    if no_rule := [name for name, f in facts.items() if not f.camera_rule]:
        notes.append(f"No cameras, so the same-camera rule is off: {', '.join(no_rule)}.")
    return notes


def uses_camera_means(result: Result) -> bool:
    return result.setup_record.parsed_settings().eval.camera_means


def _marks(group: Group) -> list[str]:
    applies = {
        "†": group.first.cost["stores_images"],
        "‡": is_outdated(group),
        "§": uses_camera_means(group.first),
    }
    return [mark for mark in MARKS if applies[mark]]


def row_label(group: Group) -> str:
    return " ".join([group.label, *_marks(group)])


def is_outdated(group: Group) -> bool:
    """Whether it was trained, wholly or in part, before a correction of a built-in method."""
    setup = group.first.setup_record
    corrected = (name for name in setup.options if name in CORRECTED and name not in setup.sources)
    return any(setup.revisions.get(name, 1) != CORRECTED[name] for name in corrected)


def mark_notes(groups: Sequence[Group]) -> list[str]:
    """The meaning of each mark that `row_label` gives one of these."""
    used = {mark for group in groups for mark in _marks(group)}
    return [f"{mark} {meaning}" for mark, meaning in MARKS.items() if mark in used]


def trials_of(group: Group, trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial["label"] == group.first.label]


def tuning_notes(groups: Sequence[Group], trials: Sequence[Trial]) -> list[str]:
    counts = {group.label: len(trials_of(group, trials)) for group in groups}
    if not any(counts.values()):
        return []
    if len(set(counts.values())) == 1:
        return [f"Each row has the best of {counts[groups[0].label]} trials on held-out people."]
    each = ", ".join(f"{label} {count}" for label, count in counts.items())
    return [f"The rows were tuned unevenly. Trials on held-out people: {each}."]


def section_name(result: Result) -> str:
    """Of the data that it was run on."""
    name = result.setup_record.benchmark or " → ".join(result.seen)
    return ", ".join([name, *imperfections(result)])


def section_notes(groups: Sequence[Group], trials: Sequence[Trial], incomplete: bool) -> list[str]:
    first = groups[0].first
    # With its domains, since a run may have been extended.
    order = ", ".join(first.seen)
    name = first.setup_record.benchmark
    recipes = ", ".join(dict.fromkeys(group.first.setup_record.recipe for group in groups))
    notes = [
        f"Benchmark: {name} ({order})." if name else f"Benchmark: {order}.",
        f"Recipe: {recipes}.",
        *data_notes(first),
        *tuning_notes(groups, trials),
        *mark_notes(groups),
    ]
    if incomplete:
        notes.append("Partial: some runs are missing, unfinished or damaged.")
    return notes
