"""The public data sets. None is ever downloaded, and nothing is written beside one."""

from functools import partial

from lreid_plugins.data.standard import market_style, random_splits
from lreid_plugins.specs import DatasetSpec

DATASETS = [
    DatasetSpec("market1501", "Market-1501.", partial(market_style.load, market_style.MARKET)),
    DatasetSpec("viper", "VIPeR.", random_splits.load_viper),
    DatasetSpec("prid", "PRID 2011, single shot.", random_splits.load_prid),
    DatasetSpec("cuhk01", "CUHK01.", random_splits.load_cuhk01),
    DatasetSpec("ward", "WARD.", random_splits.load_ward),
]
