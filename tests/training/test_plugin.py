from dataclasses import dataclass

import pytest
import torch
from torch import nn

import lreid_plugins as lp
from lreid_plugins.models.factory import weights_digest
from lreid_plugins.training.teacher import Teacher
from tests.helpers import tiny_benchmark, tiny_model, tiny_trainer, trained_digest


def method(losses, **attributes):
    return type("Made", (lp.StrategyPlugin,), {"name": "made", "losses": losses} | attributes)()


def test_a_plugin_at_weight_zero_that_draws_random_numbers_changes_nothing():
    @dataclass(eq=False)
    class Idle(lp.StrategyPlugin):
        name = "idle"

        def setup(self, model):
            self.projector = nn.Sequential(nn.Dropout(), nn.Linear(model.width, 3))

        def before_training_iteration(self, strategy, **kwargs):
            torch.rand(5)

        def losses(self, step):
            return {"nothing": 0 * self.projector(step.output.embedding).sum()}

    assert trained_digest(tiny_trainer(Idle(), "aka")) == trained_digest(tiny_trainer("aka"))
    assert trained_digest(tiny_trainer(Idle())) == trained_digest(tiny_trainer("sft"))
    assert trained_digest(tiny_trainer(lp.create_strategy("lwf", weight=0))) == trained_digest(
        tiny_trainer("sft")
    )


def test_stacked_methods_share_one_teacher_pass_for_each_mode(monkeypatch):
    modes, outputs = [], Teacher.outputs
    monkeypatch.setattr(
        Teacher, "outputs", lambda *given: modes.append(given[2]) or outputs(*given)
    )
    in_eval = method(lambda self, step: (step.teacher, step.teacher, {})[-1])
    trained_digest(tiny_trainer("lwf", "spd", in_eval), tiny_benchmark(2))
    assert modes == ["batch", "eval"] * 6
    modes.clear()
    trained_digest(tiny_trainer("sft-t"), tiny_benchmark(2))
    assert not modes


def test_teacher_modes_use_the_right_statistics_and_update_none():
    model, images = tiny_model(), torch.randn(6, 3, 32, 16)
    model.heads.grow(3)
    teacher, before = Teacher(model), weights_digest(model)
    batch, necks, frozen = (teacher.outputs(images, m) for m in ("batch", "batch-necks", "eval"))
    assert weights_digest(teacher.model) == before
    assert torch.equal(frozen.embedding, model.eval().outputs(images).embedding)
    assert torch.equal(batch.embedding, model.train().outputs(images).embedding)
    assert torch.equal(necks.pooled, frozen.pooled)
    assert necks.embedding.mean(0).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("losses", "advice"),
    [
        (lambda self, step: step.output.pooled.mean(), "Return a dict"),
        (lambda self, step: {"x": step.output.pooled.mean(1)}, r"shape \(8,\).*\.mean\(\)"),
        (lambda self, step: {"x": step.output.pooled.mean().detach()}, "no gradient"),
        (lambda self, step: {"x": 1.0}, r"without \.item\(\)"),
        (lambda self, step: {"identity": step.output.pooled.mean()}, "identity-loss"),
    ],
)
def test_a_bad_loss_says_what_to_write(losses, advice):
    with pytest.raises(lp.UserError, match=advice):
        trained_digest(tiny_trainer(method(losses)))


@pytest.mark.parametrize(
    ("attributes", "advice"),
    [
        ({"after_trainig_exp": lambda self, strategy: None}, "Did you mean after_training_exp"),
        ({"name": "My Method"}, "my-method"),
        ({"name": "train"}, "group of settings"),
        ({"teacher_mode": "train"}, "teacher_mode"),
        ({"replaces": ("test-feature",)}, "embedder"),
        ({"__annotations__": {"weight": float}, "weight": 1.0}, "@dataclass"),
    ],
)
def test_a_bad_declaration_says_what_to_write(attributes, advice):
    with pytest.raises(lp.UserError, match=advice):
        tiny_trainer(method(lambda self, step: {}, **attributes))


def test_loss_for_losses_is_caught():
    with pytest.raises(lp.UserError, match="rename `loss` to `losses`"):
        type("Typo", (lp.StrategyPlugin,), {"loss": lambda self, step: {}})


def test_pairs_that_do_not_stack_are_refused_before_training():
    with pytest.raises(lp.UserError, match=r"aka and lwf do not stack.*'distillation'"):
        tiny_trainer("aka", "lwf")
    with pytest.raises(lp.UserError, match="same method"):
        tiny_trainer("sft", "sft")
    pair = [method(None, name=name, replaces=("identity-loss",)) for name in ("one", "two")]
    with pytest.raises(lp.UserError, match="both replace the identity loss"):
        tiny_trainer(*pair)


def test_a_method_replaces_the_identity_loss():
    def own(self, step):
        return {"identity": step.output.logits.square().mean()}

    trainer = tiny_trainer(method(own, replaces=("identity-loss",)))
    trainer.train(tiny_benchmark().train_stream[0])
    means = trainer.reid.losses.epoch_means
    assert means["total"] == means["identity"] < 0.5


def test_a_method_adds_or_replaces_augmentation():
    seen = []

    def watch(self, step):
        seen.append((step.raw_images, step.images))
        return {}

    def first_images(**attributes):
        seen.clear()
        tiny_trainer(method(watch, **attributes)).train(tiny_benchmark().train_stream[0])
        return seen[0]

    raw, standard = first_images()
    assert torch.equal(first_images(augment=lambda self, x, standard: -standard(x))[1], -standard)
    assert torch.equal(first_images(augment=lambda self, x, standard: x / 255)[1], raw / 255)


def test_one_object_in_two_trainers_shares_no_state():
    aka = lp.create_strategy("aka")
    assert trained_digest(tiny_trainer(aka)) == trained_digest(tiny_trainer(aka))


def test_options_are_validated():
    assert lp.create_strategy("aka", vertices="32", stability="none").vertices == 32
    with pytest.raises(lp.UserError, match=r"aka.vertices = 0.*\n.*Did you mean aka.variant"):
        lp.create_strategy("aka", vertices=0, varient="paper")


def test_a_stack_is_not_taken_for_a_mistyped_name():
    with pytest.raises(lp.UserError, match=r"'aka\+fuse' is a stack.*plugins="):
        lp.create_strategy("aka+fuse")
