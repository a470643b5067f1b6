"""Sets with Market-1501's three folders: Market itself, DukeMTMC-reID, LPW and VeRi."""

import re
from collections.abc import Sequence
from pathlib import Path

from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers.listing import image_names
from lreid_plugins.data.readers.standard.locate import Layout, inside, read_names, without

FOLDERS = ("bounding_box_train", "query", "bounding_box_test")
NAME = r"(?P<id>-?\d+)_c(?P<camera>\d+)"
DUKE_NAME = re.compile(r"\d+_c\d_f\d+", re.IGNORECASE)
JUNK = {"-1"}  # Id 0 stays in the gallery, as distractors.
_INSIDE = "{" + ",".join(FOLDERS) + "}/"

MARKET = Layout("market1501", "market", f"market1501/Market-1501-v15.09.15/{_INSIDE}")
DUKE = Layout(
    "dukemtmcreid",
    "duke",
    f"dukemtmc-reid/DukeMTMC-reID/{_INSIDE}",
    absent="It was withdrawn. The benchmarks order1-lpw and order2-lpw have LPW in its place.",
)
LPW = Layout("lpw", "lpw", f"LPW_s2/{_INSIDE}")
VERI_FOLDERS = ("image_train", "image_query", "image_test")
VERI = Layout("veri", "veri", "VeRi/{image_train,image_query,image_test}/")


def read_folders(
    name: str, folder: Path, variant: str = "", parts: Sequence[str] = FOLDERS
) -> Domain:
    train, query, gallery = (without(read_names(folder, part, NAME), JUNK) for part in parts)
    return Domain(name, train, query, gallery, root=folder, variant=variant)


def load(layout: Layout, root: Path | None, settings: DataSettings) -> Domain:
    def fits(folder: Path) -> bool:
        """Market and Duke have the same folders, so the names of the images decide."""
        names = image_names(inside(folder, "query"))
        return not names or bool(DUKE_NAME.match(names[0])) == (layout is DUKE) or layout is LPW

    return read_folders(layout.name, layout.locate(root, *FOLDERS, fits=fits))


def load_veri(root: Path | None, settings: DataSettings) -> Domain:
    return read_folders("veri", VERI.locate(root, *VERI_FOLDERS), parts=VERI_FOLDERS)
