"""A gallery's SQLite file. Every change to it is one transaction, and only SQLite opens it."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import PathLike, TrainingError, UserError, absolute, expanded
from lreid_plugins._utils.files import check_version, relative_to, writing
from lreid_plugins.data.readers.times import Moment
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.galleries.migrate import to_format_2
from lreid_plugins.galleries.schema import APPLICATION_ID, FORMAT, SCHEMA, Crop, Track
from lreid_plugins.store.ledger import Kind, Ledger
from lreid_plugins.tracks.sightings import Sightings, track_mean

if TYPE_CHECKING:  # Erasing and checking need no torch.
    from lreid_plugins.inference.embedder import Embedder

PATIENCE = 30
"""Seconds that a command waits for another's transaction."""
PATIENCE_TO_COMMIT = 600
"""Finished work waits longer for readers."""
PRIVATE = 0o600


class Gallery:
    """An open gallery, inside a transaction."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self.home = path.resolve().parent
        self.execute, self.execute_many = connection.execute, connection.executemany

    def fact(self, name: str, default: Any = None) -> Any:
        row = self.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row and row[0] is not None else default

    def note(self, **facts: Any) -> None:
        self.execute_many("REPLACE INTO facts VALUES (?, ?)", facts.items())

    def column(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        return [row[0] for row in self.execute(query, values)]

    def place_of(self, stored: str) -> Path:
        """Paths are stored from the gallery's folder, so they follow a project that moves."""
        return absolute(self.home / stored)

    def model_source(self) -> str:
        """The model's folder, or else its hub id."""
        place = self.place_of(self.fact("source", ""))
        return str(place) if place.exists() else self.fact("source")

    def check_model(self, embedder: "Embedder") -> None:
        if self.fact("fingerprint") not in (None, embedder.fingerprint):
            raise UserError(
                f"{self.path} holds another model's features: those of {self.model_source()}, at "
                f"step {self.fact('step')}. Use that model or, for a later step of its run, first: "
                f"lreid-bench upgrade RUN {self.path}"
            )

    def note_model(self, embedder: "Embedder") -> None:
        is_here = expanded(embedder.source).exists()
        source = relative_to(embedder.source, self.home) if is_here else str(embedder.source)
        self.note(fingerprint=embedder.fingerprint, distance=embedder.distance)
        self.note(source=source, step=embedder.step)
        if embedder.run:
            self.execute("REPLACE INTO models VALUES (?)", (source,))

    def manifest_id(self, manifest: Path) -> int:
        stored = (relative_to(manifest.parent, self.home) + f"/{manifest.name}",)
        self.execute("INSERT OR IGNORE INTO manifests (path) VALUES (?)", stored)
        return self.column("SELECT id FROM manifests WHERE path = ?", stored)[0]

    def manifest_of(self, track: Track) -> Path | None:
        stored = self.column("SELECT path FROM manifests WHERE id = ?", [track.manifest])
        return self.place_of(stored[0]) if stored else None

    def tracks(self, where: str = "1", values: Sequence[Any] = ()) -> list[Track]:
        rows = self.execute(f"SELECT * FROM tracks WHERE {where} ORDER BY id", values)
        return list(map(Track._make, rows))

    def track_named(self, name: Sequence[str]) -> Track | None:
        return next(iter(self.tracks("camera = ? AND recording = ? AND tracklet = ?", name)), None)

    def crops(self, track: int) -> list[Crop]:
        query = "SELECT path, digest, time, box FROM crops WHERE track = ? ORDER BY place"
        return list(map(Crop._make, self.execute(query, (track,))))

    def files_of(self, track: Track) -> list[Path]:
        """Where its crops are, or were. A live track has none."""
        manifest = self.manifest_of(track)
        return (
            [absolute(manifest.parent / c.path) for c in self.crops(track.id)] if manifest else []
        )

    def features(self, blob: bytes | bytearray) -> NDArray[np.float32]:
        return np.frombuffer(blob, np.float32).reshape(-1, self.fact("width"))

    def track_means(self, tracks: Sequence[Track]) -> NDArray[np.float32]:
        width = self.fact("width", 1)
        query = "SELECT vectors FROM features WHERE track = ?"
        blobs = (self.execute(query, (track.id,)).fetchone()[0] for track in tracks)
        means = [track_mean(np.frombuffer(blob, np.float32).reshape(-1, width)) for blob in blobs]
        return np.array(means, np.float32).reshape(-1, width)

    def sightings(self, tracks: Sequence[Track]) -> Sightings:
        return sightings_of(tracks, self.track_means(tracks))

    def mark_day(self, site: str, day: str) -> None:
        """It has changed, so `gallery people` groups it again."""
        self.execute("REPLACE INTO days_to_group VALUES (?, ?)", (site, day))

    def check_comparable(self, moment: Moment, flag: str) -> None:
        """A date says nothing about a camera's own seconds, and the other way round."""
        query = "SELECT start, utc_offset FROM tracks WHERE start IS NOT NULL AND utc_offset {}"
        alike, unlike = "IS NULL LIMIT 1", "IS NOT NULL LIMIT 1"
        if moment.utc_offset is not None:
            alike, unlike = unlike, alike
        if self.execute(query.format(alike)).fetchone():
            return
        example = self.execute(query.format(unlike)).fetchone()
        if example:
            raise UserError(
                f"{self.path} has times like {Moment(*example)}. Write {flag} in that way."
            )

    def ledger(self) -> Ledger:
        return Ledger.model_validate_json(self.fact("ledger", "{}"))


def sightings_of(tracks: Sequence[Track], means: NDArray[np.float32]) -> Sightings:
    return Sightings(
        features=means,
        cameras=numbered(track.camera for track in tracks),
        recordings=numbered((track.camera, track.recording) for track in tracks),
        times=np.array([(track.start, track.end) for track in tracks], float),
        frames=np.array([(track.first_frame, track.last_frame) for track in tracks], float),
        crops=np.array([track.crops for track in tracks]),
    )


class GalleryLedger:
    """A gallery as the holder of a ledger. Each entry is committed at once."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.home = expanded(path).resolve().parent

    def ledger(self) -> Ledger:
        with opened(self.path) as store:
            return store.ledger()

    def enter(self, file: Path, kind: Kind, content: bytes | None) -> None:
        with opened(self.path, writes=True) as store:
            ledger = store.ledger()
            ledger.enter(self.home, file, kind, content)
            store.note(ledger=ledger.model_dump_json())


def is_gallery(path: Path) -> bool:
    """Closing a file that was opened in any other way would drop this process's locks on it."""
    if not path.is_file():
        return False
    try:
        with closing(sqlite3.connect(path, PATIENCE)) as connection:
            return connection.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
    except sqlite3.DatabaseError as error:
        if _code(error) == sqlite3.SQLITE_NOTADB:
            return False
        raise _explained(path, error) from error


@contextmanager
def opened(
    path: PathLike, *, writes: bool = False, creates: bool = False, erasing: bool = False
) -> Iterator[Gallery]:
    """What is changed inside holds only if the block ends without an error."""
    file = expanded(path)
    with (
        closing(connect(file, creates)) as connection,
        transaction(file, connection, writes=writes, erasing=erasing) as gallery,
    ):
        yield gallery


def connect(file: Path, creates: bool) -> sqlite3.Connection:
    """To a gallery of today's format."""
    if not file.is_file() and (file.exists() or not creates):
        raise UserError(f"There is no gallery {file}. `lreid-bench gallery add` makes one.")
    with writing(file), suppress(FileExistsError):
        if creates:  # No other connection can have locks on a file that is new.
            os.close(os.open(file, os.O_CREAT | os.O_EXCL, PRIVATE))
    try:
        connection = sqlite3.connect(file, PATIENCE, isolation_level=None, check_same_thread=False)
        try:
            return _prepared(file, connection, creates)
        except BaseException:
            connection.close()
            raise
    except sqlite3.DatabaseError as error:
        raise _explained(file, error) from error


def _prepared(file: Path, connection: sqlite3.Connection, creates: bool) -> sqlite3.Connection:
    def pragma(name: str) -> int:
        return connection.execute(f"PRAGMA {name}").fetchone()[0]

    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA temp_store = MEMORY")  # Never the system's temporary folder.
    if creates and not pragma("schema_version"):
        connection.execute("BEGIN IMMEDIATE")
        if not pragma("schema_version"):  # Another process may have come first.
            for statement in SCHEMA:
                connection.execute(statement)
        connection.execute("COMMIT")
    if pragma("application_id") != APPLICATION_ID:
        raise UserError(f"{file} is no gallery, and is left as it is. Choose another file.")
    check_version(file, {"format": pragma("user_version")}, "format", FORMAT)
    if pragma("user_version") == FORMAT:
        return connection
    if is_writable(file):
        to_format_2(connection, file.resolve().parent)
        with suppress(PermissionError):  # It is another user's.
            file.chmod(file.stat().st_mode & ~0o007)
        return connection
    copy = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    connection.backup(copy)
    connection.close()
    to_format_2(copy, file.resolve().parent)
    copy.execute("PRAGMA query_only = ON")
    return copy


def is_writable(file: Path) -> bool:
    """Its journal is written beside it."""
    return os.access(file, os.W_OK) and os.access(file.resolve().parent, os.W_OK)


@contextmanager
def transaction(
    file: Path, connection: sqlite3.Connection, *, writes: bool, erasing: bool = False
) -> Iterator[Gallery]:
    try:
        connection.execute(f"PRAGMA busy_timeout = {round(1000 * PATIENCE)}")
        connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        try:
            gallery = Gallery(file, connection)
            if gallery.fact("erasure") and not erasing:
                raise UserError(
                    f"An erasure in {file} has not finished. Finish it: lreid-bench gallery erase "
                    f"{file} --yes"
                )
            connection.execute(f"PRAGMA busy_timeout = {round(1000 * PATIENCE_TO_COMMIT)}")
            yield gallery
            connection.execute("COMMIT")
        finally:
            connection.rollback()
    except sqlite3.DatabaseError as error:
        raise _explained(file, error) from error


def _code(error: sqlite3.DatabaseError) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _explained(file: Path, error: sqlite3.DatabaseError) -> Exception:
    code = _code(error)
    if code == sqlite3.SQLITE_BUSY:
        return UserError(f"Another process is working on {file}. Wait for it.")
    if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
        return UserError(f"{file} is no gallery, or is damaged. It is left as it is.")
    return TrainingError(
        f"Cannot write {file}: {error}. Free some space or check the "
        "permissions, then run the command again."
    )
