"""Tracks that arrive as arrays."""

from datetime import UTC, datetime, timedelta
from itertools import product

import numpy as np
import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.data.generated import SITES, render
from lreid_plugins.evaluation.idf1 import idf1
from lreid_plugins.galleries.nearest import near_limits, nearest
from tests.galleries.tables import rows_of, write

MORNING = datetime(2026, 5, 4, 9, tzinfo=UTC)


def crops(person, camera, frames=range(4)):
    site = SITES["demo-plaza"]
    return [np.asarray(render(site, f"{person:04}/{camera}/{frame}.png")) for frame in frames]


def add(live, person, camera, tracklet, second, frames=range(4)):
    times = [MORNING + timedelta(seconds=second + frame) for frame in frames]
    return live.add(crops(person, camera, frames), camera, tracklet, times, channels="rgb")


@pytest.fixture
def live(model):
    with lp.LiveGallery("live.db", model) as opened:
        yield opened


def test_most_people_get_their_id_again_and_are_found_by_arrays(live, model):
    first = [add(live, person, "c1", person, 20 * person) for person in range(30)]
    again = [
        add(live, person, "c1", 100 + person, 900 + 20 * person, range(4, 8))
        for person in range(30)
    ]
    assert len(set(first)) >= 24 and np.equal(first, again).mean() > 0.7

    known = crops(7, "c1", [2])[0]
    found = live.search([known], top=1, channels="rgb")
    assert found[0][0].tracklet in ("7", "107") and found[0][0].near
    assert lp.search(model, [known], "live.db", top=1, tracks=True, channels="rgb")[0] == found[0]
    lp.find_people("live.db")
    lp.review_gallery("live.db", "review.html")
    assert lp.count_visits("live.db").days[0].date == "2026-05-04"


def test_a_running_track_grows_and_two_in_view_at_once_are_two_people(live):
    ids = [
        add(live, 1, "c1", tracklet, 0, frames) for frames in ([0, 1], [2, 3]) for tracklet in "ab"
    ]
    assert ids[0] == ids[2] != ids[1] == ids[3]
    assert [(t.crops, t.end - t.start) for t in lp.find_people("live.db").tracks] == [(4, 3)] * 2


def test_a_track_that_is_erased_while_it_runs_stays_erased(live):
    lp.erase_from_gallery("live.db", person=add(live, 1, "c1", 1, 0))
    assert add(live, 1, "c1", 1, 4) is None
    assert lp.find_people("live.db").tracks == []


def test_each_crop_needs_a_time_and_arrays_their_channels(live):
    with pytest.raises(lp.UserError, match="a time for each"):
        live.add(crops(1, "c1"), "c1", 1, [MORNING], channels="rgb")
    with pytest.raises(lp.UserError, match="channels"):
        live.add(crops(1, "c1"), "c1", 1, [MORNING] * 4)


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_a_stranger_is_not_near_and_a_few_tracks_cannot_tell(distance):
    gallery = torch.randn(100, 64, generator=torch.Generator().manual_seed(0))
    queries, gallery = torch.stack([gallery[1] + 0.5 * gallery[2], gallery[0]]), gallery[1:]
    found = nearest(queries, gallery, 1, distance)[0][:, 0]
    assert (found < torch.tensor(near_limits(queries, gallery, 99, distance))).tolist() == [
        True,
        False,
    ]
    assert near_limits(queries, gallery[:5], 5, distance) == [None, None]


def test_visitors_are_grouped_as_if_a_named_shopkeeper_were_not_there(model):
    def visitors_of(gallery, keepers_tracks):
        with lp.LiveGallery(gallery, model) as live:
            for person, camera in product(range(12), ("c1", "c2")):
                add(live, person, camera, person, 60 * person + 10 * int(camera[1]))
            for n in range(keepers_tracks):
                add(live, 50, "c1", f"keeper{n}", 60 * n + 30, range(4 * n, 4 * n + 4))
        lp.find_people(gallery, "people.csv", overwrite=True)
        named = [
            row | {"person": "keeper", "labelled_by": "me"}
            for row in rows_of("people.csv")
            if row["tracklet"].startswith("keeper")
        ]
        corrections = write("named.csv", named) if named else None
        tracks = lp.find_people(gallery, corrections=corrections, anew=True).tracks
        return [track for track in tracks if track.person != "keeper"]

    alone, beside = visitors_of("alone.db", 0), visitors_of("shop.db", 12)
    assert len(alone) == len(beside) == 24
    assert idf1([t.person for t in alone], [t.person for t in beside], [1] * 24) == 1
    assert [t.confidence for t in beside] == pytest.approx([t.confidence for t in alone], abs=1e-4)
