import json
import shutil
from itertools import islice, product

import numpy as np
import pytest
from PIL import Image
from torchreid import data as torchreid_data

import lreid_plugins as lp
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.readers.standard import PREPARERS
from lreid_plugins.data.selection import select_training
from tests.data.readers import trees
from tests.helpers import TINY, bench, contents, picture

COUNTS = {  # Images and people of train, query and gallery.
    "market1501": [12, 6, 3, 3, 7, 4],
    "dukemtmcreid": [12, 6, 3, 3, 6, 3],
    "cuhksysu": [24, 6, 3, 3, 3, 3],
    "msmt17": [12, 6, 3, 3, 6, 3],
    "cuhk03": [12, 6, 3, 3, 6, 3],
    "lpw": [12, 6, 3, 3, 6, 3],
    "viper": [8, 4, 4, 4, 4, 4],
    "prid": [6, 3, 3, 3, 5, 5],
    "grid": [4, 2, 4, 4, 5, 5],
    "ilids": [12, 3, 4, 4, 4, 4],
    "cuhk01": [12, 3, 8, 4, 8, 4],
    "cuhk02": [16, 8, 2, 2, 2, 2],
    "sensereid": [0, 0, 3, 3, 9, 9],
}


def counts(domain):
    return [split[key] for split in domain.counts().values() for key in ("images", "identities")]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return trees.everything(tmp_path_factory.mktemp("standard") / "run1_c2 [données]")


@pytest.mark.parametrize(("layout", "case"), [(0, str), (1, str.upper), (2, str), (2, str.lower)])
def test_every_set_under_every_layout_and_case(tmp_path, root, layout, case):
    other = trees.everything(tmp_path / "data", layout)
    for path in sorted(other.rglob("*"), reverse=True):
        if not any(part.lower().startswith("msmt") for part in path.parts) or path.is_dir():
            path.rename(path.with_name(case(path.name)))
    before = contents(other)
    for name, expected in COUNTS.items():
        domain = lp.load_domain(name, other)
        assert counts(domain) == expected, name
        assert all((domain.root / record.path).is_file() for record in domain.test)
        assert not {r.identity for r in domain.train} & {r.identity for r in domain.test}
        assert [r[1:] for r in domain.test] == [r[1:] for r in lp.load_domain(name, root).test]
    assert contents(other) == before


def test_a_root_that_is_a_link_or_one_level_off(tmp_path, root):
    (tmp_path / "link").symlink_to(root)
    for place in (tmp_path / "link", root.parent, root / "market1501"):
        assert counts(lp.load_domain("market1501", place)) == COUNTS["market1501"]


def test_cameras(root):
    def cameras(name, split):
        return {record.camera for record in getattr(lp.load_domain(name, root), split)}

    assert cameras("msmt17", "train") == {"0", "14"}
    assert (cameras("cuhk01", "query"), cameras("cuhk01", "gallery")) == ({"0"}, {"1"})
    assert (cameras("cuhk02", "query"), cameras("cuhk02", "gallery")) == ({"8"}, {"9"})
    assert cameras("cuhksysu", "query") != cameras("cuhksysu", "gallery")


def test_random_splits_are_the_same_on_every_machine_and_follow_the_split_seed(root):
    def trained(**settings):
        return sorted(
            {record.identity for record in lp.load_domain("viper", root, **settings).train}
        )

    assert trained() == ["2", "4", "5", "7"]
    assert trained(split_seed=1) != trained()


def test_a_users_split_files(tmp_path, root):
    def listed(camera, people):
        return [[f"C:\\old\\VIPeR\\{camera.format(person)}", person, 0] for person in people]

    first, second = "cam_a\\{:03}_45.bmp", "cam_b\\{:03}_90.bmp"
    viper = {
        "train": listed(first, [0]),
        "query": listed(second, [5]),
        "gallery": listed(first, [5, 6]),
    }
    (tmp_path / "viper.json").write_text(json.dumps([viper]))
    (tmp_path / "prid.json").write_text(json.dumps([{"train": [1], "test": [2, 3, 4, 5, 6]}]))
    files = {"viper": "viper.json", "prid": "prid.json", "ilids": "viper.json"}
    assert lp.load_domain("viper", root, split_files=files).query == (
        lp.Record("cam_b/005_90.bmp", "5", "1"),
    )
    assert counts(lp.load_domain("prid", root, split_files=files)) == [2, 1, 5, 5, 7, 7]
    with pytest.raises(lp.UserError, match="which is not in"):
        lp.load_domain("ilids", root, split_files=files)


def test_msmt17_takes_v1_first(tmp_path):
    trees.msmt17(tmp_path / "msmt17/MSMT17_V2", "mask_train_v2", "mask_test_v2")
    assert lp.load_domain("msmt17", tmp_path).variant == "V2"
    trees.msmt17(tmp_path / "msmt17/MSMT17_V1")
    assert lp.load_domain("msmt17", tmp_path).variant == "V1"
    assert lp.load_domain("msmt17", tmp_path, msmt17="v2").train[0].path.startswith("mask_train_v2")


def test_the_reference_order_is_that_of_a_set_but_not_for_cuhksysu(tmp_path):
    settings = DataSettings(train_identities=2, identity_order="reference")
    # In a table of eight slots these land at 1, 7 and 0.
    records = [lp.Record(f"{n:04}.jpg", str(n)) for n in (1, 7, 16)]
    cut = select_training(lp.Domain("duke", records, root=tmp_path), settings)
    assert {record.identity for record in cut.train} == {"16", "1"}
    trees.cuhksysu_cut(tmp_path / "cuhksysu4reid")
    for index in range(4):
        picture(tmp_path / f"cuhksysu4reid/train/00032_s1_{index:07}_0.jpg")
    cut = select_training(lp.load_domain("cuhksysu", tmp_path), settings)
    assert {int(record.identity) for record in cut.train} == {1, 2}


@pytest.mark.parametrize(
    ("name", "build", "expected"),
    [
        ("cuhksysu", trees.cuhksysu_raw, [24, 6, 3, 3, 3, 3]),
        ("cuhk03", trees.cuhk03_raw, [12, 6, 3, 3, 3, 3]),
    ],
)
def test_prepare_can_be_interrupted_and_writes_only_the_cache(tmp_path, name, build, expected):
    root = tmp_path / "data"
    build(root / name)
    before = contents(root)
    first = next(islice(PREPARERS[name](root), 3))
    written = first.stat().st_mtime_ns
    with pytest.raises(lp.UserError, match=f"data prepare {name}"):
        lp.load_domain(name, root)
    assert bench("data", "prepare", name, "--data-root", root).exit_code == 0
    assert (first.stat().st_mtime_ns, contents(root)) == (written, before)
    domain = lp.load_domain(name, shutil.move(root, tmp_path / "moved"))
    assert counts(domain) == expected
    crop = np.asarray(Image.open(domain.root / domain.gallery[0].path)).astype(int)
    if name == "cuhksysu":
        assert domain.gallery[0].path == "gallery/00007_s2_0000000_1.jpg"
        assert crop.shape == (30, 10, 3)
        assert crop[..., :2].mean((0, 1)) == pytest.approx([62 + 4.5, 80], abs=2)
    else:
        assert (crop.shape, crop[9, 3].tolist()) == ((16, 8, 3), [9, 125, 0])
        labelled = lp.load_domain(name, tmp_path / "moved", cuhk03="labeled")
        assert Image.open(labelled.root / labelled.query[0].path).getpixel((0, 0))[2] == 1


@pytest.mark.parametrize("benchmark", ["order1", "order2", "order2-lpw"])
def test_the_standard_orders_run_end_to_end(root, benchmark):
    result = lp.run(
        "lwf",
        benchmark=benchmark,
        data_root=root,
        recipe="demo",
        settings=TINY | {"train.epochs": 1, "data.msmt17": "v1"},
    )
    assert [step["trained_on"] for step in result.steps] == result.seen
    assert (len(result.seen), len(result.unseen), result.partial) == (5, 7, False)
    assert None not in result.summary["mAP"].values()
    assert result.summary["mAP"]["unseen_pooled"] < result.summary["mAP"]["unseen"]
    facts = result.setup["domains"]["cuhk03"]
    boxes = "labelled" if benchmark.endswith("lpw") else "detected"
    assert (facts["variant"], facts["train_identities"]) == (boxes, "1 2 3 4 5 6")


def test_missing_sets_are_named_at_once_or_excused_as_partial(tmp_path):
    trees.market(tmp_path / "data/market1501")
    trees.viper(tmp_path / "data/viper")
    flags = ["--strategy=sft", "--benchmark=order1", "--data-root=data", "--recipe=demo"]
    flags += [f"--set={name}={value}" for name, value in TINY.items()]
    refused = bench(*flags)
    assert refused.exit_code == 2
    assert refused.stderr.count("Expected there") == 10
    assert not (tmp_path / "runs").exists()
    partial = bench(*flags, "--set=data.partial=true")
    assert "s̄ (partial)" in partial.stdout
    assert "every average lacks cuhksysu, dukemtmcreid" in partial.stdout


def test_any_registered_torchreid_set_is_a_domain_and_never_downloads(tmp_path):
    class Mine(torchreid_data.ImageDataset):
        dataset_dir = "mine"

        def __init__(self, root="", **kwargs):
            self.download_dataset(f"{root}/mine/images", None)
            parts = [[(f"{root}/mine/images/{n}.png", 0, n)] for n in range(3)]
            super().__init__(*parts, **kwargs)

    torchreid_data.register_image_dataset("mine-for-test", Mine)
    for _ in range(2):
        with pytest.raises(lp.UserError, match="mine/"):
            lp.load_domain("mine-for-test", tmp_path)
        (tmp_path / "mine").mkdir(exist_ok=True)
    (tmp_path / "mine/images").mkdir()
    domain = lp.load_domain("mine-for-test", tmp_path)
    assert domain.query == (lp.Record("mine/images/1.png", "0", "1"),)
    assert domain.train[0].identity != "0"


def test_compact_queries_all_of_prid_and_from_every_ward_camera(tmp_path):
    root = trees.everything(tmp_path / "data")
    for person, camera, index in product(range(1, 4), range(1, 4), range(1, 13)):
        picture(root / f"ward/WARD/{person:04}{camera:04}{index:04}.png")
    settings = TINY | {"train.epochs": 1, "train.identities_per_batch": 2}
    result = lp.run("sft", benchmark="compact", data_root=root, recipe="demo", settings=settings)
    prid, ward = (e.domain for e in lp.create_benchmark("compact", root).unseen_stream)
    assert (counts(prid), counts(ward)) == ([0, 0, 6, 6, 8, 8], [0, 0, 18, 3, 18, 3])
    embed, precisions = lp.Embedder(result.folder).embed_records, []
    for camera in "123":
        query = [record for record in ward.query if record.camera == camera]
        others = [record for record in ward.gallery if record.camera != camera]
        ids = ([record.identity for record in side] for side in (query, others))
        precisions.append(lp.evaluate_retrieval(embed(ward, query), embed(ward, others), *ids).mAP)
    assert result.matrix.score(3, "ward") == pytest.approx(np.mean(precisions))
    again = bench("eval", result.folder, "--domain=ward", "--json")
    assert json.loads(again.stdout)["mAP"] == pytest.approx(np.mean(precisions))


def test_pads_protocol_has_everyone_of_cuhksysu_msmt17s_val_and_single_shots(tmp_path):
    trees.cuhksysu_cut(tmp_path / "cuhksysu4reid")
    picture(tmp_path / "cuhksysu4reid/train/00032_s1_0000000_0.jpg")
    assert counts(lp.load_domain("cuhksysu", tmp_path))[:2] == [24, 6]
    assert counts(lp.load_domain("cuhksysu", tmp_path, cuhksysu_images=1))[:2] == [25, 7]
    trees.msmt17(tmp_path / "msmt17/MSMT17_V1")
    assert counts(lp.load_domain("msmt17", tmp_path, msmt17_val=True))[:2] == [18, 6]
    trees.cuhk02(tmp_path / "cuhk02/Dataset")
    picture(tmp_path / "cuhk02/Dataset/P5/cam1/001_51002.png")
    assert counts(lp.load_domain("cuhk02", tmp_path))[2:] == [3, 2, 2, 2]
    assert counts(lp.load_domain("cuhk02", tmp_path, cuhk02_single_shot=True))[2:] == [2] * 4


def test_a_small_set_is_scored_over_its_splits_and_both_directions(root, finished):
    assert {r.identity for r in lp.load_domain("grid", root, split_seed=1).train} == {"1"}
    model, found = lp.Embedder(finished.folder), []
    for seed in range(3):
        viper = lp.load_domain("viper", root, split_seed=seed)
        sides = [[viper.root / r.path for r in side] for side in (viper.query, viper.gallery)]
        people = [[int(r.identity) for r in side] for side in (viper.query, viper.gallery)]
        for order in (1, -1):
            found.append(lp.evaluate_retrieval(*map(model, sides[::order]), *people[::order]).mAP)
    flags = ["eval", finished.folder, "--data-root", root, "--splits=3", "--json"]
    scored = json.loads(bench(*flags, "--domain=viper").stdout)
    assert (scored["trials"], scored["mAP"]) == (6, pytest.approx(np.mean(found)))
    assert "has one split" in bench(*flags, "--domain=market1501").stderr
