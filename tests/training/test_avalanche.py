"""Our methods in Avalanche's strategy, and Avalanche's plugins in our trainer."""

import re

import pytest
import torch
from avalanche import training
from avalanche.core import SupervisedPlugin
from avalanche.evaluation import metrics
from avalanche.training import Naive
from avalanche.training import plugins as stock
from torch.nn import CrossEntropyLoss
from torch.optim import lr_scheduler
from torchreid import models as torchreid_models

import lreid_plugins as lp
from lreid_plugins.models.factory import weights_digest
from tests.helpers import (
    REPOSITORY,
    TINY,
    tiny_benchmark,
    tiny_domains,
    tiny_model,
    tiny_trainer,
    trained_digest,
)


def naive(*plugins):
    model = tiny_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    evaluator = lp.ReIDEvaluationPlugin()
    return Naive(
        model=model, optimizer=optimizer, train_epochs=2, plugins=list(plugins), evaluator=evaluator
    )


def with_own_optimizer(*plugins, scheduler=None, **arguments):
    model = tiny_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    scheduled = [stock.LRSchedulerPlugin(scheduler(optimizer))] if scheduler else []
    return tiny_trainer(*plugins, *scheduled, model=model, optimizer=optimizer, **arguments)


@pytest.mark.parametrize("name", ["aka", "lwf"])
def test_our_methods_learn_in_naive_exactly_as_in_our_trainer(name):
    strategy = lp.adapt_strategy(naive(lp.create_strategy(name)), recipe="demo", settings=TINY)
    benchmark = tiny_benchmark()
    for experience in benchmark.train_stream:
        strategy.train(experience)
        strategy.eval(benchmark.test_stream)
    assert strategy.model.num_identities == 18  # Test identities grew no head.
    assert weights_digest(strategy.model) == trained_digest(with_own_optimizer(name))
    assert weights_digest(strategy.model) != trained_digest(with_own_optimizer())


def test_a_strategy_that_was_not_adapted_says_so():
    with pytest.raises(lp.UserError, match="adapt_strategy"):
        naive(lp.create_strategy("aka")).train(tiny_benchmark().train_stream[0])
    with pytest.raises(lp.UserError, match="adapt_strategy"):
        naive().eval(tiny_benchmark().test_stream)


def stopper(**changes):
    arguments = {"patience": 1, "val_stream_name": "validation_stream", "metric_name": "mAP"}
    return stock.EarlyStoppingPlugin(**arguments | changes)


def step_down(optimizer):
    return lr_scheduler.MultiStepLR(optimizer, [1, 2], 0.5)


LONGER = {"settings": {"train.epochs": 4}}
SUPPORTED = {
    "EWCPlugin": lambda **k: with_own_optimizer(stock.EWCPlugin(100), **k),
    "EWCPlugin online": lambda **k: with_own_optimizer(stock.EWCPlugin(100, "online", 0.5), **k),
    "MASPlugin": lambda **k: with_own_optimizer(stock.MASPlugin(), **k),
    "ReplayPlugin": lambda **k: with_own_optimizer(stock.ReplayPlugin(12), **k),
    "LRSchedulerPlugin": lambda **k: with_own_optimizer(scheduler=step_down, **k),
    "EarlyStoppingPlugin": lambda **k: with_own_optimizer(stopper(margin=1.0), eval_every=1, **k),
}
REFUSED = {
    "SynapticIntelligencePlugin": lambda: stock.SynapticIntelligencePlugin(1.0),
    "LwFPlugin": stock.LwFPlugin,
    "RWalkPlugin": stock.RWalkPlugin,
}


def with_validation():
    return lp.make_benchmark(tiny_domains(train=9), image_size="32x16", validation_identities=4)


@pytest.mark.parametrize("name", SUPPORTED)
def test_supported_plugins_act_over_three_domains_and_resume_exactly(name):
    benchmark, states = with_validation(), []
    streams = {"eval_streams": [benchmark.validation_stream]}
    saving = {"on_checkpoint": lambda trainer: states.append(trainer.state_dict())}
    unbroken = trained_digest(SUPPORTED[name](**LONGER, **saving), benchmark, **streams)
    assert unbroken != trained_digest(with_own_optimizer(**LONGER), benchmark)
    for state in states[-4:-1]:
        resumed = SUPPORTED[name](**LONGER)
        torch.save(state | {"format": 1}, "state.pt")
        resumed.load("state.pt")
        assert trained_digest(resumed, benchmark, **streams) == unbroken


@pytest.mark.parametrize("name", REFUSED)
def test_plugins_that_are_silently_wrong_are_refused(name):
    with pytest.raises(lp.UserError, match=f"{name} cannot be used here"):
        tiny_trainer(REFUSED[name]())


def test_the_docs_table_is_what_is_tested():
    page = (REPOSITORY / "docs/avalanche.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+Plugin)` \| (\w+) \|", page, re.MULTILINE))
    assert {name for name, status in rows.items() if status == "refused"} == set(REFUSED)
    assert rows.keys() - REFUSED.keys() == {name.split()[0] for name in SUPPORTED}


def test_mas_leaves_batchnorm_alone_and_takes_a_last_batch_of_one():
    first, settings = tiny_benchmark(1), {"eval.batch_size": 17}
    with_mas = trained_digest(tiny_trainer(stock.MASPlugin(), settings=settings), first)
    assert with_mas == trained_digest(tiny_trainer(), first)


def test_the_schedule_repeats_on_each_domain_and_covers_new_parameters():
    rates = []
    trainer = with_own_optimizer("aka", scheduler=step_down, **LONGER)
    trainer.optimizer.register_step_pre_hook(
        lambda optimizer, *_: rates.extend(group["lr"] for group in optimizer.param_groups)
    )
    trained_digest(trainer)
    assert rates[::3] == pytest.approx([0.01, 0.005, 0.0025, 0.0025] * 3)
    assert set(trainer.reid.parameters().values()) <= set(
        trainer.optimizer.param_groups[0]["params"]
    )


def test_early_stopping_watches_each_domains_own_score_from_its_first_epoch():
    plugin, benchmark = stopper(patience=9), with_validation()
    trainer = tiny_trainer(plugin, eval_every=1, **LONGER)
    for index, experience in enumerate(benchmark.train_stream):
        trainer.train(experience, eval_streams=[benchmark.validation_stream])
        key = f"mAP_Exp/eval_phase/validation_stream/{experience.name}/Exp00{index}"
        before_the_last_epoch = trainer.evaluator.get_all_metrics()[key][1][-4:-1]
        assert plugin.best_val == max(before_the_last_epoch)
        assert plugin.best_step >= 1


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: tiny_trainer(stopper(val_stream_name="test_stream")), "must not steer"),
        (lambda: tiny_trainer(stopper(metric_name="Top1_Acc_Stream")), "never stop"),
        (lambda: tiny_trainer(stopper()), "eval_every=1"),
        (lambda: with_own_optimizer(scheduler=lr_scheduler.LinearLR), "wrong rate"),
        (lambda: tiny_trainer(stock.LRSchedulerPlugin(step_down(naive().optimizer))), "optimizer="),
        (lambda: tiny_trainer(stock.ReplayPlugin(batch_size_mem=4)), "P×K"),
    ],
)
def test_uses_that_would_go_wrong_are_refused(build, reason):
    with pytest.raises(lp.UserError, match=reason):
        build()


def test_other_plugins_are_named_if_unsaved_and_refused_if_they_swap_the_loader():
    class Swaps(SupervisedPlugin):
        def __init__(self):
            self.memory = []

        def before_training_exp(self, strategy, **kwargs):
            strategy.dataloader = self.memory

    with pytest.warns(UserWarning, match="state of Swaps cannot be saved"):
        trainer = tiny_trainer(Swaps())
    with pytest.raises(lp.UserError, match="replaced the P×K loader"):
        trained_digest(trainer)


def test_adapting_says_that_it_changes_the_batch_size():
    with pytest.warns(UserWarning, match="train_mb_size is now 8, not 1"):
        lp.adapt_strategy(naive(), recipe="demo", settings=TINY)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("JointTraining", {}),
        ("GDumb", {}),
        ("LFL", {"lambda_e": 1}),
        ("DER", {}),
        ("MIR", {"mem_size": 8, "subsample": 4}),
        ("CWRStar", {"cwr_layer_name": "heads"}),
        ("AGEM", {"patterns_per_exp": 8}),
    ],
)
def test_a_stock_strategy_that_would_fail_in_training_is_refused_by_name(name, arguments):
    parts = {"model": (model := tiny_model()), "criterion": CrossEntropyLoss()}
    strategy = getattr(training, name)(
        **parts, optimizer=torch.optim.SGD(model.parameters()), **arguments
    )
    with pytest.raises(lp.UserError, match=f"{name}(Plugin)? cannot be"):
        lp.adapt_strategy(strategy, recipe="demo", settings=TINY)


def test_a_criterion_or_plugin_that_would_be_dropped_or_fail_is_refused():
    for criterion in (CrossEntropyLoss(label_smoothing=0.2), torch.nn.MultiMarginLoss()):
        (strategy := naive())._criterion = criterion
        with pytest.raises(lp.UserError, match="criterion"):
            lp.adapt_strategy(strategy, recipe="demo", settings=TINY)
    with pytest.raises(lp.UserError, match="FeatureDistillationPlugin cannot be"):
        tiny_trainer(stock.FeatureDistillationPlugin())


def test_avalanches_metrics_of_classes_are_refused_for_test_streams():
    for found in (
        metrics.accuracy_metrics(stream=True),
        metrics.loss_metrics(experience=True),
        metrics.forgetting_metrics(stream=True),
    ):
        with pytest.raises(lp.UserError, match="would log zeros"):
            lp.ReIDEvaluationPlugin(found)
    lp.ReIDEvaluationPlugin(metrics.loss_metrics(epoch=True), metrics.timing_metrics(stream=True))
    model = tiny_model()
    strategy = Naive(model=model, optimizer=torch.optim.SGD(model.parameters()), train_mb_size=8)
    with pytest.warns(UserWarning, match="will be refused"):
        lp.adapt_strategy(strategy, recipe="demo", settings=TINY)
    with pytest.raises(lp.UserError, match="StreamAccuracy"):
        strategy.eval(tiny_benchmark(1).test_stream)


@pytest.mark.parametrize("name", ["osnet_x0_25", "resnet18", "squeezenet1_1"])
def test_a_model_object_of_torchreids_trains(name):
    theirs = torchreid_models.build_model(name, 10, pretrained=False)
    if name == "squeezenet1_1":
        with pytest.raises(lp.UserError, match="no single feature map"):
            lp.create_model(theirs)
        return
    by_name = lp.create_model(name, weights="none")
    theirs.load_state_dict(by_name.backbone.state_dict(), strict=False)
    digests = [
        trained_digest(tiny_trainer(model=model, settings={"train.epochs": 1}), tiny_benchmark(1))
        for model in (lp.create_model(theirs), by_name)
    ]
    assert digests[0] == digests[1]
