"""A track site's folder: its manifest, and the recordings whose crops it lists.

The manifest changes in one move. A note of the files that are about to come and go is written
before it, so whatever a killed import leaves is cleared by the next.
"""

import csv
import io
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote

import filelock

from lreid_plugins._utils import UserError, digest, write_bytes
from lreid_plugins._utils.escaping import slug
from lreid_plugins._utils.files import PARTIAL_SUFFIX, writing
from lreid_plugins.data.readers.labels import squash
from lreid_plugins.data.readers.listing import CONTACT_SHEETS
from lreid_plugins.data.readers.manifest_rows import (
    SITE_MANIFEST,
    Row,
    clean_label,
    header_cells,
    read_rows,
)
from lreid_plugins.data.readers.times import read_moment
from lreid_plugins.store.ledger import LedgerFile
from lreid_plugins.tracks.erased import ErasedFootage, SiteMemory
from lreid_plugins.tracks.sheet import contact_sheet

CROPS = "crops"
DIGITS = 6
SHARED_SECONDS = 5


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


class TrackName(NamedTuple):
    camera: str
    recording: str
    tracklet: str

    @classmethod
    def of(cls, row: Row) -> "TrackName":
        return cls(*map(clean_label, (row.camera, row.recording, row.tracklet)))

    def __str__(self) -> str:
        """As `search` prints it, and `gallery erase --track` takes it."""
        return "/".join(quote(part, safe="+") for part in self)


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
    """Without those of erased people. The digest and `frames` count those too."""
    frames: tuple[int, int]
    """The first and the last."""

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
        if footage_of(earlier[0].recording) != self.footage[:DIGITS]:
            return False
        frames = self.frames
        other = [int(crop.frame) for crop in earlier if crop.frame.isdecimal()] or frames
        return min(frames) <= max(other) and min(other) <= max(frames)


def footage_of(recording: str) -> str:
    """The digest of its frames, from an imported recording's name. Empty for any other name."""
    match = re.fullmatch(rf".+-([0-9a-f]{{{DIGITS}}})-[0-9a-f]{{{DIGITS}}}", recording)
    return match[1] if match else ""


def _is_of_footage(row: Row, camera: str, recording: str) -> bool:
    if clean_label(row.camera) != camera:
        return False
    return footage_of(row.recording) == footage_of(recording)


def _folder_of(path: str) -> str | None:
    """Of a crop that an import wrote: crops/FOLDER/TRACK/FRAME.jpg."""
    parts = PurePosixPath(path).parts
    return parts[1] if len(parts) == 4 and parts[0] == CROPS and ".." not in parts else None


class Site:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / SITE_MANIFEST
        self._in_transit = path / ".in-transit"
        self._memory = path / ".memory.json"
        self.ledger = LedgerFile(path / ".ledger.json")

    def memory(self) -> SiteMemory:
        return SiteMemory.read(self._memory) if self._memory.exists() else SiteMemory()

    def knows(self, camera: str, recording: str) -> bool:
        """Whether this site imported the recording, whatever has become of its crops."""
        if not self.manifest.is_file():
            return False
        memory = self.memory()
        if footage_of(recording) in memory.erased or [camera, recording] in memory.replaced:
            return True
        rows = read_rows(self.manifest)
        return any(_is_of_footage(row, camera, recording) for row in rows)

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
                self._clear_leftovers()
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
        same = [
            n
            for n, its_crops in earlier.items()
            if _folder_of(its_crops[0].path) == recording.folder
        ]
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
        kept = [crop for crop in listed if crop not in gone]
        _check_times_are_free(new, kept)
        write_bytes(self._in_transit, "\n".join(crop.path for crop in (*gone, *new)).encode())
        self._move_in(recording, stage)
        self._list([*kept, *new])
        self._note_replaced(recording.camera, [each for each in outdated if each != name], name)
        return name, 0 if same else len(gone)

    def files_of(self, tracks: Mapping[TrackName, Sequence[Crop]]) -> list[Path]:
        """Their crops, and the contact sheets that may show them."""
        every = (*self._rows_of(tracks).values(), *tracks.values())
        return self._with_sheets({crop.path for crops in every for crop in crops})

    def forget(self, tracks: Mapping[TrackName, Sequence[Crop]], for_age: bool) -> bool:
        """Remove these tracks for good. False if the manifest was edited, and keeps its rows.

        Args:
            tracks: each with the crops that are known of it, which the manifest may lack by now.
            for_age: they go for their age. Of footage that then has none left, no boxes are kept.
        """
        with self.changing():
            listed = self._rows_of(tracks)
            crops = {name: [*listed[name], *known] for name, known in tracks.items()}
            self._remember(crops, for_age)
            paths = {
                crop.path
                for its_crops in crops.values()
                for crop in its_crops
                if _folder_of(crop.path)
            }
            for file in self._with_sheets(paths):
                file.unlink(missing_ok=True)
            try:
                rest = [crop for crop in self.crops() if crop.path not in paths]
            except UserError:
                return False
            write_bytes(self._in_transit, "\n".join(paths).encode())
            self._list(rest)
        return True

    def _rows(self) -> Iterator[Row]:
        return read_rows(self.manifest) if self.manifest.is_file() else iter(())

    def _rows_of(self, tracks: Collection[TrackName]) -> dict[TrackName, list[Crop]]:
        found = defaultdict(list)
        for row in self._rows():
            if TrackName.of(row) in tracks and _folder_of(row.path):
                found[TrackName.of(row)].append(Crop(*(getattr(row, n) for n in Crop._fields)))
        return found

    def _with_sheets(self, crops: Collection[str]) -> list[Path]:
        sheets = (self.sheet(str(folder)) for folder in set(map(_folder_of, crops)))
        return [*(self.path / path for path in sorted(crops)), *sorted(sheets)]

    def _remember(self, tracks: Mapping[TrackName, Sequence[Crop]], for_age: bool) -> None:
        memory = self.memory()
        staying = (row for row in self._rows() if TrackName.of(row) not in tracks)
        still_used = {footage_of(row.recording) for row in staying}
        for name, crops in tracks.items():
            footage = footage_of(name.recording)
            erased = memory.erased.setdefault(footage, ErasedFootage())
            # An import names each crop by its frame.
            boxes = {int(Path(crop.path).stem): crop.box for crop in crops if crop.box}
            path = [[frame, *map(int, box.split())] for frame, box in sorted(boxes.items())]
            if erased.whole or (for_age and footage and footage not in still_used):
                memory.erased[footage] = ErasedFootage(whole=True)
            elif path and path not in erased.paths:
                erased.paths.append(path)
            elif not path and name.tracklet not in erased.tracklets:
                erased.tracklets.append(name.tracklet)
        memory.write(self._memory, indent=None)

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
        if tracks:
            write_bytes(self.sheet(recording.folder), contact_sheet(tracks))

    def _clear_leftovers(self) -> None:
        for folder in (self.path, self.path / CONTACT_SHEETS):
            for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
                if leftover.is_dir():
                    shutil.rmtree(leftover)
                else:
                    leftover.unlink()

    def _note_replaced(self, camera: str, outdated: Sequence[str], current: str) -> None:
        """So that a gallery can tell a replaced recording from one whose crops were deleted."""
        memory = self.memory()
        replaced = [pair for pair in memory.replaced if pair != [camera, current]]
        replaced += [[camera, name] for name in outdated]
        if replaced != memory.replaced:
            memory.model_copy(update={"replaced": replaced}).write(self._memory)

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


def _is_during(crops: Sequence[Crop], times: Sequence[float]) -> bool:
    theirs = [read_moment(crop.time, crop.path).seconds for crop in crops if crop.time]
    if not (theirs and times):
        return False
    return overlap_in_time((min(theirs), max(theirs)), (min(times), max(times)))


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
    times = [read_moment(crop.time, "--start").seconds for crop in new.crops if crop.time]
    at_that_time = [name for name, crops in earlier.items() if _is_during(crops, times)]
    if at_that_time:
        return at_that_time
    if len(earlier) > 1:
        raise UserError(
            f"{new.camera} has {len(earlier)} recordings, and none is of these frames, so it is "
            "unclear which to replace. Leave out --replace to add this one."
        )
    return list(earlier)


def _check_times_are_free(new: Sequence[Crop], others: Sequence[Crop]) -> None:
    """Two recordings of one camera at one time would count each person twice."""
    times = [read_moment(crop.time, crop.path).seconds for crop in new if crop.time]
    recordings = defaultdict(list)
    for crop in others:
        if times and crop.camera == new[0].camera:
            recordings[crop.recording].append(crop)
    for name, crops in recordings.items():
        if _is_during(crops, times):
            raise UserError(
                f"At these times, {new[0].camera} also has the recording {name}. Check --start and "
                "--camera. If this is the same footage in another file, pass --replace."
            )


def overlap_in_time(one: tuple[float, float], other: tuple[float, float]) -> bool:
    """A recorder's consecutive files often share a moment, which is at most a tenth of one."""
    shared = min(one[1], other[1]) - max(one[0], other[0])
    shorter = min(one[1] - one[0], other[1] - other[0])
    return shared > min(SHARED_SECONDS, shorter / 10)


def sites_of(crops: Iterable[Path]) -> list["Site"]:
    """Those that exist, of the sites into which imports have written any of these crops."""
    one_of_each = {crop.parent.parent: crop for crop in crops}.values()
    found = {site.path: site for site in map(site_of, one_of_each) if site}
    return [site for site in found.values() if site.manifest.is_file()]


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
