"""A run's stored splits, on the images where they are now."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from lreid_plugins._utils import PathLike, UserError, refuse, unknown
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.sources import DomainLoader, find_data_root, named_place
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.splits import StoredSplit

log = logging.getLogger(__name__)


class StoredDomains:
    def __init__(
        self, run: StoredRun, data_root: PathLike | None, moved: Sequence[PathLike | Domain]
    ) -> None:
        self.run = run
        self.root = find_data_root(data_root) or find_data_root(run.record.data_root)
        self.places = {place.name: place for place in map(named_place, moved)}
        strangers = sorted(self.places.keys() - run.setup.domains.keys())
        if strangers:
            raise unknown("domain of this run", strangers[0], run.setup.domains)

    def restore(self, name: str) -> tuple[StoredSplit, Domain]:
        split = StoredSplit.read(self.run.folder.split(name))
        if name in self.places:
            return split, split.on(self.places[name])
        if split.root is not None:
            return split, split.on(
                Domain(name, root=split.find_root(self.run.folder.path, self.root))
            )
        if name not in self.run.registry.entries("datasets"):
            raise UserError(f"The images of {name!r} are not files. Pass its Domain object again.")
        loader = DomainLoader(self.run.registry, self.root, self.run.settings.data)
        return split, split.on(loader.load(name))

    def usable(self, must_train: Collection[str], must_test: Collection[str]) -> dict[str, Domain]:
        """Every domain, checked. One that is in neither set scores null if its images are gone."""
        domains, problems, record = {}, [], self.run.record
        history = self.run.seen_by(len(record.seen))
        for name in self.run.setup.domains:
            if name in record.purged and name not in must_train and name not in must_test:
                domains[name] = Domain(name, root=Path())
                continue
            try:
                split, domain = self.restore(name)
            except UserError as error:
                domain, changes = Domain(name, root=Path()), [str(error)]
            else:
                held_out = domain.validation.test if domain.validation else ()
                changes = split.changes(domain, domain.test)
                if name in must_train:
                    changes += split.changes(domain, [*domain.train, *held_out])
                elif split.changes(domain, held_out):
                    domain = replace(domain, validation=None)
                if history.without_trained(split.checked(), None, by_name=False)[1]:
                    log.warning("%s scores null: the run trains on some of its test people.", name)
                    domain = replace(domain, query=(), gallery=(), validation=None)
            if name in must_train or name in must_test:
                problems += changes
            elif changes:
                log.warning(
                    "%s scores null, as its test images are gone or changed. %s", name, changes[0]
                )
                domain = replace(domain, query=(), gallery=(), validation=None)
            domains[name] = domain
        refuse(
            "The run's data is gone or has changed. If it has moved, pass --data-root, or say "
            "where with --moved NAME=PATH:",
            problems,
        )
        return domains
