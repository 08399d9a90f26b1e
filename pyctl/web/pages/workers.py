"""Workers by host, and their orders."""

from itertools import groupby

from starlette.responses import Response

from pyctl.web.pages.paging import Window
from pyctl.web.visit import Visit

ROWS = 200


def workers(visit: Visit) -> Response:
    listing, window = visit.admin.workers_by_host(), Window.of(visit, ROWS)
    wanted = visit.field("q").strip().lower()
    matches = [
        worker
        for host, group in listing.items
        for worker in group
        if wanted in " ".join([host or "", worker.name, *worker.tubes]).lower()
    ]
    hosts = groupby(window.cut(matches), lambda worker: worker.host or "")
    return visit.render(
        "workers.html",
        hosts=[(host, list(group)) for host, group in hosts],
        total=len(matches),
        unreachable=listing.unreachable,
        window=window,
    )


def pause(visit: Visit) -> Response:
    visit.admin.pause_worker(name := visit.required("name"))
    return visit.done(f"{name} will take no more jobs after its next heartbeat.")


def resume(visit: Visit) -> Response:
    visit.admin.resume_worker(name := visit.required("name"))
    return visit.done(f"{name} will resume at its next heartbeat.")


def stop(visit: Visit) -> Response:
    visit.admin.stop_worker(name := visit.required("name"))
    return visit.done(f"{name} will finish its jobs and exit.")
