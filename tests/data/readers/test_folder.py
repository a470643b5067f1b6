import json
import os
import shutil
import struct
from itertools import permutations

import cv2
import numpy as np
import pytest
from PIL import Image

import lreid_plugins as lp
from lreid_plugins.data.loading import images
from tests.helpers import bench, picture


def site(tmp_path, *paths):
    for path in paths:
        picture(tmp_path / "site" / path)
    return lp.Domain.from_folder(tmp_path / "site")


@pytest.mark.parametrize(
    ("pattern", "labels"),
    [
        ("{p}/{n}.JPG", ("a", None, None)),
        ("wrapper/{p}/{n}.webp", ("a", None, None)),
        ("{p}/door {n}/x.png", ("a", "door 1", None)),
        ("{p}/door {n}/t/x.bmp", ("a", "door 1", "t")),
        ("{p}/track_{n}/x.jpeg", ("a", None, "track_1")),
        ("{p}_c{n}s1_000151_01.jpg", ("a", "1", None)),
        ("{p}/0001_c{n}s1_000151_01.jpg", ("a", "1", None)),
        ("cam{n}/{p}_c{n}_f1.jpg", ("a", "1", None)),
    ],
)
def test_layouts(tmp_path, pattern, labels):
    (tmp_path / "site").mkdir()
    for litter in ("Thumbs.db", ".DS_Store", "._a.jpg", "notes.txt"):
        (tmp_path / "site" / litter).write_bytes(b"litter")
    domain = site(tmp_path, *(pattern.format(p=p, n=n) for p in "abcd" for n in (1, 2)))
    assert min(record[1:] for record in (*domain.train, *domain.test)) == labels
    assert [len(records) for records in domain.parts().values()] == [4, 2, 2]


def test_ready_splits_are_kept(tmp_path):
    domain = site(tmp_path, "Train/a/1.jpg", "QUERY/b/1.jpg", "gallery/b/2.jpg", "gallery/c/1.jpg")
    assert [[r.identity for r in part] for part in domain.parts().values()] == [
        ["a"],
        ["b"],
        ["b", "c"],
    ]


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["holiday.jpg"], "person in these images"),
        (["a/1.jpg", "b/1.jpg", "loose.jpg"], "loose.jpg"),
        (["cam1/a/1.jpg", "cam2/a/1.jpg"], "named like cameras"),
        (["train/1.jpg", "alice/1.jpg"], "splits or people"),
        ([".hidden/1.jpg"], "holds no JPEG"),
    ],
)
def test_unclear_folders_name_their_cause(tmp_path, paths, cause):
    with pytest.raises(lp.UserError, match=cause):
        site(tmp_path, *paths)


def test_links_that_loop_are_passed_over_and_moving_changes_nothing(tmp_path):
    before = site(tmp_path, *(f"{p}/{n}.jpg" for p in "abcdef" for n in range(3)))
    moved = shutil.move(tmp_path / "site", tmp_path / "elsewhere")
    (moved / "a/up").symlink_to(moved)
    (moved / "a/above").symlink_to(tmp_path)
    for person, other in permutations("abcdef", 2):
        (moved / person / other).symlink_to(moved / other)
    (moved / "self").symlink_to(moved / "self")
    assert lp.Domain.from_folder(moved).parts() == before.parts()


def test_people_may_be_links_to_elsewhere_and_labels_numbers(tmp_path, sites):
    (tmp_path / "linked").mkdir()
    for person in ("0001", "0002"):
        (tmp_path / "linked" / person).symlink_to(sites / "plaza" / person)
    (tmp_path / "alias").symlink_to(tmp_path / "linked")
    domain = lp.Domain.from_folder("alias")
    assert (domain.name, len(domain.train), len(domain.test)) == ("alias", 9, 9)
    assert lp.Domain.from_folder(sites / "plaza").generated
    assert lp.Domain("d", [("a.jpg", 7, 0)], root=".").train == (lp.Record("a.jpg", "7", "0"),)


def test_grey_alpha_sixteen_bits_and_exif(tmp_path):
    Image.new("L", (4, 8), 100).save("grey.jpg")
    Image.new("RGBA", (4, 8), (100, 100, 100, 9)).save("alpha.png")
    Image.fromarray(np.full((8, 4), 100 << 8, np.uint16)).save("deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4), (100,) * 3).save("turned.jpg", exif=exif)
    for name in ("grey.jpg", "alpha.png", "deep.png", "turned.jpg"):
        image = images.open_image(tmp_path / name)
        assert (image.size, image.getpixel((1, 1))) == ((4, 8), (100, 100, 100))


def test_truncated_huge_and_endless_files_are_refused(tmp_path, monkeypatch):
    whole = picture(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes(whole.read_bytes()[:50])
    os.mkfifo(tmp_path / "pipe.png")
    for name in ("cut.png", "pipe.png"):
        with pytest.raises(lp.UserError, match=name):
            images.open_image(tmp_path / name)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(lp.UserError, match="over 100 pixels"):
        images.open_image(whole)


def test_data_check_finds_what_distorts_scores(tmp_path, sites):
    def copy(source, target, size=None):
        (tmp_path / "site" / target).parent.mkdir(parents=True, exist_ok=True)
        image = Image.open(sites / "plaza" / source)
        image.resize(size or image.size).save(tmp_path / "site" / target)

    copy("0000/c1/0.png", "train/a/c1/0.png")
    for person, source in zip("abcd", range(1, 5), strict=True):
        copy(f"000{source}/c1/0.png", f"query/{person}/c1/0.png")
    copy("0001/c1/0.png", "gallery/a/c2/0.png")
    copy("0002/c1/0.png", "gallery/b/c2/0.jpg", (48, 96))
    copy("0003/c1/1.png", "gallery/c/c1/0.png")
    checked = bench("data", "check", "site", "--json")
    (found,) = json.loads(checked.stdout)["domains"]
    assert "such as 'a', are in both train and test" in found["problems"][0]
    assert (checked.exit_code, found["query"]) == (2, {"images": 4, "identities": 4, "cameras": 1})
    assert found["warnings"][1:] == [
        "queries whose person is not in the gallery: 1, such as query/d/c1/0.png",
        "queries that match only in their own camera or tracklet: 1, such as query/c/c1/0.png",
        "queries with a duplicate in the gallery: 1, such as query/a/c1/0.png "
        "and gallery/a/c2/0.png",
        "queries with a near-duplicate in the gallery: 1, such as query/b/c1/0.png "
        "and gallery/b/c2/0.jpg",
    ]


def test_data_check_fails_where_a_run_would_and_compares_published_counts(tmp_path):
    site(tmp_path, "query/a/c1/0.png", "gallery/a/c1/1.png")
    for person in range(4):
        picture(tmp_path / f"viper/cam_a/00{person}_45.bmp")
        picture(tmp_path / f"viper/cam_b/00{person}_90.bmp")
    checked = bench("data", "check", "site", "viper", "grid", "--data-root", tmp_path)
    assert checked.exit_code == 2
    assert "camera rule" in checked.stderr
    assert "grid is not under" in checked.stderr
    assert "query has 2 images of 2 people; published: 316 of 316" in checked.stdout


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_deep_grey_is_scaled_by_the_bits_that_it_uses(tmp_path, bits):
    Image.fromarray(np.array([[200, 50]], np.uint16) << (bits - 8)).save("deep.png")
    assert np.asarray(images.open_image(tmp_path / "deep.png"))[0, :, 0].tolist() == [200, 50]


def test_deep_colour_that_would_be_black_is_refused(tmp_path):
    cv2.imwrite("full.png", np.full((8, 4, 3), 200 << 8, np.uint16))
    cv2.imwrite("low.png", np.full((8, 4, 3), 200 << 4, np.uint16))
    assert images.open_image(tmp_path / "full.png").getpixel((0, 0)) == (200, 200, 200)
    with pytest.raises(lp.UserError, match=r"low.png: its 16-bit colours"):
        images.open_image(tmp_path / "low.png")


@pytest.mark.parametrize(
    "exif",
    [
        b"Exif\0\0not a TIFF header",
        # Turned, with a resolution that is text where a fraction belongs.
        b"Exif\0\0II*\0\x08\0\0\0\x02\0"
        + struct.pack("<HHII", 0x0112, 3, 1, 6)
        + struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
        + bytes(4),
    ],
)
@pytest.mark.parametrize("name", ["odd.jpg", "odd.png"])
def test_an_image_with_bad_exif_is_read(tmp_path, exif, name):
    Image.new("RGB", (8, 4), (100,) * 3).save(name, exif=exif)
    image = images.open_image(tmp_path / name)
    assert (image.size, image.getpixel((1, 1))) == (
        (4, 8) if b"II*" in exif else (8, 4),
        (100,) * 3,
    )
