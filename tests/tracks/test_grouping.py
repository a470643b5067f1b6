"""Grouping, on generated vectors."""

import motmetrics
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lreid_plugins.evaluation.idf1 import idf1
from lreid_plugins.tracks import grouping
from lreid_plugins.tracks.sightings import (
    Sightings,
    likenesses,
    likenesses_to_people,
    track_mean,
    unit,
)
from lreid_plugins.tracks.threshold import Thresholds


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
    return Sightings(features.astype("f"), camera, camera, times, times * np.nan, piece + 1), truth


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


@pytest.mark.parametrize("people", [8, 20, 80])
def test_days_of_any_size_are_grouped_whatever_the_order_of_their_tracks(people):
    sightings, truth = walkers(people, noise=0.5)
    order = np.random.default_rng(1).permutation(len(truth))
    groups, again = grouped(sightings)[order], grouped(Sightings(*(c[order] for c in sightings)))
    assert idf1(groups, again, [1] * len(truth)) > 0.98
    assert score(sightings, truth) > 0.85


@pytest.mark.parametrize("people", [20, 60, 300])
@pytest.mark.parametrize("returning", [0, 0.3])
def test_one_camera_keeps_strangers_apart_and_finds_those_who_return(people, returning):
    rng = np.random.default_rng(0)
    truth = np.r_[:people, : int(returning * people)]
    outfits = rng.normal(size=(8, 32))[rng.integers(8, size=people)]
    looks = 0.6 * outfits + rng.normal(size=(people, 32))
    features = (looks[truth] + 0.3 * rng.normal(size=(len(truth), 32))).astype("f")
    camera = np.zeros(len(truth), int)
    times = rng.uniform(0, 2e4, len(truth))[:, None] + [0, 2]
    sightings = Sightings(features, camera, camera, times, times * np.nan, camera + 4)
    assert score(sightings, truth) > 0.94


@pytest.mark.parametrize("pairs_at_once", [7, 1000])
def test_a_known_person_counts_half_by_their_mean_and_half_by_their_nearest_track(
    pairs_at_once, monkeypatch
):
    monkeypatch.setattr("lreid_plugins.tracks.sightings.PAIRS_AT_ONCE", pairs_at_once)
    everyone = unit(np.random.default_rng(0).normal(size=(12, 8)).astype("f"))
    tracks, known = everyone[:5], everyone[5:]
    people = np.array([2, 0, 1, 0, 2, 2, 0])
    found = likenesses_to_people(tracks, known, people, np.ones(7, int), everyone)
    for person in range(3):
        theirs = known[people == person]
        to_mean = likenesses(tracks, theirs.mean(0, keepdims=True), everyone)[:, 0]
        to_nearest = likenesses(tracks, theirs, everyone).max(1)
        assert found[:, person] == pytest.approx((to_mean + to_nearest) / 2, abs=1e-5)


def in_outfits(truth):
    """People of a few kinds of clothes, seen at random by the cameras, without times."""
    rng = np.random.default_rng(0)
    people = truth.max() + 1
    outfits = rng.normal(size=(60, 48))[rng.integers(60, size=people)]
    looks = 0.85 * outfits + rng.normal(size=(people, 48))
    features = (looks[truth] + 0.4 * rng.normal(size=(len(truth), 48))).astype("f")
    camera, times = rng.integers(3, size=len(truth)), np.full((len(truth), 2), np.nan)
    return Sightings(features, camera, camera, times, times, np.full(len(truth), 4))


@pytest.mark.parametrize("named", [3, 30, 300])
def test_few_visitors_are_taken_for_named_people_however_many_those_are(named):
    visitors = named + np.arange(300)
    everyone = in_outfits(np.r_[:named, :named, visitors])
    appearance = everyone.appearance()
    scores = likenesses_to_people(
        appearance[named:], appearance[:named], np.arange(named), everyone.crops[:named], appearance
    )
    found = scores > Thresholds(everyone, appearance).recognition(named)
    assert found[named:].any(1).mean() < 0.03
    assert found[:named].diagonal().mean() > 0.9


def test_a_strong_model_keeps_look_alikes_apart():
    """Its features have many directions, so even a faint resemblance stands out."""
    rng = np.random.default_rng(0)
    person, camera = np.indices((200, 4)).reshape(2, -1)
    in_pairs, of_person = rng.normal(size=(2, 200, 256))
    features = 0.8 * in_pairs[person // 2] + of_person[person]
    features += 0.55 * rng.normal(size=features.shape)
    no_times = np.full((len(person), 2), np.nan)
    crops = np.ones_like(person)
    sightings = Sightings(features.astype("f"), camera, camera, no_times, no_times, crops)
    assert score(sightings, person) > 0.95


@pytest.mark.parametrize("clock_error", [0, 4])
def test_cameras_with_one_view_do_not_split_people_between_the_others(clock_error):
    """A twin's track is almost a copy, and so far more alike than a person's other tracks."""
    sightings, truth = walkers(noise=0.5)
    noise = 0.1 * np.random.default_rng(1).normal(size=sightings.features.shape)
    twins = sightings._replace(
        features=(sightings.features + noise).astype("f"),
        cameras=sightings.cameras + 3,
        recordings=sightings.recordings + 3,
        times=sightings.times + clock_error,
    )
    both = Sightings(*map(np.concatenate, zip(sightings, twins, strict=True)))
    assert score(both, np.tile(truth, 2)) > 0.95


def test_a_crop_of_somebody_else_is_left_out_of_its_tracks_mean():
    rng = np.random.default_rng(0)
    own, stray = rng.normal(size=32) + 0.3 * rng.normal(size=(4, 32)), rng.normal(size=(1, 32))
    for crops in (own, np.r_[own, stray]):
        assert track_mean(crops) == pytest.approx(unit(own).mean(0))


@pytest.mark.parametrize("clocks", [0, 5000])
def test_times_help_however_the_clocks_are_set(clocks):
    sightings, truth = walkers(clocks=clocks)
    assert score(sightings, truth) > max(0.9, score(untimed(sightings), truth) + 0.03)


def test_two_wings_that_share_nobody_are_hardly_linked():
    sightings, person = walkers(cameras=4, noise=0.5)
    wing = sightings.cameras // 2
    there = person % 2 == wing
    groups, wing = grouped(Sightings(*(column[there] for column in sightings))), wing[there]
    assert np.isin(groups, np.intersect1d(groups[wing == 0], groups[wing == 1])).mean() <= 0.05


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
        len(
            grouped(
                Sightings(np.ones((count, 4), "f"), cameras, cameras, times, times, cameras + 1)
            )
        )
        == count
    )
