"""keel's batches and readout, on training people alone. No test image is read.

    python benchmarks/tune_keel.py FOLDER [--recipe compact-clip] [--set NAME=VALUE]...

keel learns Market-1501, and is scored on 150 held-out people of it and of three sets that it has
not learned. FOLDER keeps the descriptors, so that further readouts cost no training.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import fmean

import torch

import lreid_plugins as lp
from lreid_plugins._utils import digest
from lreid_plugins.config.layers import parse_assignment
from lreid_plugins.evaluation.scoring import domain_retrieval
from lreid_plugins.strategies.scatter.statistics import pooled

SETS = "market1501", "viper", "cuhk01", "cuhk03"
DATA = {"validation_identities": 150, "validation_cameras": "apart", "train_identities": 500}
TOKEN_WIDTHS, STRIPE_WIDTHS, STRIPE_WEIGHTS = (128, 256, 384), (64, 128), (0.5, 0.7, 1.0)


@torch.no_grad()
def described(descriptor: lp.StageDescriptor, experience, in_bf16: bool) -> torch.Tensor:
    batches = torch.utils.data.DataLoader(experience.dataset.eval(), 64)
    with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
        return torch.cat([descriptor(batch[0]).float() for batch in batches])


def learn(benchmark, recipe: str, settings: dict, seed: int) -> dict:
    options = {k.removeprefix("keel."): v for k, v in settings.items() if k.startswith("keel.")}
    trainer = lp.ReIDTrainer(
        model=lp.create_model(recipe=recipe, seed=seed),
        plugins=[keel := lp.create_strategy("keel", **options)],
        recipe=recipe,
        settings={k: v for k, v in settings.items() if not k.startswith("keel.")},
        seed=seed,
        device="cpu",
    )
    trainer.train(benchmark.train_stream[0])
    descriptor = keel.embedder(trainer.model)[0].eval()
    in_bf16 = trainer.settings.eval.precision == "bf16"
    return {
        "statistics": next(iter(keel.domains.values())),
        "token": descriptor.token_width,
        "descriptors": [described(descriptor, e, in_bf16) for e in benchmark.validation_stream],
    }


def readouts(learned: dict) -> dict[str, torch.nn.Module]:
    statistics, keel = pooled([learned["statistics"]]), lp.create_strategy("keel")
    options = keel.shrinkage, keel.width, keel.emphasis, keel.diagonal
    found = {"one metric": lp.Metric(*statistics.solved(*options))}
    if not learned["token"]:
        return found
    split = -learned["token"]
    stripes = statistics.part(slice(split)).solved(1.0, max(STRIPE_WIDTHS), 0, 0.9)
    token = statistics.part(slice(split, None)).solved(1.0, max(TOKEN_WIDTHS), 0)
    for of_token, of_stripes, weight in product(TOKEN_WIDTHS, STRIPE_WIDTHS, STRIPE_WEIGHTS):
        found[f"token {of_token} + {weight} × stripes {of_stripes}"] = lp.TwoMetrics(
            lp.Metric(stripes[0], stripes[1][:, :of_stripes]),
            lp.Metric(token[0], token[1][:, :of_token]),
            torch.tensor(weight),
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recipe", default="compact")
    parser.add_argument("--set", action="append", default=[], type=parse_assignment)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data-root")
    given = parser.parse_args()
    benchmark = lp.make_benchmark(SETS, data_root=given.data_root, **DATA)
    file = given.folder / f"{digest(given.recipe, given.set, given.seed)}.pt"
    if not file.exists():
        given.folder.mkdir(exist_ok=True)
        torch.save(learn(benchmark, given.recipe, dict(given.set), given.seed), file)
    learned = torch.load(file, weights_only=True)

    asked = " ".join(f"{name}={value}" for name, value in given.set)
    print("recipe,settings,seed,readout,camera means", *SETS, "not learned", sep=",")
    held_out = list(zip(benchmark.validation_stream, learned["descriptors"], strict=True))
    for (name, readout), centred in product(readouts(learned).items(), (False, True)):
        scores = [
            domain_retrieval(experience.domain, readout(rows).numpy(), "cosine", centred).scores.mAP
            for experience, rows in held_out
        ]
        cells = (f"{100 * score:.1f}" for score in (*scores, fmean(scores[1:])))
        print(given.recipe, asked, given.seed, name, centred, *cells, sep=",", flush=True)


if __name__ == "__main__":
    main()
