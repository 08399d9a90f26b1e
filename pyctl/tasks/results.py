"""How a job is doing, and what it returned."""

from typing import Any, NamedTuple

from pyctl.core import codec
from pyctl.core.models import Outcome
from pyctl.tasks.errors import JobFailedError, ResultTimeoutError
from pyctl.tasks.signature import Signature


class Status(NamedTuple):
    """`exception` and `error` are those of the latest failure."""

    state: str
    progress: str | None
    exception: str | None
    error: str | None


def status_of(outcome: Outcome) -> Status:
    return Status(outcome.state, *map(_text, (outcome.progress, outcome.exception, outcome.error)))


def value_of(outcome: Outcome, id: int, signature: Signature) -> Any:
    if outcome.state == "done":
        return None if outcome.result is None else signature.read_result(outcome.result)
    if not outcome.ended:
        raise ResultTimeoutError(f"Job {id} is still {outcome.state}.")
    state, _, exception, error = status_of(outcome)
    reason = "".join(f": {part}" for part in (exception, error) if part and state == "buried")
    message = f"Job {id} is {state}{reason or '.'}"
    raise JobFailedError(message, state, exception, _text(outcome.backtrace))


def _text(value: bytes | None) -> str | None:
    return None if value is None else codec.text(value)
