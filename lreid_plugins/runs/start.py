"""Starting, resuming and extending a run."""

import itertools
import logging
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lreid_plugins._utils.errors import UserError, refuse
from lreid_plugins._utils.files import PathLike
from lreid_plugins.config.request import Request, make_request
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.sources import DomainLike, DomainLoader
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.runs.estimate import Estimate, estimate
from lreid_plugins.runs.follower import follow
from lreid_plugins.runs.inputs import check_data, describe_domain
from lreid_plugins.runs.plan import (
    Outline,
    Planner,
    check_options_apply,
    registry_for,
)
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.runner import carry_on, finish
from lreid_plugins.runs.stored import StoredDomains, StoredRun
from lreid_plugins.store.folder import MANIFEST, RunFolder, check_free, is_free, staged
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.setups import changes, differences
from lreid_plugins.store.splits import write_split
from lreid_plugins.training.checkpoint import read_checkpoint
from lreid_plugins.training.compute import check_can_share
from lreid_plugins.training.devices import resolve_device
from lreid_plugins.training.ranks import ALONE, Ranks

log = logging.getLogger(__name__)


def deadline_in(seconds: float | None) -> float | None:
    return None if seconds is None else time.time() + seconds


def _launch(
    distributed: bool,
    device: str | None,
    data_root: PathLike | None,
    moved: Sequence[PathLike | Domain],
    max_time: float | None,
    reuse_edited: bool,
) -> Launch:
    ranks = Ranks.join(resolve_device(device, distributed)) if distributed else ALONE
    return Launch(device, data_root, moved, deadline_in(max_time), reuse_edited, ranks=ranks)


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9+_-]+", "-", text.lower()).strip("-")[:60]


def run(
    strategy: Any = None,
    *,
    benchmark: str | None = None,
    domains: Sequence[DomainLike] = (),
    unseen: Sequence[DomainLike] = (),
    data_root: PathLike | None = None,
    recipe: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
    output: PathLike | None = None,
    plugins: Sequence[PluginLike] = (),
    resume: bool = False,
    max_time: float | None = None,
    reuse_edited: bool = False,
    distributed: bool = False,
) -> Result:
    """Learn the domains in turn, and score them all after each step.

    `strategy` is a name, a stack such as "lwf+spd", a StrategyPlugin, or a list of those.
    `settings` has dotted names, as after --set. After `max_time` seconds the run stops at its
    next checkpoint and raises Interrupted. With `distributed`, every process of a torchrun launch
    makes this call, and they carry the run out together.
    """
    request = make_request(
        config,
        strategy=strategy,
        benchmark=benchmark,
        domains=domains,
        unseen=unseen,
        data_root=data_root,
        recipe=recipe,
        settings=settings,
        seed=seed,
        device=device,
        output=output,
        plugins=plugins,
    )
    launch = _launch(distributed, request.device, None, (), max_time, reuse_edited)
    if not launch.ranks.is_first:
        registry = registry_for(request.plugins, [request.strategy])
        return follow(registry, launch, [*request.domains, *request.unseen])
    if request.output and not resume:
        check_free(Path(request.output))
    chosen_device = resolve_device(request.device, distributed)
    planner, outline = _outline(request)
    registry = planner.registry
    path = Path(request.output or _default_output(outline, resume))
    check_can_share(outline.settings.train, launch.ranks)
    if resume and (path / MANIFEST).exists():
        return _go_on(StoredRun(path, registry), outline, launch)

    if outline.benchmark is None and request.recipe is None:
        better = "aka" if chosen_device.type == "cuda" else "compact"
        log.info("Using the recipe `cpu`. For better scores, pass --recipe %s.", better)
    plan = planner.plan(request)
    RunFolder.create(path, plan, chosen_device)
    log.info("The run's folder is %s.", path)
    launch = replace(launch, data_root=plan.data.root)
    return finish(StoredRun(path, registry), launch, plan.data.domains)


def dry_run(config: PathLike | None, **arguments: Any) -> Estimate:
    """Check all that `run` would and time a few iterations, without writing anything."""
    request = make_request(config, **arguments)
    device = resolve_device(request.device)
    return estimate(_outline(request)[0].plan(request), device)


def _outline(request: Request) -> tuple[Planner, Outline]:
    if request.variants or request.seeds or request.grid:
        raise UserError("This config describes a study. Run it with `lreid-bench compare`.")
    planner = Planner(registry_for(request.plugins, [request.strategy]))
    outline = planner.outline(request)
    used = {method.name for method in outline.methods}
    check_options_apply(request.settings, used, planner.registry)
    return planner, outline


def _default_output(outline: Outline, resume: bool) -> Path:
    name = f"{slug(outline.strategy)}-{slug(outline.benchmark or 'custom')}-seed{outline.seed}"
    paths = (Path("runs", f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
    return next(path for path in paths if resume or is_free(path))


def _go_on(stored: StoredRun, outline: Outline, launch: Launch) -> Result:
    """The domains are not read anew: finished steps' images must stay unread, and may be gone."""
    seen, unseen = (dict(map(outline.loader.identify, part)) for part in outline.sources)
    manifest, missing = stored.manifest, stored.setup["missing"]
    was = {key: manifest[key] for key in ("seen", "unseen")}
    was["model.weights"] = Path(stored.settings.model.weights).name
    now = {
        "seen": [name for name in seen if name not in missing],
        "unseen": [name for name in unseen if name not in missing],
        "model.weights": Path(outline.settings.model.weights).name,
    }
    refuse(
        f"{stored.folder.path} was started differently, so it is left as it is:",
        changes(manifest, stored.setup | outline.setup(), outline.seed) + differences(was, now),
    )
    places = [place for place in (seen | unseen).values() if place]
    return finish(stored, replace(launch, data_root=outline.loader.root, moved=places))


def resume(
    run: PathLike,
    *,
    data_root: PathLike | None = None,
    moved: Sequence[PathLike | Domain] = (),
    device: str | None = None,
    plugins: Sequence[PluginLike] = (),
    max_time: float | None = None,
    reuse_edited: bool = False,
    distributed: bool = False,
) -> Result:
    """Go on after the last finished epoch. A finished run is left as it is.

    `moved` says where own domains are now, as NAME=PATH or as Domain objects.
    """
    launch = _launch(distributed, device, data_root, moved, max_time, reuse_edited)
    if not launch.ranks.is_first:
        return follow(registry_for(plugins, []), launch, moved)
    return finish(StoredRun(run, registry_for(plugins, [])), launch)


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

    With `output`, the run is copied there first and stays untouched.
    """
    registry = registry_for(plugins, [])
    added = make_request(None, domains=domains).domains
    launch = _launch(distributed, device, data_root, moved, max_time, reuse_edited)
    if not launch.ranks.is_first:
        return follow(registry, launch, [*moved, *added])
    stored = StoredRun(run, registry)
    _check_extendable(stored, reuse_edited)
    check_can_share(stored.settings.train, launch.ranks)
    resolve_device(device, distributed)
    if output:
        check_free(Path(output))
    if not added:
        raise UserError("Name the domain to add, with --domain.")
    loader = DomainLoader(
        registry, StoredDomains(stored, data_root, moved).root, stored.settings.data
    )
    data = check_data(*loader.load_all(added, ()), loader.root, stored.settings)
    before = load_result(run)
    for checked in data.seen:
        if checked.domain.name in before.setup["domains"]:
            raise UserError(
                f"The run already has a domain named {checked.domain.name!r}. "
                "Give the new one another name, with NAME=PATH."
            )
    if output:
        with staged(Path(output)) as stage:
            shutil.copytree(run, stage, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    folder = RunFolder(output or run)
    with folder.locked():
        manifest = folder.manifest()
        if load_result(folder.path).seen != before.seen:
            raise UserError(f"Another process has just extended {folder.path}. Try again.")
        _drop_unfinished_extension(folder, manifest, before)
        for checked in data.seen:
            write_split(folder.split(checked.domain.name), checked, data.root, folder.path)
        facts = before.setup["domains"]
        new = {checked.domain.name: describe_domain(checked) for checked in data.seen}
        seen = [*before.seen, *new]
        ordered = {name: (facts | new)[name] for name in (*seen, *before.unseen)}
        folder.write_manifest(
            manifest
            | {"seen": seen, "extended_after": len(before.seen)}
            | {"setup": manifest["setup"] | {"domains": ordered}}
        )
        launch = replace(launch, moved=[*moved, *data.domains])
        return carry_on(StoredRun(folder.path, registry), launch)


def _check_extendable(stored: StoredRun, reuse_edited: bool) -> None:
    path = stored.folder.path
    if stored.manifest["joint"]:
        raise UserError(
            f"{path} is a joint run: it learns all domains at once from all their images, so "
            "there is no step to add. Start a new run with every domain."
        )
    if not stored.folder.results.exists() or not (result := load_result(path)).finished:
        raise UserError(f"{path} is unfinished. First run: lreid-bench resume {path}")
    stored.check_sources(reuse_edited)
    read_checkpoint(stored.folder.resume_point(len(result.seen), 0))


def _drop_unfinished_extension(folder: RunFolder, manifest: dict[str, Any], kept: Result) -> None:
    steps, abandoned = len(kept.seen), manifest["seen"][len(kept.seen) :]
    if abandoned:
        log.warning("Dropping the unfinished extension by %s.", ", ".join(abandoned))
    folder.prune(folder.resume_point(steps, 0), 1, 0)
    folder.model(steps + 1).unlink(missing_ok=True)
    for name in abandoned:
        for file in folder.files_of(name):
            file.unlink()
