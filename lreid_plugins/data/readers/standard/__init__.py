"""The public data sets. None is ever downloaded, and nothing is written beside one."""

from dataclasses import replace
from functools import partial

from lreid_plugins.data.readers.standard import (
    cuhk03,
    cuhksysu,
    fixed_splits,
    market_style,
    random_splits,
    video,
)
from lreid_plugins.data.readers.standard.published import load_and_compare
from lreid_plugins.plugins.specs import DatasetSpec

_READERS = [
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
    DatasetSpec("grid", "GRID; data.split_seed picks the fold.", fixed_splits.load_grid),
    DatasetSpec("ilids", "i-LIDS Pedestrian.", random_splits.load_ilids),
    DatasetSpec("cuhk01", "CUHK01.", random_splits.load_cuhk01),
    DatasetSpec("cuhk02", "CUHK02; tests on camera pair P5.", fixed_splits.load_cuhk02),
    DatasetSpec("sensereid", "SenseReID, for testing only.", fixed_splits.load_sensereid),
    DatasetSpec("ward", "WARD.", random_splits.load_ward),
    DatasetSpec("veri", "VeRi-776: vehicles.", market_style.load_veri),
    DatasetSpec("mars", "MARS, scored by tracklet.", video.load_mars),
    DatasetSpec("prid-video", "PRID 2011, multi-shot, scored by tracklet.", video.load_prid_video),
]
DATASETS = [replace(spec, load=partial(load_and_compare, spec.load)) for spec in _READERS]

PREPARERS = {"cuhksysu": cuhksysu.prepare, "cuhk03": cuhk03.prepare}
