"""Avalanche's own plugins: mending those that go wrong for re-ID, and saving their state."""

import warnings
from collections import defaultdict
from functools import partial
from typing import Any

from avalanche.training import plugins as stock
from avalanche.training.plugins.clock import Clock
from avalanche.training.storage_policy import ExperienceBalancedBuffer
from avalanche.training.templates import SupervisedTemplate
from avalanche.training.templates.base_sgd import PeriodicEval
from avalanche.training.utils import ParamData, zerolike_params_dict
from torch.optim import lr_scheduler

from lreid_plugins._utils import UserError
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.training.plugin import StrategyPlugin

REFUSED = {
    stock.SynapticIntelligencePlugin: "on a CPU its importances stay 0, so it does nothing. "
    "Use EWCPlugin or MASPlugin.",
    stock.LwFPlugin: "it can miss earlier domains' classes, and its teacher's BatchNorm drifts. "
    'Use create_strategy("lwf").',
    stock.RWalkPlugin: "it fails on heads that grow. Use EWCPlugin or MASPlugin.",
}
WORKING = (
    stock.EarlyStoppingPlugin,
    stock.EvaluationPlugin,
    stock.EWCPlugin,
    stock.FromScratchTrainingPlugin,
    stock.LRSchedulerPlugin,
    stock.MASPlugin,
    stock.ReplayPlugin,
    Clock,
    PeriodicEval,
)
"""Avalanche's others fail in training, on the model's heads, layout or batches."""
RESTARTABLE_SCHEDULERS = (
    lr_scheduler.StepLR,
    lr_scheduler.MultiStepLR,
    lr_scheduler.ExponentialLR,
    lr_scheduler.CosineAnnealingLR,
)


def adapt_plugin(plugin: Any, strategy: SupervisedTemplate) -> Any:
    """The plugin, mended in place, or the one that stands in for it."""
    if isinstance(plugin, type):
        raise UserError(f"Pass an object in plugins=[...], not a class: {plugin.__name__}().")
    if isinstance(plugin, StrategyPlugin):
        return plugin.fresh() if "_coordinator" in vars(plugin) else plugin
    for refused, reason in REFUSED.items():
        if isinstance(plugin, refused):
            _refuse(plugin, reason)
    if type(plugin).__module__.startswith("avalanche.training") and not isinstance(plugin, WORKING):
        _refuse(
            plugin,
            "it does not fit a model with growing heads and P×K batches. Of Avalanche's methods, "
            "EWC, MAS and Replay work.",
        )
    if isinstance(plugin, stock.ReplayPlugin):
        return _replay(plugin)
    if isinstance(plugin, stock.MASPlugin):
        plugin._get_importance = _mas_importance
    elif isinstance(plugin, stock.LRSchedulerPlugin):
        _check_scheduler(plugin, strategy)
    elif isinstance(plugin, stock.EarlyStoppingPlugin):
        _check_early_stopping(plugin, strategy)
        plugin.before_training_exp = partial(_watch_current_domain, plugin)
    return plugin


def _refuse(plugin: object, reason: str) -> None:
    raise UserError(f"This {type(plugin).__name__} cannot be used here: {reason}")


def _replay(plugin: Any) -> StrategyPlugin:
    """Avalanche's would replace the P×K loader, and read old images from their folders."""
    if type(plugin.storage_policy) is not ExperienceBalancedBuffer:
        _refuse(plugin, "its storage policy keeps references to old images. Leave the default.")
    if plugin.batch_size or plugin.batch_size_mem or plugin.task_balanced_dataloader:
        _refuse(plugin, "batches must stay P×K. Give it mem_size alone.")
    return Registry().built_in("strategies", "replay")(images=plugin.mem_size)


def _mas_importance(strategy: SupervisedTemplate) -> dict[str, Any]:
    """In eval mode: Avalanche's pass shifts BatchNorm's statistics, and fails on a batch of one."""
    model = strategy.model.eval()
    importance = dict(zerolike_params_dict(model))
    batches = 0
    for images, _ in strategy.reid.current_domain.batches():
        model.zero_grad()
        model(images).square().sum(1).mean().backward()
        batches += 1
        for name, parameter in model.named_parameters():
            if parameter.grad is not None:
                importance[name].data += parameter.grad.abs()
    for value in importance.values():
        value.data /= batches
    model.train()
    return importance


def _check_scheduler(plugin: Any, strategy: SupervisedTemplate) -> None:
    if plugin.scheduler.optimizer is not strategy.optimizer:
        _refuse(plugin, "its scheduler steers another optimiser. Pass that one as optimizer=.")
    if plugin.metric == "val_loss":
        _refuse(plugin, 'new identities have no validation loss. Use metric="train_loss".')
    restartable = (*RESTARTABLE_SCHEDULERS, lr_scheduler.ReduceLROnPlateau)
    if (plugin.reset_scheduler or plugin.reset_lr) and type(plugin.scheduler) not in restartable:
        _refuse(
            plugin,
            f"{type(plugin.scheduler).__name__} restarts at a wrong rate from the second domain "
            "on. Use train.warmup_epochs, or pass reset_scheduler=False and reset_lr=False.",
        )


def _check_early_stopping(plugin: Any, strategy: SupervisedTemplate) -> None:
    if plugin.val_stream_name not in ("validation", "validation_stream"):
        _refuse(
            plugin,
            'test data must not steer training. Use val_stream_name="validation_stream", and '
            "make_benchmark(..., validation_identities=N).",
        )
    metric = getattr(strategy.evaluator, "retrieval", None)
    if metric is None or _score_name(plugin) not in [spec.name for spec in metric.specs]:
        _refuse(plugin, 'it would never stop. Use metric_name="mAP" with ReIDEvaluationPlugin.')
    if strategy.eval_every < 1:
        _refuse(plugin, "it would never see a score. Pass eval_every=1.")
    # Avalanche gives this warning whenever a first score does arrive.
    warnings.filterwarnings("ignore", "Metric .* used by the EarlyStopping plugin is not computed")


def _score_name(plugin: Any) -> str:
    return plugin.metric_name.removesuffix("_Stream").removesuffix("_Exp")


def _watch_current_domain(plugin: Any, strategy: SupervisedTemplate, **kwargs: Any) -> None:
    """Avalanche's would start from the previous domain's last score, and watch a mean over all."""
    name = strategy.experience.name
    watched = (e for stream in strategy._eval_streams for e in stream)
    if not any(e.origin_stream.name == "validation" and e.name == name for e in watched):
        _refuse(plugin, "it sees no score. Pass eval_streams=[benchmark.validation_stream].")
    type(plugin).before_training_exp(plugin, strategy, **kwargs)
    plugin.metric_key = f"{_score_name(plugin)}_Exp/eval_phase/validation_stream/{name}/"
    strategy.evaluator.forget_scores()


def _tensors(values: Any) -> Any:
    if isinstance(values, dict):
        return {key: _tensors(value) for key, value in values.items()}
    return values.data if isinstance(values, ParamData) else values


def _param_data(tensors: dict[str, Any] | None, device: Any) -> dict[str, Any] | None:
    return tensors and {
        name: ParamData(name, tensor.shape, device=device, init_tensor=tensor.to(device))
        for name, tensor in tensors.items()
    }


def plugin_state(plugin: Any) -> dict[str, Any] | None:
    """A plugin's state, or None if there is no known way to get it."""
    if hasattr(plugin, "state_dict") and hasattr(plugin, "load_state_dict"):
        return plugin.state_dict()
    if isinstance(plugin, stock.EWCPlugin):
        return _tensors({"saved_params": plugin.saved_params, "importances": plugin.importances})
    if isinstance(plugin, stock.MASPlugin):
        return _tensors({"params": plugin.params, "importance": plugin.importance})
    if isinstance(plugin, stock.EarlyStoppingPlugin):
        return {name: getattr(plugin, name) for name in ("best_state", "best_val", "best_step")}
    if isinstance(plugin, stock.LRSchedulerPlugin):
        return {k: v for k, v in plugin.scheduler.state_dict().items() if k != "milestones"}
    return None


def load_plugin_state(plugin: Any, state: dict[str, Any], device: Any) -> None:
    if hasattr(plugin, "load_state_dict"):
        plugin.load_state_dict(state)
    elif isinstance(plugin, stock.LRSchedulerPlugin):
        plugin.scheduler.load_state_dict(state)
    else:
        for name, value in state.items():
            if isinstance(plugin, stock.EWCPlugin):
                value = defaultdict(dict, {k: _param_data(v, device) for k, v in value.items()})
            elif isinstance(plugin, stock.MASPlugin):
                value = _param_data(value, device)
            setattr(plugin, name, value)
