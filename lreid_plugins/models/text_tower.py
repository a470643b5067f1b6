"""CLIP's text tower, from open_clip. It is never trained, so no run or model stores it."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from lreid_plugins._utils import UserError, expanded
from lreid_plugins._utils.randomness import keyed
from lreid_plugins._utils.transfer import upload
from lreid_plugins.models.clip import ClipBackbone
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.models.weights import read_weights

BLANK = "X"
TABLE = "token_embedding.weight"


def _open_clip() -> ModuleType:
    try:
        import open_clip
    except ImportError as error:
        raise UserError(
            'CLIP\'s text tower needs open_clip. Install it: pip install "lreid-plugins[clip]".'
        ) from error
    return open_clip


@cache
def _tokenizer() -> Any:
    return _open_clip().tokenizer.SimpleTokenizer()


class TextTower:
    """The frozen text tower of `model`'s CLIP backbone, on the model's device.

    Its features can be compared with the last `shared_width` values of the class token. Make one
    where it is needed, and keep it in no attribute of a method.
    """

    def __init__(self, model: ReIDModel) -> None:
        backbone = self.check(model)
        design, layers = backbone.design, _open_clip().transformer
        activation = torch.nn.GELU if backbone.activation == "gelu" else layers.QuickGELU
        with keyed("text tower"):
            tower = layers.TextTransformer(
                **design.text, output_dim=design.shared_width, act_layer=activation
            )
        if state := _text_weights(backbone):
            tower.load_state_dict({name: state[name] for name in tower.state_dict()})
        self.device = backbone.scale.device
        self.network: Any = tower.requires_grad_(False).eval().to(self.device)

    @staticmethod
    def check(model: ReIDModel) -> ClipBackbone:
        """`model`'s backbone, unless it has no text tower. No weights are read."""
        if not isinstance(model.backbone, ClipBackbone):
            raise UserError(
                "This method needs CLIP and its text tower. Use --recipe clip or compact-clip."
            )
        _open_clip()
        return model.backbone

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """A row for each of the `texts`."""
        tokens = self._tokens(texts)
        return self._encode(self.network.token_embedding(tokens), tokens)

    def with_words(self, sentence: str, words: Tensor) -> Tensor:
        """A row for each row of `words`, whose vectors take the places of the sentence's X's.

        Args:
            sentence: such as "A photo of a X X person."
            words: B × the number of X's × the width of a word. The gradient reaches them.
        """
        tokens = _tokenizer()([sentence])[0].tolist()
        places = [n for n, token in enumerate(tokens) if [token] == _tokenizer().encode(BLANK)]
        if words.shape[1:] != (len(places), self.network.width):
            raise UserError(
                f"{sentence!r} takes words of B × {len(places)} × {self.network.width}, not "
                f"{tuple(words.shape)}. Write one {BLANK} for each word."
            )
        repeated = self._tokens([sentence]).expand(len(words), -1)
        vectors = self.network.token_embedding(repeated)
        filled = vectors.index_copy(1, upload(torch.tensor(places), self.device), words)
        return self._encode(filled, repeated)

    def _tokens(self, texts: Sequence[str]) -> Tensor:
        """Without the padding, which no earlier token attends to and which is most of the work."""
        tokens = _tokenizer()(list(texts))
        return upload(tokens[:, : int(tokens.argmax(1).max()) + 1].contiguous(), self.device)

    def _encode(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        tower, length = self.network, tokens.shape[1]
        placed = vectors + tower.positional_embedding[:length]
        # On a CPU, the fused kernel's backward pass is slow for so few tokens in bfloat16. The
        # plain one works in float32, so it loses no precision.
        with sdpa_kernel(SDPBackend.MATH) if placed.is_cpu else nullcontext():
            outputs = tower.transformer(placed, attn_mask=tower.attn_mask[:length, :length])
        ends = tokens.argmax(1)  # The end of a text has the highest number.
        last = outputs[torch.arange(len(ends), device=self.device), ends]
        return (tower.ln_final(last) @ tower.text_projection).float()


def _text_weights(backbone: ClipBackbone) -> dict[str, Tensor]:
    """From `model.weights` or, as a trained run has no text tower, from CLIP's own file."""
    source = backbone.source
    if source.lower() == "none":
        return {}
    if source.lower() != "imagenet" and not expanded(source).is_dir():
        state = read_weights(source, backbone)
        if TABLE in state:
            return state
    if backbone.design.hub_id and backbone.activation == "gelu":
        raise UserError(
            f"{source} has no text tower, and OpenAI's does not fit an image tower with GELU. Give "
            "model.weights that have both towers."
        )
    return read_weights(backbone.design.hub_id, backbone) if backbone.design.hub_id else {}
