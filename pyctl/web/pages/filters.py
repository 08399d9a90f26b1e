"""A choice of jobs, as a URL spells it, and the search for them."""

import time
from typing import Any

from pyctl.admin import Cause, JobFilter, JobInfo
from pyctl.web.searches import Search
from pyctl.web.visit import PAGE_ROWS, Visit

PARAMETERS = ("tube", "state", "task", "exception", "error", "body", "worker", "within")
MOST_CAUSES = 50


class Choice:
    """`parameters` are those of the URL that choose jobs, with any that the page fixes."""

    def __init__(self, visit: Visit, **fixed: str) -> None:
        self._visit = visit
        given = {name: visit.query[name] for name in PARAMETERS if name in visit.query} | fixed
        # An empty box sets no condition, but a cause may be to have no task or no exception.
        is_cause = "task" in given and "exception" in given
        self.parameters = {
            name: value
            for name, value in given.items()
            if value or (is_cause and name in ("task", "exception"))
        }
        self.is_narrowed = bool(self.parameters.keys() - fixed.keys())
        terms: dict[str, Any] = dict(self.parameters)
        for name in terms.keys() & {"exception", "error", "body", "worker"}:
            terms[name] = visit.raw(name)
        if terms.pop("within", None):
            terms["since"] = time.time() - (visit.amount("within") or 0)
        self.where = JobFilter(**terms)

    def begin_jobs(self) -> Search[JobInfo]:
        after = self._visit.field("after") or None
        steps = self._visit.admin.jobs_so_far(self.where, after=after, count=PAGE_ROWS)
        return self._visit.site.searches.begin(("jobs", after, *self.parameters.items()), steps)

    def begin_causes(self) -> Search[Cause]:
        steps = self._visit.admin.causes_so_far(self.where, count=MOST_CAUSES + 1)
        return self._visit.site.searches.begin(("causes", *self.parameters.items()), steps)
