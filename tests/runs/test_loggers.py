import io
import json
from pathlib import Path

import pytest
from avalanche.logging import TextLogger

import lreid_plugins as lp
from tests.helpers import bench


def stopped_and_resumed(tiny, *loggers):
    with pytest.raises(lp.Interrupted, match=f"--logger={loggers[0]}"):
        lp.run("aka", **tiny, output="run", loggers=loggers, max_time=0)
    assert bench("resume", "run", "--logger", loggers[0]).exit_code == 0
    return lp.load_result("run")


def test_mlflow_has_one_run_across_a_resume_and_a_studys_shared_scores(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    result = stopped_and_resumed(tiny, "mlflow")
    from mlflow import MlflowClient

    client = MlflowClient()
    experiment = [client.get_experiment_by_name("lreid").experiment_id]
    (run,) = client.search_runs(experiment)
    assert (run.info.status, run.data.params["aka.vertices"]) == ("FINISHED", "64")

    def history(run, name):
        return {m.step: m.value for m in client.get_metric_history(run.info.run_id, name)}

    assert history(run, "mAP/depot") == {t: result.matrix.score(t, "depot") for t in range(3)}
    assert history(run, "mAP_seen")[2] == result.summary["mAP"]["seen"]
    assert len(history(run, "loss/plasticity")) == 4

    odd = {"domains": [f"a & b/..={tiny['domains'][0]}"], "unseen": []}
    study = lp.compare("sft,lwf", **tiny | odd, loggers=["mlflow"])
    (shared,) = client.search_runs(experiment, "params.strategy = 'lwf'")
    assert history(shared, "mAP_seen") == {1: study.results[1].summary["mAP"]["seen"]}


def test_wandb_has_one_run_across_a_resume(tiny, tmp_path, monkeypatch):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    import wandb

    try:
        result = stopped_and_resumed(tiny, "wandb")
    finally:
        wandb.teardown()
    own = json.loads(Path("run/loggers.json").read_text())["runs"]["wandb"]
    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{own}.wandb"}
    written = b"".join(file.read_bytes() for file in files)
    for text in ("aka.vertices", "loss/plasticity", repr(result.summary["mAP"]["seen"])):
        assert text.encode() in written


def test_any_avalanche_logger_by_object_or_by_name(tiny):
    lp.run("sft", **tiny, loggers=TextLogger(text := io.StringIO()))
    assert "mAP_Exp/eval_phase/test_stream/plaza" in text.getvalue()
    for name, cause in (("csv", "zeros"), ("wand", "wandb"), ("absent:Logger", "no logger")):
        assert cause in bench("--strategy=sft", "--logger", name, "--output=never").stderr
    assert not Path("never").exists()
