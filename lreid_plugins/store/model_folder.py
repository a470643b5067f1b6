"""An Encoder as config.json and model.safetensors. They hold no path and no person's name."""

import hashlib
import io
import pickle
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import Field, model_validator
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from lreid_plugins._utils import UserError, write_bytes
from lreid_plugins.config.layers import build_settings
from lreid_plugins.config.options import instantiate
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.loading.augment import MEAN, STD
from lreid_plugins.models.description import Description, build_feature, trim
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.models.factory import build_model, stored_backbone
from lreid_plugins.models.methods import feature_by_methods
from lreid_plugins.models.network import ReIDModel, channels_last
from lreid_plugins.models.probe import agree, changed_model_error
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.store import migrate
from lreid_plugins.store.checkpoint import read_checkpoint, to_device
from lreid_plugins.store.pruning import without_unread
from lreid_plugins.store.records import StoredFile
from lreid_plugins.store.run import CPU, StoredRun

CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"
NETWORK_SETTINGS = {
    "backbone",
    "last_stride",
    "stem_relu",
    "stem_pool",
    "pooling",
    "heads",
    "test_feature",
    "clip_activation",
    "register_as_token",
}
PLUGIN_STATE, PROBE = "plugin_state", "probe"


class ModelConfig(StoredFile):
    VERSION = ("format", 2)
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
    camera_means: bool = False
    """Whether its run was scored less each test camera's mean."""
    network: dict[str, Any]
    """Settings of `model.*`."""
    backbone_from_plugin: bool = False
    feature: Description | None = None
    """None where the test feature needs a third party's code."""
    plugin_options: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By method, in that case."""
    weights_sha256: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, content: dict[str, Any]) -> dict[str, Any]:
        if isinstance(content.get("network"), dict):
            return content | {"network": migrate.network(content["network"])}
        return content

    def settings(self) -> Settings:
        model = self.network | {"weights": "none"}
        data = {"image_size": self.image_size, "test_resize": self.resize}
        scoring = {"distance": self.distance, "camera_means": self.camera_means}
        return build_settings({"model": model, "data": data, "eval": scoring})


def write_model(folder: Path, run: StoredRun, step: int) -> ModelConfig:
    """It is opened again, and must give the features that the run's model gives."""
    encoder, state = run.encoder(step, CPU), read_checkpoint(run.folder.model(step))
    description, options = run.saved_feature(step, state).description, {}
    if description is None:
        options = {name: run.at(step).setup.options[name] for name in run.record.own_network}
        needed = without_unread(state, partial(run.encoder_from, step, device=CPU))
        # A third party's state may be any plain data, so it travels as a checkpoint does.
        torch.save({key: needed[key] for key in ("model", "plugins")}, packed := io.BytesIO())
        tensors = {PLUGIN_STATE: torch.frombuffer(packed.getbuffer(), dtype=torch.uint8)}
    else:
        feature = deepcopy(encoder.feature)
        trim(feature)
        tensors = {name: tensor.contiguous() for name, tensor in feature.state_dict().items()}
    content = save(tensors | {PROBE: encoder.probe().contiguous()})
    settings = run.settings
    config = ModelConfig(
        fingerprint=encoder.fingerprint,
        method=run.record.strategy,
        step=step,
        sites=run.sites_in_model(step),
        image_size=settings.data.image_size,
        resize=settings.data.test_resize,
        distance=settings.eval.distance,
        camera_means=settings.eval.camera_means,
        network=settings.model.model_dump(include=NETWORK_SETTINGS),
        backbone_from_plugin=f"backbone {settings.model.backbone}" in run.setup.sources,
        feature=description,
        plugin_options=_without_files(options),
        weights_sha256=hashlib.sha256(content).hexdigest(),
    )
    write_bytes(folder / WEIGHTS, content)
    config.write(folder / CONFIG)
    read_model(ModelConfig.read(folder / CONFIG), folder / WEIGHTS, run.registry, CPU)
    return config


def _without_files(options: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """A file that a method began from has done its work, and its path may name a user."""
    return {
        method: {k: v for k, v in values.items() if not (isinstance(v, str) and Path(v).is_file())}
        for method, values in options.items()
    }


def read_model(
    config: ModelConfig, weights: Path, registry: Registry, device: torch.device
) -> Encoder:
    settings = config.settings()
    name = settings.model.backbone
    spec = registry.from_plugin("backbones", name) if config.backbone_from_plugin else None
    blank = partial(build_model, spec or stored_backbone(name), settings, 0, with_weights=False)

    def built_on(device: torch.device) -> Encoder:
        if description is None:
            feature = _by_plugins(config, blank, tensors[PLUGIN_STATE], registry, device)
        else:
            feature = build_feature(description, tensors, blank, trimmed=True)
        return channels_last(Encoder(feature, settings, config.fingerprint).to(device))

    try:
        _check_digest(config, weights)
        tensors = load_file(weights)
        probe = tensors.pop(PROBE, None)
        description, tensors = migrate.feature_of_folder(config.model_dump(), tensors)
        encoder = built_on(CPU)
    except (OSError, SafetensorError, RuntimeError, KeyError, pickle.UnpicklingError) as error:
        raise UserError(
            f"{weights} is missing or damaged, or does not fit its {CONFIG}."
        ) from error
    if probe is not None and not agree(encoder.probe(), probe):
        suspects = list(config.plugin_options)
        suspects += [f"the backbone {name}"] if config.backbone_from_plugin else []
        raise changed_model_error(str(weights.parent), suspects)
    return built_on(device) if description is None and device != CPU else encoder.to(device)


def _check_digest(config: ModelConfig, weights: Path) -> None:
    if config.weights_sha256 is None:
        return
    with weights.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != config.weights_sha256:
        raise UserError(
            f"{weights} is damaged, or belongs to another model than its {CONFIG}. Copy the whole "
            "folder again, or export it again."
        )


def _by_plugins(
    config: ModelConfig,
    blank: Callable[[], ReIDModel],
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
    return feature_by_methods(blank(), methods, to_device(state, device), device)
