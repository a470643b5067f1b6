"""What a recipe is, and the built-in ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """A network, sampler, optimiser and schedule, as dotted settings."""

    name: str
    description: str
    settings: Mapping[str, Any]


# In a short run, a triplet loss at full weight from the start collapses the features before the
# identity loss has spread them out.
TRIPLET_RAMPS = {"train.ramp.triplet": (0.4, 0.7), "train.ramp.plasticity": (0.4, 0.7)}

AKA = Recipe(
    "aka",
    "The protocol of AKA's released code: ResNet-50 at 256x128, 7,500 iterations a domain.",
    {
        "model.backbone": "resnet50",
        "model.weights": "timm/resnet50.tv_in1k",
        "model.last_stride": 1,
        "model.stem_relu": False,
        "data.image_size": "256x128",
        "augment.pad": 10,
        "augment.erase": 0.5,
        "train.epochs": 50,
        "train.steps_per_epoch": 150,
        "train.identities_per_batch": 16,
        "train.lr": 3.5e-4,
        "train.weight_decay": 5e-4,
        "train.smoothing_classes": 2494,
        # The released schedule counts epochs over the whole run, and each drop comes one late.
        "train.schedule": "step",
        "train.restart": False,
        "train.milestones": (26,),
        "train.groups.aka.milestones": (51, 101, 151, 201),
        "train.groups.aka.gamma": 0.5,
    },
)

# What the later papers changed, apart from the sizes.
LATER_PARTS = {
    "model.pooling": "gem",
    "model.heads": "growing",
    "augment.erase": 0.5,
    "train.sampler": "cameras",
    "train.new_rows": "centres",
    "train.softmax": "all-heads",
    "train.label_smoothing": 0,
    "train.optimizer": "sgd",
    "train.weight_decay": 1e-4,
    "train.schedule": "step",
}

LSTKC = Recipe(
    "lstkc",
    "The protocol of LSTKC, DKP and DASK: ResNet-50 with GeM, one growing head, SGD with warm-up.",
    {
        **LATER_PARTS,
        "model.backbone": "resnet50",
        "model.weights": "timm/resnet50.tv_in1k",
        "model.last_stride": 1,
        "model.stem_pool": "ceil",
        "data.image_size": "256x128",
        "augment.pad": 10,
        "train.first_epochs": 80,
        "train.epochs": 60,
        "train.steps_per_epoch": None,
        "train.identities_per_batch": 32,
        "train.lr": 0.008,
        "train.warmup_epochs": 10,
        "train.milestones": (30,),
    },
)

LSTKC_CPU = Recipe(
    "lstkc-cpu",
    "The parts of lstkc, with the network, images, batch and iterations of cpu.",
    {
        **LATER_PARTS,
        "model.weights": "timm/resnet18.a1_in1k",
        "model.unit_filters": True,
        "train.first_steps_per_epoch": 30,
        "train.epochs": 20,
        "train.steps_per_epoch": 10,
        "train.lr": 0.008,
        "train.warmup_epochs": 3,
        "train.milestones": (16,),
        **TRIPLET_RAMPS,
    },
)

VIT = Recipe(
    "vit",
    "After TransReID's baseline: ViT-B/16 at 256x128, its class token, SGD with a cosine schedule.",
    {
        "model.backbone": "timm/vit_base_patch16_224.orig_in21k_ft_in1k",
        "model.drop_path": 0.1,
        "model.pooling": "token",
        "model.test_feature": "pooled",
        "data.image_size": "256x128",
        "data.validation_cameras": "apart",
        "augment.pad": 10,
        "augment.erase": 0.5,
        "train.epochs": 120,
        "train.steps_per_epoch": None,
        "train.identities_per_batch": 16,
        "train.even_repeats": True,
        "train.label_smoothing": 0,
        "train.optimizer": "sgd",
        "train.lr": 0.008,
        "train.weight_decay": 1e-4,
        "train.schedule": "cosine",
        "train.warmup_epochs": 5,
    },
)

CPU = Recipe(
    "cpu",
    "ResNet-18 at 128x64 with a short one-cycle schedule: real data on a CPU.",
    {"model.weights": "timm/resnet18.a1_in1k", "train.first_epochs": 12, **TRIPLET_RAMPS},
)

COMPACT = Recipe(
    "compact",
    "ResNet-18 at 128x64 with colour augmentation, tuned for real data on a CPU.",
    {
        "model.weights": "timm/resnet18.tv_in1k",
        "data.validation_cameras": "apart",
        "augment.colour": 1.6,
        "train.first_epochs": 12,
        "train.identities_per_batch": 16,
        "train.images_per_identity": 2,
        "train.even_repeats": True,
        "train.mix_domains": False,
        "train.lr": 1e-3,
    },
)

DEMO = Recipe(
    "demo",
    "A very small ResNet from random weights at 64x32, for generated people.",
    {
        "model.backbone": "resnet-mini",
        "model.weights": "none",
        "data.image_size": "64x32",
        "augment.pad": 2,
        "train.epochs": 6,
        "train.lr": 3e-3,
        **TRIPLET_RAMPS,
    },
)

DEMO_GN = Recipe(
    "demo-gn",
    "As demo, with GroupNorm: no statistics of the last site distort the earlier ones.",
    {**DEMO.settings, "model.backbone": "resnet-mini-gn"},
)

RECIPES = [AKA, LSTKC, VIT, COMPACT, CPU, LSTKC_CPU, DEMO, DEMO_GN]
