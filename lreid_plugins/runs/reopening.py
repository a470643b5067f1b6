"""Stopping a run whose saved model would not be the one that its method means to score."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor, nn

from lreid_plugins._utils import UserError
from lreid_plugins.compute.passes import without_tf32
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.models.methods import set_up
from lreid_plugins.models.network import evaluating
from lreid_plugins.models.probe import TOLERANCE, agree, probe_features
from lreid_plugins.store.run import CPU, StoredRun
from lreid_plugins.store.saved_feature import KEY, SavedFeature, saved_feature
from lreid_plugins.training.route import ReIDStrategy

COMPARED_IMAGES = 8
BF16_TOLERANCE = 5e-2


def with_checked_feature(
    run: StoredRun, step: int, state: dict[str, Any], live: nn.Module, device: torch.device
) -> tuple[dict[str, Any], Encoder]:
    """A step's checkpoint with its test feature and its probe, and a copy opened from it.

    `live` is the trainer's own test feature, on `device`. The copy must give the same features.
    """
    # A third party's change of the network, such as a hook, may not show in its modules.
    alters_network = any("network" in m.replaces for m in run.methods(run.plugin_methods))
    saved = SavedFeature() if alters_network else saved_feature(live, state)
    copy = run.encoder_from(step, state | {KEY: saved._asdict()}, CPU)
    probe = copy.probe()
    check_is_same_model(run, live, device, probe)
    return state | {KEY: saved._replace(probe=probe)._asdict()}, copy


def check_is_same_model(
    run: StoredRun, live: nn.Module, device: torch.device, probe: Tensor
) -> None:
    with without_tf32():
        found = probe_features(live, run.settings.data.image_size, device)
    if agree(found, probe):
        return
    suspects = run.foreign_methods or list(run.setup.sources) or list(run.setup.options)
    raise UserError(
        f"A saved copy of the model gives other features than the trained one, so no score would "
        f"hold for it. Most likely {' or '.join(suspects)} keeps state that is not saved, such as "
        "a plain number in a layer or a value in a closure: keep that in a buffer, or in an "
        "attribute "
        'of the method. A method that changes the network declares replaces = ("network",).'
    )


class ScoringCheck(SupervisedPlugin):
    """A run scores its saved model. This notices a method that acts in evaluation's callbacks."""

    def __init__(self, suspects: Sequence[str]) -> None:
        super().__init__()
        self.suspects, self._is_first_batch = suspects, False

    def before_eval_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        self._is_first_batch = True

    def after_eval_forward(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        reid, saved = strategy.reid, strategy.reid.evaluation.saved
        if saved is None or not self._is_first_batch:
            return
        self._is_first_batch = False
        scored = strategy.mb_output[:COMPARED_IMAGES].flatten(1)
        batch = next(iter(reid.context.in_order(strategy.adapted_dataset, range(len(scored)))))
        images, live = normalise(batch[0]), reid.embedder()
        expected = reid.compute.embed(saved, images)
        with evaluating(live):
            meant = reid.compute.embed(live, images).flatten(1)
        tolerance = BF16_TOLERANCE if reid.settings.eval.precision == "bf16" else TOLERANCE
        if not all(agree(found.float(), expected, tolerance) for found in (scored, meant)):
            raise UserError(
                f"{' or '.join(self.suspects)} scores other features than its saved model gives, "
                "so no score would hold for that. Most likely it changes the model or its output "
                "in an evaluation callback, as by swapping weights in before_eval. Instead, "
                "declare "
                'replaces = ("test-feature",), and return the module to score from embedder().'
            )


class ReopeningCheck:
    """Whenever a third party's method has changed the network's shape, it is built anew."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self._shapes: dict[str, tuple[int, ...]] = {}

    def check(self, weights: Mapping[str, Tensor]) -> None:
        run = self.run.for_training()
        suspects = run.foreign_methods
        shapes = {k: tuple(v.shape) for k, v in weights.items() if not k.startswith("heads.")}
        if not suspects or shapes == self._shapes:
            return
        set_up(blank := run.blank_model(), run.methods(run.record.own_network))
        try:
            blank.load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(
                f"{' or '.join(suspects)} changed the network so that this run could not be opened "
                'again. Declare replaces = ("network",), add parameters in setup(), and keep those '
                "that come with each domain in a lreid_plugins.Growing."
            ) from error
        self._shapes = shapes
