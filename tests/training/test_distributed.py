"""Two processes on loopback, beside one."""

import os
import subprocess
import sys

import pytest
import torch

import lreid_plugins as lp
from lreid_plugins.compute.passes import check_can_share
from lreid_plugins.compute.ranks import Ranks
from tests import distributed_worker as worker
from tests.helpers import REPOSITORY, bench, scores, tiny_benchmark, tiny_trainer

pytestmark = pytest.mark.slow

TWO_GPUS = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def torchrun(*arguments, folder):
    launcher = [sys.executable, "-m", "tests.loopback_torchrun", "--nproc-per-node=2"]
    interfaces = dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], LOOPBACK)
    return subprocess.run(
        [*launcher, *map(str, arguments)],
        env=os.environ | interfaces | {"PYTHONPATH": str(REPOSITORY), "OMP_NUM_THREADS": "1"},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=400,
    )


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=TWO_GPUS, id="gpu")])
def launch(request, sites, tmp_path_factory):
    """One launch does nearly everything, since starting takes longer than the work."""
    folder = tmp_path_factory.mktemp("ranks")
    done = torchrun("-m", worker.__name__, request.param, sites, folder=folder)
    assert (folder / "run").exists(), done.stderr
    return folder, done


@pytest.fixture(scope="module")
def ranks(launch):
    return [torch.load(launch[0] / f"rank{rank}.pt", map_location="cpu") for rank in (0, 1)]


@pytest.mark.parametrize("stack", worker.STACKS)
def test_a_step_has_the_gradients_and_statistics_of_one_process(ranks, stack):
    alone = worker.one_step(stack, device=ranks[0]["device"])
    assert ranks[0][stack].keys() == alone.keys()
    for name, expected in alone.items():
        gap = (ranks[0][stack][name] - expected).float().norm()
        # The gradient of AKA's edge bias is a sum that nearly cancels, so rounding weighs more.
        assert gap <= 1e-3 * expected.float().norm() + 1e-5, name


def test_a_method_with_phases_and_prompts_has_the_losses_of_one_process(ranks):
    alone = worker.with_phases(device=ranks[0]["device"])
    assert "2 words/anchor" in alone
    assert ranks[0]["phases"] == pytest.approx(alone, rel=1e-2, abs=1e-4)


def test_heads_and_methods_parameters_are_identical_after_every_iteration(ranks):
    first, second = (rank["parameters"] for rank in ranks)
    assert len(first) == 18
    assert len(first[-1]) > len(first[0])
    assert all(map(torch.equal, first, second))


def test_embedding_is_shared_out_and_scores_use_the_whole_gallery(ranks):
    experience, trainer = (
        tiny_benchmark().test_stream[0],
        tiny_trainer("aka", device=ranks[0]["device"]),
    )
    assert [rank["embedded"] for rank in ranks] == [len(experience.dataset) / 2] * 2
    trainer.load_state_dict(ranks[1]["trainer"])
    together = trainer.evaluator.matrix.score(3, experience.name)
    trainer.eval(experience)
    assert trainer.evaluator.matrix.score(3, experience.name) == pytest.approx(together, abs=1e-3)


@pytest.mark.parametrize("name", ["scatter", "keel"])
def test_a_readout_finds_the_metric_of_one_process(ranks, name):
    alone = worker.scattered(name, device=ranks[0]["device"])
    for rank in ranks:
        torch.testing.assert_close(rank[name], alone, atol=5e-3, rtol=0)


def test_a_short_run_ends_near_one_process(ranks):
    alone = worker.short_run(device=ranks[0]["device"])
    assert alone.summary["mAP"]["seen"] > alone.matrix.score(0, alone.seen[0]) + 0.2
    for rank in ranks:
        assert rank["short run"] == pytest.approx(alone.summary["mAP"]["seen"], abs=0.03)


def test_the_commands_run_and_extend_and_one_rank_writes(launch):
    folder, done = launch
    assert done.stdout.count("After the last step") == 2
    assert len(list((folder / "unbroken/tensorboard").iterdir())) == 1
    assert lp.load_result(folder / "unbroken").environment["processes"] == 2
    assert all(lp.load_result(folder / "longer").matrix.score(step, "night") for step in range(4))


def test_the_command_resumes_after_a_kill(launch, ranks):
    folder, done = launch
    assert done.returncode != 0
    assert not lp.load_result(folder / "run").finished
    flags = ["--plugin", worker.__file__, "--device", ranks[0]["device"]]
    resumed = torchrun("-m", "lreid_plugins", "resume", "run", *flags, folder=folder)
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stderr.count("after epoch 1 of step 2") == 1
    assert scores(lp.load_result(folder / "run")) == scores(lp.load_result(folder / "unbroken"))


def test_what_cannot_be_shared_out_is_refused(monkeypatch):
    with pytest.raises(lp.UserError, match="Start it with torchrun"):
        tiny_trainer(distributed=True)
    train = tiny_trainer().settings.train
    with pytest.raises(lp.UserError, match="9 processes cannot share a batch of 8"):
        check_can_share(train, Ranks(0, 9))
    with pytest.raises(lp.UserError, match=r"train\.compile=false"):
        check_can_share(train.model_copy(update={"compile": True}), Ranks(0, 2))
    for name, value in {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "2", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    assert "use --jobs, --shard or --ray" in bench("compare", "--strategy=sft").stderr
