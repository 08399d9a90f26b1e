"""Limits and defaults that the Lua library, the module, the clients and the docs share."""

VERSION = "0.1.0"
FORMAT_VERSION = 1

SLOTS = 16384
IDS_PER_SLOT = 2**39

MAX_TUBE_NAME = 200
MAX_BATCH = 1000
MAX_MIXED_BATCH = 250
MAX_WATCHED = 1000
MAX_WORDS = MAX_BATCH + 32
MAX_PRIORITY = 2**32 - 1
MAX_SECONDS = 2**32 - 1
MAX_RETRIES = 1_000_000
MAX_LABEL = 512
MAX_TRIAGE = 200
MAX_SCHEDULE_BODY = 64 * 1024
MAX_SCHEDULE_TIMES = 1000
MAX_RESULT = 1024 * 1024
MAX_FAILURE_TEXT = 64 * 1024
MAX_INLINE_BODY = 1024
REPLY_BUDGET = 1024 * 1024

DEFAULT_PRIORITY = 1024
DEFAULT_TTR = 60
DEFAULT_BACKOFF = 1
DEFAULT_MAX_BACKOFF = 3600
DEFAULT_MAX_BODY = 16 * 1024 * 1024
DEFAULT_WORKER_TTL = 8

TOKEN_SECONDS = 180
ORIGIN_SECONDS = 7 * 24 * 3600
SILENT_WORKER_SECONDS = 24 * 3600


def as_dict() -> dict[str, int]:
    """Return the numeric constants by name, for the generated Lua and C."""
    return {name: value for name, value in globals().items() if isinstance(value, int)}
