"""The counts that the standard sets should have."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.record import SPLITS, identities

# Images and identities of train, query and gallery, under the protocols in the literature.
PUBLISHED_COUNTS: dict[str, tuple[tuple[int, int] | None, ...]] = {
    "market1501": ((12936, 751), (3368, 750), (15913, 751)),
    "cuhksysu": ((4374, 942), (2900, 2900), (5447, 2900)),
    "dukemtmcreid": ((16522, 702), (2228, 702), (17661, 1110)),
    "msmt17": ((30248, 1041), (11659, 3060), (82161, 3060)),
    "msmt17 V1 with val": ((32621, 1041), (11659, 3060), (82161, 3060)),
    "msmt17 V2 with val": ((32621, 1041), (11659, 3060), (82161, 3060)),
    "cuhksysu people with 1 or more images": ((15088, 5532), (2900, 2900), (5447, 2900)),
    "cuhk02 single shot": (None, (239, 239), (239, 239)),
    "cuhk03 detected": ((7365, 767), (1400, 700), (5332, 700)),
    "cuhk03 labelled": ((7368, 767), (1400, 700), (5328, 700)),
    "viper": ((632, 316), (316, 316), (316, 316)),
    "prid": ((200, 100), (100, 100), (649, 649)),
    "grid": ((250, 125), (125, 125), (900, 126)),
    "ilids": (None, (60, 60), (60, 60)),
    "cuhk01": ((1940, 485), (972, 486), (972, 486)),
    "cuhk02": (None, (478, 239), (478, 239)),
    "sensereid": (None, (1040, 521), (3388, 1718)),
    "veri": ((37778, 576), (1678, 200), (11579, 200)),
    # These count tracklets. MARS's published gallery of 12,180 includes junk, which is dropped.
    "mars": ((8298, 625), (1980, 626), None),
    "prid-video": ((178, 89), (89, 89), (89, 89)),
}


def published_counts(name: str, variant: str) -> Sequence[tuple[int, int] | None] | None:
    return PUBLISHED_COUNTS.get(f"{name} {variant}") or PUBLISHED_COUNTS.get(name)


def load_and_compare(
    load: Callable[[Path | None, DataSettings], Domain], root: Path | None, settings: DataSettings
) -> Domain:
    """The set, which knows how its counts differ from the published ones."""
    domain, mismatches = load(root, settings), []
    unit = "tracklets" if domain.by_tracklet else "images"
    for split, wanted in zip(
        SPLITS, published_counts(domain.name, domain.variant) or (), strict=False
    ):
        records = getattr(domain, split)
        count = len({record.labels for record in records}) if domain.by_tracklet else len(records)
        people = len(identities(records))
        if wanted and wanted != (count, people):
            mismatches.append(
                f"{split} has {count:,} {unit} of {people:,} people; published: {wanted[0]:,} of "
                f"{wanted[1]:,}"
            )
    return replace(domain, unlike_published=mismatches)
