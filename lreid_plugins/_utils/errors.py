"""The errors that reach users as a message instead of a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

MAX_LISTED = 50


class UserError(ValueError):
    """Bad input. The message names the cause and the fix."""


class TrainingError(RuntimeError):
    """A run cannot go on: a loss is not finite, memory ran out, or a write failed."""


class Interrupted(BaseException):
    """A run stopped on request and can be resumed.

    Like KeyboardInterrupt, it passes through `except Exception`.
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that does not exist, with the nearest ones that do."""
    names = sorted(known)
    nearest = get_close_matches(name.lower(), names, n=3)
    hint = f"Did you mean {' or '.join(nearest)}?" if nearest else f"Known: {', '.join(names)}."
    return UserError(f"Unknown {kind} {name!r}. {hint if names else 'There are none.'}")


def refuse(heading: str, problems: Sequence[str]) -> None:
    """Raise one error that lists all the problems, if there are any."""
    if not problems:
        return
    lines = [f"- {problem}".replace("\n", "\n  ") for problem in problems[:MAX_LISTED]]
    if len(problems) > MAX_LISTED:
        lines.append(f"... and {len(problems) - MAX_LISTED:,} more")
    raise UserError("\n".join([heading, *lines]))
