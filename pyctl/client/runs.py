"""A plan under way on an event loop. Replies drive it, so it needs no task."""

import asyncio
from typing import Any

from pyctl import plans
from pyctl.client.dispatcher import Dispatcher
from pyctl.core.calls import Call, Plan, Request
from pyctl.core.errors import Error
from pyctl.core.models import Job


class Run:
    __slots__ = ("_dispatcher", "_pending", "_plan", "_request", "future")

    def __init__(self, dispatcher: Dispatcher, plan: Plan[Any]) -> None:
        self.future: asyncio.Future[Any] = dispatcher.loop.create_future()
        self._dispatcher = dispatcher
        self._plan = plan
        self._request: Request | None = None
        self._pending = 1
        self.settle()

    def settle(self) -> None:
        """Note that a call has its outcome, and go on with the plan once all have."""
        self._pending -= 1
        if self._pending:
            return
        request, self._request = self._request, None
        if isinstance(request, list):
            outcome: Any = [call.outcome for call in request]
        else:
            outcome = request and request.outcome
        while (request := self._advance(outcome)) is not None:
            if self.future.cancelled():
                # The plan may hold jobs, which it returns if its further calls fail.
                outcome = _refuse(request)
            elif isinstance(request, Call):
                self._request, self._pending, request.waiter = request, 1, self
                self._dispatcher.send(request)
                return
            elif request:
                self._request, self._pending = request, len(request)
                for call in request:
                    call.waiter = self
                self._dispatcher.send_in_order(request)
                return
            else:
                outcome = []

    def _advance(self, outcome: Any) -> Request | None:
        try:
            if isinstance(outcome, Exception):
                return self._plan.throw(outcome)
            return self._plan.send(outcome)
        except StopIteration as end:
            if self.future.cancelled():
                give_back(self._dispatcher, end.value)
            else:
                self.future.set_result(end.value)
        except Exception as error:
            if not self.future.cancelled():
                self.future.set_exception(error)
        return None


def _refuse(request: Request) -> Any:
    if isinstance(request, Call):
        return Error("The caller was cancelled.")
    return [_refuse(call) for call in request]


def give_back(dispatcher: Dispatcher, result: object) -> None:
    """Unreserve the jobs in a result that nobody will get."""
    if jobs := _jobs_in(result):
        # Through a pipeline, so that a failure is no exception: the TTR is the fallback.
        Run(dispatcher, plans.pipeline([plans.unreserve(*jobs)]))


def _jobs_in(result: object) -> list[Job]:
    if isinstance(result, list):
        return [job for entry in result for job in _jobs_in(entry)]
    return [result] if isinstance(result, Job) else []
