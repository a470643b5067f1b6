"""From settings to a model."""

import hashlib

import torch
from torch import nn

from lreid_plugins._utils import UserError
from lreid_plugins._utils.randomness import keyed
from lreid_plugins.config.settings import Settings
from lreid_plugins.models.backbones import build_backbone, scale_to_unit_filters
from lreid_plugins.models.network import ReIDModel, probe
from lreid_plugins.models.timm_backbones import PREFIX, timm_spec
from lreid_plugins.models.weights import load_weights
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.plugins.specs import BackboneSpec


def find_backbone(registry: Registry, name: str) -> BackboneSpec:
    of_timm = name.strip().lower().startswith(PREFIX) and name not in registry.entries("backbones")
    return timm_spec(name) if of_timm else registry.get("backbones", name)


def build_model(
    spec: BackboneSpec, settings: Settings, seed: int, *, with_weights: bool = True
) -> ReIDModel:
    """A model without heads. One that is about to load a checkpoint needs no starting weights."""
    with keyed(seed, "initialisation"):
        backbone = build_backbone(spec, settings)
        feature_map, token = probe(backbone, settings.data.image_size)
    if settings.model.pooling == "token" and token is None:
        raise UserError(f"{spec.name} has no class token. Set model.pooling=average.")
    source = settings.model.weights
    if with_weights and source.lower() != "none":
        if source.lower() == "imagenet":
            if spec.imagenet is None:
                raise UserError(
                    f"No ImageNet weights are known for {spec.name}. Set model.weights to a file "
                    "or a hub id, or to none for a random start."
                )
            source = spec.imagenet
        load_weights(backbone, source)
    if settings.model.unit_filters:
        scale_to_unit_filters(backbone)
    model = settings.model
    return ReIDModel(backbone, feature_map.shape[1], model.pooling, model.heads, model.test_feature)


def weights_digest(module: nn.Module) -> str:
    """Equal for two modules exactly when their parameters and buffers are."""
    hasher = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        hasher.update(name.encode())
        hasher.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return hasher.hexdigest()[:16]
