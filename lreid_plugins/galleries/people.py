"""A person for each of a gallery's tracks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lreid_plugins._utils import PathLike, UserError, expanded, refuse
from lreid_plugins.data.readers.links import MODEL_LABELLED, PROPOSED_NAME
from lreid_plugins.data.record import natural_key
from lreid_plugins.evaluation.idf1 import idf1
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.galleries.database import Gallery, Track, opened
from lreid_plugins.galleries.labels import read_labels, write_people
from lreid_plugins.store.outputs import check_output
from lreid_plugins.tracks.grouping import group_tracks
from lreid_plugins.tracks.sightings import Sightings

REVIEWED = "reviewed"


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
    overwrite: bool = False,
) -> People:
    """Give each track that has no person one. The ids are guesses, and are kept in the gallery.

    Args:
        gallery: its file.
        output: a CSV file, with a row for each track.
        corrections: a table like that, of tracks whose person someone has checked or changed.
        truth: a table like that, to score the ids against. It does not steer them.
        anew: guess again for all tracks that nobody has checked, which then get new ids.
        overwrite: replace `output` if it exists. It may hold corrections.
    """
    inputs = [expanded(file) for file in (gallery, corrections, truth) if file]
    if output:
        check_output(expanded(output), inputs, overwrite=overwrite)
    with opened(gallery, writes=True) as store:
        true = read_labels(expanded(truth), store.tracks()) if truth else []
        if truth and not true:
            raise UserError(f"{truth} has no rows. Give each track its true person.")
        if corrections:
            _correct(store, expanded(corrections))
        if anew:
            store.execute("UPDATE tracks SET person = NULL WHERE labelled_by = ?", [MODEL_LABELLED])
        _assign(store)
        tracks = sorted(store.tracks(), key=lambda t: (natural_key(str(t.person)), t.start or 0))
    if output:
        write_people(expanded(output), tracks)
    if not true:
        return People(tracks, None)
    person_of = {track.id: track.person for track in tracks}
    given, boxes = [person_of[row.track.id] for row in true], [row.track.crops for row in true]
    return People(tracks, idf1([row.person for row in true], given, boxes))


def sightings_of(store: Gallery, tracks: Sequence[Track]) -> Sightings:
    """`tracks` are all of the gallery's."""
    return Sightings(
        features=store.track_means(),
        cameras=numbered(track.camera for track in tracks),
        recordings=numbered((track.camera, track.recording) for track in tracks),
        times=np.array([(track.start, track.end) for track in tracks], float),
        frames=np.array([(track.first_frame, track.last_frame) for track in tracks], float),
    )


def _correct(store: Gallery, file: Path) -> None:
    tracks, changes, outdated = store.tracks(), [], []
    in_use, last = {track.person for track in tracks}, store.fact("last_number", 0)
    for track, person, labelled_by, line in read_labels(file, tracks):
        if labelled_by.lower() != MODEL_LABELLED:
            changes.append((person, labelled_by or REVIEWED, track.id))
        elif person == track.person:
            continue
        elif person not in in_use and PROPOSED_NAME.fullmatch(person) and int(person[1:]) <= last:
            outdated.append(f"row {line}: {person}")
        elif track.labelled_by in (None, MODEL_LABELLED):
            # Someone has changed the person, and left the rest of the row as it was.
            changes.append((person, REVIEWED, track.id))
        else:
            outdated.append(f"row {line}: {person}, for a track that is {track.person} by now")
    refuse(
        f"{file} has model-labelled rows from before the gallery's ids changed. Remove them or, "
        f"where they are right, write `{REVIEWED}` as labelled_by:",
        outdated,
    )
    update = "UPDATE tracks SET person = ?, labelled_by = ?, confidence = NULL WHERE id = ?"
    store.execute_many(update, changes)


def _assign(store: Gallery) -> None:
    tracks = store.tracks()
    if all(track.person for track in tracks):
        return
    # A track without a person begins as a group of its own.
    known = np.array([track.person is not None for track in tracks])
    before = numbered(track.person or track.id for track in tracks)
    groups, confidences = group_tracks(sightings_of(store, tracks), before, known)
    names = {group: t.person for group, t in zip(groups, tracks, strict=True) if t.person}

    # No number is used twice, so an old file or request never means someone else.
    numbers = [int(name[1:]) for name in names.values() if PROPOSED_NAME.fullmatch(name)]
    last = max([store.fact("last_number", 0), *(n for n in numbers if n < 10**12)])
    for place in sorted(np.flatnonzero(~known), key=lambda place: tracks[place].start or 0):
        if groups[place] not in names:
            last += 1
            names[groups[place]] = f"p{last}"
        values = names[groups[place]], float(confidences[place]), MODEL_LABELLED, tracks[place].id
        update = "UPDATE tracks SET person = ?, confidence = ?, labelled_by = ? WHERE id = ?"
        store.execute(update, values)
    store.note(last_number=last)
