import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import lreid_plugins as lp
from lreid_plugins.config.settings import AugmentSettings, DataSettings, TrainSettings
from lreid_plugins.data.loading import images
from lreid_plugins.data.loading.augment import MEAN, STD, augment, draw_augmentation, normalise
from lreid_plugins.data.loading.sampler import IdentitySampler
from lreid_plugins.data.selection import select_training
from lreid_plugins.data.splitting import split_identities, split_queries, thin_tracklets
from lreid_plugins.data.verify import unmatched_queries
from lreid_plugins.evaluation.scoring import domain_retrieval, pool
from tests.helpers import tiny_domains

small = st.integers(0, 3).map(str)


@given(
    st.lists(st.tuples(st.integers(0, 7).map(str), small, small), min_size=1),
    st.booleans(),
    st.booleans(),
    st.integers(),
)
def test_a_seeded_split_is_a_partition_that_keeps_people_and_tracklets_whole(
    rows, cameras, tracklets, seed
):
    records = [
        lp.Record(f"{index}.jpg", person, camera if cameras else None, track if tracklets else None)
        for index, (person, camera, track) in enumerate(rows)
    ]
    train, test = split_identities(records, DataSettings(split_seed=seed))
    query, gallery = split_queries(test, seed)
    assert Counter(train + query + gallery) == Counter(records)
    assert not {r.identity for r in train} & {r.identity for r in test}
    assert not {r[1:] for r in query if r.tracklet} & {r[1:] for r in gallery}
    assert unmatched_queries(lp.Domain("d", train, query, gallery, root=".")) == ([], [])
    assert bool(query) == (
        len({(r.identity, r.view) for r in records}) > len({r.identity for r in records})
    )


def test_a_tracklet_is_never_its_own_match():
    query = [lp.Record("q", "a", None, "1")]
    gallery = [
        lp.Record("same", "a", None, "1"),
        lp.Record("x", "b"),
        lp.Record("y", "a", None, "2"),
    ]
    features = torch.arange(4.0)[:, None].numpy()
    domain = lp.Domain("d", (), query, gallery, root=".")
    assert domain_retrieval(domain, features, "euclidean").scores.mAP == 0.5


def test_thinning_keeps_evenly_spaced_frames():
    records = [lp.Record(f"f{n}.jpg", "a", None, "1") for n in range(12)] + [lp.Record("z", "a")]
    assert [r.path for r in thin_tracklets(records, 3)] == ["f2.jpg", "f6.jpg", "f10.jpg", "z"]


@given(st.lists(st.integers(1, 6), min_size=4, max_size=15), st.integers(0, 20))
def test_batches_are_p_by_k_and_go_round_the_people(sizes, round_):
    labels = [person + 100 for person, size in enumerate(sizes) for _ in range(size)][::-1]
    settings = TrainSettings(identities_per_batch=4, images_per_identity=3)
    sampler, batches, people = IdentitySampler(labels, settings, 0), len(sizes) // 4, []
    for iteration in range(round_ * batches, (round_ + 1) * batches):
        batch = sampler.batch(iteration)
        assert batch == IdentitySampler(labels, settings, 0).batch(iteration)
        counts = Counter(labels[index] for index in batch)
        assert list(counts.values()) == [3] * 4
        assert all(batch.count(i) == 1 for i in batch if sizes[labels[i] - 100] >= 3)
        people += counts
    assert len(set(people)) == len(people)


def test_each_image_gets_its_own_flip_and_crop():
    torch.manual_seed(0)
    image = torch.randint(1, 256, (3, 8, 4), dtype=torch.uint8)
    padded = F.pad(image, (1, 1, 1, 1))
    crops = [padded[:, top : top + 8, left : left + 4] for top in range(3) for left in range(3)]
    possible = torch.stack([normalise(c) for crop in crops for c in (crop, crop.flip(2))])
    batch = augment(image.expand(300, -1, -1, -1), AugmentSettings(pad=1))
    equal = (batch[:, None] == possible).flatten(2).all(2)
    assert equal.any(1).all()
    assert equal.any(0).all()


def test_erasing_has_its_published_chance_area_and_fill():
    torch.manual_seed(0)
    batch = augment(torch.zeros(400, 3, 64, 32, dtype=torch.uint8), AugmentSettings(erase=0.5))
    areas = (batch[:, 2] == MEAN[2]).float().mean((1, 2))
    assert (areas > 0).float().mean() == pytest.approx(0.5, abs=0.08)
    assert 0.015 < areas[areas > 0].min() < 0.05 < 0.35 < areas.max() < 0.42


def test_the_cache_is_bounded_and_gives_back_each_image(monkeypatch):
    monkeypatch.setattr(images, "SLAB_BYTES", 1 << 20)  # Two images a slab.
    (domain,) = tiny_domains(1)
    cache = images.ImageCache((512, 256), megabytes=2)
    decoded = [cache.get(domain, record.path) for record in domain.train[:7]]
    assert len(cache) == 5
    for record, image in zip(domain.train, decoded, strict=False):
        assert torch.equal(cache.get(domain, record.path), image)


def test_streams_keep_identities_apart_and_hold_validation_out():
    *seen, unseen = tiny_domains(3, train=9)
    benchmark = lp.make_benchmark(seen, [unseen], train_identities=4, validation_identities=3)
    experiences = [experience for stream in benchmark.streams.values() for experience in stream]
    labels = [label for experience in experiences for label in set(experience.dataset.targets)]
    assert (len(experiences), len(labels)) == (7, len(set(labels)))
    assert {r.identity for r in benchmark.train_stream[0].domain.train} == {
        "0000",
        "0001",
        "0002",
        "0003",
    }
    assert {r.identity for r in benchmark.validation_stream[0].domain.test} == {
        "0006",
        "0007",
        "0008",
    }
    image, label, task = benchmark.train_stream[1].dataset[0]
    assert (image.shape, image.dtype, label, task) == ((3, 128, 64), torch.float32, 4, 0)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=6), st.integers(2, 7), st.integers(0, 9))
def test_even_repeats_give_each_image_before_any_comes_twice(sizes, k, iteration):
    labels = [person for person, size in enumerate(sizes) for _ in range(size)]
    settings = TrainSettings(identities_per_batch=2, images_per_identity=k, even_repeats=True)
    batch = IdentitySampler(labels, settings, 0).batch(iteration)
    for own in (batch[:k], batch[k:]):
        times = [own.count(i) for i, label in enumerate(labels) if label == labels[own[0]]]
        assert (sum(times), max(times) - min(times) <= 1) == (k, True)


def test_unmixed_batches_are_of_one_domain_and_shared_by_the_root_of_its_size():
    labels = [person for person in range(16) for _ in range(9 if person < 8 else 1)]
    settings = TrainSettings(identities_per_batch=4, images_per_identity=1, mix_domains=False)
    sampler = IdentitySampler(labels, settings, 0, first_labels=[8])
    batches = [[labels[index] for index in sampler.batch(i)] for i in range(80)]
    domains = [{label // 8 for label in batch} for batch in batches]
    assert (domains.count({0}), domains.count({1})) == (60, 20)
    assert Counter(label for batch in batches for label in batch) == {
        person: 30 if person < 8 else 10 for person in range(16)
    }


def test_a_domain_that_cannot_fill_a_batch_is_still_trained_on():
    settings = TrainSettings(identities_per_batch=4, images_per_identity=1, mix_domains=False)
    sampler = IdentitySampler(list(range(10)), settings, 0, first_labels=[2])
    assert {index for i in range(30) for index in sampler.batch(i)} == set(range(10))


def test_colour_by_its_formula():
    images = torch.randint(256, (5, 3, 2, 2), dtype=torch.uint8)
    torch.manual_seed(1)
    settings = AugmentSettings(flip=0, pad=0, colour=2)
    draw_augmentation(images.shape, AugmentSettings(pad=0))  # The crops are drawn first.
    draws = torch.randn(5, 6).tolist()
    torch.manual_seed(1)
    for image, found, (gain, *tint, gamma, saturation) in zip(
        images, augment(images, settings), draws, strict=True
    ):
        lit = [
            min(1, value / 255 * math.exp(0.5 * gain + 0.16 * own)) ** math.exp(0.4 * gamma)
            for value, own in zip(image[:, 0, 1].tolist(), tint, strict=True)
        ]
        grey = sum(lit) / 3
        expected = [min(1, max(0, grey + math.exp(0.5 * saturation) * (v - grey))) for v in lit]
        shown = found[:, 0, 1] * torch.tensor(STD) + torch.tensor(MEAN)
        assert shown.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("colour", "shades"), [(0, 1), ("true", 8), (0.5, 8)])
def test_colour_differs_from_image_to_image(colour, shades):
    grey = torch.full((8, 3, 4, 4), 99, dtype=torch.uint8)
    assert len(augment(grey, AugmentSettings(pad=0, colour=colour))[:, 0, 0, 0].unique()) == shades


def test_with_two_cameras_one_gives_all_the_validation_queries():
    records = [lp.Record(f"{p}{c}{n}", p, c) for p in "0123456" for c in "ab" for n in "12"]
    domain = lp.Domain("d", [*records, lp.Record("alone", "7", "a")], root=".")
    settings = DataSettings(validation_identities=6, validation_cameras="apart")
    held = select_training(domain, settings).validation
    assert [r.path for r in held.query] == [f"{p}a{n}" for p in "23456" for n in "12"]
    assert [r.path for r in held.gallery] == [f"{p}b{n}" for p in "23456" for n in "12"]


def test_a_cross_camera_domain_drops_the_strangers_of_the_querys_camera():
    query = [lp.Record("q", "a", "1")]
    gallery = [lp.Record("x", "b", "1"), lp.Record("y", "b", "2"), lp.Record("z", "a", "2")]
    features = torch.arange(4.0)[:, None].numpy()
    plain, strict = (
        domain_retrieval(
            lp.Domain("d", (), query, gallery, Path(), cross_camera=c), features, "euclidean"
        )
        for c in (False, True)
    )
    assert (plain.scores.mAP, strict.scores.mAP) == (1 / 3, 1 / 2)
    # Pooled, another domain's camera 1 is another camera.
    far = replace(strict, features=features + 0.1)
    assert pool([plain, far]).scores.average_precisions.tolist() == [1 / 5, 1 / 5]
