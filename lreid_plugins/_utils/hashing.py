"""Digests of plain data, and the seeds and orders that derive from them.

Nothing here depends on the process, the platform or a library's random generator.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def digest(*parts: object) -> str:
    """A short hexadecimal digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def seed_for(*key: object) -> int:
    """A seed that depends on the key alone, such as (seed, step, iteration, purpose)."""
    return int(digest(*key), 16) >> 1


def shuffled(items: Iterable[T], *key: object) -> list[T]:
    """The items in a random order that is the same for one key on every machine."""
    return sorted(items, key=lambda item: digest(*key, item))


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
