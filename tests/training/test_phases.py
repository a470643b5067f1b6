"""A method's further phases, and its statistics."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn

import lreid_plugins as lp
from lreid_plugins.testing import check_strategy
from tests.helpers import TINY, scores, tiny_benchmark, tiny_trainer


@dataclass(eq=False)
class Around(lp.StrategyPlugin):
    """Learns a target before each domain, and tunes the network after it."""

    name = "around"

    def setup(self, model):
        self.target = nn.Parameter(torch.ones(model.width))
        self.finished = 0

    def training_phases(self):
        domain = self.current_domain

        def pull(step):
            with step.precision():
                pooled = domain.model.outputs(domain.images(step.indices)).pooled
            step.log("size", pooled.norm())
            return {"pull": (pooled - self.target + torch.rand(1)).square().mean()}

        def finish():
            self.finished += 1

        def falling(progress):
            return 1 - progress

        network = torch.optim.Adam(domain.model.backbone.parameters(), 0.01)
        return [
            lp.Phase(
                "aim", torch.optim.Adam([self.target], 0.1), pull, 1.5, rate=falling, finish=finish
            ),
            lp.Phase("tune", network, pull, after=True, batch_size=5),
        ]

    def losses(self, step):
        step.log("labels", step.labels.float().mean())
        step.log("undefined", math.nan)
        return {"near": (step.output.pooled - self.target.detach()).square().mean()}


def test_phases_run_in_order_for_their_share_of_the_epochs_and_are_logged():
    trainer = tiny_trainer(method := Around(), settings={"train.precision": "bf16"})
    trainer.train(tiny_benchmark(1).train_stream)
    history = trainer.reid.losses.history
    main = ["identity", "near", "total", "labels"]
    assert [row[3] for row in history] == 3 * ["aim/pull", "aim/size"] + 2 * main + 2 * [
        "tune/pull",
        "tune/size",
    ]
    assert [row[2] for row in history if row[3] == "aim/pull"] == [3, 6, 9]
    assert "Loss_Epoch/train_phase/aim/pull" in trainer.evaluator.get_all_metrics()
    assert (method.finished, trainer.finished_epochs) == (1, 0)
    assert check_strategy(Around)


def test_a_run_stops_and_goes_on_after_every_epoch_of_a_phase(tiny, caplog):
    unbroken, stops = lp.run(Around(), **tiny, output="unbroken"), 0
    while True:
        with suppress(lp.Interrupted), caplog.at_level("INFO", "lreid_plugins"):
            resumed = lp.run(Around(), **tiny, output="run", resume=True, max_time=0)
            break
        stops += 1
    assert stops == 2 * (3 + 2 + 2) + 1
    assert scores(resumed) == scores(unbroken)
    assert Path("run/losses.csv").read_text() == Path("unbroken/losses.csv").read_text()
    assert "aim on depot, epoch 3/3, aim/pull" in caplog.text


def test_a_first_step_is_shared_from_before_the_later_phase(tiny):
    variants = [{"strategy": Around(), "label": label} for label in "ab"]
    study = lp.compare(variants=variants, **tiny, output="study", jobs=0)
    alone = lp.run(Around(), **tiny, output="alone")
    assert [scores(result) for result in study.results] == 2 * [scores(alone)]


@pytest.mark.parametrize(
    ("phase", "message"),
    [
        (
            lambda m: lp.Phase("p", torch.optim.SGD([nn.Parameter(torch.ones(1))]), dict),
            "not be saved",
        ),
        (lambda m: lp.Phase("p", torch.optim.SGD([m.target]), lambda _: {}), "returned no loss"),
    ],
)
def test_a_faulty_phase_is_explained(phase, message, monkeypatch):
    monkeypatch.setattr(Around, "training_phases", lambda self: [phase(self)])
    with pytest.raises(lp.UserError, match=message):
        tiny_trainer(Around(), settings=TINY).train(tiny_benchmark(1).train_stream)
