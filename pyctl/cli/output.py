"""Everything that commands print. Users' text cannot steer a terminal, and JSON is exact."""

import base64
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from pyctl.core.text import printable as printable

# Folding cells to a terminal's width takes half a millisecond a row.
_MOST_FOLDED_ROWS = 500
_LOGIN = re.compile(r"(?<=://)\S*(?=@)|(?<=password=)[^\s&']+")


def print_line(value: object) -> None:
    click.echo(printable(value))


def complain(message: str) -> None:
    """Print one line on standard error. A URL given in the wrong place loses its password."""
    message = _LOGIN.sub("...", message)
    click.echo(f"pyctl: {printable(' '.join(message.split()))}", err=True)


def print_json(value: object) -> None:
    """Print one line of JSON. Bytes become a string if UTF-8, and else `{"base64": ...}`."""
    click.echo(json.dumps(value, default=_bytes_as_json))


def _bytes_as_json(value: bytes) -> object:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}


def print_body(body: bytes, newline: bool = False) -> None:
    """Write the exact bytes to a pipe or file, and harmless text to a terminal."""
    if sys.stdout.isatty():
        click.echo(printable(body, keep="\n\t"))
    else:
        click.echo(body, nl=newline)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, under `headers` if any. In a pipe, each row stays on one line."""
    cells = [[printable(value) for value in row] for row in rows]
    if sys.stdout.isatty() and len(cells) <= _MOST_FOLDED_ROWS:
        _print_folded(headers, cells)
        return
    from rich.cells import cell_len

    if headers:
        cells.insert(0, [printable(header) for header in headers])
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for *leading, last in cells:
        pairs = zip(leading, widths, strict=False)
        click.echo(
            "".join(cell + " " * (width - cell_len(cell) + 2) for cell, width in pairs) + last
        )


def _print_folded(headers: Sequence[str], cells: Sequence[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=bool(headers))
    for header in headers or [""] * max(map(len, cells), default=0):
        table.add_column(Text(printable(header)), overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    Console().print(table)


def print_rows(rows: Sequence[Mapping[str, object]], as_json: bool) -> None:
    """Print records that have the same keys, as a table or a JSON array."""
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), [list(row.values()) for row in rows])


def print_map(values: Mapping[str, object], as_json: bool) -> None:
    """Print one record, as a name and value on each line or a JSON object."""
    if as_json:
        print_json(values)
    else:
        print_table((), values.items())


def print_one(key: str, value: object, as_json: bool) -> None:
    """Print a value alone, or as a JSON object with one key."""
    if as_json:
        print_json({key: value})
    else:
        print_line(value)


def report_each(ids: Sequence[int], flags: Sequence[bool], fault: str, as_json: bool) -> None:
    """Report a command that worked on some ids, and fail with `fault` if it missed any."""
    results = list(zip(ids, flags, strict=True))
    if as_json:
        print_json([{"id": job_id, "ok": flag} for job_id, flag in results])
    if missed := [str(job_id) for job_id, flag in results if not flag]:
        raise click.ClickException(f"{fault}: {', '.join(missed)}.")
