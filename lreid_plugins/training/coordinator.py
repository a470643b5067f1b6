"""What turns an Avalanche strategy into a re-identification one, ours or a stock one."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from avalanche.core import SupervisedPlugin
from torch import Tensor, nn

from lreid_plugins._utils.errors import UserError
from lreid_plugins._utils.randomness import keyed
from lreid_plugins.config.settings import Settings, build_settings, over_recipe
from lreid_plugins.data.loading.augment import augment, normalise
from lreid_plugins.data.loading.streams import DomainExperience, OrderedBatches
from lreid_plugins.losses import identity_loss
from lreid_plugins.models.network import Embedding, ModelOutput, ReIDModel, evaluating
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.training.avalanche_plugins import adapt_plugin
from lreid_plugins.training.batches import IdentityBatches
from lreid_plugins.training.compute import Compute
from lreid_plugins.training.current_domain import CurrentDomain
from lreid_plugins.training.iteration import Teacher, TeacherMode, TrainStep
from lreid_plugins.training.ledger import LossLedger
from lreid_plugins.training.optimisation import NETWORK, admit
from lreid_plugins.training.plugin import StrategyPlugin, check_stack, state_attributes
from lreid_plugins.training.ranks import ALONE, Ranks

StrategyT = TypeVar("StrategyT")


class Coordinator(SupervisedPlugin):
    """The strategy's first plugin, kept as `strategy.reid`.

    It supplies the batches, the heads, the teacher and the identity loss, and calls the methods.
    """

    def __init__(self, strategy: Any, settings: Settings, seed: int, ranks: Ranks = ALONE) -> None:
        super().__init__()
        if not isinstance(strategy.model, ReIDModel):
            raise UserError("Wrap your network first: lreid_plugins.create_model(network).")
        self.strategy, self.settings, self.seed = strategy, settings, seed
        self.compute = Compute(settings.train, strategy.device, ranks)
        self.losses = LossLedger(settings.train.ramp)
        self.teacher: Teacher | None = None
        self.learned: list[str] = []
        self._current_domain: CurrentDomain | None = None
        self._caches: list[Any] = []
        self._known_parameters = set(self.model.parameters())

        strategy.plugins[:] = [self, *(adapt_plugin(p, strategy) for p in strategy.plugins)]
        self.methods = [p for p in strategy.plugins if isinstance(p, StrategyPlugin)]
        check_stack(self.methods)
        self.model.image_size = settings.data.image_size
        for method in self.methods:
            method.__dict__["_coordinator"] = self
            with keyed(seed, method.name, "setup"):
                method.setup(self.model)
        self.model.to(strategy.device, memory_format=torch.channels_last)  # type: ignore
        self.parameters()

        strategy.reid = self
        strategy.train_mb_size = settings.train.batch_size
        strategy.eval_mb_size = settings.eval.batch_size
        strategy._criterion = self.identity_loss
        for name in ("make_train_dataloader", "make_eval_dataloader", "forward", "criterion"):
            setattr(strategy, name, getattr(self, name))

    @property
    def model(self) -> ReIDModel:
        return self.strategy.model

    @property
    def current_domain(self) -> CurrentDomain:
        if self._current_domain is None:
            raise UserError("current_domain exists only while a domain is being trained.")
        return self._current_domain

    @property
    def iterations(self) -> int:
        """Of the current domain."""
        return self.strategy.train_epochs * len(self._batches)

    def keyed(self, *purpose: str) -> AbstractContextManager[None]:
        clock = self.strategy.clock
        position = clock.train_exp_counter, clock.train_exp_iterations
        return keyed(self.seed, *position, *purpose, device=self.strategy.device)

    def modules(self) -> dict[str, nn.Module]:
        """The network and what each method owns, by the owner's name, moved to the device."""
        owners: dict[str, nn.Module] = {NETWORK: self.model}
        for method in self.methods:
            owned: Any = nn.Module()
            for name, value in state_attributes(method).items():
                if isinstance(value, nn.Module | nn.Parameter):
                    setattr(owned, name, value)
            owners[method.name] = owned.to(self.strategy.device)
        return owners

    def parameters(self) -> dict[str, nn.Parameter]:
        """Everything that is trained, by its owner's name and its own."""
        names: dict[nn.Parameter, str] = {}
        for owner, module in self.modules().items():
            for name, parameter in module.named_parameters(owner):
                names.setdefault(parameter, name)
        return {name: parameter for parameter, name in names.items() if parameter.requires_grad}

    def admit_new_parameters(self) -> None:
        """New heads and methods' modules join the user's optimiser. What they left out stays so."""
        new = [p for p in self.parameters().values() if p not in self._known_parameters]
        admit(self.strategy.optimizer, new)
        self._known_parameters.update(new)

    def embedder(self) -> nn.Module:
        for method in self.methods:
            if "test-feature" in method.replaces:
                return method.embedder(self.model)
        return Embedding(self.model)

    # These four take the place of the strategy's own methods.

    def make_train_dataloader(self, **kwargs: Any) -> None:
        self._batches = IdentityBatches(self.strategy, self.settings, self.seed)
        self.strategy.dataloader = self._batches

    def make_eval_dataloader(self, **kwargs: Any) -> None:
        strategy = self.strategy
        strategy.dataloader = OrderedBatches(strategy.adapted_dataset, strategy.eval_mb_size)

    def forward(self) -> Tensor:
        """Logits in training, and test features in evaluation."""
        if not self.strategy.is_training:
            return self.compute.embed(self._embedder, normalise(self.strategy.mb_x))
        with self.keyed("forward"):
            self._output = self._outputs(self.strategy.mb_x)
        return self._output.logits

    def criterion(self) -> Tensor:
        """0 in evaluation, where the identities are new and no classifier knows them."""
        strategy = self.strategy
        if not strategy.is_training or any("identity-loss" in m.replaces for m in self.methods):
            return torch.zeros((), device=strategy.device)
        loss = self.identity_loss(strategy.mb_output, strategy.mb_y)
        return torch.as_tensor(self.losses.add("the trainer", {"identity": loss}, self._progress))

    def identity_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        train, domain_of = self.settings.train, self.model.heads.domain_of
        return identity_loss(
            logits,
            labels,
            train.label_smoothing,
            allowed=domain_of[labels, None] == domain_of if train.softmax == "own-head" else None,
            smoothing_classes=train.smoothing_classes,
        )

    # Avalanche's callbacks, in their order.

    def before_train_dataset_adaptation(self, strategy: Any, **kwargs: Any) -> None:
        experience, clock = strategy.experience, strategy.clock
        self._check_is_next(experience)
        self._release_domain()
        self._caches = [part.cache for part in experience.parts]
        clock.train_exp_iterations = clock.train_exp_epochs = 0
        self.model.train()
        self.teacher = Teacher(self.model) if self.model.num_identities else None
        previous = self.teacher.model if self.teacher else None
        self._current_domain = CurrentDomain(
            experience.name, clock.train_exp_counter, self.model, previous, strategy
        )
        from_centres = self.teacher and self.settings.train.new_rows == "centres"
        centres = self._class_centres() if from_centres else None
        with self.keyed("initialisation"):
            self.model.heads.grow(len(experience.classes_in_this_experience))
        if centres is not None:
            self.model.heads.classifiers[-1].weight.detach().copy_(centres)

    def before_training_epoch(self, strategy: Any, **kwargs: Any) -> None:
        if strategy.dataloader is not self._batches:
            raise UserError(
                "A plugin replaced the P×K loader, so batches would lack positives. Add images "
                "to strategy.adapted_dataset in after_train_dataset_adaptation instead."
            )
        self.model.train()
        self.losses.begin_epoch()
        getattr(strategy, "collect_parameters", self.admit_new_parameters)()

    def before_training_iteration(self, strategy: Any, **kwargs: Any) -> None:
        self._raw_images = strategy.mb_x
        pipeline: Callable[[Tensor], Tensor] = self._standard_augmentation
        for method in self.methods:
            if type(method).augment is not StrategyPlugin.augment:
                pipeline = partial(self._method_augmentation, method, pipeline)
        self._augmentations = 0
        strategy.mbatch[0] = pipeline(strategy.mb_x)

    def before_backward(self, strategy: Any, **kwargs: Any) -> None:
        teacher_output = cache(partial(self._teacher_outputs, strategy.mb_x))
        for method in self.methods:
            step = TrainStep(
                strategy.mb_x,
                self._raw_images,
                strategy.mb_y,
                self._output,
                self._outputs,
                partial(self._teacher_outputs, mode=method.teacher_mode),
                partial(teacher_output, method.teacher_mode),
            )
            with self.keyed(method.name, "losses"):
                losses = method.losses(step)
            strategy.loss = strategy.loss + self.losses.add(method.name, losses, self._progress)

    def after_backward(self, strategy: Any, **kwargs: Any) -> None:
        iteration = strategy.clock.train_exp_iterations
        self.losses.end_iteration(strategy.loss, iteration, strategy.experience.name)

    def after_training_epoch(self, strategy: Any, **kwargs: Any) -> None:
        step, epoch = strategy.clock.train_exp_counter + 1, strategy.clock.train_exp_epochs + 1
        self.losses.end_epoch(step, epoch, strategy.experience.name)

    def after_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        self.learned.append(strategy.experience.name)

    def after_training(self, strategy: Any, **kwargs: Any) -> None:
        self._release_domain()

    def before_eval(self, strategy: Any, **kwargs: Any) -> None:
        self._embedder = self.embedder()
        self._evaluating = ExitStack()
        self._evaluating.enter_context(evaluating(self._embedder))

    def after_eval(self, strategy: Any, **kwargs: Any) -> None:
        self._evaluating.close()

    @property
    def _progress(self) -> float:
        return self.strategy.clock.train_exp_iterations / self.iterations

    def _check_is_next(self, experience: Any) -> None:
        if not isinstance(experience, DomainExperience) or experience.is_test:
            raise UserError("Train on a benchmark's train_stream: see make_benchmark().")
        if any(method.joint for method in self.methods) and self.learned:
            raise UserError("Joint training is one step. Pass the whole train_stream to train().")
        first, known = experience.classes_in_this_experience[0], self.model.num_identities
        if first != known:
            raise UserError(
                f"The labels of {experience.name!r} start at {first}, but the model has learned "
                f"{known} identities. Train each domain once and in order or, to go on with a "
                "trained model, pass first_label=model.num_identities to make_benchmark()."
            )

    def _class_centres(self) -> Tensor:
        """Of the test feature or, if a method gives it another width, of the model's own."""
        domain = self.current_domain
        features = domain.features(self.embedder())
        if features.shape[1] != self.model.width:
            features = domain.features()
        rows = domain.labels - self.model.num_identities
        sums = features.new_zeros(int(rows.max()) + 1, features.shape[1])
        return F.normalize(sums.index_add_(0, rows, features))

    def _release_domain(self) -> None:
        """No decoded training image outlives its step."""
        for image_cache in self._caches:
            image_cache.clear()
        self.teacher = self._current_domain = None
        for name in ("_raw_images", "_output", "_batches"):
            self.__dict__.pop(name, None)

    def _standard_augmentation(self, images: Tensor) -> Tensor:
        self._augmentations += 1  # A method that asks for two views gets two different ones.
        with self.keyed("augmentation", str(self._augmentations)):
            return augment(images, self.settings.augment)

    def _method_augmentation(
        self, method: StrategyPlugin, standard: Callable[[Tensor], Tensor], images: Tensor
    ) -> Tensor:
        with self.keyed(method.name, "augment"):
            return method.augment(images, standard)

    def _outputs(self, images: Tensor, model: ReIDModel | None = None) -> ModelOutput:
        with self.compute.training():
            return (model or self.model).outputs(images)

    def _teacher_outputs(self, images: Tensor, mode: TeacherMode) -> ModelOutput | None:
        with self.compute.training():
            return self.teacher.outputs(images, mode) if self.teacher else None


def resolve_settings(recipe: str, settings: Settings | Mapping[str, Any] | None) -> Settings:
    if isinstance(settings, Settings):
        return settings
    return build_settings(over_recipe(Registry().get("recipes", recipe).settings, settings))


def adapt_strategy(
    strategy: StrategyT,
    *,
    recipe: str = "cpu",
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> StrategyT:
    """Prepare a stock Avalanche strategy for re-identification, in place.

    It gets P×K batches with the recipe's augmentation, heads that grow, a criterion that is safe
    in evaluation, and test features as its output there. Its optimiser and epochs stay its own.
    """
    if hasattr(strategy, "reid"):
        raise UserError("This strategy is already adapted.")
    Coordinator(strategy, resolve_settings(recipe, settings), seed)
    return strategy
