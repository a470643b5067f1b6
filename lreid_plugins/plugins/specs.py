"""What hooks return, besides strategy classes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

    from lreid_plugins import Domain
    from lreid_plugins.config.settings import DataSettings


@dataclass(frozen=True)
class DatasetSpec:
    """A data set. `load` gets the data root, or None, and the `data.*` settings."""

    name: str
    description: str
    load: Callable[[Path | None, DataSettings], Domain]


@dataclass(frozen=True)
class BenchmarkSpec:
    """Seen domains in training order and unseen ones, each a data set's name or its spec."""

    name: str
    description: str
    seen: Sequence[str | DatasetSpec]
    unseen: Sequence[str | DatasetSpec] = ()
    recipe: str = "compact"
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class BackboneSpec:
    """A network from images to a feature map or vector. `imagenet` is a hub id of weights."""

    name: str
    description: str
    build: Callable[[], nn.Module]
    imagenet: str | None = None


@dataclass(frozen=True)
class MetricSpec:
    """A score of one domain, as a fraction where higher is better.

    `compute` gets `features`, `identities`, `views`, `queries`, `attributes` and `scores`.
    """

    name: str
    description: str
    compute: Callable[[Any], float]
