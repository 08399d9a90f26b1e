"""The tubes of job ids, because a beanstalkd command names only the id."""

from collections.abc import Iterable

from pyctl import plans
from pyctl.core.errors import NotFoundError
from pyctl.core.models import Job
from pyctl.spec.limits import IDS_PER_SLOT, SLOTS

GENERATION = 50_000


class Directory:
    """Remembers the latest one or two generations of ids, and asks the queue about the others."""

    def __init__(self) -> None:
        self._recent: dict[int, str] = {}
        self._older: dict[int, str] = {}

    def note(self, ids: Iterable[int], tube: str) -> None:
        recent = self._with_room()
        for id in ids:
            recent[id] = tube

    def note_jobs(self, jobs: Iterable[Job]) -> None:
        recent = self._with_room()
        for job in jobs:
            recent[job.id] = job.tube

    def _with_room(self) -> dict[int, str]:
        if len(self._recent) >= GENERATION:
            self._recent, self._older = {}, self._recent
        return self._recent

    def locate(self, id: int) -> plans.Plan[str]:
        """Return the tube in which the job is or was, or raise NotFoundError."""
        tube = self._recent.get(id) or self._older.get(id)
        if tube is None:
            if not 0 < id < SLOTS * IDS_PER_SLOT:
                raise NotFoundError(f"NOTFOUND no job {id}")
            tube = yield from plans.find(id)
            self.note((id,), tube)
        return tube
