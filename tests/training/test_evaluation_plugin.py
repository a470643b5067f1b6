import io

import pytest
import torch
from avalanche.logging import CSVLogger, TensorboardLogger, TextLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lreid_plugins as lp
from lreid_plugins.data.generated import generate
from lreid_plugins.models.factory import weights_digest
from tests.helpers import tiny_benchmark, tiny_domains, tiny_trainer, trained_digest


def test_scores_are_those_of_the_models_embedding():
    benchmark, trainer = tiny_benchmark(1), tiny_trainer()
    trainer.train(benchmark.train_stream[0])
    trainer.eval(benchmark.test_stream)
    experience = benchmark.test_stream[0]
    domain, dataset = experience.domain, experience.dataset.eval()
    with torch.no_grad():
        images = torch.stack([dataset[i][0] for i in range(len(dataset))])
        query, gallery = (
            trainer.model.eval().embed(images).split([len(domain.query), len(domain.gallery)])
        )
    labels = [
        [r[field] for r in side] for field in (1, 2) for side in (domain.query, domain.gallery)
    ]
    expected = lp.evaluate_retrieval(query, gallery, *labels)
    cell = trainer.evaluator.matrix.rows[1].scores[domain.name]
    assert (cell["mAP"], cell["rank5"], cell["mINP"]) == (
        expected.mAP,
        expected.cmc[4],
        expected.mINP,
    )


def test_scoring_changes_neither_the_model_nor_later_training():
    benchmark, trainer = tiny_benchmark(), tiny_trainer("aka")
    for experience in benchmark.train_stream:
        before, random_state = weights_digest(trainer.model), torch.get_rng_state()
        trainer.eval(benchmark.test_stream)
        assert weights_digest(trainer.model) == before
        assert torch.equal(random_state, torch.get_rng_state())
        trainer.train(experience)
    assert weights_digest(trainer.model) == trained_digest(tiny_trainer("aka"))


def test_scores_reach_text_and_tensorboard_loggers(tmp_path):
    text, board = io.StringIO(), TensorboardLogger(tmp_path)
    trainer = tiny_trainer(
        "lwf", evaluator=lp.ReIDEvaluationPlugin(loggers=[TextLogger(text), board])
    )
    benchmark = tiny_benchmark(2)
    for experience in benchmark.train_stream:
        trainer.train(experience)
        trainer.eval(benchmark.test_stream)
    board.writer.close()
    events, matrix = EventAccumulator(str(tmp_path)).Reload(), trainer.evaluator.matrix
    logged = [e.value for e in events.Scalars("rank1_Exp/eval_phase/test_stream/demo-plaza/Exp000")]
    assert logged == pytest.approx([matrix.score(t, "demo-plaza", "rank1") for t in (1, 2)])
    forgetting = events.Scalars("mAP_forgetting/eval_phase/lifelong")
    assert [event.value for event in forgetting] == pytest.approx([matrix.summary()["forgetting"]])
    assert "mAP_Stream/eval_phase/test_stream" in text.getvalue()
    assert "Loss_Epoch/train_phase/distillation" in text.getvalue()


def test_the_csv_logger_is_refused(tmp_path):
    with pytest.raises(lp.UserError, match="would write zeros"):
        lp.ReIDEvaluationPlugin(loggers=[CSVLogger(str(tmp_path))])


def test_periodic_scoring_fills_one_row_for_each_step():
    benchmark, periodic, manual = tiny_benchmark(2), tiny_trainer(eval_every=0), tiny_trainer()
    periodic.train(benchmark.train_stream, eval_streams=[benchmark.test_stream])
    manual.eval(benchmark.test_stream)
    for experience in benchmark.train_stream:
        manual.train(experience)
        manual.eval(benchmark.test_stream)
    assert periodic.evaluator.matrix == manual.evaluator.matrix


def test_the_train_stream_is_not_scored():
    with pytest.raises(lp.UserError, match="eval_streams"):
        tiny_trainer(eval_every=1).train(tiny_benchmark().train_stream[0])


def test_a_domain_without_test_images_is_null():
    benchmark = lp.make_benchmark(
        [*tiny_domains(1), generate("demo-night", 6, 0, 1)], image_size="32x16"
    )
    trainer = tiny_trainer()
    trainer.train(benchmark.train_stream)
    trainer.eval(benchmark.test_stream)
    assert trainer.evaluator.matrix.rows[2].scores["demo-night"] is None
    assert trainer.evaluator.matrix.summary()["seen"] is None


@pytest.mark.parametrize("method", ["sft", "fuse"])
def test_eval_every_fills_the_summary_with_each_steps_final_model(method):
    benchmark, periodic, by_hand = (
        tiny_benchmark(2),
        tiny_trainer(method, eval_every=1),
        tiny_trainer(method),
    )
    periodic.train(benchmark.train_stream, eval_streams=[benchmark.test_stream])
    by_hand.eval(benchmark.test_stream)
    for experience in benchmark.train_stream:
        by_hand.train(experience)
        by_hand.eval(benchmark.test_stream)
    assert periodic.evaluator.matrix.summary() == by_hand.evaluator.matrix.summary()
    assert periodic.evaluator.matrix.summary()["forgetting"] is not None


def test_unseen_domains_are_pooled_also_when_they_come_one_at_a_time():
    seen, *unseen = tiny_domains(3)
    benchmark = lp.make_benchmark([seen], unseen, image_size="32x16")
    apart, together = tiny_trainer(), tiny_trainer()
    apart.eval(benchmark.unseen_stream[1])  # The untrained model's features must not be pooled.
    for trainer in (apart, together):
        trainer.train(benchmark.train_stream)
    together.eval(benchmark.unseen_stream)
    for experience in benchmark.unseen_stream:
        assert apart.evaluator.matrix.summary()["unseen_pooled"] is None
        apart.eval(experience)
    assert (
        0
        < apart.evaluator.matrix.summary()["unseen_pooled"]
        == together.evaluator.matrix.summary()["unseen_pooled"]
    )
