import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torchreid import metrics, utils

import lreid_plugins as lp
from lreid_plugins.evaluation import reranking, retrieval


def line(*values):
    return np.array(values, dtype=np.float32)[:, None]


def torchreid_distances(left, right, distance):
    return metrics.compute_distance_matrix(
        torch.tensor(left), torch.tensor(right), distance
    ).numpy()


@given(st.integers(0, 10**6), st.integers(2, 12), st.sampled_from(["cosine", "euclidean"]))
def test_agrees_with_torchreid(seed, people, distance):
    rng = np.random.default_rng(seed)
    query, gallery = rng.normal(size=(15, 6)), rng.normal(size=(70, 6))
    labels = [rng.integers(top, size=n) for top in (people, 3) for n in (15, 70)]
    cmc, mAP = metrics.evaluate_rank(
        torchreid_distances(query, gallery, distance), *labels, max_rank=20, use_cython=False
    )
    found = lp.evaluate_retrieval(query, gallery, *labels, distance=distance)
    assert found.mAP == pytest.approx(mAP, abs=1e-6)
    np.testing.assert_allclose(found.cmc[:20], cmc, atol=1e-6)


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=25))
def test_ties_go_by_gallery_order(gallery):
    hits = [hit for _, hit in sorted(gallery, key=lambda item: item[0])]
    assume(any(hits))
    precisions = [sum(hits[: rank + 1]) / (rank + 1) for rank, hit in enumerate(hits) if hit]
    positions, ids = zip(*gallery, strict=True)
    found = lp.evaluate_retrieval(line(0), line(*positions), [True], ids, distance="euclidean")
    assert found.mAP == pytest.approx(np.mean(precisions))
    assert found.mINP == pytest.approx(precisions[-1])


def test_a_small_gallery_by_hand():
    """torchreid fails here: its queries keep different numbers of images, fewer than max_rank."""
    found = lp.evaluate_retrieval(
        line(0, 5, 9),
        line(1, 2, 3, 4, 5),
        ["a", "b", "absent"],
        ["a", "b", "a", "b", "a"],
        ["x", "x", "x"],
        ["x", "y", "y", "y", "y"],
        "euclidean",
    )
    # a: the first is dropped, then b a b a. b: a b a b a.
    assert found.mAP == pytest.approx((1 / 2 + 2 / 4) / 2)
    assert found.cmc[[0, 1, 19]].tolist() == [0, 1, 1]
    assert (found.mINP, found.skipped_queries) == (0.5, 1)


def test_chunks_change_nothing_and_inputs_stay_as_they_were(monkeypatch):
    torch.manual_seed(0)
    query, gallery = torch.randn(23, 8, requires_grad=True), torch.randn(50, 8)
    arguments = query, gallery, torch.arange(23) % 5, torch.arange(50) % 5
    before, whole = gallery.clone(), lp.evaluate_retrieval(*arguments)
    monkeypatch.setattr(retrieval, "CHUNK_ELEMENTS", 200)
    assert lp.evaluate_retrieval(*arguments).mAP == whole.mAP
    assert torch.equal(before, gallery)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((line(np.nan), line(1), [1], [1]), "not finite"),
        ((line(1), line(1, -np.inf), [1], [1, 1]), "gallery features are not finite"),
        ((line(1e30), line(1e30), [1], [1]), "overflow"),
        ((line(1), line(1), [1], [2]), "occurs in the gallery"),
        ((line(1), line(1), [1], [1], [0], [0]), "camera rule"),
        ((line(1), line(1), [1], [1], [0]), "both"),
        ((line(1), line(1), [1, 2], [1]), "one id for each"),
        ((line(1), np.ones((1, 2)), [1], [1]), "one model"),
        ((line(1), line(), [1], []), "a row for each"),
        ((line(1), line(1), [1], [1], None, None, "manhattan"), "cosine or euclidean"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(lp.UserError, match=cause):
        lp.evaluate_retrieval(*arguments)


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
@pytest.mark.parametrize(("queries", "gallery"), [(20, 90), (3, 9)])
def test_reranking_agrees_with_torchreid(distance, queries, gallery, monkeypatch):
    monkeypatch.setattr(reranking, "CHUNK_ELEMENTS", 500)
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(8, 16))[rng.integers(8, size=queries + gallery)]
    features = (centres + rng.normal(size=centres.shape)).astype(np.float32)
    q, g = features[:queries], features[queries:]
    pairs = (torchreid_distances(*pair, distance) for pair in ((q, g), (q, q), (g, g)))
    found = list(reranking.reranked_rows(features, queries, distance))
    np.testing.assert_allclose(found, utils.re_ranking(*pairs), atol=1e-5)
