"""A page on which someone confirms, splits, joins and names the people of a gallery's day."""

import base64
import io
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment

from lreid_plugins._utils import PathLike, UserError, absolute, digest, unknown
from lreid_plugins._utils.escaping import csv_text
from lreid_plugins.data.loading.images import open_image
from lreid_plugins.data.readers.links import MODEL_LABELLED, NO_PERSON, NOBODY
from lreid_plugins.data.readers.manifest_rows import clean_label
from lreid_plugins.data.readers.times import read_day
from lreid_plugins.galleries.correcting import REVIEWED
from lreid_plugins.galleries.database import Gallery, opened
from lreid_plugins.galleries.days import CHECKED, is_named
from lreid_plugins.galleries.holders import holders_of
from lreid_plugins.galleries.schema import STAFF, Track
from lreid_plugins.store.ledger import write_entered
from lreid_plugins.store.outputs import check_page
from lreid_plugins.tracks.grouping import neighbours

MOST_TRACKS = 6000
"""Their pictures make a page of about 25 MB."""
THUMBNAIL = 64, 128
UNDATED = "undated"


def review_gallery(
    gallery: PathLike,
    output: PathLike,
    *,
    day: object = None,
    site_name: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write one self-contained page of a day's people, the least certain first.

    Args:
        gallery: its file, after `find_people`.
        output: the HTML file. It shows people, and an erasure removes it.
        day: a date, or "undated". Default: the newest that has unchecked tracks.
        site_name: only this site's people.
        overwrite: replace a file that is no such page.
    """
    page = absolute(output)
    check_page(page, [absolute(gallery)], overwrite)
    with opened(gallery) as store:
        of_the_day = _tracks_of_day(store, day, site_name)
        rows = _rows(of_the_day)
        tracks = [track for row in rows for track in row]
        crops = [_middle(store.files_of(track)) for track in tracks]
        relations = _relations(store, tracks)
        named = {str(t.person): t.role for t in store.tracks(CHECKED) if is_named(t)}
        revision = store.fact("revision", 0)

    places = {track.id: place for place, track in enumerate(tracks)}
    content = {
        "tracks": list(map(_described, tracks, crops, relations)),
        "rows": [
            {
                "tracks": [places[track.id] for track in row],
                "person": row[0].person,
                "role": row[0].role,
                "wasChecked": all(track.is_checked for track in row),
            }
            for row in rows
        ],
        "named": list(named.items()),
        "words": {"reviewed": REVIEWED, "staff": STAFF, "noPerson": NO_PERSON, "nobody": NOBODY},
        "stamp": f"r{revision}-page",
        "key": digest(revision, [(*track.name, track.person) for track in tracks]),
    }
    source = (files(__package__) / "review.html.jinja").read_text("utf-8")
    text = (
        Environment(autoescape=True)
        .from_string(source)
        .render(content=content, day=tracks[0].day, left_out=len(of_the_day) - len(tracks))
    )
    holders = holders_of(filter(None, crops), gallery=absolute(gallery))
    write_entered(holders, page, "picture", text.encode())


def _tracks_of_day(store: Gallery, day: object, site_name: str | None) -> list[Track]:
    where = "1"
    values = []
    if site_name is not None:
        where = "site = ?"
        values = [clean_label(site_name)]
        sites = store.column("SELECT DISTINCT site FROM tracks")
        if values[0] not in sites:
            raise unknown("site", site_name, sites)
    query = (
        f"SELECT day FROM tracks WHERE {where} GROUP BY day "
        f"ORDER BY max(person IS NULL OR labelled_by = '{MODEL_LABELLED}') DESC, day DESC"
    )
    days = store.column(query, values)
    if not days:
        raise UserError(f"{store.path} has no tracks. Add some with `lreid-bench gallery add`.")
    if day is None:
        chosen = days[0]
    else:
        chosen = "" if str(day).lower() == UNDATED else read_day(day, "--day")
    if chosen not in days:
        newest = ", ".join(each or UNDATED for each in sorted(days, reverse=True)[:3])
        raise UserError(f"{store.path} has no tracks of {day}. Its newest days are {newest}.")
    tracks = store.tracks(f"{where} AND day = ?", [*values, chosen])
    if not all(track.person for track in tracks):
        raise UserError(f"First give the tracks people: lreid-bench gallery people {store.path}")
    return tracks


def _rows(tracks: Sequence[Track]) -> list[list[Track]]:
    """Each person's tracks in the order of time. The checked ones come last."""
    people: dict[object, list[Track]] = {}
    for track in sorted(tracks, key=lambda track: (track.start or 0, track.first_frame or 0)):
        people.setdefault(track.id if track.role == NO_PERSON else track.person, []).append(track)

    def certainty(row: list[Track]) -> float:
        return min(np.inf if track.is_checked else abs(track.confidence or 0) for track in row)

    rows = sorted(people.values(), key=certainty)
    fit = np.cumsum([len(row) for row in rows]) <= MOST_TRACKS
    return rows[: max(1, int(fit.sum()))]


def _relations(store: Gallery, tracks: Sequence[Track]) -> list[dict[str, list[Any]]]:
    """For each track, those of its site that are most alike, and those in view at the same time."""
    relations: list[dict[str, list[Any]]] = [{"alike": [], "atOnce": []} for _ in tracks]
    for site in {track.site for track in tracks}:
        places = np.flatnonzero([track.site == site for track in tracks])
        sightings = store.sightings([tracks[place] for place in places.tolist()])
        appearance = sightings.appearance()
        overlaps = sightings.overlaps()
        for row, nearest in enumerate(neighbours(appearance, np.arange(len(places)))):
            per_mille = (1000 * appearance[nearest] @ appearance[row]).astype(int)
            at_once = overlaps.indices[overlaps.indptr[row] : overlaps.indptr[row + 1]]
            relations[places[row]] = {
                "alike": np.stack([places[nearest], per_mille], axis=1).tolist(),
                "atOnce": places[at_once].tolist(),
            }
    return relations


def _middle(crops: Sequence[Path]) -> Path | None:
    return crops[len(crops) // 2] if crops else None


def _described(track: Track, crop: Path | None, relations: dict[str, Any]) -> dict[str, Any]:
    return relations | {
        "cells": list(map(csv_text, track.name)),
        "camera": track.camera,
        "tracklet": track.tracklet,
        "name": str(track.name),
        "start": track.start or 0,
        "time": track.time_text(track.start)[11:19] if track.day else track.time_text(track.start),
        "picture": _thumbnail(crop) if crop else None,
    }


def _thumbnail(crop: Path) -> str | None:
    try:
        image = open_image(crop)
    except UserError:  # The crops may have been deleted.
        return None
    image.resize(THUMBNAIL).save(content := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(content.getvalue()).decode()
