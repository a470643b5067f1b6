"""A run's scores and losses as TensorBoard's events."""

import time
from pathlib import Path
from typing import Any

from avalanche.logging import BaseLogger
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from lreid_plugins._utils.files import writing


class EventLogger(BaseLogger):
    """It writes at once. TensorBoard's own writer meets a full disk on another thread."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.file = folder / f"events.out.tfevents.{time.time_ns()}"
        self._write(Event(file_version="brain.Event:2"))

    def log_single_metric(self, name: str, value: float, x_plot: int) -> None:
        event = Event(step=x_plot)
        event.summary.value.add(tag=name, simple_value=value)
        self._write(event)

    def _write(self, event: Any) -> None:
        event.wall_time = time.time()
        with writing(self.file), self.file.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
