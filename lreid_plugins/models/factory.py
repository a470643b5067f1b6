"""From settings to a model."""

import hashlib

import torch
from torch import nn

from lreid_plugins._utils import UserError
from lreid_plugins._utils.randomness import keyed
from lreid_plugins.config.settings import ModelSettings, Settings
from lreid_plugins.models.network import ReIDModel, probe
from lreid_plugins.models.provenance import Recorded
from lreid_plugins.models.timm_backbones import PREFIX, TimmBackbone, as_trained, timm_spec
from lreid_plugins.models.torchreid_backbones import (
    BACKBONES,
    build_backbone,
    scale_to_unit_filters,
)
from lreid_plugins.models.weights import load_starting_weights
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.plugins.specs import BackboneSpec


def find_backbone(registry: Registry, settings: ModelSettings) -> BackboneSpec:
    """For a new model."""
    name = settings.backbone
    if not name.strip().lower().startswith(PREFIX) or name in registry.entries("backbones"):
        return registry.get("backbones", name)
    return timm_spec(as_trained(timm_spec(name).name, settings.weights))


def stored_backbone(name: str) -> BackboneSpec:
    """The built-in one of exactly this name, whatever a plugin calls so by now."""
    return next((spec for spec in BACKBONES if spec.name == name), None) or timm_spec(name)


def build_model(
    spec: BackboneSpec,
    settings: Settings,
    seed: int,
    *,
    with_weights: bool = True,
    recorded: Recorded | None = None,
) -> ReIDModel:
    """A model without heads. One that is about to load a checkpoint needs no starting weights.

    `recorded` goes with starting weights that come from a run.
    """
    with keyed(seed, "initialisation"):
        backbone = build_backbone(spec, settings)
        maps = probe(backbone, settings.data.image_size)
    if settings.model.pooling == "token" and maps.token is None:
        raise UserError(f"{spec.name} has no class token. Set model.pooling=average.")
    if with_weights and isinstance(backbone, TimmBackbone):
        backbone.check_sees_every_pixel()
    source, hub_weights = settings.model.weights, None
    is_pretrained = source.lower() != "none"
    if with_weights and is_pretrained:
        if source.lower() == "imagenet":
            if spec.imagenet is None:
                raise UserError(
                    f"No ImageNet weights are known for {spec.name}. Set model.weights to a file "
                    "or a hub id, or to none for a random start."
                )
            source = spec.imagenet
        hub_weights = load_starting_weights(backbone, source, settings.model, recorded)
    if settings.model.unit_filters:
        scale_to_unit_filters(backbone)
    width, chosen = maps.stages[-1].shape[1], settings.model
    model = ReIDModel(backbone, width, chosen.pooling, chosen.heads, chosen.test_feature)
    model.image_size, model.hub_weights = settings.data.image_size, hub_weights
    model.is_pretrained = is_pretrained
    return model


def weights_digest(module: nn.Module) -> str:
    """Equal for two modules exactly when their parameters and buffers are."""
    hasher = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        hasher.update(name.encode())
        hasher.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return hasher.hexdigest()[:16]
