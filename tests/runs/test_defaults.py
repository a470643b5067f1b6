"""What a command gets where it says nothing, and what may change when a run goes on."""

import shutil
from dataclasses import replace

import pytest

import lreid_plugins as lp
from lreid_plugins.config.recipes import RECIPES
from lreid_plugins.config.request import Request
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.runs.plan import Planner
from lreid_plugins.training.evaluating import EvaluationPasses
from tests.helpers import TINY, bench, scores, tiny_domains, tiny_model


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, embed = set(), EvaluationPasses.__call__
    monkeypatch.setattr(EvaluationPasses, "__call__", lambda s, x: sizes.add(len(x)) or embed(s, x))
    return sizes


def stopped(tiny, output="run", **changes):
    with pytest.raises(lp.Interrupted):
        lp.run("lwf", **tiny | changes, output=output, max_time=0)


def test_own_data_gets_the_recipe_compact():
    outline = Planner(Registry()).outline(Request(strategy="sft", domains=["site"]))
    trainer = lp.ReIDTrainer(model=tiny_model())
    assert (outline.recipe, lp.BenchmarkSpec("", "", ()).recipe) == ("compact", "compact")
    resolved = {"train.precision": outline.settings.train.precision}
    assert trainer.settings.dotted() | resolved == outline.settings.dotted()


def test_a_batch_shrinks_to_the_people_of_a_small_site():
    seen = []

    class Watcher(lp.StrategyPlugin):
        name = "watcher"

        def losses(self, step):
            seen.append(step.labels.bincount().tolist())
            return {}

    settings = TINY | {"train.identities_per_batch": 16}
    lp.run(Watcher, domains=tiny_domains(1, train=3), settings=settings)
    assert seen == [[2, 2, 2]] * 6


def test_random_weights_on_real_data_must_be_asked_for():
    real = [replace(domain, generated=False) for domain in tiny_domains(1)]
    short = {name: value for name, value in TINY.items() if not name.startswith("model.")}
    for start in (lp.run, lp.compare):
        with pytest.raises(lp.UserError, match=r"random weights.*model\.weights=none"):
            start("sft", domains=real, recipe="demo", settings=short)
    assert lp.run("sft", domains=real, recipe="demo", settings=TINY).finished


def test_a_run_goes_on_with_what_is_unstated_though_its_recipe_is_gone(tiny, monkeypatch):
    own = {"seed": 3, "settings": TINY | {"lwf.weight": 2}}
    whole = lp.run("lwf", **tiny | own)
    stopped(tiny, **own)
    monkeypatch.delitem(RECIPES, "demo")
    with pytest.raises(lp.UserError, match=r"lwf.weight: 2.0 in the run, 1.0 now"):
        lp.run(output="run", resume=True, settings={"lwf.weight": 1})
    assert scores(lp.run(recipe="demo", output="run", resume=True)) == scores(whole)


def test_a_study_gives_a_new_row_its_settings_and_seeds(tiny):
    lp.compare("sft", **tiny, seeds=[4], output="study")
    data = {key: tiny[key] for key in ("domains", "unseen")}
    old, new = lp.compare("sft,spd", **data, output="study").results
    assert (new.seed, new.setup["settings"]) == (4, old.setup["settings"])


def test_switches_change_when_a_run_goes_on(tiny, batch_sizes):
    stopped(tiny)
    for copy in ("by-run", "later"):
        shutil.copytree("run", copy)
    refused = bench("resume", "run", "--set=train.lr=1")
    assert refused.exit_code == 2 and "train.lr" in refused.stderr
    with pytest.raises(lp.Interrupted, match=r"--set=eval\.batch_size=7"):
        lp.resume("later", settings={"eval.batch_size": 7}, max_time=0)
    launches = {
        5: lambda switch: lp.resume("run", settings=switch),
        6: lambda switch: lp.run(output="by-run", resume=True, settings=switch),
        7: lambda switch: lp.extend("run", tiny_domains()[2], settings=switch),
    }
    for size, launch in launches.items():
        batch_sizes.clear()
        result = launch({"eval.batch_size": size, "train.winograd": False})
        assert max(batch_sizes) == size and not result.setup["step_settings"]


def test_runs_with_other_switches_share_a_row(tiny):
    for seed, more in enumerate([{}, {"train.winograd": False, "eval.batch_size": 9}]):
        lp.compare("sft", **tiny | {"settings": TINY | more}, seeds=[seed], output="study")
    assert [len(group.results) for group in lp.load_study("study").sections()[0]] == [2]


def test_extending_a_frozen_network_embeds_only_the_new_site(tiny, sites, run_of, described):
    shutil.copytree(run_of("scatter").folder, "run")
    shutil.copytree("run", "damaged")
    described.clear()
    extended, new = lp.extend("run", sites / "night"), lp.load_domain(sites / "night")
    assert sum(described) == len(new.train) + len(new.test)

    for file in extended.folder.with_name("damaged").glob("features/*-descriptors.*"):
        file.write_bytes(b"cut")
    assert scores(lp.extend("damaged", sites / "night")) == scores(extended)
    lp.purge("run", "campus")
    assert len(list(extended.folder.glob("features/*-descriptors.*"))) == 3
