"""A manifest's other columns, and the clothes rule."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lreid_plugins as lp
from lreid_plugins.evaluation.scoring import domain_retrieval, pool
from tests.helpers import TINY, bench, contents

RULE = {"data.clothes_rule": True}


def clothes_of(record):
    return "ab"[sum(record.path.encode()) % 2]


def manifest(folder, name="site.csv", header="path,person,camera,Clothes ID, Mood", separator=","):
    records = lp.Domain.from_folder(folder).records
    rows = {
        f"{folder / r.path},{r.identity},{r.camera},{clothes_of(r)},calm {r.identity}"
        for r in records
    }
    Path(name).write_text("\n".join([header, *sorted(rows)]).replace(",", separator))
    return Path(name)


@dataclass(eq=False)
class Reader(lp.StrategyPlugin):
    name = "reader"

    def losses(self, step):
        moods = self.current_domain.attributes["mood"]
        assert step.attributes["mood"] == [moods[place] for place in step.indices]
        pairs = set(zip(step.labels.tolist(), step.attributes["mood"], strict=True))
        step.log("moods for each person", len(pairs) / len(step.labels.unique()))
        return {}


def test_attributes_reach_methods_and_metrics_also_after_a_resume(sites, tiny):
    Path("metric.py").write_text(
        "import lreid_plugins as lp\n"
        "@lp.hookimpl\n"
        "def lreid_metrics():\n"
        "    return [lp.MetricSpec('moods', '', lambda r: len(set(r.attributes['mood'])))]\n"
    )
    site = manifest(sites / "plaza")
    arguments = tiny | {"domains": [site], "unseen": [], "plugins": ["metric.py"]}
    with pytest.raises(lp.Interrupted):
        lp.run(Reader(), **arguments, output="run", max_time=0)
    site.write_text(site.read_text().replace("calm", "cross"))
    result = lp.resume("run", plugins=["metric.py", Reader])
    assert result.matrix.score(1, "site", "moods") == 5
    assert "moods for each person,1" in Path("run/losses.csv").read_text()
    lp.run(Reader(), **arguments, output="edited")
    assert [len(groups) for groups in lp.load_study("run", "edited").sections()] == [2]
    lp.purge("run", "site", plugins=["metric.py", Reader])
    assert not any(b"calm" in content for content in contents("run").values())


def average_precision(distances, correct):
    ranks = np.flatnonzero(correct[np.argsort(distances, kind="stable")]) + 1
    return np.mean(np.arange(1, len(ranks) + 1) / ranks)


@given(st.integers(0, 10**6))
def test_a_match_in_the_same_clothes_is_dropped_and_a_stranger_in_them_stays(seed):
    rng = np.random.default_rng(seed)
    features, (people, cameras, clothes) = rng.normal(size=(60, 4)), rng.integers(3, size=(3, 60))
    expected = []
    for query in range(10):
        same = people[10:] == people[query]
        kept = ~(same & ((cameras[10:] == cameras[query]) | (clothes[10:] == clothes[query])))
        distances = np.linalg.norm(features[10:] - features[query], axis=1)
        expected += [average_precision(distances[kept], same[kept])] if same[kept].any() else []
    halves = [half for whole in (features, people, cameras) for half in np.split(whole, [10])]
    found = lp.evaluate_retrieval(*halves, "euclidean", clothes=np.split(clothes, [10]))
    assert found.mAP == pytest.approx(np.mean(expected))


def test_a_run_scores_by_the_rule_and_says_so(sites, tiny):
    site = manifest(sites / "plaza", header="Path;Person;Camera;OUTFIT;mood", separator=";")
    result = lp.run("sft", **tiny | {"domains": [site], "settings": TINY | RULE}, output="run")
    domain, embedder = lp.Domain.from_csv(site), lp.Embedder("run")
    sides = domain.query, domain.gallery
    features = [embedder.embed_records(domain, side) for side in sides]
    labels = [[getattr(r, name) for r in side] for name in ("identity", "camera") for side in sides]
    clothes = [[domain.attribute("clothes", r) for r in side] for side in sides]
    changing = lp.evaluate_retrieval(*features, *labels, clothes=clothes).mAP
    assert result.matrix.score(1, "site") == pytest.approx(changing)
    assert changing != pytest.approx(lp.evaluate_retrieval(*features, *labels).mAP)
    assert "same clothes are dropped: site." in bench("report", "run").stdout


def test_pooling_keeps_each_domains_own_rule(sites):
    domains = [
        lp.Domain.from_csv(manifest(sites / "plaza"), clothes_rule=on) for on in (True, False)
    ]
    parts = [domain_retrieval(d, np.ones((len(d.test), 2), "f"), "cosine") for d in domains]

    def matches(retrieval):
        labels = retrieval.labels
        return [len(labels.matches_and_dropped(query)[0]) for query in range(retrieval.queries)]

    assert matches(pool(parts)) == matches(parts[0]) + matches(parts[1])
    assert sum(matches(parts[0])) < sum(matches(parts[1]))


def test_the_rule_needs_every_test_images_clothes(sites):
    site = manifest(sites / "plaza")
    site.write_text(site.read_text().replace(",a,", ",N/A,", 1))
    assert lp.Domain.from_csv(site).attributes.keys() == {"clothes", "mood"}
    with pytest.raises(lp.UserError, match=r"row \d+: fill them in"):
        lp.Domain.from_csv(site, clothes_rule=True)
