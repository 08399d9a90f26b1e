"""A worker's log, as text or as JSON lines, on standard error."""

import json
import logging
import textwrap
from datetime import UTC, datetime
from typing import Any

from pyctl.core.text import printable
from pyctl.tasks import hooks
from pyctl.tasks.running import current
from pyctl.worker.settings import Settings

log = logging.getLogger("pyctl.worker")

_JOB_FIELDS = ("task", "job", "tube", "attempt")


class Formatter(logging.Formatter):
    """Names the job that a record is about, also in the records of a task's own loggers."""

    def __init__(self, worker: str, as_json: bool) -> None:
        super().__init__()
        self._worker = worker
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        about: dict[str, Any] = {}
        if job := current.get():
            about = dict(zip(_JOB_FIELDS, (job.task, job.id, job.tube, job.attempt), strict=True))
        about |= {key: value for key in _JOB_FIELDS if (value := getattr(record, key, None))}
        backtrace = getattr(record, "backtrace", None)
        if record.exc_info:
            backtrace = self.formatException(record.exc_info)
        if self._as_json:
            fields = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            fields |= {"message": record.getMessage(), "worker": self._worker}
            about |= {"backtrace": backtrace} if backtrace else {}
            return json.dumps(fields | {"pid": record.process} | about, default=str)
        labels = "".join(f" {key}={value}" for key, value in about.items())
        line = printable(
            f"{time} {record.levelname} [{record.process}{labels}] {record.getMessage()}"
        )
        if backtrace:
            line += "\n" + textwrap.indent(printable(str(backtrace).rstrip(), keep="\n"), "    ")
        return line


def set_up(settings: Settings, worker: str) -> None:
    """Call after loading the app, whose own handlers stay unless JSON was asked for."""
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(worker, settings.as_json))
    level = settings.log_level.upper()
    logging.basicConfig(handlers=[handler], level=level, force=settings.as_json)
    for logger in (log, hooks.log):
        logger.setLevel(level)
        logger.disabled = False  # By default, dictConfig disables the loggers that it finds.


class Trouble:
    """Logs a repeated operation's failure when it begins or changes, and when it ends."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._last: type[Exception] | None = None

    def note(self, error: Exception) -> None:
        if type(error) is not self._last:
            log.warning("Cannot %s, and will keep trying: %s", self._what, error)
        self._last = type(error)

    def clear(self) -> None:
        if self._last:
            log.info("Able to %s again", self._what)
            self._last = None
