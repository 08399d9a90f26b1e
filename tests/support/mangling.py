"""Streams of beanstalkd commands with random damage, and random cuts into packets."""

from itertools import pairwise

MAX_BODY = 300
LINES = (
    *(b"peek 777777", b"peek-ready", b"peek-delayed", b"peek-buried", b"reserve-job 777777"),
    *(b"reserve-with-timeout 0", b"delete 777777", b"touch 777777", b"kick 2", b"kick-job 777777"),
    *(b"release 777777 1 0", b"bury 777777 1", b"stats-job 777777", b"stats-tube nowhere"),
    *(b"use default", b"ignore other", b"watch default", b"list-tube-used", b"list-tubes-watched"),
    *(b"pause-tube nowhere 0", b"statsx", b"list-tubesx", b"reserved", b""),
)
NUMBERS = 0, -1, 2**31, 2**32 - 1, 2**32, 2**53, 2**63, 2**64 - 1, 2**64, -(2**64), 10**30
SPLINTERS = (
    *(b" ", b"  ", b"\t", b"\r", b"\n", b"\r\n", b"\0", b"-", b"+", b"x", b"0", b".5", b"\xff"),
    *(b"*", b"a" * 193, b"a" * 194, b" " * 205, b"0" * 210, b"b" * 500),
)


def _command(rng):
    if rng.random() < 0.75:
        return rng.choice(LINES) + b"\r\n"
    body = rng.randbytes(rng.choice([0, 1, 5, 5, MAX_BODY, MAX_BODY + 1]))
    return b"put %d 0 1000 %d\r\n%b\r\n" % (rng.choice([1, 1, 2]), len(body), body)


def _damaged(rng, command):
    line, _, rest = command.partition(b"\r\n")
    words, kind = line.split(b" "), rng.randrange(6)
    at = rng.choice([len(line), rng.randrange(len(line) + 1)])
    if kind == 0:
        words[rng.randrange(len(words))] = b"%d" % rng.choice(NUMBERS)
        line = b" ".join(words)
    elif kind == 1:
        line = line[:at] + line[at + 1 :]
    elif kind == 2:
        line = line.ljust(rng.choice([221, 222, 223, 224, 446, 447]), rng.choice([b" ", b"a"]))
    elif kind == 3:
        rest = rng.choice([b"", b"x"]) + rest[rng.randrange(2) :]
    else:
        line = line[:at] + rng.choice(SPLINTERS) + line[at:]
    return line + b"\r\n" + rest


def mangled_stream(rng, commands=12):
    stream = b""
    for _ in range(commands):
        command = _command(rng)
        stream += _damaged(rng, command) if rng.random() < 0.5 else command * rng.choice([1, 1, 3])
    return stream


def packets(rng, stream):
    count = min(len(stream), rng.choice([0, 1, 5, 40]))
    cuts = [0, *sorted(rng.sample(range(len(stream)), count)), len(stream)]
    return [stream[start:end] for start, end in pairwise(cuts) if end > start]
