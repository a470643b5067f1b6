"""What a study's folder says about a request that leaves things unstated."""

from contextlib import suppress

from lreid_plugins._utils import UserError
from lreid_plugins.config.request import Request
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.runs.plan import Earlier
from lreid_plugins.store.run import StoredRun
from lreid_plugins.store.study_folder import StudyFolder


class StoredStudy:
    def __init__(self, folder: StudyFolder, registry: Registry, request: Request) -> None:
        record = folder.record()
        paths = [folder.path / run for run in record.runs]
        if request.grid:  # A study that stopped among its trials has no other runs yet.
            paths += sorted(folder.trials.glob("*/seed-*"))
        self.runs: list[StoredRun] = []
        for path in paths:
            with suppress(UserError):  # Not begun, or damaged: then that run alone fails, later.
                self.runs.append(StoredRun(path, registry))
        self._with_own_settings = {
            *(variant.label for variant in request.variants),
            *(trial["label"] for trial in record.trials if not request.grid),
        }

    def completed(self, request: Request) -> Request:
        """With the study's seeds and benchmark, unless it names others."""
        if not request.seeds and request.seed is None:
            request = request.but(seeds=sorted({run.record.seed for run in self.runs}))
        if self.runs and not (request.benchmark or request.domains):
            request = request.but(benchmark=self.runs[0].setup.benchmark)
        return request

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
