"""The named benchmarks and data sets."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data import generated
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers import standard
from lreid_plugins.data.readers.standard import market_style, random_splits
from lreid_plugins.data.readers.standard.locate import only
from lreid_plugins.data.readers.standard.published import load_and_compare
from lreid_plugins.data.record import identities
from lreid_plugins.plugins.specs import BenchmarkSpec, DatasetSpec


def _load_market_cut(root: Path | None, settings: DataSettings) -> Domain:
    whole = load_and_compare(partial(market_style.load, market_style.MARKET), root, settings)
    kept = set(identities(whole.query)[::4])
    return replace(
        whole, query=only(whole.query, kept), gallery=only(whole.gallery, kept), variant="cut"
    )


def _standard_order(name: str, *seen: str) -> BenchmarkSpec:
    return BenchmarkSpec(
        name,
        f"The published protocol: {', '.join(seen)}; 500 identities each, seven unseen sets.",
        seen,
        ("viper", "prid", "grid", "ilids", "cuhk01", "cuhk02", "sensereid"),
        recipe="aka",
        settings={"data.train_identities": 500, "data.identity_order": "reference"},
    )


def _lpw_order(name: str, *seen: str) -> BenchmarkSpec:
    """The papers that put LPW in DukeMTMC-reID's place all follow the later protocol."""
    order = _standard_order(name, *seen)
    later = {"data.cuhk03": "labelled", "data.msmt17": "v2"}
    return replace(order, recipe="lstkc", settings={**order.settings, **later})


SMALL_SEQUENCE: Sequence[str | DatasetSpec] = (
    DatasetSpec("market1501", "Every fourth test person.", _load_market_cut),
    "viper",
    "cuhk01",
)
SMALL_UNSEEN = (
    DatasetSpec("prid", "All 200 shared people.", random_splits.load_prid_whole),
    DatasetSpec("ward", "Every sixth image.", random_splits.load_ward_all_cameras),
)

BENCHMARKS = [
    BenchmarkSpec(
        "demo",
        "Generated people at three sites, and an unseen fourth. Needs no data.",
        ("demo-plaza", "demo-depot", "demo-night"),
        ("demo-campus",),
        recipe="demo",
    ),
    BenchmarkSpec(
        "compact",
        "Market-1501 (cut), VIPeR, CUHK01; unseen PRID and WARD (cut). Fits a CPU.",
        SMALL_SEQUENCE,
        SMALL_UNSEEN,
        settings={"data.train_identities": 500},
    ),
    BenchmarkSpec(
        "compact-reversed",
        "As compact, with the largest and hardest domain last: CUHK01, VIPeR, Market-1501 (cut).",
        SMALL_SEQUENCE[::-1],
        SMALL_UNSEEN,
        settings={"data.train_identities": 500},
    ),
    _standard_order("order1", "market1501", "cuhksysu", "dukemtmcreid", "msmt17", "cuhk03"),
    _standard_order("order2", "dukemtmcreid", "msmt17", "market1501", "cuhksysu", "cuhk03"),
    _lpw_order("order1-lpw", "market1501", "cuhksysu", "lpw", "msmt17", "cuhk03"),
    _lpw_order("order2-lpw", "lpw", "msmt17", "market1501", "cuhksysu", "cuhk03"),
]

DATASETS = [*standard.DATASETS, *generated.DATASETS]
