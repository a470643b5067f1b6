from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import lreid_plugins as lp
from lreid_plugins.data import images
from lreid_plugins.data.augment import MEAN, augment, normalise
from lreid_plugins.data.sampler import IdentitySampler
from lreid_plugins.data.splitting import split_identities, split_queries, thin_tracklets
from lreid_plugins.data.verify import unmatched_queries
from lreid_plugins.evaluation.scoring import domain_retrieval
from lreid_plugins.settings import AugmentSettings, DataSettings, TrainSettings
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
