"""`pyctl query`."""

import os
from typing import TYPE_CHECKING, Any

import click

from pyctl.cli import output
from pyctl.cli.options import job_commands, json_option, seconds_option

if TYPE_CHECKING:
    from pyctl.client.sync import Client

commands: list[click.Command] = []


@job_commands(commands)("query")
@json_option
@seconds_option("--wait", "How long to wait for the answer.", default=300, show_default=True)
@click.argument("words", metavar="READER [WORD]...", nargs=-1, required=True, type=os.fsencode)
def query(queue: "Client", words: tuple[bytes, ...], wait: float, as_json: bool) -> None:
    """Run a query on all shards, such as: FAILURES GROUP task,exception COUNT TOP 10 count"""
    from pyctl.query import Query

    length = 2 if words[0].upper() in (b"CALL", b"KEY") else 1
    answer = queue.run(Query(words[:length], steps=words[length:]).plan(wait))
    if as_json:
        output.print_json(answer._asdict() | {"errors": [e._asdict() for e in answer.errors]})
    else:
        _print_results(answer.results)
        if answer.cursor:
            output.complain(f"More follow: add AFTER '{output.printable(answer.cursor)}'.")
    if answer.errors:
        first, count = answer.errors[0], sum(error.records for error in answer.errors)
        raise click.ClickException(
            f"Steps failed on {count} of the records; {first.step} said: {first.error}"
        )


# A negative number is a word of the query.
commands[0].context_settings["ignore_unknown_options"] = True


def _print_results(results: list[Any]) -> None:
    if all(isinstance(record, dict) for record in results):
        names = list(dict.fromkeys(name for record in results for name in record))
        rows = [[record.get(name) for name in names] for record in results]
    else:
        names, rows = [], [record if isinstance(record, list) else [record] for record in results]
    if rows:
        output.print_table(names, [[_cell(value) for value in row] for row in rows])


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_cell(k)}: {_cell(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_cell, value)) + "]"
    return "-" if value is None else output.printable(value)
