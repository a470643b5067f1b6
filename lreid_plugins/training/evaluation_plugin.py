"""The Avalanche evaluation plugin for re-identification."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from avalanche.evaluation import PluginMetric
from avalanche.evaluation.metric_results import MetricValue
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.templates.base_sgd import PeriodicEval

from lreid_plugins._utils import UserError
from lreid_plugins.data.domain import Domain
from lreid_plugins.evaluation.matrix import NOT_METRICS, Cell, Row, ScoreMatrix
from lreid_plugins.evaluation.scoring import Retrieval, domain_retrieval, pool, score_cell
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.plugins.specs import MetricSpec
from lreid_plugins.training.avalanche_metrics import check_evaluator
from lreid_plugins.training.route import ReIDStrategy
from lreid_plugins.training.streams import DomainExperience

FeatureListener = Callable[[int, str, Domain, Retrieval], None]
"""Called with the step, the stream's name, the domain and its features."""


class RetrievalMetric(PluginMetric):
    """Scores what the strategy's forward pass gives in evaluation, and fills the matrix."""

    def __init__(self, metrics: Sequence[MetricSpec], distance: str | None) -> None:
        super().__init__()
        self.specs, self.distance = metrics, distance
        self.matrix = ScoreMatrix()
        self.listener: FeatureListener | None = None
        self._mid_domain = False
        self._just_finished = 0
        self._unseen: dict[str, Retrieval] = {}
        """Kept until all have come, which may take several calls of `eval`."""
        self.reset()

    def reset(self) -> None:
        self._batches: list[torch.Tensor] = []
        self._cells: dict[str, dict[str, Cell]] = {}

    def result(self) -> ScoreMatrix:
        return self.matrix

    def before_training_exp(self, strategy: ReIDStrategy) -> None:
        self._mid_domain = True
        self._unseen = {}

    def after_training_exp(self, strategy: ReIDStrategy) -> None:
        # Avalanche's clock counts this experience only after its periodic evaluation.
        self._mid_domain = False
        self._just_finished = strategy.clock.train_exp_counter + 1
        domains = [part.domain.name for part in strategy.experience.parts]
        self.matrix.begin_row(self._just_finished, domains)
        # Avalanche would take its last epoch's scores for the step's, but a method may fuse later.
        for plugin in strategy.plugins:
            if isinstance(plugin, PeriodicEval) and plugin.eval_every > 0:
                plugin.do_final = True

    def after_training(self, strategy: ReIDStrategy) -> None:
        self._just_finished = 0

    def before_eval(self, strategy: ReIDStrategy) -> None:
        self.reset()
        if hasattr(strategy.model, "num_identities") and not hasattr(strategy, "reid"):
            raise UserError(
                "This strategy would score logits instead of features. "
                "Call lreid_plugins.adapt_strategy(strategy) first."
            )

    def before_eval_exp(self, strategy: ReIDStrategy) -> None:
        if not isinstance(strategy.experience, DomainExperience) or not strategy.experience.is_test:
            raise UserError(
                "Only a benchmark's test, unseen and validation streams can be scored. With "
                "eval_every, pass eval_streams=[benchmark.validation_stream] to train()."
            )
        self._batches = []

    def after_eval_iteration(self, strategy: ReIDStrategy) -> None:
        self._batches.append(strategy.mb_output.detach().float().flatten(1).cpu())

    def after_eval_exp(self, strategy: ReIDStrategy) -> list[MetricValue]:
        domain, stream = strategy.experience.domain, strategy.experience.origin_stream.name
        cell = None
        if self._batches:
            reid = getattr(strategy, "reid", None)
            distance = self.distance or (reid.settings.eval.distance if reid else "cosine")
            camera_means = reid is not None and reid.settings.eval.camera_means
            features = torch.cat(self._batches).numpy()
            retrieval = domain_retrieval(domain, features, distance, camera_means)
            self._batches = []
            cell = score_cell(retrieval, self.specs)
            if stream == "unseen" and not self._mid_domain:
                self._unseen[domain.name] = retrieval
            if self.listener and not self._mid_domain:
                self.listener(self._step(strategy), stream, domain, retrieval)
        self._cells.setdefault(stream, {})[domain.name] = cell
        self._learn_names(strategy.experience.origin_stream)
        place = f"{stream}_stream/{domain.name}/Exp{strategy.experience.current_experience:03}"
        return self._values(strategy, cell, "{}_Exp", place)

    def after_eval(self, strategy: ReIDStrategy) -> list[MetricValue]:
        values = []
        for stream, cells in self._cells.items():
            if all(cells.values()):
                scored = [cell for cell in cells.values() if cell]
                mean = {s.name: sum(c[s.name] for c in scored) / len(scored) for s in self.specs}
                values += self._values(strategy, mean, "{}_Stream", f"{stream}_stream")
        if self._mid_domain or not self._cells:  # Only a finished step has a row.
            return values
        step = self._step(strategy)
        row = self.matrix.rows.setdefault(step, Row())
        for stream, cells in self._cells.items():
            (row.validation if stream == "validation" else row.scores).update(cells)
        if self._unseen and self._unseen.keys() == set(self.matrix.unseen):
            row.unseen_pooled = score_cell(pool(list(self._unseen.values())), self.specs)
            self._unseen = {}
        for spec in self.specs:
            summary = self.matrix.summary(spec.name, step)
            values += self._values(strategy, summary, f"{spec.name}_{{}}", "lifelong")
        self.reset()
        return values

    def _step(self, strategy: ReIDStrategy) -> int:
        return self._just_finished or strategy.clock.train_exp_counter

    def _learn_names(self, stream: Any) -> None:
        """All the stream's domains, so that scoring a part of it gives no mean over all."""
        known = {"test": self.matrix.seen, "unseen": self.matrix.unseen}.get(stream.name)
        if known is not None:
            whole = stream.benchmark.streams[stream.name]
            known += [experience.name for experience in whole if experience.name not in known]

    def _values(
        self, strategy: ReIDStrategy, cell: Cell, name: str, place: str
    ) -> list[MetricValue]:
        position = strategy.clock.train_iterations
        return [
            MetricValue(self, f"{name.format(key)}/eval_phase/{place}", value, position)
            for key, value in (cell or {}).items()
            if key not in NOT_METRICS and value is not None
        ]


class NamedLosses(PluginMetric):
    """Each named loss, averaged over the epoch."""

    def reset(self) -> None:
        pass

    def result(self) -> None:
        pass

    def after_training_epoch(self, strategy: ReIDStrategy) -> list[MetricValue]:
        means = strategy.reid.losses.epoch_means if hasattr(strategy, "reid") else {}
        position = strategy.clock.train_iterations
        return [
            MetricValue(self, f"Loss_Epoch/train_phase/{name}", value, position)
            for name, value in means.items()
        ]


class ReIDEvaluationPlugin(EvaluationPlugin):
    """mAP, CMC and mINP of each domain, and the lifelong metrics that follow from them.

    Args:
        metrics: further metrics of Avalanche's.
        loggers: Avalanche's loggers.
        distance: takes the place of the strategy's `eval.distance`.
        scores: take the place of the registered re-ID metrics.
    """

    last_metric_results: dict[str, Any]

    def __init__(
        self,
        *metrics: Any,
        loggers: Any = (),
        distance: str | None = None,
        scores: Sequence[MetricSpec] | None = None,
    ) -> None:
        self.retrieval = RetrievalMetric(scores or Registry().values("metrics"), distance)
        self._scored_at: int | None = None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No loggers specified")
            super().__init__(self.retrieval, NamedLosses(), *metrics, loggers=loggers)
        check_evaluator(self)

    @property
    def matrix(self) -> ScoreMatrix:
        return self.retrieval.matrix

    def before_eval(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        # Avalanche would keep returning the scores of earlier steps.
        if self._scored_at != strategy.clock.train_iterations:
            self.forget_scores()
        self._scored_at = strategy.clock.train_iterations
        super().before_eval(strategy, **kwargs)

    def forget_scores(self) -> None:
        """Drop the scores from Avalanche's last metrics. The matrix keeps them."""
        last = self.last_metric_results
        self.last_metric_results = {k: v for k, v in last.items() if "/eval_phase/" not in k}

    def state_dict(self) -> dict[str, Any]:
        last = {k: v for k, v in self.last_metric_results.items() if isinstance(v, float)}
        return {"matrix": self.matrix.to_dict(), "last": last}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.retrieval.matrix = ScoreMatrix.from_dict(state["matrix"])
        self.last_metric_results = dict(state["last"])
