"""The first page, and the box that finds a job or a tube."""

from contextlib import suppress

from starlette.responses import RedirectResponse, Response

from pyctl.core.errors import CommandError, NotFoundError, ShardDownError, TryAgainError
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
    totals, busiest = admin.overview(BUSIEST)
    points, history_error = [], None
    try:
        points = admin.history()
    except (ShardDownError, TryAgainError) as error:
        history_error = error
    return visit.render(
        "overview.html",
        totals=totals,
        busiest=busiest,
        workers=admin.worker_counts(),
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
