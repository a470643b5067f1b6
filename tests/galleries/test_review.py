"""The review page, in a real browser."""

import shutil
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import lreid_plugins as lp
from tests.galleries.tables import guess, people, rows_of, true_person, write

CHROMIUM = shutil.which("chromium")
QUIET = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def review(browser):
    """Writes a gallery's page and opens it. It must ask for nothing, and raise no error."""
    page, problems = browser.new_page(viewport={"width": 1366, "height": 768}), []
    page.on("pageerror", problems.append)
    page.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or problems.append(r)
    )

    def review(gallery, **options):
        lp.review_gallery(gallery, "review.html", **options)
        page.goto(Path("review.html").absolute().as_uri())
        return page

    yield review
    page.close()
    assert problems == []


def tracks_in(row, part=".tracks"):
    titles = row.locator(f"{part} figure").evaluate_all("all => all.map(each => each.title)")
    return [tuple(title.split("/")[::2]) for title in titles]


def row_with(page, camera, tracklet):
    track = page.locator(f'.tracks figure[title^="{camera}/"][title$="/{tracklet}"]')
    return page.locator("section", has=track)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def saved(page, gallery):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("corrections.csv")
    return people(gallery, corrections="corrections.csv")


@pytest.mark.parametrize("by", ["mouse", "keyboard"])
def test_a_row_of_two_people_and_a_person_in_two_rows_are_mended(by, day, review):
    guess(day, lambda camera, person: {9: 3, 6: 600 + len(camera.strip("l"))}.get(person, person))
    page = review(day)
    mixed = row_with(page, "door", 3)
    assert tracks_in(mixed) == [("door", "3"), ("door", "9"), ("hall", "2"), ("hall", "8")]
    hall = row_with(page, "hall", 5)
    number = tracks_in(hall, ".suggestions").index(("door", "6")) + 1
    if by == "mouse":
        for place in (1, 3):
            mixed.locator(".tracks figure").nth(place).click()
        mixed.get_by_text("Split off").click()
        hall.get_by_text(f"Join ({number})").click()
    else:
        for person, keys in (
            ("p3", ["ArrowRight", " ", "ArrowRight", "ArrowRight", " ", "s"]),
            ("p602", [str(number)]),
        ):
            press(page, "f", *person, "Enter", "ArrowUp", *keys)
    after = saved(page, day)
    assert len({(true_person(*name), person) for name, person in after.items()}) == 17
    assert len(set(after.values())) == 17
    assert people(day, corrections="corrections.csv") == after


def test_a_second_join_replaces_the_first_and_a_clash_is_shown(day, review):
    guess(day, lambda camera, person: person + 100 * (camera == "hall"))
    page = review(day)
    row = row_with(page, "door", 6)
    chosen = tracks_in(row, ".suggestions")[1]
    row.get_by_text("Join (1)").click()
    row.get_by_text("Join (2)").click()
    assert not row.locator(".clash").inner_text()
    press(page, "n", *"p7", "Enter")
    assert "door shows two of these at once" in row.locator(".clash").inner_text()
    press(page, "u")
    after = saved(page, day)
    assert after["door", "6"] == after[chosen] and max(Counter(after.values()).values()) == 2


def test_only_a_row_that_is_plainly_selected_changes_and_the_work_outlasts_a_reload(day, review):
    page = review(day)
    rows = page.locator("section")
    rows.last.scroll_into_view_if_needed()
    press(page, "c")
    assert not page.locator("section.checked").count()
    rows.nth(5).click(position={"x": 900, "y": 120})
    press(page, "c")
    page.reload()
    saved(page, day)
    checked = [(row["camera"], row["tracklet"]) for row in rows_of("corrections.csv")]
    assert checked == tracks_in(rows.nth(5)) == tracks_in(page.locator("section.checked"))


def test_people_are_named_rejected_and_found_again(day, review):
    guess(day, lambda camera, person: person)
    page = review(day)
    row_with(page, "door", 3).get_by_text("Staff").click()
    press(page, "n", *'=<i>"guard', "Enter")
    row_with(page, "door", 4).locator(".tracks figure").first.click()
    press(page, "x")
    after = saved(page, day)
    assert [after["hall", "2"], after["door", "4"], after["hall", "3"]] == [
        '=<i>"guard',
        "nobody",
        "p4",
    ]
    assert lp.count_visits(day).days[0].staff == 1

    page = review(day)
    for text, count in (("GUARD", 1), ("p1", 1), ("hall 9:01:01", 8), ("cellar", 0)):
        page.fill("#find", text)
        assert page.locator("section:visible").count() == count
    assert not page.locator("i").count()


def test_a_page_shows_one_day_in_the_order_of_time_and_names_stay_text(record, model, review):
    camera = '</script><i>"zoo",'
    record("door", "2026-05-04T09:00Z", camera=camera)
    record("hall", "2026-05-04T09:01Z")
    record("yard", "2026-05-05T09:00Z")
    lp.add_to_gallery("g.db", "site", model)
    lp.find_people("g.db", "people.csv")
    assert review("g.db").locator(".tracks figure").count() == 16
    page = review("g.db", day="2026-05-04")
    assert f"{camera} → hall" in page.inner_text("main") and not page.locator("i").count()
    assert f"hall → {camera}" not in page.inner_text("main")

    checked = [
        row | {"labelled_by": "me"} for row in rows_of("people.csv") if row["camera"] == "yard"
    ]
    lp.find_people("g.db", corrections=write("checked.csv", checked))
    assert review("g.db").locator(".tracks figure").count() == 32
    with pytest.raises(lp.UserError, match="newest days are 2026-05-05, 2026-05-04"):
        review("g.db", day="2026-05-06")


def test_a_users_own_page_is_not_overwritten(day):
    Path("notes.html").write_text("<p>We use lreid_plugins.</p>")
    with pytest.raises(lp.UserError, match="exists"):
        lp.review_gallery(day, "notes.html")
