"""Standard sets as users really have them: twice, in part, converted, or as video."""

import json
import shutil
from itertools import product

import numpy as np
import pytest
from scipy.io import savemat

import lreid_plugins as lp
from tests.data.readers import trees
from tests.helpers import TINY, bench, picture


def test_a_derived_set_or_two_candidates_are_refused_by_name(tmp_path):
    trees.duke(tmp_path / "Occluded_Duke")
    with pytest.raises(lp.UserError, match=r"are not it: .*Occluded_Duke"):
        lp.load_domain("dukemtmcreid", tmp_path)
    trees.duke(tmp_path / "DukeMTMC-reID")
    (tmp_path / "duke").symlink_to("DukeMTMC-reID")
    assert lp.load_domain("dukemtmcreid", tmp_path).root.resolve().name == "DukeMTMC-reID"
    trees.duke(tmp_path / "duke_old/inner")
    with pytest.raises(lp.UserError, match=r"could each be dukemtmcreid: .*duke_old/inner"):
        lp.load_domain("dukemtmcreid", tmp_path)


def test_an_incomplete_set_says_what_is_missing_and_where_it_comes_from(tmp_path):
    trees.cuhk03_raw(tmp_path / "cuhk03")
    trees.msmt17(tmp_path / "MSMT17")
    for file in (*tmp_path.glob("cuhk03/*protocol*"), tmp_path / "MSMT17/list_query.txt"):
        file.unlink()
    with pytest.raises(lp.UserError, match=r"no cuhk03_new_protocol_config_detected.mat.*Zhong"):
        lp.load_domain("cuhk03", tmp_path)
    with pytest.raises(lp.UserError, match=r"MSMT17 has no list_query.txt.*its authors"):
        lp.load_domain("msmt17", tmp_path)


@pytest.mark.parametrize(
    ("name", "folder", "variant"),
    [
        ("msmt17", "MSMT17", "Market-style copy"),
        ("cuhk03", "cuhk03", "boxes unknown"),
        ("cuhk03", "cuhk03_detect", "detected"),
    ],
)
def test_market_style_copies_are_read(tmp_path, name, folder, variant):
    trees.lpw(tmp_path / folder)
    domain = lp.load_domain(name, tmp_path)
    assert ([len(part) for part in domain.parts().values()], domain.variant) == (
        [12, 3, 6],
        variant,
    )


def test_without_duke_the_orders_point_to_lpw(tmp_path):
    refused = bench("--strategy=sft", "--benchmark=order1", "--data-root", tmp_path)
    assert refused.exit_code == 2
    assert "It was withdrawn. The benchmarks order1-lpw" in refused.stderr


def test_a_run_warns_of_counts_unlike_the_published_ones_and_records_them(tmp_path, caplog):
    trees.viper(tmp_path / "viper")
    result = lp.run("sft", domains=["viper"], data_root=tmp_path, recipe="demo", settings=TINY)
    mismatch = "query has 4 images of 4 people; published: 316 of 316"
    assert mismatch in caplog.text
    assert mismatch in result.setup["domains"]["viper"]["unlike_published"]


def mars(folder):
    def tracklets(people):
        return [f"{person}C{camera}T0001" for person, camera in product(people, "12")]

    tested = tracklets(["00-1", "0000", "0002", "0004", "0006"])
    for part, own in (("train", tracklets(["0001", "0003", "0005", "0007"])), ("test", tested)):
        for tracklet, frame in product(own, "123"):
            picture(folder / f"bbox_{part}/{tracklet[:4]}/{tracklet}F00{frame}.jpg")
    (folder / "info").mkdir()
    names = [f"{tracklet}F00{frame}.jpg" for tracklet, frame in product(tested, "123")]
    (folder / "info/test_name.txt").write_text("\n".join(names))
    rows = [[3 * place + 1, 3 * place + 3, 0, 0] for place in range(len(tested))]
    savemat(folder / "info/tracks_test_info.mat", {"track_test_info": np.array(rows)})
    savemat(folder / "info/query_IDX.mat", {"query_IDX": np.array([[5, 8, 9]])})


def test_mars_is_scored_by_the_mean_of_each_tracklet(tmp_path):
    mars(tmp_path / "data/MARS")
    arguments = {"domains": ["mars"], "data_root": "data", "recipe": "demo"}
    result, domain = lp.run("sft", **arguments, settings=TINY), lp.load_domain("mars", "data")
    assert [r[1:3] for r in domain.query[::3]] == [("0002", "1"), ("0004", "2"), ("0006", "1")]
    sides = domain.query, domain.gallery
    embed = lp.Embedder(result.folder).embed_records
    means = [embed(domain, side).unflatten(0, (-1, 3)).mean(1) for side in sides]
    labels = [[record[field] for record in side[::3]] for field in (1, 2) for side in sides]
    expected = lp.evaluate_retrieval(*means, *labels).mAP
    cell = result.steps[0]["scores"]["mars"]
    assert (len(means[1]), cell["queries"], cell["mAP"]) == (8, 3, pytest.approx(expected))
    assert result.setup["domains"]["mars"]["protocol"] == "tracklet"
    for more in ([], ["--stored-gallery"], ["--against-step=0", "--margin=100"]):
        shown = bench("eval", result.folder, "--domain=mars", "--json", *more)
        assert json.loads(shown.stdout)["mAP"] == pytest.approx(expected, abs=1e-3)

    by_image = lp.run("sft", **arguments, settings=TINY | {"data.protocol": "image"})
    assert by_image.steps[0]["scores"]["mars"]["queries"] == 9
    assert len(lp.load_study(result.folder, by_image.folder).sections()) == 2
    shutil.rmtree("data/MARS/info")
    with pytest.raises(lp.UserError, match=r"no info/test_name.txt.*MARS-evaluation"):
        lp.load_domain("mars", "data")


def test_own_tracklets_are_pooled_on_request(tmp_path):
    for person, camera, frame in product("abcd", "12", "123"):
        picture(tmp_path / f"site/{person}/{camera}/t/{frame}.jpg")
    assert not lp.load_domain("site").by_tracklet
    assert lp.load_domain("site", protocol="tracklet").by_tracklet
    assert not lp.load_domain("demo-plaza", protocol="tracklet").by_tracklet


def test_prid_video_keeps_the_long_pairs_of_the_shared_people(tmp_path):
    trees.prid(tmp_path / "prid2011/single_shot")
    for person, side in product((1, 2, 3, 4, 5, 201), "ab"):
        (place := tmp_path / f"prid2011/multi_shot/cam_{side}/person_{person:04}").mkdir(
            parents=True
        )
        for frame in range(21 if (person, side) == (3, "b") else 22):
            (place / f"{frame:04}.png").touch()
    domain = lp.load_domain("prid-video", tmp_path, frames_per_tracklet=4)
    assert [tuple(split.values()) for split in domain.counts().values()] == [
        (16, 2, 2),
        (8, 2, 1),
        (8, 2, 1),
    ]
    assert {record.identity for record in (*domain.train, *domain.test)} == set("1245")
    assert domain.unlike_published[1] == "query has 2 tracklets of 2 people; published: 89 of 89"
