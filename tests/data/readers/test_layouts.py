"""Folders that could be misread are read rightly, or refused."""

import json
import shutil
import unicodedata
from itertools import product
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lreid_plugins as lp
from tests.helpers import bench, picture


def write(folder, *patterns, people=range(1, 7), cameras=(1, 2), frames=(1, 2)):
    """Each file's person and camera. Reading a layout opens no image, so they are empty."""
    truth = {}
    for pattern, p, c, n in product(patterns, people, cameras, frames):
        path = pattern.format(p=p, c=c, n=n, t=f"{p}{c}{n}", half=ord(str(p)[-1]) % 2)
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
        truth[path] = p, c
    return truth


def labels(domain):
    return {record.path: record[1:] for records in domain.parts().values() for record in records}


def test_veris_folders_are_splits(tmp_path):
    write(tmp_path, "image_train/{p:04}_c{c:03}_0003060{n}_0.jpg", people=(1, 2))
    write(tmp_path, "image_query/{p:04}_c{c:03}_00030600_0.jpg", people=(3, 4), cameras=[1])
    write(tmp_path, "image_test/{p:04}_c{c:03}_0003060{n}_0.jpg", people=(3, 4))
    for domain in (lp.Domain.from_folder(tmp_path), lp.load_domain("veri", veri_root(tmp_path))):
        found = [tuple(split.values()) for split in domain.counts().values()]
        assert found == [(8, 2, 2), (2, 2, 1), (8, 2, 2)]


def veri_root(folder):
    return shutil.copytree(folder, folder.parent / f"{folder.name}-root/VeRi").parent


def test_marss_folders_give_person_camera_and_tracklet(tmp_path):
    name = "{p:04}/{p:04}C{c}T000{n}F001.jpg"
    write(tmp_path, f"bbox_train/{name}", people=(1, 3))
    write(tmp_path, f"bbox_test/{name}", people=(0, 2, 4))
    write(tmp_path, "bbox_test/00-1/00-1C{c}T000{n}F001.jpg")
    domain = lp.Domain.from_folder(tmp_path)
    assert domain.train[1] == lp.Record("bbox_train/0001/0001C1T0002F001.jpg", "0001", "1", "0002")
    people = [{record.identity for record in side} for side in (domain.query, domain.gallery)]
    assert people == [{"0002", "0004"}, {"0000", "0002", "0004"}]


@pytest.mark.parametrize(
    ("patterns", "layout", "first"),
    [
        (
            [
                "occluded_body_images/{p:03}/{p:03}_0{n}.tif",
                "whole_body_images/{p:03}/{p:03}_0{n}.tif",
            ],
            "camera/person",
            ("001", "occluded_body_images", None),
        ),
        (
            ["north/{p:03}/{p:03}_0{n}.jpg", "south/{p:03}/{p:03}_0{n}.jpg"],
            "camera/person",
            ("001", "north", None),
        ),
        (
            ["scen1/view{c}/{p}/{n}.jpg", "scen2/view{c}/{p}/{n}.jpg"],
            "scene/camera/person",
            ("scen1/1", "scen1/view1", None),
        ),
        (["c{c}/{p}/{n}.jpg"], "Camera\\Person", ("1", "c1", None)),
        (["day{n}/{p:04}_c{c}_1.jpg"], "names", ("0001", "1", None)),
        (["north/{p:04}_c{c}_{n}.jpg", "south/1{p:03}_c{c}_{n}.jpg"], "-", ("0001", "1", None)),
        (["t{t}/{p:04}_c{c}_{n}.jpg"], "tracklet", ("0001", "1", "t111")),
        (["{p}/cam{n}/{p}_c{c}.jpg"], "person/*", ("1", "1", None)),
    ],
)
def test_what_is_ambiguous_is_refused_until_its_layout_is_stated(tmp_path, patterns, layout, first):
    write(tmp_path / "site", *patterns)
    with pytest.raises(lp.UserError, match=r"--set data\.layout="):
        lp.Domain.from_folder("site")
    assert min(labels(lp.Domain.from_folder("site", layout=layout)).values()) == first
    assert min(labels(lp.load_domain("a=site", layout={"a": layout})).values()) == first


@pytest.mark.parametrize(
    ("pattern", "first"),
    [
        ("part{half}/{p:04}_c{c}_{n}.jpg", ("0001", "1", None)),
        ("c{c}/{p}/{p:04}_c{c}_{n}.jpg", ("0001", "1", None)),
        ("{p:04}/{t}/{p:04}_C{c}_F000{n}.jpg", ("0001", "1", "111")),
        ("{p:04}/{t}/F0001.jpg", ("0001", None, "111")),
        ("{p:04}/{c}/F000{n}.jpg", ("0001", "1", None)),
        ("{p:04}/door {c}/{p:04}_c{c}_{n}.jpg", ("0001", "door 1", None)),
        ("someone {p}/{t}_c{c}.jpg", ("someone 1", "1", None)),
    ],
)
def test_folders_and_names_are_weighed_together(tmp_path, pattern, first):
    write(tmp_path, pattern)
    assert min(labels(lp.Domain.from_folder(tmp_path)).values()) == first


def test_a_few_folders_of_very_many_images_are_not_people(tmp_path):
    write(tmp_path, "{p}/{n}.jpg", people=("left", "right"), cameras=[1], frames=range(500))
    with pytest.raises(lp.UserError, match="only 2 people, with 1,000 images"):
        lp.Domain.from_folder(tmp_path)


@pytest.mark.parametrize(
    ("layout", "cause"),
    [("person", "does not fit"), ("persons", "write names"), ("-/camera", "is unknown")],
)
def test_a_wrong_stated_layout(tmp_path, layout, cause):
    write(tmp_path, "{p}/{c}/{n}.jpg")
    with pytest.raises(lp.UserError, match=cause):
        lp.Domain.from_folder(tmp_path, layout=layout)


@pytest.mark.parametrize("above", ["", "train/MOT17-02/"])
def test_a_tracking_sequence_is_refused(tmp_path, above):
    write(tmp_path / "mot", above + "img1/00000{n}.jpg", above + "gt/gt.txt")
    refused = bench("data", "check", "mot")
    assert (refused.exit_code, "data import" in refused.stderr) == (2, True)


def test_distractors_stay_in_the_gallery_and_junk_goes(tmp_path):
    write(tmp_path / "flat", "{p:04}_c{c}s1_{n}.jpg", people=range(7))
    domain = lp.Domain.from_folder("flat")
    assert [sum(r.identity == "0000" for r in part) for part in domain.parts().values()] == [
        0,
        0,
        4,
    ]
    write(tmp_path / "split", "query/{p}/1.jpg", "gallery/{p}/2.jpg", "gallery/-1/{n}.jpg")
    assert {r.identity for r in lp.Domain.from_folder("split").gallery} == set("123456")


def test_data_check_gives_its_reading_and_counts_every_file_left_out(tmp_path):
    for person, camera, suffix in product("abcd", "12", ("jpg", "tif", "jfif")):
        picture(tmp_path / f"pack/images/{person}/c{camera}/x.{suffix}")
    for name in ("images/a/c1/y.heic", "images/a/.DS_Store", "annotations/a.xml", "images/all.gif"):
        (tmp_path / "pack" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "pack" / name).touch()
    (found,) = json.loads(bench("data", "check", "pack", "--json").stdout)["domains"]
    assert sum(found[split]["images"] for split in ("train", "query", "gallery")) == 24
    assert [left["files"] for left in found["left_out"].values()] == [1] * 4
    shown = bench("data", "check", "pack").stdout
    assert "read as PERSON/CAMERA/x.jpg" in shown
    assert "convert them to JPEG or PNG; such as images/a/c1/y.heic" in shown


def test_val_is_validation_beside_a_test_set_and_else_the_test_set(tmp_path):
    write(tmp_path, "train/{p}/{c}/{n}.jpg", "Val/v{p}/{c}/{n}.jpg")
    assert {r.path[:3] for r in lp.Domain.from_folder(tmp_path).test} == {"Val"}
    write(tmp_path, "test/t{p}/{c}/{n}.jpg", "Val/1/{c}/{n}.jpg")
    domain = lp.Domain.from_folder(tmp_path)
    assert {r.identity[0] for r in domain.test} == {"t"}
    assert (len(domain.validation.query), len(domain.validation.gallery)) == (6, 18)
    assert sum(map(len, domain.reading.left_out.values())) == 4


def test_a_person_may_be_called_val_and_spelt_in_two_ways(tmp_path):
    spellings = [unicodedata.normalize(form, "Zoë") for form in ("NFC", "NFD")]
    write(tmp_path, "{p}/{n}.jpg", people=["Val", *spellings, "Zo\u200bë"])
    assert {label[0] for label in labels(lp.Domain.from_folder(tmp_path)).values()} == {
        "Val",
        "Zoë",
    }


def test_one_camera_needs_the_rule_off(tmp_path):
    for person, frame in product("abcd", "12"):
        picture(tmp_path / f"site/{person}/door/{person}{frame}.jpg")
    refused = bench("data", "check", "site")
    assert (refused.exit_code, "data.camera_rule=false" in refused.stderr) == (2, True)
    assert bench("data", "check", "site", "--set=data.camera_rule=false").exit_code == 0
    assert len(lp.Domain.from_folder("site", camera_rule=False).query) == 2


PEOPLE = st.sampled_from(["{p:04}", "id_{p}", "Person {p}", "P{p:03}"])
CAMERAS = st.sampled_from(["c{c}", "cam{c}", "Camera_{c:02}", "view{c}", "{c}", "door {c}"])
GROUPS = st.sampled_from(["part{half}", "Batch_{half}", "2026-01-0{n}"])
TELLING = st.sampled_from(["{p:04}_c{c}s1_{n}", "{p:04}_C{c:03}_F{n}", "{p:04}C{c}T{n:04}F001"])
PLAIN = st.sampled_from(["{n}", "IMG_{t}", "{p:04}_{n}"])


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    wrapper=st.sampled_from(["", "pack/", "pack/images/"]),
    splits=st.sampled_from(
        [
            None,
            ("train", "query", "gallery"),
            ("Training", "PROBE", "Test"),
            ("image_train", "image_query", "image_test"),
            ("bounding_box_train", "query", "bounding_box_test"),
            ("train_set", "query_set", "gallery_set"),
        ]
    ),
    parts=st.one_of(
        st.tuples(PEOPLE, CAMERAS, PLAIN | TELLING),
        st.tuples(PEOPLE, CAMERAS, st.just("{t}"), PLAIN | TELLING),
        st.tuples(CAMERAS, PEOPLE, PLAIN | TELLING),
        st.tuples(GROUPS, PEOPLE, CAMERAS, PLAIN | TELLING),
        st.tuples(PEOPLE, st.sampled_from(["{t}", "track_{t}", "{c}{n}"]), TELLING),
        st.tuples(PEOPLE | CAMERAS | GROUPS, TELLING),
        st.tuples(TELLING),
    ),
    suffix=st.sampled_from([".jpg", ".JPEG", ".png", ".tif"]),
    people=st.integers(6, 9),
    cameras=st.integers(2, 3),
)
def test_any_layout_is_read_back_or_refused(
    tmp_path, wrapper, splits, parts, suffix, people, cameras
):
    shutil.rmtree(site := tmp_path / "site", ignore_errors=True)
    pattern, cameras = "/".join(parts) + suffix, range(1, cameras + 1)
    if splits:
        members = (range(1, people + 1), *[range(11, 11 + people)] * 2)
        wanted = [
            write(site, f"{wrapper}{name}/{pattern}", people=own, cameras=cameras, frames=frames)
            for name, own, frames in zip(splits, members, ((1, 2), [1], (2, 3)), strict=True)
        ]
    else:
        wanted = [write(site, wrapper + pattern, people=range(1, people + 1), cameras=cameras)]
    try:
        domain = lp.Domain.from_folder(site)
    except lp.UserError:
        assert bench("data", "check", site).exit_code == 2
        return
    truth, found = {k: v for part in wanted for k, v in part.items()}, labels(domain)
    assert found.keys() == truth.keys()
    for field in (0, 1):
        pairs = {(truth[path][field], found[path][field]) for path in truth}
        assert len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
    if splits:
        assert [{r.path for r in part} for part in domain.parts().values()] == list(
            map(set, wanted)
        )


def test_two_folders_of_the_same_people_are_offered_as_cameras():
    for camera, person, shot in product(("Visible", "Thermal"), range(8), "ab"):
        picture(Path(f"site/{camera}/{person:03}/{shot}.png"))
    with pytest.raises(lp.UserError, match=r"data\.layout=camera/person"):
        lp.Domain.from_folder("site")
