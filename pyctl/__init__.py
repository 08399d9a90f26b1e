"""A job queue that lives inside Redis.

Names load on first use: the build imports this package before its dependencies are installed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyctl.client.aio import AsyncClient
    from pyctl.client.sync import Client
    from pyctl.core.errors import (
        AccessError,
        ClusterError,
        CommandError,
        ConnectionFailedError,
        Error,
        FullError,
        ModuleMissingError,
        NoLeaseError,
        NotFoundError,
        ReplyError,
        ShardDownError,
        TooBigError,
        TryAgainError,
        UnknownOutcomeError,
    )
    from pyctl.core.models import (
        Claim,
        Job,
        JobPage,
        LowSchedule,
        Outcome,
        Peeked,
        Schedule,
        Stats,
        UniquePut,
        WorkerInfo,
    )
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in ("core.errors", "core.models", "client.sync", "client.aio"):
                if hasattr(module := import_module(f"pyctl.{home}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module 'pyctl' has no attribute {name!r}")


__all__ = [
    "AccessError",
    "AsyncClient",
    "Claim",
    "Client",
    "ClusterError",
    "CommandError",
    "ConnectionFailedError",
    "Error",
    "FullError",
    "Job",
    "JobPage",
    "LowSchedule",
    "ModuleMissingError",
    "NoLeaseError",
    "NotFoundError",
    "Outcome",
    "Peeked",
    "ReplyError",
    "Schedule",
    "ShardDownError",
    "Stats",
    "TooBigError",
    "TryAgainError",
    "UniquePut",
    "UnknownOutcomeError",
    "WorkerInfo",
]
