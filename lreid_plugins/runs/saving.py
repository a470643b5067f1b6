"""A hand-written loop's trainer as a run, which `report`, `search` and `export` can use."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from avalanche.benchmarks import CLScenario

from lreid_plugins._utils import PathLike, UserError, absolute, refuse
from lreid_plugins.config.layers import build_settings
from lreid_plugins.data.sources import DomainLoader
from lreid_plugins.data.verify import CheckedDomain, check_domain
from lreid_plugins.evaluation.matrix import Row
from lreid_plugins.models.factory import find_backbone
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.runs.inputs import Data
from lreid_plugins.runs.plan import Plan, registry_for
from lreid_plugins.runs.process import Launch
from lreid_plugins.runs.reopening import check_is_same_model
from lreid_plugins.runs.runner import Runner
from lreid_plugins.store.checkpoint import snapshot, write_checkpoint
from lreid_plugins.store.domain_states import DomainStates
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.run import CPU, StoredRun
from lreid_plugins.store.staging import staged
from lreid_plugins.training.avalanche_plugins import plugin_state
from lreid_plugins.training.coordinator import Coordinator
from lreid_plugins.training.plugin import learns_at_once
from lreid_plugins.training.route import ReIDStrategy
from lreid_plugins.training.trainer import ReIDTrainer


def save_run(
    strategy: ReIDStrategy,
    benchmark: CLScenario,
    output: PathLike,
    *,
    label: str | None = None,
    plugins: Sequence[PluginLike] = (),
) -> Result:
    """Write what a loop has learned as a finished run. It has the last step's model alone.

    Args:
        strategy: a `ReIDTrainer` or an adapted stock strategy, between two domains.
        benchmark: the one that it was trained on. Its images are read, and scored once more.
        output: a new folder.
        label: its name in tables. Default: its methods', with "(own loop)".
        plugins: the plugin files that register its backbone, if that is not built in.
    """
    reid = getattr(strategy, "reid", None)
    if reid is None or not reid.learned or reid.is_mid_domain:
        raise UserError("Save a ReIDTrainer or an adapted strategy, after it has learned a domain.")
    plan = _plan(reid, benchmark, label, plugins)
    path = absolute(output)
    with staged(path) as stage:
        plan.write_into(RunFolder(stage), path, strategy.device)
        _fill(StoredRun(stage, plan.registry), strategy, plan)
    return load_result(path)


def _plan(
    reid: Coordinator, benchmark: CLScenario, label: str | None, plugins: Sequence[Any]
) -> Plan:
    third_party = [m for m in reid.methods if not type(m).__module__.startswith("lreid_plugins.")]
    registry = registry_for(plugins, third_party)
    methods = [m.fresh() for m in reid.methods] or [registry.built_in("strategies", "sft")()]
    built = reid.model.built_with
    if built is None:
        raise UserError(
            "A run builds its network again from a name. Register your module as a backbone (see "
            "docs/plugins.md), create the model by that name, and pass the file as plugins=."
        )
    find_backbone(registry, built)
    experiences = {e.name: e for e in benchmark.test_stream}
    # The loop's own weights take the place of the starting ones, which are not fetched again.
    network = built.model_dump() | {"weights": "none"}
    images = benchmark.train_stream[0].parts[0]
    rate, noise = images.imperfection
    data = {"image_size": images.cache.size, "label_rate": rate, "label_noise": noise}
    settings = build_settings(reid.settings.dotted(), {"model": network, "data": data})
    learned = list(experiences) if learns_at_once(methods) else reid.learned
    refuse(
        "The benchmark lacks these learned domains:", [n for n in learned if n not in experiences]
    )

    def checked(domain: Any) -> CheckedDomain:
        found, problems = check_domain(domain)
        refuse(f"A run records every image, and {domain.name} has these problems:", problems)
        return found

    seen = [checked(experiences[name].domain) for name in learned]
    unseen = [checked(replace(e.domain, train=())) for e in benchmark.unseen_stream]
    return Plan(
        registry=registry,
        methods=methods,
        settings=settings,
        loader=DomainLoader(registry, None, settings.data),
        sources=((), ()),
        seed=reid.seed,
        recipe="own loop",
        benchmark=None,
        label=label or f"{'+'.join(method.name for method in methods)} (own loop)",
        chose_weights=True,
        groups=[],
        data=Data(seen, unseen, [], None),
        weights=None,
    )


def _fill(run: StoredRun, strategy: ReIDStrategy, plan: Plan) -> None:
    """The scores of earlier steps are the loop's. The last step's bring features for reports."""
    reid, device = strategy.reid, str(strategy.device)
    state = ReIDTrainer(
        model=run.blank_model(), plugins=run.methods(), settings=run.settings, device="cpu"
    ).state_dict()
    state["model"] = snapshot(reid.model.state_dict(), "model")
    state["plugins"] |= {m.name: snapshot(plugin_state(m), m.name) for m in reid.methods}
    state |= {"clock": dict(vars(strategy.clock)), "learned": list(reid.learned), "optimizer": None}
    state |= {"losses": list(reid.losses.history), "evaluator": None}
    state["seconds"] = dict(getattr(strategy, "seconds", state["seconds"]))
    steps = len(reid.learned)
    write_checkpoint(
        run.folder.resume_point(steps, 0), DomainStates(run.folder, run.record).taken_out(state)
    )
    runner = Runner(run, Launch(device), plan.data.domains)
    scored = getattr(strategy.evaluator, "matrix", runner.matrix).rows
    for step in range(steps):
        row = deepcopy(scored.get(step, Row(reid.learned[step - 1] if step else None)))
        row.scores = {name: row.scores.get(name) for name in run.setup.domains}
        runner.matrix.rows[step] = row
    runner.save()
    check_is_same_model(run, reid.embedder(), strategy.device, run.encoder(steps, CPU).probe())
    runner.finish()
