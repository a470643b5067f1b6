"""Reading what users save, and writing so that a crash leaves no half file."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes
from platformdirs import user_cache_path

from lreid_plugins._utils.errors import TrainingError, UserError

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
# Only these can be told from their bytes. A code page would be a guess, which garbles names.
ENCODINGS = ["utf_8", "utf_16"]


def expanded(path: PathLike) -> Path:
    """With ~ as the home folder. Unlike Path's own, it takes an unknown ~name as it stands."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def absolute(path: PathLike) -> Path:
    """Links are kept, so that a folder has the name that the user knows it by."""
    return Path(os.path.normpath(expanded(path).absolute()))


def relative_to(path: PathLike, folder: Path) -> str:
    """A path that still leads there once both have been moved or copied together."""
    try:
        return Path(os.path.relpath(expanded(path).resolve(), folder.resolve())).as_posix()
    except ValueError:  # On Windows, it lies on another drive.
        return absolute(path).as_posix()


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a user's file, with every kind of line end as a newline."""
    try:
        if path.stat().st_size > max_bytes:
            raise UserError(f"{path} is larger than the limit of {max_bytes >> 20} MiB.")
        text = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1.0).best()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if text is None:
        raise UserError(f"{path} is not Unicode text. Save it as UTF-8 (in Excel: CSV UTF-8).")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Makes the file's folder, and explains a failure to write it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise TrainingError(
            f"Cannot write {path}: {error.strerror or error}. Nothing written earlier is harmed; "
            "free some space or check the permissions, then try again."
        ) from error


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    with writing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def write_json(path: Path, content: Any, indent: int | None = 1) -> None:
    write_bytes(path, json.dumps(content, indent=indent, allow_nan=False).encode() + b"\n")


def read_json(path: Path, version_key: str, newest: int) -> dict[str, Any]:
    """One of this project's own versioned JSON files."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}. Restore it from a copy.") from error
    check_version(path, content, version_key, newest)
    return content


def check_version(path: Path, content: Any, key: str, newest: int) -> None:
    if not isinstance(content, dict) or not isinstance(content.get(key), int):
        raise UserError(f"{path} is damaged, or was not written by lreid_plugins: no {key} number.")
    if content[key] > newest:
        raise NewerFormatError(
            f"{path} has format {content[key]}, and this release reads up to {newest}. "
            "Upgrade lreid_plugins to open it."
        )


class NewerFormatError(UserError):
    """A file from a later release. Unlike a damaged one, it must never be passed over."""


def cache_folder() -> Path:
    """Where prepared data sets are kept: never inside a data folder."""
    return Path(os.environ.get("LREID_CACHE") or user_cache_path("lreid_plugins"))
