"""scatter's options on `compact`'s held-out training people. No test image is read.

    python benchmarks/tune_scatter.py DIR

The network is frozen, so one pass serves every trial. For ū's stand-in, each domain is scored with
the metric of the other two.
"""

import statistics
import sys

import torch

import lreid_plugins as lp
from lreid_plugins.evaluation.scoring import domain_retrieval
from lreid_plugins.strategies.scatter.statistics import Statistics, solve

SHRINKAGE_AND_EMPHASIS = (0.1, 0), (0.3, 0), (0.3, 0.25), (0.3, 0.5), (1.0, 0)
WIDTHS = 32, 48, 64, 96, 128, 256, 512


@torch.no_grad()
def main() -> None:
    benchmark = lp.create_benchmark("compact", sys.argv[1], validation_identities=100)
    model, method = lp.create_model(recipe="compact"), lp.create_strategy("scatter")
    lp.ReIDTrainer(model=model, plugins=[method], recipe="compact").train(benchmark.train_stream)
    known = {name: Statistics.unpacked(entry) for name, entry in method.domains.items()}
    readout, held_out = lp.StageDescriptor(model).eval(), {}
    for experience in benchmark.validation_stream:
        batches = torch.utils.data.DataLoader(experience.dataset.eval(), 64)
        held_out[experience.name] = experience.domain, torch.cat([readout(b[0]) for b in batches])

    def score(name: str, metric: tuple[torch.Tensor, torch.Tensor], width: int) -> float:
        domain, descriptors = held_out[name]
        features = (descriptors - metric[0]) @ metric[1][:, :width]
        return 100 * domain_retrieval(domain, features.numpy(), "cosine").scores.mAP

    print("shrinkage,emphasis,width,learned,left out")
    for shrinkage, emphasis in SHRINKAGE_AND_EMPHASIS:
        metrics = {
            left: solve(
                [known[name] for name in known if name != left], shrinkage, max(WIDTHS), emphasis
            )
            for left in (None, *known)
        }
        for width in WIDTHS:
            learned = statistics.fmean(score(name, metrics[None], width) for name in known)
            left_out = statistics.fmean(score(name, metrics[name], width) for name in known)
            print(f"{shrinkage},{emphasis},{width},{learned:.1f},{left_out:.1f}", flush=True)


if __name__ == "__main__":
    main()
