"""A tube with a job in every state, and a way to compare two copies of it."""

from functools import partial

TUBE = "t"
CLOCKS = {b"age", b"oldest-ready-age-ms", b"time-left", b"time-left-ms", b"pause-time-left"}


def caller(connection):
    return lambda verb, *args: connection.execute_command(f"MYMOD.{verb}", *args)


def as_map(flat):
    return dict(zip(flat[::2], flat[1::2], strict=True))


def fill(queue):
    """Return the ids by state, and the lease of the reserved job."""
    put = partial(queue, "PUT", TUBE)

    def take(body):
        put(body, "PRIORITY", 0, "TTR", 3600, "RETRIES", 0)
        [[_, job, lease, *_]] = queue("RESERVE", TUBE)
        return lease, job

    queue("ACK", TUBE, *take("done"))
    lease, held = take("held")
    failed = take("failed")
    queue("FAIL", TUBE, *failed, "ERROR", "no such user")
    released = take("released")
    queue("RELEASE", TUBE, *released, "PRIORITY", 5)
    ids = {"reserved": held, "buried": failed[1], "released": released[1]}
    ids["ready"] = put(bytes(range(256)), "PRIORITY", 4, "UNIQUE", "once")
    ids["delayed"] = put("later", "DELAY", 3600)
    return ids, lease


def snapshot(queue, ids):
    """Everything that can be read about the tube, but for values that follow the clock."""

    def steady(flat):
        return {key: value for key, value in as_map(flat).items() if key not in CLOCKS}

    jobs = [
        (queue("PEEK", TUBE, job), steady(queue("STATSJOB", TUBE, job))) for job in ids.values()
    ]
    return steady(queue("STATSTUBE", TUBE)), jobs


def check_it_carries_on(env, queue, ids, lease):
    """Leases, unique keys, order and the next id are as `fill` left them."""
    env.assertEqual(queue("ACK", TUBE, lease, ids["reserved"]), [1])
    env.assertEqual(queue("PUT", TUBE, "again", "UNIQUE", "once"), ids["ready"])
    newest = queue("PUT", TUBE, "new")
    env.assertNotContains(newest, list(ids.values()))
    order = [job[1] for job in queue("RESERVE", TUBE, "COUNT", 10)]
    env.assertEqual(order, [ids["ready"], ids["released"], newest])
