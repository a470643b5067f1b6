"""What a study's folder says about a request that leaves things unstated."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lreid_plugins._utils import UserError
from lreid_plugins.config.request import Request
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.runs.plan import Earlier
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.study_folder import StudyFolder


class StoredStudy:
    def __init__(self, folder: StudyFolder, registry: Registry, request: Request) -> None:
        record = folder.record()
        self._of_rows = _readable([folder.path / run for run in record.runs], registry)
        trials = sorted(folder.trials.glob("*/seed-*")) if request.is_tuned else []
        self._of_trials = _readable(trials, registry)
        # A study that stopped among its trials has no other runs yet.
        self.runs = [*self._of_rows, *self._of_trials]
        self._with_own_settings = {
            *(variant.label for variant in request.variants),
            *(trial["label"] for trial in record.trials if not request.is_tuned),
        }

    def completed(self, request: Request) -> Request:
        """With the study's seeds and benchmark, unless it names others."""
        if not request.seeds and request.seed is None:
            request = request.but(seeds=sorted({run.record.seed for run in self.runs}))
        if self.runs and not (request.benchmark or request.domains):
            request = request.but(benchmark=self.runs[0].setup.benchmark)
        return request

    def held_out_of_rows(self) -> int:
        """Winners learn all the training people, unless the study's other rows held some out."""
        return self._of_rows[0].settings.data.validation_identities if self._of_rows else 0

    def held_out_of_trials(self) -> int:
        return self._of_trials[0].settings.data.validation_identities if self._of_trials else 0

    def earlier(self, label: str, benchmark: str | None) -> Earlier | None:
        """A row goes on as it began. A new row gets the settings of a plain row beside it."""
        for run in self.runs:
            if run.record.label == label:
                with suppress(UserError):
                    # An edited plugin runs again, and then with the defaults that it has now.
                    untold = [name for name, digest in run.setup.sources.items() if not digest]
                    changed = [*run.edited_sources(), *untold]
                    return Earlier.of(run, [m for m in run.methods() if m.name not in changed])
        for run in self.runs:
            label = run.record.label
            is_plain = label == run.record.strategy and label not in self._with_own_settings
            if is_plain and run.setup.benchmark == benchmark:
                return Earlier.of(run, [])
        return None


def _readable(paths: Sequence[Path], registry: Registry) -> list[StoredRun]:
    runs = []
    for path in paths:
        with suppress(UserError):  # Not begun, or damaged: then that run alone fails, later.
            runs.append(StoredRun(path, registry))
    return runs
