"""A distributed run's processes other than the first. They train and embed, and write nothing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lreid_plugins.data.domain import Domain
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.runs.process import Launch, RunProcess, explained_stops
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.run import StoredRun


def follow(registry: Registry, launch: Launch, sources: Sequence[Any]) -> Result:
    """The first process says which run, and where its images are, unless they are in `sources`."""
    brief = launch.ranks.from_first()
    if not brief["finished"]:
        run = StoredRun(brief["run"], registry)
        places = [Domain(name, root=Path(root)) for name, root in brief["places"].items()]
        places += [source for source in sources if isinstance(source, Domain)]
        launch = replace(
            launch, data_root=brief["data_root"], moved=places, switches=brief["switches"]
        )
        with explained_stops(run, launch):
            Follower(run, launch, brief["scored"]).finish()
    return load_result(brief["run"])


class Follower(RunProcess):
    def __init__(self, run: StoredRun, launch: Launch, scored: Sequence[int]) -> None:
        super().__init__(run, launch)
        self.scored = scored
        self.scenario = self.build_scenario(self.find_domains(scored))

    def finish(self) -> None:
        self.launch.ranks.wait_for_all()
        if self.trainer.finished_steps not in self.scored:
            self.score()
        self.train_remaining_steps()
        self.launch.ranks.wait_for_all()
