"""The one table of commands. It feeds C registration, COMMAND DOCS, Lua and the reference."""

from dataclasses import dataclass, replace
from enum import Enum


class Access(Enum):
    """What a command does to the server, as Redis command flags."""

    READ = "readonly"
    ADD = "write deny-oom"
    CHANGE = "write"
    LINK = "readonly allow-stale allow-loading"
    TOPOLOGY = "admin allow-stale allow-loading"


@dataclass(frozen=True)
class Arg:
    """One argument. `kind` names its reader in lua/arguments.lua; a `flag` has no value."""

    name: str
    kind: str = "bytes"
    token: str | None = None
    optional: bool = False
    multiple: bool = False

    @property
    def syntax(self) -> str:
        value = "" if self.kind == "flag" else self.name + "..." * self.multiple
        text = f"{self.token or ''} {value}".strip()
        return f"[{text}]" if self.optional else text


@dataclass(frozen=True)
class Command:
    """One command. `handler` is a C function; `retry` says what sending it twice does.

    With `varying`, Lua can run calls together that differ in only that many words after the tube.
    """

    name: str
    args: tuple[Arg, ...]
    access: Access
    summary: str
    reply: str
    retry: str = "Safe"
    handler: str = "command_forward"
    varying: int | None = None

    @property
    def has_tube(self) -> bool:
        return self.args[:1] == (TUBE,)

    @property
    def writes(self) -> bool:
        return self.access in (Access.ADD, Access.CHANGE)

    @property
    def syntax(self) -> str:
        return " ".join([self.name, *(arg.syntax for arg in self.args)])

    @property
    def least_words(self) -> int:
        """The fewest words in a valid call, the command's name included."""
        return 1 + sum(1 + bool(arg.token) for arg in self.args if not arg.optional)

    @property
    def is_variadic(self) -> bool:
        return any(arg.optional or arg.multiple for arg in self.args)


def option(token: str, name: str, kind: str) -> Arg:
    return Arg(name, kind, token, optional=True)


TUBE = Arg("tube", "tube")
ID = Arg("id", "id")
IDS = replace(ID, multiple=True)
LEASE = Arg("lease")
PRIORITY = option("PRIORITY", "p", "priority")
DELAY = option("DELAY", "s", "seconds")
TOKEN = option("TOKEN", "t", "label")
FORGET = option("FORGET", "t", "label")
DIRECT = option("DIRECT", "direct", "flag")
WORKER = option("WORKER", "name", "label")
TIMEOUT = option("TIMEOUT", "s", "seconds")
TERMS = (
    PRIORITY,
    DELAY,
    option("TTR", "s", "seconds"),
    option("RETRIES", "n", "retries"),
    option("BACKOFF", "s", "seconds"),
)
LOCAL = option("LOCAL", "local", "flag")
TOPOLOGY = Arg("topology", optional=True, multiple=True)

JOB_ROW = "`[tube, id, lease, body, ttr, reserves, attempt]`"
REPEAT_IS_NOLEASE = "Safe; a repeat gives `NOLEASE`"
REPEAT_IS_ZERO = "Safe; a repeat gives 0"

TUBE_COMMANDS = (
    Command(
        "PUT",
        (
            TUBE,
            Arg("body"),
            *TERMS,
            option("UNIQUE", "key", "label"),
            option("UNIQUEFOR", "s", "seconds"),
            TOKEN,
            FORGET,
            DIRECT,
            option("WITHSTATUS", "withstatus", "flag"),
        ),
        Access.ADD,
        "Adds a job to a tube.",
        "The id, which for a duplicate is the existing job's. With `WITHSTATUS`, "
        "`[id, created]` or `[id, duplicate]`",
        retry="Safe with `TOKEN`",
        varying=1,
    ),
    Command(
        "MPUT",
        (TUBE, *TERMS, TOKEN, FORGET, DIRECT, Arg("body", token="BODIES", multiple=True)),
        Access.ADD,
        "Adds several jobs to a tube, all or none.",
        "The ids, in the order of the bodies",
        retry="Safe with `TOKEN`",
    ),
    Command(
        "RESERVE",
        (
            TUBE,
            option("COUNT", "n", "batch"),
            TIMEOUT,
            WORKER,
            Arg("tube", "tube", "WATCH", optional=True, multiple=True),
        ),
        Access.CHANGE,
        "Takes the most urgent ready jobs under a lease, waiting if TIMEOUT is above 0.",
        f"An array of {JOB_ROW}, empty if none is ready",
        retry="Safe; jobs in a lost reply come back after their TTR",
        varying=0,
    ),
    Command(
        "RESERVEJOB",
        (TUBE, ID, WORKER),
        Access.CHANGE,
        "Takes one ready, delayed or buried job under a lease.",
        JOB_ROW,
        retry="Safe; a repeat gives `NOTFOUND` until the TTR has passed",
    ),
    Command(
        "ACK",
        (TUBE, LEASE, IDS),
        Access.CHANGE,
        "Finishes and removes held jobs.",
        "For each id, 1, or 0 if it is not held under this lease",
        retry=REPEAT_IS_ZERO,
        varying=2,
    ),
    Command(
        "TOUCH",
        (TUBE, LEASE, IDS),
        Access.CHANGE,
        "Restarts the TTR of held jobs.",
        "For each id, 1, or 0 if it is not held under this lease",
    ),
    Command(
        "RELEASE",
        (TUBE, LEASE, ID, PRIORITY, DELAY),
        Access.CHANGE,
        "Gives a held job back without using an attempt.",
        "`OK`",
        retry=REPEAT_IS_NOLEASE,
    ),
    Command(
        "BURY",
        (TUBE, LEASE, ID, PRIORITY),
        Access.CHANGE,
        "Sets a held job aside until it is kicked.",
        "`OK`",
        retry=REPEAT_IS_NOLEASE,
    ),
    Command(
        "FAIL",
        (
            TUBE,
            LEASE,
            ID,
            option("EXCEPTION", "type", "label"),
            option("ERROR", "text", "text"),
            option("BACKTRACE", "text", "text"),
        ),
        Access.CHANGE,
        "Records a failure on a held job, and retries or buries it.",
        "`delayed` while retries remain, else `buried`",
        retry=REPEAT_IS_NOLEASE,
    ),
    Command(
        "DELETE",
        (TUBE, IDS),
        Access.CHANGE,
        "Removes jobs that nobody holds.",
        "For each id, 1, or 0 if it is held or does not exist",
        retry=REPEAT_IS_ZERO,
    ),
    Command(
        "KICK",
        (TUBE, Arg("n", "count")),
        Access.CHANGE,
        "Makes up to n buried jobs ready, or delayed ones if none is buried.",
        "How many, at most 1,000",
        retry="A repeat kicks more jobs",
    ),
    Command(
        "KICKJOB",
        (TUBE, ID),
        Access.CHANGE,
        "Makes one buried or delayed job ready.",
        "`OK`",
        retry="Safe; a repeat gives `NOTFOUND`",
    ),
    Command(
        "PEEK",
        (TUBE, Arg("id|READY|DELAYED|BURIED")),
        Access.READ,
        "Shows a job by id, or the next one in a state.",
        "`[id, body]`, or nil",
    ),
    Command(
        "PAUSE",
        (TUBE, Arg("s", "seconds", optional=True)),
        Access.CHANGE,
        "Stops a tube from handing out jobs, for s seconds or until it is resumed.",
        "`OK`",
    ),
    Command("RESUME", (TUBE,), Access.CHANGE, "Ends a pause.", "`OK`"),
    Command(
        "DROP",
        (TUBE,),
        Access.CHANGE,
        "Removes a tube with its jobs and counters.",
        "How many jobs were removed",
        retry="A repeat removes jobs that were put in between",
    ),
    Command("STATSJOB", (TUBE, ID), Access.READ, "Describes a job.", "A map"),
    Command("STATSTUBE", (TUBE,), Access.READ, "Describes a tube.", "A map"),
)

# Steps that the module asks of Lua on its own account. They are not commands.
TUBE_STEPS = ("TICK", "OFFER", "TAKE", "UNRESERVE")

# What STATSTUBE shows for a tube and STATS adds up.
TUBE_COUNTERS = (
    "current-jobs-urgent",
    "current-jobs-ready",
    "current-jobs-reserved",
    "current-jobs-delayed",
    "current-jobs-buried",
    "total-jobs",
    "cmd-delete",
    "cmd-pause-tube",
    "job-timeouts",
    "job-failures",
)

VIEW_COMMANDS = (
    Command(
        "STATS",
        (LOCAL,),
        Access.READ,
        "Adds up the counters of all tubes.",
        "A map",
        handler="command_stats",
    ),
    Command(
        "TUBES",
        (LOCAL, option("NONEMPTY", "nonempty", "flag")),
        Access.READ,
        "Lists the tubes.",
        "Tube names, sorted",
        handler="command_tubes",
    ),
    Command(
        "FIND",
        (ID,),
        Access.READ,
        "Finds a job's tube by its id alone.",
        "The tube's name",
        handler="command_find",
    ),
)

CLUSTER_COMMANDS = (
    Command(
        "HELLO",
        (),
        Access.LINK,
        "Opens a link between shards.",
        "This shard's run id, or `ERRCLUSTER` while it has no topology",
        handler="command_hello",
    ),
    Command(
        "REFRESHCLUSTER",
        (),
        Access.TOPOLOGY,
        "Reads the topology from Redis Cluster now.",
        "`OK`",
        handler="command_refresh_cluster",
    ),
    Command(
        "CLUSTERSET",
        (TOPOLOGY,),
        Access.TOPOLOGY,
        "Replaces the module's topology.",
        "`OK`",
        handler="command_cluster_set",
    ),
    Command(
        "CLUSTERSETFROMSHARD",
        (TOPOLOGY,),
        Access.TOPOLOGY,
        "Sets the module's topology if it has none.",
        "`OK`",
        handler="command_cluster_set_from_shard",
    ),
    Command(
        "INFOCLUSTER",
        (),
        Access.LINK,
        "Describes the topology and the links.",
        "`[MyId, id, MyRunId, runid, [node...]]`, or `no cluster mode`",
        handler="command_info_cluster",
    ),
    Command(
        "INNERCOMMUNICATION",
        (
            Arg("sender-id"),
            Arg("sender-runid"),
            Arg("function-id", "count"),
            Arg("payload"),
            Arg("message-id", "count"),
        ),
        Access.LINK,
        "Delivers a message from another shard.",
        "`OK`, or `duplicate message ignored`",
        handler="command_inner_communication",
    ),
    Command(
        "NETWORKTEST",
        (TIMEOUT,),
        Access.LINK,
        "Sends a test message to every other shard.",
        "`OK`. With `TIMEOUT`, a map for each peer: `id`, `address`, and `rtt-us` or `error`",
        handler="command_network_test",
    ),
    Command(
        "FORCESHARDSCONNECTION",
        (),
        Access.LINK,
        "Connects to every other shard now.",
        "`OK`",
        handler="command_force_shards_connection",
    ),
)

COMMANDS = TUBE_COMMANDS + VIEW_COMMANDS + CLUSTER_COMMANDS
