"""A method's tiny run on generated people, by which its claims about itself are tested."""

import dataclasses
import io
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from PIL.Image import Image

from lreid_plugins.config.settings import Settings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.generated import SITES, generate
from lreid_plugins.models.factory import build_model, weights_digest
from lreid_plugins.plugins.specs import BackboneSpec
from lreid_plugins.training.plugin import StrategyPlugin
from lreid_plugins.training.streams import build_scenario
from lreid_plugins.training.trainer import ReIDTrainer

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
    "train.precision": "fp32",
}


class Trial:
    """One tiny run, which notes its checkpoints and which domains' images it reads."""

    def __init__(
        self,
        method: StrategyPlugin,
        settings: Settings,
        backbone: BackboneSpec,
        stand_ins: Sequence[StrategyPlugin] | None = None,
    ) -> None:
        """`stand_ins` are trained in the method's place."""
        trained = [method] if stand_ins is None else stand_ins
        self.first_epochs: dict[str, Any] | None = None
        self.method, self.settings, self.backbone = method, settings, backbone
        self.checkpoints: list[dict[str, Any]] = []
        self.late_reads: set[str] = set()
        self.pulls: dict[str, bool] = {}
        self.initial: dict[str, torch.Tensor] = {}
        domains = [self._watched(generate(name, 6, 0, 1)) for name in list(SITES)[:3]]
        self.stream = build_scenario(domains, [], settings.data).train_stream
        self.trainer = ReIDTrainer(
            model=build_model(backbone, settings, seed=0),
            plugins=[each.fresh() for each in trained],
            settings=settings,
            device="cpu",
            on_checkpoint=self._keep,
        )
        self._note_new_parameters()

    def again(self) -> "Trial":
        return Trial(self.method, self.settings, self.backbone)

    def _watched(self, domain: Domain) -> Domain:
        def read(path: str) -> Image:
            if domain.name in self.trainer.reid.learned[: self.trainer.finished_steps]:
                self.late_reads.add(domain.name)
            assert domain.reader is not None
            return domain.reader(path)

        return dataclasses.replace(domain, reader=read)

    def watching_gradients(self) -> "Trial":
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
        if after_the_first_epochs(trainer):
            self.first_epochs = self.checkpoints[-1]
        self._note_new_parameters()

    def train(self, checkpoint: dict[str, Any] | None = None) -> "Trial":
        if checkpoint:
            torch.save(checkpoint, file := io.BytesIO())
            file.seek(0)
            self.trainer.load_state_dict(torch.load(file, weights_only=True))
        self.trainer.train(self.stream[self.trainer.finished_steps :])
        return self

    def digest(self) -> tuple[str, str]:
        return weights_digest(self.trainer.model), weights_digest(self.trainer.reid.embedder())


def after_the_first_epochs(trainer: ReIDTrainer) -> bool:
    """Whether it stands after the first domain's last epoch, before any end-of-domain work."""
    return (
        trainer.finished_steps == 0
        and 0 < trainer.train_epochs == trainer.finished_recipe_epochs
        and not trainer.reid.phases.is_past_the_domain
    )


def take_over(trainer: ReIDTrainer, shared: dict[str, Any], active: Sequence[str]) -> None:
    """Put a trainer that has not begun where another's first epochs ended.

    Only the `active` methods get a state from there. The others are taken to have been idle.
    """
    plugins = {name: state for name, state in shared["plugins"].items() if name in active}
    start = trainer.state_dict() | {"evaluator": None}
    trainer.load_state_dict(shared | {"plugins": plugins, "start": start})


def claims_a_shared_start(method: StrategyPlugin) -> bool:
    return method not in method.first_domain_methods()


def can_share_its_start(whole: Trial) -> bool:
    """Whether a finished trial's method ends alike if its stand-ins train the first epochs."""
    method = whole.method
    donor = Trial(method, whole.settings, whole.backbone, method.first_domain_methods())
    donor.trainer.train(donor.stream[:1])
    if donor.first_epochs is None or whole.first_epochs is None:
        return whole.first_epochs is None  # A readout that trains no network is offered none.
    taker = whole.again()
    take_over(taker.trainer, donor.first_epochs, active=())
    return taker.train().digest() == whole.digest()
