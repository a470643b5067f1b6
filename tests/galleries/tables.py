"""The tables that go into a gallery, and come out of it."""

import csv
from pathlib import Path

import lreid_plugins as lp
from lreid_plugins.galleries import database


def rows_of(file):
    with Path(file).open(encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text))


def write(file, rows, **options):
    with Path(file).open("w", newline="") as text:
        writer = csv.DictWriter(text, rows[0], **options)
        writer.writeheader()
        writer.writerows(rows)
    return file


def people(gallery, **arguments):
    return {(t.camera, t.tracklet): t.person for t in lp.find_people(gallery, **arguments).tracks}


def true_person(camera, tracklet):
    """Of the cameras of tests/scenes.py."""
    return int(tracklet) + ["door", "hall", "yard"].index(camera)


def guess(gallery, id_of):
    """As if the model had given each track the id that `id_of` gives its camera and true person."""
    with database.opened(gallery, writes=True) as store:
        for track in store.tracks():
            person = id_of(track.camera, true_person(track.camera, track.tracklet))
            store.execute("UPDATE tracks SET person = ? WHERE id = ?", (f"p{person}", track.id))
        store.note(last_number=999)
