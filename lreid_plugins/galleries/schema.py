"""A gallery's tables, and the records of their rows."""

from typing import NamedTuple

from lreid_plugins.data.readers.links import MODEL_LABELLED
from lreid_plugins.data.readers.times import Moment
from lreid_plugins.tracks.site import TrackName

FORMAT = 2
APPLICATION_ID = 0x4C526549
STAFF = "staff"
"""A track's role is this, `NO_PERSON`, or empty for a visitor's."""

# A track's vectors are one value, since reading a million rows would take seconds. SQLite keeps the
# start of a row in a page that it may rearrange, which leaves copies. A page of padding pushes the
# vectors into pages of their own, which never move, and which `secure_delete` overwrites.
VECTORS = "track INTEGER PRIMARY KEY, fingerprint TEXT, padding BLOB, vectors BLOB"
PADDING = "zeroblob((SELECT page_size FROM pragma_page_size))"
TABLES = {
    "facts": "(name TEXT PRIMARY KEY, value)",
    "models": "(source TEXT PRIMARY KEY)",
    "manifests": "(id INTEGER PRIMARY KEY, path TEXT UNIQUE)",
    "tracks": """(id INTEGER PRIMARY KEY AUTOINCREMENT, camera TEXT, recording TEXT, tracklet TEXT,
        crops INTEGER, start REAL, end REAL, utc_offset INTEGER, first_frame INTEGER,
        last_frame INTEGER, person TEXT, confidence REAL, labelled_by TEXT, role TEXT DEFAULT '',
        site TEXT DEFAULT '', day TEXT DEFAULT '', manifest INTEGER, listing TEXT,
        settled INTEGER DEFAULT 0, checked_at INTEGER DEFAULT 0,
        UNIQUE (camera, recording, tracklet))""",
    "crops": """(track INTEGER, place INTEGER, path TEXT, digest TEXT, time REAL, box TEXT,
        PRIMARY KEY (track, place)) WITHOUT ROWID""",
    # Apart from `crops`, which an erasure writes anew. An erased crop's stays, with no track.
    "digests": "(digest TEXT PRIMARY KEY, track INTEGER) WITHOUT ROWID",
    "features": f"({VECTORS})",
    "originals": f"({VECTORS})",
    "erased_tracks": "(digest TEXT PRIMARY KEY) WITHOUT ROWID",
    "merged": "(person TEXT PRIMARY KEY, successor TEXT) WITHOUT ROWID",
    "days_to_group": "(site TEXT, day TEXT, PRIMARY KEY (site, day)) WITHOUT ROWID",
}
SCHEMA = (
    *(f"CREATE TABLE {name} {columns}" for name, columns in TABLES.items()),
    "CREATE INDEX tracks_by_day ON tracks (site, day)",
    "CREATE INDEX tracks_by_person ON tracks (person)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


class Track(NamedTuple):
    id: int
    camera: str
    recording: str
    tracklet: str
    crops: int
    start: float | None
    end: float | None
    utc_offset: int | None
    first_frame: int | None
    last_frame: int | None
    person: str | None
    confidence: float | None
    labelled_by: str | None
    role: str
    site: str
    """The place whose cameras share people."""
    day: str
    """The date of its start, in its own zone. Empty without one."""
    manifest: int | None
    """The one that listed its crops. None for a live track, whose crops are no files."""
    listing: str | None
    """A digest of its rows there, once all their crops are stored."""
    settled: int
    """1 if its model-labelled person is never guessed again."""
    checked_at: int
    """The gallery's revision when someone last checked it."""

    @property
    def name(self) -> TrackName:
        return TrackName(self.camera, self.recording, self.tracklet)

    @property
    def is_checked(self) -> bool:
        return self.labelled_by not in (None, MODEL_LABELLED)

    def time_text(self, seconds: float | None) -> str:
        return "" if seconds is None else str(Moment(seconds, self.utc_offset))


class Crop(NamedTuple):
    path: str
    """From the folder of its track's manifest."""
    digest: str
    time: float | None
    box: str
