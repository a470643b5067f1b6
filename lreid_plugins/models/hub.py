"""Files from a model hub, with the true cause when they cannot be had."""

import re
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread

from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from lreid_plugins._utils import UserError

HUB_ID = re.compile(r"(?:hf[-_]hub:)?(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?", re.ASCII)
COMMIT = re.compile(r"[0-9a-f]{40}")
PATIENCE = 8
PATIENCE_WITH_A_COPY = 2


def is_hub_id(source: str) -> bool:
    return HUB_ID.fullmatch(source) is not None


def repository_of(source: str) -> str:
    """A hub id without its prefix and its revision. Anything else stays as it is."""
    match = HUB_ID.fullmatch(source)
    return match[1] if match else source


class HubModel:
    """One commit of a model: the newest of its revision or, where the hub is silent, the cached.

    `file` is the first of `names` that it has.
    """

    def __init__(self, source: str, names: Sequence[str], offline_advice: str) -> None:
        match = HUB_ID.fullmatch(source)
        assert match is not None
        self.repository, self._advice = match[1], offline_advice
        self.file = _first_file(self.repository, match[2] or "main", tuple(names), offline_advice)
        self.commit = self.file.parent.name  # The cache has a folder for each commit.

    @property
    def pinned(self) -> str:
        return f"{self.repository}@{self.commit}"

    def other_file(self, name: str) -> Path | None:
        """Of the same commit. None if it has none."""
        cached = try_to_load_from_cache(self.repository, name, revision=self.commit)
        if cached is not None:  # The cache also remembers that a file does not exist.
            return Path(cached) if isinstance(cached, str) else None
        try:
            with suppress(EntryNotFoundError):  # Only the download notes that in the cache.
                _ask(self.repository, name, self.commit).result(timeout=PATIENCE)
            return Path(hf_hub_download(self.repository, name, revision=self.commit))
        except Exception as error:
            if isinstance(error, EntryNotFoundError) and not _is_silence(error):
                return None
            raise _offline(self.repository, name, self.commit, self._advice, error) from error


@cache
def _first_file(repository: str, revision: str, names: tuple[str, ...], advice: str) -> Path:
    """Cached, so that a run asks once, and all its networks begin from one commit."""
    copies = [try_to_load_from_cache(repository, name, revision=revision) for name in names]
    copy = next((Path(path) for path in copies if isinstance(path, str)), None)
    if copy and COMMIT.fullmatch(revision):
        return copy
    refusals = []
    for name in names:
        try:
            _ask(repository, name, revision).result(PATIENCE_WITH_A_COPY if copy else PATIENCE)
            return Path(hf_hub_download(repository, name, revision=revision))
        except Exception as error:
            if not _is_silence(error):
                refusals.append(error)
            elif copy:
                return copy
            else:
                raise _offline(repository, name, revision, advice, error) from error
    if copy:
        return copy
    raise UserError(_cause(repository, names, refusals[0])) from refusals[0]


def _is_silence(error: Exception) -> bool:
    """The client has many kinds of error for a network that is not there."""
    is_answer = isinstance(error, HfHubHTTPError | EntryNotFoundError)
    return isinstance(error, LocalEntryNotFoundError) or not is_answer


def _offline(repository: str, name: str, revision: str, advice: str, error: Exception) -> UserError:
    return UserError(
        f"{repository} is not cached, and the hub cannot be reached ({type(error).__name__}). "
        "On a machine with a network, download\n"
        f"  https://huggingface.co/{repository}/resolve/{revision}/{name}\n{advice}"
    )


def _cause(source: str, names: Sequence[str], error: Exception) -> str:
    if isinstance(error, GatedRepoError):
        return (
            f"{source} is gated. Accept its terms at https://huggingface.co/{source}, and log in "
            "with `hf auth login` or HF_TOKEN."
        )
    if isinstance(error, RevisionNotFoundError):
        return f"{source} on the hub has no such revision. Check what follows the @."
    if isinstance(error, RepositoryNotFoundError):
        return (
            f"The hub has no model {source}. Check its spelling or, if it is private, log in with "
            "`hf auth login` or HF_TOKEN."
        )
    if isinstance(error, EntryNotFoundError):
        return f"{source} on the hub has no {' or '.join(names)}. Download its file, and give that."
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"The hub refused {source}, with status {status}. Check its spelling and your access."


def _ask(source: str, name: str, revision: str) -> Future[object]:
    """Ask on a thread that can be abandoned: offline, the client's retries take minutes."""
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(get_hf_file_metadata(hf_hub_url(source, name, revision=revision)))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=ask, daemon=True).start()
    return answer
