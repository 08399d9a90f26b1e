"""Reading a topology file."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyctl.cluster import plan, slots
from pyctl.cluster.slots import SlotRange
from tests.support.commands import refresh_libraries

FILE = """\
password = "hunter2"

[[shard]]
id = "east"
address = "db1.example:6379"
slots = ["0-99", "200-16383"]

[[shard]]
id = 2
address = "[::1]:6380"
slots = "100-199"
password = "pässword"
"""


@pytest.fixture(autouse=True)
def _base_library():
    refresh_libraries()


def test_a_file_becomes_the_arguments_of_clusterset():
    east, two = "east".rjust(40, "0"), "2".rjust(40, "0")
    members = plan.parse(FILE.encode()).members
    assert b" ".join(plan.arguments(members, two)).decode() == (
        f"HASHFUNC CRC16 NUMSLOTS 16384 MYID {two} RANGES 3 "
        f"SHARD {east} SLOTRANGE 0 99 ADDR hunter2@db1.example:6379 MASTER "
        f"SHARD {east} SLOTRANGE 200 16383 ADDR hunter2@db1.example:6379 MASTER "
        f"SHARD {two} SLOTRANGE 100 199 ADDR pässword@[::1]:6380 MASTER"
    )
    assert "hunter2" not in repr(members)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FILE,
        FILE.replace("\n", "\r\n"),
        "\n\n" + FILE.replace("\n", "  \n\n").rstrip(),
        FILE.replace('["0-99", "200-16383"]', '"200 - 16383, 0-98, 99"'),
        FILE.replace("db1.example", " DB1.Example"),
    ],
)
def test_other_ways_to_save_it_read_the_same(text):
    assert plan.parse(text.encode()) == plan.parse(FILE.encode())


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (FILE, "", r"needs a \[\[shard\]\]"),
        ('"hunter2"', "hunter2", "not valid TOML.*line 1"),
        ('"hunter2"', "12", "password must be in quotes"),
        ("[[shard]]", "[[Shard]]", "'Shard' is not one of the keys"),
        ("address", "adress", "number 1: 'adress' is not one of the keys"),
        ('slots = "100-199"', "", "number 2: slots is missing"),
        ('"100-199"', "[100, 199]", "slots has 100, which is not a range"),
        ("100-199", "199-100", "runs upwards"),
        ("16383", "16384", "within 0-16383"),
        ("100-199", "100-197", "no shard owns slots 198-199"),
        ("100-199", "99-199", "slot 99 is in two ranges"),
        ("id = 2", 'id = "00east"', "two shards have the id east"),
        ("id = 2", "id = true", "id must be"),
        ("[::1]:6380", "DB1.example:6379", "two shards have the address"),
        ("[::1]:6380", "::1:6380", "host:port"),
        ("db1.example:6379", "hunter2@db1.example:6379", "host:port"),
        (":6379", ":65536", "host:port"),
    ],
)
def test_a_mistake_is_named_and_no_password_is(old, new, complaint):
    with pytest.raises(ValueError, match=complaint) as caught:
        plan.parse(FILE.replace(old, new).encode())
    assert "hunter2" not in str(caught.value)


def test_another_encoding_is_named():
    with pytest.raises(ValueError, match="not UTF-8"):
        plan.parse(FILE.encode("utf-16"))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 40), min_size=2, max_size=2).map(sorted), max_size=6))
def test_merged_and_unassigned_ranges_partition_the_slots(ends):
    def covered(ranges):
        return [slot for first, last in ranges for slot in range(first, last + 1)]

    ranges = [SlotRange(*pair) for pair in ends]
    assert covered(slots.merged(ranges)) == sorted(set(covered(ranges)))
    assert sorted(covered(slots.merged(ranges)) + covered(slots.unassigned(ranges))) == [
        *range(16384)
    ]
