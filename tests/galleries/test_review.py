"""The review page, in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import lreid_plugins as lp

CHROMIUM = shutil.which("chromium")
QUIET = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_people_are_confirmed_split_and_joined_by_keyboard(site, model):
    camera, manifest = '</script><i>"door",', Path(site, "manifest.csv")
    quoted = camera.replace('"', '""')
    manifest.write_text(manifest.read_text().replace(",door,", f',"{quoted}",'))
    lp.add_to_gallery("g.db", site, model)
    before = lp.find_people("g.db").tracks
    lp.review_gallery("g.db", "review.html")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("review.html").absolute().as_uri())
        rows = [
            row.locator("div:first-child b").all_inner_texts()
            for row in page.locator("section").all()
        ]
        assert rows[0][0] == min(before, key=lambda track: abs(track.confidence)).person
        assert camera in page.inner_text("main") and not page.locator("i").count()

        page.keyboard.press("c")
        pair = next(n for n, row in enumerate(rows) if n > 1 and len(row) > 1)
        target = page.locator(".current .suggestions b").first.inner_text()
        for key in ["1", "s", "u", *["ArrowDown"] * (pair - 1), "ArrowRight", "s"]:
            page.keyboard.press(key)
        with page.expect_download() as download:
            page.keyboard.press("w")
        download.value.save_as("corrections.csv")
    assert not [url for url in requests if not url.startswith(("file:", "data:", "blob:"))]

    after = {t.id: t for t in lp.find_people("g.db", corrections="corrections.csv").tracks}
    confirmed, joined, split = (
        [after[t.id] for t in before if t.person == rows[n][0]] for n in (0, 1, pair)
    )
    assert {(track.person, track.labelled_by) for track in confirmed} == {(rows[0][0], "reviewed")}
    assert {track.person for track in joined} == {target}
    assert len({track.person for track in split}) == 2
