"""redis-py connects and logs in for both clients. After that, bytes go straight to hiredis."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import hiredis
import redis

from pyctl.core.errors import AccessError, reply_error
from pyctl.core.steps import Exchange, LinkError
from pyctl.core.url import Url

INCOMPLETE = object()


def new_reader() -> hiredis.Reader:
    return hiredis.Reader(replyError=reply_error, notEnoughData=INCOMPLETE)


@contextmanager
def connecting(library: ModuleType, url: Url, step: Exchange) -> Iterator[Any]:
    """Give a connection of `redis` or `redis.asyncio` to connect, and translate its errors."""
    address = step.address
    kind = library.SSLConnection if url.tls else library.Connection
    if not address.port:
        kind = library.UnixDomainSocketConnection
    try:
        yield kind(**url.options_for(address, step.sentinel), driver_info=None)
    except redis.AuthenticationError as error:
        code = error.status_code if error.status_code in AccessError.codes else "WRONGPASS"
        raise AccessError(f"{code} {address} refused the login: {error}") from None
    except redis.ResponseError as error:
        code = error.status_code or "ERR"
        raise reply_error(f"{code} {str(error).removeprefix(f'{code} ')}") from None
    except (redis.RedisError, OSError) as error:
        raise LinkError(address, error.__cause__ or error, sent=False) from None
