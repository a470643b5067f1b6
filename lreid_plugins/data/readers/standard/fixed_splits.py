"""Sets whose split is given by their own files: MSMT17, GRID, CUHK02 and SenseReID."""

from dataclasses import replace
from pathlib import Path

from lreid_plugins._utils import read_text, refuse, shuffled
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers.standard import market_style
from lreid_plugins.data.readers.standard.locate import Layout, inside, only, read_names, without
from lreid_plugins.data.readers.standard.matlab import matlab_file
from lreid_plugins.data.record import SPLITS, Record
from lreid_plugins.data.splitting import by_identity

MSMT17 = Layout(
    "msmt17",
    "msmt",
    "msmt17/MSMT17_V1/{train/,test/,list_train.txt,...} or MSMT17_V2/",
    source="The lists come with the release, from its authors.",
)
GRID = Layout("grid", "grid", "grid/underground_reid/{probe/,gallery/,features_and_partitions.mat}")
CUHK02 = Layout("cuhk02", "cuhk02", "cuhk02/Dataset/P1..P5/{cam1,cam2}/")
SENSEREID = Layout("sensereid", "sensereid", "sensereid/SenseReID/{test_probe,test_gallery}/")
MSMT17_FOLDERS = {"v1": ("train", "test"), "v2": ("mask_train_v2", "mask_test_v2")}
MAX_LIST_BYTES = 64 << 20
ID_AND_CAMERA = r"(?P<id>\d+)_(?P<camera>\d+)"


def load_msmt17(root: Path | None, settings: DataSettings) -> Domain:
    lists = [f"list_{split}.txt" for split in SPLITS]
    releases = list(MSMT17_FOLDERS) if settings.msmt17 == "any" else [settings.msmt17]
    for release in releases:
        if folder := MSMT17.find(root, *lists, *MSMT17_FOLDERS[release]):
            train, test = (inside(folder, name).name for name in MSMT17_FOLDERS[release])
            # The lists number training and test people from 0 alike.
            query, gallery = (_read_list(inside(folder, name), test, "test-") for name in lists[1:])
            training = _read_list(inside(folder, lists[0]), train, "")
            variant = release.upper()
            if settings.msmt17_val:
                training += _read_list(inside(folder, "list_val.txt"), train, "")
                variant += " with val"
            return Domain("msmt17", training, query, gallery, root=folder, variant=variant)
    if folder := MSMT17.find(root, *market_style.FOLDERS):
        copy = market_style.read_folders("msmt17", folder, "Market-style copy")
        query, gallery = (
            [r._replace(identity=f"test-{r.identity}") for r in side]
            for side in (copy.query, copy.gallery)
        )
        return replace(copy, query=query, gallery=gallery)
    raise MSMT17.missing(
        root, *([*lists, *MSMT17_FOLDERS[r]] for r in releases), market_style.FOLDERS
    )


def _read_list(path: Path, images: str, mark: str) -> list[Record]:
    records, problems = [], []
    for number, line in enumerate(read_text(path, MAX_LIST_BYTES).splitlines(), start=1):
        try:
            if line.strip():
                file, label = line.split()
                camera = int(file.split("_")[2]) - 1
                records.append(Record(f"{images}/{file}", f"{mark}{int(label)}", str(camera)))
        except (ValueError, IndexError):
            problems.append(f"{path.name}, row {number}: {line[:80]!r}")
    refuse(f"In {path.parent}, these rows are not an MSMT17 image and its label:", problems)
    return records


def load_grid(root: Path | None, settings: DataSettings) -> Domain:
    folder = GRID.locate(root, "probe", "gallery", "features_and_partitions.mat")
    with matlab_file(inside(folder, "features_and_partitions.mat")) as content:
        folds = content["trainIdxAll"][0]
        fold = folds[settings.split_seed % len(folds)]
        trained = {str(int(number)) for number in fold[0][0][2].ravel()}
    probe, gallery = (
        read_names(folder, part, ID_AND_CAMERA, lambda camera: camera - 1)
        for part in ("probe", "gallery")
    )
    train = only(probe + gallery, trained)
    return Domain("grid", train, without(probe, trained), without(gallery, trained), root=folder)


def load_cuhk02(root: Path | None, settings: DataSettings) -> Domain:
    """Camera pair P5 is the test set. Each pair numbers its people anew."""
    folder = CUHK02.locate(root, "P5/cam1", "P5/cam2")
    *training, query, gallery = (
        [
            record._replace(identity=f"P{view // 2 + 1}-{record.identity}")
            for record in read_names(
                folder, f"P{view // 2 + 1}/cam{view % 2 + 1}", r"(?P<id>\d+)_", view
            )
        ]
        for view in range(10)
    )
    domain = Domain("cuhk02", [r for view in training for r in view], query, gallery, root=folder)
    if not settings.cuhk02_single_shot:
        return domain
    query, gallery = (_one_of_each(side, settings.split_seed) for side in (query, gallery))
    return replace(domain, query=query, gallery=gallery, variant="single shot")


def _one_of_each(records: list[Record], seed: int) -> list[Record]:
    return [shuffled(of_person, seed, "cuhk02")[0] for of_person in by_identity(records).values()]


def load_sensereid(root: Path | None, settings: DataSettings) -> Domain:
    """It has no training split. torchreid's is the test set over again."""
    parts = ("test_probe", "test_gallery")
    folder = SENSEREID.locate(root, *parts)
    query, gallery = (read_names(folder, part, ID_AND_CAMERA) for part in parts)
    return Domain("sensereid", (), query, gallery, root=folder)
