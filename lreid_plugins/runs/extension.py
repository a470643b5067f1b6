"""Adding domains to a finished run."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from lreid_plugins._utils import PathLike, UserError, expanded, refuse
from lreid_plugins.config.layers import flatten
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.sources import DomainLike, DomainLoader
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.runs.branching import files_after, results_until, state_after
from lreid_plugins.runs.follower import follow
from lreid_plugins.runs.inputs import check_data, facts_of
from lreid_plugins.runs.plan import registry_for
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.request import make_request
from lreid_plugins.runs.revisits import as_revisit
from lreid_plugins.runs.runner import carry_on
from lreid_plugins.runs.stored import StoredDomains, StoredRun
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import RunRecord
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.store.staging import check_free, copy_run
from lreid_plugins.training.checkpoint import write_checkpoint
from lreid_plugins.training.compute import check_can_share
from lreid_plugins.training.devices import resolve_device
from lreid_plugins.training.plugin import check_takes_more_steps
from lreid_plugins.training.trainer import ReIDTrainer

log = logging.getLogger(__name__)

FIXED = ("model.", "eval.", "data.image_size", "train.optimizer", "train.restart", "train.winograd")


def extend(
    run: PathLike,
    domains: DomainLike | Sequence[DomainLike],
    *,
    output: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    step: int | None = None,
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
        data_root: where the named data sets are now.
        moved: where own domains are now, as NAME=PATH or as `Domain` objects.
        device: auto, cpu, cuda or cuda:N.
        plugins: plugin files, or classes of methods.
        max_time: seconds, after which it stops at the next checkpoint and raises Interrupted.
        reuse_edited: go on with the work of a plugin that was edited since.
        loggers: wandb, mlflow, text, interactive or MODULE:NAME, or any of Avalanche's loggers.
        distributed: every process of a torchrun launch makes this call, and they share the work.
    """
    launch, output = Launch.of(locals()), output and expanded(output)
    registry, added = registry_for(plugins, []), make_request(domains=domains).domains
    if not launch.ranks.is_first:
        return follow(registry, launch, [*moved, *added])
    stored = StoredRun(run, registry)
    check_takes_more_steps(stored.methods())
    finished = _before_extension(stored)
    steps = len(finished.seen) if step is None else step
    _check_step(steps, len(finished.seen), output)
    stored.check_sources(reuse_edited)
    before, state = results_until(finished, steps), state_after(stored, steps)
    changes = _checked_changes(stored, flatten(settings or {}), state)
    chosen = stored.changed_by(changes).settings
    check_can_share(chosen.train, launch.ranks)
    resolve_device(device, distributed)
    if not added:
        raise UserError("Name the domain to add, with --domain.")
    loader = DomainLoader(registry, StoredDomains(stored, data_root, moved).root, chosen.data)
    listed, _, missing = loader.load_all(added, ())
    facts, revisits = before.setup_record.domains, {}
    for place, domain in enumerate(listed):
        if domain.name in facts:
            listed[place] = as_revisit(stored, domain, list(facts))
            revisits[listed[place].name] = stored.record.revisits.get(domain.name, domain.name)
    data = check_data(listed, [], missing, loader.root, chosen, stored.record.trains)

    def take_back(folder: RunFolder) -> None:
        _take_back(folder, stored.record, before, state)

    def make_its_own(stage: Path) -> None:
        take_back(RunFolder(stage))
        RunFolder(stage).loggers.unlink(missing_ok=True)

    if output:
        copy_run(stored.folder.path, Path(output), make_its_own)
    folder = RunFolder(output or run)
    with folder.locked():
        if not output:
            if folder.record() != stored.record:
                raise UserError(f"Another process has just changed {folder.path}. Try again.")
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
    refuse(
        "These hold for a whole run. To change them, start a new one, with this run as "
        "model.weights:",
        [name for name in now if name.startswith(FIXED) and now[name] != was[name]],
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


def _before_extension(stored: StoredRun) -> Result:
    """The run's results, without those of an extension that did not finish."""
    path, record = stored.folder.path, stored.record
    result = load_result(path) if stored.folder.results.exists() else None
    if result and result.finished and result.seen == record.seen:
        return result
    if not (result and record.extended_after):
        raise UserError(f"{path} is unfinished. First run: lreid-bench resume {path}")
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
    for kept in (folder.searches, folder.tensorboard) if steps != record.extended_after else ():
        shutil.rmtree(kept, ignore_errors=True)
    earlier = before.setup_record
    setup = {"domains": earlier.domains, "step_settings": earlier.step_settings}
    own = {
        "seen": before.seen,
        "setup": record.setup.model_copy(update=setup),
        "revisits": {name: site for name, site in record.revisits.items() if name in before.seen},
        "purged": [name for name in record.purged if name in earlier.domains],
        "extended_after": 0,
    }
    folder.write_record(record.model_copy(update=own))
