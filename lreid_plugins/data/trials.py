"""The repeated splits over which papers average a small set's scores."""

from collections.abc import Iterator
from dataclasses import replace

from lreid_plugins._utils import UserError
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.sources import DomainLoader

WITH_SEVERAL_SPLITS = ("viper", "prid", "grid", "ilids", "cuhk01")
IN_BOTH_DIRECTIONS = ("viper", "cuhk01")


def trials(loader: DomainLoader, name: str, count: int) -> Iterator[Domain]:
    """The set under the split seeds from 0. Some come again, with the two cameras swapped."""
    if name not in WITH_SEVERAL_SPLITS:
        raise UserError(f"{name} has one split. --splits is for {', '.join(WITH_SEVERAL_SPLITS)}.")
    for seed in range(count):
        settings = loader.settings.model_copy(update={"split_seed": seed, "split_files": {}})
        domain = DomainLoader(loader.registry, loader.root, settings).load(name)
        yield domain
        if name in IN_BOTH_DIRECTIONS:
            yield replace(domain, query=domain.gallery, gallery=domain.query)
