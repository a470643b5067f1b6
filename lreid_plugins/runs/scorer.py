"""Filling a run's score matrix, and keeping the features that it needs later."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from avalanche.benchmarks import CLScenario

from lreid_plugins._utils import UserError, digest
from lreid_plugins.data.domain import Domain
from lreid_plugins.evaluation.matrix import Row, ScoreMatrix
from lreid_plugins.evaluation.scoring import Retrieval, domain_retrieval, score_cell
from lreid_plugins.galleries.maps import Upgrades
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.runs.process import SharedWork, evaluate_streams
from lreid_plugins.store import features
from lreid_plugins.store.run import StoredRun
from lreid_plugins.training.evaluating import KeptDescriptors
from lreid_plugins.training.evaluation_plugin import ReIDEvaluationPlugin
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

    def score(self, trainer: ReIDTrainer, encoder: Encoder) -> None:
        """The row of the step that the trainer has just finished, and saved as `encoder`."""
        step, model = trainer.finished_steps, encoder.weights
        row = self.sharing.take_scores(step, model) if self.sharing else None
        if row:
            self.matrix.rows[step] = row
        else:
            with self._stored_descriptors(trainer, encoder):
                evaluate_streams(trainer, self.scenario, encoder)
        self._label_row(trainer, model)
        for earlier in range(step):
            self.complete_row(earlier, trainer.device, trainer.reid.evaluation.kept)

    @contextmanager
    def _stored_descriptors(self, trainer: ReIDTrainer, encoder: Encoder) -> Iterator[None]:
        """A network that is never trained embeds each test image once in the run's life."""
        kept = trainer.reid.evaluation.kept
        # Several processes share each pass, so one of them cannot leave it out.
        if self.run.record.trains or trainer.ranks.count > 1 or encoder.metric is None:
            yield
            return
        kept.drop_unless_from(encoder.descriptor)
        trainer.reid.evaluation.images_are_unused = not self.run.foreign_methods
        unstored = []
        for experience in (*self.scenario.test_stream, *self.scenario.unseen_stream):
            images, file = experience.parts[0], self.run.folder.descriptors(experience.name)
            key = digest(kept.weights, images.records)
            if (stored := features.read_descriptors(file, key)) is None:
                unstored.append((images, file, key))
            elif images not in kept.of:
                kept.keep(images, torch.from_numpy(stored), trainer.settings.data.cache_mb)
        yield
        for images, file, key in unstored:
            if images in kept.of:
                features.write_descriptors(file, key, kept.of[images].numpy())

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
            encoder = self.run.encoder(step, device)
        except UserError as error:
            log.warning("%s What it has not scored is null at step %d.", error, step)
            row.scores |= dict.fromkeys(experience.name for experience in tested)
            return
        trainer = self._trainer_at(step, device)
        self.connect(trainer)
        trainer.reid.evaluation.kept, trainer.reid.evaluation.saved = kept, encoder
        trainer.eval([*tested, *held_out])
        self._label_row(trainer, row.model or encoder.weights)

    def _trainer_at(self, step: int, device: torch.device) -> ReIDTrainer:
        """One that stands at that step, to score a saved model with. Its own network is idle."""
        trainer = ReIDTrainer(
            model=self.run.blank_model(),
            evaluator=ReIDEvaluationPlugin(scores=self.run.registry.values("metrics")),
            settings=self.run.settings,
            device=device,
        )
        trainer.clock.train_exp_counter = step
        trainer.reid.learned = ["+".join(stage) for stage in self.matrix.stages[:step]]
        return trainer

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
            metric = trainer.reid.evaluation.encoder.metric
            try:
                gallery = self.upgrades.gallery(domain.name, step, metric).numpy()
            except UserError as error:
                # A loop that was saved as a run never had its earlier steps' files.
                if self.run.folder.model(self.run.record.step_of(domain.name)).exists():
                    log.warning("%s The stored gallery of %s scores null.", error, domain.name)
                return
            queries = retrieval.features[: retrieval.queries]
            stored = replace(retrieval, features=np.concatenate([queries, gallery]))
            cell = score_cell(stored, self.run.registry.values("metrics"))
            self.matrix.rows.setdefault(step, Row()).stored[domain.name] = cell
