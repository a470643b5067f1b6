"""Moments as users write them: in ISO 8601, or as seconds on a clock of the camera's own."""

import re
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from lreid_plugins._utils import UserError

SECONDS = re.compile(r"-?\d{1,11}([.,]\d+)?")
YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ tT]+(\d\d?)(:.*))?")


class Moment(NamedTuple):
    seconds: float
    """Since 1970, for a date."""
    utc_offset: int | None
    """In seconds. None where the time is no date."""

    def __str__(self) -> str:
        if self.utc_offset is None:
            return f"{self.seconds:.3f}"
        zone = timezone(timedelta(seconds=self.utc_offset))
        return datetime.fromtimestamp(self.seconds, zone).isoformat(timespec="milliseconds")

    def later(self, seconds: float) -> "Moment":
        return Moment(self.seconds + seconds, self.utc_offset)


def read_moment(given: object, where: str) -> Moment:
    """A date without a zone is in this machine's. `where` begins the message if it is no time."""
    text = " ".join(str(given).split())
    if SECONDS.fullmatch(text):
        return Moment(float(text.replace(",", ".")), None)
    if match := YEAR_FIRST.fullmatch(text):
        year, month, day, hour, rest = match.groups()
        text = f"{year}-{month:0>2}-{day:0>2}T{hour or 0:0>2}{rest or ''}"
    try:
        moment = datetime.fromisoformat(text.upper())
        moment = moment if moment.tzinfo else moment.astimezone()
    except (ValueError, OverflowError) as error:
        raise UserError(
            f"{where}: {given!r} is no clear time. Write the year first, as in "
            "2026-05-04T09:00:00+02:00, or give seconds."
        ) from error
    return Moment(moment.timestamp(), int((moment.utcoffset() or timedelta()).total_seconds()))
