"""A progress bar on standard error, where that is a terminal."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track

T = TypeVar("T")


def with_progress(items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    console = Console(stderr=True)
    return track(
        items,
        escape(title),
        total,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
