CAPACITY = 4096


def test_a_full_table_forgets_the_quietest_run(base):
    table = base.ffi.new("uint64_t[]", 1 + CAPACITY * 12)

    def counter(run):
        shard_id = base.ffi.new("ShardId *", [b"%040d" % run])
        return base.c.numbering_next(table, shard_id, shard_id)

    for run in range(CAPACITY):
        counter(run)[0] = run + 1
    assert counter(0)[0] == 1
    assert counter(CAPACITY)[0] == 0
    assert [counter(run)[0] for run in (0, 2, CAPACITY - 1, 1)] == [1, 3, CAPACITY, 0]
