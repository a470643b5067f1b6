"""Which tracks an erasure is asked to take, and which others it may be missing."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from lreid_plugins._utils import UserError
from lreid_plugins.data.readers.manifest_rows import clean_label
from lreid_plugins.data.readers.times import read_limit
from lreid_plugins.galleries.database import Gallery
from lreid_plugins.galleries.days import is_named, successor_of
from lreid_plugins.galleries.labels import person_name
from lreid_plugins.galleries.schema import Track
from lreid_plugins.galleries.storing import was_erased
from lreid_plugins.tracks.sightings import group_means, likenesses
from lreid_plugins.tracks.site import TrackName

LOOKS_ALIKE, MOST_LOOKALIKES = 1.5, 20
"""The likeness is below that at which tracks are joined, so that near misses are shown."""


class Choice(NamedTuple):
    tracks: list[Track]
    undated: int = 0
    """Tracks that a limit of age could not judge, and that stay."""


def of_person(store: Gallery, given: str) -> Choice:
    person = person_name(given)
    tracks = store.tracks("person = ?", [person])
    if tracks:
        return Choice(tracks)
    successor = successor_of(store, person)
    if successor:
        raise UserError(
            f"{person} was merged into {successor} when its day was grouped again or corrected. "
            f"See what that id holds: lreid-bench gallery erase {store.path} --person {successor}"
        )
    raise UserError(f"{store.path} has no person {given!r}. `gallery people` lists them.")


def of_names(store: Gallery, given: Sequence[str]) -> Choice:
    """A track that is erased already is no error, so that a command can be repeated."""
    tracks = {}
    for text in given:
        parts = [clean_label(unquote(part)) for part in text.split("/")]
        name = TrackName(*parts) if len(parts) == len(TrackName._fields) else None
        track = store.track_named(name) if name else None
        if track:
            tracks[track.id] = track
        elif not (name and was_erased(store, name)):
            raise UserError(
                f"{store.path} has no track {text}. Write CAMERA/RECORDING/TRACKLET, as `search` "
                "prints it for this gallery."
            )
    return Choice(list(tracks.values()))


def of_age(store: Gallery, before: object, spare_named: bool, undated: bool) -> Choice:
    moment = read_limit(before, "--before")
    store.check_comparable(moment, "--before")
    is_judged = (
        f"start IS NOT NULL AND utc_offset IS {'NULL' if moment.utc_offset is None else 'NOT NULL'}"
    )
    old = store.tracks(f"{is_judged} AND start < ?", [moment.seconds])
    unjudged = store.tracks(f"NOT ({is_judged})")
    if spare_named:
        # Only what someone has checked is spared, since a guess may be a stranger's.
        old, unjudged = ([t for t in tracks if not is_named(t)] for tracks in (old, unjudged))
    return Choice([*old, *unjudged]) if undated else Choice(old, len(unjudged))


def lookalikes(store: Gallery, chosen: Sequence[Track]) -> list[Track]:
    """Other tracks of any day that may be the same person, the most alike first."""
    tracks = store.tracks()
    ids = {track.id for track in chosen}
    is_chosen = np.array([track.id in ids for track in tracks], bool)
    if is_chosen.all() or not is_chosen.any():
        return []
    sightings = store.sightings(tracks)
    appearance = sightings.appearance()
    theirs = group_means(appearance[is_chosen], np.zeros(len(ids), int), sightings.crops[is_chosen])
    scores = np.where(is_chosen, -np.inf, likenesses(theirs, appearance, appearance)[0])
    return [tracks[n] for n in (-scores).argsort()[:MOST_LOOKALIKES] if scores[n] > LOOKS_ALIKE]
