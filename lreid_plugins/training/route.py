"""The one route of a batch through an Avalanche strategy, ours or a stock one."""

import warnings
from collections.abc import Mapping
from typing import Any, TypeVar, cast

import torch
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor
from torch.nn import CrossEntropyLoss

from lreid_plugins._utils import UserError
from lreid_plugins.config.layers import build_settings, over_recipe
from lreid_plugins.config.recipes import DEFAULT_RECIPE
from lreid_plugins.config.settings import Settings
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.training.avalanche_metrics import check_evaluator
from lreid_plugins.training.coordinator import Coordinator

StrategyT = TypeVar("StrategyT")
REPLACED = ("criterion", "forward", "make_train_dataloader", "make_eval_dataloader")
LOOPS = ("train", "training_epoch")
"""Avalanche's own variants of these leave out the callbacks that begin a domain or a batch."""


class ReIDStrategy(SupervisedTemplate):
    """What a callback gets as its `strategy`: a `ReIDTrainer`, or an adapted stock strategy.

    It has the template methods that re-identification needs otherwise. The rest is in callbacks.
    """

    reid: Coordinator
    dataloader: Any

    def make_train_dataloader(self, **kwargs: Any) -> None:
        self.dataloader = self.reid.make_batches()

    def make_eval_dataloader(self, **kwargs: Any) -> None:
        self.dataloader = self.reid.evaluation.batches(self.experience, self.adapted_dataset)

    def forward(self) -> Tensor:
        """Logits in training, and test features in evaluation."""
        if self.is_training:
            return self.reid.iteration.forward(self.mb_x)
        return self.reid.evaluation(self.mb_x)

    def _train_exp(self, *args: Any, **kwargs: Any) -> None:
        self.reid.phases.collect(self.reid.current_domain)
        list(self.reid.phases.epochs(after=False))
        super()._train_exp(*args, **kwargs)
        list(self.reid.phases.epochs(after=True))

    def criterion(self) -> Tensor:
        """The whole loss. In evaluation it is 0: no classifier knows those identities."""
        if not self.is_training:
            return torch.zeros((), device=self.device)
        return self.reid.iteration.loss(self.mb_x, self.mb_y, self.mb_output)


def resolve_settings(recipe: str, settings: Settings | Mapping[str, Any] | None) -> Settings:
    if isinstance(settings, Settings):
        return settings
    return build_settings(over_recipe(Registry().get("recipes", recipe).settings, settings))


def adapt_strategy(
    strategy: StrategyT,
    *,
    recipe: str = DEFAULT_RECIPE,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> StrategyT:
    """Prepare a stock Avalanche strategy for re-identification, in place.

    It gets P×K batches with the recipe's augmentation, heads that grow, a criterion that is safe
    in evaluation, and test features as its output there. Its optimiser and epochs stay its own.

    Args:
        strategy: such as `Naive`, on a model from `create_model`.
        recipe: the name of the recipe that gives the sampler, augmentation and identity loss.
        settings: dotted settings over the recipe.
        seed: of the batches, the augmentation and the methods' draws.
    """
    if hasattr(strategy, "reid"):
        raise UserError("This strategy is already adapted.")
    _check_can_adapt(strategy)
    adapted = cast(ReIDStrategy, strategy)
    asked = adapted.train_mb_size
    size = Coordinator(adapted, resolve_settings(recipe, settings), seed).settings.train.batch_size
    if asked != size:
        warnings.warn(
            f"train_mb_size is now {size}, not {asked}: batches are P×K. Choose their size with "
            "the settings train.identities_per_batch and train.images_per_identity.",
            stacklevel=2,
        )
    try:
        check_evaluator(adapted.evaluator)
    except UserError as error:  # It trains rightly. Said now, no training is lost to it.
        warnings.warn(f"This strategy's eval() will be refused. {error}", stacklevel=2)
    strategy.__class__ = type(type(strategy).__name__, (ReIDStrategy, type(strategy)), {})
    return strategy


def _check_can_adapt(strategy: Any) -> None:
    """Adapting takes the place of some of a strategy's parts. None may be dropped in silence."""
    kind = type(strategy)
    if not isinstance(strategy, SupervisedTemplate):
        raise UserError(f"{kind.__name__} cannot be adapted: it is no SupervisedTemplate.")
    overridden = [
        n for n in (*REPLACED, *LOOPS) if getattr(kind, n) is not getattr(SupervisedTemplate, n)
    ]
    for name in overridden:
        if name in REPLACED or getattr(kind, name).__module__.startswith("avalanche."):
            raise UserError(
                f"{kind.__name__} cannot be adapted: it has a `{name}` of its own. Use Naive or "
                "ReIDTrainer, with one of our methods or a StrategyPlugin of yours."
            )
    criterion = strategy._criterion
    is_plain = (
        type(criterion) is CrossEntropyLoss
        and criterion.weight is None
        and (criterion.reduction, criterion.label_smoothing) == ("mean", 0)
        and criterion.ignore_index < 0
    )
    if not is_plain:
        raise UserError(
            f"This strategy's criterion, {criterion}, would give way to the recipe's identity "
            "loss. Leave it at its default. Set train.label_smoothing for smoothing, or return "
            'another loss from a StrategyPlugin with replaces = ("identity-loss",).'
        )
