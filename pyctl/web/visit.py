"""One request, as a page sees it: its parameters, links from it, and the ways to answer it."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias
from urllib.parse import parse_qs, quote, unquote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from pyctl.core.text import printable
from pyctl.web.site import Site
from pyctl.web.templating import TEMPLATES

Handler: TypeAlias = Callable[["Visit"], Response]
Fields: TypeAlias = dict[str, list[str]]

MAX_FORM_BYTES = 64 * 1024
PAGE_ROWS = 50
_NOTICE = "pyctl-notice"


async def read_form(request: Request) -> Fields:
    content = b""
    if request.method == "POST":
        async for piece in request.stream():
            content += piece
            if len(content) > MAX_FORM_BYTES:
                raise HTTPException(413, f"A form may have up to {MAX_FORM_BYTES} bytes.")
    return _parse(content)


def _parse(encoded: bytes) -> Fields:
    # Surrogates carry the bytes that are not UTF-8, as in a key or an exception's name.
    text = encoded.decode(errors="surrogateescape")
    return parse_qs(text, keep_blank_values=True, errors="surrogateescape")


def _encode(parameters: dict[str, Any]) -> str:
    given = {name: value for name, value in parameters.items() if value is not None}
    return "?" + urlencode(given, safe="/:", errors="surrogateescape") if given else ""


class Visit:
    def __init__(self, site: Site, request: Request, form: Fields) -> None:
        self.site, self.admin, self.request, self.form = site, site.admin, request, form
        self.query = {name: all[-1] for name, all in _parse(request.scope["query_string"]).items()}
        root = request.scope.get("root_path", "")
        self.root = quote(root.rstrip("/"))
        self.path = "/" + quote(request.scope["path"].removeprefix(root).lstrip("/"))
        self.is_refresh = "x-pyctl-refresh" in request.headers

    def field(self, name: str, default: str = "") -> str:
        """Return a value from the form, or else from the URL."""
        return self.form[name][-1] if name in self.form else self.query.get(name, default)

    def raw(self, name: str) -> bytes:
        return self.field(name).encode(errors="surrogateescape")

    def required(self, name: str) -> str:
        if not (value := self.field(name)):
            raise ValueError(f"The {name} is missing.")
        return value

    def count(self, name: str) -> int | None:
        text = self.field(name).strip()
        if text and not (text.isascii() and text.isdigit() and len(text) <= 18):
            raise ValueError(f"The {name} must be a whole number, not {text[:40]!r}.")
        return int(text) if text else None

    def amount(self, name: str) -> float | None:
        if not (text := self.field(name).strip()):
            return None
        try:
            if 0 < float(text) < math.inf:
                return float(text)
        except ValueError:
            pass
        raise ValueError(f"The {name} must be a number above 0, not {text[:40]!r}.")

    def link(self, path: str, /, **parameters: Any) -> str:
        return self.root + self.place_of(path, **parameters)

    @staticmethod
    def place_of(path: str, /, **parameters: Any) -> str:
        """Return an address below the root, as `way_to` takes it."""
        return path + _encode(parameters)

    def vary(self, **changes: Any) -> str:
        """Link to this page with other parameters. None removes one."""
        return self.link(self.path, **self.query | changes)

    @property
    def place(self) -> str:
        return self.place_of(self.path, **self.query)

    def way_back(self) -> str:
        return self.way_to(self.field("back"))

    def way_to(self, place: str) -> str:
        """Link to a place that a request named, or to the overview if it is not one of ours."""
        is_ours = place.startswith("/") and place[1:2] not in ("/", "\\") and place.isprintable()
        return self.root + (place if is_ours else "/")

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> None:
        is_secure = self.request.scope["scheme"] == "https"
        path = self.root or "/"
        response.set_cookie(name, value, seconds, path=path, secure=is_secure, httponly=True)

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        notice = None if self.is_refresh else self.request.cookies.get(_NOTICE)
        page = TEMPLATES.get_template(template).render(
            visit=self,
            link=self.link,
            can_change=not self.site.read_only,
            notice=notice and unquote(notice),
            **values,
        )
        response = HTMLResponse(page, status)
        if notice:
            self.set_cookie(response, _NOTICE, "", 0)
        return response

    def done(self, notice: str, to: str | None = None) -> Response:
        """Answer a change: go back to the page that asked for it, and say there what happened."""
        self.site.searches.forget()
        response = RedirectResponse(to or self.way_back(), 303)
        self.set_cookie(response, _NOTICE, quote(printable(notice)[:400]), 30)
        return response
