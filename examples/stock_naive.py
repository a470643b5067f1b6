"""Our benchmark and evaluation plugin under Avalanche's own Naive, with its loggers."""

import torch
from avalanche.logging import InteractiveLogger, TensorboardLogger
from avalanche.training import Naive

import lreid_plugins as lp


def main(epochs: int = 3) -> dict[str, float | None]:
    benchmark = lp.create_benchmark("demo")
    model = lp.create_model(recipe="demo")
    board = TensorboardLogger("runs/tb")
    evaluator = lp.ReIDEvaluationPlugin(loggers=[InteractiveLogger(), board])
    strategy = Naive(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), lr=2e-3),
        train_epochs=epochs,
        evaluator=evaluator,
    )
    lp.adapt_strategy(strategy, recipe="demo")  # P×K batches, growing heads, features in eval

    for experience in benchmark.train_stream:
        strategy.train(experience)
        strategy.eval(benchmark.test_stream)
        strategy.eval(benchmark.unseen_stream)
    board.writer.close()
    return evaluator.matrix.summary("mAP")


if __name__ == "__main__":
    print("mAP on generated people:", main())
