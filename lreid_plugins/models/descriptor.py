"""A network's earlier stages as one vector."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins.models.backbone import Backbone
from lreid_plugins.models.discriminant import discriminant
from lreid_plugins.models.network import ModelOutput, ReIDModel, probe

STRIPES = (8, 8, 4)
"""Of the first three stages. Later ones know ImageNet's classes better than people's clothes."""
STAGE_WIDTH = 1024
Channels = dict[int, Tensor]
"""By a stage's place: a matrix from its channels to fewer."""


def _means(values: Tensor, groups: int) -> Tensor:
    """Of neighbours along the last axis. ONNX has no adaptive pooling for uneven groups."""
    size = values.shape[-1]
    if size <= groups:
        return values
    group_of = torch.arange(size, device=values.device) * groups // size
    members = (group_of[:, None] == torch.arange(groups, device=values.device)).to(values.dtype)
    return values @ (members / members.sum(0))


def _row_means(feature_map: Tensor, focus: float) -> Tensor:
    if not focus:
        return feature_map.mean(3)
    columns = feature_map.shape[3]
    places = (torch.arange(columns, device=feature_map.device) + 0.5) / columns
    weights = (torch.pi * places).sin() ** focus
    return (feature_map * (weights / weights.sum())).sum(3)


def _signed_roots(values: Tensor) -> Tensor:
    roots = (values.sign() * values.abs().sqrt()).detach()
    if torch.is_grad_enabled() and not torch.compiler.is_compiling():
        bounded = values * (values.abs() + 1e-3).rsqrt()  # The root's own slope is infinite at 0.
        roots = roots + (bounded - bounded.detach())
    return roots


def _roots(feature_map: Tensor, stripes: int, focus: float) -> Tensor:
    """B × stripes × C: the signed square roots of the horizontal stripes' means."""
    return _signed_roots(_means(_row_means(feature_map, focus), stripes)).mT


def describe(
    stages: tuple[Tensor, ...],
    focus: float = 0.0,
    channels: Channels | None = None,
    token: Tensor | None = None,
) -> Tensor:
    """Each stage's stripes, and then any class token, each of unit length."""
    parts = []
    for place, (feature_map, stripes) in enumerate(zip(stages, STRIPES, strict=False)):
        roots = _roots(feature_map, stripes, focus)
        if channels and place in channels:
            fewer = roots @ channels[place]
        else:
            fewer = _means(roots, STAGE_WIDTH // roots.shape[1])
        parts.append(F.normalize(fewer.flatten(1)))
    if token is not None:
        parts.append(F.normalize(_signed_roots(token)))
    return torch.cat(parts, 1)


class StageDescriptor(nn.Module):
    """From images to the stripes of `model`'s first three stages, which `scatter` works on.

    With `focus`, a column at x of the width counts as sin(πx) to this power: the sides are mostly
    background. A stage that is too wide goes through its matrix in `channels`, from
    `fit_channels`. Without one, neighbouring channels are averaged. With `token`, a ViT's last
    class token follows the stripes.
    """

    of = staticmethod(describe)
    """The same from a pass that was already made: `StageDescriptor.of(output.stages, focus)`."""

    def __init__(
        self,
        model: ReIDModel,
        focus: float = 0.0,
        channels: Channels | None = None,
        token: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.focus, self._fitted = model, focus, list(channels or ())
        if focus:  # Features are told apart by a digest of the state dict.
            self.register_buffer("mark", torch.tensor(focus))
        self.token_width = Backbone.of(model.backbone).token_width() if token else 0
        if self.token_width:
            self.register_buffer("token_mark", torch.tensor(self.token_width))
        for place, matrix in (channels or {}).items():
            self.register_buffer(f"channels_{place}", matrix)

    @property
    def channels(self) -> Channels:
        return {place: getattr(self, f"channels_{place}") for place in self._fitted}

    @property
    def depth(self) -> int:
        """A class token comes after a ViT's fourth stage."""
        return len(STRIPES) + 1 if self.token_width else len(STRIPES)

    def forward(self, images: Tensor) -> Tensor:
        return self.read(self.model.outputs(images, self.depth))

    def arguments(self) -> dict[str, Any]:
        token = bool(self.token_width)
        return {"model": self.model, "focus": self.focus, "channels": self.channels, "token": token}

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """The marks follow from the arguments, so a stored state need not hold them."""
        for name in self._buffers.keys() & {"mark", "token_mark"}:
            state_dict.setdefault(prefix + name, self._buffers[name])
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def trim(self) -> None:
        Backbone.of(self.model.backbone).cut(self.depth)
        self.model.pool = None
        self.model.heads.clear()

    def read(self, output: ModelOutput) -> Tensor:
        """From a pass that was already made."""
        return describe(output.stages, self.focus, self.channels, self.token_of(output))

    def token_of(self, output: ModelOutput) -> Tensor | None:
        """The class token, if it reads one. CLIP's projection of it would add nothing."""
        if not self.token_width:
            return None
        assert output.token is not None
        return output.token[:, : self.token_width]

    def fit_channels(self, features: Callable[[nn.Module], Tensor], people: Tensor) -> Channels:
        """For each stage that is too wide, the directions in which people's stripes differ most.

        Args:
            features: gives a module's output for some images.
            people: each of those images' person.
        """
        stages = probe(self.model.backbone, self.model.image_size, len(STRIPES)).stages
        shapes = [
            _roots(stage, count, 0).shape[1:] for stage, count in zip(stages, STRIPES, strict=False)
        ]
        wide = [place for place, shape in enumerate(shapes) if shape.numel() > STAGE_WIDTH]
        if not wide:
            return {}
        # On the CPU, so that processes on several GPUs find the same directions.
        rows = features(_AllChannels(self.model, self.focus)).cpu()
        parts = rows.split([shape.numel() for shape in shapes], 1)
        return {
            place: _directions(parts[place].unflatten(1, shapes[place]), people.cpu()).to(
                people.device
            )
            for place in wide
        }


class _AllChannels(nn.Module):
    def __init__(self, model: ReIDModel, focus: float) -> None:
        super().__init__()
        self.model, self.focus = model, focus

    def forward(self, images: Tensor) -> Tensor:
        stages = zip(self.model.outputs(images, len(STRIPES)).stages, STRIPES, strict=False)
        return torch.cat(
            [_roots(stage, count, self.focus).flatten(1) for stage, count in stages], 1
        )


def _directions(roots: Tensor, people: Tensor) -> Tensor:
    """Orthonormal, and the same for all stripes. `roots` is images × stripes × channels."""
    _, person, counts = people.unique(return_inverse=True, return_counts=True)
    sums = roots.new_zeros(len(counts), *roots.shape[1:]).index_add_(0, person, roots)
    around_all = (roots - roots.mean(0)).flatten(0, 1)
    around_own = (roots - (sums / counts[:, None, None])[person]).flatten(0, 1)
    total, within = ((rows.T @ rows).double() / len(rows) for rows in (around_all, around_own))
    within.diagonal().add_(1e-12)  # Blank images vary in nothing. The caller says so, later.
    found = discriminant(total, within, shrinkage=1.0, width=STAGE_WIDTH // roots.shape[1])
    return torch.linalg.qr(found).Q.contiguous()
