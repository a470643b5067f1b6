"""Removing what a run, or a whole study, holds of some sites' people."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from lreid_plugins._utils import PathLike, UserError, unknown
from lreid_plugins._utils.files import cache_folder
from lreid_plugins.plugins.registry import PluginLike, Registry
from lreid_plugins.runs.stored import StoredRun
from lreid_plugins.store.domain_states import DomainStates
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.outputs import ReportsRecord, files_of_people
from lreid_plugins.store.records import RunRecord
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.store.study_folder import StudyFolder
from lreid_plugins.training.checkpoint import (
    read_checkpoint,
    size_in_bytes,
    without_images,
    write_checkpoint,
)


@dataclass
class Purge:
    """What goes, and what follows from that."""

    files: list[Path] = field(default_factory=list)
    consequences: list[str] = field(default_factory=list)


def purge(
    path: PathLike,
    domains: str | Sequence[str],
    dry_run: bool = False,
    plugins: Sequence[PluginLike] = (),
) -> Purge:
    """Remove what is held of some sites' people. It can be repeated if it is interrupted.

    Args:
        path: a run's or a study's folder.
        domains: one name or several. A site's later visits go with it.
        dry_run: only list what would go.
        plugins: needed only for a third party's method that keeps something of each domain.
    """
    domains = [domains] if isinstance(domains, str) else domains
    study, own = StudyFolder(path), RunFolder(path)
    is_study = study.file.exists()
    runs = study.every_run() if is_study else [own, *own.copies_set_aside()]
    known = {name for run in runs for name in run.record().setup.domains}
    for domain in set(domains) - known:
        raise unknown(f"domain of this {'study' if is_study else 'run'}", domain, known)
    visits = [n for r in runs for n, site in r.record().revisits.items() if site in domains]
    domains = list(dict.fromkeys([*domains, *visits]))
    with ExitStack() as locks:
        for run in () if dry_run else runs:
            locks.enter_context(run.locked())
        records = [run.record() for run in runs]
        solvers = [_solver(run, record, plugins) for run, record in zip(runs, records, strict=True)]
        found = _of_study(study, records, domains) if is_study else _around_run(own)
        for run, record, solver in zip(runs, records, solvers, strict=True):
            if held := [domain for domain in domains if domain in record.setup.domains]:
                _add_run(found, run, record, held)
                if not dry_run:
                    _forget_identities(run, record, held)
                    if solver:
                        _solve_again(solver, held)
        found.files = list({file.resolve(): file for file in found.files if file.exists()}.values())
        for file in () if dry_run else found.files:
            shutil.rmtree(file) if file.is_dir() else file.unlink(missing_ok=True)
    found.consequences = [
        f"{', '.join(domains)} can no longer be scored from a stored split or gallery. Later steps "
        "give null, and reports leave it out of the feature figures.",
        "Searches embed their galleries again.",
        *found.consequences,
        "The weights remain, and were trained on these people if the domain was seen. So do the "
        "scores, a method's learned state, the site's own files, and any copy or export elsewhere."
        if any(record.trains for record in records)
        else "No network was trained, so every model here is now one that never saw the site. The "
        "scores remain, as do the site's own files and any copy or export elsewhere.",
    ]
    return found


def _solver(run: RunFolder, record: RunRecord, plugins: Sequence[PluginLike]) -> StoredRun | None:
    """The run with its methods at hand, if any of them keeps something of each domain."""
    if not record.per_domain_state:
        return None
    stored = StoredRun(run.path, Registry(plugins))
    stored.methods(list(record.per_domain_state))  # Refuses now, before anything is removed.
    return stored


def _solve_again(run: StoredRun, domains: Sequence[str]) -> None:
    """Rewrite every checkpoint without these domains, and then their own entries."""
    folder, entries = run.folder, {}
    states = DomainStates(folder, run.record)
    for path in (
        *map(folder.model, folder.saved_steps()),
        *folder.resume_points(),
        *folder.branch_points(),
    ):
        state, changed = states.put_back(read_checkpoint(path)), False
        for plugins in (part["plugins"] for part in (state, state["start"]) if part):
            for method in run.methods([n for n in run.record.per_domain_state if n in plugins]):
                method.load_state_dict(plugins[method.name])
                for domain in getattr(method, method.per_domain_state).keys() & domains:
                    method.forget_domain(domain)
                    entries[domain, method.name] = getattr(method, method.per_domain_state)[domain]
                    plugins[method.name], changed = method.state_dict(), True
        if changed:
            write_checkpoint(path, states.taken_out(state))
    for (domain, name), entry in entries.items():
        states.write(domain, name, entry)


def _of_study(study: StudyFolder, records: Sequence[RunRecord], domains: Sequence[str]) -> Purge:
    # A shared step is only a saving, and may hold whatever a method took from its domain.
    trained_first = any(set(record.matrix({}).learned_by(1)) & set(domains) for record in records)
    shared = study.shared_steps() if trained_first else []
    return Purge([*files_of_people(study.path), *study.leftovers(), *shared])


def _around_run(run: RunFolder) -> Purge:
    study = StudyFolder(run.path.resolve().parent.parent)
    if not study.file.exists():
        return Purge()
    advice = f"The other runs and trials of {study.path} still hold these people. Purge the study."
    return Purge(files_of_people(study.path), [advice])


def _add_run(found: Purge, run: RunFolder, record: RunRecord, domains: Sequence[str]) -> None:
    for domain in domains:
        found.files += [*_prepared_crops(run, domain), *run.files_of(domain, len(record.seen))]
    # Which site a searched gallery or a report's pictures show is not recorded, so all go.
    found.files += [run.searches, *files_of_people(run.path), *ReportsRecord.of(run).unchanged()]
    found.files += [run.reports, *run.leftovers()]
    result = load_result(run.path) if run.results.exists() else None
    learned = record.matrix({}).learned_by(max(run.saved_steps(), default=0) + 1)
    if set(domains) & set(learned) and _keeps_images(run, result):
        found.files += run.resume_points()
        found.consequences.append(f"The stored images of {run.path} go: it cannot be extended.")
    if set(domains) & set(learned) and (names := " and ".join(record.per_domain_state)):
        found.consequences.append(
            f"In {run.path}, {names} forgets the site in every saved step. Features that were made "
            "before no longer match those models until they are upgraded."
        )
    if record.trains and set(domains) & set(learned[1:]):
        found.consequences.append(
            "Upgrade maps that were fitted on the site remain, for the others."
        )
    if not (result and result.finished):
        found.consequences.append(f"{run.path} is unfinished, and cannot resume if it needs them.")


def _keeps_images(run: RunFolder, result: Result | None) -> bool:
    if result:
        return result.cost["stores_images"] and result.matrix.is_sequence
    states = (read_checkpoint(path)["plugins"] for path in run.resume_points())
    return any(size_in_bytes(without_images(state)) < size_in_bytes(state) for state in states)


def _forget_identities(run: RunFolder, record: RunRecord, domains: Sequence[str]) -> None:
    record.purged = sorted({*record.purged, *domains})
    for domain in domains:
        record.setup.domains[domain].train_identities = None
    run.write_record(record)
    if run.results.exists():
        result = load_result(run.path)
        for domain in result.setup["domains"].keys() & domains:
            result.setup["domains"][domain]["train_identities"] = None
        result.write()


def _prepared_crops(folder: RunFolder, domain: str) -> list[Path]:
    try:
        ways = StoredSplit.read(folder.split(domain)).root
    except UserError:
        return []
    roots = [Path(ways["absolute"]).resolve()] if ways else []
    return [root for root in roots if root.parent == (cache_folder() / "prepared").resolve()]
