"""CUHK03 under the 767/700 protocol, from pre-cut folders or from the .mat release."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from lreid_plugins._utils import write_bytes
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers.listing import find
from lreid_plugins.data.readers.standard import market_style, matlab
from lreid_plugins.data.readers.standard.locate import Layout, inside
from lreid_plugins.data.record import SPLITS, Record

LAYOUT = Layout(
    "cuhk03",
    "cuhk03",
    "cuhk03/{cuhk03_release/cuhk-03.mat,cuhk03_new_protocol_config_detected.mat,..._labeled.mat} "
    "or cuhk03-np/{detected,labeled}/",
    source="The protocol files come with Zhong et al.'s code, "
    "github.com/zhunzhong07/person-re-ranking, under evaluation/data/CUHK03.",
)
RELEASE = "cuhk-03.mat"
SPELLING = {"detected": "detected", "labelled": "labeled"}


def read_protocol(path: Path, images: str) -> list[list[Record]]:
    """Train, query and gallery. A name is <pair>_<person>_<view>_<index>.png."""
    with matlab.matlab_file(path) as content:
        names = [str(entry[0]) for entry in content["filelist"].ravel()]
        records = [
            Record(f"{images}/{name}", str(int(label)), str(int(name.split("_")[2]) - 1))
            for name, label in zip(names, content["labels"].ravel(), strict=True)
        ]
        return [[records[int(i) - 1] for i in content[f"{split}_idx"].ravel()] for split in SPLITS]


def _crops(root: Path | None) -> tuple[Path, Path]:
    release = inside(LAYOUT.locate(root, RELEASE), RELEASE)
    return release, matlab.crops_folder("cuhk03", release)


def load(root: Path | None, settings: DataSettings) -> Domain:
    boxes = SPELLING[settings.cuhk03]
    other = SPELLING["labelled" if boxes == "detected" else "detected"]
    protocol, cut = f"cuhk03_new_protocol_config_{boxes}.mat", market_style.FOLDERS
    if folder := LAYOUT.find(root, *(f"{boxes}/{part}" for part in cut)):
        return market_style.read_folders("cuhk03", inside(folder, boxes), settings.cuhk03)
    if not (folder := LAYOUT.find(root, protocol)):
        copy = LAYOUT.find(root, *cut, fits=lambda folder: other[:5] not in folder.name.lower())
        if not copy:
            sources = (RELEASE, f"cuhk03_release/{RELEASE}", f"images_{boxes}")
            raise LAYOUT.missing(root, *((source, protocol) for source in sources), cut)
        named = boxes[:5] in copy.name.lower()
        return market_style.read_folders(
            "cuhk03", copy, settings.cuhk03 if named else "boxes unknown"
        )
    images = find(folder, f"images_{boxes}")  # torchreid has been here and cut them.
    images = images or matlab.prepared("cuhk03", _crops(root)[1]) / f"images_{boxes}"
    train, query, gallery = read_protocol(inside(folder, protocol), images.name)
    return Domain("cuhk03", train, query, gallery, root=images.parent, variant=settings.cuhk03)


def prepare(root: Path | None) -> Iterator[Path]:
    """Write both kinds of crops, and yield each one's path."""
    import h5py

    release, folder = _crops(root)
    with matlab.as_released(release), h5py.File(release) as content:
        for boxes in SPELLING.values():
            for pair, people in enumerate(content[boxes][0], start=1):
                # MATLAB stores arrays transposed. A row is a person: five images for each view.
                for person, images in enumerate(content[people][:].T, start=1):
                    for index, reference in enumerate(images, start=1):
                        name = f"{pair}_{person:03}_{1 + (index > 5)}_{index:02}.png"
                        path = folder / f"images_{boxes}" / name
                        if content[reference].ndim == 3:
                            if not path.exists():
                                matlab.save_crop(path, Image.fromarray(content[reference][:].T))
                            yield path
    write_bytes(folder / matlab.COMPLETE, b"")
