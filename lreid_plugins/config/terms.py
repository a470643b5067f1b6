"""How a setting or an option counts when stored runs are compared with new ones."""

from dataclasses import MISSING
from typing import Any, Self

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


class Terms(BaseModel):
    """Declared beside each setting and option, so that adding one breaks no stored run."""

    affects_scores: bool = True
    absent: Any = None
    """What a file without it means, as JSON."""
    added: bool = False
    """Whether `absent` was declared. At that value it is left out of the names of stored files."""

    @classmethod
    def of(cls, default: Any, affects_scores: bool = True, absent: Any = MISSING) -> Self:
        meant = to_jsonable_python(
            default if absent is MISSING else absent, fallback=lambda _: None
        )
        return cls(affects_scores=affects_scores, absent=meant, added=absent is not MISSING)

    def is_filed(self, value: Any) -> bool:
        return self.affects_scores and not (self.added and value == self.absent)
