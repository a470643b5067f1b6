"""In whose ledgers a file is entered that shows or describes the people of some crops."""

from collections.abc import Iterable
from pathlib import Path

from lreid_plugins._utils import absolute
from lreid_plugins.galleries.database import GalleryLedger
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.ledger import Holder
from lreid_plugins.tracks.site import sites_of


def holders_of(
    crops: Iterable[Path], run: RunFolder | None = None, gallery: Path | None = None
) -> list[Holder]:
    holders: list[Holder] = [site.ledger for site in sites_of(map(absolute, crops))]
    if run:
        holders.append(run.ledger)
    if gallery:
        holders.append(GalleryLedger(gallery))
    return holders
