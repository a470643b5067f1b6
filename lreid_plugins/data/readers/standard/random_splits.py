"""Small sets without an official split: VIPeR, PRID 2011, CUHK01, i-LIDS and WARD.

torchreid's classes draw these splits unseeded and write them into the data folder. Here they
follow `data.split_seed`, or a splits.json of torchreid's that `data.split_files` names.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from lreid_plugins._utils import UserError, read_text, shuffled
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers.listing import image_names
from lreid_plugins.data.readers.standard.locate import Layout, only, read_names, without
from lreid_plugins.data.record import SPLITS, Record, identities
from lreid_plugins.data.splitting import by_identity

VIPER = Layout("viper", "viper", "viper/VIPeR/{cam_a,cam_b}/*.bmp")
PRID = Layout("prid", "prid", "prid2011/single_shot/{cam_a,cam_b}/person_0001.png")
CUHK01 = Layout("cuhk01", "cuhk01", "cuhk01/campus/0001001.png")
ILIDS = Layout("ilids", "ilids", "ilids/i-LIDS_Pedestrian/Persons/0001001.jpg")
WARD = Layout("ward", "ward", "ward/WARD/000100010001.png")
TAKE_SPLIT_FILES = ("viper", "prid", "cuhk01", "ilids")
PERSON_AND_INDEX = r"(?P<id>\d{4})(?P<camera>\d{3})\."
PRID_SHARED = 200  # Only these numbers are the same person in both cameras.
MAX_SPLIT_FILE_BYTES = 64 << 20


def _training_half(name: str, people: Sequence[str], settings: DataSettings) -> set[str]:
    return set(shuffled(people, settings.split_seed, name)[: len(people) // 2])


def _first_camera_queries(
    name: str, folder: Path, records: Sequence[Record], trained: set[str]
) -> Domain:
    first, test = min(str(record.camera) for record in records), without(records, trained)
    query = [record for record in test if record.camera == first]
    gallery = [record for record in test if record.camera != first]
    return Domain(name, only(records, trained), query, gallery, root=folder)


def halved(name: str, folder: Path, records: Sequence[Record], settings: DataSettings) -> Domain:
    if name in settings.split_files:
        return _from_split_file(name, folder, records, settings)
    trained = _training_half(name, identities(records), settings)
    return _first_camera_queries(name, folder, records, trained)


def _two_cameras(folder: Path, pattern: str) -> list[Record]:
    return read_names(folder, "cam_a", pattern, 0) + read_names(folder, "cam_b", pattern, 1)


def load_viper(root: Path | None, settings: DataSettings) -> Domain:
    folder = VIPER.locate(root, "cam_a", "cam_b")
    return halved("viper", folder, _two_cameras(folder, r"(?P<id>\d+)_"), settings)


def load_cuhk01(root: Path | None, settings: DataSettings) -> Domain:
    folder = CUHK01.locate(root, "campus")
    records = read_names(folder, "campus", PERSON_AND_INDEX, lambda index: (index - 1) // 2)
    return halved("cuhk01", folder, records, settings)


def _prid_records(root: Path | None) -> tuple[Path, list[Record]]:
    folder = PRID.locate(root, "cam_a/person_0001.png", "cam_b/person_0001.png")
    return folder, [
        record
        for record in _two_cameras(folder, r"person_(?P<id>\d+)\.")
        if record.camera == "1" or int(record.identity) <= PRID_SHARED
    ]


def load_prid_whole(root: Path | None, settings: DataSettings) -> Domain:
    """All the people that both cameras saw query the second camera."""
    domain = _first_camera_queries("prid", *_prid_records(root), trained=set())
    return replace(domain, variant="whole")


def load_prid(root: Path | None, settings: DataSettings) -> Domain:
    folder, records = _prid_records(root)
    shared = identities(record for record in records if record.camera == "0")
    if "prid" in settings.split_files:
        path = Path(settings.split_files["prid"])
        trained = {str(number) for number in _first_split(path, "train", "test")["train"]}
        if not trained < set(shared):
            raise UserError(f"{path} is not a split of prid: its train ids must be among 1 to 200.")
    else:
        trained = _training_half("prid", shared, settings)
    return _first_camera_queries("prid", folder, records, trained)


def load_ilids(root: Path | None, settings: DataSettings) -> Domain:
    folder = ILIDS.locate(root, "Persons")
    records = read_names(folder, "Persons", PERSON_AND_INDEX, lambda index: index - 1)
    if "ilids" in settings.split_files:
        return _from_split_file("ilids", folder, records, settings)
    trained = _training_half("ilids", identities(records), settings)
    pairs = []
    for group in by_identity(without(records, trained)).values():
        named = {PurePosixPath(record.path).stem: record for record in group}
        pairs.append([named[stem] for stem in shuffled(named, settings.split_seed, "ilids")[:2]])
    query, gallery = [pair[0] for pair in pairs], [pair[-1] for pair in pairs]
    return Domain("ilids", only(records, trained), query, gallery, root=folder)


def ward_records(root: Path | None) -> tuple[Path, list[Record]]:
    folder = WARD.locate(root, fits=lambda f: any(n[:12].isdecimal() for n in image_names(f)))
    return folder, read_names(folder, "", r"(?P<id>\d{4})(?P<camera>\d{4})\d{4}\.")


def load_ward(root: Path | None, settings: DataSettings) -> Domain:
    return halved("ward", *ward_records(root), settings)


def load_ward_all_cameras(root: Path | None, settings: DataSettings) -> Domain:
    """Every sixth file is a query, and a gallery image for the other two cameras."""
    folder, records = ward_records(root)
    cut = records[::6]
    return Domain("ward", (), cut, cut, root=folder, variant="cut", cross_camera=True)


def _first_split(path: Path, *keys: str) -> dict[str, list]:
    try:
        split = json.loads(read_text(path, MAX_SPLIT_FILE_BYTES))[0]
        return {key: list(split[key]) for key in keys}
    except (json.JSONDecodeError, LookupError, TypeError) as error:
        raise UserError(
            f"{path} is not a splits.json as torchreid writes it: a list whose first entry has "
            f"{', '.join(keys)}."
        ) from error


def _from_split_file(
    name: str, folder: Path, records: Sequence[Record], settings: DataSettings
) -> Domain:
    """The file's paths may be from another machine, so only their ends are compared."""
    path = Path(settings.split_files[name])
    depth = 2 if name == "viper" else 1  # VIPeR's two camera folders repeat names.

    def tail(text: object) -> str:
        return "/".join(str(text).replace("\\", "/").lower().split("/")[-depth:])

    by_tail = {tail(record.path): record for record in records}
    try:
        train, query, gallery = (
            [by_tail[tail(item[0] if isinstance(item, list) else item)] for item in items]
            for items in _first_split(path, *SPLITS).values()
        )
    except LookupError as error:
        raise UserError(f"{path} names {error}, which is not in {folder}.") from error
    return Domain(name, train, query, gallery, root=folder)
