"""A load generator thin enough that the server, not Python, sets the pace.

A conversation is a generator. It yields `(request, lines)` and is sent the reply, which is whole
after that many lines; `lines` may also be a function of the reply's first bytes.
"""

import select
import socket
import time
from dataclasses import dataclass
from pathlib import Path

PATIENCE = 120


@dataclass(frozen=True)
class Cost:
    jobs: int
    seconds: float
    cpu_seconds: float

    @property
    def rate(self):
        return self.jobs / self.seconds

    @property
    def cpu_us(self):
        return self.cpu_seconds / self.jobs * 1e6


def cpu_seconds(servers):
    """Time on a core, of every thread."""
    threads = (p for s in servers for p in Path(f"/proc/{s.process.pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def resident_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) * 1024


def connect(server):
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class _Talk:
    __slots__ = ("chunks", "connection", "conversation", "lines")


def drive(conversations, bystanders=()):
    """Run `(server, conversation)` pairs to their ends. Each returns how many jobs it finished."""
    servers = {server for server, _ in conversations} | set(bystanders)
    talks, jobs = {}, 0
    with select.epoll() as poller:
        for server, conversation in conversations:
            talk = _Talk()
            talk.connection, talk.conversation, talk.chunks = connect(server), conversation, []
            talks[talk.connection.fileno()] = talk
            poller.register(talk.connection, select.EPOLLIN)
        started, cpu_before = time.perf_counter(), cpu_seconds(servers)
        for talk in talks.values():
            request, talk.lines = next(talk.conversation)
            talk.connection.sendall(request)
        while talks:
            events = poller.poll(PATIENCE)
            assert events, "the server stopped answering"
            for descriptor, _ in events:
                talk = talks[descriptor]
                reply = talk.connection.recv(65536)
                assert reply, "the server hung up"
                lines = talk.lines if type(talk.lines) is int else talk.lines(reply)
                talk.lines = lines - reply.count(b"\n")
                if talk.lines or talk.chunks:
                    talk.chunks.append(reply)
                    if talk.lines:
                        continue
                    reply, talk.chunks = b"".join(talk.chunks), []
                try:
                    request, talk.lines = talk.conversation.send(reply)
                except StopIteration as end:
                    jobs += end.value
                    talks.pop(descriptor).connection.close()
                else:
                    talk.connection.sendall(request)
        return Cost(jobs, time.perf_counter() - started, cpu_seconds(servers) - cpu_before)
