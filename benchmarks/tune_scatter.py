"""scatter's options on `compact`'s held-out training people. No test image is read.

    python benchmarks/tune_scatter.py DIR

The network is frozen, so one pass serves every trial of a focus. For ū's stand-in, each domain is
scored with the metric of the other two.
"""

import statistics
import sys

import torch

import lreid_plugins as lp
from lreid_plugins.evaluation.scoring import domain_retrieval
from lreid_plugins.strategies.scatter.statistics import pooled

PLAIN = [(0.1, 0, 0), (0.3, 0, 0), (0.3, 0.25, 0), (0.3, 0.5, 0), (1.0, 0, 0)]
TOWARDS_KEELS = [(0.3, 0.25, 0.9), (1.0, 0.25, 0), (1.0, 0.25, 0.9)]
TRIALS = {0: PLAIN + TOWARDS_KEELS, 1.5: [(0.3, 0.25, 0), *TOWARDS_KEELS]}
"""Shrinkage, emphasis and diagonal, for each focus."""
WIDTHS = 32, 48, 64, 96, 128, 256, 512


@torch.no_grad()
def print_trials(data: str, focus: float) -> None:
    benchmark = lp.create_benchmark("compact", data, validation_identities=100)
    model, method = lp.create_model(recipe="compact"), lp.create_strategy("scatter", focus=focus)
    lp.ReIDTrainer(model=model, plugins=[method], recipe="compact").train(benchmark.train_stream)
    known = method.domains
    readout, held_out = lp.StageDescriptor(model, focus).eval(), {}
    for experience in benchmark.validation_stream:
        batches = torch.utils.data.DataLoader(experience.dataset.eval(), 64)
        held_out[experience.name] = experience.domain, torch.cat([readout(b[0]) for b in batches])

    def score(name: str, metric: tuple[torch.Tensor, torch.Tensor], width: int) -> float:
        domain, descriptors = held_out[name]
        features = (descriptors - metric[0]) @ metric[1][:, :width]
        return 100 * domain_retrieval(domain, features.numpy(), "cosine").scores.mAP

    for shrinkage, emphasis, diagonal in TRIALS[focus]:
        options = shrinkage, max(WIDTHS), emphasis, diagonal
        metrics = {
            left: pooled([known[name] for name in known if name != left]).solved(*options)
            for left in (None, *known)
        }
        for width in WIDTHS:
            learned = statistics.fmean(score(name, metrics[None], width) for name in known)
            left_out = statistics.fmean(score(name, metrics[name], width) for name in known)
            trial = f"{focus},{shrinkage},{emphasis},{diagonal},{width}"
            print(f"{trial},{learned:.1f},{left_out:.1f}", flush=True)


def main() -> None:
    print("focus,shrinkage,emphasis,diagonal,width,learned,left out")
    for focus in TRIALS:
        print_trials(sys.argv[1], focus)


if __name__ == "__main__":
    main()
