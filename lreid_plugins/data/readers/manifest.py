"""A user's CSV manifest as a domain: of people, of tracks, or of a site's tracks with people."""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lreid_plugins._utils import UserError, absolute, refuse
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.readers.boxes import ROWS_LOOKED_AT, check_are_crops
from lreid_plugins.data.readers.labels import (
    PLACEHOLDERS,
    SPLIT_NAMES,
    UNSPLIT,
    Reading,
    assemble,
    squash,
)
from lreid_plugins.data.readers.layout import read_name
from lreid_plugins.data.readers.links import MODEL_LABELLED, labelled_crops, names_by_a_model
from lreid_plugins.data.readers.listing import HIDDEN, LeftOut
from lreid_plugins.data.readers.manifest_rows import (
    MANIFEST,
    SITE_MANIFEST,
    Row,
    clean_label,
    header_cells,
    read_rows,
)
from lreid_plugins.data.record import CLOTHES, Record, in_recording
from lreid_plugins.data.splitting import thin_tracklets

log = logging.getLogger(__name__)

LITTER = re.compile(r"(^|/)(thumbs\.db|desktop\.ini|\.ds_store|\._[^/]*)$", re.IGNORECASE)
ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


def site_manifest(folder: Path) -> Path | None:
    """A track site's manifest. Any other that lies in a folder does not say how it is read."""
    try:
        roles = MANIFEST.roles(header_cells(folder / SITE_MANIFEST))
    except UserError:
        return None
    is_site = {"camera", "tracklet"} <= roles and ("person" not in roles or "frame" in roles)
    return folder / SITE_MANIFEST if is_site and "path" in roles else None


def manifest_name(path: Path) -> str:
    is_site = path.name == SITE_MANIFEST and site_manifest(path.parent)
    if is_site and "person" not in MANIFEST.roles(header_cells(path)):
        return path.parent.name
    return path.stem


def track_name(row: Row) -> str:
    tracklet = in_recording(clean_label(row.recording), clean_label(row.tracklet))
    return f"{quote(clean_label(row.camera), safe=' ')}/{tracklet}"


def read_manifest(path: Path, name: str | None, settings: DataSettings) -> dict[str, Any]:
    path = absolute(path)
    name = manifest_name(path) if name is None else name
    rest = read_rows(path)
    sample = list(islice(rest, ROWS_LOOKED_AT))
    check_are_crops(path, sample)
    top = sample[:1]
    rows: Iterable[Row] = chain(sample, rest)
    of_tracks = any(row.path and row.tracklet and not row.person for row in top)
    listing, variant, made_names = _Listing(path, of_tracks), "", frozenset[str]()
    if any(row.site or row.labelled_by for row in top):
        rows = list(rows)
        if proposed := sum(row.labelled_by.lower() == MODEL_LABELLED for row in rows):
            variant = MODEL_LABELLED
            log.warning(
                "%s: %d of %d tracks are still model-labelled, so its scores show only how far "
                "two models agree.",
                *(path.name, proposed, len(rows)),
            )
        made_names = names_by_a_model(rows)
        rows = labelled_crops(path, rows, listing.left_out)
    spans: dict[str, tuple[int, int]] = {}
    if of_tracks:
        rows = _as_tracks(path, rows, spans)
    for row in rows:
        listing.add(row)
    parts, reading = listing.finish(), Reading(listing.layout(), listing.left_out)
    if of_tracks:
        train = sorted(chain.from_iterable(parts.values()), key=lambda record: record.path)
        domain = {"name": name, "root": path.parent, "reading": reading, "validation": None}
        domain |= {"train": thin_tracklets(train, settings.frames_per_tracklet), "tracks": spans}
    else:
        domain = assemble(name, path.parent, parts, settings, reading)
    clothes_rule = settings.clothes_rule and not of_tracks and listing.has_clothes()
    return domain | {
        "attributes": dict(listing.attributes),
        "clothes_rule": clothes_rule,
        "listed_in": (path, listing.lines),
        "variant": variant,
        "made_names": made_names,
    }


def _as_tracks(path: Path, rows: Iterable[Row], spans: dict[str, tuple[int, int]]) -> Iterator[Row]:
    """Each track as a person of its own. Its first and last frame go into `spans`."""
    for row in rows:
        name = track_name(row)
        if row.frame:
            if not (whole := re.fullmatch(r"([0-9]{1,18})([.,]0*)?", row.frame)):
                raise UserError(
                    f"{path}, row {row.line}: the frame {row.frame!r} is no whole number. Mend it."
                )
            known = (int(whole[1]), *spans.get(name, ()))
            spans[name] = min(known), max(known)
        yield row._replace(person=row.person or name)


def _with_cameras_of_names(parts: dict[str, list[Record]]) -> dict[str, list[Record]]:
    """Names in Market's style hold the cameras. Without those, scores would be too high."""
    cameras = {}
    for record in chain.from_iterable(parts.values()):
        if not (named := read_name(record.path.rpartition("/")[2])):
            return parts
        cameras[record.path] = named.camera
    if len(set(cameras.values())) < 2:
        return parts
    return {
        split: [record._replace(camera=cameras[record.path]) for record in records]
        for split, records in parts.items()
    }


class _Listing:
    """Collects the rows, and everything that is wrong with them."""

    def __init__(self, path: Path, of_tracks: bool) -> None:
        self.of_tracks = of_tracks
        self.path, self._prefix = path, path.parent.as_posix() + "/"
        self.lines: dict[str, int] = {}
        self._parts: dict[str, dict[str, Record]] = defaultdict(dict)
        self._problems: list[tuple[int, str]] = []
        self.left_out: LeftOut = defaultdict(list)
        self._splits = {"": UNSPLIT}
        self.attributes: dict[str, dict[str, str]] = defaultdict(dict)

    def add(self, row: Row) -> None:
        line, surplus, file, person, camera, split, tracklet = row[:7]
        if LITTER.search(file := file.replace("\\", "/")):
            self.left_out[HIDDEN].append(file)
            return
        if tracklet.lower() in PLACEHOLDERS:
            tracklet = ""
        if split not in self._splits and squash(split) in SPLIT_NAMES:
            self._splits[split] = SPLIT_NAMES[squash(split)]
        if surplus:
            problem = "more cells than the header has; put quotes around a cell with a separator"
        elif self.of_tracks and row.person != track_name(row):
            problem = "a person, though the first row has none; label all rows or none"
        elif self.of_tracks and not (camera and tracklet):
            problem = "no person, and no camera and tracklet either; fill them in"
        elif not file or not person:
            problem = f"no {'person' if file else 'path'}; fill it in or remove the row"
        elif split not in self._splits:
            problem = f"the split {split!r} is not train, val, query, gallery or test"
        elif ROUNDED_NUMBER.fullmatch(person):
            problem = f"a spreadsheet has rounded the person to {person}; format the column as text"
        else:
            file = posixpath.normpath(file).removeprefix(self._prefix)
            person, camera, tracklet = map(clean_label, (person, camera, tracklet))
            tracklet = tracklet and in_recording(clean_label(row.recording), tracklet)
            record = Record(file, person, camera or None, tracklet or None)
            problem = self._place(line, record, self._splits[split])
            if row.clothes and row.clothes.lower() not in PLACEHOLDERS:
                self.attributes[CLOTHES][file] = clean_label(row.clothes.casefold())
            for name in filter(row.others.get, row.others):
                self.attributes[name][file] = clean_label(row.others[name])
        if problem:
            self._problems.append((line, problem))

    def _place(self, line: int, record: Record, split: str) -> str:
        first = self.lines.setdefault(record.path, line)
        may_hold_it = self._parts if first != line else {}
        for other, records in may_hold_it.items():
            earlier = records.get(record.path)
            # A query may be in the gallery as well: it never counts as its own match.
            both_test = {split, other} == {"query", "gallery"}
            if earlier and (earlier != record or not (split == other or both_test)):
                return f"{record.path} is also in row {first}, with other values; keep one"
        self._parts[split][record.path] = record
        return ""

    def finish(self) -> dict[str, list[Record]]:
        parts = {split: list(records.values()) for split, records in self._parts.items()}
        everything = [record for records in parts.values() for record in records]
        if len(parts) > 1:
            self._note(parts.get(UNSPLIT, ()), "no split, though other rows have one")
        if any(record.camera is not None for record in everything):
            lacking = [record for record in everything if record.camera is None]
            self._note(lacking, "no camera, though other rows have one")
        trained = {record.labels for record in parts.get("train", ()) if record.tracklet}
        tested = (r for split, records in parts.items() if split != "train" for r in records)
        divided = [record for record in tested if trained and record.labels in trained]
        fix = "fill in the persons" if self.of_tracks else "keep it in one split"
        self._note(divided, f"its tracklet is in the training split too; {fix}")
        if self._problems:  # Images are otherwise looked at later; tell everything in one go.
            absent = [r for r in everything if not (self.path.parent / r.path).is_file()]
            self._note(absent, "no such image file")
        refuse(
            f"{self.path} cannot be used:",
            [
                f"{self.path.name}, row {line}: {problem}"
                for line, problem in sorted(self._problems)
            ],
        )
        if not everything:
            raise UserError(f"{self.path} lists no images. Add a row for each.")
        return parts if everything[0].camera is not None else _with_cameras_of_names(parts)

    def has_clothes(self) -> bool:
        """For the clothes rule, which needs them of every image that may be tested."""
        if CLOTHES not in self.attributes:
            log.warning("%s has no clothes, so data.clothes_rule leaves it alone.", self.path.name)
            return False
        tested = (
            path
            for split, split_paths in self._parts.items()
            if split != "train"
            for path in split_paths
        )
        refuse(
            f"data.clothes_rule needs the clothes of each test image in {self.path}:",
            [
                f"row {self.lines[p]}: fill them in"
                for p in tested
                if p not in self.attributes[CLOTHES]
            ],
        )
        return True

    def layout(self) -> str:
        records = [record for part in self._parts.values() for record in part.values()]
        more = [role for role in ("camera", "tracklet") if any(getattr(r, role) for r in records)]
        more += ["split"] if UNSPLIT not in self._parts else []
        if self.of_tracks:
            return "a track site: a manifest of path, camera, tracklet"
        return f"a manifest of {', '.join(['path', 'person', *more])}"

    def _note(self, records: Sequence[Record], problem: str) -> None:
        self._problems += [(self.lines[r.path], f"{r.path}: {problem}") for r in records]
