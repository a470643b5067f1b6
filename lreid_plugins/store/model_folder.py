"""An Encoder as config.json and model.safetensors. They hold no path and no person's name."""

import io
import pickle
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from lreid_plugins._utils import UserError, write_bytes
from lreid_plugins._utils.randomness import keyed
from lreid_plugins.config.layers import build_settings
from lreid_plugins.config.options import instantiate
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.loading.augment import MEAN, STD
from lreid_plugins.models.backbone import Backbone
from lreid_plugins.models.descriptor import STRIPES, StageDescriptor, stages_read
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.models.factory import build_model, stored_backbone
from lreid_plugins.models.network import Embedding, ReIDModel, channels_last
from lreid_plugins.models.parts import Metric, PooledFeature, ProjectedPool, TwoNetworks, TwoParts
from lreid_plugins.models.prompts import BlockPrompts
from lreid_plugins.models.test_features import (
    PROJECTING,
    PROMPTING,
    feature_by_methods,
    prompt_shape,
)
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.store.checkpoint import read_checkpoint, to_device
from lreid_plugins.store.records import StoredFile
from lreid_plugins.store.run import StoredRun

CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"
NETWORK_SETTINGS = {
    "backbone",
    "last_stride",
    "stem_relu",
    "stem_pool",
    "pooling",
    "heads",
    "test_feature",
}
PLUGIN_STATE = "plugin_state"
Kind = Literal[
    "embedding", "pooled", "unit-pooled", "stripes", "one-network", "two-networks", "plugin"
]


class ModelConfig(StoredFile):
    fingerprint: str
    method: str
    step: int
    sites: list[str]
    """Those that it has learned."""
    image_size: tuple[int, int]
    resize: str = "bicubic"
    mean: tuple[float, ...] = MEAN
    std: tuple[float, ...] = STD
    distance: str
    network: dict[str, Any]
    """Settings of `model.*`."""
    backbone_from_plugin: bool = False
    descriptor: Kind
    focus: float = 0.0
    token: bool = False
    projected_pool: Literal["whole", "cut"] | None = None
    prompts: dict[str, int] = Field(default_factory=dict)
    has_metric: bool = False
    plugin_options: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By method, where the test feature needs a third party's code."""

    def settings(self) -> Settings:
        model = self.network | {"weights": "none"}
        data = {"image_size": self.image_size, "test_resize": self.resize}
        return build_settings({"model": model, "data": data, "eval.distance": self.distance})


def _kind(encoder: Encoder) -> Kind:
    descriptor = encoder.descriptor
    if type(encoder.metric) not in (type(None), nn.Identity, Metric):
        return "plugin"
    if type(descriptor) is PooledFeature:
        return "unit-pooled" if descriptor.unit else "pooled"
    if type(descriptor) is TwoNetworks:
        return "one-network" if descriptor.memory is None else "two-networks"
    if type(descriptor) is StageDescriptor:
        return "stripes"
    return "embedding" if type(descriptor) is Embedding else "plugin"


def describe_step(run: StoredRun, step: int, encoder: Encoder) -> ModelConfig:
    names = run.record.own_network
    options = {name: run.at(step).setup.options[name] for name in names}
    alters_network = any("network" in m.replaces for m in run.methods(run.plugin_methods))
    kind = "plugin" if alters_network else _kind(encoder)
    cuts = [
        options[name]["cut"]
        for name in names
        if name in PROJECTING and name not in run.plugin_methods
    ]
    return ModelConfig(
        fingerprint=encoder.fingerprint,
        method=run.record.strategy,
        step=step,
        sites=run.sites_in_model(step),
        image_size=run.settings.data.image_size,
        resize=run.settings.data.test_resize,
        distance=run.settings.eval.distance,
        network=run.settings.model.model_dump(include=NETWORK_SETTINGS),
        backbone_from_plugin=f"backbone {run.settings.model.backbone}" in run.setup.sources,
        descriptor=kind,
        focus=getattr(encoder.descriptor, "focus", 0.0) if kind == "stripes" else 0.0,
        token=kind == "stripes" and bool(encoder.descriptor.token_width),
        projected_pool=("cut" if cuts[0] else "whole") if cuts else None,
        prompts={} if PROMPTING in run.plugin_methods else prompt_shape(options),
        has_metric=encoder.metric is not None,
        plugin_options=_without_files(options) if kind == "plugin" else {},
    )


def _without_files(options: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A file that a method began from has done its work, and its path may name a user."""
    return {
        method: {k: v for k, v in values.items() if not (isinstance(v, str) and Path(v).is_file())}
        for method, values in options.items()
    }


def _trim(network: ReIDModel, config: ModelConfig) -> None:
    """Drop what this descriptor never runs."""
    kind = config.descriptor
    network.heads.keep_newest_neck()
    if kind == "stripes":
        Backbone.of(network.backbone).cut(stages_read(config.token))
        network.pool = None
    if kind in ("stripes", "pooled", "unit-pooled"):
        del network.heads.blocks[:]


def write_model(folder: Path, config: ModelConfig, encoder: Encoder, checkpoint: Path) -> None:
    if config.descriptor == "plugin":
        # A third party's state may be any plain data, so it travels as a checkpoint does.
        state = read_checkpoint(checkpoint)
        torch.save({key: state[key] for key in ("model", "plugins")}, content := io.BytesIO())
        tensors = {PLUGIN_STATE: torch.frombuffer(content.getbuffer(), dtype=torch.uint8)}
    else:
        parts = nn.Module()
        parts.descriptor = deepcopy(encoder.descriptor)
        if encoder.metric is not None:
            parts.metric = encoder.metric
        for network in [m for m in parts.modules() if isinstance(m, ReIDModel)]:
            _trim(network, config)
        tensors = {name: tensor.cpu().contiguous() for name, tensor in parts.state_dict().items()}
    write_bytes(folder / WEIGHTS, save(tensors))
    config.write(folder / CONFIG)


def read_model(
    config: ModelConfig, weights: Path, registry: Registry, device: torch.device
) -> Encoder:
    settings = config.settings()
    name = settings.model.backbone
    spec = registry.from_plugin("backbones", name) if config.backbone_from_plugin else None
    network = build_model(spec or stored_backbone(name), settings, 0, with_weights=False)
    try:
        tensors = load_file(weights)
        if config.descriptor == "plugin":
            feature = _by_plugins(config, network, tensors[PLUGIN_STATE], registry, device)
        else:
            with keyed("blank"):
                feature = _assembled(config, network, tensors)
    except (OSError, SafetensorError, RuntimeError, KeyError, pickle.UnpicklingError) as error:
        raise UserError(
            f"{weights} is missing or damaged, or does not fit its {CONFIG}."
        ) from error
    encoder = Encoder(feature, network, settings, config.fingerprint)
    return channels_last(encoder.to(device))


def _assembled(config: ModelConfig, network: ReIDModel, tensors: dict[str, Tensor]) -> nn.Module:
    kind = config.descriptor
    if config.projected_pool:
        ProjectedPool.install(network, cut=config.projected_pool == "cut")
    if config.prompts:
        BlockPrompts.install(network, **config.prompts)
    _trim(network, config)
    descriptor: nn.Module
    if kind == "stripes":
        names = {place: f"descriptor.channels_{place}" for place in range(len(STRIPES))}
        channels = {place: tensors[name] for place, name in names.items() if name in tensors}
        descriptor = StageDescriptor(network, config.focus, channels, config.token)
    elif kind == "embedding":
        descriptor = Embedding(network)
    elif kind in ("pooled", "unit-pooled"):
        descriptor = PooledFeature(network, unit=kind == "unit-pooled")
    else:
        descriptor = TwoNetworks(network, deepcopy(network) if kind == "two-networks" else None)
    metric: nn.Module = nn.Identity()
    if "metric.mean" in tensors:
        metric = Metric(tensors["metric.mean"], tensors["metric.projection"])
    nn.ModuleDict({"descriptor": descriptor, "metric": metric}).load_state_dict(tensors)
    return TwoParts(descriptor, metric) if config.has_metric else descriptor


def _by_plugins(
    config: ModelConfig,
    network: ReIDModel,
    stored: Tensor,
    registry: Registry,
    device: torch.device,
) -> nn.Module:
    methods = []
    for name, options in config.plugin_options.items():
        entry = registry.entries("strategies").get(name)
        method = entry.value if entry else registry.from_plugin("strategies", name)
        methods.append(instantiate(method, options))
    state = torch.load(io.BytesIO(stored.numpy().tobytes()), weights_only=True)
    return feature_by_methods(network, methods, to_device(state, device))
