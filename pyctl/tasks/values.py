"""Python values as JSON: what msgspec supports, and Pydantic models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec


def _dump_model(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"A value of type {type(value).__name__} cannot be written as JSON")


def _load_model(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(msgspec.json.encode(value))
    return value  # msgspec then checks that it is an instance of `kind`.


def _reveal(value: Any) -> Any:
    """What a model or one of its fields really holds: its JSON masks secrets."""
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    return value.get_secret_value() if hasattr(value, "get_secret_value") else str(value)


encode: Callable[[Any], bytes] = msgspec.json.Encoder(enc_hook=_dump_model).encode

_plain = partial(
    msgspec.to_builtins,
    builtin_types=(bytes, bytearray, memoryview),
    enc_hook=_reveal,
    order="deterministic",
)


def decoder(kind: Any) -> Callable[[bytes], Any]:
    """Return what reads JSON as a `kind`, or raises `msgspec.DecodeError`."""
    return msgspec.json.Decoder(kind, dec_hook=_load_model).decode


def survives(sent: Any, received: Any) -> bool:
    """Whether JSON kept a value's meaning. It makes null of NaN, and text of bytes and int keys."""
    return bool(sent == received) or _alike(_plain(sent), _plain(received))


def _alike(sent: Any, received: Any) -> bool:
    if isinstance(sent, list | tuple) and isinstance(received, list | tuple):
        return len(sent) == len(received) and all(map(_alike, sent, received))
    if isinstance(sent, dict) and isinstance(received, dict):
        return all(key in received and _alike(value, received[key]) for key, value in sent.items())
    return bool(sent == received)
