"""Starting a run, and going on with one."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from lreid_plugins._utils import PathLike, UserError, refuse
from lreid_plugins._utils.escaping import slug
from lreid_plugins.config.options import describe_options
from lreid_plugins.config.request import Request
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.sources import DomainLike
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.runs.estimate import Estimate, estimate
from lreid_plugins.runs.follower import follow
from lreid_plugins.runs.plan import Outline, Planner, check_options_apply, registry_for
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.request import make_request
from lreid_plugins.runs.runner import finish
from lreid_plugins.runs.stored import StoredRun
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import Setup
from lreid_plugins.store.result import Result
from lreid_plugins.store.setups import changes
from lreid_plugins.store.staging import check_free, is_free
from lreid_plugins.training.compute import check_can_share
from lreid_plugins.training.devices import resolve_device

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
        recipe: its name. Default: that of the stored work, the benchmark's, or cpu for `domains`.
        config: a TOML file. Arguments win over it.
        settings: dotted names of settings and of methods' options, as after --set.
        seed: of the training. It does not change the splits. Default: 0.
        output: the run's folder. Default: a new one under runs/.
        resume: go on if the run's folder is already there.
        device: auto, cpu, cuda or cuda:N.
        plugins: plugin files, or classes of methods.
        max_time: seconds, after which it stops at the next checkpoint and raises Interrupted.
        reuse_edited: go on with the work of a plugin that was edited since.
        loggers: wandb, mlflow, text, interactive or MODULE:NAME, or any of Avalanche's loggers.
        distributed: every process of a torchrun launch makes this call, and they share the work.
    """
    arguments = dict(locals())
    request = make_request(**arguments)
    launch = Launch.of(arguments | {"device": request.device})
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
    if resume and RunFolder(path).exists():
        stored = StoredRun(path, registry)
        request = request.but(recipe=request.recipe or stored.setup.recipe)
        earlier = _earlier_defaults(stored.setup, planner.outline(request))
        outline = planner.outline(request.but(file_settings=earlier | request.file_settings))
        return _go_on(stored, outline, launch)

    if outline.benchmark is None and request.recipe is None:
        better = "aka" if chosen_device.type == "cuda" else "compact"
        log.info("Using the recipe `cpu`. For better scores, pass --recipe %s.", better)
    plan = planner.plan(request)
    plan.create_folder(path, chosen_device)
    log.info("The run's folder is %s.", path)
    launch = replace(launch, data_root=plan.data.root)
    return finish(StoredRun(path, registry), launch, plan.data.domains)


def dry_run(config: PathLike | None, **arguments: Any) -> Estimate:
    """Check all that `run` would and time a few iterations, without writing anything."""
    request = make_request(config, **arguments)
    device = resolve_device(request.device)
    return estimate(_outline(request)[0].plan(request), device)


def _outline(request: Request) -> tuple[Planner, Outline]:
    if request.variants or request.seeds or request.grid or request.sweep:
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


def _earlier_defaults(stored: Setup, outline: Outline) -> dict[str, Any]:
    """Options that are at their defaults, as they were when the run began with other defaults.

    So the command that began a run also goes on with it in a later release.
    """
    asked, earlier = outline.setup().options, {}
    for method in outline.methods:
        had = stored.options.get(method.name, {})
        for option in describe_options(method):
            name = f"{method.name}.{option.name}"
            then = stored.terms.get(name, option.terms)
            default = to_jsonable_python(option.default, fallback=lambda _: None)
            was_set = option.name in had and (then.added or had[option.name] != then.absent)
            if not was_set and asked[method.name][option.name] == default != then.absent:
                earlier[name] = then.absent
    return earlier


def _go_on(stored: StoredRun, outline: Outline, launch: Launch) -> Result:
    """The domains are not read anew: finished steps' images must stay unread, and may be gone."""
    seen, unseen = (dict(map(outline.loader.identify, part)) for part in outline.sources)
    record, kept = stored.record, {"weights", "domains", "missing", "step_settings"}
    setup = outline.setup().model_copy(update={key: getattr(record.setup, key) for key in kept})
    was, now = (Path(each.settings.model.weights).name for each in (stored, outline))
    more = {
        "seen": (record.seen, [name for name in seen if name not in setup.missing]),
        "unseen": (record.unseen, [name for name in unseen if name not in setup.missing]),
        "model.weights": (was, now),
    }
    refuse(
        f"{stored.folder.path} was started differently, so it is left as it is:",
        changes(record, setup, outline.seed, **more),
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
    loggers: Sequence[Any] = (),
    distributed: bool = False,
) -> Result:
    """Go on after the last finished epoch. A finished run is left as it is.

    Args:
        run: its folder.
        data_root: where the named data sets are now.
        moved: where own domains are now, as NAME=PATH or as `Domain` objects.
        device: auto, cpu, cuda or cuda:N.
        plugins: plugin files, or classes of methods.
        max_time: seconds, after which it stops at the next checkpoint and raises Interrupted.
        reuse_edited: go on with the work of a plugin that was edited since.
        loggers: wandb, mlflow, text, interactive or MODULE:NAME, or any of Avalanche's loggers.
        distributed: every process of a torchrun launch makes this call, and they share the work.
    """
    launch = Launch.of(locals())
    if not launch.ranks.is_first:
        return follow(registry_for(plugins, []), launch, moved)
    return finish(StoredRun(run, registry_for(plugins, [])), launch)
