"""The job commands."""

import codecs
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

import pyctl
from pyctl.cli import output
from pyctl.cli.options import json_option, name_option, url_option
from pyctl.core.errors import Error, NotFoundError, UnknownOutcomeError
from pyctl.core.models import Claim, Job
from pyctl.core.url import DEFAULT_DEADLINE, Url
from pyctl.spec.name import ModuleName

if TYPE_CHECKING:
    from pyctl import Client

Action = Callable[..., None]

commands: list[click.Command] = []

tube_argument = click.argument("tube")
lease_argument = click.argument("lease")
id_argument = click.argument("job_id", metavar="ID", type=int)
ids_argument = click.argument("ids", metavar="ID...", type=int, nargs=-1, required=True)
priority_option = click.option("--priority", type=int, help="The lowest number goes first.")
worker_option = click.option("--worker", type=os.fsencode, metavar="NAME", help="Who holds it.")


def seconds_option(flag: str, text: str, **settings: Any) -> Callable[[Action], Action]:
    return click.option(flag, type=float, metavar="SECONDS", help=text, **settings)


delay_option = seconds_option("--delay", "How long until the job is ready.")
deadline_option = seconds_option(
    "--deadline",
    "How long to retry.",
    default=DEFAULT_DEADLINE,
    envvar="PYCTL_DEADLINE",
    show_default=True,
    show_envvar=True,
)


def job_command(verb: str) -> Callable[[Action], Action]:
    """Register a command whose first argument is a client."""

    def register(action: Action) -> Action:
        @functools.wraps(action)
        def run(
            url: Url, name: ModuleName, deadline: float, confirm: bool = True, **given: Any
        ) -> None:
            with pyctl.Client(url, name.text, deadline=deadline, confirm=confirm) as queue:
                action(queue, **given)

        command = click.command(verb)(run)
        for option in (url_option, name_option, deadline_option):
            option(command)
        commands.append(command)
        return action

    return register


@job_command("put")
@tube_argument
@click.argument("bodies", metavar="[BODY]...", type=os.fsencode, nargs=-1)
@click.option("--lines", is_flag=True, help="Put one job for each line of standard input.")
@priority_option
@delay_option
@seconds_option("--ttr", "How long a worker may hold the job.")
@click.option("--retries", type=int, help="How often the job runs again after failing.")
@seconds_option("--backoff", "The wait before the first retry.")
@click.option(
    "--unique", type=os.fsencode, metavar="KEY", help="Put nothing if a job has this key."
)
@seconds_option("--unique-for", "How long the key is held.")
@click.option("--token", help="Makes this call safe to repeat for a few minutes.")
@click.option("--confirm/--no-confirm", default=True, help="Wait for the replicas (the default).")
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
        if isinstance(error, UnknownOutcomeError):
            error.add_note(f"It is safe to repeat now with --token {error.token}")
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


@job_command("ack")
@tube_argument
@lease_argument
@ids_argument
@json_option
def ack(queue: "Client", tube: str, lease: str, ids: Sequence[int], as_json: bool) -> None:
    """Finish and remove held jobs."""
    flags = queue.ack(*(Claim(tube, job_id, lease) for job_id in ids))
    _report_each(ids, flags, "Not held under this lease", as_json)


@job_command("touch")
@tube_argument
@lease_argument
@ids_argument
@json_option
def touch(queue: "Client", tube: str, lease: str, ids: Sequence[int], as_json: bool) -> None:
    """Restart the TTR of held jobs."""
    flags = queue.touch(*(Claim(tube, job_id, lease) for job_id in ids))
    _report_each(ids, flags, "Not held under this lease", as_json)


@job_command("delete")
@tube_argument
@ids_argument
@json_option
def delete(queue: "Client", tube: str, ids: Sequence[int], as_json: bool) -> None:
    """Remove jobs that nobody holds."""
    _report_each(ids, queue.delete(tube, *ids), "Held, or not in this tube", as_json)


def _report_each(ids: Sequence[int], flags: Sequence[bool], fault: str, as_json: bool) -> None:
    results = list(zip(ids, flags, strict=True))
    if as_json:
        output.print_json([{"id": job_id, "ok": flag} for job_id, flag in results])
    if missed := [str(job_id) for job_id, flag in results if not flag]:
        raise Error(f"{fault}: {', '.join(missed)}.")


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
@json_option
def fail(queue: "Client", tube: str, lease: str, job_id: int, as_json: bool, **record: Any) -> None:
    """Record a failure, and print the job's new state."""
    _print_one("state", queue.fail(Claim(tube, job_id, lease), **record), as_json)


@job_command("kick")
@tube_argument
@click.argument("count", type=int)
@json_option
def kick(queue: "Client", tube: str, count: int, as_json: bool) -> None:
    """Make up to COUNT buried jobs ready, or delayed ones if none is buried."""
    _print_one("kicked", queue.kick(tube, count), as_json)


@job_command("kick-job")
@tube_argument
@id_argument
def kick_job(queue: "Client", tube: str, job_id: int) -> None:
    """Make one buried or delayed job ready."""
    queue.kick_job(tube, job_id)


@job_command("peek")
@tube_argument
@click.argument("which", metavar="[ID|ready|delayed|buried]", default="ready")
@json_option
def peek(queue: "Client", tube: str, which: Any, as_json: bool) -> None:
    """Print a job's body without changing the job."""
    job = queue.peek(tube, which)
    if job is None:
        what = f"job {which}" if which.isdecimal() else f"{which.lower()} job"
        raise NotFoundError(f"The tube {tube} has no {what}.")
    if as_json:
        output.print_json(job._asdict())
        return
    if sys.stdout.isatty():
        output.print_line(f"{tube} {job.id} {len(job.body)}")
    output.print_body(job.body)


@job_command("pause")
@tube_argument
@click.argument("seconds", type=float, required=False)
def pause(queue: "Client", tube: str, seconds: float | None) -> None:
    """Stop a tube from handing out jobs, for SECONDS or until it is resumed."""
    queue.pause(tube, seconds)


@job_command("resume")
@tube_argument
def resume(queue: "Client", tube: str) -> None:
    """End a pause."""
    queue.resume(tube)


@job_command("drop")
@tube_argument
@json_option
def drop(queue: "Client", tube: str, as_json: bool) -> None:
    """Remove a tube with its jobs, and print how many it had."""
    _print_one("dropped", queue.drop(tube), as_json)


@job_command("stats")
@click.argument("tube", required=False)
@click.argument("job_id", metavar="[ID]", type=int, required=False)
@json_option
def stats(queue: "Client", tube: str | None, job_id: int | None, as_json: bool) -> None:
    """Describe the whole queue, a tube or a job."""
    if tube is None:
        output.print_map(queue.stats(), as_json)
    elif job_id is None:
        output.print_map(queue.stats_tube(tube), as_json)
    else:
        output.print_map(queue.stats_job(tube, job_id), as_json)


@job_command("tubes")
@click.option("--nonempty", is_flag=True, help="Only tubes that have jobs.")
@json_option
def tubes(queue: "Client", nonempty: bool, as_json: bool) -> None:
    """List the tubes."""
    names = queue.tubes(nonempty=nonempty)
    if as_json:
        output.print_json(names)
        return
    for name in names:
        output.print_line(name)


@job_command("find")
@id_argument
@json_option
def find(queue: "Client", job_id: int, as_json: bool) -> None:
    """Print the name of the tube that has a job."""
    _print_one("tube", queue.find(job_id), as_json)


def _print_one(key: str, value: object, as_json: bool) -> None:
    if as_json:
        output.print_json({key: value})
    else:
        output.print_line(value)
