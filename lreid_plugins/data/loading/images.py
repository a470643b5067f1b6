"""Decoding images, and a bounded cache of decoded ones."""

import io
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import IO, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from lreid_plugins._utils import UserError
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.readers.listing import FORMATS

MAX_PIXELS = 50_000_000
MAX_FILE_BYTES = 256 << 20
SLAB_BYTES = 64 << 20
_CACHE_LOCK = Lock()  # Not in the cache itself, which a DataLoader may have to pickle.


class Tile(NamedTuple):
    """A picture to show among ranked matches."""

    image: Image.Image
    caption: str
    correct: bool | None = None


def open_image(path: Path, content: IO[bytes] | None = None) -> Image.Image:
    """An upright RGB image. torchreid's own reader would retry a corrupt file forever."""
    try:
        if not path.is_file():  # Reading a pipe or a device could hang.
            raise UserError("no such image file")
        with Image.open(content or path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return _upright_rgb(image)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except Image.DecompressionBombError as error:
        raise UserError(f"{path}: over {MAX_PIXELS:,} pixels; crop it to the person") from error
    except (OSError, ValueError, SyntaxError) as error:
        cause = getattr(error, "strerror", None) or "not a whole image in a known format"
        raise UserError(f"{path}: {cause}; replace or remove it") from error


def _upright_rgb(image: Image.Image) -> Image.Image:
    # Of 16-bit colour, Pillow keeps the high bytes alone.
    deep = not image.mode.startswith("I") and ";16" in str(getattr(image, "tile", ""))
    rgb = to_rgb(image)
    if deep and image.format != "BMP" and np.asarray(rgb).max() < 16:
        raise UserError(
            "its 16-bit colours are nearly black, as if they had 12 bits or fewer; save it with 8"
        )
    return rgb


def to_rgb(image: Image.Image) -> Image.Image:
    image = image.copy()
    # Damaged EXIF raises many kinds, mostly after the image has been turned.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F":
        raise UserError("its pixels are floats of an unknown range; save it with 8 bits")
    if image.mode.startswith("I"):  # A plain conversion would clip deep grey to white.
        pixels = np.asarray(image)
        bits = next((bits for bits in (8, 12) if pixels.max() < 1 << bits), 16)
        image = Image.fromarray((pixels >> (bits - 8)).clip(0, 255).astype(np.uint8))
    return image.convert("RGB")


def read_image(domain: Domain, path: str) -> Image.Image:
    if domain.reader is not None:
        return to_rgb(domain.reader(path))
    assert domain.root is not None
    file = domain.root / path
    if path not in domain.digests or not file.is_file():
        return open_image(file)
    content = file.read_bytes()
    if content_digest(content) != domain.digests[path]:
        raise UserError(
            f"{domain.name}: {path} has changed since the run began. Put it back, and resume."
        )
    return open_image(file, io.BytesIO(content))


def to_tensor(image: Image.Image, size: tuple[int, int], resize: str) -> Tensor:
    """3 × H × W uint8. `resize` is bicubic or bilinear."""
    resized = image.resize((size[1], size[0]), Image.Resampling[resize.upper()])
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1)


class ImageCache:
    """Keeps what it decodes until it is full.

    Nothing is evicted: training and scoring go round all images, which would defeat any policy.
    Images lie in large slabs. Allocated one by one between a network's activations, they would
    fragment the heap, and the process would grow to many times the cache's size.
    """

    def __init__(self, size: tuple[int, int], megabytes: int, resize: str = "bicubic") -> None:
        self.size, self.resize = size, resize
        image_bytes = 3 * size[0] * size[1]
        self.capacity = (megabytes << 20) // image_bytes
        self._slab_length = SLAB_BYTES // image_bytes
        self._slabs: list[Tensor] = []
        self._places: dict[tuple[str, str], int] = {}

    def __len__(self) -> int:
        return len(self._places)

    def get(self, domain: Domain, path: str) -> Tensor:
        key = domain.name, path
        if key in self._places:
            return self._slot(self._places[key])
        image = to_tensor(read_image(domain, path), self.size, self.resize)
        with _CACHE_LOCK:
            if key not in self._places and len(self) < self.capacity:
                if len(self) % self._slab_length == 0:
                    slab = torch.empty(self._slab_length, *self.size, 3, dtype=torch.uint8)
                    self._slabs.append(slab.permute(0, 3, 1, 2))
                self._slot(len(self)).copy_(image)
                self._places[key] = len(self)
        return image

    def clear(self) -> None:
        self._places.clear()
        self._slabs.clear()

    def _slot(self, place: int) -> Tensor:
        return self._slabs[place // self._slab_length][place % self._slab_length]
