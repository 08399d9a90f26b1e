"""Users' text, made harmless for a terminal or a log."""

import unicodedata

_UNSAFE_CATEGORIES = {"Cc", "Cs", "Zl", "Zp"}
_DIRECTION_CONTROLS = {*map(chr, range(0x202A, 0x202F)), *map(chr, range(0x2066, 0x206A))}


def printable(value: object, keep: str = "") -> str:
    """Return `value` as text, with escapes for invalid UTF-8 and control characters not kept."""
    if value is None:
        return "-"
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    if text.replace(keep, "").isprintable():
        return text
    unsafe = {
        ord(char): char.encode("unicode_escape").decode()
        for char in set(text).difference(keep)
        if unicodedata.category(char) in _UNSAFE_CATEGORIES or char in _DIRECTION_CONTROLS
    }
    return text.translate(unsafe)
