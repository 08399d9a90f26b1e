"""Export and import, as JSON Lines."""

import codecs
import functools
import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple, TypeAlias

import msgspec

from pyctl.admin import portable, search
from pyctl.admin.portable import Portable, as_bytes
from pyctl.admin.reading import wire_names
from pyctl.admin.search import JobFilter
from pyctl.client.sync import Client
from pyctl.core import codec
from pyctl.core.chunks import chunks
from pyctl.core.errors import AccessError, CommandError, Error, NotFoundError
from pyctl.spec.limits import MAX_BATCH, MAX_FAILURE_TEXT

Meter: TypeAlias = Callable[[str, int, int | None], None]
"""Is told the stage, how many jobs it has done, and their total if that is known."""

# JSON may spell one byte as \u0000.
LONGEST_ESCAPE = 6
KNOWN_TUBES = 65536

# Not strict, so that 10.0 and "10" are 10, as data tools write it.
_decode = msgspec.json.Decoder(Portable, strict=False).decode


class BadLineError(Error):
    """A line of an import is wrong. Nothing was written."""

    def __init__(self, number: int, fault: object) -> None:
        self.number = number
        super().__init__(f"Line {number}: {str(fault).rstrip('.')}. Nothing was imported.")


class Imported(NamedTuple):
    """`skipped` jobs had been imported before, or have a unique key that another job holds."""

    jobs: int
    created: int
    skipped: int


class _Line(NamedTuple):
    number: int
    size: int
    job: Portable


def export(client: Client, where: JobFilter, out: IO[bytes], meter: Meter | None) -> int:
    written, sweep = 0, search.Sweep(client, where)
    for rows in sweep.pages(lambda jobs: jobs.rows(*wire_names(portable.FIELDS))):
        for row in rows:
            job = portable.from_fields(dict(zip(portable.FIELDS, row, strict=True)))
            out.write(portable.encode(job) + b"\n")
        written += len(rows)
        if meter:
            meter("exporting", sweep.scanned, sweep.scope)
    return written


class Import:
    def __init__(self, client: Client, to: str | None, label: str, meter: Meter | None) -> None:
        self._client, self._to, self._label = client, to, label
        self._meter: Meter = meter or (lambda *_: None)
        totals = codec.stats(client.command("STATS", None, "LOCAL"))
        self._max_body = int(totals["max-job-size"] or 0)
        self._check_tube = functools.lru_cache(KNOWN_TUBES)(self._ask_about_tube)
        if to is not None:
            self._check_tube(to)

    def run(self, source: IO[bytes], dry_run: bool) -> Imported:
        with ExitStack() as stack:
            if not dry_run and not source.seekable():
                spool = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(source, spool)
                spool.seek(0)
                source = spool
            start = 0 if dry_run else source.tell()
            count, digest = self._check(source)
            if dry_run:
                return Imported(count, 0, 0)
            source.seek(start)
            return self._write(source, count, digest)

    def _ask_about_tube(self, name: str) -> None:
        """Raise if the server refuses the name, or this user."""
        with suppress(NotFoundError):
            self._client.stats_tube(name)

    def _lines(self, source: IO[bytes]) -> Iterator[_Line]:
        longest = LONGEST_ESCAPE * (self._max_body + 3 * MAX_FAILURE_TEXT)
        for number, line in enumerate(iter(lambda: source.readline(longest + 1), b""), 1):
            if len(line) > longest:
                raise BadLineError(number, f"it is longer than any job, at over {longest} bytes")
            if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise BadLineError(number, "the file is UTF-16; save it as UTF-8")
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                try:
                    yield _Line(number, len(line), _decode(line))
                except UnicodeDecodeError:
                    raise BadLineError(number, "it is not UTF-8; save the file as that") from None
                except msgspec.DecodeError as error:
                    raise BadLineError(number, _explain(line, error)) from None

    def _check(self, source: IO[bytes]) -> tuple[int, bytes]:
        """Return how many jobs there are, and a digest of them that ignores their spelling."""
        count, digest = 0, hashlib.blake2b()
        for count, (number, _, job) in enumerate(self._lines(source), 1):
            try:
                job.check(self._max_body)
                self._check_tube(self._to or job.tube)
            except (ValueError, CommandError, AccessError) as error:
                raise BadLineError(number, str(error).removeprefix("ERR ")) from None
            digest.update(portable.encode(job))
            if count % MAX_BATCH == 0:
                self._meter("checking", count, None)
        self._meter("checking", count, count)
        return count, digest.digest()

    def _write(self, source: IO[bytes], count: int, digest: bytes) -> Imported:
        seen = created = 0
        for batch in chunks(self._lines(source), lambda line: line.size, most_items=MAX_BATCH):
            steps = (
                portable.restore(job, self._to or job.tube, self._origin(job, digest, index))
                for index, (_, _, job) in enumerate(batch, seen)
            )
            for line, outcome in zip(batch, self._client.pipeline(steps), strict=True):
                if isinstance(outcome, Error):
                    outcome.add_note(
                        f"That was line {line.number}. Run the import again to add the rest."
                    )
                    raise outcome
                created += outcome.created
            seen += len(batch)
            self._meter("importing", seen, count)
        return Imported(seen, created, seen - created)

    def _origin(self, job: Portable, digest: bytes, index: int) -> str:
        """Name a job so that a later import knows it, even in another export of its queue."""
        identity = (
            (digest, index)
            if job.id is None
            else (job.tube, job.id, job.created_at_ms, as_bytes(job.body))
        )
        packed = msgspec.msgpack.encode((self._label, *identity))
        return hashlib.blake2b(packed, digest_size=12).hexdigest()


def _explain(line: bytes, error: msgspec.DecodeError) -> str:
    if b"}\r{" in line:
        return "the lines end in CR alone; save the file with LF or CRLF"
    return str(error) if line.startswith(b"{") else "each line must be one JSON object"
