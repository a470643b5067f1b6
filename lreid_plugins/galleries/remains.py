"""What runs hold of erased people, which only a purge removes."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from lreid_plugins._utils import UserError
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.splits import StoredSplit


def domains_with(run: RunFolder, digests: Collection[str]) -> list[str]:
    names = []
    for name in run.record().setup.domains:
        with suppress(UserError):  # A purged domain has no split.
            if not set(StoredSplit.read(run.split(name)).contents.values()).isdisjoint(digests):
                names.append(name)
    return names


def advice(
    run: RunFolder, domains: Sequence[str], gallery: Path, sites: Sequence[Path]
) -> Iterator[str]:
    record = run.record()
    path = str(run.path)
    purge = shlex.join(["lreid-bench", "purge", path, *(f"--visit={name}" for name in domains)])
    yield f"{path} has learned from them, or was tested on them. To remove that: {purge}"
    if record.trains:
        yield f"The trained weights of {path} remain even then."
    elif set(record.seen) <= {*domains, *record.purged}:
        site = str(sites[0]) if len(sites) == 1 else "SITE"
        name = f"{record.site_of(domains[0])}-{len(record.seen) + 1}"
        extend = shlex.join(["lreid-bench", "extend", path, "--domain", f"{name}={site}"])
        upgrade = shlex.join(["lreid-bench", "upgrade", path, str(gallery)])
        yield (
            "That is all that it has learned, so the purge leaves an untrained model. To learn the "
            f"visit again without them: {extend} && {upgrade}"
        )
