from RLTest import Env

from tests.native.rltest.jobs import TUBE, as_map, caller, check_it_carries_on, fill, snapshot
from tests.support.servers import wait_until


def test_a_job_goes_through_every_state():
    env = Env()
    queue = caller(env.getConnection())

    def state():
        return as_map(queue("STATSJOB", TUBE, job))[b"state"]

    job = queue("PUT", TUBE, "body", "DELAY", 3600, "RETRIES", 1, "BACKOFF", 0.01)
    env.assertEqual(state(), b"delayed")
    env.assertEqual(queue("KICK", TUBE, 10), 1)
    env.assertEqual(state(), b"ready")
    for attempt, outcome in [(1, b"delayed"), (2, b"buried")]:
        [row] = queue("RESERVE", TUBE, "TIMEOUT", 15)
        env.assertEqual((row[1], row[3], row[6]), (job, b"body", attempt))
        env.assertEqual(state(), b"reserved")
        env.assertEqual(queue("FAIL", TUBE, row[2], job), outcome)
    queue("KICKJOB", TUBE, job)
    [last] = queue("RESERVE", TUBE)
    env.assertEqual(last[5:7], [3, 1])
    env.assertEqual(queue("ACK", TUBE, row[2], job), [0])
    env.assertEqual(queue("ACK", TUBE, last[2], job), [1])
    env.assertEqual(queue("PEEK", TUBE, job), None)


def _survives_a_restart(env, persist):
    queue = caller(env.getConnection())
    ids, lease = fill(queue)
    before = snapshot(queue, ids)
    persist(env.getConnection())
    env.stop()
    env.start()
    queue = caller(env.getConnection())
    env.assertEqual(snapshot(queue, ids), before)
    check_it_carries_on(env, queue, ids, lease)


def _rewrite_aof(connection):
    connection.bgrewriteaof()
    wait_until(lambda: not connection.info("persistence")["aof_rewrite_in_progress"])
    assert connection.info("persistence")["aof_base_size"] > 1000


def test_state_survives_an_rdb_file():
    _survives_a_restart(Env(), lambda connection: connection.save())


def test_state_survives_an_aof_replay():
    _survives_a_restart(Env(useAof=True), lambda connection: None)


def test_state_survives_an_aof_rewrite():
    _survives_a_restart(Env(useAof=True), _rewrite_aof)


def test_state_survives_an_aof_rewrite_as_commands():
    _survives_a_restart(Env(useAof=True, useRdbPreamble=False), _rewrite_aof)
