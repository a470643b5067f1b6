"""Moments as users write them: a date with a time, a Unix time, or seconds on a camera's clock."""

import re
import time
from datetime import date, datetime, timedelta, timezone
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from lreid_plugins._utils import UserError

NUMBER = re.compile(r"-?\d{1,13}([.,]\d+)?")
UNIX_SECONDS, UNIX_MILLISECONDS = (1e9, 1e10), (1e12, 1e13)
"""From 2001 on. No camera's own clock gets so far."""
COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)(.*)", re.IGNORECASE)
YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ tT]+(\d\d?)(:.*))?")
AGE = re.compile(r"(\d+(?:\.\d+)?) ?(h|d|w|hours?|days?|weeks?)", re.IGNORECASE)
HOURS = {"h": 1, "d": 24, "w": 7 * 24}
RFC_3339 = TypeAdapter(datetime)


class Moment(NamedTuple):
    seconds: float
    """Since 1970, for a date."""
    utc_offset: int | None
    """In seconds. None where the time is no date."""

    def __str__(self) -> str:
        if self.utc_offset is None:
            return f"{self.seconds:.3f}"
        return self.local().isoformat(timespec="milliseconds")

    def local(self) -> datetime:
        """In its own zone."""
        return datetime.fromtimestamp(self.seconds, timezone(timedelta(0, self.utc_offset or 0)))

    @property
    def day(self) -> str:
        """Empty where the time is no date."""
        return "" if self.utc_offset is None else self.local().date().isoformat()

    def later(self, seconds: float) -> "Moment":
        return Moment(self.seconds + seconds, self.utc_offset)


def from_number(number: float) -> Moment:
    """A Unix time is in this machine's zone."""
    if UNIX_MILLISECONDS[0] <= number < UNIX_MILLISECONDS[1]:
        number /= 1000
    if UNIX_SECONDS[0] <= number < UNIX_SECONDS[1]:
        return _of(datetime.fromtimestamp(number).astimezone())
    return Moment(number, None)


def read_moment(given: object, where: str) -> Moment:
    """A date without a zone is in this machine's. `where` begins the message if it is no time."""
    text = f"{given:f}" if isinstance(given, float) else " ".join(str(given).split())
    if NUMBER.fullmatch(text) and not COMPACT_DATE.fullmatch(text):
        moment = from_number(float(text.replace(",", ".")))
        if moment.utc_offset is not None or abs(moment.seconds) < UNIX_SECONDS[0]:
            return moment
    try:
        parsed = RFC_3339.validate_python(_with_dashes_and_zeros(text))
    except ValidationError as error:
        raise UserError(
            f"{where}: {given!r} is no clear time. Write the year first, as in "
            "2026-05-04T09:00:00+02:00, or give seconds."
        ) from error
    if parsed.tzinfo:
        return _of(parsed)
    # Around a change of the clocks, a time comes twice or not at all.
    one, other = (parsed.replace(fold=fold).astimezone() for fold in (0, 1))
    if one != other:
        raise UserError(
            f"{where}: the clocks change at {text}, so it is unclear. Add its offset, as in "
            f"{parsed.isoformat()}{one.isoformat()[-6:]} or {other.isoformat()[-6:]}."
        )
    return _of(one)


def read_limit(given: object, where: str) -> Moment:
    """A moment, or an age such as 30d, which is counted back from now."""
    age = AGE.fullmatch(str(given).strip())
    if age is None:
        return read_moment(given, where)
    return from_number(time.time()).later(-3600 * float(age[1]) * HOURS[age[2][0].lower()])


def read_day(given: object, where: str) -> str:
    day = read_limit(given.isoformat() if isinstance(given, date) else given, where).day
    if not day:
        raise UserError(f"{where}: {given!r} is no date. Write it as 2026-05-04.")
    return day


def _with_dashes_and_zeros(text: str) -> str:
    """The spellings that can mean only one thing, as RFC 3339. Empty for any other."""
    compact = COMPACT.fullmatch(text)
    if compact:
        return compact.expand(r"\1-\2-\3T\4:\5:\6\7")
    match = YEAR_FIRST.fullmatch(text)
    if match is None:
        return ""
    year, month, day, hour, rest = match.groups()
    clock = re.sub(r" ?UTC$", "Z", (rest or ":00").upper())
    clock = re.sub(r"(?<=[+-]\d\d)$", ":00", re.sub(r" (?=[+-])", "", clock))
    return f"{year}-{month:0>2}-{day:0>2}T{hour or 0:0>2}{clock}"


def _of(moment: datetime) -> Moment:
    return Moment(moment.timestamp(), int((moment.utcoffset() or timedelta()).total_seconds()))
