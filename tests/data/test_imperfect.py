import runpy
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lreid_plugins as lp
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.imperfect import training_images
from lreid_plugins.reporting.run_tables import run_tables
from lreid_plugins.reporting.tables import study_tables
from lreid_plugins.testing import check_strategy
from tests.helpers import (
    REPOSITORY,
    TINY,
    leaks,
    scores,
    tiny_benchmark,
    tiny_domains,
    tiny_trainer,
)

IMPERFECT = {"data.label_rate": 0.4, "data.label_noise": 0.25}


def domain_of(counts):
    records = [(f"{p}/{n}.png", str(p)) for p, count in enumerate(counts) for n in range(count)]
    return lp.Domain("d", records, root=".")


def test_the_shares_by_hand():
    domain = domain_of([1, 2, 4, 20, 33])
    labelled, unlabelled = training_images(domain, DataSettings(label_rate=0.2))
    assert list(Counter(record.identity for record in labelled).values()) == [1, 2, 2, 4, 7]
    assert (len(unlabelled), {record.identity for record in unlabelled}) == (44, {""})
    noisy = training_images(domain, DataSettings(label_noise=0.3)).labelled
    assert sum(not r.path.startswith(f"{r.identity}/") for r in noisy) == 18


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=6),
    st.floats(0.01, 1),
    st.floats(0, 0.99),
    st.integers(0, 9),
)
def test_no_image_is_lost_and_the_seed_decides_all(counts, rate, noise, seed):
    domain = domain_of(counts)
    settings = DataSettings(label_rate=rate, label_noise=noise, split_seed=seed)
    labelled, unlabelled = training_images(domain, settings)
    assert sorted(r.path for r in (*labelled, *unlabelled)) == sorted(r.path for r in domain.train)
    assert {r.identity for r in labelled} <= {r.identity for r in domain.train}
    backwards = lp.Domain("d", domain.train[::-1], root=".")
    assert set(training_images(backwards, settings).labelled) == set(labelled)


def test_only_a_method_that_asks_gets_the_hidden_images_and_never_their_labels():
    (domain,), read, seen = tiny_domains(1), set(), {}
    watched = lp.Domain("d", domain.train, reader=lambda p: read.add(p) or domain.reader(p))
    benchmark = lp.make_benchmark([watched], image_size="32x16", label_rate=0.1)
    tiny_trainer("ewc").train(benchmark.train_stream)
    assert len(read) == 2 * 6

    class Asking(lp.StrategyPlugin):
        name = "asking"

        def after_training_exp(self, strategy, **kwargs):
            hidden = self.current_domain.unlabelled
            seen.update(count=len(hidden), rows=len(hidden.features()))

    tiny_trainer(Asking()).train(benchmark.train_stream)
    assert seen == dict.fromkeys(seen, len(domain.train) - 12)
    assert read == {record.path for record in domain.train}


def test_a_run_resumes_with_the_same_labels_and_every_caption_names_them(tiny, finished, sites):
    asked = tiny | {"settings": TINY | IMPERFECT}
    with pytest.raises(lp.Interrupted):
        lp.run("aka", **asked, output="run", max_time=0)
    result = lp.resume("run")
    assert scores(result) == scores(lp.run("aka", **asked)) != scores(finished)
    assert not leaks("run")
    imperfect, clean = study_tables(lp.Study([result, finished]))
    for table in (*imperfect, run_tables(result)[-1]):
        assert "Label rate 0.4" in table.caption
        assert "Label noise 0.25" in table.caption
    assert not any("Label" in table.caption for table in clean)
    lp.export("run", folder="model")
    assert "label rate 0.4, label noise 0.25" in Path("model/README.md").read_text()
    with pytest.raises(lp.UserError, match="hold for a whole run"):
        lp.extend("run", sites / "night", settings={"data.label_noise": 0})


def test_a_trainer_does_not_pass_over_them_in_silence():
    with pytest.raises(lp.UserError, match="by the benchmark"):
        tiny_trainer(settings=IMPERFECT).train(tiny_benchmark(1).train_stream)


def test_a_saved_loop_records_its_benchmarks_labels(sites):
    benchmark = lp.make_benchmark([sites / "plaza"], image_size="32x16", label_rate=0.4)
    (trainer := tiny_trainer("sft")).train(benchmark.train_stream)
    data = lp.save_run(trainer, benchmark, "run").setup["settings"]["data"]
    assert (data["label_rate"], data["image_size"]) == (0.4, [32, 16])


def test_the_example_learns_from_the_hidden_images():
    method = runpy.run_path(str(REPOSITORY / "examples/pseudo_labels.py"))["PseudoLabels"]
    assert check_strategy(method)
