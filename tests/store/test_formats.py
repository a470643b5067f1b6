"""Runs that a release stored must open whole in every later one. Never regenerate a fixture."""

import json
import shutil
from dataclasses import make_dataclass

import numpy as np
import pydantic
import pytest

import lreid_plugins as lp
from lreid_plugins import strategies
from lreid_plugins._utils.hashing import digest
from lreid_plugins.config import layers, settings
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.store import records
from lreid_plugins.store.run import StoredRun
from lreid_plugins.strategies.aka import AKA
from tests.helpers import REPOSITORY, bench, contents


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(REPOSITORY / "tests/fixtures/format1", tmp_path / "stored")


def test_results_load_and_are_reported(stored):
    result = lp.load_result(stored / "study/aka/seed-0")
    written = json.loads((result.folder / "results.json").read_text())
    assert (result.summary, result.steps) == (written["summary"], written["steps"])
    assert lp.load_study(stored / "study").results == [result]
    assert "absent or damaged" not in lp.report(stored / "study").read_text()


def test_each_steps_model_and_stored_gallery_give_the_stored_score(stored):
    run = stored / "study/aka/seed-0"
    flags = ["eval", run, "--plugin", stored / "plugin.py", "--domain=site0", "--json"]
    for step, more in [(0, []), (1, []), (2, []), (1, ["--stored-gallery"])]:
        found = json.loads(bench(*flags, "--step", step, *more).stdout)
        assert found["mAP"] == pytest.approx(lp.load_result(run).matrix.score(step, "site0"))


def test_a_stored_model_keeps_its_fingerprint(stored):
    embedder = lp.Embedder(stored / "study/aka/seed-0", plugins=[stored / "plugin.py"])
    assert embedder.fingerprint == "70c0d7af541a1ffa"


def test_a_finished_run_extends_and_a_stopped_one_resumes(stored):
    plugins, image = [stored / "plugin.py"], np.full((32, 16, 3), 99, np.uint8)
    resumed = lp.resume(stored / "stopped", plugins=plugins)
    extended = lp.extend(stored / "study/aka/seed-0", "site3", plugins=plugins)
    assert (resumed.seen, extended.seen) == (["site0", "site1"], ["site0", "site1", "site3"])
    one, other = (
        lp.Embedder(r.folder, 2, plugins=plugins)(image, channels="rgb")
        for r in (resumed, extended)
    )
    np.testing.assert_allclose(one, other, atol=1e-2)  # Another CPU rounds differently.


def test_the_built_in_networks_keep_their_tensors_names():
    shapes = [
        [
            (name, list(value.shape))
            for name, value in lp.create_model(backbone, weights="none").state_dict().items()
        ]
        for backbone in ("resnet-mini", "resnet18")
    ]
    assert digest(shapes) == "515dae9e80982da9"


def add_an_option_and_a_setting(monkeypatch, **terms):
    """As a later release would: `aka.spice` and `eval.salt`."""
    more = make_dataclass(
        "AKA", [("spice", float, lp.option(0.5, "", **terms))], bases=(AKA,), eq=False
    )
    monkeypatch.setattr(strategies, "STRATEGIES", [more, *set(strategies.STRATEGIES) - {AKA}])
    salt = settings._setting(3, "")
    section = pydantic.create_model("Eval", __base__=settings.EvalSettings, salt=(int, salt))
    grown = pydantic.create_model("Settings", __base__=settings.Settings, eval=(section, section()))
    for module in (settings, layers, records):
        monkeypatch.setattr(module, "Settings", grown)
    uncached = settings.declared.__wrapped__
    for module in (settings, layers):
        monkeypatch.setattr(module, "declared", uncached)


def go_on_with_the_study(stored, **more):
    setup = lp.load_result(stored / "study/aka/seed-0").setup
    return lp.compare(
        "aka",
        seeds=[0, 1],
        domains=["site0", "site1"],
        unseen=["site2"],
        recipe="demo",
        settings=setup["settings"] | setup["options"] | more,
        plugins=[stored / "plugin.py"],
        output=stored / "study",
    )


@pytest.mark.parametrize("terms", [{}, {"absent": 0.5}, {"affects_scores": False}])
def test_stored_work_goes_on_after_an_option_and_a_setting_are_added(stored, monkeypatch, terms):
    before = contents(stored / "study/aka/seed-0")
    add_an_option_and_a_setting(monkeypatch, **terms)
    old, new = go_on_with_the_study(stored).results
    assert (new.setup["options"]["aka"]["spice"], new.setup["settings"]["eval"]["salt"]) == (0.5, 3)
    assert contents(old.folder) == before
    assert [len(group.results) for group in lp.load_study(stored / "study").sections()[0]] == [2]
    assert lp.resume(stored / "stopped", plugins=[stored / "plugin.py"]).finished
    assert lp.extend(old.folder, "site3", plugins=[stored / "plugin.py"]).finished


def test_an_added_option_counts_as_it_declares(stored, monkeypatch):
    add_an_option_and_a_setting(monkeypatch, absent=0.0)
    run = StoredRun(stored / "stopped", Registry([stored / "plugin.py"]))
    assert run.methods()[0].spice == 0
    with pytest.raises(lp.UserError, match=r"aka.spice: 0.0 in the run, 0.5 now"):
        go_on_with_the_study(stored, **{"aka.spice": 0.5})
    with pytest.raises(lp.UserError, match=r"eval.salt: 3 in the run, 4 now"):
        go_on_with_the_study(stored, **{"aka.spice": 0, "eval.salt": 4})
    assert go_on_with_the_study(stored).results[1].setup["options"]["aka"]["spice"] == 0


def test_the_command_that_began_a_run_goes_on_with_it_after_defaults_change(tiny, monkeypatch):
    began = lp.run("aka", **tiny, output="run")
    lp.run("aka", **tiny | {"settings": tiny["settings"] | {"aka.vertices": 5}}, output="own")
    fields = [("spice", float, lp.option(0.5, "", absent=0.0)), ("vertices", int, lp.option(7, ""))]
    later = make_dataclass("AKA", fields, bases=(AKA,), eq=False)
    monkeypatch.setattr(strategies, "STRATEGIES", [later, *set(strategies.STRATEGIES) - {AKA}])
    assert lp.run("aka", **tiny, output="run", resume=True).steps == began.steps
    assert lp.run("aka", **tiny, output="own", resume=True).finished
    asking = tiny | {"settings": tiny["settings"] | {"aka.spice": 0.5}}
    with pytest.raises(lp.UserError, match=r"aka.spice: 0.0 in the run, 0.5 now"):
        lp.run("aka", **asking, output="run", resume=True)


def test_a_stored_run_keeps_the_built_in_whose_name_a_plugin_has_taken(stored):
    class Own(lp.StrategyPlugin):
        name = "aka"

    lp.resume(stored / "stopped", plugins=[stored / "plugin.py", Own])
    assert (stored / "stopped/losses.csv").read_text().count("2,2,4,stability") == 1
