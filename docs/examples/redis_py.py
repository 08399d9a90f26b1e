"""Usage: python redis_py.py HOST PORT. One confirmed job through redis-py's cluster client."""

import sys
import time
import uuid

import redis
from redis.exceptions import AskError, ClusterDownError, ReadOnlyError, TryAgainError

REFUSED = (AskError, ClusterDownError, ReadOnlyError, TryAgainError)  # MovedError is an AskError.


def put(cluster, tube, body):
    token = uuid.uuid4().hex
    deadline = time.monotonic() + 15
    while time.monotonic() < deadline:
        try:
            # WAIT covers only its own connection, so take one from the owner's pool.
            with cluster.get_node_from_key(tube).redis_connection.client() as owner:
                job_id = owner.execute_command("MYMOD.PUT", tube, body, "TOKEN", token)
                role, _, replicas, *_ = owner.role()
                if role == b"master" and owner.wait(len(replicas), 1000) >= len(replicas):
                    return job_id
        except (redis.ConnectionError, redis.TimeoutError, *REFUSED):
            time.sleep(0.1)
            cluster.nodes_manager.initialize()
    raise TimeoutError("The outcome of the put is unknown.")


with redis.RedisCluster(sys.argv[1], int(sys.argv[2]), socket_timeout=10) as cluster:
    put(cluster, "emails", "hello")
    jobs = cluster.execute_command("MYMOD.RESERVE", "emails", "TIMEOUT", 5)
    for tube, job_id, lease, body, *_ in jobs:
        print(body.decode(), *cluster.execute_command("MYMOD.ACK", tube, lease, job_id))
