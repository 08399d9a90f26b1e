"""The commands that read every shard."""

from pyctl.spec.commands.syntax import (
    ID,
    Access,
    Command,
    flag,
)

LOCAL = flag("LOCAL")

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
        (LOCAL, flag("NONEMPTY")),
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
