"""A study on a Ray cluster that listens on loopback and asks nothing of any other host."""

import io
import os
import sys
from pathlib import Path

import pytest
from avalanche.logging import TextLogger

import lreid_plugins as lp
from tests.helpers import REPOSITORY, bench, scores
from tests.studies.test_compare import Faulty

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    assert "ray" not in sys.modules  # It reads these variables when it is imported.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On Linux too: loopback only.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    import ray
    from ray._private import accelerators, node

    # Even with the dashboard and usage reports off, this process asks cloud metadata addresses.
    monkeypatch.setattr(node.Node, "start_api_server", lambda self, **_: None)
    none_detected = dict.fromkeys(accelerators.get_all_accelerator_resource_names() - {"GPU"}, 0)
    ray.init(
        "local",
        num_cpus=2,
        num_gpus=0,
        resources=none_detected,
        include_dashboard=False,
        object_store_memory=100 << 20,
    )
    assert [machine["NodeManagerAddress"] for machine in ray.nodes()] == ["127.0.0.1"]
    yield ray.get_runtime_context().gcs_address
    ray.shutdown()


class Environment(TextLogger):
    """Notes what a worker knows of the loggers' variables."""

    def __init__(self):
        super().__init__(io.StringIO())
        Path(os.environ["WANDB_NOTES"]).write_text(os.environ.get("WANDB_API_KEY", "no key"))


def test_it_gives_the_serial_scores_also_when_a_worker_is_killed(
    cluster, tiny, run_of, tmp_path, monkeypatch
):
    monkeypatch.setenv("WANDB_NOTES", str(tmp_path / "notes"))  # After the cluster has started.
    monkeypatch.setenv("WANDB_API_KEY", "secret")
    methods = [Faulty(str(tmp_path / "died")), "aka"]
    study = lp.compare(methods, **tiny, output="study", ray=cluster, jobs=2, loggers=[Environment])
    assert (tmp_path / "notes").read_text() == "no key"
    assert (tmp_path / "died").exists()
    assert study.problems == []
    for result, name in zip(study.results, ["sft", "aka"], strict=True):
        assert scores(result) == scores(run_of(name))

    refusals = {"local": "not the address of a Ray cluster", f"{cluster} --device=cuda": "no GPU"}
    for flags, message in refusals.items():
        refused = bench("compare", "--strategy=sft", "--ray", *flags.split())
        assert (refused.exit_code, message in refused.stderr) == (2, True)
