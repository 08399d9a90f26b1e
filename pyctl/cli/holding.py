"""The commands that reserve jobs and act under a lease."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from pyctl.cli import output
from pyctl.cli.options import (
    delay_option,
    id_argument,
    ids_argument,
    job_commands,
    json_option,
    lease_argument,
    priority_option,
    seconds_option,
    tube_argument,
    worker_option,
)
from pyctl.core.models import Claim, Job

if TYPE_CHECKING:
    from pyctl import Client

commands: list[click.Command] = []
job_command = job_commands(commands)


@job_command("reserve")
@click.argument("tubes", metavar="TUBE...", nargs=-1, required=True)
@click.option("--count", type=int, default=1, help="Take up to this many jobs.")
@seconds_option("--timeout", "How long to wait for a job; inf is for ever.", default=0)
@worker_option
@json_option
def reserve(queue: "Client", tubes: Sequence[str], as_json: bool, **choices: Any) -> None:
    """Take the most urgent ready jobs.

    Each prints as a line of TUBE LEASE ID BYTES, then the body and a newline.
    """
    jobs = queue.reserve_many(*tubes, **choices)
    if as_json:
        output.print_json([job._asdict() for job in jobs])
        return
    for job in jobs:
        _print_job(job)
    if not jobs:
        output.complain("No job is ready.")


@job_command("reserve-job")
@tube_argument
@id_argument
@worker_option
@json_option
def reserve_job(
    queue: "Client", tube: str, job_id: int, worker: bytes | None, as_json: bool
) -> None:
    """Take one ready, delayed or buried job."""
    job = queue.reserve_job(tube, job_id, worker=worker)
    if as_json:
        output.print_json(job._asdict())
    else:
        _print_job(job)


def _print_job(job: Job) -> None:
    output.print_line(f"{job.tube} {job.lease} {job.id} {len(job.body)}")
    output.print_body(job.body, newline=True)


def _add_command_on_several(verb: str, summary: str) -> None:
    def action(queue: "Client", tube: str, lease: str, ids: Sequence[int], as_json: bool) -> None:
        flags = getattr(queue, verb)(*(Claim(tube, job_id, lease) for job_id in ids))
        output.report_each(ids, flags, "Not held under this lease", as_json)

    action.__doc__ = summary
    job_command(verb)(tube_argument(lease_argument(ids_argument(json_option(action)))))


_add_command_on_several("ack", "Finish and remove held jobs.")
_add_command_on_several("touch", "Restart the TTR of held jobs.")
_add_command_on_several("unreserve", "Give back held jobs as if they had not been reserved.")


@job_command("finish")
@tube_argument
@lease_argument
@id_argument
@click.argument("result", type=os.fsencode, required=False)
def finish(queue: "Client", tube: str, lease: str, job_id: int, result: bytes | None) -> None:
    """Finish a held job with RESULT, or else with standard input as its result."""
    queue.finish(Claim(tube, job_id, lease), sys.stdin.buffer.read() if result is None else result)


@job_command("progress")
@tube_argument
@lease_argument
@id_argument
@click.argument("text", type=os.fsencode)
def progress(queue: "Client", tube: str, lease: str, job_id: int, text: bytes) -> None:
    """Note how far a held job has come."""
    queue.progress(Claim(tube, job_id, lease), text)


@job_command("release")
@tube_argument
@lease_argument
@id_argument
@priority_option
@delay_option
def release(queue: "Client", tube: str, lease: str, job_id: int, **changes: Any) -> None:
    """Give a held job back without using an attempt."""
    queue.release(Claim(tube, job_id, lease), **changes)


@job_command("bury")
@tube_argument
@lease_argument
@id_argument
@priority_option
def bury(queue: "Client", tube: str, lease: str, job_id: int, priority: int | None) -> None:
    """Set a held job aside until it is kicked."""
    queue.bury(Claim(tube, job_id, lease), priority=priority)


@job_command("fail")
@tube_argument
@lease_argument
@id_argument
@click.option("--exception", type=os.fsencode, metavar="TYPE", help="The kind of failure.")
@click.option("--error", type=os.fsencode, metavar="TEXT", help="Its message.")
@click.option("--backtrace", type=os.fsencode, metavar="TEXT", help="Where it happened.")
@seconds_option("--delay", "The wait before the retry, in place of the backoff.")
@click.option("--final", is_flag=True, help="Bury the job whatever retries remain.")
@json_option
def fail(queue: "Client", tube: str, lease: str, job_id: int, as_json: bool, **record: Any) -> None:
    """Record a failure, and print the job's new state."""
    output.print_one("state", queue.fail(Claim(tube, job_id, lease), **record), as_json)
