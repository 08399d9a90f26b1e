from RLTest import Env

from tests.native.rltest.jobs import TUBE, caller, check_it_carries_on, fill, snapshot
from tests.support.servers import wait_until


def _pair():
    env = Env(useSlaves=True)
    primary, replica = env.getConnection(), env.getSlaveConnection()
    wait_until(lambda: replica.info("replication")["master_link_status"] == "up")
    return env, primary, replica


def test_a_replica_has_the_same_state_and_takes_over():
    env, primary, replica = _pair()
    ids, lease = fill(caller(primary))
    env.assertEqual(primary.wait(1, 15_000), 1)
    env.assertEqual(*(node.execute_command("DEBUG", "DIGEST") for node in (primary, replica)))
    env.assertEqual(snapshot(caller(replica), ids), snapshot(caller(primary), ids))
    replica.replicaof("NO", "ONE")
    check_it_carries_on(env, caller(replica), ids, lease)


def test_a_promoted_replica_ends_the_delays_that_it_inherited():
    env, primary, replica = _pair()
    job = caller(primary)("PUT", TUBE, "soon", "DELAY", 0.5)
    env.assertEqual(primary.wait(1, 15_000), 1)
    replica.replicaof("NO", "ONE")
    env.assertEqual([row[1] for row in caller(replica)("RESERVE", TUBE, "TIMEOUT", 15)], [job])
