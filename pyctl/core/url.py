"""URLs. No message here quotes one, because it may hold a password."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

DEFAULT_URL = "redis://127.0.0.1:6379"
DEFAULT_SOCKET_TIMEOUT = 2.0
DEFAULT_DEADLINE = 15.0
REDIS_PORT = 6379
SENTINEL_PORT = 26379
SCHEMES = ("redis", "rediss", "redis+sentinel", "rediss+sentinel", "unix")


class Address(NamedTuple):
    """A host and port, or the path of a Unix socket and port 0."""

    host: str
    port: int

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Url:
    """A parsed URL. The option maps use the names of redis-py's keyword arguments."""

    seeds: tuple[Address, ...]
    service: str | None
    tls: bool
    options: dict[str, Any] = field(repr=False)
    sentinel_options: dict[str, Any] = field(repr=False)

    @property
    def socket_timeout(self) -> float:
        return float(self.options["socket_timeout"])

    def with_socket_timeout(self, seconds: float) -> "Url":
        if not 0 < seconds < math.inf:
            raise ValueError(f"The socket timeout must be above 0 seconds, not {seconds}.")
        timeout = {"socket_timeout": seconds}
        return replace(
            self, options=self.options | timeout, sentinel_options=self.sentinel_options | timeout
        )

    def options_for(self, address: Address, sentinel: bool = False) -> dict[str, Any]:
        """Return the credentials, timeouts and TLS settings for one server."""
        options = self.sentinel_options if sentinel else self.options
        options = {"socket_connect_timeout": self.socket_timeout} | options
        if not address.port:
            return options | {"path": address.host}
        return options | {"host": address.host, "port": address.port}


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _one_of(**choices: object) -> Callable[[str], object]:
    return lambda text: choices[text.lower()]


_CREDENTIALS = ("username", "password", "db")
_OPTIONS: dict[str, Callable[[str], object]] = {
    "username": str,
    "password": str,
    "db": int,
    "protocol": _one_of(**{"2": 2, "3": 3}),
    "socket_timeout": _positive,
    "socket_connect_timeout": _positive,
    "client_name": str,
    "sentinel_username": str,
    "sentinel_password": str,
    "ssl_ca_certs": str,
    "ssl_ca_path": str,
    "ssl_certfile": str,
    "ssl_keyfile": str,
    "ssl_password": str,
    "ssl_cert_reqs": _one_of(none="none", optional="optional", required="required"),
    "ssl_check_hostname": _one_of(true=True, yes=True, false=False, no=False),
}


def parse_url(text: str) -> Url:
    """Parse a URL, or raise ValueError."""
    scheme, _, rest = text.strip().partition("://")
    scheme = scheme.lower()
    if scheme not in SCHEMES:
        raise ValueError(f"The URL must start with one of {', '.join(s + '://' for s in SCHEMES)}.")
    rest, _, query = rest.partition("?")
    authority, slash, path = rest.partition("/")
    user, _, hosts = authority.rpartition("@")
    username, _, password = user.partition(":")
    options = {"username": unquote(username) or None, "password": unquote(password) or None}
    tls = scheme.startswith("rediss")
    settings = options | _parse_query(query, tls)
    if scheme == "unix":
        if hosts or not path:
            raise ValueError("A unix URL needs an absolute path, as in unix:///run/redis.sock.")
        return _assemble((Address(unquote(slash + path), 0),), None, tls, settings)
    service = None
    if scheme.endswith("+sentinel"):
        service, _, path = path.partition("/")
        if not service:
            raise ValueError("A Sentinel URL needs a service, as in redis+sentinel://host/queue.")
    seeds = tuple(
        _parse_host(h, SENTINEL_PORT if service else REDIS_PORT) for h in hosts.split(",")
    )
    if path:
        if not path.isdecimal():
            raise ValueError("The URL must end in a database number or nothing." + _ENCODE)
        settings["db"] = int(path)
    return _assemble(seeds, service and unquote(service), tls, settings)


_ENCODE = " Percent-encode any / or ? in a password."


def _parse_host(text: str, default_port: int) -> Address:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port != 0:
            return Address(parts.hostname, parts.port or default_port)
    except ValueError:
        pass
    raise ValueError("The URL has a bad host or port." + _ENCODE)


def _parse_query(query: str, tls: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name not in _OPTIONS:
            raise ValueError(f"The URL has an option other than {', '.join(_OPTIONS)}." + _ENCODE)
        if name.startswith("ssl_") and not tls:
            raise ValueError(f"The URL's option {name} needs the scheme rediss.")
        try:
            options[name] = _OPTIONS[name](value)
        except (KeyError, ValueError):
            raise ValueError(f"The URL's option {name} has a bad value.") from None
    return options


def _assemble(
    seeds: tuple[Address, ...], service: str | None, tls: bool, options: dict[str, Any]
) -> Url:
    options.setdefault("protocol", 2)
    options.setdefault("socket_timeout", DEFAULT_SOCKET_TIMEOUT)
    login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    shared = {name: value for name, value in options.items() if name not in _CREDENTIALS}
    return Url(seeds, service, tls, options, shared | login)
