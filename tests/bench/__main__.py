"""`make bench`. docs/benchmarks.md has the method."""

import os
import platform
import resource

import click

from tests.bench import one_server, shards, stalls
from tests.bench.report import FULL

SECTIONS = {
    section.__name__: section
    for section in (
        one_server.speed,
        one_server.memory,
        one_server.flatness,
        one_server.mixes,
        stalls.stalls,
        shards.latency,
        shards.cluster_cost,
        shards.failover,
    )
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SECTIONS)))
def main(names):
    """Run the named sections, or all of them."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    click.echo(f"{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n")
    for name in names or SECTIONS:
        SECTIONS[name](FULL)


main()
