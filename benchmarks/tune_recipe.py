"""One trial of a recipe's settings, on held-out training people alone. No test image is read.

    python benchmarks/tune_recipe.py --data-root DIR --steps 1 sft-t train.lr=1e-3

It prints a row of compact/tuning.csv: each seen domain's validation mAP after each step. A domain
that is not learned yet stands in for an unseen one.

To try settings on the last step alone, run once with `--steps 2 --keep FILE`, and then each trial
with `--start FILE`.
"""

import argparse
import csv
import sys
from pathlib import Path

import torch

import lreid_plugins as lp
from lreid_plugins._utils.hashing import digest

HELD_OUT = {"data.validation_identities": 100}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategy")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--data-root")
    parser.add_argument("--benchmark", default="compact")
    parser.add_argument("--recipe", default="compact")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="a folder in which trials share first steps")
    parser.add_argument("--keep", type=Path, help="a file for the state at the end")
    parser.add_argument("--start", type=Path, help="a kept state to go on from")
    given = parser.parse_args()
    settings = HELD_OUT | dict(setting.split("=") for setting in given.settings)

    def section(name: str) -> dict[str, object]:
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}

    names = given.strategy.split("+")
    methods = [lp.create_strategy(name, **section(name)) for name in names]
    benchmark = lp.create_benchmark(given.benchmark, given.data_root, **section("data"))
    size = settings.get("data.image_size")
    model = lp.create_model(
        recipe=given.recipe, seed=given.seed, image_size=size, **section("model")
    )
    trainer = lp.ReIDTrainer(
        model=model,
        plugins=methods,
        recipe=given.recipe,
        settings={k: v for k, v in settings.items() if k.partition(".")[0] not in names},
        seed=given.seed,
    )
    joint = any(method.joint for method in methods)
    if given.start:
        trainer.load_state_dict(torch.load(given.start, weights_only=True))
    elif given.cache and not joint:
        share_first_step(trainer, methods, given.cache)
    skipped = 2 if joint else trainer.finished_steps
    steps = [benchmark.train_stream] if joint else benchmark.train_stream[skipped : given.steps]
    scores = [""] * 3 * skipped
    for step in steps:
        trainer.train(step)
        trainer.eval(benchmark.validation_stream)
        cells = trainer.evaluator.matrix.rows[trainer.finished_steps].validation.values()
        scores += [f"{100 * cell['mAP']:.1f}" for cell in cells]
    if given.keep:
        trainer.save(given.keep)
    row = [given.strategy, " ".join(given.settings), given.seed, *scores]
    csv.writer(sys.stdout, lineterminator="\n").writerow(row + [""] * (12 - len(row)))


def share_first_step(trainer: lp.ReIDTrainer, methods: list, cache: Path) -> None:
    """Start from an earlier trial's state after the first domain's epochs, or keep this one's."""
    train = trainer.settings.train
    deciding = trainer.settings.model_dump(exclude={"train": {"mix_domains", "epochs"}})
    active = [twin for method in methods for twin in method.first_domain_methods()]
    file = cache / f"{digest(deciding, train.epochs_at(0), trainer.reid.seed, repr(active))}.pt"

    def keep(trainer: lp.ReIDTrainer) -> None:
        if (trainer.finished_steps, trainer.finished_epochs) == (0, train.epochs_at(0)):
            trainer.save(file)

    if file.exists():
        state = torch.load(file, weights_only=True)
        plugins = {k: v for k, v in state["plugins"].items() if k in [m.name for m in methods]}
        trainer.load_state_dict(state | {"plugins": plugins, "start": trainer.state_dict()})
    else:
        trainer.on_checkpoint = keep


if __name__ == "__main__":
    main()
