"""`check_strategy`: what a method's author should know before a long run, in seconds."""

import dataclasses
import io
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from PIL.Image import Image

from lreid_plugins._utils import TrainingError, UserError
from lreid_plugins.config.layers import build_settings
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.generated import SITES, generate
from lreid_plugins.models.factory import build_model, find_backbone, weights_digest
from lreid_plugins.plugins.registry import PluginLike, Registry
from lreid_plugins.plugins.specs import BackboneSpec
from lreid_plugins.runs.plan import named_method
from lreid_plugins.store.checkpoint import tensors_in
from lreid_plugins.training.plugin import StrategyPlugin
from lreid_plugins.training.streams import build_scenario
from lreid_plugins.training.trainer import ReIDTrainer

__all__ = ["check_strategy"]

TINY = {
    "model.backbone": "resnet-mini",
    "model.weights": "none",
    "data.image_size": "32x16",
    "data.cache_mb": 0,  # So that every use of an image is a read that can be seen.
    "augment.pad": 1,
    "train.epochs": 2,
    "train.steps_per_epoch": 3,
    "train.identities_per_batch": 4,
    "train.images_per_identity": 2,
    "train.schedule": "step",
    "train.lr": 0.01,
}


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
        first = _Trial(method, chosen, backbone).watching_gradients().train()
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
    if lines := [f"- {check}: {why}" for check, why in failures.items() if why]:
        raise AssertionError("\n".join([f"{method.name} fails:", *lines]))
    return list(failures)


class _Trial:
    """One tiny run, which notes its checkpoints and which domains' images it reads."""

    def __init__(self, method: StrategyPlugin, settings: Settings, backbone: BackboneSpec) -> None:
        self.method, self.settings, self.backbone = method, settings, backbone
        self.checkpoints: list[dict[str, Any]] = []
        self.late_reads: set[str] = set()
        self.pulls: dict[str, bool] = {}
        self.initial: dict[str, torch.Tensor] = {}
        domains = [self._watched(generate(name, 6, 0, 1)) for name in list(SITES)[:3]]
        self.stream = build_scenario(domains, [], settings.data).train_stream
        self.trainer = ReIDTrainer(
            model=build_model(backbone, settings, seed=0),
            plugins=[method.fresh()],
            settings=settings,
            device="cpu",
            on_checkpoint=self._keep,
        )
        self._note_new_parameters()

    def again(self) -> "_Trial":
        return _Trial(self.method, self.settings, self.backbone)

    def _watched(self, domain: Domain) -> Domain:
        def read(path: str) -> Image:
            if domain.name in self.trainer.reid.learned[: self.trainer.finished_steps]:
                self.late_reads.add(domain.name)
            assert domain.reader is not None
            return domain.reader(path)

        return dataclasses.replace(domain, reader=read)

    def watching_gradients(self) -> "_Trial":
        """Note for each of the method's losses whether it ever moves a trained parameter."""
        reid, total = self.trainer.reid, self.trainer.reid.losses.total

        def watched(owners: Iterable[tuple[str, Any]], progress: float) -> Any:
            loss = total(owners := list(owners), progress)
            for name, value in dict(owners)[self.method.name].items():
                if not self.pulls.get(name):
                    trained = list(reid.parameters().values())
                    pulls = torch.autograd.grad(
                        value, trained, retain_graph=True, allow_unused=True
                    )
                    self.pulls[name] = any(pull is not None and pull.any() for pull in pulls)
            return loss

        reid.losses.total = watched  # type: ignore[method-assign]
        return self

    def _note_new_parameters(self) -> None:
        for name, parameter in self.trainer.reid.parameters().items():
            if name.startswith(f"{self.method.name}."):
                self.initial.setdefault(name, parameter.detach().clone())

    def _keep(self, trainer: ReIDTrainer) -> None:
        self.checkpoints.append(trainer.state_dict())
        self._note_new_parameters()

    def train(self, checkpoint: dict[str, Any] | None = None) -> "_Trial":
        if checkpoint:
            torch.save(checkpoint, file := io.BytesIO())
            file.seek(0)
            self.trainer.load_state_dict(torch.load(file, weights_only=True))
        self.trainer.train(self.stream[self.trainer.finished_steps :])
        return self

    def digest(self) -> tuple[str, str]:
        return weights_digest(self.trainer.model), weights_digest(self.trainer.reid.embedder())


@cache
def _plain_digest(settings: str, backbone: BackboneSpec, threads: int) -> tuple[str, str]:
    """`threads` is part of the key because it changes the rounding."""
    plain = Registry().built_in("strategies", "sft")()
    return _Trial(plain, Settings.model_validate_json(settings), backbone).train().digest()


def _changes_training(trial: _Trial) -> str | None:
    if trial.method.name == "sft":
        return None
    settings = trial.settings.model_dump_json()
    if trial.digest() == _plain_digest(settings, trial.backbone, torch.get_num_threads()):
        return "it ends with exactly sft's weights. Does a loss depend on step.output?"
    if dead := [name for name, pulls in trial.pulls.items() if not pulls]:
        return f"the loss {dead[0]!r} never has a gradient. Does it come from step.output?"
    return None


def _trains_modules(trial: _Trial) -> str | None:
    final, moved = trial.trainer.reid.parameters(), dict[str, bool]()
    for name, initial in trial.initial.items():
        owner = name.split(".")[1]
        changed = name not in final or not torch.equal(initial, final[name])
        moved[owner] = moved.get(owner, False) or changed
    if idle := [owner for owner, changed in moved.items() if not changed]:
        return (
            f"`{idle[0]}` never changes. Use it in a loss, or freeze it with requires_grad_(False)."
        )
    return None


def _repeats(trial: _Trial) -> str | None:
    if trial.again().train().digest() != trial.digest():
        return "two runs with one seed differ. Draw random numbers from torch, and keep no globals."
    return None


def _restores(trial: _Trial) -> str | None:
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


def _leaves_old_images(trial: _Trial) -> str | None:
    if trial.method.stores_images:
        return None
    image = (3, *trial.settings.data.image_size)
    kept = tensors_in([method.state_dict() for method in trial.trainer.reid.methods])
    if trial.late_reads or any(tensor.shape[-3:] == image for tensor in kept):
        return (
            "it keeps or reads images of finished domains. If it should, set stores_images = True."
        )
    return None
