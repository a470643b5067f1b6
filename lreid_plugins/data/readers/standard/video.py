"""Sets of tracklets: MARS, and PRID 2011's multi-shot part."""

from dataclasses import replace
from pathlib import Path

from lreid_plugins._utils import UserError, read_text, refuse
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers.folder import JUNK
from lreid_plugins.data.readers.layout import read_name
from lreid_plugins.data.readers.listing import find, image_names, walk_images
from lreid_plugins.data.readers.standard.locate import Layout, inside
from lreid_plugins.data.readers.standard.matlab import matlab_file
from lreid_plugins.data.readers.standard.random_splits import PRID_SHARED, halved
from lreid_plugins.data.record import Record
from lreid_plugins.data.splitting import thin_tracklets

MARS = Layout(
    "mars",
    "mars",
    "mars/{bbox_train/,bbox_test/,info/}",
    source="The folder info comes with the authors' code, github.com/liangzheng06/MARS-evaluation.",
)
PRID_VIDEO = Layout("prid-video", "prid", "prid2011/multi_shot/{cam_a,cam_b}/person_0001/")
MARS_INFO = ("info/test_name.txt", "info/tracks_test_info.mat", "info/query_IDX.mat")
MAX_LIST_BYTES = 64 << 20
PRID_SHORT = 21
"""A pair of tracklets is used if both have more frames than this."""


def _mars_records(folder: Path, part: str) -> list[Record]:
    images = inside(folder, part)
    named = {
        path: read_name(path.rpartition("/")[2])
        for path in walk_images(images, None, f"{images.name}/")
    }
    strangers = [path for path, name in named.items() if not (name and name.tracklet)]
    refuse(f"These images in {folder} are not named like MARS's. Move them away:", strangers)
    return sorted(
        Record(path, *name) for path, name in named.items() if name and name.person not in JUNK
    )


def load_mars(root: Path | None, settings: DataSettings) -> Domain:
    """The gallery is every test tracklet, the queries among them, as in the authors' protocol."""
    folder = MARS.locate(root, "bbox_train", "bbox_test", *MARS_INFO)
    names, tracks, queries = (inside(folder, file) for file in MARS_INFO)
    listed = read_text(names, MAX_LIST_BYTES).split()
    with matlab_file(tracks) as info, matlab_file(queries) as chosen:
        firsts = info["track_test_info"][chosen["query_IDX"].ravel().astype(int) - 1, 0]
        asking = {read_name(listed[int(first) - 1]) for first in firsts}
    train, gallery = (
        thin_tracklets(_mars_records(folder, part), settings.frames_per_tracklet)
        for part in ("bbox_train", "bbox_test")
    )
    query = [record for record in gallery if record.labels in asking]
    return Domain("mars", train, query, gallery, root=folder, by_tracklet=True)


def load_prid_video(root: Path | None, settings: DataSettings) -> Domain:
    """Camera A queries camera B, without distractors, on a seeded half of the long pairs."""
    folder = PRID_VIDEO.locate(root, "cam_a/person_0001", "cam_b/person_0001")
    records: list[Record] = []
    for person in range(1, PRID_SHARED + 1):
        places = [find(folder, f"cam_{side}/person_{person:04}") for side in "ab"]
        pair = [
            [
                Record(
                    f"{place.relative_to(folder).as_posix()}/{name}", str(person), str(camera), "1"
                )
                for name in image_names(place)
            ]
            for camera, place in enumerate(places)
            if place
        ]
        if len(pair) == 2 and min(map(len, pair)) > PRID_SHORT:
            records += thin_tracklets([*pair[0], *pair[1]], settings.frames_per_tracklet)
    if not records:
        raise UserError(
            f"In {folder}, nobody has more than {PRID_SHORT} frames in both cameras. Unpack the "
            "data set again."
        )
    return replace(halved("prid-video", folder, records, settings), by_tracklet=True)
