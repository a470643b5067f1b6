"""A model's start, where `model.weights` may be another run."""

from lreid_plugins._utils import expanded
from lreid_plugins.config.settings import Settings
from lreid_plugins.models.factory import build_model
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.models.provenance import Recorded
from lreid_plugins.plugins.specs import BackboneSpec
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import StartedFrom
from lreid_plugins.store.result import last_good_step
from lreid_plugins.store.seen import started_from


def source_run(settings: Settings) -> tuple[RunFolder, int] | None:
    """The run and the step, if `model.weights` is a run or one of its `step-N.pt`."""
    path = expanded(settings.model.weights)
    if (run := RunFolder(path)).exists():
        return run, last_good_step(run)
    run = RunFolder(path.absolute().parent.parent)
    steps = run.saved_steps() if run.exists() else []
    return next(((run, step) for step in steps if run.model(step) == path.absolute()), None)


def origin_of(settings: Settings) -> StartedFrom | None:
    source = source_run(settings)
    return started_from(*source) if source else None


def starting_model(spec: BackboneSpec, settings: Settings, seed: int) -> ReIDModel:
    """With its starting weights. Those of a run are fitted by what that run has recorded."""
    source = source_run(settings)
    if source is None:
        return build_model(spec, settings, seed)
    run, step = source
    run.check_whole()
    theirs = run.record().setup.parsed_settings()
    recorded = Recorded(theirs.model.model_dump(), theirs.data.image_size)
    with_file = settings.model.model_copy(update={"weights": str(run.model(step))})
    settings = settings.model_copy(update={"model": with_file})
    return build_model(spec, settings, seed, recorded=recorded)
