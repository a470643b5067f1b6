import pytest
import torch
from avalanche.training import Naive

import lreid_plugins as lp
from tests.helpers import TINY, bench, tiny_model, tiny_trainer


def test_a_saved_loop_has_its_scores_and_goes_on_like_any_run(sites, finished, no_figures):
    domains = [sites / name for name in ("plaza", "depot", "night")]
    benchmark = lp.make_benchmark(domains, [sites / "campus"], image_size="32x16")
    trainer = tiny_trainer("aka", "scatter")
    with pytest.raises(lp.UserError, match="learned a domain"):
        lp.save_run(trainer, benchmark, "run")
    for experience in benchmark.train_stream[:2]:
        trainer.train(experience)
        trainer.eval(benchmark.test_stream)
    result = lp.save_run(trainer, benchmark, "run")
    assert (result.finished, result.seen) == (True, ["plaza", "depot"])
    for step in (1, 2):
        assert result.matrix.score(step, "plaza") == trainer.evaluator.matrix.score(step, "plaza")
    assert result.matrix.score(1, "campus") is None
    assert "aka+scatter (own loop)" in lp.report("run").read_text()
    assert bench("search", "run", sites / "night/0000", sites / "night").exit_code == 0
    trainer.train(benchmark.train_stream[2])
    trainer.eval(benchmark.test_stream)
    longer = lp.extend("run", sites / "night").matrix
    assert longer.score(3, "night") == trainer.evaluator.matrix.score(3, "night")


def test_a_stock_strategy_is_saved_and_an_unnamed_backbone_refused(sites):
    benchmark = lp.make_benchmark([sites / "plaza"], image_size="32x16")

    def trained(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        naive = Naive(model=model, optimizer=optimizer, train_mb_size=8, evaluator=None)
        lp.adapt_strategy(naive, recipe="demo", settings=TINY).train(benchmark.train_stream)
        return naive

    naive = trained(tiny_model(pooling="gem"))
    lp.save_run(naive, benchmark, "run")
    images = torch.randint(256, (3, 3, 32, 16), dtype=torch.uint8)
    torch.testing.assert_close(lp.Embedder("run")(images), naive.model.eval().embed(images))
    with pytest.raises(lp.UserError, match="Register your module"):
        lp.save_run(trained(lp.create_model(torch.nn.Conv2d(3, 4, 3))), benchmark, "other")
