"""Bringing a gallery of format 1 to format 2, in one transaction."""

import sqlite3
from collections import defaultdict
from functools import partial
from pathlib import Path

from lreid_plugins._utils.files import relative_to
from lreid_plugins.data.readers.times import Moment, from_number
from lreid_plugins.galleries.schema import PADDING, SCHEMA
from lreid_plugins.store import migrate
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.ledger import Ledger
from lreid_plugins.tracks.site import Site, site_of

OLD_TABLES = ("facts", "models", "tracks", "crops", "features", "originals", "erased", "pages")
UNKNOWN_MANIFEST = ".unknown"
"""Format 1 did not record which manifest had listed a user's own crops."""


def to_format_2(connection: sqlite3.Connection, home: Path) -> None:
    run = connection.execute
    run("BEGIN IMMEDIATE")
    try:
        if run("PRAGMA user_version").fetchone()[0] == 1:  # Another process may have come first.
            for table in OLD_TABLES:
                run(f"ALTER TABLE {table} RENAME TO old_{table}")
            for statement in SCHEMA:
                run(statement)
            _copy_rows(connection)
            _place_in_time(connection)
            _relate_crops(connection, home)
            _relate_models_and_pages(connection, home)
            for table in OLD_TABLES:  # That overwrites their pages, with whatever was left there.
                run(f"DROP TABLE old_{table}")
        run("COMMIT")
    finally:
        connection.rollback()


def _copy_rows(connection: sqlite3.Connection) -> None:
    """The ids that format 1 gave are settled, since it promised that they stay."""
    for statement in (
        "INSERT INTO facts SELECT * FROM old_facts WHERE name != 'holds_remains'",
        "INSERT INTO tracks SELECT *, '', '', '', NULL, NULL, person IS NOT NULL, 0 FROM "
        "old_tracks",
        "INSERT INTO crops SELECT * FROM old_crops",
        "REPLACE INTO digests SELECT digest, NULL FROM old_erased",
        "REPLACE INTO digests SELECT digest, track FROM old_crops",
        f"INSERT INTO features SELECT track, NULL, {PADDING}, vectors FROM old_features",
        f"INSERT INTO originals SELECT track, fingerprint, {PADDING}, vectors FROM old_originals",
    ):
        connection.execute(statement)


def _place_in_time(connection: sqlite3.Connection) -> None:
    """Format 1 took a Unix time for a camera's own seconds."""
    query = "SELECT id, start, utc_offset FROM tracks WHERE start IS NOT NULL"
    for track, start, offset in connection.execute(query).fetchall():
        moment = from_number(start) if offset is None else Moment(start, offset)
        update = "UPDATE tracks SET utc_offset = ?, day = ? WHERE id = ?"
        connection.execute(update, (moment.utc_offset, moment.day, track))
    connection.execute(
        "INSERT INTO days_to_group SELECT DISTINCT site, day FROM tracks WHERE person IS NULL"
    )


def _relate_crops(connection: sqlite3.Connection, home: Path) -> None:
    """From absolute paths to paths within a site, which is looked for near the gallery first."""
    query = "SELECT id, camera, recording, path FROM tracks JOIN crops ON id = track AND place = 0"
    by_site = defaultdict(list)
    for track, camera, recording, path in connection.execute(query).fetchall():
        site = site_of(Path(path))
        by_site[site.path if site else None, camera, recording].append(track)
    for (folder, camera, recording), tracks in by_site.items():
        if folder is None:
            manifest = f"./{UNKNOWN_MANIFEST}"
            start = 0
        else:
            found = migrate.relocated(folder, home, partial(_has, camera, recording))
            manifest = relative_to(Site(found).manifest, home)
            start = len(str(folder)) + 1
        connection.execute("INSERT OR IGNORE INTO manifests (path) VALUES (?)", (manifest,))
        update = (
            "UPDATE tracks SET manifest = (SELECT id FROM manifests WHERE path = ?) WHERE id = ?"
        )
        connection.executemany(update, [(manifest, track) for track in tracks])
        if start:
            update = "UPDATE crops SET path = replace(substr(path, ?), '\\', '/') WHERE track = ?"
            connection.executemany(update, [(start + 1, track) for track in tracks])


def _has(camera: str, recording: str, folder: Path) -> bool:
    return Site(folder).knows(camera, recording)


def _relate_models_and_pages(connection: sqlite3.Connection, home: Path) -> None:
    for (source,) in connection.execute("SELECT source FROM old_models").fetchall():
        if not Path(source).is_absolute():  # A hub id.
            continue
        found = migrate.relocated(Path(source), home, _is_a_model)
        stored = relative_to(found, home)
        update = "UPDATE facts SET value = ? WHERE name = 'source' AND value = ?"
        connection.execute(update, (stored, source))
        if RunFolder(found).exists() or not found.exists():
            connection.execute("REPLACE INTO models VALUES (?)", (stored,))
    pages = {"files": dict(connection.execute("SELECT path, digest FROM old_pages"))}
    ledger = Ledger.model_validate(migrate.ledger(pages, home))
    connection.execute("REPLACE INTO facts VALUES ('ledger', ?)", (ledger.model_dump_json(),))


def _is_a_model(folder: Path) -> bool:
    return RunFolder(folder).exists() or (folder / "model.safetensors").is_file()
