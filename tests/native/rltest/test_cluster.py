from redis.crc import key_slot
from RLTest import Env

from tests.native.rltest.jobs import as_map, caller

TUBES = ("b", "c", "a")  # One on each shard, in order.


class TestThreeShards:
    def __init__(self):
        self.env = Env(env="oss-cluster", shardsCount=3)
        self.connections = self.env.getOSSMasterNodesConnectionList()
        self.shards = [caller(connection) for connection in self.connections]
        self.ids = [node.execute_command("CLUSTER", "MYID") for node in self.connections]

    def setUp(self):
        for shard in self.shards:
            self.env.assertEqual(shard("REFRESHCLUSTER"), b"OK")

    def test_every_shard_knows_the_owners(self):
        for shard, my_id in zip(self.shards, self.ids, strict=True):
            info = shard("INFOCLUSTER")
            self.env.assertEqual(info[:4], [b"MyId", my_id, b"MyRunId", shard("HELLO")])
            nodes = {node[b"id"]: node for node in map(as_map, info[4])}
            self.env.assertEqual(sorted(nodes), sorted(self.ids))
            for tube, owner in zip(TUBES, self.ids, strict=True):
                slots = range(nodes[owner][b"minHslot"], nodes[owner][b"maxHslot"] + 1)
                self.env.assertTrue(key_slot(tube.encode()) in slots)

    def test_messages_reach_every_peer(self):
        for shard, my_id in zip(self.shards, self.ids, strict=True):
            self.env.assertEqual(shard("FORCESHARDSCONNECTION"), b"OK")
            self.env.assertEqual(shard("NETWORKTEST"), b"OK")
            peers = map(as_map, shard("NETWORKTEST", "TIMEOUT", 15))
            answered = {peer[b"id"] for peer in peers if b"rtt-us" in peer}
            self.env.assertEqual(answered, set(self.ids) - {my_id})

    def test_a_repeated_message_is_ignored(self):
        message = "INNERCOMMUNICATION", self.ids[1], "f" * 40, 0, "test msg", 0
        self.env.assertEqual(self.shards[0](*message), b"OK")
        self.env.assertEqual(self.shards[0](*message), b"duplicate message ignored")

    def test_jobs_pass_through_every_shard(self):
        ids = [shard("PUT", tube, tube) for shard, tube in zip(self.shards, TUBES, strict=True)]
        self.env.assertEqual(len(set(ids)), 3)
        self.env.expect("MYMOD.PUT", TUBES[1], "x").error().contains(str(key_slot(b"c")))
        for shard, tube, job in zip(self.shards, TUBES, ids, strict=True):
            [row] = shard("RESERVE", tube)
            self.env.assertEqual((row[1], row[3]), (job, tube.encode()))
            self.env.assertEqual(shard("ACK", tube, row[2], job), [1])
