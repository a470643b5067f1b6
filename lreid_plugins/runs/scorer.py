"""Filling a run's score matrix, and keeping the features that it needs later."""

import logging
from functools import partial

import torch
from avalanche.benchmarks import CLScenario

from lreid_plugins._utils import UserError
from lreid_plugins.data.domain import Domain
from lreid_plugins.evaluation.matrix import Row, ScoreMatrix
from lreid_plugins.evaluation.scoring import Retrieval, domain_retrieval, score_cell
from lreid_plugins.models.factory import weights_digest
from lreid_plugins.runs.process import SharedWork, evaluate_streams
from lreid_plugins.runs.stored import StoredRun
from lreid_plugins.runs.upgrades import Upgrades
from lreid_plugins.store import features
from lreid_plugins.training.evaluating import KeptDescriptors
from lreid_plugins.training.trainer import ReIDTrainer

log = logging.getLogger(__name__)


class Scorer:
    def __init__(
        self, run: StoredRun, scenario: CLScenario, matrix: ScoreMatrix, sharing: SharedWork | None
    ) -> None:
        self.run, self.scenario, self.matrix, self.sharing = run, scenario, matrix, sharing
        self.upgrades = Upgrades(run)

    def connect(self, trainer: ReIDTrainer) -> None:
        """Make the trainer's evaluation plugin work for this run."""
        metric = trainer.evaluator.retrieval
        metric.matrix = self.matrix
        metric.listener = partial(self._keep_features, trainer)

    def score(self, trainer: ReIDTrainer) -> None:
        """The row of the step that the trainer has just finished."""
        step, model = trainer.finished_steps, weights_digest(trainer.reid.embedder())
        if self.sharing and (row := self.sharing.take_scores(step, model)):
            self.matrix.rows[step] = row
        else:
            evaluate_streams(trainer, self.scenario)
        self._label_row(trainer, model)
        for earlier in range(step):
            self.complete_row(earlier, trainer.device, trainer.reid.evaluation.kept)

    def _label_row(self, trainer: ReIDTrainer, model: str) -> None:
        row = self.matrix.rows.setdefault(trainer.finished_steps, Row())
        row.model, row.trained_on = model, next(reversed(trainer.reid.learned), None)

    def drop_outdated_samples(self) -> None:
        """Reports need only the first step's and the last's."""
        for step in range(2, self.matrix.steps):
            for name in self.run.setup.domains:
                self.run.folder.sample(step, name).unlink(missing_ok=True)

    def complete_row(self, step: int, device: torch.device, kept: KeptDescriptors) -> None:
        """So that an extended run, or one whose results were lost, has the matrix of any other."""
        row, scenario = self.matrix.rows.setdefault(step, Row()), self.scenario
        tested = [
            e for e in (*scenario.test_stream, *scenario.unseen_stream) if e.name not in row.scores
        ]
        held_out = [e for e in scenario.validation_stream if e.name not in row.validation]
        if not tested:
            return
        try:
            trainer = self.run.trainer_at(step, device)
        except UserError as error:
            log.warning("%s What it has not scored is null at step %d.", error, step)
            row.scores |= dict.fromkeys(experience.name for experience in tested)
            return
        self.connect(trainer)
        trainer.reid.evaluation.kept = kept
        trainer.eval([*tested, *held_out])
        self._label_row(trainer, row.model or weights_digest(trainer.reid.embedder()))

    def _keep_features(
        self, trainer: ReIDTrainer, step: int, stream: str, domain: Domain, retrieval: Retrieval
    ) -> None:
        if step == 0 or stream == "validation":
            return
        features.write_sample(self.run.folder.sample(step, domain.name), retrieval)
        features.write_precisions(self.run.folder.precisions(step, domain.name), retrieval)
        if stream == "test" and domain.name in self.matrix.stages[step - 1]:
            rows = trainer.reid.evaluation.descriptors()
            described = None if rows is None else domain_retrieval(domain, rows.numpy(), "")
            features.write_gallery(self.run.folder.gallery(domain.name), retrieval, described)
        elif domain.name in self.matrix.learned_by(step):
            try:
                stored = self.upgrades.scored(domain.name, step, trainer.reid.embedder(), retrieval)
            except UserError as error:
                log.warning("%s The stored gallery of %s scores null.", error, domain.name)
                return
            cell = score_cell(stored, self.run.registry.values("metrics"))
            self.matrix.rows.setdefault(step, Row()).stored[domain.name] = cell
