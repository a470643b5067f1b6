"""Draw the docs' pictures, from stored scores and generated people only.

    python benchmarks/pictures.py FOLDER

FOLDER is where docs/tutorials/videos.md was followed. The review page needs Chromium.
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright
from tables import groups

import lreid_plugins as lp
from lreid_plugins.reporting.score_figures import progress
from lreid_plugins.reporting.style import Styles

PICTURES = Path(__file__).parents[1] / "docs/pictures"
QUIET = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def main() -> None:
    tutorial = Path(sys.argv[1]).absolute()
    shown = [groups("compact")[name] for name in ("keel", "dkp", "lwf", "sft", "aka")]
    progress(shown, Styles(shown)).savefig(PICTURES / "forgetting.png", dpi=90)
    shutil.copy(tutorial / "matches.png", PICTURES / "search.png")
    lp.review_gallery(tutorial / "gallery.db", tutorial / "review.html")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 820, "height": 640})
        page.goto((tutorial / "review.html").as_uri())
        page.screenshot(path=PICTURES / "review.jpg", quality=80)


if __name__ == "__main__":
    main()
