"""What folders and manifests share: labels as people write them, and the seeded split."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lreid_plugins._utils import UserError
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.readers.listing import LeftOut
from lreid_plugins.data.record import SPLITS, Record
from lreid_plugins.data.splitting import (
    split_held_out,
    split_identities,
    split_queries,
    thin_tracklets,
)

log = logging.getLogger(__name__)

UNSPLIT, VALIDATION, DISTRACTORS = "", "validation", "distractors"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "boundingboxtrain", "bboxtrain", "imagetrain"), "train"),
    **dict.fromkeys(("query", "queries", "probe", "imagequery"), "query"),
    **dict.fromkeys(("gallery", "boundingboxtest"), "gallery"),
    **dict.fromkeys(("test", "testing", "bboxtest", "imagetest"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
}
PLACEHOLDERS = {"-1", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-"}
PLACEHOLDERS |= {"unlabeled", "unlabelled", "unidentified"}
CROWDED_SHARE, CROWDED_TIMES, CROWDED_AMONG = 0.2, 10, 10
ALSO_NAMES = ("NA", "Na", "Nan")
"""These may be somebody's name or initials."""
SEPARATOR = re.compile(r"(?<=\D)[ _.,;:-]|[ _.,;:-](?!\d)")
"""All but those between two digits, and a number's own sign."""


def squash(text: str) -> str:
    """A header or folder name without its letter case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", text).lower())


class Reading(NamedTuple):
    """How a folder or a manifest was understood."""

    layout: str
    left_out: LeftOut


def assemble(
    name: str,
    root: Path,
    parts: Mapping[str, Sequence[Record]],
    settings: DataSettings,
    reading: Reading,
) -> dict[str, Any]:
    """A Domain's fields. `parts` has UNSPLIT or some named splits, and any DISTRACTORS."""
    split: dict[str, Sequence[Record]] = defaultdict(list)
    labelled = {
        part: _labelled(records, settings.nobody or (), reading) for part, records in parts.items()
    }
    if settings.nobody is None:
        _check_no_name_is_a_crowd(name, labelled)
    for part, records in _relabelled(name, labelled, settings.camera_rule).items():
        split[part] = thin_tracklets(
            sorted(records, key=lambda r: r.path), settings.frames_per_tracklet
        )
        _note_dropped(reading, "thinned by data.frames_per_tracklet", records, split[part])
    if split[UNSPLIT]:
        split["train"], split["test"] = split_identities(split[UNSPLIT], settings)
    if not (split["query"] or split["gallery"] or split["test"]):
        split["test"] = split.pop(VALIDATION, [])
    if split["query"]:  # Beside queries, `test` is the usual name of the gallery.
        split["gallery"] = [*split["gallery"], *split["test"]]
    elif split["test"]:
        split["query"], rest = split_queries(split["test"], settings.split_seed)
        split["gallery"] = [*split["gallery"], *rest]
    elif split["gallery"]:
        raise UserError(
            f"{name} has a gallery but no query rows or folder. Mark some images as query, or "
            "call the gallery test, so that queries are chosen from it."
        )
    split["gallery"] = [*split["gallery"], *split[DISTRACTORS]]
    fields = {"name": name, "root": root, "reading": reading, **{p: split[p] for p in SPLITS}}
    return fields | {
        "validation": _validation(split[VALIDATION], split["train"], settings, reading)
    }


def _labelled(
    records: Sequence[Record], nobody: Collection[str], reading: Reading
) -> Sequence[Record]:
    """Images whose person is given as unknown show many people, not one."""
    names = {record.identity for record in records}
    blank = {name for name in names if name.lower() in PLACEHOLDERS and name not in ALSO_NAMES}
    stated = {name.strip().casefold() for name in nobody}
    blank |= {name for name in names if name.casefold() in stated}
    kept = [record for record in records if record.identity not in blank] if blank else records
    _note_dropped(reading, "their person is marked as unknown", records, kept)
    return kept


def _check_no_name_is_a_crowd(domain: str, parts: Mapping[str, Sequence[Record]]) -> None:
    """A gallery is left out, since its distractors rightly share one name."""
    counted = (r for part in parts.keys() - {"gallery", DISTRACTORS} for r in parts[part])
    sightings = {record.labels if record.tracklet else record: record for record in counted}
    sizes = Counter(record.identity for record in sightings.values()).most_common(CROWDED_AMONG)
    if len(sizes) < CROWDED_AMONG:
        return
    (name, largest), (_, second) = sizes[:2]
    if largest >= CROWDED_SHARE * len(sightings) and largest >= CROWDED_TIMES * second:
        raise UserError(
            f"In {domain}, {largest / len(sightings):.0%} of the images have the name {name!r}, "
            f"which is {largest // second} times as many as any other. If it marks unlabelled "
            f"images, pass --set data.nobody={name}. If it is one person, pass --set "
            "data.nobody=[]."
        )


def _validation(
    records: Sequence[Record], train: Sequence[Record], settings: DataSettings, reading: Reading
) -> tuple[list[Record], list[Record]] | None:
    """Its queries and gallery."""
    trained = {record.identity for record in train}
    query, gallery = split_held_out([r for r in records if r.identity not in trained], settings)
    reason = "validation images of people who are trained on, or cannot be matched"
    _note_dropped(reading, reason, records, [*query, *gallery] if query else [])
    return (query, gallery) if query else None


def _note_dropped(
    reading: Reading, reason: str, records: Sequence[Record], kept: Sequence[Record]
) -> None:
    if len(kept) < len(records):
        reading.left_out[reason] += sorted(record.path for record in set(records) - set(kept))


def _relabelled(
    name: str, parts: Mapping[str, Sequence[Record]], camera_rule: bool
) -> Mapping[str, Sequence[Record]]:
    everything = [record for records in parts.values() for record in records]
    people = _lookalikes(name, "identities", {record.identity for record in everything})
    cameras = _lookalikes(name, "cameras", {r.camera for r in everything if r.camera is not None})
    if camera_rule and not people and not cameras:
        return parts

    def relabelled(record: Record) -> Record:
        camera, tracklet = (
            record.camera and cameras.get(record.camera, record.camera),
            record.tracklet,
        )
        if not camera_rule:  # Tracklets are counted within a camera.
            camera, tracklet = None, tracklet and f"{camera}/{tracklet}"
        return Record(record.path, people.get(record.identity, record.identity), camera, tracklet)

    return {part: list(map(relabelled, records)) for part, records in parts.items()}


def _lookalikes(domain: str, kind: str, labels: Collection[str]) -> dict[str, str]:
    """Labels that differ only in what nobody can see, each with the spelling that they share."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[label if label.isascii() else _visible(label)].append(label)
    merged = {
        label: plain
        for plain, spelled in spellings.items()
        if len(spelled) > 1
        for label in spelled
    }
    _warn_about_labels(domain, kind, {merged.get(label, label) for label in labels})
    return merged


def _visible(label: str) -> str:
    shown = "".join(sign for sign in label if unicodedata.category(sign) != "Cf")
    return " ".join(unicodedata.normalize("NFC", shown).split())


def _skeleton(label: str) -> str:
    """Without letter case, padding zeros and separators. 1-12, 11-2, -1 and 1 still differ."""
    plain = unicodedata.normalize("NFKC", label).casefold()
    plain = re.sub(r"(?<!\d)0+(?=\d)|(?<=\d)[.,]0+$", "", plain)
    return SEPARATOR.sub("", plain) or plain


def _warn_about_labels(domain: str, kind: str, labels: Iterable[str]) -> None:
    alike = defaultdict(list)
    for label in sorted(labels):
        alike[_skeleton(label)].append(label)
    if clashes := [labels for labels in alike.values() if len(labels) > 1]:
        log.warning(
            "%s: the %s %s are kept apart (%d such cases). If they are one, spell them alike.",
            domain,
            kind,
            " and ".join(map(repr, clashes[0])),
            len(clashes),
        )
    for label in sorted(PLACEHOLDERS & alike.keys()):
        log.warning(
            "%s: %r counts as one of the %s. If it means unlabelled, remove those images.",
            domain,
            alike[label][0],
            kind,
        )
