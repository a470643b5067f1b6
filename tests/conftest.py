import gc
import os
import shutil
import sys
from functools import cache
from importlib.metadata import entry_points

import pytest
import torch
from hypothesis import settings

import lreid_plugins as lp
from lreid_plugins.data import generated
from lreid_plugins.data.generated import SITES, write_site
from lreid_plugins.models.probe import probe_images
from lreid_plugins.plugins import registry
from tests.helpers import TINY
from tests.hub import serve_hub

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
generated.render = cache(generated.render)  # Hundreds of tests draw the same people.
# Thousands of lookups would each read every installed package. Tests add theirs to the path.
installed = cache(lambda group, _path: entry_points(group=group))
registry.entry_points = lambda group: installed(group, tuple(sys.path))


def pytest_configure(config):
    """Tests compare runs on `auto` with runs on the CPU, so only `-k gpu` sees a GPU."""
    if "gpu" not in config.option.keyword:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_finish():
    gc.freeze()  # Otherwise each collection walks through all of torch's objects.


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LREID_DATA_ROOT", raising=False)
    monkeypatch.setenv("LREID_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """Four tiny generated sites as folders: plaza, depot, night and campus. Do not change them."""
    folder = tmp_path_factory.mktemp("sites")
    for name in SITES:
        write_site(name, folder / name.removeprefix("demo-"), people=10)
    return folder


@pytest.fixture
def own_sites(sites, tmp_path):
    return shutil.copytree(sites, tmp_path / "sites")


@pytest.fixture(scope="session")
def tiny(sites):
    """Arguments for a run of two steps."""
    return {
        "domains": [sites / "plaza", sites / "depot"],
        "unseen": [sites / "campus"],
        "recipe": "demo",
        "settings": TINY,
        "device": "cpu",
    }


@pytest.fixture(scope="session")
def run_of(tiny, tmp_path_factory):
    """From a strategy's name to its finished run, which is trained once. Do not change it."""

    def run(name):
        settings = TINY | dict(lp.create_strategy(name.partition("+")[0]).check_settings)
        output = tmp_path_factory.mktemp("done") / "run"
        return lp.run(name, **tiny | {"settings": settings}, output=output)

    return cache(run)


@pytest.fixture(scope="session")
def finished(run_of):
    return run_of("aka")


@pytest.fixture
def run_copy(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "copy")


@pytest.fixture
def no_figures(monkeypatch):
    """Reports without their slow part, which tests/reporting covers."""
    monkeypatch.setattr("lreid_plugins.reporting.figures.draw_results", lambda *_: ())


@pytest.fixture
def described(monkeypatch):
    """The size of each batch that a StageDescriptor is given, apart from probes and blanks."""
    passed, forward = [], lp.StageDescriptor.forward

    def noting(self, images):
        if images.any() and not torch.equal(images, probe_images(images.shape[2:])):
            passed.append(len(images))
        return forward(self, images)

    monkeypatch.setattr(lp.StageDescriptor, "forward", noting)
    return passed


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A model hub of our own on loopback, with an empty cache."""
    yield from serve_hub(tmp_path / "hub-cache", monkeypatch)
