"""Refusing those of Avalanche's metrics and loggers that would report zeros for re-ID."""

from collections.abc import Sequence
from typing import Any

from avalanche.logging import CSVLogger

from lreid_plugins._utils import UserError

OF_CLASSES = (
    "accuracy",
    "amca",
    "class_accuracy",
    "confusion_matrix",
    "forgetting_bwt",
    "forward_transfer",
    "loss",
    "mean_scores",
    "topk_acc",
)
"""The modules of Avalanche's metrics that take a model's output for logits."""


def check_loggers(loggers: Sequence[Any]) -> None:
    if any(logger is CSVLogger or isinstance(logger, CSVLogger) for logger in loggers):
        raise UserError(
            "Avalanche's CSVLogger has fixed accuracy columns and would write zeros. "
            "Use TextLogger or TensorboardLogger, or read the plugin's `matrix`."
        )


def check_evaluator(evaluator: Any) -> None:
    check_loggers(getattr(evaluator, "loggers", ()))
    names = [type(m).__name__ for m in getattr(evaluator, "metrics", ()) if _classifies_tests(m)]
    if names:
        raise UserError(
            f"Avalanche's {', '.join(names)} would log zeros, since no classifier knows the test "
            "people. Pass evaluator=ReIDEvaluationPlugin(), which has mAP and its forgetting. "
            "Accuracy and loss work beside it only for training, with minibatch=True or epoch=True."
        )


def _classifies_tests(metric: Any) -> bool:
    package, _, module = type(metric).__module__.rpartition(".")
    is_stock = package == "avalanche.evaluation.metrics" and module in OF_CLASSES
    is_for_training = getattr(metric, "_mode", None) == "train" or "Train" in type(metric).__name__
    return is_stock and not is_for_training
