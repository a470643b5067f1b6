"""Grouping, on generated vectors."""

import motmetrics
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from lreid_plugins.evaluation.idf1 import idf1
from lreid_plugins.tracks import grouping
from lreid_plugins.tracks.sightings import Sightings


def walkers(people=120, cameras=3, noise=0.7, shared=True, clocks=0):
    """Each passes the cameras a minute apart, and is cut into two tracks at each."""
    rng = np.random.default_rng(0)
    person, camera, piece = np.indices((people, cameras, 2)).reshape(3, -1)
    truth = person if shared else person * cameras + camera
    features = (
        rng.normal(size=(truth.max() + 1, 32))[truth] + rng.normal(size=(cameras, 32))[camera]
    )
    features += noise * rng.normal(size=features.shape)
    start = rng.uniform(0, 2e4, people)[person] + (60 + clocks) * camera + 4 * piece
    times = (start + rng.uniform(0, 1, len(start)))[:, None] + [0, 2]
    return Sightings(features.astype("f"), camera, camera, times, times * np.nan), truth


def untimed(sightings):
    return sightings._replace(times=sightings.frames)


def grouped(sightings):
    count = len(sightings.cameras)
    return grouping.group_tracks(sightings, np.arange(count), np.zeros(count, bool)).groups


def score(sightings, truth):
    return idf1(truth, grouped(sightings), [1] * len(truth))


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=12
    )
)
def test_idf1_is_that_of_motmetrics(tracks):
    frames = motmetrics.MOTAccumulator(auto_id=True)
    for true, guessed, boxes in tracks:
        for _ in range(boxes):
            frames.update([true], [guessed], [[0]])
    expected = motmetrics.metrics.create().compute(frames, metrics=["idf1"])["idf1"].item()
    assert idf1(*zip(*tracks, strict=True)) == pytest.approx(expected)


def test_the_rounds_give_scipys_average_linkage():
    sightings, count = untimed(walkers(people=5, noise=1)[0]), 30
    ours = grouping._Linkage(sightings, np.arange(count), np.zeros(count, bool))
    scores = ours.appearance @ ours.appearance.T - ours.hubness - ours.hubness[:, None]
    tree = linkage(squareform(2 - scores, checks=False), "average")
    expected, found = fcluster(tree, 2 - ours.threshold, "distance"), ours.joined(np.arange(count))
    assert 1 < len(set(found)) < count
    assert ((found[:, None] == found) == (expected[:, None] == expected)).all()


@pytest.mark.parametrize("clocks", [0, 5000])
def test_times_help_however_the_clocks_are_set(clocks):
    sightings, truth = walkers(clocks=clocks)
    assert score(sightings, truth) > max(0.9, score(untimed(sightings), truth) + 0.03)


def test_cameras_that_share_nobody_are_hardly_linked():
    sightings, _ = walkers(cameras=2, noise=0.4, shared=False)
    groups = grouped(untimed(sightings))
    assert (
        np.isin(groups, np.intersect1d(*(groups[sightings.cameras == c] for c in (0, 1)))).mean()
        <= 0.05
    )


@pytest.mark.parametrize("clock", ["times", "frames"])
def test_twins_in_one_camera_at_once_are_two_people(clock):
    sightings = untimed(walkers(noise=0.1)[0])
    spans = np.full((len(sightings.cameras), 2), np.nan)
    for second, same in (([5, 9], True), ([4, 9], False), ([2, 2], False)):
        spans[:2] = [0, 5], second
        groups = grouped(sightings._replace(**{clock: spans}))
        assert (groups[0] == groups[1]) == same


def test_known_people_never_join_and_new_tracks_join_them():
    sightings, truth = walkers(noise=0.2)
    known = sightings.cameras < 2
    before = np.where(known, 2 * truth + sightings.cameras, 1000 + np.arange(len(truth)))
    before = np.unique(before, return_inverse=True)[1]
    groups = grouping.group_tracks(sightings, before, known).groups
    assert len(set(groups[known])) == len(set(before[known]))
    assert np.isin(groups[~known], groups[known]).mean() > 0.95


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_identical_tracks_are_no_error(count):
    cameras, times = np.arange(count), np.zeros((count, 2))
    assert (
        len(grouped(Sightings(np.ones((count, 4), "f"), cameras, cameras, times, times))) == count
    )


@pytest.mark.parametrize("outfit", [0, 1])
def test_the_threshold_rises_only_where_many_strangers_dress_alike(outfit):
    rng = np.random.default_rng(0)
    looks = outfit * rng.normal(size=(40, 96))[np.arange(480) % 40] + rng.normal(size=(480, 96))
    people, cameras = np.arange(480).repeat(2), np.tile([0, 1], 480)
    features, unknown = looks[people] + 0.5 * rng.normal(size=(960, 96)), np.full((960, 2), np.nan)
    sightings = Sightings(features, cameras, cameras, unknown, unknown)
    links = grouping._Linkage(sightings, np.arange(960), np.zeros(960, bool))
    before = links.threshold
    links.allow_for_lookalikes(people)
    assert (links.threshold > before) == bool(outfit)
