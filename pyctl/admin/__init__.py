"""The operator's views and actions, over a whole cluster. docs/admin.md is the guide."""

from pyctl.admin.api import Admin
from pyctl.admin.bulk import Bulk, Progress
from pyctl.admin.models import (
    Cause,
    HistoryPoint,
    JobDetail,
    JobInfo,
    Key,
    KeyValue,
    Link,
    Listing,
    Page,
    Sample,
    Shard,
    State,
    Totals,
    Tube,
    Unreachable,
    WorkerCounts,
)
from pyctl.admin.search import ALL_JOBS, FAILURES, STATES, JobFilter

__all__ = [
    "ALL_JOBS",
    "FAILURES",
    "STATES",
    "Admin",
    "Bulk",
    "Cause",
    "HistoryPoint",
    "JobDetail",
    "JobFilter",
    "JobInfo",
    "Key",
    "KeyValue",
    "Link",
    "Listing",
    "Page",
    "Progress",
    "Sample",
    "Shard",
    "State",
    "Totals",
    "Tube",
    "Unreachable",
    "WorkerCounts",
]
