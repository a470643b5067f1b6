"""What folders and manifests share: labels as people write them, and the seeded split."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.record import SPLITS, Record
from lreid_plugins.data.splitting import split_identities, split_queries, thin_tracklets

log = logging.getLogger(__name__)

UNSPLIT = ""
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "boundingboxtrain"), "train"),
    **dict.fromkeys(("query", "queries", "probe"), "query"),
    **dict.fromkeys(("gallery", "boundingboxtest"), "gallery"),
    **dict.fromkeys(("test", "testing"), "test"),
}
PLACEHOLDERS = {"-1", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "?", "-"}


def squash(text: str) -> str:
    """A header or folder name without its letter case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", text).lower())


def assemble(
    name: str, root: Path, parts: Mapping[str, Sequence[Record]], settings: DataSettings
) -> dict[str, Any]:
    """A Domain's fields. `parts` has UNSPLIT alone, or any of train, query, gallery and test."""
    everything = [record for records in parts.values() for record in records]
    _warn_about_labels(name, "identities", {record.identity for record in everything})
    _warn_about_labels(name, "cameras", {r.camera for r in everything if r.camera is not None})
    split: dict[str, Sequence[Record]] = defaultdict(list)
    for part, records in parts.items():
        in_order = sorted(records, key=lambda record: record.path)
        split[part] = thin_tracklets(in_order, settings.frames_per_tracklet)
    if split[UNSPLIT]:
        split["train"], split["test"] = split_identities(split[UNSPLIT], settings)
    if split["query"]:  # Beside queries, `test` is the usual name of the gallery.
        split["gallery"] = [*split["gallery"], *split["test"]]
    elif split["test"]:
        split["query"], rest = split_queries(split["test"], settings.split_seed)
        split["gallery"] = [*split["gallery"], *rest]
    return {"name": name, "root": root, **{part: split[part] for part in SPLITS}}


def _warn_about_labels(domain: str, kind: str, labels: Iterable[str]) -> None:
    alike = defaultdict(list)
    for label in sorted(labels):
        plain = unicodedata.normalize("NFKC", label).casefold()
        alike[re.sub(r"(?<!\d)0+(?=\d)|(?<=\d)[.,]0+$", "", plain)].append(label)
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
