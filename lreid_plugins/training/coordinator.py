"""What a strategy needs around its batches: the methods, heads and teacher of each step."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch.nn.functional as F
from avalanche.core import SupervisedPlugin
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor, nn

from lreid_plugins._utils import UserError
from lreid_plugins._utils.randomness import keyed
from lreid_plugins.compute.onnx_engine import Engines
from lreid_plugins.compute.passes import Compute
from lreid_plugins.compute.ranks import ALONE, Ranks
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.loading.images import ImageCache
from lreid_plugins.models.methods import FEATURE_PARTS, feature_owner
from lreid_plugins.models.network import Embedding, ReIDModel, channels_last, evaluating
from lreid_plugins.training.avalanche_metrics import check_evaluator
from lreid_plugins.training.avalanche_plugins import adapt_plugin
from lreid_plugins.training.batches import IdentityBatches
from lreid_plugins.training.context import Context
from lreid_plugins.training.current_domain import CurrentDomain
from lreid_plugins.training.evaluating import EvaluationPasses
from lreid_plugins.training.iteration import Iteration
from lreid_plugins.training.ledger import LossLedger
from lreid_plugins.training.optimisation import admit
from lreid_plugins.training.ownership import Ownership, held_modules, owners
from lreid_plugins.training.phases import Phases
from lreid_plugins.training.plugin import (
    StrategyPlugin,
    check_stack,
    check_takes_more_steps,
    is_readout,
    stages_needed,
)
from lreid_plugins.training.streams import DomainExperience, LabelledImages
from lreid_plugins.training.teacher import Teacher
from lreid_plugins.training.track_sites import with_linked_people


class Coordinator(SupervisedPlugin):
    """The strategy's first plugin, kept as `strategy.reid`.

    It sets the methods up, grows the heads, keeps the teacher, and begins each iteration.
    """

    batches: IdentityBatches
    iteration: Iteration

    def __init__(
        self, strategy: SupervisedTemplate, settings: Settings, seed: int, ranks: Ranks = ALONE
    ) -> None:
        super().__init__()
        if not isinstance(strategy.model, ReIDModel):
            raise UserError("Wrap your network first: lreid_plugins.create_model(network).")
        self.strategy, self.settings, self.seed = strategy, settings, seed
        engines = Engines() if settings.eval.engine == "onnx" else None
        in_bf16 = settings.eval.precision == "bf16"
        self.compute = Compute(settings.train, strategy.device, ranks, engines, in_bf16)
        self.losses = LossLedger(settings.train.ramp)
        self.context = Context(strategy, settings, seed, self.compute, self.losses)
        self.evaluation = EvaluationPasses(self.context)
        self.teacher: Teacher | None = None
        self.learned: list[str] = []
        self._current_domain: CurrentDomain | None = None
        self._caches: list[ImageCache] = []
        self._known_parameters = set(self.model.parameters())

        strategy.plugins[:] = [self, *(adapt_plugin(p, strategy) for p in strategy.plugins)]
        # A readout describes the network as the other methods leave it, fusion included.
        places = [n for n, p in enumerate(strategy.plugins) if isinstance(p, StrategyPlugin)]
        in_order = sorted((strategy.plugins[place] for place in places), key=is_readout)
        for place, method in zip(places, in_order, strict=True):
            strategy.plugins[place] = method
        self.methods: list[StrategyPlugin] = in_order
        check_stack(self.methods)
        self.phases = Phases(self.context, self.methods)
        self.ownership = Ownership(self.model, settings.train)
        self.model.image_size = settings.data.image_size
        for method in self.methods:
            method.__dict__["_coordinator"] = self
            with keyed(seed, method.name, "setup"):
                method.setup(self.model)
            owners(self.model, newcomer=method.name)
        self.depth = stages_needed(self.methods)
        channels_last(self.model.to(strategy.device))
        self.parameters()

        strategy.reid = self
        strategy.train_mb_size = settings.train.batch_size
        strategy.eval_mb_size = settings.eval.batch_size
        strategy._criterion = self.context.identity_loss

    @property
    def model(self) -> ReIDModel:
        return self.strategy.model

    @property
    def current_domain(self) -> CurrentDomain:
        if self._current_domain is None:
            raise UserError("current_domain exists only while a domain is being trained.")
        return self._current_domain

    @property
    def is_mid_domain(self) -> bool:
        return self._current_domain is not None and self._current_domain.name not in self.learned

    def modules(self) -> dict[str, nn.Module]:
        return held_modules(self.model, self.methods, self.strategy.device)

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

    def embedder(self, parts: Sequence[str] = FEATURE_PARTS) -> nn.Module:
        owner = feature_owner(self.methods, parts)
        return Embedding(self.model) if owner is None else owner.embedder(self.model)

    def make_batches(self) -> IdentityBatches:
        self.batches = IdentityBatches(self.context)
        self.context.epoch_length = len(self.batches)
        return self.batches

    # Avalanche's callbacks, in their order.

    def before_train_dataset_adaptation(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        experience, clock = strategy.experience, strategy.clock
        self._check_is_next(experience)
        self._release_domain()
        if experience.follows_tracks or any(p.domain.is_track_site for p in experience.parts):
            strategy.experience = experience = with_linked_people(self.context, experience)
        self._caches = [part.cache for part in experience.parts]
        clock.train_exp_iterations = clock.train_exp_epochs = 0
        self.model.train()
        self.teacher = Teacher(self.model) if self.model.num_identities else None
        previous = self.teacher.model if self.teacher else None
        self._current_domain = CurrentDomain(
            experience.name, clock.train_exp_counter, self.model, previous, self.context
        )
        from_centres = self.teacher and self.settings.train.new_rows == "centres"
        centres = self._class_centres() if from_centres else None
        with self.context.keyed("initialisation"):
            self.model.heads.grow(len(experience.classes_in_this_experience))
        if centres is not None:
            self.model.heads.classifiers[-1].weight.detach().copy_(centres)

    def before_training_epoch(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        if strategy.dataloader is not self.batches:
            raise UserError(
                "A plugin replaced the P×K loader, so batches would lack positives. Add images "
                "to strategy.adapted_dataset in after_train_dataset_adaptation instead."
            )
        self.model.train()
        self.losses.begin_epoch()
        getattr(strategy, "collect_parameters", self.admit_new_parameters)()

    def before_training_iteration(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        self.iteration = Iteration(
            self.context,
            self.methods,
            self.current_domain,
            self.teacher,
            self.batches.latest,
            self.depth,
        )
        strategy.mbatch[0] = self.iteration.augment(strategy.mb_x)

    def after_backward(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        iteration = strategy.clock.train_exp_iterations
        self.losses.end_iteration(strategy.loss, iteration, strategy.experience.name)

    def after_training_epoch(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        step = strategy.clock.train_exp_counter + 1
        epoch = strategy.clock.train_exp_epochs + 1
        self.losses.end_epoch(step, epoch, strategy.experience.name)

    def after_training_exp(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        self.learned.append(strategy.experience.name)
        self.phases.clear()

    def after_training(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        self._release_domain()

    def before_eval(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        check_evaluator(strategy.evaluator)
        feature = self.embedder()
        self._evaluating = ExitStack()
        self._evaluating.enter_context(evaluating(feature))
        self.evaluation.begin(feature)

    def before_eval_exp(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        self.evaluation.begin_domain(
            getattr(strategy.experience, "parts", [strategy.experience])[0]
        )

    def after_eval_exp(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        self.evaluation.end_domain()

    def after_eval(self, strategy: SupervisedTemplate, **kwargs: Any) -> None:
        self.evaluation.end()
        self._evaluating.close()

    def _check_is_next(self, experience: object) -> None:
        if not isinstance(experience, DomainExperience) or experience.is_test:
            raise UserError("Train on a benchmark's train_stream: see make_benchmark().")
        asked = self.settings.data.label_rate, self.settings.data.label_noise
        if asked not in (LabelledImages.imperfection, experience.parts[0].imperfection):
            raise UserError(
                "Labels are hidden and spoiled by the benchmark, and not by the trainer. Pass "
                "label_rate= and label_noise= to make_benchmark() or create_benchmark()."
            )
        if self.learned:
            check_takes_more_steps(self.methods)
        first = experience.classes_in_this_experience[0]
        known = self.model.num_identities
        in_turn = len(self.learned) >= experience.current_experience
        if experience.follows_tracks and in_turn and experience.name not in self.learned:
            return
        if first != known:
            raise UserError(
                f"The labels of {experience.name!r} start at {first}, but the model has learned "
                f"{known} identities. Train each domain once and in order or, to go on with a "
                "trained model, pass first_label=model.num_identities to make_benchmark()."
            )

    def _class_centres(self) -> Tensor:
        """Of the test feature or, if a method gives it another width, of the model's own."""
        domain = self.current_domain
        features = domain.features(self.embedder(["test-feature"]))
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
        self.phases.clear()
        for name in ("iteration", "batches"):
            self.__dict__.pop(name, None)
