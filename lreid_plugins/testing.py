"""`check_strategy`: what a method's author should know before a long run, in seconds."""

import dataclasses
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import torch

from lreid_plugins._utils import TrainingError, UserError
from lreid_plugins.config.layers import build_settings
from lreid_plugins.config.options import describe_options, instantiate, option_values
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.generated import SITES, generate
from lreid_plugins.models.factory import find_backbone
from lreid_plugins.models.probe import agree, probe_features
from lreid_plugins.models.torchreid_backbones import mini_resnet
from lreid_plugins.plugins.registry import PluginLike, Registry
from lreid_plugins.plugins.specs import BackboneSpec
from lreid_plugins.runs.plan import named_method
from lreid_plugins.runs.start import run
from lreid_plugins.runs.trial import TINY, Trial, can_share_its_start, claims_a_shared_start
from lreid_plugins.store.checkpoint import tensors_in
from lreid_plugins.training.plugin import StrategyPlugin, stages_needed

__all__ = ["check_strategy"]


def check_strategy(
    strategy: StrategyPlugin | type[StrategyPlugin] | str,
    settings: Mapping[str, Any] | None = None,
    *,
    plugins: Sequence[PluginLike] = (),
) -> list[str]:
    """Train on three tiny generated domains, and raise AssertionError naming each failed check.

    Returns the names of the checks that passed.

    Args:
        strategy: a method, its class, or its registered name.
        settings: over the tiny recipe, for a method that needs a certain backbone or image size.
        plugins: plugin files that register the method or its backbone.
    """
    registry = Registry(plugins)
    given: Any = named_method(strategy, {}, registry) if isinstance(strategy, str) else strategy
    method = given() if isinstance(given, type) else given
    chosen = build_settings(TINY, method.check_settings, settings)
    backbone = find_backbone(registry, chosen.model)
    try:
        first = Trial(method, chosen, backbone).watching_gradients().train()
    except TrainingError as error:
        raise AssertionError(f"{method.name} fails:\n- finite losses: {error}") from error
    except UserError as error:
        raise AssertionError(
            f"{method.name} fails:\n- can be trained and saved: {error}"
        ) from error
    repeats = _repeats(first)
    failures = {
        "finite losses": None,
        "changes training": _changes_training(first),
        "trains its modules": _trains_modules(first),
        "repeats": repeats,
        "restores its state": None if repeats else _restores(first),
        "reads no old images": _leaves_old_images(first),
    }
    # These compare runs, which tells nothing of a method that does not repeat or resume.
    if not (repeats or failures["restores its state"]):
        failures |= {
            "shares a first step rightly": _shares_rightly(first),
            "needs only the stages that it states": _keeps_to_its_stages(first),
            "declares its options rightly": _options_change_nothing(first),
            "scores what it saves": _scores_what_it_saves(method, chosen, registry),
        }
    lines = [f"- {check}: {why}" for check, why in failures.items() if why]
    if lines:
        raise AssertionError("\n".join([f"{method.name} fails:", *lines]))
    return list(failures)


@cache
def _plain_digest(settings: str, backbone: BackboneSpec, threads: int) -> tuple[str, str]:
    """`threads` is part of the key because it changes the rounding."""
    plain = Registry().built_in("strategies", "sft")()
    return Trial(plain, Settings.model_validate_json(settings), backbone).train().digest()


def _changes_training(trial: Trial) -> str | None:
    if trial.method.name == "sft":
        return None
    settings = trial.settings.model_dump_json()
    if trial.digest() == _plain_digest(settings, trial.backbone, torch.get_num_threads()):
        return "it ends with exactly sft's weights. Does a loss depend on step.output?"
    dead = [name for name, pulls in trial.pulls.items() if not pulls]
    if dead:
        return f"the loss {dead[0]!r} never has a gradient. Does it come from step.output?"
    return None


def _trains_modules(trial: Trial) -> str | None:
    final, moved = trial.trainer.reid.parameters(), dict[str, bool]()
    for name, initial in trial.initial.items():
        owner = name.split(".")[1]
        changed = name not in final or not torch.equal(initial, final[name])
        moved[owner] = moved.get(owner, False) or changed
    idle = [owner for owner, changed in moved.items() if not changed]
    if idle:
        return (
            f"`{idle[0]}` never changes. Use it in a loss, or freeze it with requires_grad_(False)."
        )
    return None


def _repeats(trial: Trial) -> str | None:
    if trial.again().train().digest() != trial.digest():
        return "two runs with one seed differ. Draw random numbers from torch, and keep no globals."
    return None


def _restores(trial: Trial) -> str | None:
    last = [
        c for c in trial.checkpoints if c["clock"]["train_exp_counter"] == len(trial.stream) - 1
    ]
    # Just before the last domain, and after the first epoch of each of its parts.
    firsts = {}
    for checkpoint in reversed(last):
        begun = checkpoint["start"] and checkpoint["clock"]["train_exp_epochs"]
        firsts[bool(begun), *checkpoint["phases"]["epochs"]] = checkpoint
    for checkpoint in firsts.values():
        try:
            resumed = trial.again().train(checkpoint)
        except UserError as error:
            return str(error)
        if resumed.digest() != trial.digest():
            return "a resumed run differs from an unbroken one. Does state_dict() hold everything?"
    return None


def _leaves_old_images(trial: Trial) -> str | None:
    if trial.method.stores_images:
        return None
    image = (3, *trial.settings.data.image_size)
    kept = tensors_in([method.state_dict() for method in trial.trainer.reid.methods])
    if trial.late_reads or any(tensor.shape[-3:] == image for tensor in kept):
        return (
            "it keeps or reads images of finished domains. If it should, set stores_images = True."
        )
    return None


def _shares_rightly(trial: Trial) -> str | None:
    if not claims_a_shared_start(trial.method) or can_share_its_start(trial):
        return None
    return (
        "it acts during the first domain's epochs, so a study must not take them from another "
        "method. Remove idle_on_first_domain = True, or correct first_domain_methods()."
    )


def _keeps_to_its_stages(trial: Trial) -> str | None:
    if stages_needed(trial.trainer.reid.methods) is None:
        return None
    backbone = trial.backbone
    if backbone.name == TINY["model.backbone"]:  # It has three stages, and most networks four.
        backbone = dataclasses.replace(backbone, build=partial(mini_resnet, stages=4))
    cut, whole = (Trial(trial.method, trial.settings, backbone) for _ in range(2))
    whole.trainer.reid.depth = None
    for each in (cut, whole):
        each.trainer.train(each.stream[:2])
    losses = [
        torch.tensor([row[-1] for row in t.trainer.reid.losses.history]) for t in (cut, whole)
    ]
    size, cpu = trial.settings.data.image_size, torch.device("cpu")
    features = [probe_features(each.trainer.reid.embedder(), size, cpu) for each in (cut, whole)]
    same_losses = torch.allclose(losses[0], losses[1], rtol=1e-3, atol=1e-5)
    if same_losses and agree(features[0], features[1]):
        return None
    return (
        "its losses or its test feature read more than `stages_used` stages. Read only "
        "step.output.stages, and not pooled, embedding or logits. Or remove `stages_used`."
    )


def _options_change_nothing(trial: Trial) -> str | None:
    for option in describe_options(trial.method):
        if option.affects_scores:
            continue
        for method in _with_other_values(trial.method, option.name):
            if Trial(method, trial.settings, trial.backbone).train().digest() != trial.digest():
                return (
                    f"`{option.name}` = {getattr(method, option.name)!r} gives another model. "
                    "Remove affects_scores=False."
                )
    return None


def _with_other_values(method: StrategyPlugin, name: str) -> Iterator[StrategyPlugin]:
    """For a switch, a choice or a number. No other value can be guessed for a text."""
    value, hint = getattr(method, name), get_type_hints(type(method))[name]
    others: list[Any] = []
    if get_origin(hint) is Literal:
        others = list(get_args(hint))
    elif isinstance(value, bool):
        others = [not value]
    elif isinstance(value, int | float) or value is None:
        others = [1, type(value)(value / 2), 2 * value] if value else [1, 0.5]
    for other in dict.fromkeys(others):
        try:
            changed = instantiate(type(method), option_values(method) | {name: other})
        except UserError:  # It is beyond the option's limits.
            continue
        if other != value:
            yield changed


def _scores_what_it_saves(
    method: StrategyPlugin, settings: Settings, registry: Registry
) -> str | None:
    """A real run, which stops if its saved model is not the one that the method scores."""
    entry = registry.entries("strategies").get(method.name)
    # A plugin file makes its classes anew whenever it is loaded, so there the name stands for it.
    is_in_a_file = entry is not None and entry.origin.startswith("file ")
    domains = [generate(name, 6, 3, 1) for name in list(SITES)[:2]]
    with tempfile.TemporaryDirectory() as folder:
        try:
            run(
                method.name if is_in_a_file else method,
                domains=domains,
                recipe="demo",
                settings=settings.dotted() | {method.name: option_values(method)},
                device="cpu",
                output=Path(folder, "run"),
                plugins=registry.given,
            )
        except UserError as error:
            return str(error)
    return None
