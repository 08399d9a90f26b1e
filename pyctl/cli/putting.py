"""The commands that add jobs, now or on a schedule."""

import codecs
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from pyctl.cli import output
from pyctl.cli.options import (
    confirm_option,
    delay_option,
    job_commands,
    job_terms_options,
    json_option,
    seconds_option,
    token_option,
    tube_argument,
)
from pyctl.core.errors import Error, NotFoundError

if TYPE_CHECKING:
    from pyctl import Client

commands: list[click.Command] = []
job_command = job_commands(commands)
schedule_argument = click.argument("schedule")


def _time(text: str) -> float | datetime:
    # With fewer digits it is a date or a duration, not a time in the 1970s.
    if re.fullmatch(r"[0-9]{10}(\.[0-9]+)?", text):
        return float(text)
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text.upper())).tzinfo:
            return time
    raise ValueError("give Unix seconds, or a time with a zone such as 2030-01-31T09:00Z.")


@job_command("put")
@tube_argument
@click.argument("bodies", metavar="[BODY]...", type=os.fsencode, nargs=-1)
@click.option("--lines", is_flag=True, help="Put one job for each line of standard input.")
@delay_option
@click.option(
    "--at", type=_time, metavar="TIME", help="When it is ready: ISO 8601 or Unix seconds."
)
@job_terms_options
@click.option(
    "--unique", type=os.fsencode, metavar="KEY", help="Put nothing if a job has this key."
)
@seconds_option("--unique-for", "How long the key is held.")
@token_option
@confirm_option
@json_option
def put(
    queue: "Client",
    tube: str,
    bodies: Sequence[bytes],
    lines: bool,
    unique: bytes | None,
    unique_for: float | None,
    as_json: bool,
    **terms: Any,
) -> None:
    """Add a job for each BODY, or one from standard input, and print the ids."""
    if bodies and lines:
        raise click.UsageError("--lines reads standard input, so it takes no BODY.")
    if unique is None and unique_for is not None:
        raise click.UsageError("--unique-for needs --unique.")
    bodies = bodies or _read_bodies(lines)
    if unique is not None and len(bodies) != 1:
        raise click.UsageError("--unique needs exactly one body.")
    try:
        if unique is None:
            _print_ids(queue.put_many(tube, bodies, **terms), True, as_json)
        else:
            result = queue.put_unique(tube, bodies[0], unique, unique_for=unique_for, **terms)
            _print_ids([result.id], result.created, as_json)
    except Error as error:
        if error.completed:
            _print_ids(error.completed, True, as_json)
            error.add_note(f"The first {len(error.completed)} of {len(bodies)} jobs were put.")
        raise


def _read_bodies(lines: bool) -> list[bytes]:
    data = sys.stdin.buffer.read()
    if not lines:
        return [data]
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise click.UsageError("Standard input is UTF-16; save it as UTF-8 to use --lines.")
    return [line for line in data.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()]


def _print_ids(ids: Sequence[int], created: bool, as_json: bool) -> None:
    if as_json:
        output.print_json({"ids": ids, "created": created})
    elif ids:
        click.echo("\n".join(map(str, ids)))


@job_command("schedule")
@tube_argument
@schedule_argument
@click.argument("body", type=os.fsencode, required=False)
@seconds_option("--every", "The interval.")
@click.option("--cron", metavar="RULE", help='A cron rule, such as "30 2 * * *".')
@click.option("--zone", help="The rule's time zone, such as America/New_York.  [default: UTC]")
@click.option("--overlap", is_flag=True, help="Put a job even if the last one has not ended.")
@job_terms_options
@confirm_option
def schedule(queue: "Client", tube: str, schedule: str, body: bytes | None, **rule: Any) -> None:
    """Define or redefine a schedule, which puts BODY, or else standard input, at each tick."""
    if (rule["every"] is None) == (rule["cron"] is None):
        raise click.UsageError("Give either --every or --cron.")
    queue.schedule(tube, schedule, sys.stdin.buffer.read() if body is None else body, **rule)


@job_command("unschedule")
@tube_argument
@schedule_argument
def unschedule(queue: "Client", tube: str, schedule: str) -> None:
    """Remove a schedule. Jobs that it has put stay."""
    if not queue.unschedule(tube, schedule):
        raise NotFoundError(f"The tube {tube} has no schedule {schedule}.")


@job_command("run-schedule")
@tube_argument
@schedule_argument
@token_option
@confirm_option
@json_option
def run_schedule(
    queue: "Client", tube: str, schedule: str, token: str | None, as_json: bool
) -> None:
    """Put a schedule's job now, and print its id."""
    output.print_one("id", queue.run_schedule(tube, schedule, token=token), as_json)
