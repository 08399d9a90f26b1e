"""The totals of the recent past.

Each primary notes its `STATS LOCAL` every `mymod.history-interval` seconds (15), and keeps the last
240 samples in memory. A time is reported only if every shard has a sample for it. Counters are
running totals, which fall when a tube is dropped. The caller must be allowed to see all tubes.
"""

from pyctl.spec.commands.syntax import Access, Command

HISTORY_COMMAND = Command(
    "HISTORY",
    (),
    Access.READ,
    "Gives the totals of the last hour, oldest first.",
    "Maps of `time`, in Unix seconds, and the counters that `STATS` adds up",
    handler="command_view",
)
