"""Our AKA and LwF in the plugins=[...] of Avalanche's own Naive."""

import torch
from avalanche.training import Naive

import lreid_plugins as lp


def main(method: str, epochs: int = 3) -> dict[str, float | None]:
    benchmark = lp.create_benchmark("demo")
    model = lp.create_model(recipe="demo")
    strategy = Naive(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), lr=2e-3),  # AKA's graph joins it by itself
        train_epochs=epochs,
        plugins=[lp.create_strategy(method)],
        evaluator=lp.ReIDEvaluationPlugin(),
    )
    lp.adapt_strategy(strategy, recipe="demo")

    for experience in benchmark.train_stream:
        strategy.train(experience)
        strategy.eval(benchmark.test_stream)
    return strategy.evaluator.matrix.summary("mAP")


if __name__ == "__main__":
    for name in ("aka", "lwf"):
        print(f"{name}, mAP on generated people:", main(name))
