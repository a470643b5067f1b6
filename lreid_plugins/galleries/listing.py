"""A manifest's tracks, as a gallery takes them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from lreid_plugins._utils import UserError, absolute, digest
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins.data.readers.labels import PLACEHOLDERS
from lreid_plugins.data.readers.manifest_rows import Row, read_rows
from lreid_plugins.data.readers.times import Moment, read_moment
from lreid_plugins.galleries.storing import NewCrop
from lreid_plugins.tracks.sightings import MOST_AT_ONCE
from lreid_plugins.tracks.site import TrackName, site_of

log = logging.getLogger(__name__)


class ListedTrack:
    """Its rows are parsed, and its files read, only if that is needed."""

    def __init__(self, manifest: Path, name: TrackName, rows: Sequence[Row]) -> None:
        self.manifest, self.name, self.rows = manifest, name, rows
        self.is_imported = site_of(absolute(manifest.parent / rows[0].path)) is not None

    @cached_property
    def listing(self) -> str:
        return digest([(row.path, row.time, row.frame, row.box) for row in self.rows])

    @cached_property
    def unread(self) -> list[NewCrop]:
        """Each crop without its digest, in the order of time."""
        crops = {crop.path: crop for crop in map(self._crop, self.rows)}.values()
        return sorted(
            crops, key=lambda c: (c.moment.seconds if c.moment else 0, c.frame or 0, c.path)
        )

    @cached_property
    def moments(self) -> list[Moment]:
        return [crop.moment for crop in self.unread if crop.moment]

    def read(self, but: Iterable[str] = ()) -> list[NewCrop]:
        """The crops whose files are there, apart from those at the paths in `but`."""
        found = dict[str, NewCrop]()
        skipped = set(but)
        for crop in (crop for crop in self.unread if crop.path not in skipped):
            try:
                content = content_digest((self.manifest.parent / crop.path).read_bytes())
            except OSError as error:
                log.warning("Skipping %s: %s.", self.manifest.parent / crop.path, error.strerror)
                continue
            found.setdefault(content, crop._replace(digest=content))
        return list(found.values())

    def _crop(self, row: Row) -> NewCrop:
        where = f"{self.manifest}, row {row.line}"
        moment = read_moment(row.time, where) if row.time else None
        frame = re.fullmatch(r"(\d{1,18})([.,]0*)?", row.frame)
        if row.frame and not frame:
            raise UserError(f"{where}: the frame {row.frame!r} is no whole number. Mend it.")
        path = row.path.replace("\\", "/")
        return NewCrop(path, "", moment, int(frame[1]) if frame else None, row.box)


def read_tracks(manifest: Path, known_cameras: Iterable[str]) -> list[ListedTrack]:
    """A camera is spelled as the gallery has it, or else as the manifest first has it."""
    spellings: dict[str, str] = {}
    known = set(known_cameras)
    for camera in sorted(known):
        spellings.setdefault(camera.casefold(), camera)
    tracks = defaultdict(list)
    for row in read_rows(manifest):
        has_track = row.tracklet and row.tracklet.lower() not in PLACEHOLDERS
        if row.surplus or not (row.path and row.camera and has_track):
            raise UserError(
                f"{manifest}, row {row.line}: a gallery needs a path, a camera and a tracklet in "
                "each row, and no more cells than the header has. Remove rows that have no track."
            )
        name = TrackName.of(row)
        if name.camera not in known:
            name = name._replace(camera=spellings.setdefault(name.camera.casefold(), name.camera))
        tracks[name].append(row)
    return [ListedTrack(manifest, name, rows) for name, rows in tracks.items()]


def check_clocks(manifest: Path, tracks: Sequence[ListedTrack]) -> None:
    _check_times_are_no_day_numbers(manifest, tracks)
    starts: Mapping[str, Counter[object]] = defaultdict(Counter)
    for track in tracks:
        first, place = track.unread[0], track.name[:2]
        if first.frame is not None:
            starts["frame"][place, first.frame] += 1
        if first.moment:
            starts["time"][place, first.moment] += 1
    for column, counts in starts.items():
        most = max(counts.values())
        if most > MOST_AT_ONCE:
            raise UserError(
                f"In {manifest}, {most:,} tracks of one camera begin at the same {column}, as if "
                "each counted from its own start. Give the recording's own, or remove the column "
                f"{column}."
            )


def _check_times_are_no_day_numbers(manifest: Path, tracks: Sequence[ListedTrack]) -> None:
    """A spreadsheet may save a date as the days since 1900. Then no track lasts a frame."""
    times = [[moment.seconds for moment in track.moments] for track in tracks]
    every = [time for of_track in times for time in of_track]
    is_in_range = bool(every) and min(every) > 36_500 and max(every) < 73_000
    longest = max((of_track[-1] - of_track[0] for of_track in times if of_track), default=0)
    if is_in_range and (0 < longest < 0.02 or 0 < max(every) - min(every) < 1):
        raise UserError(
            f"The times in {manifest}, such as {every[0]}, look like a spreadsheet's day numbers. "
            "Format the column as 2026-05-04 09:00:00."
        )
