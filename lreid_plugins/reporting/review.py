"""A page on which someone confirms, joins and splits a gallery's people."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment

from lreid_plugins._utils import PathLike, UserError, absolute, write_bytes
from lreid_plugins._utils.escaping import csv_text
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins.data.readers.links import MODEL_LABELLED
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.galleries.database import Gallery, Track, opened
from lreid_plugins.galleries.people import REVIEWED, sightings_of
from lreid_plugins.reporting.links import thumbnail
from lreid_plugins.store.outputs import MADE_BY, check_output
from lreid_plugins.tracks.sightings import members_of, membership, unit

MAX_TRACKS = 2000
SUGGESTIONS = 3


def review_gallery(gallery: PathLike, output: PathLike, *, overwrite: bool = False) -> None:
    """Write one self-contained page of the unchecked people, the least certain first.

    Args:
        gallery: its file, after `find_people`.
        output: the HTML file. It shows people, and an erasure removes it.
        overwrite: replace a file that is no such page.
    """
    page = absolute(output)
    check_output(page, [absolute(gallery)], overwrite=overwrite, mark=MADE_BY.encode())
    if page.suffix.lower() not in (".html", ".htm"):
        raise UserError("This writes a page. Give it a name like review.html.")
    with opened(gallery, writes=True) as store:
        tracks = store.tracks()
        if not tracks or not all(track.person for track in tracks):
            raise UserError(f"First give the tracks people: lreid-bench gallery people {gallery}")
        source = (files(__package__) / "review.html.jinja").read_text("utf-8")
        template = Environment(autoescape=True).from_string(source)
        content = template.render(content=_content(store, tracks), reviewed=REVIEWED).encode()
        store.execute("REPLACE INTO pages VALUES (?, ?)", (str(page), content_digest(content)))
        write_bytes(page, content)


def _content(store: Gallery, tracks: Sequence[Track]) -> dict[str, Any]:
    sightings, people = sightings_of(store, tracks), numbered(track.person for track in tracks)
    appearance, members, table = sightings.appearance(), members_of(people), membership(people)
    centres, at_once = unit(table @ appearance), table @ sightings.overlaps() @ table.T

    def suggestions(person: int) -> list[int]:
        """The most alike track of each of the most alike people."""
        likeness = centres @ centres[person]
        likeness[[person, *at_once[[person]].indices]] = -np.inf
        others = [p for p in (-likeness).argsort()[:SUGGESTIONS] if np.isfinite(likeness[p])]
        return [
            int(members[p][(appearance[members[p]] @ centres[person]).argmax()]) for p in others
        ]

    doubtful = (n for n, track in enumerate(tracks) if track.labelled_by == MODEL_LABELLED)
    by_doubt = sorted(doubtful, key=lambda place: abs(tracks[place].confidence or 0))
    unchecked = list(dict.fromkeys(people[by_doubt].tolist()))
    rows, shown = [], set[int]()
    for person in unchecked:
        if len(shown) >= MAX_TRACKS:
            break
        rows.append({"tracks": members[person].tolist(), "suggestions": suggestions(person)})
        shown.update(*rows[-1].values())
    described = {place: _described(store, tracks[place]) for place in shown}
    return {"rows": rows, "tracks": described, "more": len(unchecked) - len(rows)}


def _described(store: Gallery, track: Track) -> dict[str, Any]:
    picture = None
    with suppress(UserError):  # The crops may have been deleted.
        picture = thumbnail(Path(store.crops(track.id)[track.crops // 2].path))
    return {
        "id": track.id,
        "person": csv_text(str(track.person)),
        "cells": list(map(csv_text, (track.camera, track.recording, track.tracklet))),
        "time": track.time_text(track.start)[:19].replace("T", " "),
        "picture": picture,
    }
