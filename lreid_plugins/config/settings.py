"""Every setting of a run."""

import re
from functools import cache, partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

T = TypeVar("T")
LEVELS = ("scene", "person", "camera", "tracklet")


def _image_size(value: Any) -> Any:
    if isinstance(value, str):
        match = re.fullmatch(r"\s*(\d+)\s*[xX×,]\s*(\d+)\s*", value)
        if not match:
            raise ValueError("write it as HEIGHTxWIDTH, such as 256x128")
        return match.groups()
    return value


def _in_order(ramp: tuple[float, float]) -> tuple[float, float]:
    if ramp[0] > ramp[1]:
        raise ValueError("a ramp's start must not lie after its end")
    return ramp


def lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _labelled(value: Any) -> Any:
    return "labelled" if lower(value) == "labeled" else lower(value)


def _none(value: Any) -> Any:
    """TOML has no null, so `none` stands for it."""
    return None if lower(value) == "none" else value


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [part for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int) else value


def _switch(value: Any) -> Any:
    """A strength may be written as a switch."""
    return {"true": 1, "false": 0}.get(lower(value), value) if isinstance(value, str) else value


def _levels(value: str) -> str:
    levels = [
        level.strip().replace("*", "-") for level in re.split(r"[/\\]", lower(value)) if level
    ]
    named = [level for level in levels if level != "-"]
    if levels != ["names"] and (
        set(named) - set(LEVELS) or len(set(named)) < len(named) or not levels
    ):
        raise ValueError(f"write names, or folder levels such as camera/person, of {LEVELS} and -")
    return "/".join(levels)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it takes a number")
    return value


Count = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Side = Annotated[int, Field(ge=16, le=1024)]
Maybe = Annotated[T | None, BeforeValidator(_none)]
Choice = Annotated[T, BeforeValidator(lower)]
Levels = Annotated[str, AfterValidator(_levels)]
Epochs = Annotated[tuple[Count, ...], BeforeValidator(_listed)]
Ramp = Annotated[tuple[Fraction, Fraction], BeforeValidator(_listed), AfterValidator(_in_order)]


def _setting(default: Any, description: str, *, affects_scores: bool = True, **limits: Any) -> Any:
    notes = {"affects_scores": affects_scores}
    return Field(default, description=description, json_schema_extra=dict(notes), **limits)


_no_effect = partial(_setting, affects_scores=False)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataSettings(Section):
    image_size: Annotated[tuple[Side, Side], BeforeValidator(_image_size)] = _setting(
        (128, 64), "height x width of the network's input"
    )
    train_identities: Maybe[Count] = _setting(None, "train on each domain's first N identities")
    identity_order: Choice[Literal["smallest", "reference"]] = _setting(
        "smallest", "what 'first' means: the smallest ids, or the order of the published code"
    )
    validation_identities: int = _setting(
        0, "hold each domain's last N training identities out as a validation stream", ge=0
    )
    validation_cameras: Choice[Literal["mixed", "apart"]] = _setting(
        "mixed", "apart: where there are two cameras, one gives all the validation queries"
    )
    label_rate: float = _setting(
        1.0, "share of each person's training images that keep their label; at least 2", gt=0, le=1
    )
    label_noise: float = _setting(
        0.0, "share of the training labels that are changed to another person's", ge=0, lt=1
    )
    split_seed: int = _setting(0, "seed of the splits; the run's seed does not change them")
    split_files: dict[str, str] = _no_effect({}, "data set name -> an existing splits.json to use")
    layout: Maybe[Levels | dict[str, Levels]] = _setting(
        None, "own folders' levels, such as camera/person; data.layout.NAME is for one domain"
    )
    camera_rule: bool = _setting(True, "false: in own data, a match from the query's camera counts")
    clothes_rule: bool = _setting(
        False, "true: where a manifest has `clothes`, a match in the query's clothes is dropped"
    )
    splits_number_anew: bool = _no_effect(
        False, "true: in own data, one name in train and in test is two people"
    )
    nobody: Annotated[tuple[str, ...] | None, BeforeValidator(_listed)] = _no_effect(
        None, "in own data, further names that mark an unlabelled image; []: every name is a person"
    )
    protocol: Choice[Literal["auto", "image", "tracklet"]] = _setting(
        "auto", "score images, or tracklets by their mean feature; auto: tracklets in video sets"
    )
    test_fraction: float = _setting(
        0.5, "share of the identities that test, for own data without a split", gt=0, lt=1
    )
    frames_per_tracklet: Maybe[Count] = _setting(None, "thin each tracklet to N spaced frames")
    cuhk03: Annotated[Literal["detected", "labelled"], BeforeValidator(_labelled)] = _setting(
        "detected", "which of CUHK03's boxes to use"
    )
    msmt17: Choice[Literal["any", "v1", "v2"]] = _setting("any", "MSMT17's release; any: V1 first")
    msmt17_val: bool = _setting(False, "true: MSMT17 also trains on the images of list_val.txt")
    cuhksysu_images: Count = _setting(4, "CUHK-SYSU trains on people with at least so many images")
    cuhk02_single_shot: bool = _setting(
        False, "true: CUHK02 tests on one image of each person in each camera"
    )
    test_resize: Choice[Literal["bicubic", "bilinear"]] = _setting(
        "bicubic", "the filter for every image but those of training, which is bicubic"
    )
    partial: bool = _no_effect(False, "run a benchmark without its missing sets, labelled partial")
    cache_mb: int = _no_effect(
        2048, "memory for decoded training images, and as much again for test images", ge=0
    )


class ModelSettings(Section):
    backbone: str = _setting("resnet18", "see `lreid-bench list backbones`, or timm/NAME")
    # Runs are compared by a digest of the weights themselves, as they are by one of their data.
    weights: str = _no_effect("imagenet", "a hub id, a file, a run, imagenet or none")
    last_stride: Annotated[int, Field(ge=1, le=2)] = _setting(2, "stride of a ResNet's last stage")
    stem_relu: bool = _setting(True, "keep the ReLU after a ResNet's first BatchNorm")
    stem_pool: Choice[Literal["padded", "ceil"]] = _setting(
        "padded", "a ResNet's max-pool: with padding 1, or with none and rounding up"
    )
    unit_filters: bool = _setting(
        False,
        "scale a ResNet's starting filters to a mean length of 1, which SGD may need",
    )
    drop_path: float = _setting(0.0, "stochastic depth of a timm backbone", ge=0, lt=1)
    normalisation: Choice[Literal["as-trained", "half"]] = _setting(
        "as-trained", "of a timm or CLIP backbone's pixels; half: a mean and deviation of 0.5"
    )
    positions: Choice[Literal["resized", "cropped"]] = _setting(
        "resized", "of a ViT that is given smaller images; cropped: the middle of its square table"
    )
    pooling: Choice[Literal["average", "gem", "token"]] = _setting(
        "average", "gem has a fixed p of 3; token is a ViT's class token"
    )
    test_feature: Choice[Literal["embedding", "pooled"]] = _setting(
        "embedding", "what is scored: the newest BN neck's output, or its input"
    )
    clip_activation: Choice[Literal["quick-gelu", "gelu"]] = _setting(
        "quick-gelu", "of both towers of CLIP: OpenAI's weights want the first, and LAION's gelu"
    )
    register_as_token: bool = _setting(
        False, "true: a ViT without a class token gives its first register as one"
    )
    heads: Choice[Literal["per-domain", "growing"]] = _setting(
        "per-domain", "a BN neck and classifier for each domain, or one that grows"
    )


class AugmentSettings(Section):
    flip: Fraction = _setting(0.5, "chance of a horizontal flip")
    pad: int = _setting(5, "black border, in pixels, before the random crop", ge=0, le=256)
    erase: Fraction = _setting(0.0, "chance of random erasing")
    erase_with: Choice[Literal["mean", "noise"]] = _setting(
        "mean", "mean: a constant, on up to 0.4 of the image; noise: as timm's, on up to a third"
    )
    colour: Annotated[float, BeforeValidator(_switch)] = _setting(
        0.0, "strength of random exposure, tint, gamma and saturation; 1 is usual", ge=0, le=4
    )


class GroupSettings(Section):
    """What a method's own parameters change of the optimiser's schedule."""

    lr: Positive | None = None
    milestones: Epochs | None = None
    gamma: Positive | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None


class TrainSettings(Section):
    epochs: Count = _setting(4, "epochs on each domain")
    first_epochs: Maybe[Count] = _setting(
        None, "epochs on the first domain, if they differ; setting train.epochs clears it"
    )
    steps_per_epoch: Maybe[Count] = _setting(50, "iterations an epoch; none: images / batch size")
    first_steps_per_epoch: Maybe[Count] = _setting(
        None, "on the first domain, if they differ; setting train.steps_per_epoch clears it"
    )
    identities_per_batch: int = _setting(8, "P of a P×K batch, or all people if fewer", ge=2)
    images_per_identity: Count = _setting(4, "K of a P×K batch")
    sampler: Choice[Literal["identity", "cameras", "images"]] = _setting(
        "identity",
        "identity: each person equally often, with any K images; cameras: with one and then K−1 "
        "from other cameras; images: each image about once an epoch",
    )
    look_alikes: bool = _setting(
        False, "a batch is made of groups of four people who looked alike as the step began"
    )
    even_repeats: bool = _setting(
        False, "a person with fewer than K images gives each of them before any comes twice"
    )
    mix_domains: bool = _setting(
        True, "false: where several domains train at once, each batch is of one of them"
    )
    new_rows: Choice[Literal["random", "centres"]] = _setting(
        "random", "a later domain's classifier starts near 0, or at its people's mean features"
    )
    optimizer: Choice[Literal["adam", "adamw", "sgd"]] = _setting("adam", "sgd has momentum 0.9")
    lr: Positive = _setting(1e-3, "learning rate; the peak of a one-cycle schedule")
    blocks: Maybe[Annotated[int, Field(ge=0)]] = _setting(
        None, "train only the backbone's last N blocks and what follows them; none: all of it"
    )
    layer_decay: float = _setting(
        1.0, "each of the backbone's blocks gets this share of the next one's rate", gt=0, le=1
    )
    bias_factor: Positive = _setting(1.0, "multiplies the rate of the network's biases")
    weight_decay: float = _setting(
        0.0, "on every trained parameter: an L2 term or, with adamw, decoupled", ge=0
    )
    clip: Maybe[Positive] = _setting(None, "largest length of the whole gradient")
    schedule: Choice[Literal["one-cycle", "step", "cosine"]] = _setting(
        "one-cycle", "learning-rate schedule"
    )
    milestones: Epochs = _setting((), "step: multiply the rate by gamma after this many epochs")
    first_milestones: Maybe[Epochs] = _setting(None, "step: the first domain's, if they differ")
    domain_milestones: dict[str, Epochs] = _setting({}, "step: domain name -> its own milestones")
    gamma: Positive = _setting(0.1, "step: factor at each milestone")
    warmup_epochs: int = _setting(0, "step and cosine: epochs of linear warm-up", ge=0)
    warmup_from: Fraction = _setting(0.01, "the share of the rate at which the warm-up starts")
    restart: bool = _setting(
        True, "reset the optimiser and the step schedule at each domain; false: they last the run"
    )
    groups: dict[str, GroupSettings] = _setting(
        {}, "method name -> lr, milestones, gamma and weight_decay of its own parameters"
    )
    softmax: Choice[Literal["own-head", "all-heads"]] = _setting(
        "own-head", "identities in the identity loss: the image's own domain's, or all so far"
    )
    label_smoothing: float = _setting(0.1, "of the identity loss", ge=0, lt=1)
    smoothing_classes: Maybe[Count] = _setting(
        None, "a fixed class count to divide the smoothing by; none: the real one"
    )
    ramp: dict[str, Ramp] = _setting(
        {}, "loss name -> the fractions of a domain's iterations over which it rises from 0"
    )
    precision: Choice[Literal["auto", "fp32", "bf16"]] = _setting(
        "auto", "of the backbone in training; auto: bf16 on a device that has it, else fp32"
    )
    winograd: bool = _no_effect(True, "faster 3×3 convolutions on a CPU with AVX2 and no AVX-512")
    compile: bool = _no_effect(False, "train the backbone through torch.compile")
    deterministic: bool = _no_effect(False, "on a GPU, use only algorithms whose results repeat")
    checkpoint_seconds: Maybe[Annotated[float, Field(ge=0)]] = _no_effect(
        None, "least time between checkpoints within a step; none: 30 times what writing one takes"
    )

    @property
    def batch_size(self) -> int:
        return self.identities_per_batch * self.images_per_identity

    def epoch_length(self, images: int, domain_index: int) -> int:
        first = self.first_steps_per_epoch if domain_index == 0 else None
        return first or self.steps_per_epoch or max(1, images // self.batch_size)

    def epochs_at(self, domain_index: int) -> int:
        return self.first_epochs if domain_index == 0 and self.first_epochs else self.epochs

    def milestones_at(self, domain_index: int, name: str) -> tuple[int, ...]:
        if domain_index == 0 and self.first_milestones is not None:
            return self.first_milestones
        return self.domain_milestones.get(name, self.milestones)

    @model_validator(mode="after")
    def _fits_the_schedule(self) -> "TrainSettings":
        has_milestones = self.milestones or self.first_milestones or self.domain_milestones
        if self.schedule != "step" and has_milestones:
            raise ValueError("milestones need train.schedule=step; else set train.milestones=[]")
        if self.schedule == "one-cycle" and self.warmup_epochs:
            raise ValueError("warmup_epochs needs train.schedule=step or cosine")
        if self.look_alikes and self.sampler == "images":
            raise ValueError("look_alikes needs train.sampler=identity or cameras")
        return self


class EvalSettings(Section):
    distance: Choice[Literal["cosine", "euclidean"]] = _setting("cosine", "between test features")
    camera_means: bool = _setting(
        False, "true: before scoring, subtract the mean of each camera's test features"
    )
    batch_size: Count = _no_effect(64, "images embedded at once")
    engine: Choice[Literal["torch", "onnx"]] = _no_effect(
        "torch", "onnx: on a CPU, ONNX Runtime does the passes that need no gradient"
    )
    precision: Choice[Literal["fp32", "bf16"]] = _setting(
        "fp32", "of the backbone in a run's passes that need no gradient"
    )

    @model_validator(mode="after")
    def _fits_the_engine(self) -> "EvalSettings":
        if self.engine == "onnx" and self.precision == "bf16":
            raise ValueError(
                "ONNX Runtime has no bf16; set eval.engine=torch or eval.precision=fp32"
            )
        return self


class Settings(Section):
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()
    eval: EvalSettings = EvalSettings()

    def dotted(self) -> dict[str, Any]:
        """Each setting's value as JSON, by its dotted name."""
        sections = self.model_dump(mode="json").items()
        return {f"{section}.{k}": v for section, values in sections for k, v in values.items()}

    def switches(self) -> dict[str, Any]:
        return {name: value for name, value in self.dotted().items() if name in SWITCHES}


SECTIONS = tuple(Settings.model_fields)
SWITCHES = (
    "train.compile",
    "train.winograd",
    "train.deterministic",
    "train.checkpoint_seconds",
    "eval.engine",
    "eval.batch_size",
    "data.cache_mb",
)
"""They change only speed, memory and rounding, and so may change whenever a run goes on."""


@cache
def declared() -> dict[str, Any]:
    """Each setting's pydantic field, by its dotted name."""
    return {
        f"{section}.{name}": field
        for section, values in Settings()
        for name, field in type(values).model_fields.items()
    }


def affects_scores(name: str) -> bool:
    return (declared()[name].json_schema_extra or {}).get("affects_scores", True)
