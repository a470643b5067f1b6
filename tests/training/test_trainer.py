from copy import deepcopy
from dataclasses import dataclass, replace

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import OneCycleLR

import lreid_plugins as lp
from lreid_plugins.models.factory import weights_digest
from lreid_plugins.training.route import resolve_settings
from lreid_plugins.training.schedule import one_cycle, ramp_weight, rate_and_momentum
from tests.helpers import tiny_benchmark, tiny_domains, tiny_model, tiny_trainer, trained_digest


def test_the_aka_recipes_schedule():
    settings = resolve_settings("aka", None)
    train = settings.train

    def rates(group):
        positions = [divmod(epoch, 50) for epoch in range(250)]
        return [rate_and_momentum(train, group, *position, 0, 7500)[0] for position in positions]

    assert rates("model") == pytest.approx([3.5e-4] * 26 + [3.5e-5] * 224)
    lengths = (51, 50, 50, 50, 49)
    halved = [3.5e-4 / 2**drops for drops, length in enumerate(lengths) for _ in range(length)]
    assert rates("aka") == pytest.approx(halved)
    assert (train.epochs_at(0), train.epochs_at(4), train.steps_per_epoch) == (50, 50, 150)
    assert (train.batch_size, train.weight_decay, train.restart, train.ramp) == (
        64,
        5e-4,
        False,
        {},
    )
    assert settings.data.image_size == (256, 128)


def test_one_cycle_is_torchs():
    optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    scheduler = OneCycleLR(optimizer, 1.0, total_steps=200, pct_start=0.1)
    for iteration in range(200):
        group = optimizer.param_groups[0]
        assert one_cycle(iteration, 200) == pytest.approx((group["lr"], group["betas"][0]))
        optimizer.step()
        scheduler.step()


def test_a_domain_is_trained_as_a_plain_pytorch_loop_would():
    batches, starts = [], []

    class Record(lp.StrategyPlugin):
        name = "record"

        def before_training_exp(self, strategy, **kwargs):
            starts.append(deepcopy(strategy.model))

        def losses(self, step):
            batches.append((step.images, step.labels))
            return {}

    trainer = tiny_trainer(
        Record(), settings={"train.optimizer": "sgd", "train.steps_per_epoch": 15}
    )
    trained_digest(trainer, tiny_benchmark(2))
    model = starts[1]
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    scheduler = OneCycleLR(optimizer, 0.02, total_steps=30, pct_start=0.1)
    for images, labels in batches[30:]:
        optimizer.zero_grad()
        cross_entropy(model(images)[:, 6:], labels - 6, label_smoothing=0.1).backward()
        optimizer.step()
        scheduler.step()
    torch.testing.assert_close(model.state_dict(), trainer.model.state_dict(), atol=1e-4, rtol=1e-3)


def test_ramp_and_warm_up():
    weights = [ramp_weight((0.4, 0.7), progress) for progress in (0, 0.4, 0.55, 0.7, 1)]
    assert weights == pytest.approx([0, 0, 0.5, 1, 1])
    train = resolve_settings(
        "demo", {"train.lr": 1e-3, "train.schedule": "step", "train.warmup_epochs": 10}
    ).train
    rates = [rate_and_momentum(train, "model", 3, epoch, 0, 1)[0] for epoch in (0, 5, 10)]
    assert rates == pytest.approx([1e-5, 5.05e-4, 1e-3])


def test_a_ramp_applies_to_its_loss_by_name():
    never = {"train.ramp.triplet": (1, 1)}
    plain = trained_digest(tiny_trainer("sft"))
    assert trained_digest(tiny_trainer("sft-t", settings=never)) == plain
    assert trained_digest(tiny_trainer("sft-t")) != plain


@pytest.mark.parametrize(("restart", "steps"), [(True, 6), (False, 12)])
def test_rates_and_optimiser_state_reach_the_optimiser(restart, steps):
    settings = {"train.schedule": "step", "train.restart": restart, "train.milestones": [3]}
    trainer = tiny_trainer("aka", settings=settings | {"train.groups.aka.gamma": 0.5})
    trained_digest(trainer, tiny_benchmark(2))
    rates = {group["name"]: group["lr"] for group in trainer.optimizer.param_groups}
    assert rates == pytest.approx(
        {"model": 0.02, "aka": 0.02} if restart else {"model": 0.002, "aka": 0.01}
    )
    assert trainer.optimizer.state[next(trainer.model.parameters())]["step"] == steps


@pytest.mark.parametrize("heads", ["per-domain", "growing"])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_each_new_head_is_trained_and_the_teacher_stays_fixed(heads, optimizer):
    starts, teachers = [], []

    class Watch(lp.StrategyPlugin):
        name = "watch"

        def before_training_exp(self, strategy, **kwargs):
            starts.append(strategy.model.heads.classifiers[-1].weight.detach().clone())

        def after_training_iteration(self, strategy, **kwargs):
            if self.current_domain.previous_model is not None:
                teachers.append(weights_digest(self.current_domain.previous_model))

    model = tiny_model(heads=heads)
    settings = {"train.optimizer": optimizer, "train.restart": False}
    trainer, ends = tiny_trainer("lwf", Watch(), model=model, settings=settings), []
    for experience in tiny_benchmark().train_stream:
        trainer.train(experience)
        assert not torch.equal(starts[-1], model.heads.classifiers[-1].weight)
        ends.append(weights_digest(model))
    assert teachers == [ends[0]] * 6 + [ends[1]] * 6


def test_no_earlier_training_image_is_read_or_kept():
    reads = []

    def watched(domain):
        return replace(domain, reader=lambda path: reads.append(domain.name) or domain.reader(path))

    benchmark = lp.make_benchmark(list(map(watched, tiny_domains())), image_size="32x16")
    trainer = tiny_trainer("aka")
    for experience in benchmark.train_stream:
        reads.clear()
        trainer.train(experience)
        assert set(reads) == {experience.name}
        assert len(reads) <= len(experience.dataset)  # Decoded once each.
        assert len(experience.parts[0].cache) == 0


def test_seeds_decide_training_and_the_global_generator_does_not():
    torch.manual_seed(1)
    first = trained_digest(tiny_trainer("aka"))
    state = torch.manual_seed(2).get_state()
    assert trained_digest(tiny_trainer("aka")) == first
    assert torch.equal(state, torch.get_rng_state())
    assert trained_digest(tiny_trainer("aka", seed=1)) != first


def test_a_loss_that_is_not_finite_is_named_before_it_reaches_the_weights():
    @dataclass(eq=False)
    class Diverges(lp.StrategyPlugin):
        name = "diverges"

        def losses(self, step):
            return {"fine": step.output.pooled.mean(), "wild": step.output.pooled.sum() * torch.nan}

    trainer = tiny_trainer(Diverges())
    with pytest.raises(lp.TrainingError, match="'wild' is nan at iteration 1 on demo-plaza"):
        trained_digest(trainer)
    assert all(parameter.isfinite().all() for parameter in trainer.model.parameters())


def test_methods_get_float32_under_mixed_precision():
    seen = []

    class Watch(lp.StrategyPlugin):
        name = "watch"

        def losses(self, step):
            output = step.teacher or step.output
            seen.extend(
                t.dtype for t in (*output.stages, output.pooled, output.embedding, output.logits)
            )
            return {}

    mixed = trained_digest(
        tiny_trainer(Watch(), settings={"train.precision": "bf16"}), tiny_benchmark(2)
    )
    assert set(seen) == {torch.float32}
    assert mixed != trained_digest(tiny_trainer(), tiny_benchmark(2))


@pytest.mark.parametrize("settings", [{}, {"train.restart": False}])
def test_save_and_load_at_every_epochs_end(settings):
    files = []

    def save(trainer):
        files.append(f"{len(files)}.pt")
        trainer.save(files[-1])

    unbroken = trained_digest(
        tiny_trainer("aka", settings=settings, on_checkpoint=save), tiny_benchmark(2)
    )
    assert len(files) == 2 * 3
    for file in files:
        resumed = tiny_trainer("aka", settings=settings, model=tiny_model(seed=9))
        resumed.load(file)
        assert trained_digest(resumed, tiny_benchmark(2)) == unbroken
    with pytest.raises(lp.UserError, match="same ones"):
        tiny_trainer("lwf").load(files[0])


def test_a_loaded_trainer_goes_on_with_a_new_benchmark():
    first, second = tiny_domains(2)
    trainer = tiny_trainer("lwf")
    trainer.train(lp.make_benchmark([first], image_size="32x16").train_stream)
    with pytest.raises(lp.UserError, match="first_label"):
        trainer.train(lp.make_benchmark([second], image_size="32x16").train_stream)
    more = lp.make_benchmark([second], image_size="32x16", first_label=trainer.model.num_identities)
    trainer.train(more.train_stream)
    assert weights_digest(trainer.model) == trained_digest(tiny_trainer("lwf"), tiny_benchmark(2))


def test_arguments_that_avalanche_would_ignore_are_refused():
    with pytest.raises(lp.UserError, match="batch_sampler"):
        tiny_trainer().train(tiny_benchmark().train_stream, batch_sampler=None)
