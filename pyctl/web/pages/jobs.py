"""Lists of jobs and failures, one job, and actions on chosen ones."""

from collections import Counter
from collections.abc import Callable

from starlette.responses import Response

from pyctl.admin import JobDetail
from pyctl.core.errors import NotFoundError
from pyctl.core.models import Verdict
from pyctl.web import bodies
from pyctl.web.pages.filters import MOST_CAUSES, Choice
from pyctl.web.templating import plural
from pyctl.web.visit import Visit


def jobs(visit: Visit) -> Response:
    choice = Choice(visit)
    return visit.render("jobs.html", choice=choice, found=choice.begin_jobs().result())


def failures(visit: Visit) -> Response:
    choice = Choice(visit, state="buried")
    # Both searches share the time that a page may wait.
    searches = choice.begin_causes(), choice.begin_jobs()
    causes, found = (search.result() for search in searches)
    return visit.render(
        "failures.html", choice=choice, causes=causes, found=found, most=MOST_CAUSES
    )


def _id(visit: Visit) -> int:
    if not (job_id := visit.count("id")):
        raise ValueError("A job's id is a number above 0.")
    return job_id


def _detail(visit: Visit) -> JobDetail:
    try:
        return visit.admin.job(_id(visit), visit.field("tube") or None)
    except NotFoundError:
        raise NotFoundError(
            f"There is no job {_id(visit)}. One that is done or deleted leaves no trace, "
            "unless it was put with KEEP."
        ) from None


def _contents(detail: JobDetail) -> dict[str, bytes]:
    parts = {"body": detail.job and detail.job.body, "result": detail.outcome.result}
    return {part: content for part, content in parts.items() if isinstance(content, bytes)}


def job(visit: Visit) -> Response:
    detail = _detail(visit)
    # A kept outcome is found only by its tube.
    visit.query["tube"] = detail.tube
    contents = [
        (part, len(content), bodies.show(content, visit.field(part)))
        for part, content in _contents(detail).items()
    ]
    return visit.render("job.html", detail=detail, contents=contents)


def download(visit: Visit) -> Response:
    detail, part = _detail(visit), "result" if visit.field("part") == "result" else "body"
    if (content := _contents(detail).get(part)) is None:
        raise NotFoundError(f"Job {detail.id} has no {part}.")
    headers = {"Content-Disposition": f'attachment; filename="{detail.id}-{part}.bin"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


def retry(visit: Visit) -> Response:
    return _act(visit, "Retried", visit.admin.retry_jobs)


def delete(visit: Visit) -> Response:
    return _act(visit, "Deleted", visit.admin.delete_jobs)


def _act(visit: Visit, verb: str, action: Callable[..., list[Verdict]]) -> Response:
    """Each `job` of the form is a tube and a ref."""
    refs: dict[str, list[str]] = {}
    for entry in visit.form.get("job", ()):
        tube, _, ref = entry.partition(" ")
        refs.setdefault(tube, []).append(ref)
    if not refs:
        return visit.done("Select some jobs first.")
    verdicts = Counter(verdict for tube in refs for verdict in action(tube, *refs[tube]))
    notice = f"{verb} {plural(verdicts['done'], 'job')}."
    if verdicts["changed"]:
        notice += f" Left {verdicts['changed']} that had changed meanwhile."
    if verdicts["gone"]:
        notice += f" {verdicts['gone']} had already gone."
    return visit.done(notice)


def cancel(visit: Visit) -> Response:
    [existed] = visit.admin.cancel_jobs(visit.required("tube"), _id(visit))
    return visit.done(f"Job {_id(visit)} {'is cancelled' if existed else 'had already gone'}.")
