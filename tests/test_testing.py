import random
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import lreid_plugins as lp
from lreid_plugins.testing import check_strategy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", lp.list_names("strategies"))
def test_every_built_in_passes(name):
    assert len(check_strategy(name)) == 10


def test_akas_other_variant_passes():
    assert check_strategy(lp.create_strategy("aka", variant="paper"))


@dataclass(eq=False)
class Sound(lp.StrategyPlugin):
    name = "sound"

    def weight(self):
        return 1.0

    def losses(self, step):
        return {"small": self.weight() * step.output.pooled.square().mean()}


class Infinite(Sound):
    def weight(self):
        return torch.inf


class Inert(Sound):
    def weight(self):
        return 0.0


class HalfDead(Sound):
    def losses(self, step):
        return super().losses(step) | {"dead": step.output.pooled.sign().mean()}


class Unseeded(Sound):
    def weight(self):
        return random.random()


class UnusedModule(Sound):
    def setup(self, model):
        self.spare = nn.Linear(2, 2)


class Forgetful(Sound):
    def weight(self):
        self.calls = getattr(self, "calls", 0) + 1
        return float(self.calls)

    def state_dict(self):
        return {}


class LateModule(Sound):
    def after_training_exp(self, strategy, **kwargs):
        self.late = nn.Linear(2, 2).requires_grad_(False)


class Unsaveable(Sound):
    def setup(self, model):
        self.thing = object()


class Hoarder(Sound):
    def after_training_exp(self, strategy, **kwargs):
        self.images = next(self.current_domain.batches())[0]


class Peeker(Sound):
    def before_training_exp(self, strategy, **kwargs):
        strategy.experience.origin_stream._exps[0].dataset[0]


@pytest.mark.parametrize(
    ("broken", "check"),
    [
        (Infinite, "finite losses"),
        (Inert, "changes training"),
        (HalfDead, "changes training"),
        (UnusedModule, "trains its modules"),
        (Unseeded, "repeats"),
        (Forgetful, "restores its state"),
        (LateModule, "restores its state"),
        (Unsaveable, "can be trained and saved"),
        (Hoarder, "reads no old images"),
        (Peeker, "reads no old images"),
    ],
)
def test_each_check_catches_its_fault_alone(broken, check):
    with pytest.raises(AssertionError) as raised:
        check_strategy(broken)
    assert [line.split(":")[0] for line in str(raised.value).splitlines()[1:]] == [f"- {check}"]
