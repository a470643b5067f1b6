"""A track site's folder: its manifest, and the recordings whose crops it lists.

The manifest changes in one move. A note of the files that are about to come and go is written
before it, so whatever a killed import leaves is cleared by the next.
"""

import csv
import io
import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

import filelock

from lreid_plugins._utils import UserError, digest, write_bytes
from lreid_plugins._utils.escaping import slug
from lreid_plugins._utils.files import PARTIAL_SUFFIX, writing
from lreid_plugins.data.readers.labels import squash
from lreid_plugins.data.readers.listing import CONTACT_SHEETS
from lreid_plugins.data.readers.manifest_rows import (
    SITE_MANIFEST,
    clean_label,
    header_cells,
    read_rows,
)
from lreid_plugins.tracks.sheet import contact_sheet

log = logging.getLogger(__name__)

CROPS = "crops"
DIGITS = 6


class Crop(NamedTuple):
    """A row of the manifest."""

    path: str
    camera: str
    recording: str
    tracklet: str
    frame: str
    time: str
    box: str
    """Its left, top, width and height in the frame, with spaces between them."""


class StagedCrop(NamedTuple):
    name: str
    track: int
    frame: int
    time: str
    box: str


@dataclass(frozen=True)
class Recording:
    """One import of one camera."""

    camera: str
    title: str
    footage: str
    """A digest of the frames."""
    content: str
    """A digest of the crops."""
    crops: Sequence[StagedCrop]

    @property
    def name(self) -> str:
        """Labels name it, so they fit no other tracking of the same frames."""
        title = slug(self.title).lstrip("+") or "recording"
        return f"{title}-{self.footage[:DIGITS]}-{self.content[:DIGITS]}"

    @property
    def folder(self) -> str:
        camera = f"{slug(self.camera) or 'camera'}-{digest(self.camera)[:DIGITS]}"
        return f"{camera}-{self.content[:DIGITS]}"

    def overlaps(self, earlier: Sequence[Crop]) -> bool:
        """Whether an earlier recording has crops from the same stretch of the same frames."""
        if earlier[0].recording.split("-")[-2:-1] != [self.footage[:DIGITS]]:
            return False
        own = [crop.frame for crop in self.crops]
        other = [int(crop.frame) for crop in earlier if crop.frame.isdecimal()] or own
        return min(own) <= max(other) and min(other) <= max(own)


def _folder_of(path: str) -> str | None:
    """Of a crop that an import wrote: crops/FOLDER/TRACK/FRAME.jpg."""
    parts = PurePosixPath(path).parts
    return parts[1] if len(parts) == 4 and parts[0] == CROPS and ".." not in parts else None


class Site:
    def __init__(self, path: Path) -> None:
        self.path, self.manifest = path, path / SITE_MANIFEST
        self._in_transit = path / ".in-transit"

    def sheet(self, folder: str) -> Path:
        return self.path / CONTACT_SHEETS / f"{folder}.jpg"

    def crops(self) -> list[Crop]:
        """Refuses a folder whose manifest could not be written again without a loss."""
        if not self.manifest.exists():
            others = {path.name for path in self.path.glob("[!.]*")} - {CROPS, CONTACT_SHEETS}
            if others or self.path.is_file():
                raise UserError(
                    f"{self.path} exists and is no track site. Choose a new or empty folder."
                )
            return []
        columns = {squash(cell) for cell in header_cells(self.manifest) if cell}
        if columns | {"recording", "time", "box"} != set(Crop._fields):
            raise UserError(
                f"{self.manifest} has other columns than {', '.join(Crop._fields)}, so it is left "
                "as it is. Choose another folder."
            )
        return [
            Crop(*(getattr(row, name) for name in Crop._fields))._replace(
                camera=clean_label(row.camera)
            )
            for row in read_rows(self.manifest)
        ]

    @contextmanager
    def changing(self) -> Iterator[Path]:
        """A stage for new crops. Imports take turns, and a first one that fails leaves nothing."""
        is_new = not self.path.exists()
        try:
            with writing(self.manifest), filelock.FileLock(self.path / ".lock"):
                for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                    shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
                self._clear_unlisted()
                with TemporaryDirectory(PARTIAL_SUFFIX, ".", self.path) as stage:
                    yield Path(stage)
        finally:
            if is_new and {path.name for path in self.path.glob("*")} == {".lock"}:
                shutil.rmtree(self.path)

    def add(self, recording: Recording, stage: Path, replace: bool) -> tuple[str, int]:
        """Returns the recording's name, and how many crops it has replaced."""
        listed = self.crops()
        earlier = defaultdict(list)
        for crop in listed:
            if crop.camera == recording.camera:
                earlier[crop.recording].append(crop)
        # The very same crops keep their name, and so their labels.
        same = [n for n, own in earlier.items() if _folder_of(own[0].path) == recording.folder]
        name = same[0] if same else recording.name
        outdated = same or _to_replace(recording, earlier, replace)

        gone = {crop for each in outdated for crop in earlier[each]}
        folder = f"{CROPS}/{recording.folder}"
        known_times = {crop.path: crop.time for crop in gone}
        new = []
        for file, track, frame, time, box in recording.crops:
            path = f"{folder}/{file}"
            time = time or known_times.get(path, "")
            new.append(Crop(path, recording.camera, name, str(track), str(frame), time, box))
        write_bytes(self._in_transit, "\n".join(crop.path for crop in (*gone, *new)).encode())
        self._move_in(recording, stage)
        self._list([*(crop for crop in listed if crop not in gone), *new])
        return name, 0 if same else len(gone)

    def remove(self, paths: Collection[str]) -> None:
        """These crops, their rows, and the contact sheets that may show them."""
        for folder in set(map(_folder_of, paths)):
            self.sheet(str(folder)).unlink(missing_ok=True)
        for path in paths:
            (self.path / path).unlink(missing_ok=True)
        try:
            with self.changing():
                rest = [crop for crop in self.crops() if crop.path not in paths]
                write_bytes(self._in_transit, "\n".join(paths).encode())
                self._list(rest)
        except UserError:
            log.warning("%s was edited, so it keeps the rows of the erased crops.", self.manifest)

    def _list(self, crops: Sequence[Crop]) -> None:
        rows = sorted(crops, key=lambda crop: (crop.camera, crop.recording))
        csv.writer(text := io.StringIO()).writerows([Crop._fields, *rows])
        write_bytes(self.manifest, text.getvalue().encode())
        self._clear_unlisted()

    def _move_in(self, recording: Recording, stage: Path) -> None:
        tracks = defaultdict(list)
        for crop in recording.crops:
            target = self.path / CROPS / recording.folder / crop.name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(stage / crop.name, target)
            tracks[crop.track].append(target)
        write_bytes(self.sheet(recording.folder), contact_sheet(tracks))

    def _clear_unlisted(self) -> None:
        """Of the crops that were in transit, remove those that the manifest does not have."""
        if not self._in_transit.exists():
            return
        listed = {crop.path for crop in self.crops()}
        noted = self._in_transit.read_text("utf-8").splitlines()
        unlisted = [path for path in noted if path not in listed and _folder_of(path)]
        for path in unlisted:
            (self.path / path).unlink(missing_ok=True)
        for folder in set(map(_folder_of, unlisted)) - set(map(_folder_of, listed)):
            self.sheet(str(folder)).unlink(missing_ok=True)
        parents = {self.path / parent for path in unlisted for parent in Path(path).parents[:2]}
        for parent in sorted(parents, reverse=True):
            if parent.is_dir() and not any(parent.iterdir()):
                parent.rmdir()
        self._in_transit.unlink()


def _to_replace(new: Recording, earlier: dict[str, list[Crop]], replace: bool) -> list[str]:
    """The names of the camera's recordings that must go."""
    tracked_before = [name for name, crops in earlier.items() if new.overlaps(crops)]
    if tracked_before and not replace:
        raise UserError(
            f"The site has other tracks of these same frames, as {tracked_before[0]}. To delete "
            "them and their crops, pass --replace. Labels that were made for them then fit nothing."
        )
    if tracked_before or not replace:
        return tracked_before
    if len(earlier) > 1:
        raise UserError(
            f"{new.camera} has {len(earlier)} recordings, and none is of these frames, so it is "
            "unclear which to replace. Leave out --replace to add this one."
        )
    return list(earlier)


def sheets_of(root: Path, paths: Sequence[str]) -> list[Path]:
    """The contact sheets that may show these images, which are named from `root`."""
    folders = {(root / path).parent.parent for path in paths}
    of_sites = (folder for folder in sorted(folders) if folder.parent.name == CROPS)
    return [Site(folder.parent.parent).sheet(folder.name) for folder in of_sites]


def site_of(crop: Path) -> Site | None:
    """The site into which an import has written this crop, if one has."""
    if len(crop.parents) < 4 or crop.parents[2].name != CROPS:
        return None
    is_ours = re.fullmatch(rf".+(-[0-9a-f]{{{DIGITS}}}){{2}}", crop.parents[1].name)
    return Site(crop.parents[3]) if is_ours else None
