"""Which of a backbone's modules are its stages, and catching their outputs during one pass."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from torch import nn

from lreid_plugins.models.timm_backbones import TimmBackbone

STAGE = re.compile(r"layer[1-9]|stage\d|conv[2-9]")
"""As torchreid names them."""


def stage_modules(backbone: nn.Module) -> list[nn.Module]:
    """Earliest first. The last one's map is the backbone's own, give or take a final layer."""
    if isinstance(backbone, TimmBackbone):
        return backbone.stage_modules()
    if isinstance(backbone, nn.Sequential):
        return [child for child in backbone if any(True for _ in child.children())]
    named = backbone.named_children()
    return [
        child for name, child in named if STAGE.fullmatch(name) and isinstance(child, nn.Sequential)
    ]


class _Enough(BaseException):
    pass


@contextmanager
def recording(modules: Sequence[nn.Module], then_stop: bool = False) -> Iterator[list[Any]]:
    """The hooks last for one pass, so that no copy of the model ever has them.

    With `then_stop`, the block ends as soon as the last of the modules has run.
    """
    outputs: list[Any] = []
    thread = threading.get_ident()

    def note(module: nn.Module, inputs: Any, output: Any) -> None:
        if threading.get_ident() == thread:  # A server may embed on several at once.
            outputs.append(output)
            if then_stop and module is modules[-1]:
                raise _Enough

    with ExitStack() as hooks, suppress(_Enough):
        for module in modules:
            hooks.enter_context(module.register_forward_hook(note))
        yield outputs
