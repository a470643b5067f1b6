import io
import json
from pathlib import Path
from unittest.mock import Mock

import pytest
from avalanche.logging import TextLogger

import lreid_plugins as lp
from tests.helpers import bench

pytestmark = pytest.mark.slow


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


def test_mlflow_survives_a_race_and_a_failure_and_logs_an_extensions_own_options(
    tiny, sites, monkeypatch
):
    import mlflow
    from mlflow.exceptions import MlflowException

    client, created = Mock(), []
    client.get_experiment_by_name.side_effect = lambda name: Mock() if created else None
    client.create_run.return_value.info.run_id = "id"
    client.log_metric.side_effect = ConnectionError("down")

    def create_experiment(name):
        created.append(name)
        raise MlflowException("Another worker has just created it.")

    client.create_experiment = create_experiment
    monkeypatch.setattr(mlflow, "MlflowClient", lambda: client)
    assert lp.run("scatter", **tiny, output="run", loggers=["mlflow"]).finished
    lp.extend("run", sites / "night", settings={"scatter.width": 8}, loggers=["mlflow"])
    logged = [call.kwargs["params"] for call in client.log_batch.call_args_list]
    widths = [param.value for params in logged for param in params if param.key == "scatter.width"]
    assert (widths[1:], len(set(widths)), client.log_metric.call_count > 3) == (["8"], 2, True)


def test_wandb_has_each_name_on_one_axis(tiny, monkeypatch):
    monkeypatch.setattr("wandb.init", Mock(return_value=(run := Mock())))
    lp.run("aka", **tiny, loggers=["wandb"])
    defined = [
        (call.args[0], call.kwargs["step_metric"]) for call in run.define_metric.call_args_list
    ]
    logged = {name for call in run.log.call_args_list for name in call.args[0]}
    assert sorted(name for name, _ in defined) == sorted(logged - {"step", "iteration"})
    assert all((axis == "iteration") == name.startswith("loss/") for name, axis in defined)
