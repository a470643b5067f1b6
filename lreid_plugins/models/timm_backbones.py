"""Any of timm's models as a backbone, named `timm/NAME` or `timm/NAME.TAG`."""

import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lreid_plugins._utils import UserError, unknown
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.loading.augment import MEAN, STD
from lreid_plugins.plugins.specs import BackboneSpec

PREFIX = "timm/"


def timm_spec(name: str) -> BackboneSpec:
    import timm

    own = name.strip().lower().removeprefix(PREFIX)
    known = [*timm.list_models(), *timm.list_pretrained()]
    spelling = {each.lower(): each for each in known}
    if own not in spelling:
        raise unknown("timm model", PREFIX + own, [PREFIX + each for each in known])
    own = spelling[own]
    hub_id = getattr(timm.get_pretrained_cfg(own), "hf_hub_id", None)
    return BackboneSpec(PREFIX + own, f"timm's {own}.", partial(TimmBackbone, own), hub_id)


class TimmBackbone(nn.Module):
    """Takes ImageNet-normalised images, and gives a map or, as a ViT does, B × tokens × C."""

    def __init__(self, name: str, settings: Settings | None = None) -> None:
        import timm

        super().__init__()
        settings = settings or Settings()
        self.network: Any = _create(name, settings)
        self.grid: tuple[int, int] | None = None
        """The rows and columns of the patch tokens, which come after any others."""
        self._size, self._channels_last = settings.data.image_size, False
        self._find_layout(name, settings.data.image_size)

        # Weights from timm's own hub say how their images were normalised.
        source = settings.model.weights.removeprefix(PREFIX)
        tagged = source if source in timm.list_pretrained() else name
        config = timm.get_pretrained_cfg(tagged) or timm.models.PretrainedCfg()
        ours, theirs = torch.tensor([MEAN, STD]), torch.tensor([config.mean, config.std])
        self.register_buffer("scale", (ours[1] / theirs[1]).view(3, 1, 1))
        self.register_buffer("shift", ((ours[0] - theirs[0]) / theirs[1]).view(3, 1, 1))
        self.scale: Tensor
        self.shift: Tensor

    def forward(self, images: Tensor) -> Tensor:
        if self.grid and tuple(images.shape[2:]) != self._size:
            raise UserError(
                f"This backbone was built for images of {self._size}, not {tuple(images.shape[2:])}"
                ". Give create_model() the benchmark's image_size."
            )
        return self.channels_first(self.network.forward_features(images * self.scale + self.shift))

    def channels_first(self, features: Tensor) -> Tensor:
        return features.permute(0, 3, 1, 2) if self._channels_last else features

    def stage_modules(self) -> list[nn.Module]:
        """The last four that timm names. A ViT's blocks count as four equal stages."""
        info = getattr(self.network, "feature_info", ())
        names = [entry["module"] for entry in getattr(info, "info", info)]
        if self.grid:
            names = list(
                dict.fromkeys(names[-(-len(names) * n // 4) - 1] for n in (1, 2, 3, 4) if names)
            )
        modules = dict(self.network.named_modules())
        return [modules[name] for name in names[-4:] if name in modules]

    def adapt_weights(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """From timm's names to ours, with position tables resized to this image size."""
        if "scale" in state:
            return state
        convert = getattr(sys.modules[type(self.network).__module__], "checkpoint_filter_fn", None)
        state = convert(state, self.network) if convert else state
        heads = self.network.pretrained_cfg.get("classifier") or ()
        heads = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
        kept = {f"network.{k}": v for k, v in state.items() if not k.startswith(heads)}
        return kept | {"scale": self.scale, "shift": self.shift}

    @torch.no_grad()
    def _find_layout(self, name: str, size: tuple[int, int]) -> None:
        network = self.network.eval()
        try:
            features = network.forward_features(blank := torch.zeros(1, 3, *size))
            if features.ndim == 3:
                _, (last_map,) = network.forward_intermediates(blank, indices=1)
                self.grid = last_map.shape[2:]
        except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
            native = "x".join(map(str, network.pretrained_cfg["input_size"][1:]))
            raise UserError(
                f"timm's {name} gives no feature map for images of {size[0]}x{size[1]} ({error}). "
                f"Try data.image_size={native}, or another backbone."
            ) from error
        layout = getattr(network, "output_fmt", "NCHW")
        self._channels_last = features.ndim == 4 and layout == "NHWC"
        network.train()


def _create(name: str, settings: Settings) -> Any:
    import timm

    # pretrained=False: weights come through our own loader, which runs no code.
    create = partial(timm.create_model, name, pretrained=False, num_classes=0)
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
