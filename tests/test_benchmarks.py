"""Each script in benchmarks/ runs to its end at a tiny size. Nothing is timed."""

import importlib
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace

import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.data.generated import SITES, render
from tests.helpers import REPOSITORY, TINY, tiny_domains

pytestmark = pytest.mark.slow

BENCHMARKS = REPOSITORY / "benchmarks"
MINI = {"backbone": "resnet-mini", "weights": "none", "image_size": "32x16"}
ONLY_IMPORTED = {
    "clip_features": "it needs OpenAI's weights",
    "kill_and_resume": "it starts a process for each kill",
    "loading": "it starts a process for each turn",
    "pictures": "it needs the tutorial's folder",
}
USED_BY_OTHERS = {"measuring", "scenes", "tables"}
SCRIPTS = {
    # Its arguments, the constants that make it small, and parts of its last lines.
    "collect": (["RUNS", "out", "--commit=abc", "--cpu=any"], {}, "out"),
    "drift": (["MODEL"], {"SPLITS": 2}, "with a blur"),
    "embedding": (
        ["--size=32x16", "--turns=1"],
        {"BATCH": 2, "ENGINES": ("torch", "bf16")},
        "/ bf16",
    ),
    "findings": ([BENCHMARKS / "compact"], {"RESAMPLES": 5}, "aka − lwf"),
    "galleries": (
        ["MODEL"],
        {"DAYS": (2,), "TRACKS_A_DAY": 16, "LIVE_DAY": 16, "CROWDED_DAY": 16, "REPEATS": 1},
        "Searching their",
    ),
    "gpu": (["--device=cpu", "--no-speed"], {"RESUMED": ["sft"]}, "checks pass"),
    "linking": (["tracks"], {"TRACKS": 20, "WIDTH": 16}, "20 tracks"),
    "manifest": ([], {"ROWS": [100]}, "100 rows"),
    "people": (
        ["out"],
        {
            "KINDS": {"20 people": 4, "80 people": 4},
            "MOST_DAYS": 1,
            "STAFFS": [1],
            "WARD_PEOPLE": 16,
        },
        "Named on later days",
        "A shop",
    ),
    "reranking": ([], {"MARKET": (20, 60, 5)}, "torchreid"),
    "scaling": (["cameras"], {"TRACKS_EACH": 2, "WIDTH": 16}, "times as long"),
    "scatter": (["data"], {"PEOPLE": 6}, "Adding a site"),
    "scoring": ([], {"MARKET": (20, 60, 5), "MSMT17": (2, 60, 5), "REPEATS": 1}, "beyond the"),
    "searching": ([], {"ROWS": 50, "WIDTH": 8}, "1000 queries"),
    "tracks": (["data"], {}, "market1501,broken"),
    "training": (["--recipe=demo", "--device=cpu", "--turns=1"], {"PEOPLE": 20}, "aka / lwf"),
    "tune_keel": (
        ["kept"],
        {"SETS": tiny_domains(2), "DATA": {"validation_identities": 2}},
        "one metric",
    ),
    "tune_recipe": (["lwf", "--cache=."], {}, "lwf,,0,"),
    "tune_scatter": (["data"], {"TRIALS": {0: [(0.3, 0, 0)]}, "WIDTHS": (4,)}, "0,0.3,0,0,4"),
}


def one_turn_each(contenders, turns):
    def end_turn(left):
        if not left:
            raise SystemExit
        left.pop()

    for contender in contenders.values():
        with suppress(SystemExit):
            contender(partial(end_turn, [1]))
    return {name: [1.0] for name in contenders}


def like_market(folder):
    """Generated people under Market-1501's names, half of them for training."""
    records = []
    for person, camera in product(range(33), (1, 2, 3, 5)):
        path = f"{person:04}_c{camera}s1_{500 * person + 50 * camera:06}_00.png"
        render(SITES["demo-plaza"], f"{person:04}/c1/{camera}.png").save(folder / path)
        records.append((path, person, camera))
    return lp.Domain("market1501", records[68:], records[4:5], records[:68], root=folder)


@pytest.fixture
def small(monkeypatch, tmp_path, sites):
    """Stand-ins for the real data, the pretrained network and further processes."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    create_model, make_benchmark, run = lp.create_model, lp.make_benchmark, lp.run
    trainer, market = lp.ReIDTrainer, like_market(tmp_path)
    names = "market1501", "viper", "cuhk01"
    domains = [replace(d, name=name) for d, name in zip(tiny_domains(), names, strict=True)]

    def tiny_trainer(recipe=None, settings=None, **others):
        if recipe == "compact":
            recipe, settings = "demo", TINY
        return trainer(recipe=recipe, settings=settings, **others)

    def tiny_model(*name, **settings):
        return create_model(
            *name, **settings | (MINI if settings.get("recipe") == "compact" else {})
        )

    def tiny_run(*method, recipe="compact", **how):
        recipe = "demo" if recipe == "compact" else recipe
        return run(*method, recipe=recipe, **{"settings": TINY} | how)

    def tiny_command(command, **_):
        output = command[command.index("--output") + 1]
        run("scatter", domains=[sites / "depot"], recipe="demo", settings=TINY, output=output)

    stand_ins = {
        "ReIDTrainer": tiny_trainer,
        "create_model": tiny_model,
        "make_benchmark": partial(make_benchmark, image_size="32x16"),
        "create_benchmark": lambda *_, **__: lp.make_benchmark(domains, validation_identities=2),
        "run": tiny_run,
        "load_domain": lambda *_: market,
        "list_names": lambda kind: ["lwf", "clip-reid"],
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(lp, name, stand_in)
    monkeypatch.setattr("scatter.subprocess", SimpleNamespace(run=tiny_command))
    monkeypatch.setattr("scenes.UNLABELLED", 8)
    monkeypatch.setattr("drift.shift_between", lambda *halves: (0.0, False))


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_runs(name, small, finished, run_of, monkeypatch, capsys):
    arguments, constants, *expected = SCRIPTS[name]
    if name == "searching":
        pytest.importorskip("faiss")
    script = importlib.import_module(name)
    for constant, value in constants.items():
        monkeypatch.setattr(script, constant, value)
    monkeypatch.setattr(script, "in_turns", one_turn_each, raising=False)
    monkeypatch.setattr(
        script, "in_fresh_process", lambda work, *given: work(*given), raising=False
    )
    places = {"MODEL": run_of("scatter").folder, "RUNS": finished.folder.parent}
    monkeypatch.setattr(sys, "argv", [name, *(str(places.get(a, a)) for a in arguments)])
    with suppress(SystemExit):
        script.main()
    printed = capsys.readouterr().out
    for part in expected:
        assert part in printed


def test_every_other_script_can_be_imported(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    others = {path.stem for path in BENCHMARKS.glob("*.py")} - SCRIPTS.keys() - USED_BY_OTHERS
    assert others == ONLY_IMPORTED.keys()
    for name in others:
        assert callable(importlib.import_module(name).main)


def test_remembered_crops_have_the_features_of_fresh_ones(run_of, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    run = run_of("scatter").folder
    remembering = importlib.import_module("people").RememberingEmbedder(run)
    crops = torch.randint(256, (5, 3, 32, 16), dtype=torch.uint8)
    fresh = lp.Embedder(run).embed(crops)
    for chosen in ([0, 1, 0], [3, 1, 4, 2], [4, 0]):
        torch.testing.assert_close(
            remembering.embed(crops[chosen]), fresh[chosen], atol=1e-4, rtol=0
        )
