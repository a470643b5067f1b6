"""Releases that come as MATLAB files, and the cache of crops made from them."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from lreid_plugins._utils import UserError, write_bytes
from lreid_plugins._utils.files import cache_folder

COMPLETE = "complete"


@contextmanager
def as_released(path: Path) -> Iterator[None]:
    """Whatever a reader trips over inside the block is the file's fault."""
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, LookupError, TypeError, NotImplementedError) as error:
        raise UserError(
            f"{path} is damaged, or is not the released file ({error!r}). Unpack it again."
        ) from error


@contextmanager
def matlab_file(path: Path, **options: Any) -> Iterator[dict[str, Any]]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    with as_released(path):
        try:
            content = loadmat(path, **options)
        except MatReadError as error:
            raise ValueError(str(error)) from error
        yield content


def crops_folder(name: str, *sources: Path) -> Path:
    """Named by the release's contents, so it is found again after the data has moved."""
    hasher = hashlib.sha256()
    for source in sources:
        with source.open("rb") as file:
            hasher.update(file.read(1 << 22) + str(source.stat().st_size).encode())
    return cache_folder() / "prepared" / f"{name}-{hasher.hexdigest()[:12]}"


def prepared(name: str, folder: Path) -> Path:
    if not (folder / COMPLETE).exists():
        raise UserError(
            f"{name} is there as its raw release. First run: lreid-bench data prepare {name}"
        )
    return folder


def save_crop(path: Path, image: Image.Image) -> None:
    """Whole or not at all, so that a crop that exists can be skipped next time."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG" if path.suffix == ".png" else "JPEG")
    write_bytes(path, buffer.getvalue())
