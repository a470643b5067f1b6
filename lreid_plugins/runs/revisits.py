"""New data for a site that a run already has."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from lreid_plugins._utils import UserError
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.splitting import split_queries
from lreid_plugins.data.verify import read_contents
from lreid_plugins.runs.stored import StoredRun
from lreid_plugins.store.splits import StoredSplit

log = logging.getLogger(__name__)


def as_revisit(run: StoredRun, domain: Domain, known: Sequence[str]) -> Domain:
    """A step of its own, under a name of its own. `known` are the names that are taken.

    Whoever was tested there is never trained on, and the other way round, or the site's scores
    would rise for no reason. People are known by their names and by their images.
    """
    site, record = domain.name, run.record
    if site in record.unseen:
        raise UserError(
            f"The run already has {site!r}, as an unseen domain. To learn it all the same, give it "
            "another name, with NAME=PATH."
        )
    visits = [name for name in known if site in (name, record.revisits.get(name))]
    splits = [StoredSplit.read(run.folder.split(n)) for n in visits if n not in record.purged]
    records = list(dict.fromkeys([*domain.train, *domain.test]))
    contents, _ = read_contents(domain, records)
    labelled = {(contents.get(r.path), r.identity) for r in records}
    if labelled <= {
        (row[-1], row[1]) for s in splits for rows in s.splits.values() for row in rows
    }:
        raise UserError(
            f"The run already has a domain named {site!r}, with all of these images. Give new "
            "ones, or another name with NAME=PATH."
        )

    def people(in_training: bool) -> set[str]:
        parts = [(s, p) for s in splits for p in s.splits if (p == "train") == in_training]
        rows = [row for split, part in parts for row in split.splits[part]]
        names, images = {row[1] for row in rows}, {row[-1] for row in rows}
        return {
            r.identity for r in records if r.identity in names or contents.get(r.path) in images
        }

    tested = {r.identity for r in domain.test}
    wanted = (tested - people(in_training=True)) | people(in_training=False)
    if wanted != tested:
        held_out = [r for r in records if r.identity in wanted and not domain.is_track_site]
        query, gallery = split_queries(held_out, run.settings.data.split_seed)
        train = [r for r in records if r.identity not in wanted]
        domain = replace(domain, train=train, query=query, gallery=gallery if query else ())
        log.info("%s: %d people keep their earlier side of the split.", site, len(wanted ^ tested))
    name = next(name for number in count(2) if (name := f"{site}-{number}") not in known)
    log.info("The run has %s already. Its new data is learned and scored as %s.", site, name)
    held = domain.validation and replace(domain.validation, name=name)
    return replace(domain, name=name, validation=held)
