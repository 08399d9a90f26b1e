"""One tube as the docs describe it, with no thought for speed. Times are milliseconds."""

from dataclasses import dataclass
from itertools import count

STATES = "ready", "reserved", "delayed", "buried"


@dataclass
class ModelJob:
    id: int
    body: bytes
    pri: int
    ttr: int
    retries: int | None
    state: str = "ready"
    until: int = 0
    lease: bytes = b""
    reserves: int = 0
    attempt: int = 1
    timeouts: int = 0
    releases: int = 0
    buries: int = 0
    kicks: int = 0


class Model:
    def __init__(self):
        self.now = 0
        self.jobs = {}
        self._burials = count()

    def in_state(self, state):
        order = (lambda j: (j.pri, j.id)) if state == "ready" else (lambda j: (j.until, j.id))
        return sorted((job for job in self.jobs.values() if job.state == state), key=order)

    def queue(self, job, delay):
        job.state, job.until = ("delayed", self.now + delay) if delay else ("ready", 0)

    def hold(self, job, lease):
        job.state, job.until, job.lease = "reserved", self.now + job.ttr, lease
        job.reserves += 1

    def held(self, job_id, lease):
        job = self.jobs.get(job_id)
        return job if job and job.state == "reserved" and job.lease == lease else None

    def bury(self, job):
        job.state, job.until = "buried", next(self._burials)
        job.buries += 1

    def kick(self, job):
        self.queue(job, 0)
        job.kicks, job.attempt = job.kicks + 1, 1

    def advance(self, milliseconds):
        """Returns the jobs that this buried."""
        self.now += milliseconds
        buried = []
        for job in self.jobs.values():
            if job.state == "reserved" and job.until <= self.now:
                job.timeouts, job.attempt = job.timeouts + 1, job.attempt + 1
                self.queue(job, 0)
                if job.retries is not None and job.attempt > job.retries + 1:
                    self.bury(job)
                    buried.append(job)
            elif job.state == "delayed" and job.until <= self.now:
                self.queue(job, 0)
        return buried
