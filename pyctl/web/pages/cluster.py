"""Shards, their health and their keys."""

from collections.abc import Iterator

from starlette.responses import Response

from pyctl.admin import Finding, Page
from pyctl.core.errors import NotFoundError
from pyctl.web.visit import PAGE_ROWS, Visit


def cluster(visit: Visit) -> Response:
    return visit.render("cluster.html", shards=visit.admin.shards())


def shard(visit: Visit) -> Response:
    address = visit.required("address")
    found = next((shard for shard in visit.admin.shards() if shard.address == address), None)
    if found is None:
        raise NotFoundError(f"No primary has the address {address}.")
    wanted = visit.field("q").strip().lower()
    info = {name: value for name, value in found.info.items() if wanted in name.lower()}
    return visit.render("shard.html", shard=found, info=info)


def doctor(visit: Visit) -> Response:
    def examine() -> Iterator[Page[Finding]]:
        yield Page(visit.admin.doctor(), None)

    found = visit.site.searches.begin("doctor", examine()).result()
    return visit.render("doctor.html", found=found)


def keys(visit: Visit) -> Response:
    match, after = visit.field("match") or None, visit.field("after") or None
    return visit.render("keys.html", page=visit.admin.keys(match, after=after, count=PAGE_ROWS))


def key(visit: Visit) -> Response:
    after = visit.field("after") or None
    value = visit.admin.key(visit.raw("name"), after=after, count=PAGE_ROWS)
    return visit.render("key.html", value=value)
