"""Starting a run, and going on with one."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lreid_plugins._utils import PathLike, UserError, refuse
from lreid_plugins._utils.escaping import slug
from lreid_plugins.compute.devices import resolve_device
from lreid_plugins.compute.passes import check_can_share
from lreid_plugins.config.layers import flatten
from lreid_plugins.config.request import Request
from lreid_plugins.config.settings import SWITCHES
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.sources import DomainLike
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.runs.estimate import Estimate, estimate
from lreid_plugins.runs.follower import follow
from lreid_plugins.runs.plan import Earlier, Outline, Planner, registry_for, strategy_parts
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.request import make_request
from lreid_plugins.runs.runner import finish
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.result import Result
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.setups import changes
from lreid_plugins.store.staging import check_free, is_free

log = logging.getLogger(__name__)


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
    loggers: Sequence[Any] = (),
    distributed: bool = False,
) -> Result:
    """Learn the domains in turn, and score them all after each step.

    Args:
        strategy: a name, a stack such as "lwf+spd", a StrategyPlugin, or a list of those.
        benchmark: a registered sequence of domains. Default: demo, unless `domains` are given.
        domains: in training order: names of data sets, folders, manifests or `Domain` objects.
        unseen: domains that are only tested.
        data_root: where the named data sets are. Default: LREID_DATA_ROOT.
        recipe: its name. Default: the benchmark's, or compact for `domains`.
        config: a TOML file. Arguments win over it.
        settings: dotted names of settings and of methods' options, as after --set.
        seed: of the training. It does not change the splits. Default: 0.
        output: the run's folder. Default: a new one under runs/.
        resume: go on if the run's folder is already there. What is not stated comes from it.
        device: auto, cpu, cuda or cuda:N.
        plugins: plugin files, or classes of methods.
        max_time: seconds, after which it stops at the next checkpoint and raises Interrupted.
        reuse_edited: go on with the work of a plugin that was edited since.
        loggers: wandb, mlflow, text, interactive or MODULE:NAME, or any of Avalanche's loggers.
        distributed: every process of a torchrun launch makes this call, and they share the work.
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
    launch = Launch.checked(request.device, max_time, reuse_edited, loggers, distributed)
    planner = _planner(request)
    if not launch.ranks.is_first:
        return follow(planner.registry, launch, [*request.domains, *request.unseen])
    path = Path(request.output or _default_output(request, resume))
    if resume and RunFolder(path).exists():
        return _go_on(StoredRun(path, planner.registry), planner, request, launch)

    if not resume:
        check_free(path)
    chosen_device = resolve_device(request.device, distributed)
    check_can_share(_outline(planner, request).settings.train, launch.ranks)
    plan = planner.plan(request)
    plan.create_folder(path, chosen_device)
    log.info("The run's folder is %s.", path)
    launch = replace(launch, data_root=plan.data.root)
    return finish(StoredRun(path, planner.registry), launch, plan.data.domains)


def dry_run(config: PathLike | None, **arguments: Any) -> Estimate:
    """Check all that `run` would and time a few iterations, without writing anything."""
    request = make_request(config, **arguments)
    device = resolve_device(request.device)
    planner = _planner(request)
    _outline(planner, request)
    return estimate(planner.plan(request), device)


def _planner(request: Request) -> Planner:
    if request.variants or request.seeds or request.grid or request.sweep:
        raise UserError("This config describes a study. Run it with `lreid-bench compare`.")
    return Planner(registry_for(request.plugins, [request.strategy] if request.strategy else []))


def _outline(planner: Planner, request: Request, earlier: Earlier | None = None) -> Outline:
    outline = planner.outline(request, earlier=earlier)
    used = {method.name for method in outline.methods}
    planner.registry.check_options_apply(request.settings, used)
    return outline


def _default_output(request: Request, resume: bool) -> Path:
    strategy = "+".join(getattr(part, "name", part) for part in strategy_parts(request.strategy))
    data = request.benchmark or ("custom" if request.domains else "demo")
    name = f"{slug(strategy)}-{slug(data)}-seed{request.seed or 0}".lower()
    paths = (Path("runs", f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
    return next(path for path in paths if resume or is_free(path))


def _go_on(stored: StoredRun, planner: Planner, request: Request, launch: Launch) -> Result:
    """The domains are not read anew: finished steps' images must stay unread, and may be gone."""
    record, methods = stored.record, stored.methods()
    same_benchmark = request.benchmark in (None, record.setup.benchmark)
    names_data = bool(request.domains or request.unseen or not same_benchmark)
    request = request.but(
        strategy=request.strategy or methods,
        seed=record.seed if request.seed is None else request.seed,
        benchmark=request.benchmark if names_data else None,
    )
    outline = _outline(planner, request, Earlier.of(stored, methods))
    kept = ("weights", "domains", "missing", "step_settings")
    setup = outline.setup().model_copy(update={key: getattr(record.setup, key) for key in kept})
    was, now = (Path(each.settings.model.weights).name for each in (stored, outline))
    compared: dict[str, tuple[Any, Any]] = {"model.weights": (was, now)}
    places = []
    if names_data:
        for kind, sources in zip(("seen", "unseen"), outline.sources, strict=True):
            found = dict(map(outline.loader.identify, sources))
            names = [name for name in found if name not in setup.missing]
            compared[kind] = getattr(record, kind), names or getattr(record, kind)
            places += [place for place in found.values() if place]
    refuse(
        f"{stored.folder.path} was started differently, so it is left as it is:",
        changes(record, setup, outline.seed, **compared),
    )
    switches = outline.settings.switches()
    launch = replace(launch, data_root=outline.loader.root, moved=places, switches=switches)
    return finish(stored, launch)


def resume(
    run: PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
    data_root: PathLike | None = None,
    moved: Sequence[PathLike | Domain] = (),
    device: str | None = None,
    plugins: Sequence[PluginLike] = (),
    max_time: float | None = None,
    reuse_edited: bool = False,
    loggers: Sequence[Any] = (),
    distributed: bool = False,
) -> Result:
    """Go on after the last finished epoch. A finished run is left as it is.

    Args:
        run: its folder.
        settings: those that change only speed and memory, such as train.compile, for this launch.
        data_root: where the named data sets are now.
        moved: where own domains are now, as NAME=PATH or as `Domain` objects.
        device: auto, cpu, cuda or cuda:N.
        plugins: plugin files, or classes of methods.
        max_time: seconds, after which it stops at the next checkpoint and raises Interrupted.
        reuse_edited: go on with the work of a plugin that was edited since.
        loggers: wandb, mlflow, text, interactive or MODULE:NAME, or any of Avalanche's loggers.
        distributed: every process of a torchrun launch makes this call, and they share the work.
    """
    switches = flatten(settings or {})
    refuse(
        f"A run that goes on keeps its settings, apart from {', '.join(SWITCHES)}. Leave out:",
        [name for name in switches if name not in SWITCHES],
    )
    launch = Launch.checked(device, max_time, reuse_edited, loggers, distributed)
    launch = replace(launch, data_root=data_root, moved=moved, switches=switches)
    if not launch.ranks.is_first:
        return follow(registry_for(plugins, []), launch, moved)
    return finish(StoredRun(run, registry_for(plugins, [])), launch)
