"""Adding domains to a finished run."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from lreid_plugins._utils import PathLike, UserError, expanded, refuse
from lreid_plugins.compute.devices import resolve_device
from lreid_plugins.compute.passes import check_can_share
from lreid_plugins.config.layers import flatten
from lreid_plugins.config.options import describe_options
from lreid_plugins.config.settings import SWITCHES, Settings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.sources import DomainLike, DomainLoader
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.runs.branching import files_after, results_until, state_after
from lreid_plugins.runs.follower import follow
from lreid_plugins.runs.inputs import Data, facts_of, read_all, settle
from lreid_plugins.runs.plan import registry_for
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.request import make_request
from lreid_plugins.runs.revisits import as_revisit, check_is_same_site
from lreid_plugins.runs.runner import carry_on
from lreid_plugins.store.checkpoint import write_checkpoint
from lreid_plugins.store.domains import StoredDomains
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import RunRecord
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.seen import seen_by
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.store.staging import check_free, staged
from lreid_plugins.training.plugin import check_takes_more_steps
from lreid_plugins.training.trainer import ReIDTrainer

log = logging.getLogger(__name__)

FIXED = (
    "model.",
    "eval.distance",
    "eval.camera_means",
    "data.image_size",
    "data.label_",
    "train.optimizer",
    "train.restart",
)


def extend(
    run: PathLike,
    domains: DomainLike | Sequence[DomainLike],
    *,
    output: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    step: int | None = None,
    discard_unfinished: bool = False,
    data_root: PathLike | None = None,
    moved: Sequence[PathLike | Domain] = (),
    device: str | None = None,
    plugins: Sequence[PluginLike] = (),
    max_time: float | None = None,
    reuse_edited: bool = False,
    loggers: Sequence[Any] = (),
    distributed: bool = False,
) -> Result:
    """Add domains to a finished run, which needs none of the earlier training images.

    Args:
        run: its folder.
        domains: one or several, named as for `run`. Under the name of a site that the run has,
            it is new data for that site.
        output: the run is copied there first, and stays untouched.
        settings: dotted names of settings and of methods' options, for the new steps alone.
        step: branch from the model after this step, into `output`. Default: the last.
        discard_unfinished: drop the steps that an unfinished extension has already learned.
        data_root: where the named data sets are now.
        moved: where own domains are now, as NAME=PATH or as `Domain` objects.
        device: auto, cpu, cuda or cuda:N.
        plugins: plugin files, or classes of methods.
        max_time: seconds, after which it stops at the next checkpoint and raises Interrupted.
        reuse_edited: go on with the work of a plugin that was edited since.
        loggers: wandb, mlflow, text, interactive or MODULE:NAME, or any of Avalanche's loggers.
        distributed: every process of a torchrun launch makes this call, and they share the work.
    """
    asked, output = flatten(settings or {}), output and expanded(output)
    switches = {name: asked.pop(name) for name in SWITCHES if name in asked}
    launch = Launch.checked(device, max_time, reuse_edited, loggers, distributed)
    launch = replace(launch, data_root=data_root, moved=moved, switches=switches)
    registry, added = registry_for(plugins, []), make_request(domains=domains).domains
    if not launch.ranks.is_first:
        return follow(registry, launch, [*moved, *added])
    stored = StoredRun(run, registry)
    check_takes_more_steps(stored.methods())
    finished = _before_extension(stored, may_discard=discard_unfinished or bool(output))
    steps = len(finished.seen) if step is None else step
    _check_step(steps, len(finished.seen), output)
    stored.check_sources(reuse_edited)
    before, state = results_until(finished, steps), state_after(stored, steps)
    changes = _checked_changes(stored, asked, state)
    chosen = stored.changed_by(changes | switches).settings
    check_can_share(chosen.train, launch.ranks)
    resolve_device(device, distributed)
    if not added:
        raise UserError("Name the domain to add, with --domain.")
    data, revisits = _new_data(
        stored, before, added, chosen, StoredDomains(stored, data_root, moved)
    )
    facts = before.setup_record.domains

    def take_back(folder: RunFolder) -> None:
        _take_back(folder, stored.record, before, state)

    if output:
        with stored.folder.locked(only_reading=True):
            _check_unchanged(stored)
            with staged(Path(output)) as stage:
                stored.folder.copy_into(stage)
                take_back(RunFolder(stage))
    folder = RunFolder(output or run)
    with folder.locked():
        if not output:
            _check_unchanged(stored)
            take_back(folder)
        record, names = folder.record(), [domain.name for domain in data.domains]
        for checked in data.seen:
            StoredSplit.save(checked, data.root, folder.path, folder)
            facts[checked.domain.name] = facts_of(checked)
        record.seen, record.extended_after = [*before.seen, *names], steps
        record.revisits |= revisits
        record.setup.step_settings |= dict.fromkeys(names if changes else (), changes)
        record.setup.domains = {name: facts[name] for name in (*record.seen, *record.unseen)}
        folder.write_record(record)
        launch = replace(launch, moved=[*moved, *data.domains])
        return carry_on(StoredRun(folder.path, registry), launch)


def _new_data(
    run: StoredRun,
    before: Result,
    sources: Sequence[DomainLike],
    settings: Settings,
    places: StoredDomains,
) -> tuple[Data, dict[str, str]]:
    """The domains to add, and the site of each that is new data for one."""
    loader = DomainLoader(run.registry, places.root, settings.data)
    listed, _, missing = loader.load_all(sources, ())
    checked, problems = read_all(listed, [], settings)
    history = seen_by(run.folder, run.record, len(before.seen))
    known = list(before.setup_record.domains)
    by_path = {loader.identify(s)[0]: s for s in sources if loader.is_named_by_its_path(s)}
    revisits: dict[str, str] = {}
    for place, name in enumerate(domain.name for domain in listed):
        if name not in known:
            continue
        if name in by_path:
            check_is_same_site(run, checked[place], by_path[name])
        taken = [*known, *(each.domain.name for each in checked)]
        checked[place] = as_revisit(run, checked[place], history, taken)
        revisits[checked[place].domain.name] = run.record.site_of(name)
    settled, more = settle(checked, [], history, revisits, settings, run.record.trains)
    refuse("Some data cannot be used:", problems + more)
    return Data(settled, [], missing, loader.root), revisits


def _check_unchanged(run: StoredRun) -> None:
    """The caller has just taken the lock."""
    run.folder.check_whole()
    if run.folder.record() != run.record:
        raise UserError(f"Another process has just changed {run.folder.path}. Try again.")


def _check_step(step: int, last: int, output: PathLike | None) -> None:
    if not 1 <= step <= last:
        raise UserError(f"There is no step {step} to go on from. Choose from 1 to {last}.")
    if step < last and not output:
        raise UserError(
            f"Going on from step {step} would lose the later steps. Give the branch a folder of "
            "its own, with --output."
        )
    if output:
        check_free(Path(output))


def _checked_changes(
    run: StoredRun, asked: dict[str, Any], state: dict[str, Any]
) -> dict[str, Any]:
    """Settings for the new steps alone, as JSON. All steps share one network and one scoring."""
    if not asked:
        return {}
    changed = run.changed_by(asked)
    was, now = run.settings.dotted(), changed.settings.dotted()
    fixed = [name for name in now if name.startswith(FIXED) and now[name] != was[name]]
    for old, new in zip(run.methods(), changed.methods(), strict=True):
        options = (option.name for option in describe_options(old) if option.fixed)
        fixed += [f"{old.name}.{n}" for n in options if getattr(old, n) != getattr(new, n)]
    refuse(
        "These hold for a whole run. To change them, start a new one, with this run as "
        "model.weights:",
        fixed,
    )
    trainer = ReIDTrainer(
        model=run.blank_model(), plugins=changed.methods(), settings=changed.settings, device="cpu"
    )
    try:
        trainer.load_state_dict(state)
    except RuntimeError as error:
        raise UserError(
            f"What the method has learned does not fit {', '.join(asked)}. Leave that as it was."
        ) from error
    return to_jsonable_python(asked)


def _before_extension(stored: StoredRun, may_discard: bool) -> Result:
    """The run's results, without those of an extension that did not finish."""
    path, record = stored.folder.path, stored.record
    result = load_result(path) if stored.folder.results.exists() else None
    if result and result.finished and result.seen == record.seen:
        return result
    if not (result and record.extended_after):
        raise UserError(f"{path} is unfinished. First run: lreid-bench resume {path}")
    learned = record.seen[record.extended_after : max(stored.folder.saved_steps(), default=0)]
    if learned and not may_discard:
        raise UserError(
            f"An unfinished extension of {path} has learned {', '.join(learned)}. Finish it with "
            f"`lreid-bench resume {path}`, or drop it with --discard-unfinished."
        )
    dropped = ", ".join(record.seen[record.extended_after :])
    log.warning("Dropping the unfinished extension by %s.", dropped)
    return results_until(result, record.extended_after)


def _take_back(folder: RunFolder, record: RunRecord, before: Result, state: dict[str, Any]) -> None:
    """The results go back first, so that a stop in between loses nothing of the finished run."""
    steps = len(before.seen)
    if steps == len(record.seen):
        return
    if not (point := folder.resume_point(steps, 0)).exists():
        write_checkpoint(point, state | {"losses": folder.read_losses(steps)})
    replace(before, folder=folder.path).write()
    folder.prune(point, 1, 0)
    for file in files_after(folder, record, steps):
        file.unlink(missing_ok=True)
    if steps != record.extended_after:
        for kept in (folder.engines, folder.tensorboard):
            shutil.rmtree(kept, ignore_errors=True)
    earlier = before.setup_record
    setup = {"domains": earlier.domains, "step_settings": earlier.step_settings}
    changes = {
        "seen": before.seen,
        "setup": record.setup.model_copy(update=setup),
        "revisits": {name: site for name, site in record.revisits.items() if name in before.seen},
        "purged": [name for name in record.purged if name in earlier.domains],
        "extended_after": 0,
    }
    folder.write_record(record.model_copy(update=changes))
