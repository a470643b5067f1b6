"""Removing what a run, or a whole study, holds of some sites' people.

A purge is finished, or visibly unfinished. It first marks the run, which other commands then
refuse. The sites' files go next, since that needs no room on the disk. Only then is anything
written again, and the marks go last.
"""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from lreid_plugins._utils import PathLike, UserError, unknown
from lreid_plugins._utils.files import NewerFormatError, cache_folder, writing
from lreid_plugins.plugins.registry import PluginLike, Registry
from lreid_plugins.runs.forgetting import Forgetting
from lreid_plugins.store.checkpoint import read_checkpoint, size_in_bytes, without_images
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.ledger import Listed
from lreid_plugins.store.outputs import files_of_people
from lreid_plugins.store.result import Result, read_result
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.seen import sharing_images
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.store.study_folder import StudyFolder
from lreid_plugins.tracks.site import sheets_of, sites_of


@dataclass
class Purge:
    """What goes, and what follows from that."""

    files: list[Path] = field(default_factory=list)
    consequences: list[str] = field(default_factory=list)


def purge(
    path: PathLike,
    domains: str | Sequence[str] = (),
    dry_run: bool = False,
    plugins: Sequence[PluginLike] = (),
    visits: str | Sequence[str] = (),
) -> Purge:
    """Remove what is held of some sites' people. If it is interrupted, call it again.

    Args:
        path: a run's or a study's folder.
        domains: one name or several. A site's later visits go with it.
        dry_run: only list what would go.
        plugins: those of the run, if a method keeps something of each domain, as `scatter` does.
        visits: domains that go without their site's later visits.
    """
    sites, visits = ([given] if isinstance(given, str) else given for given in (domains, visits))
    if not (sites or visits):
        raise UserError("Name what to remove, with --domain or --visit.")
    study, registry = StudyFolder(path), Registry(plugins)
    is_study = study.file.exists()
    run = RunFolder(path)
    folders = study.every_run() if is_study else [run, *run.copies_set_aside()]
    with ExitStack() as locks:
        if not dry_run:
            for folder in folders:
                locks.enter_context(folder.locked())
        runs = [StoredRun(folder.path, registry, purging=True) for folder in folders]
        names = _names_to_purge(runs, sites, visits)
        parts = [_OfRun(run, names) for run in runs if run.setup.domains.keys() & names]

        found = _of_study(study, runs, names) if is_study else _around_run(run)
        files = [*found.files, *(file for part in parts for file in part.files())]
        found.files = list({file.resolve(): file for file in files if file.exists()}.values())
        consequences = [line for part in parts for line in part.consequences()]
        if not dry_run:
            for part in parts:
                part.mark()
            _remove(found.files)
            for part in parts:
                consequences += part.finish()

    found.consequences = [
        f"{', '.join(names)} can no longer be scored from a stored split or gallery. Later steps "
        "give null, and reports leave it out of the feature figures.",
        *found.consequences,
        *consequences,
        _what_remains(runs),
    ]
    return found


def _names_to_purge(
    runs: Sequence[StoredRun], sites: Sequence[str], visits: Sequence[str]
) -> list[str]:
    """With the sites' later visits, and the domains of any purge that has not finished."""
    known = {name for run in runs for name in run.setup.domains}
    for name in (*sites, *visits):
        if name not in known:
            raise unknown("domain", name, known)
    later = [name for run in runs for name, site in run.record.revisits.items() if site in sites]
    unfinished = [name for run in runs for name in run.folder.half_purged()]
    return list(dict.fromkeys([*sites, *visits, *later, *unfinished]))


def _is_ours_to_delete(listed: Listed) -> bool:
    return listed.is_unedited and listed.kind in ("picture", "report")


def _remove(files: Iterable[Path]) -> None:
    for file in files:
        if file.is_dir():
            shutil.rmtree(file)
        else:
            file.unlink(missing_ok=True)


def _what_remains(runs: Sequence[StoredRun]) -> str:
    if any(run.record.trains or run.record.started_from for run in runs):
        return (
            "The weights remain, and were trained on these people if the domain was seen. So do "
            "the scores, a method's learned state, the site's own files, and any copy or export "
            "elsewhere."
        )
    return (
        "No network was trained, so every model here is now one that never saw the site. The "
        "site's own files remain, as does any copy or export elsewhere."
    )


def _of_study(study: StudyFolder, runs: Sequence[StoredRun], domains: Sequence[str]) -> Purge:
    files = [*files_of_people(study.path), *study.leftovers()]
    # A shared step is only a saving, and may hold whatever a method took from its domain.
    if any(set(run.record.matrix({}).learned_by(1)) & set(domains) for run in runs):
        files += study.shared_steps()
    return Purge(files)


def _around_run(run: RunFolder) -> Purge:
    study = StudyFolder(run.path.resolve().parent.parent)
    if not study.file.exists():
        return Purge()
    advice = f"The other runs and trials of {study.path} still hold these people. Purge the study."
    return Purge(files_of_people(study.path), [advice])


class _OfRun:
    """One run's part in a purge. Whatever is refused is refused here, before anything changes."""

    def __init__(self, run: StoredRun, names: Sequence[str]) -> None:
        self.run, self.folder, self.record = run, run.folder, run.record
        self.domains = [name for name in names if name in run.setup.domains]
        if sharing := sharing_images(self.folder, self.record, self.domains):
            raise UserError(
                f"In {self.folder.path}, {' and '.join(sharing)} would keep images of "
                f"{', '.join(self.domains)}. Purge them together: add "
                + " ".join(f"--domain {name}" for name in sharing)
            )
        begun = self.record.matrix({}).learned_by(max(self.folder.saved_steps(), default=0) + 1)
        self.learned = [name for name in self.domains if name in begun]
        self.result = self._readable_result()
        self.loses_images = bool(self.learned) and self._keeps_images()
        self.forgetting = Forgetting(run, self.learned)
        self.entered = self._entered()

    def files(self) -> list[Path]:
        """The splits come last, since they say where the files elsewhere are."""
        folder = self.folder
        files = [file for name in self.domains for file in self._elsewhere(name)]
        # Which site a picture shows is not recorded, so all go.
        files += [listed.path for listed in self.entered if _is_ours_to_delete(listed)]
        files += [folder.engines, *files_of_people(folder.path)]
        files += folder.leftovers()
        if self.loses_images:
            files += folder.resume_points()
        if self.result is None:  # It is damaged or absent, and may list the people.
            files.append(folder.results)
        for name in self.domains:
            files += reversed(folder.files_of(name, len(self.record.seen)))
        return files

    def consequences(self) -> Iterable[str]:
        path = self.folder.path
        for kept in (listed.path for listed in self.entered if not _is_ours_to_delete(listed)):
            yield f"{kept} stays, since it is yours, and may show or describe these people."
        if self.loses_images:
            yield f"The stored images of {path} go: it cannot be extended."
        methods = " and ".join(self.record.per_domain_state)
        if self.learned and methods:
            yield (
                f"In {path}, {methods} forgets the site in every saved step. Those models are "
                "scored again, and their earlier scores kept as `before_purge`. Features that were "
                "made before must be upgraded."
            )
        if self.record.trains and any(self.record.step_of(name) > 1 for name in self.learned):
            yield "Upgrade maps that were fitted on the site remain, for the others."
        if not (self.result and self.result.finished):
            yield f"{path} is unfinished, and cannot resume if it needs them."

    def mark(self) -> None:
        for mark in map(self.folder.purge_mark, self.domains):
            with writing(mark):
                mark.touch()

    def finish(self) -> list[str]:
        """After the files are gone. Returns what else has followed."""
        if self.result:
            self.forgetting.retire_scores(self.result)
            for name in self.result.setup["domains"].keys() & self.domains:
                self.result.setup["domains"][name]["train_identities"] = None
            self.result.write()
        damaged = self.forgetting.rewrite_checkpoints()
        self.record.purged = sorted({*self.record.purged, *self.domains})
        for name in self.domains:
            self.record.setup.domains[name].train_identities = None
        self.folder.write_record(self.record)
        for name in self.domains:
            self.folder.purge_mark(name).unlink()
        if self.result:
            self.forgetting.score_again(self.result)
        return [
            f"{file} was damaged, and might have held the site. It is removed." for file in damaged
        ]

    def _entered(self) -> list[Listed]:
        """In the ledgers of the run and of these domains' track sites."""
        holders = [self.folder.ledger]
        for name in self.domains:
            with suppress(UserError):
                split = StoredSplit.read(self.folder.split(name))
                if split.root is not None:
                    root = split.find_root(self.folder.path, None)
                    holders += [site.ledger for site in sites_of(root / p for p in split.contents)]
        entered: list[Listed] = []
        for holder in holders:
            with suppress(UserError):  # A damaged ledger must not keep the rest from going.
                entered += holder.ledger().listed(holder.home)
        return list(dict.fromkeys(entered))

    def _readable_result(self) -> Result | None:
        try:
            return read_result(self.folder.results)
        except NewerFormatError:
            raise
        except UserError:
            return None

    def _keeps_images(self) -> bool:
        if self.result:
            return self.result.cost["stores_images"] and self.result.matrix.is_sequence
        try:
            states = [read_checkpoint(path)["plugins"] for path in self.folder.resume_points()]
        except UserError:
            return True
        return size_in_bytes(without_images(states)) < size_in_bytes(states)

    def _elsewhere(self, domain: str) -> list[Path]:
        """What this package has made of the site outside the run: crops, and contact sheets."""
        try:
            split = StoredSplit.read(self.folder.split(domain))
        except UserError:
            return []
        if split.root is None:
            return []
        stored = Path(split.root["absolute"]).resolve()
        if stored.parent == (cache_folder() / "prepared").resolve():
            return [stored]
        return sheets_of(split.find_root(self.folder.path, None), list(split.contents))
