"""Adding domains to a finished run."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lreid_plugins._utils import PathLike, UserError, expanded
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.sources import DomainLike, DomainLoader
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.runs.follower import follow
from lreid_plugins.runs.inputs import check_data, facts_of
from lreid_plugins.runs.plan import registry_for
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.request import make_request
from lreid_plugins.runs.runner import carry_on
from lreid_plugins.runs.stored import StoredDomains, StoredRun
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import RunRecord
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.store.staging import check_free, copy_run
from lreid_plugins.training.checkpoint import read_checkpoint
from lreid_plugins.training.compute import check_can_share
from lreid_plugins.training.devices import resolve_device
from lreid_plugins.training.plugin import check_takes_more_steps

log = logging.getLogger(__name__)


def extend(
    run: PathLike,
    domains: DomainLike | Sequence[DomainLike],
    *,
    output: PathLike | None = None,
    data_root: PathLike | None = None,
    moved: Sequence[PathLike | Domain] = (),
    device: str | None = None,
    plugins: Sequence[PluginLike] = (),
    max_time: float | None = None,
    reuse_edited: bool = False,
    distributed: bool = False,
) -> Result:
    """Add domains to a finished run, which needs none of the earlier training images.

    Args:
        run: its folder.
        domains: one or several, named as for `run`.
        output: the run is copied there first, and stays untouched.
        data_root: where the named data sets are now.
        moved: where own domains are now, as NAME=PATH or as `Domain` objects.
        device: auto, cpu, cuda or cuda:N.
        plugins: plugin files, or classes of methods.
        max_time: seconds, after which it stops at the next checkpoint and raises Interrupted.
        reuse_edited: go on with the work of a plugin that was edited since.
        distributed: every process of a torchrun launch makes this call, and they share the work.
    """
    launch, output = Launch.of(locals()), output and expanded(output)
    registry, added = registry_for(plugins, []), make_request(domains=domains).domains
    if not launch.ranks.is_first:
        return follow(registry, launch, [*moved, *added])
    stored = StoredRun(run, registry)
    check_takes_more_steps(stored.methods())
    before = _before_extension(stored)
    stored.check_sources(reuse_edited)
    read_checkpoint(stored.folder.resume_point(len(before.seen), 0))
    check_can_share(stored.settings.train, launch.ranks)
    resolve_device(device, distributed)
    if output:
        check_free(Path(output))
    if not added:
        raise UserError("Name the domain to add, with --domain.")
    loader = DomainLoader(
        registry, StoredDomains(stored, data_root, moved).root, stored.settings.data
    )
    data = check_data(
        *loader.load_all(added, ()), loader.root, stored.settings, stored.record.trains
    )
    for checked in data.seen:
        if checked.domain.name in before.setup_record.domains:
            raise UserError(
                f"The run already has a domain named {checked.domain.name!r}. "
                "Give the new one another name, with NAME=PATH."
            )
    if output:
        copy_run(stored.folder.path, Path(output))
    folder = RunFolder(output or run)
    with folder.locked():
        record = folder.record()
        if record != stored.record:
            raise UserError(f"Another process has just changed {folder.path}. Try again.")
        if record.seen != before.seen:
            _drop_unfinished_extension(folder, record, before)
        facts = before.setup_record.domains
        for checked in data.seen:
            StoredSplit.save(checked, data.root, folder.path, folder)
            facts[checked.domain.name] = facts_of(checked)
        record.seen = [*before.seen, *(domain.name for domain in data.domains)]
        record.extended_after = len(before.seen)
        record.setup.domains = {name: facts[name] for name in (*record.seen, *record.unseen)}
        folder.write_record(record)
        launch = replace(launch, moved=[*moved, *data.domains])
        return carry_on(StoredRun(folder.path, registry), launch)


def _before_extension(stored: StoredRun) -> Result:
    """The run's results, without those of an extension that did not finish."""
    path, record = stored.folder.path, stored.record
    result = load_result(path) if stored.folder.results.exists() else None
    if result and result.finished and result.seen == record.seen:
        return result
    if not (result and record.extended_after):
        raise UserError(f"{path} is unfinished. First run: lreid-bench resume {path}")
    matrix, steps = result.matrix, record.extended_after
    matrix.seen, matrix.rows = (
        matrix.seen[:steps],
        {t: r for t, r in matrix.rows.items() if t <= steps},
    )
    for name in record.seen[steps:]:
        for holder in (
            result.setup["domains"],
            *(c for r in matrix.rows.values() for c in (r.scores, r.validation)),
        ):
            holder.pop(name, None)
    return result


def _drop_unfinished_extension(folder: RunFolder, record: RunRecord, before: Result) -> None:
    """The results go back first, so that a stop in between loses nothing of the finished run."""
    steps = len(before.seen)
    log.warning("Dropping the unfinished extension by %s.", ", ".join(record.seen[steps:]))
    replace(before, folder=folder.path).write()
    folder.prune(folder.resume_point(steps, 0), 1, 0)
    files = [folder.model(step) for step in folder.saved_steps() if step > steps]
    files += [
        file for name in record.seen[steps:] for file in folder.files_of(name, len(record.seen))
    ]
    files += [
        folder.domain_state(n, m) for n in record.seen[steps:] for m in record.per_domain_state
    ]
    for file in files:
        file.unlink(missing_ok=True)
