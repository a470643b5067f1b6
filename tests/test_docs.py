"""The docs' code runs, and the public names are exactly the documented ones."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

import lreid_plugins as lp
from lreid_plugins import losses, testing
from lreid_plugins.config.recipes import RECIPES
from lreid_plugins.data import generated
from lreid_plugins.plugins import hookspecs
from tests.helpers import REPOSITORY, TINY, bench, tiny_model

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
REFERENCE = (REPOSITORY / "docs/reference.md").read_text()
PUBLIC = """
    BackboneSpec BenchmarkSpec DatasetSpec Domain Embedder Interrupted MetricSpec ModelOutput
    ReIDEvaluationPlugin ReIDModel ReIDTrainer Recipe Record Result RetrievalScores StrategyPlugin
    Study TrainStep TrainingError UserError adapt_strategy compare create_benchmark create_model
    create_strategy evaluate_retrieval extend hookimpl list_names load_domain load_result load_study
    PooledFeature StageDescriptor check_data discriminant embed evaluate export find_threshold fuse
    gem import_tracks assign_site count_visits LiveGallery
    purge save_run search TwoParts fit_upgrades upgrade
    add_to_gallery check_gallery erase_from_gallery find_people review_gallery upgrade_gallery
    BlockPrompts CurrentDomain Growing Phase PhaseStep TextTower channels_last
    AffineMap Backbone Metric ProjectedPool ReIDStrategy TwoMetrics TwoNetworks
    load_weights make_benchmark normalise option pick_threshold report resume run
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_code_runs(page, no_figures, monkeypatch, tmp_path):
    for name, value in {"epochs": 1, "steps_per_epoch": 2, "identities_per_batch": 4}.items():
        monkeypatch.setitem(RECIPES["demo"].settings, f"train.{name}", value)
    monkeypatch.setattr(generated.generate, "__defaults__", (10, 4, 1))
    write_site = generated.write_site
    monkeypatch.setattr(
        generated, "write_site", lambda name, to, people: write_site(name, to, people // 2)
    )
    monkeypatch.syspath_prepend(tmp_path)
    torch.save(tiny_model().backbone.state_dict(), "weights.pt")  # Tests fetch nothing.
    for name, value in (TINY | {"model.weights": "weights.pt", "train.epochs": 1}).items():
        monkeypatch.setitem(RECIPES["compact"].settings, name, value)
    for language, code in BLOCK.findall(page.read_text()):
        if named := re.match(r"# file: (\S+)", code):
            Path(named[1]).write_text(code)
        elif language == "python":
            exec(code, {"__name__": __name__})
        else:
            for program, *words in map(shlex.split, code.splitlines()):
                if program == "rm":
                    for folder in words[1:]:
                        shutil.rmtree(folder)
                    continue
                done = bench(*words, *["--jobs=0"] * (words[0] == "compare"))
                assert (program, done.exit_code) == ("lreid-bench", 0), done.stderr


def test_no_public_name_changes_by_accident():
    assert sorted(lp.__all__) == sorted(PUBLIC.split())
    for name in [*lp.__all__, *losses.__all__]:
        assert re.search(f"`{name}[`(]", REFERENCE), name
    assert all(getattr(lp, name).__doc__ for name in lp.__all__)


def test_every_hook_and_method_is_documented():
    hooks = [name for name in vars(hookspecs) if name.startswith("lreid_")]
    assert len(hooks) == 6
    assert all(f"| `{hook}` |" in REFERENCE for hook in hooks)
    methods = (REPOSITORY / "docs/methods.md").read_text()
    assert all(f"| `{name}` |" in methods for name in lp.list_names("strategies"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_ci_runs_the_readmes_test_command():
    command = (REPOSITORY / ".ci/run").read_text().splitlines()[-1]
    assert command in (REPOSITORY / "README.md").read_text().splitlines()


def test_each_public_function_explains_every_parameter():
    public = [getattr(module, name) for module in (lp, losses, testing) for name in module.__all__]
    functions = [f for f in public if inspect.isfunction(f)]
    functions += [lp.ReIDTrainer, lp.Embedder, lp.Embedder.embed, lp.Domain.from_folder]
    assert len(functions) > 25
    for function in functions:
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            assert re.search(rf"`{name}`|^ +{name}: ", function.__doc__, re.M), (function, name)


@pytest.mark.slow
def test_the_tables_are_those_of_the_stored_results(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    import tables

    for page in tables.PAGES:
        assert "<!-- table: " in page.read_text()
        assert page.read_text() == tables.with_current_tables(page), "Run benchmarks/tables.py."
