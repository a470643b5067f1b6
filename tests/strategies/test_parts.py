import pytest
import torch
import torch.nn.functional as F

import lreid_plugins as lp
from tests.helpers import tiny_benchmark
from tests.strategies.helpers import assert_mixed, weights, witnessed

LATER = ["lstkc", "lstkc-plus", "dkp", "dask", "patchkd", "krkc"]


@pytest.mark.parametrize(("option", "share"), [(0.25, 0.25), (None, 1 / 3)])
def test_fuse_mixes_weights_and_statistics_and_keeps_the_new_head(option, share):
    trainer, _, seen = witnessed("fuse", 3, share=option)
    torch.testing.assert_close(weights(seen.began[1]), weights(seen.trained[0]))
    assert "backbone.1.running_var" in weights(seen.began[2])
    assert_mixed(weights(trainer.model), weights(seen.trained[2]), weights(seen.began[2]), share)


def test_ewc_sums_each_domains_fisher_and_weighs_the_drift_by_it():
    last = {}

    def spy(method, step, losses):
        last.update(losses, now=weights(method.current_domain.model))

    _, _, seen = witnessed("ewc", 3, spy=spy, weight=3)
    before, expected = weights(seen.trained[1]), 0
    for model, (images, labels) in zip(seen.trained[:2], seen.data, strict=False):
        for image, label in zip(images[:, None], labels[:, None], strict=True):
            model.zero_grad()
            F.cross_entropy(model(image), label).backward()
            for name, parameter in model.backbone.named_parameters("backbone"):
                drift = last["now"][name] - before[name]
                expected += (parameter.grad * drift).square().sum().item() / len(labels)
    assert expected > 0
    assert last["consolidation"] == pytest.approx(3 / 2 * expected, rel=1e-3)


@pytest.mark.parametrize("name", ["aka", *LATER])
def test_the_parts_stack_on_each_method_on_a_resnet_with_the_later_recipe(name):
    brief = {"train.epochs": 1, "train.steps_per_epoch": 1, "train.identities_per_batch": 2}
    parts = ["fuse", "replay", lp.create_strategy("ewc", samples=1)]
    trainer = lp.ReIDTrainer(
        model=lp.create_model("resnet18", recipe="lstkc", weights="none"),
        plugins=[lp.create_strategy(p) if isinstance(p, str) else p for p in (name, *parts)],
        recipe="lstkc",
        settings=brief | {"data.image_size": "32x16", "augment.pad": 1},
        device="cpu",
    )
    benchmark = tiny_benchmark(2, train_identities=2)
    trainer.train(benchmark.train_stream)
    trainer.eval(benchmark.test_stream[0])
    assert {"consolidation", *trainer.reid.methods[0].loss_names} < set(
        trainer.reid.losses.epoch_means
    )
    assert trainer.evaluator.matrix.score(2, "demo-plaza") > 0
