"""Tables of figures beside their targets, in the Markdown that docs/benchmarks.md uses."""

from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Effort:
    seconds: float
    rounds: int
    scale: float

    def jobs(self, usual):
        return int(usual * self.scale)


FULL = Effort(seconds=2, rounds=3, scale=1)
QUICK = Effort(seconds=0.05, rounds=1, scale=0.004)


def median_by_cpu(costs):
    return sorted(costs, key=lambda cost: cost.cpu_us)[len(costs) // 2]


def alternate(effort, *measures):
    """The median cost of each measure. They take turns, so that a slow moment hits them alike."""
    rounds = [[measure() for measure in measures] for _ in range(effort.rounds)]
    return [median_by_cpu(costs) for costs in zip(*rounds, strict=True)]


def at_least(ratio, target):
    return f"at least {target}x: {'met' if ratio >= target else 'MISSED'}" if target else ""


def at_most(ratio, target):
    return f"at most {target}x: {'met' if ratio <= target else 'MISSED'}" if target else ""


def show(title, columns, rows):
    table = Table(*columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    console = Console(width=200, markup=False, highlight=False)
    console.print(title)
    console.print(table)
