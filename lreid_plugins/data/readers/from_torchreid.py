"""Any other image data set that is registered with torchreid, as a domain."""

import os
from pathlib import Path
from typing import Any

from lreid_plugins._utils import UserError, torchreid_parts
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers.standard.locate import Layout
from lreid_plugins.data.record import SPLITS, Record
from lreid_plugins.plugins.specs import DatasetSpec


def registered(name: str) -> DatasetSpec | None:
    if name not in torchreid_parts.image_datasets():
        return None
    return DatasetSpec(name, "From torchreid.", lambda root, settings: _load(name, root))


def _load(name: str, root: Path | None) -> Domain:
    dataset_class: Any = torchreid_parts.image_datasets()[name]
    folder = getattr(dataset_class, "dataset_dir", "")
    missing = Layout(name, name, f"{folder}/").missing(root)
    # Looked for first, since some classes start a download of their own when it is absent.
    if root is None or not (root / folder).is_dir():
        raise missing

    def never_download(self: object, dataset_dir: str, dataset_url: str | None) -> None:
        if not Path(dataset_dir).exists():
            raise missing

    offline = type(dataset_class.__name__, (dataset_class,), {"download_dataset": never_download})
    root = root.absolute()
    try:
        dataset = offline(root=str(root), verbose=False)
    except (IndexError, RuntimeError) as error:  # An empty split, or a required file is absent.
        raise UserError(
            f"torchreid cannot read {name} under {root} ({error}). Check that no split is empty."
        ) from error
    # torchreid numbers training identities anew, so they may clash with the test set's.
    train, query, gallery = (
        sorted(
            Record(
                Path(os.path.relpath(path, root)).as_posix(),
                f"train-{identity}" if split == "train" else str(identity),
                str(camera),
            )
            for path, identity, camera, *_ in getattr(dataset, split)
        )
        for split in SPLITS
    )
    return Domain(name, train, query, gallery, root=root)
