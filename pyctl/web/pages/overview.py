"""The first page, and the box that finds a job or a tube."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from starlette.responses import RedirectResponse, Response

from pyctl.core.errors import CommandError, Error, NotFoundError
from pyctl.web import charts
from pyctl.web.visit import Visit

BUSIEST = 8
CHARTS = (
    ("Throughput", "jobs a second", {"put": "put_rate", "done": "processed_rate"}),
    ("Failures", "jobs a second", {"failed": "failed_rate"}),
    ("Backlog", "jobs", {"ready": "ready", "delayed": "delayed"}),
)


def overview(visit: Visit) -> Response:
    admin = visit.admin
    # Together, because each would wait for a silent shard.
    with ThreadPoolExecutor() as threads:
        history, workers = threads.submit(admin.history), threads.submit(admin.worker_counts)
        totals, busiest = admin.overview(BUSIEST)
    history_error = history.exception()
    points = [] if isinstance(history_error, Error) else history.result()
    return visit.render(
        "overview.html",
        totals=totals,
        busiest=busiest,
        workers=workers.result(),
        charts=[(title, unit, charts.draw(points, fields)) for title, unit, fields in CHARTS],
        history_error=history_error,
    )


def find(visit: Visit) -> Response:
    text = visit.field("q").strip()
    with suppress(NotFoundError, CommandError):
        return RedirectResponse(visit.link("/tube", name=visit.admin.tube(text).name), 303)
    if text.isdigit():
        return RedirectResponse(visit.link("/job", id=text), 303)
    return RedirectResponse(visit.link("/tubes", q=text), 303)
