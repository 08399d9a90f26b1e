"""A job's body or result as text, formatted JSON or hex."""

import re
from itertools import accumulate
from typing import NamedTuple

import msgspec

MOST_TEXT, MOST_HEX = 256 * 1024, 16 * 1024
MOST_JSON = 1024 * 1024
# Indenting takes space in the square of the depth.
MOST_DEPTH = 32
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*+"|([][{}])')
_GLYPHS = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))


class Shown(NamedTuple):
    view: str
    views: list[str]
    content: bytes
    is_cut: bool


def show(body: bytes, wanted: str = "") -> Shown:
    """Use the view that is wanted if it applies, and else the one that suits the body."""
    formatted = _as_json(body)
    views = ["json", "text", "hex"] if formatted else ["text", "hex"]
    view = wanted if wanted in views else "hex" if _is_binary(body) else views[0]
    if view == "hex":
        return Shown(view, views, _as_hex(body[:MOST_HEX]), len(body) > MOST_HEX)
    text = formatted if formatted and view == "json" else body
    return Shown(view, views, text[:MOST_TEXT], len(text) > MOST_TEXT)


def _is_binary(body: bytes) -> bool:
    try:
        return "\0" in body.decode()
    except UnicodeDecodeError:
        return True


def _as_json(body: bytes) -> bytes | None:
    """Only white space changes, so large numbers and repeated keys stay as they are."""
    if len(body) > MOST_JSON:
        return None
    try:
        compact = msgspec.json.format(body, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return None
    brackets = b"".join(_STRING_OR_BRACKET.findall(compact))
    depth = max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0)
    return msgspec.json.format(body, indent=2) if 0 < depth <= MOST_DEPTH else None


def _as_hex(body: bytes) -> bytes:
    rows = ((start, body[start : start + 16]) for start in range(0, len(body), 16))
    return b"\n".join(
        b"%08x  %-47b  %b" % (start, row.hex(" ").encode(), row.translate(_GLYPHS))
        for start, row in rows
    )
