"""Plumbing that knows nothing of re-identification. What needs no torch is gathered here."""

from lreid_plugins._utils.errors import Interrupted, TrainingError, UserError, refuse, unknown
from lreid_plugins._utils.files import PathLike, absolute, expanded, read_text, write_bytes
from lreid_plugins._utils.hashing import digest, seed_for, shuffled
