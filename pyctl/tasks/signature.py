"""Checks a job's arguments against a function's signature, alike for a put and for a worker."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from pyctl.spec.limits import MAX_RESULT
from pyctl.tasks import envelope, values
from pyctl.tasks.errors import BadArgumentsError, BadResultError

# A caller chooses which arguments go by position, so a function has several shapes of call.
CACHED_SHAPES = 128

_CHANGED = (
    "JSON would change a value. Bytes, and keys that are not strings, need an annotation that "
    "says so, and NaN, infinity and masked secrets cannot be sent"
)

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Signature:
    def __init__(self, task: str, function: Callable[..., Any]) -> None:
        self._task = task
        self._function = function
        self._signature = inspect.signature(function)
        self._decoder = functools.lru_cache(CACHED_SHAPES)(self._make_decoder)

    def check(self) -> None:
        """Raise TypeError unless JSON can be read as the type of every parameter."""
        for name in self._signature.parameters:
            try:
                values.decoder(self._hints.get(name, Any))
            except (TypeError, NameError) as error:
                raise TypeError(f"The parameter {name} of {self._task}: {error}") from None

    def check_raw(self) -> None:
        """Raise TypeError unless a body alone makes a call."""
        self._parameters(1, ())

    def raw_argument(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) + len(kwargs) != 1:
            raise self._refusal("A raw task is put with its body alone")
        return (*args, *kwargs.values())[0]

    def write(self, args: tuple[Any, ...], kwargs: dict[str, Any], extras: dict[str, Any]) -> bytes:
        """Return the envelope for a call, if a worker would read the same call from it."""
        try:
            body = envelope.write(self._task, args, kwargs, extras)
        except (TypeError, ValueError, RecursionError) as error:
            raise self._refusal(error) from None
        if not values.survives((args, kwargs), self.read(body, len(args), tuple(kwargs))):
            raise self._refusal(_CHANGED)
        return body

    def read(self, body: bytes, count: int, keywords: tuple[str, ...]) -> Arguments:
        """Return the arguments of an envelope that has `count` positional ones and `keywords`."""
        decode = self._decoder(count, keywords)
        try:
            call = decode(body)
        except (ValueError, RecursionError) as error:
            raise self._refusal(self._with_names(str(error), count)) from None
        return call.args, call.kwargs

    def write_result(self, value: Any) -> bytes:
        try:
            result = values.encode(value)
            if len(result) > MAX_RESULT:
                raise ValueError(f"It has {len(result)} bytes, and the limit is {MAX_RESULT}")
            if not values.survives(value, self._result_decoder(result)):
                raise ValueError(_CHANGED)
        except (TypeError, ValueError, RecursionError) as error:
            raise BadResultError(f"The result of {self._task} cannot be kept: {error}.") from None
        return result

    def read_result(self, result: bytes) -> Any:
        try:
            return self._result_decoder(result)
        except ValueError as error:
            raise BadResultError(f"The result of {self._task} does not fit: {error}.") from None

    @functools.cached_property
    def _result_decoder(self) -> Callable[[bytes], Any]:
        return values.decoder(self._hints.get("return", Any))

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        # Not at definition, because an annotation may name a class further down its module.
        try:
            return typing.get_type_hints(self._function, include_extras=True)
        except NameError as error:
            raise TypeError(
                f"The annotations of {self._task} are needed at run time, but {error}."
            ) from None

    def _make_decoder(self, count: int, keywords: tuple[str, ...]) -> Callable[[bytes], Any]:
        kinds = {
            place: self._hints.get(name, Any)
            for place, name in self._parameters(count, keywords).items()
        }
        by_position = tuple.__class_getitem__(tuple(kinds[index] for index in range(count)))
        typed_dict: Any = typing.TypedDict
        by_keyword = typed_dict("Keywords", {keyword: kinds[keyword] for keyword in keywords})
        fields: list[Any] = [("args", by_position, ()), ("kwargs", by_keyword, {})]
        return values.decoder(msgspec.defstruct("Call", fields))

    def _parameters(self, count: int, keywords: tuple[str, ...]) -> dict[int | str, str]:
        """Return the parameter that takes each position and keyword."""
        try:
            bound = self._signature.bind(*range(count), **{word: word for word in keywords})
        except TypeError as error:
            raise self._refusal(error) from None
        return {
            place: name
            for name, places in bound.arguments.items()
            for place in (places if isinstance(places, tuple | dict) else [places])
        }

    def _with_names(self, message: str, count: int) -> str:
        """Replace msgspec's path to an argument by the parameter's name."""
        names = list(self._signature.parameters.values())[:count]
        for index, parameter in enumerate(names):
            if parameter.kind is parameter.VAR_POSITIONAL:
                break
            message = message.replace(f"`$.args[{index}]", f"`{parameter.name}")
        return re.sub(r"`\$\.(kwargs\.)?", "`", message)

    def _refusal(self, reason: object) -> BadArgumentsError:
        return BadArgumentsError(f"Bad arguments for {self._task}: {reason}.")
