from types import SimpleNamespace

from lreid_plugins.runs import progress
from tests.helpers import tiny_benchmark, tiny_trainer


def test_the_time_left_comes_from_the_epochs_alone(monkeypatch, caplog):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))

    class Slow(progress.ProgressDisplay):
        def before_training_exp(self, strategy, **kwargs):
            super().before_training_exp(strategy, **kwargs)
            clock.now += 3600

        def after_update(self, strategy, **kwargs):
            clock.now += 10

        def state_dict(self):
            return {}

        def load_state_dict(self, state):
            pass

    display = Slow("run", bars=False)
    display.expect(6)
    with caplog.at_level("INFO", progress.log.name):
        tiny_trainer("sft", display).train(tiny_benchmark(1).train_stream[0])
    left = [line.rpartition("; ")[2] for line in caplog.messages if "left" in line]
    assert left == ["0:00:30 of epochs left", "0:00:00 of epochs left"]
