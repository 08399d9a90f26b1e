"""Plain redis-py clients, for commands outside the job commands."""

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from pyctl.core.url import Address, Url


def open_redis(url: Url, address: Address | None = None, **overrides: object) -> redis.Redis:
    """Return a client of `address`, or of the URL's first host, with the URL's settings.

    It connects on first use, never retries and speaks RESP2. `overrides` are redis-py's keyword
    arguments, such as `socket_timeout` or `password`.
    """
    options = url.options_for(address or url.seeds[0])
    if "path" in options:
        options["unix_socket_path"] = options.pop("path")
    options |= {"ssl": url.tls, "protocol": 2, "retry": Retry(NoBackoff(), 0), **overrides}
    return redis.Redis(**options)
