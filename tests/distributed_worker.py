"""What each of the two processes in test_distributed.py does. It saves what it saw."""

import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from avalanche.core import SupervisedPlugin
from torch import nn

import lreid_plugins as lp
from lreid_plugins.cli import main
from tests.helpers import TINY, TINY_FLAGS, tiny_benchmark, tiny_domains, tiny_model, tiny_trainer

# Nine images do not divide between two ranks.
UNEVEN = {"train.identities_per_batch": 3, "train.images_per_identity": 3}
UNEVEN |= {"train.precision": "fp32"}
NO_RAMPS = {"train.ramp.triplet": (0, 0), "train.ramp.plasticity": (0, 0)}
GENTLE = {"train.optimizer": "sgd", "train.lr": 1e-3, "train.epochs": 1}
STACKS = ["aka+spd+sft-t", "decay"]


@dataclass(eq=False)
class Decay(lp.StrategyPlugin):
    """A loss on the weights, whose gradient is whole on every rank, and one on an early stage."""

    name = "decay"

    def setup(self, model):
        self.weights = lambda: model.backbone.parameters()
        model.backbone.extend([nn.Dropout(0.3), nn.Dropout2d(0.3)])

    def state_dict(self):
        return {}

    def losses(self, step):
        early = step.output.stages[0].flatten(1).cumsum(0).square().mean()  # Mixes the rows.
        return {"decay": sum(weight.square().sum() for weight in self.weights()), "early": early}


@dataclass(eq=False)
class Dies(lp.StrategyPlugin):
    """Kills the second process in the second domain's second epoch, while `doomed` exists."""

    name = "dies"

    def after_training_iteration(self, strategy, **kwargs):
        due = self.current_domain.index == 1 and strategy.clock.train_exp_iterations == 4
        if due and os.environ.get("RANK") == "1" and Path("doomed").exists():
            Path("doomed").unlink()
            os.kill(os.getpid(), signal.SIGKILL)


@lp.hookimpl
def lreid_strategies():
    return [Dies]


class Gradients(SupervisedPlugin):
    def after_backward(self, strategy, **kwargs):
        parameters = strategy.reid.parameters().items()
        self.last = {name: p.grad.clone() for name, p in parameters if p.grad is not None}


def stacked(stack, settings, **arguments):
    methods = [Decay() if name == "decay" else name for name in stack.split("+")]
    return tiny_trainer(*methods, settings=UNEVEN | NO_RAMPS | settings, **arguments)


def one_step(stack, **arguments):
    """The gradients and buffers after the second domain's only iteration."""
    barely = {"train.epochs": 1, "train.steps_per_epoch": 1, "train.lr": 1e-9}
    trainer, seen = stacked(stack, barely | {"train.schedule": "step"}, **arguments), Gradients()
    trainer.plugins.append(seen)
    with torch.backends.cudnn.flags(enabled=False):  # Its float32 has only ten bits.
        trainer.train(tiny_benchmark(2).train_stream)
    return {k: v.cpu() for k, v in (seen.last | dict(trainer.model.named_buffers())).items()}


def scattered(name, **arguments):
    """The cosines among some images, after a readout has learned two domains."""
    trainer, benchmark = (
        tiny_trainer(lp.create_strategy(name, width=8), settings=GENTLE, **arguments),
        tiny_benchmark(2),
    )
    trainer.train(benchmark.train_stream)
    images = torch.stack([benchmark.test_stream[0].dataset[n][0] for n in range(6)])
    with torch.no_grad():
        features = trainer.reid.embedder().eval()(images.to(trainer.device)).cpu()
    return features @ features.T


def short_run(**arguments):
    settings = TINY | {"train.epochs": 1, "train.steps_per_epoch": 50, "train.lr": 1e-3}
    settings |= {"train.identities_per_batch": 8, "train.images_per_identity": 4}
    domains = tiny_domains(1, train=24, test=80)
    return lp.run("sft", domains=domains, recipe="demo", settings=settings, **arguments)


def run_commands(sites, device):
    """A run, its extension, and the same run again, in which a process is killed."""
    common = [f"--plugin={__file__}", f"--device={device}"]
    run = ["--strategy=aka+dies", *TINY_FLAGS, "--set=train.checkpoint_seconds=0", *common]
    run += [f"--domain={sites}/plaza", f"--domain={sites}/depot", f"--unseen={sites}/campus"]
    run += ["--set=train.deterministic=true"]
    main([*run, "--output=unbroken"], standalone_mode=False)
    extend = ["extend", "unbroken", f"--domain={sites}/night", *common]
    main([*extend, "--output=longer"], standalone_mode=False)
    sys.stdout.flush()
    Path("doomed").touch()
    main([*run, "--output=run"], standalone_mode=False)


def with_phases(**arguments):
    trainer = tiny_trainer("pad", settings={"train.epochs": 1, "train.lr": 1e-4}, **arguments)
    trainer.train(tiny_benchmark(2).train_stream)
    return {f"{step} {name}": value for step, _, _, name, value in trainer.reid.losses.history}


if __name__ == "__main__":
    torch.set_num_threads(1)
    rank, device = int(os.environ["RANK"]), sys.argv[1]
    together = {"distributed": True, "device": device}
    seen = {stack: one_step(stack, **together) for stack in STACKS}

    # The ranks start from different weights, and must not stay apart.
    trainer = stacked("aka", {}, model=tiny_model(seed=rank), **together)
    benchmark, rows, states = tiny_benchmark(), [], []
    trainer.plugins.append(watcher := SupervisedPlugin())
    watcher.after_training_iteration = lambda *_, **__: states.append(
        torch.cat([p.detach().flatten() for p in trainer.reid.parameters().values()])
    )
    trainer.train(benchmark.train_stream)
    trainer.model.backbone[0].register_forward_hook(lambda _, inputs, out: rows.append(len(out)))
    trainer.eval(benchmark.test_stream[0])
    seen |= {"parameters": states, "embedded": sum(rows), "trainer": trainer.state_dict()}
    seen["short run"] = short_run(output="short", **together).summary["mAP"]["seen"]
    seen |= {name: scattered(name, **together) for name in ("scatter", "keel")}
    seen["phases"] = with_phases(**together)
    torch.save(seen | {"device": device}, f"rank{rank}.pt")
    run_commands(sys.argv[2], device)
