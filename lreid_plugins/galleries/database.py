"""A gallery's SQLite file. Every change to it is one transaction."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import PathLike, TrainingError, UserError, absolute, expanded
from lreid_plugins._utils.files import check_version, writing
from lreid_plugins.data.readers.times import Moment

if TYPE_CHECKING:  # Erasing and checking need no torch.
    from lreid_plugins.inference.embedder import Embedder

FORMAT = 1
APPLICATION_ID = 0x4C526549
PATIENCE = 30
"""Seconds that a command waits for another's transaction."""
OF_TRACK = "track INTEGER PRIMARY KEY REFERENCES tracks ON DELETE CASCADE"
SCHEMA = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value)",
    "CREATE TABLE models (source TEXT PRIMARY KEY)",
    """CREATE TABLE tracks (id INTEGER PRIMARY KEY AUTOINCREMENT, camera TEXT, recording TEXT,
        tracklet TEXT, crops INTEGER, start REAL, end REAL, utc_offset INTEGER, first_frame INTEGER,
        last_frame INTEGER, person TEXT, confidence REAL, labelled_by TEXT,
        UNIQUE (camera, recording, tracklet))""",
    """CREATE TABLE crops (track INTEGER REFERENCES tracks ON DELETE CASCADE, place INTEGER,
        path TEXT, digest TEXT, time REAL, box TEXT, PRIMARY KEY (track, place)) WITHOUT ROWID""",
    "CREATE INDEX crops_by_digest ON crops (digest)",
    # A track's vectors are one value, since reading a million rows would take seconds.
    f"CREATE TABLE features ({OF_TRACK}, vectors BLOB)",
    f"CREATE TABLE originals ({OF_TRACK}, fingerprint TEXT, vectors BLOB)",
    "CREATE TABLE erased (digest TEXT PRIMARY KEY) WITHOUT ROWID",
    "CREATE TABLE pages (path TEXT PRIMARY KEY, digest TEXT)",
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

    def time_text(self, seconds: float | None) -> str:
        return "" if seconds is None else str(Moment(seconds, self.utc_offset))


class Crop(NamedTuple):
    path: str
    digest: str
    time: float | None
    box: str


def is_gallery(path: Path) -> bool:
    """By the mark in SQLite's header."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(72)[68:] == APPLICATION_ID.to_bytes(4)


class Gallery:
    """An open gallery, inside a transaction."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self.execute, self.execute_many = connection.execute, connection.executemany

    def fact(self, name: str, default: Any = None) -> Any:
        row = self.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row else default

    def note(self, **facts: Any) -> None:
        self.execute_many("REPLACE INTO facts VALUES (?, ?)", facts.items())

    def check_model(self, embedder: "Embedder") -> None:
        if self.fact("fingerprint") not in (None, embedder.fingerprint):
            raise UserError(
                f"{self.path} holds another model's features: those of {self.fact('source')}, at "
                f"step {self.fact('step')}. Use that model or, for a later step of its run, first: "
                f"lreid-bench upgrade RUN {self.path}"
            )

    def note_model(self, embedder: "Embedder") -> None:
        place = absolute(embedder.source)
        source = str(place if place.exists() else embedder.source)
        self.note(fingerprint=embedder.fingerprint, distance=embedder.distance)
        self.note(source=source, step=embedder.step)
        self.execute("REPLACE INTO models VALUES (?)", (source,))

    def tracks(self, where: str = "1", values: Sequence[Any] = ()) -> list[Track]:
        rows = self.execute(f"SELECT * FROM tracks WHERE {where} ORDER BY id", values)
        return list(map(Track._make, rows))

    def crops(self, track: int) -> list[Crop]:
        query = "SELECT path, digest, time, box FROM crops WHERE track = ? ORDER BY place"
        return list(map(Crop._make, self.execute(query, (track,))))

    def features(self, blob: bytes | bytearray) -> NDArray[np.float32]:
        return np.frombuffer(blob, np.float32).reshape(-1, self.fact("width"))

    def track_means(self) -> NDArray[np.float32]:
        """In the order of `tracks`: the mean of each one's features, taken at unit length."""
        width, means = self.fact("width", 1), []
        for (blob,) in self.execute("SELECT vectors FROM features ORDER BY track"):
            rows = np.frombuffer(blob, np.float32).reshape(-1, width)
            means.append((rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)).mean(0))
        return np.array(means, np.float32).reshape(-1, width)

    def check_comparable(self, moment: Moment, flag: str) -> None:
        """A date says nothing about a camera's own seconds, and the other way round."""
        kind = "IS NULL" if moment.utc_offset is not None else "IS NOT NULL"
        if others := self.tracks(f"start IS NOT NULL AND utc_offset {kind}"):
            example = others[0].time_text(others[0].start)
            raise UserError(f"{self.path} has times like {example}. Write {flag} in that way.")


@contextmanager
def opened(path: PathLike, *, writes: bool = False, creates: bool = False) -> Iterator[Gallery]:
    """What is changed inside holds only if the block ends without an error."""
    file = expanded(path)
    if not file.is_file() and (file.exists() or not creates):
        raise UserError(f"There is no gallery {file}. `lreid-bench gallery add` makes one.")
    try:
        with writing(file):
            connection = sqlite3.connect(file, PATIENCE, isolation_level=None)
        with closing(connection):  # Closing rolls back what was not committed.
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            gallery = Gallery(file, connection)
            _check_or_create(gallery, creates)
            yield gallery
            connection.execute("COMMIT")
            if writes and gallery.fact("holds_remains"):
                # Rows that moved between pages leave copies that secure_delete does not reach.
                connection.execute("VACUUM")
                gallery.note(holds_remains=False)
    except sqlite3.DatabaseError as error:
        raise _explained(file, error) from error


def _check_or_create(gallery: Gallery, creates: bool) -> None:
    def pragma(name: str) -> int:
        return gallery.execute(f"PRAGMA {name}").fetchone()[0]

    if creates and not pragma("schema_version"):
        for statement in SCHEMA:
            gallery.execute(statement)
    if pragma("application_id") != APPLICATION_ID:
        raise UserError(f"{gallery.path} is no gallery, and is left as it is. Choose another file.")
    check_version(gallery.path, {"format": pragma("user_version")}, "format", FORMAT)


def _explained(file: Path, error: sqlite3.DatabaseError) -> Exception:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_BUSY:
        return UserError(f"Another process is working on {file}. Wait for it.")
    if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
        return UserError(f"{file} is no gallery, or is damaged. It is left as it is.")
    return TrainingError(
        f"Cannot write {file}: {error}. The gallery is whole. Free some space or check the "
        "permissions, then run the command again."
    )
