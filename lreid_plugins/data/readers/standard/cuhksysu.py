"""CUHK-SYSU, cropped from the person-search release.

torchreid's class of this name is another cut of it, with no test split.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lreid_plugins._utils import write_bytes
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.images import open_image
from lreid_plugins.data.readers.standard import matlab
from lreid_plugins.data.readers.standard.locate import Layout, inside, read_names

LAYOUT = Layout(
    "cuhksysu",
    "cuhksysu",
    "cuhk-sysu/CUHK-SYSU/cuhksysu4reid/{train,query,gallery}/, or raw {Image/SSM,annotation}/",
)
SCENES = "Image/SSM"
ANNOTATIONS = [f"annotation/test/train_test/{name}.mat" for name in ("Train", "TestG50")]
# It has no cameras. Different constants keep the camera rule from dropping every match.
CAMERAS = {"train": 0, "query": 2, "gallery": 1}
USUAL_LEAST = DataSettings().cuhksysu_images


def _crops(root: Path | None) -> tuple[Path, Path]:
    release = LAYOUT.locate(root, SCENES, *ANNOTATIONS)
    return release, matlab.crops_folder("cuhksysu", *(inside(release, a) for a in ANNOTATIONS))


def load(root: Path | None, settings: DataSettings) -> Domain:
    folder = LAYOUT.find(root, *CAMERAS)
    folder = folder or matlab.prepared("cuhksysu", _crops(root)[1])
    # Zero-padded ids go in ascending order under either data.identity_order. So do the published
    # code's, which orders all 5,532 people before it drops any.
    train, query, gallery = (
        [
            r._replace(identity=r.identity.zfill(5))
            for r in read_names(folder, split, r"(?P<id>\d+)_s", camera)
        ]
        for split, camera in CAMERAS.items()
    )
    least = settings.cuhksysu_images
    images = Counter(record.identity for record in train)
    train = [record for record in train if images[record.identity] >= least]
    variant = "" if least == USUAL_LEAST else f"people with {least} or more images"
    return Domain("cuhksysu", train, query, gallery, root=folder, variant=variant)


def _appearances(release: Path) -> Iterator[tuple[str, Any, Any, Any, Any]]:
    """The split, person, scene, box and hard flag of each crop, as MATLAB arrays."""
    with matlab.matlab_file(inside(release, ANNOTATIONS[0])) as content:
        for cell in content["Train"].ravel():
            person = cell[0, 0]
            for seen in person[2].ravel():
                yield "train", person[0], seen[0], seen[1], seen[2]
    with matlab.matlab_file(inside(release, ANNOTATIONS[1])) as content:
        for entry in content["TestG50"].ravel():
            query = entry["Query"][0, 0]
            for split, members in (("query", [query]), ("gallery", entry["Gallery"].ravel())):
                for seen in members:
                    if seen["idlocate"].size:
                        yield (
                            split,
                            query["idname"],
                            seen["imname"],
                            seen["idlocate"],
                            seen["ishard"],
                        )


def prepare(root: Path | None) -> Iterator[Path]:
    """Write the crops, and yield each one's path."""
    release, folder = _crops(root)
    by_scene, counts = defaultdict(list), Counter[str]()
    with matlab.as_released(release / "annotation"):
        for split, person, scene, box, hard in _appearances(release):
            name = f"{int(person.item()[1:]):05}_{Path(scene.item()).stem}_{counts[split]:07}"
            left, top, width, height = box.ravel().astype(np.int32).tolist()
            path = folder / split / f"{name}_{int(hard.item())}.jpg"
            by_scene[Path(scene.item()).name].append(
                (path, (left, top, left + width, top + height))
            )
            counts[split] += 1
    scenes = inside(release, SCENES)
    for scene, crops in by_scene.items():
        if not all(path.exists() for path, _ in crops):
            image = open_image(scenes / scene)
            for path, edges in crops:
                matlab.save_crop(path, image.crop(edges))
        yield from (path for path, _ in crops)
    write_bytes(folder / matlab.COMPLETE, b"")
