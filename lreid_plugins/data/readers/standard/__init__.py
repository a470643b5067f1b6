"""The public data sets. None is ever downloaded, and nothing is written beside one."""

from functools import partial

from lreid_plugins.data.readers.standard import (
    cuhk03,
    cuhksysu,
    fixed_splits,
    market_style,
    random_splits,
)
from lreid_plugins.plugins.specs import DatasetSpec

DATASETS = [
    DatasetSpec("market1501", "Market-1501.", partial(market_style.load, market_style.MARKET)),
    DatasetSpec("cuhksysu", "CUHK-SYSU; trains on people with four images or more.", cuhksysu.load),
    DatasetSpec(
        "dukemtmcreid",
        "DukeMTMC-reID, which its authors withdrew.",
        partial(market_style.load, market_style.DUKE),
    ),
    DatasetSpec("lpw", "LPW_s2, in Market's format.", partial(market_style.load, market_style.LPW)),
    DatasetSpec("msmt17", "MSMT17, V1 or V2 (data.msmt17).", fixed_splits.load_msmt17),
    DatasetSpec("cuhk03", "CUHK03, 767/700; detected or labelled (data.cuhk03).", cuhk03.load),
    DatasetSpec("viper", "VIPeR.", random_splits.load_viper),
    DatasetSpec("prid", "PRID 2011, single shot.", random_splits.load_prid),
    DatasetSpec("grid", "GRID, first fold.", fixed_splits.load_grid),
    DatasetSpec("ilids", "i-LIDS Pedestrian.", random_splits.load_ilids),
    DatasetSpec("cuhk01", "CUHK01.", random_splits.load_cuhk01),
    DatasetSpec("cuhk02", "CUHK02; tests on camera pair P5.", fixed_splits.load_cuhk02),
    DatasetSpec("sensereid", "SenseReID, for testing only.", fixed_splits.load_sensereid),
    DatasetSpec("ward", "WARD.", random_splits.load_ward),
]

PREPARERS = {"cuhksysu": cuhksysu.prepare, "cuhk03": cuhk03.prepare}

# Images and identities of train, query and gallery, under the protocols in the literature.
PUBLISHED_COUNTS = {
    "market1501": ((12936, 751), (3368, 750), (15913, 751)),
    "cuhksysu": ((4374, 942), (2900, 2900), (5447, 2900)),
    "dukemtmcreid": ((16522, 702), (2228, 702), (17661, 1110)),
    "msmt17": ((30248, 1041), (11659, 3060), (82161, 3060)),
    "cuhk03 detected": ((7365, 767), (1400, 700), (5332, 700)),
    "cuhk03 labelled": ((7368, 767), (1400, 700), (5328, 700)),
    "viper": ((632, 316), (316, 316), (316, 316)),
    "prid": ((200, 100), (100, 100), (649, 649)),
    "grid": ((250, 125), (125, 125), (900, 126)),
    "ilids": (None, (60, 60), (60, 60)),
    "cuhk01": ((1940, 485), (972, 486), (972, 486)),
    "cuhk02": (None, (478, 239), (478, 239)),
    "sensereid": (None, (1040, 521), (3388, 1718)),
}
