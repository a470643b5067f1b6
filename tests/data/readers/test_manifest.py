import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lreid_plugins as lp
from lreid_plugins.data.readers import table
from tests.helpers import bench, picture

ROWS = [
    [f"crops/é {person}/{camera}.jpg", person, camera, split]
    for person, splits in [
        ("Zoë, A", "train train"),
        ("007", "query gallery"),
        ("NA", "query gallery"),
    ]
    for camera, split in zip(("Tür 1", "2"), splits.split(), strict=True)
]
EXPECTED = {
    s: sorted(lp.Record(*row[:3]) for row in ROWS if row[3] == s)
    for s in ("train", "query", "gallery")
}


def read(tmp_path, text, **options):
    (tmp_path / "site.csv").write_text(text)
    return lp.Domain.from_csv(tmp_path / "site.csv", **options)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([[], [["Export of person, path"], []], [["sep=;"]]]),
    header=st.tuples(
        st.sampled_from(["path", " File Path", "IMAGE"]),
        st.sampled_from(["person", "ID", "pid", "Identity ", "label"]),
        st.sampled_from(["camera", "Cam_ID"]),
        st.sampled_from(["split", "Set"]),
    ),
    rows=st.permutations([*ROWS, [], ["", "", "", ""]]),
    columns=st.permutations(range(4)),
    slash=st.sampled_from("/\\"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_files_as_people_save_them(
    tmp_path, delimiter, encoding, line_end, title, header, rows, columns, slash, quoting
):
    table = [
        [row[c].replace("/", slash) for c in columns] if row else [] for row in (header, *rows)
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=line_end, quoting=quoting).writerows(
        title + table
    )
    (tmp_path / "site.csv").write_bytes(text.getvalue().encode(encoding))
    domain = lp.Domain.from_csv(tmp_path / "site.csv")
    assert {split: list(records) for split, records in domain.parts().items()} == EXPECTED
    assert (domain.name, domain.root) == ("site", tmp_path)


def test_every_problem_is_told_at_once_with_its_row(tmp_path):
    rows = [
        "a.jpg,1,c,train",
        "b.jpg,,c,train",
        "c.jpg,2,c,spare",
        "a.jpg,3,c,train",
        "d.jpg,4,,train",
    ]
    rows += ["e.jpg,Doe,Jane,c,train", "f.jpg,1.23E+11,c,train", "g.jpg,5,c,", "gone.jpg,6,c,train"]
    for name in "adg":
        picture(tmp_path / f"{name}.jpg")
    with pytest.raises(lp.UserError) as raised:
        read(tmp_path, "\n".join(["title", "path,id,camera,split", *rows]))
    causes = [
        "no person",
        "'spare'",
        "also in row 3",
        "no camera",
        "more cells",
        "rounded",
        "no split",
        "no such image",
    ]
    lines = str(raised.value).splitlines()[1:]
    for row, (line, cause) in enumerate(zip(lines, causes, strict=True), start=4):
        assert line.startswith(f"- site.csv, row {row}:")
        assert cause in line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("a.jpg,1\nb.jpg,2", "no header"),
        ("path,id,label\na.jpg,1,2", "'id' and 'label' could each be the person"),
        ("path;who;camera\na.jpg;1;2", "no person column among path, who, camera"),
        ("where,person\na.jpg,1", "no path column"),
        ("a.jpg 1\nb.jpg\nc.jpg 1", "row 2: not `path person`"),
        ("path,id,camera,split\na.jpg,1,1,train\nb.jpg,2,1,gallery", "no query rows"),
        ("path,person\n", "lists no images"),
        ('path,person\n"a.jpg,1\nb.jpg,2', "quotes"),
        ("path,person\n" + "x" * 40_000, "row 2: longer than the limit"),
        ("PK\x03\x04\x00\x00\x08\x00", "not a text file|no header"),
        (
            "path,person,split,track\na.jpg,1,train,7\nb.jpg,1,query,7",
            "tracklet is in the training split",
        ),
    ],
)
def test_what_is_ambiguous_or_too_large_names_its_cause(tmp_path, text, cause):
    with pytest.raises(lp.UserError, match=cause):
        read(tmp_path, text)


def test_the_row_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    with pytest.raises(lp.UserError, match="limit of 3 rows"):
        read(tmp_path, "path,id\n" + "a.jpg,1\n" * 4)


def test_a_row_number_beside_the_person_is_not_the_person(tmp_path):
    domain = read(tmp_path, "id,path,person,split\n1,./a.jpg,x,train\n2,._a.jpg,x,train")
    assert domain.train == (lp.Record("a.jpg", "x"),)


def test_invisible_differences_make_no_second_person(tmp_path):
    domain = read(tmp_path, "Páth,id,split\na.jpg,Zoë A,train\nb.jpg,Zoe\u0308\u00a0A,train")
    assert {record.identity for record in domain.train} == {"Zoë A"}


def test_007_and_7_stay_apart_and_are_pointed_out(tmp_path, caplog):
    domain = read(tmp_path, "path,id,split\na.jpg,007,train\nb.jpg,7,train")
    assert domain.counts()["train"]["identities"] == 2
    assert "'007' and '7' are kept apart" in caplog.text


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("hall", "hall.", True),
        ("Cam 1", "cam_01", True),
        ("2-door", "2door", True),
        ("1-12", "11-2", False),
        ("-2", "2", False),
    ],
)
def test_cameras_that_differ_in_a_separator_are_pointed_out(tmp_path, caplog, first, second, alike):
    read(tmp_path, f"path,id,camera,split\na.jpg,x,{first},train\nb.jpg,x,{second},train")
    assert (f"{first!r} and {second!r} are kept apart" in caplog.text) == alike


def test_splits_without_persons_ask_for_the_persons(tmp_path):
    rows = "a.jpg,,door,1,train\nb.jpg,,door,1,query"
    with pytest.raises(lp.UserError, match=r"row 3: .* fill in the persons"):
        read(tmp_path, f"path,person,camera,tracklet,split\n{rows}")


def test_an_unreadable_image_is_named_with_its_row(tmp_path):
    picture(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_bytes(b"not an image")
    read(tmp_path, "path,id\na.jpg,1\nb.jpg,1\nc.jpg,1")
    checked = bench("data", "check", "site.csv")
    assert checked.exit_code == 2
    assert "site.csv, row 3" in checked.stderr
    assert "site.csv, row 4" in checked.stderr


def test_a_zero_width_space_makes_no_second_person(tmp_path):
    domain = read(tmp_path, "path,id,split\na.jpg,Ann,train\nb.jpg,An\u200bn,train")
    assert {record.identity for record in domain.train} == {"Ann"}


def test_two_manifests_may_be_joined(tmp_path):
    domain = read(tmp_path, "path,id,split\na.jpg,1,train\n\ufeffID,Split,Path\n2,train,b.jpg")
    assert domain.train == (lp.Record("a.jpg", "1"), lp.Record("b.jpg", "2"))


@pytest.mark.parametrize("nothing", ["NA", "n/a", "None", "-1"])
def test_a_placeholder_is_no_tracklet(tmp_path, nothing):
    domain = read(tmp_path, f"path,id,split,track\na.jpg,1,train,{nothing}\nb.jpg,1,train,7")
    assert [record.tracklet for record in domain.train] == [None, "7"]


def test_cameras_that_only_the_file_names_hold_are_used_and_unknown_people_are_not(tmp_path):
    rows = [
        "x/0001_c1_a.jpg,1",
        "x/0001_c2_a.jpg,1",
        "x/0002_c1_a.jpg,-1",
        "x/0003_c1_a.jpg,Unknown",
    ]
    domain = read(tmp_path, "\n".join(["path,id", *rows]))
    assert sorted(record[1:3] for record in domain.records) == [("1", "1"), ("1", "2")]


def test_val_rows_are_the_validation_stream(tmp_path):
    rows = [
        f"{split}{n}.jpg,{split},{n},{split}" for split in ("train", "val", "test") for n in "12"
    ]
    domain = read(tmp_path, "\n".join(["path,id,camera,split", *rows]))
    assert {record.identity for record in domain.validation.test} == {"val"}
