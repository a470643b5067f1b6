"""A person for each of a gallery's tracks."""

from dataclasses import dataclass
from pathlib import Path

from lreid_plugins._utils import PathLike, UserError, expanded
from lreid_plugins._utils.files import relative_to
from lreid_plugins.data.readers.links import MODEL_LABELLED
from lreid_plugins.data.record import natural_key
from lreid_plugins.evaluation.idf1 import idf1
from lreid_plugins.galleries.correcting import apply_corrections
from lreid_plugins.galleries.database import Gallery, GalleryLedger, opened
from lreid_plugins.galleries.days import group_day, regulars
from lreid_plugins.galleries.labels import people_table, read_labels
from lreid_plugins.galleries.migrate import UNKNOWN_MANIFEST
from lreid_plugins.galleries.schema import Track
from lreid_plugins.store.ledger import write_entered
from lreid_plugins.store.outputs import check_output


@dataclass(frozen=True)
class People:
    tracks: list[Track]
    """By person, and then by time."""
    idf1: float | None
    """On the tracks that the truth has."""


def find_people(
    gallery: PathLike,
    output: PathLike | None = None,
    *,
    corrections: PathLike | None = None,
    truth: PathLike | None = None,
    anew: bool = False,
    link_days: int | None = None,
    overwrite: bool = False,
) -> People:
    """Group each day that has changed. The ids are guesses, and are kept in the gallery.

    Args:
        gallery: its file.
        output: a CSV file, with a row for each track. It is also a domain.
        corrections: a table like that, of tracks whose person someone has checked or changed.
        truth: a table like that, to score the ids against. It does not steer them.
        anew: guess again for all tracks that nobody has checked, which then get new ids.
        link_days: from now on, also look for strangers among so many days before. Default: as
            last time, and at first 0. People who have a name are looked for on every day.
        overwrite: replace `output` if someone has edited it. It may hold corrections.
    """
    inputs = [expanded(file) for file in (gallery, corrections, truth) if file]
    if output:
        check_output(expanded(output), inputs, overwrite=overwrite or _is_unedited(gallery, output))
    if link_days is not None and link_days < 0:
        raise UserError("--link-days takes a number of days, from 0.")
    with opened(gallery, writes=True) as store:
        true = read_labels(expanded(truth), store) if truth else []
        if truth and not true:
            raise UserError(f"{truth} has no rows. Give each track its true person.")
        if corrections:
            apply_corrections(store, expanded(corrections))
        if link_days is not None:
            store.note(link_days=link_days)
        if anew:
            _forget_guesses(store)
        group_changed_days(store)
        tracks = _by_person(store.tracks())
        table = _table(store, tracks, expanded(output)) if output else b""
    if output:
        write_entered([GalleryLedger(gallery)], expanded(output), "table", table)
    if not true:
        return People(tracks, None)
    person_of = {track.id: track.person for track in tracks}
    given = [person_of[row.track.id] for row in true]
    boxes = [row.track.crops for row in true]
    return People(tracks, idf1([row.person for row in true], given, boxes))


def group_changed_days(store: Gallery) -> None:
    days = store.execute("SELECT site, day FROM days_to_group ORDER BY site, day").fetchall()
    named = {site: regulars(store, site) for site in {site for site, _ in days}}
    for site, day in days:
        group_day(store, site, day, named[site])
    store.execute("DELETE FROM days_to_group")


def _forget_guesses(store: Gallery) -> None:
    store.execute(
        "UPDATE tracks SET person = NULL, settled = 0 WHERE labelled_by = ?", [MODEL_LABELLED]
    )
    store.execute("REPLACE INTO days_to_group SELECT DISTINCT site, day FROM tracks")


def _by_person(tracks: list[Track]) -> list[Track]:
    keys = {person: natural_key(str(person)) for person in {track.person for track in tracks}}
    return sorted(tracks, key=lambda track: (keys[track.person], track.start or 0))


def _table(store: Gallery, tracks: list[Track], output: Path) -> bytes:
    manifests = {
        number: relative_to(store.place_of(path), output.parent)
        for number, path in store.execute("SELECT id, path FROM manifests").fetchall()
        if not path.endswith(UNKNOWN_MANIFEST)
    }
    return people_table(tracks, manifests, store.fact("revision", 0))


def _is_unedited(gallery: PathLike, output: PathLike) -> bool:
    holder = GalleryLedger(gallery)
    file = expanded(output).resolve()
    if not file.exists():
        return False
    tables = (listed for listed in holder.ledger().listed(holder.home) if listed.kind == "table")
    return any(listed.path == file and listed.is_unedited for listed in tables)
