"""Keeping glibc from handing the activations' memory back to the system after each pass."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
LARGEST_MMAP_THRESHOLD = 32 << 20
DEFAULT_MMAP_MAX = 65536
KEPT_BYTES = 1 << 30
NEVER = -1

_lock = threading.Lock()
_open_blocks = 0


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_small_blocks() -> None:
    """For the rest of the process, up to a gigabyte of freed blocks is used again."""
    if glibc := _glibc():
        glibc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        glibc.mallopt(M_MMAP_THRESHOLD, LARGEST_MMAP_THRESHOLD)


@contextmanager
def keeping_all_blocks() -> Iterator[None]:
    """Inside, even the largest blocks come from the heap. Afterwards the heap is given back.

    glibc maps each block of over 32 MiB anew, so the kernel would fault in and clear most of a
    ResNet-50's activations in every iteration.
    """
    global _open_blocks
    glibc = _glibc()
    if glibc is None:
        yield
        return
    with _lock:
        _open_blocks += 1
        glibc.mallopt(M_MMAP_MAX, 0)
        glibc.mallopt(M_TRIM_THRESHOLD, NEVER)
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                glibc.mallopt(M_MMAP_MAX, DEFAULT_MMAP_MAX)
                glibc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
                glibc.malloc_trim(ctypes.c_size_t(KEPT_BYTES))
