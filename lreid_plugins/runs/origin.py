"""A model's start, where `model.weights` may be another run."""

from lreid_plugins._utils import UserError, expanded
from lreid_plugins.config.settings import Settings
from lreid_plugins.models.factory import build_model
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.models.timm_backbones import differ_in_activation
from lreid_plugins.models.weights import check_built_alike
from lreid_plugins.plugins.specs import BackboneSpec
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import StartedFrom
from lreid_plugins.store.result import last_good_step
from lreid_plugins.store.seen import started_from

STRUCTURE = ("last_stride", "stem_relu", "stem_pool", "clip_activation")
"""The settings that change what a network computes, and leave no trace in its weights."""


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
    structure = {name: getattr(theirs.model, name) for name in STRUCTURE}
    check_built_alike(settings.model.weights, structure, settings.model)
    if differ_in_activation(spec.name, theirs.model.backbone):
        raise UserError(
            f"The weights {settings.model.weights} were trained with another activation than that "
            f"of {spec.name}. Pass --set model.backbone={theirs.model.backbone}."
        )
    with_file = settings.model.model_copy(update={"weights": str(run.model(step))})
    settings = settings.model_copy(update={"model": with_file})
    return build_model(spec, settings, seed, trained_size=theirs.data.image_size)
