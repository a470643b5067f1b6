"""Sets as other people have published them are read, or refused with the true cause."""

from pathlib import Path

import pytest

import lreid_plugins as lp
from tests.helpers import bench, picture


def listed(rows, header="path,person", file="list.csv"):
    Path(file).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return file


def people(domain):
    return {record.identity for record in domain.records}


FOUR_EACH = [(f"{person}-{n}.png", f"w{person}") for person in range(40) for n in range(4)]


def test_unlabeled_is_nobody_and_a_name_that_crowds_the_others_is_asked_about():
    many = [f"x{n}.png" for n in range(100)]
    domain = lp.Domain.from_csv(listed([*FOUR_EACH, *((x, "Unlabeled") for x in many)]))
    assert len(people(domain)) == 40
    file = listed([*FOUR_EACH, *((x, "new_whale") for x in many)])
    with pytest.raises(lp.UserError, match=r"38% .* data\.nobody=new_whale"):
        lp.Domain.from_csv(file)
    assert len(people(lp.Domain.from_csv(file, nobody="new_whale"))) == 40
    assert len(people(lp.Domain.from_csv(file, nobody=[]))) == 41


def test_the_clothes_rule_is_refused_where_no_clothes_are_known(sites):
    done = bench("--strategy=sft", "--domain", sites / "plaza", "--set=data.clothes_rule=true")
    assert done.exit_code == 2
    assert "would do nothing" in done.stderr
    with pytest.raises(lp.UserError, match="would do nothing"):
        lp.Domain.from_folder(sites / "plaza", clothes_rule=True)


def matches(domain, query):
    same = (r for r in domain.gallery if r.identity == query.identity)
    return [r.path for r in same if not domain.is_dropped(r, query)]


@pytest.mark.parametrize("root", ["prcc", "prcc/rgb"])
def test_prcc_is_read_with_its_clothes(root):
    for kind in ("rgb", "sketch"):
        for camera in "ABC":
            for person in ("092", "093"):
                picture(Path(f"prcc/{kind}/train/{person}/{camera}_cropped_rgb001.jpg"))
                picture(Path(f"prcc/{kind}/val/{person}/{camera}_cropped_rgb002.jpg"))
            picture(Path(f"prcc/{kind}/test/{camera}/001/cropped_rgb001.jpg"))
    domain = lp.Domain.from_folder(root, clothes_rule=True)
    assert (len(domain.train), [r.camera for r in domain.test]) == (6, ["B", "C", "A"])
    assert [len(matches(domain, query)) for query in domain.query] == [0, 1]


def test_ltcc_is_read_with_its_clothes():
    names = ["train/000_1_c1_1", "train/001_1_c2_2", "query/020_1_c1_144769"]
    for name in [*names, "test/020_1_c2_3", "test/020_2_c2_4", "test/020_2_c1_5"]:
        picture(Path(f"ltcc/{name}.png"))
    domain = lp.Domain.from_folder("ltcc", clothes_rule=True)
    assert matches(domain, domain.query[0]) == ["test/020_2_c2_4.png"]


@pytest.mark.parametrize(
    ("box", "is_whole"), [('"[1, 2, 4, 8]"', True), ("300 40 8 16", False), ("0 0 8 16", False)]
)
def test_whole_photographs_with_boxes_are_refused(box, is_whole):
    file = listed([(picture(Path(p)), w, box) for p, w in FOUR_EACH[:8]], "path,person,bbox")
    if is_whole:
        with pytest.raises(lp.UserError, match="whole photographs"):
            lp.Domain.from_csv(file)
    else:
        assert len(lp.Domain.from_csv(file).records) == 8


def test_the_advice_on_shared_names_says_when_it_is_wrong():
    splits = ("train", "train", "test", "test")
    rows = [(picture(Path(p)), w, splits[n % 4]) for n, (p, w) in enumerate(FOUR_EACH[:16])]
    done = bench("data", "check", listed(rows, "path,person,split"))
    assert "hides the leak" in done.stdout + done.stderr


def test_a_header_without_our_columns_and_paths_from_the_folder_above():
    Path("a.csv").write_text("id/image;Camera ID;Time\n1/a.png;2;3\n")
    with pytest.raises(lp.UserError, match="no path and no person column among id/image"):
        lp.Domain.from_csv("a.csv")
    Path("lists").mkdir()
    rows = [(picture(Path("images", p)), w) for p, w in FOUR_EACH[:8]]
    domain = lp.Domain.from_csv(listed(rows, file="lists/all.csv"))
    assert [(domain.root / r.path).is_file() for r in domain.records] == [True] * 8
