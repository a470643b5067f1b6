"""Any of timm's models as a backbone, named `timm/NAME` or `timm/NAME.TAG`."""

import math
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lreid_plugins._utils import UserError, unknown
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.loading.augment import MEAN, STD
from lreid_plugins.models.backbone import Backbone, Maps, Opaque, Staged, as_map
from lreid_plugins.models.hub import repository_of
from lreid_plugins.models.positions import fitted_positions, usual_grid
from lreid_plugins.plugins.specs import BackboneSpec

PREFIX = "timm/"


def timm_spec(name: str) -> BackboneSpec:
    import timm

    timm_name = name.strip().lower().removeprefix(PREFIX)
    known = [*timm.list_models(), *timm.list_pretrained()]
    spelling = {each.lower(): each for each in known}
    if timm_name not in spelling:
        raise unknown("timm model", PREFIX + timm_name, [PREFIX + each for each in known])
    timm_name = spelling[timm_name]
    hub_id = getattr(timm.get_pretrained_cfg(timm_name), "hf_hub_id", None)
    return BackboneSpec(
        PREFIX + timm_name, f"timm's {timm_name}.", partial(TimmBackbone, timm_name), hub_id
    )


def as_trained(name: str, weights: str) -> str:
    """The name of the model that these weights were trained in.

    timm's plain name for OpenAI's CLIP builds it with GELU, where the weights want QuickGELU.
    """
    import timm

    tagged = _tagged(name.removeprefix(PREFIX), weights)
    if tagged is None or name.partition(".")[0] != PREFIX + tagged.partition(".")[0]:
        return name
    twin = tagged.replace("_clip_", "_clip_quickgelu_")
    return PREFIX + twin if twin != tagged and twin in timm.list_pretrained() else name


def differ_in_activation(name: str, other: str) -> bool:
    """Whether one is the other's twin with QuickGELU, whose weights fit it all the same."""
    plain, quick = sorted((each.partition(".")[0] for each in (name, other)), key=len)
    return plain != quick and plain == quick.replace("_quickgelu", "")


def _tagged(name: str, weights: str) -> str | None:
    """timm's name for the weights, where that is known. It says how images were normalised."""
    import timm

    if weights.lower() == "imagenet" and "." not in name:
        tag = timm.get_pretrained_cfg_value(name, "tag")
        return f"{name}.{tag}" if tag else None
    known = timm.list_pretrained()
    return next(
        (each for each in (repository_of(weights).removeprefix(PREFIX), name) if each in known),
        None,
    )


class TimmBackbone(Staged):
    """Takes ImageNet-normalised images, and gives a map or, as a ViT does, B × tokens × C."""

    def __init__(self, name: str, settings: Settings | None = None, **shape: Any) -> None:
        import timm

        super().__init__()
        settings = settings or Settings()
        self.network: Any = _create(name, settings, shape)
        self.grid: tuple[int, int] | None = None
        """The rows and columns of the patch tokens, which come after any others."""
        self.token_width = 0
        self._size, self._channels_last = settings.data.image_size, False
        self._positions = settings.model.positions
        self.trained_size: tuple[int, int] | None = None
        """Of the images that the starting weights were trained on, if it is known."""
        is_class_token = getattr(self.network, "cls_token", None) is not None
        is_register = getattr(self.network, "reg_token", None) is not None and not is_class_token
        self._first_is_token = settings.model.register_as_token or not is_register
        self._find_layout(name, settings.data.image_size)
        self.stages = self._find_stages()
        """For each stage, its place among those that timm names, and its module's name."""
        self.depth: int | None = None
        """Set once it has been cut."""

        self.name, self.tagged = name, _tagged(name, settings.model.weights)
        config = timm.get_pretrained_cfg(self.tagged or name) or timm.models.PretrainedCfg()
        self.scale: Tensor
        self.shift: Tensor
        if settings.model.normalisation == "half":
            self.normalise_as([0.5] * 3, [0.5] * 3)
        else:
            self.normalise_as(config.mean, config.std)
            self._knows_normalisation = self.tagged is not None

    def normalise_as(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        ours, theirs = torch.tensor([MEAN, STD]), torch.tensor([mean, deviation])
        self.register_buffer("scale", (ours[1] / theirs[1]).view(3, 1, 1))
        self.register_buffer("shift", ((ours[0] - theirs[0]) / theirs[1]).view(3, 1, 1))
        self._knows_normalisation = True

    def view(self) -> Backbone:
        return TimmStages(self)

    def forward(self, images: Tensor) -> Tensor:
        return self.channels_first(self.network.forward_features(self.converted(images)))

    def converted(self, images: Tensor) -> Tensor:
        """From ImageNet's normalisation to that of these weights."""
        if self.grid and tuple(images.shape[2:]) != self._size:
            raise UserError(
                f"This backbone was built for images of {self._size}, not {tuple(images.shape[2:])}"
                ". Give create_model() the benchmark's image_size."
            )
        return images * self.scale + self.shift

    def channels_first(self, features: Tensor) -> Tensor:
        return features.permute(0, 3, 1, 2) if self._channels_last else features

    def map_and_token(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        if features.ndim != 3 or self.grid is None:
            return as_map(features), None
        others = features.shape[1] - self.grid[0] * self.grid[1]
        token = features[:, 0] if others and self._first_is_token else None
        return features[:, others:].mT.unflatten(2, self.grid), token

    def _find_stages(self) -> dict[int, str]:
        """The last four that timm names. A ViT's blocks count as four equal stages."""
        from timm.models.hrnet import SequentialList

        info = getattr(self.network, "feature_info", ())
        names = [entry["module"] for entry in getattr(info, "info", info)]
        places: Sequence[int] = range(len(names))[-4:]
        if self.grid and names:
            places = [math.ceil(len(names) * quarter / 4) - 1 for quarter in (1, 2, 3, 4)]
        # HRNet's stages each give several maps side by side, so it counts as one stage.
        modules = {n for n, m in self.network.named_modules() if not isinstance(m, SequentialList)}
        return {place: names[place] for place in places if names[place] in modules}

    def check_sees_every_pixel(self) -> None:
        """Patches that do not fill the image would leave its last rows and columns out."""
        first = next((m for m in self.network.modules() if isinstance(m, nn.Conv2d)), None)
        if type(first) is not nn.Conv2d or first.padding != (0, 0):
            return
        sides = zip(self._size, first.kernel_size, first.stride, strict=True)
        fitting = tuple(patch + round((side - patch) / step) * step for side, patch, step in sides)
        if fitting != self._size:
            raise UserError(
                f"The patches of timm's {self.name} do not fill images of {self._size[0]}x"
                f"{self._size[1]}, so part of each would never be seen. Set "
                f"data.image_size={fitting[0]}x{fitting[1]}."
            )

    def adapt_weights(self, state: dict[str, Tensor], source: str) -> dict[str, Tensor]:
        """From timm's names to ours, with position tables fitted to this image size."""
        if "scale" in state:  # One of our own runs.
            return self._with_positions_fitted(state, "network.pos_embed", source)
        self._check_normalisation_is_known(source)
        state = self._with_positions_fitted(state, "pos_embed", source)
        convert = getattr(sys.modules[type(self.network).__module__], "checkpoint_filter_fn", None)
        state = convert(state, self.network) if convert else state
        named = self.network.pretrained_cfg.get("classifier") or ()
        heads = (*([named] if isinstance(named, str) else named), "fc")
        unused = tuple(f"{head}." for head in heads)
        kept = {f"network.{k}": v for k, v in state.items() if not k.startswith(unused)}
        return kept | {"scale": self.scale, "shift": self.shift}

    def _check_normalisation_is_known(self, source: str) -> None:
        import timm

        tags = timm.list_pretrained(f"{self.name}.*")
        ways = {(c.mean, c.std): tag for tag in tags[::-1] if (c := timm.get_pretrained_cfg(tag))}
        if not self._knows_normalisation and len(ways) > 1:
            names = " or ".join(PREFIX + tag for tag in ways.values())
            raise UserError(
                f"{source} does not say how its images were normalised, and timm's {self.name} "
                f"has several ways. Name the weights that it is or began from, as in "
                f"model.backbone={names}."
            )

    def _with_positions_fitted(
        self, state: dict[str, Tensor], key: str, source: str
    ) -> dict[str, Tensor]:
        # DINOv2's own files hold a position that timm's converter takes out.
        if key not in state or "mask_token" in state:
            return state
        return state | {key: self._fitted(state[key], source)}

    def _fitted(self, table: Tensor, source: str) -> Tensor:
        own = getattr(self.network, "pos_embed", None)
        if own is None or self.grid is None or own.ndim != 3:
            return table
        others = own.shape[1] - self.grid[0] * self.grid[1]
        if self.trained_size:
            (rows, columns), (height, width) = self.grid, self.trained_size
            trained = round(rows * height / self._size[0]), round(columns * width / self._size[1])
        elif table.shape == own.shape:
            return table
        else:
            trained = usual_grid(table.shape[1] - others, source)
        return fitted_positions(table, trained, self.grid, self._positions)

    @torch.no_grad()
    def _find_layout(self, name: str, size: tuple[int, int]) -> None:
        network = self.network.eval()
        try:
            features = network.forward_features(blank := torch.zeros(1, 3, *size))
            if features.ndim == 3:
                _, (last_map,) = network.forward_intermediates(blank, indices=1)
                self.grid = last_map.shape[2:]
                _, token = self.map_and_token(features)
                self.token_width = 0 if token is None else token.shape[1]
        except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
            native = "x".join(map(str, network.pretrained_cfg["input_size"][1:]))
            raise UserError(
                f"timm's {name} gives no feature map for images of {size[0]}x{size[1]} ({error}). "
                f"Try data.image_size={native}, or another backbone."
            ) from error
        layout = getattr(network, "output_fmt", "NCHW")
        self._channels_last = features.ndim == 4 and layout == "NHWC"
        network.train()


class TimmStages(Opaque):
    """By timm's `forward_intermediates`. The few older networks without one are watched."""

    module: TimmBackbone

    def stage_modules(self) -> list[nn.Module]:
        return list(map(self.module.network.get_submodule, self.module.stages.values()))

    def token_width(self) -> int:
        return self.module.token_width

    def blocks(self) -> list[nn.Module]:
        network = self.module.network
        return (
            list(network.blocks)
            if self.module.grid and hasattr(network, "blocks")
            else super().blocks()
        )

    def forward(self, images: Tensor, depth: int | None = None) -> Maps:
        backbone, network = self.module, self.module.network
        earlier = list(backbone.stages)[:-1]
        depth = min(depth or len(earlier) + 1, backbone.depth or len(earlier) + 1)
        if not (earlier and hasattr(network, "forward_intermediates")):
            outputs, last = self.watched(images)
            stages = [backbone.map_and_token(backbone.channels_first(each))[0] for each in outputs]
        elif depth <= len(earlier):
            options = {"stop_early": True, "intermediates_only": True}
            inputs = backbone.converted(images)
            return Maps(tuple(network.forward_intermediates(inputs, earlier[:depth], **options)))
        else:
            last, stages = network.forward_intermediates(backbone.converted(images), earlier)
            last = backbone.channels_first(last)
        feature_map, token = backbone.map_and_token(last)
        return Maps((*stages, feature_map)[:depth], token)

    def cut(self, depth: int) -> None:
        backbone = self.module
        if depth < len(backbone.stages) and hasattr(backbone.network, "prune_intermediate_layers"):
            backbone.network.prune_intermediate_layers(list(backbone.stages)[:depth], True)
            backbone.depth = depth


def _create(name: str, settings: Settings, shape: dict[str, Any]) -> Any:
    import timm

    # pretrained=False: weights come through our own loader, which runs no code.
    create = partial(timm.create_model, name, pretrained=False, num_classes=0, **shape)
    options: dict[str, Any] = {}
    if settings.model.drop_path:
        options["drop_path_rate"] = settings.model.drop_path
    if timm.get_pretrained_cfg_value(name, "fixed_input_size"):
        options["img_size"] = settings.data.image_size
    try:
        return create(**options)
    except (AssertionError, TypeError, ValueError) as error:
        raise UserError(
            f"timm's {name} cannot be built with {options} ({error}). Change data.image_size, "
            "or set model.drop_path=0."
        ) from error
