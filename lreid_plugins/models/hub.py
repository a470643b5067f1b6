"""Files from a model hub, with the true cause when they cannot be had."""

from collections.abc import Sequence
from concurrent.futures import Future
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
    RepositoryNotFoundError,
)

from lreid_plugins._utils import UserError

HUB_ID = r"\w[\w.-]*/\w[\w.-]*"
PATIENCE = 8


def hub_file(source: str, names: Sequence[str], offline_advice: str) -> Path:
    """The first of these files that the model `source` has, from the cache or else the hub."""
    for name in names:
        if isinstance(cached := try_to_load_from_cache(source, name), str):
            return Path(cached)
    refusals = []
    for name in names:
        try:
            _ask(source, name).result(timeout=PATIENCE)
            return Path(hf_hub_download(source, name))
        except (HfHubHTTPError, EntryNotFoundError) as error:
            refusals.append(error)
        except Exception as error:  # The client has many kinds for a network that is not there.
            raise UserError(
                f"{source} is not cached, and the hub cannot be reached ({type(error).__name__}). "
                "On a machine with a network, download\n"
                f"  https://huggingface.co/{source}/resolve/main/{name}\n{offline_advice}"
            ) from error
    raise UserError(_cause(source, names, refusals[0])) from refusals[0]


def _cause(source: str, names: Sequence[str], error: Exception) -> str:
    if isinstance(error, GatedRepoError):
        return (
            f"{source} is gated. Accept its terms at https://huggingface.co/{source}, and log in "
            "with `hf auth login` or HF_TOKEN."
        )
    if isinstance(error, RepositoryNotFoundError):
        return (
            f"The hub has no model {source}. Check its spelling or, if it is private, log in with "
            "`hf auth login` or HF_TOKEN."
        )
    if isinstance(error, EntryNotFoundError):
        return f"{source} on the hub has no {' or '.join(names)}. Download its file, and give that."
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"The hub refused {source}, with status {status}. Check its spelling and your access."


def _ask(source: str, name: str) -> Future[object]:
    """Ask on a thread that can be abandoned: offline, the client's retries take minutes."""
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(get_hf_file_metadata(hf_hub_url(source, name)))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=ask, daemon=True).start()
    return answer
