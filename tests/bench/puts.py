"""Puts from one process: ours with default settings, beside other queues at their best."""

from functools import partial

from tests.bench.peers import DRAMATIQ, Peer, installed, medians, python
from tests.bench.report import at_least, show
from tests.support.servers import Server

SINGLE_TARGET, BULK_TARGET = 2, 4


def ours(name, way):
    producer = python("tests.bench.peers.with_clients")
    return Peer(name, producer, server=Server, environment={"BENCH_WAY": way})


CLIENT, ASYNC_CLIENT = ours("Client", "sync"), ours("AsyncClient", "async")
CONCURRENT = ours("AsyncClient, 1,000 concurrent puts", "concurrent")


def compare(title, rates, peers, rival, targets):
    """Show each rate beside the rival's, if it ran."""
    rows = []
    for contender, rate in rates.items():
        ratio = rate / rates[rival] if rival in rates and contender not in peers else None
        verdict = (
            ("", "")
            if ratio is None
            else (f"{ratio:.2f}x", at_least(ratio, targets.get(contender)))
        )
        rows.append((contender, f"{rate:,.0f}", *verdict))
    show(title, ("", "Puts/s", f"Beside {rival}", "Target"), rows)


def puts(effort):
    peers = installed(effort)
    names = [peer.name for peer in peers]

    own = [CLIENT, ASYNC_CLIENT]
    rates = medians(effort, {p.name: partial(p.puts, effort.jobs(20_000)) for p in peers + own})
    compare("One put at a time", rates, names, DRAMATIQ.name, {CLIENT.name: SINGLE_TARGET})

    measures = {p.name: partial(p.bulk_puts, effort.jobs(50_000)) for p in peers}
    measures |= {p.name: partial(p.bulk_puts, effort.jobs(500_000)) for p in [*own, CONCURRENT]}
    rates = medians(effort, measures)
    fastest = max(names, key=rates.get, default=None)
    compare("Bulk put", rates, names, fastest, {p.name: BULK_TARGET for p in own})


SECTIONS = (puts,)
