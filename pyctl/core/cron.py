"""The times of a cron rule. Lua has no zone database, so clients work them out."""

from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from pyctl.spec.limits import MAX_SECONDS

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def times(rule: str, zone: str, after: float, count: int) -> list[int]:
    """Return up to `count` ticks later than `after`, in Unix seconds, or raise ValueError."""
    start = datetime.fromtimestamp(after, _zone(zone))
    try:
        ticks = CronSim(_NICKNAMES.get(rule.strip().lower(), rule), start)
    except CronSimError as error:
        raise ValueError(f"The cron rule {rule!r} is wrong: {str(error).lower()}.") from None
    found: list[int] = []
    for tick in ticks:
        time = int(tick.timestamp())
        if time > MAX_SECONDS or len(found) == count:
            break
        # Around a clock change, cronsim may name a moment twice, or one that has passed.
        if time > (found[-1] if found else after):
            found.append(time)
    return found


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone, such as UTC or America/New_York.") from None
