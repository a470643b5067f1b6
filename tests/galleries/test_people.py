"""Ids over days and sites, corrections, and the visits that follow from them."""

import json
from pathlib import Path

import pytest

import lreid_plugins as lp
from tests.galleries.tables import guess, people, rows_of, true_person, write
from tests.helpers import bench


def ids_of(gallery, **arguments):
    """By camera."""
    found = {}
    for (camera, _), person in people(gallery, **arguments).items():
        found.setdefault(camera, set()).add(person)
    return found


def check_all(day, **changes):
    """Gives every track its true person. `changes` has further cells for a person's rows."""
    rows = rows_of("people.csv")
    for row in rows:
        person = true_person(row["camera"], row["tracklet"])
        row |= {"person": f"p{100 + person}", "labelled_by": "me"} | changes.get(f"of{person}", {})
    return people(day, corrections=write("checked.csv", rows))


def test_a_day_is_grouped_as_a_whole_and_keeps_most_of_its_ids(record, model):
    record("door")
    lp.add_to_gallery("g.db", "site", model)
    early = people("g.db")
    record("hall", "2026-05-04T09:01+02:00")
    for gallery in ("g.db", "once.db"):
        lp.add_to_gallery(gallery, "site", model)
    late = people("g.db")
    assert (
        "IDF1: 100.0" in bench("gallery", "people", "g.db", "--truth", table_of("once.db")).stdout
    )
    assert len(set(late.values()) & set(early.values())) > len(set(early.values())) / 2
    assert len(ids_of("g.db")["door"] & ids_of("g.db")["hall"]) >= 8


def table_of(gallery):
    lp.find_people(gallery, "table.csv")
    return "table.csv"


def test_strangers_are_linked_to_other_days_only_on_request(gallery):
    apart, linked = ids_of(gallery), ids_of(gallery, anew=True, link_days=1)
    assert not apart["door"] & apart["hall"] and linked["door"] & linked["hall"]


def test_sites_share_nobody_also_when_a_stored_camera_is_given_one(day, record, model):
    assert bench("gallery", "site", day, "annex", "hall").exit_code == 0
    record("yard", "2026-05-04T09:02+02:00", site="shop")
    assert (
        bench("gallery", "add", day, "shop", "--model", model.source, "--site=shop").exit_code == 0
    )
    found = ids_of(day)
    assert len(set.union(*found.values())) == sum(map(len, found.values()))
    assert [visits.site for visits in lp.count_visits(day).days] == ["", "annex", "shop"]


def test_named_people_are_recognised_on_a_later_day_which_changes_no_other(day, record, model):
    before = check_all(day, of6={"person": "guard", "role": "Staff"})
    record("yard", "2026-05-09T09:00Z")
    lp.add_to_gallery(day, "site", model)
    after = people(day)
    assert after.items() > before.items()
    assert {name for name in after if name[0] == "yard" and after[name] in before.values()} == {
        ("yard", "4")
    }
    assert [visits.staff for visits in lp.count_visits(day).days] == [1, 1]


def test_an_id_that_was_merged_away_is_not_erased_but_names_its_successor(day):
    old = rows_of("people.csv")[0]["person"]
    rows = [row | {"person": "guard"} for row in rows_of("people.csv") if row["person"] == old]
    people(day, corrections=write("edited.csv", rows))
    with pytest.raises(lp.UserError, match=f"{old} was merged into guard"):
        lp.erase_from_gallery(day, person=old)


def test_corrections_are_respected_and_an_edited_table_is_not_overwritten(day):
    before, rows = people(day, output="people.csv"), rows_of("people.csv")
    assert {row["labelled_by"] for row in rows} == {"model-labelled"}
    rows[0]["person"], rows[-1]["labelled_by"] = "=guard", "me"
    people(day, corrections=write("people.csv", rows, delimiter="\t"))
    assert bench("gallery", "people", day, "--output=people.csv").exit_code == 2
    after = people(day, anew=True, output="later.csv")
    checked = [after[row["camera"], row["tracklet"]] for row in (rows[0], rows[-1])]
    assert checked == ["=guard", rows[-1]["person"]]
    assert set(after.values()) & set(before.values()) == {rows[-1]["person"]}
    assert "'=guard" in Path("later.csv").read_text()
    assert people(day, corrections="later.csv") == people(day, corrections="people.csv") == after
    with pytest.raises(lp.UserError, match="row 2: track 99 of door is not in the gallery"):
        people(day, corrections=write("x.csv", [{"person": "a", "camera": "door", "track": 99}]))


def test_an_older_table_cannot_revert_a_checked_track(day):
    rows = rows_of("people.csv")
    after = people(day, corrections=write("new.csv", [rows[0] | {"person": "guard"}]))
    assert people(day, corrections="people.csv") == after
    with pytest.raises(lp.UserError, match="has checked since, as guard"):
        people(day, corrections=write("old.csv", [rows[0] | {"person": "cook"}]))


def test_rows_of_erased_tracks_are_passed_over(day):
    rows = rows_of("people.csv")
    rows[0]["labelled_by"], rows[-1]["person"] = "me", "guard"
    lp.erase_from_gallery(day, person=rows[0]["person"])
    assert "guard" in people(day, corrections=write("edited.csv", rows)).values()


def test_what_a_spreadsheet_or_a_slip_makes_of_a_name_is_noticed(day):
    rows = rows_of("people.csv")
    named = [rows[0] | {"person": "0042"}, rows[-1] | {"person": "Cook"}]
    before = people(day, corrections=write("edited.csv", named), output="people.csv")
    saved = [row | {"person": row["person"].lstrip("0")} for row in rows_of("people.csv")]
    assert people(day, corrections=write("edited.csv", saved)) == before
    with pytest.raises(lp.UserError, match="cook and Cook"):
        people(day, corrections=write("edited.csv", [saved[5] | {"person": "cook"}]))


def test_people_csv_is_a_domain_without_the_false_detections(day):
    check_all(day, of6={"role": "no person"})
    domain = lp.load_domain(table_of(day))
    assert (len(domain.records), len({r.identity for r in domain.records})) == (30 * 6, 16)


def test_visits_leave_out_staff_false_detections_and_undated_tracks(day, record, model):
    check_all(day, of6={"role": "staff"}, of7={"person": "nobody"})
    record("yard", None, site="undated")
    lp.add_to_gallery(day, "undated", model)
    found = json.loads(bench("gallery", "visits", day, "--json").stdout)
    (visits,) = found["days"]
    assert [visits[key] for key in ("visitors", "low", "high", "staff")] == [15, 15, 15, 1]
    # Two of them pass one camera only. Most others reach the hall a minute after the door.
    assert visits["routes"] == [{"origin": "door", "destination": "hall", "people": 13}]
    assert (visits["stay_seconds"][1], visits["arrivals"][9], found["undated"]) == (60.5, 15, 16)

    printed = bench("gallery", "visits", day, "--output=visits.html").stdout
    assert "1 min 00 s" in printed and "16 tracks have no date" in printed
    page = Path("visits.html").read_text()
    assert page.count("data:image/png") == 1 and "image/jpeg" not in page


def test_the_interval_holds_the_truth_for_guessed_ids_once_they_are_up_to_date(day):
    guess(day, lambda camera, person: person)
    (visits,) = lp.count_visits(day).days
    assert visits.low < visits.visitors == 17 < visits.high
    lp.assign_site(day, "annex", "hall")
    with pytest.raises(lp.UserError, match="gallery people"):
        lp.count_visits(day)
