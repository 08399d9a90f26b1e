"""The topology file of joined servers, and the CLUSTERSET arguments that it stands for."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pyctl.cluster import native, slots
from pyctl.cluster.slots import SlotRange
from pyctl.core.url import Address
from pyctl.spec.limits import SLOTS

ID_LENGTH = 40


@dataclass(frozen=True)
class Member:
    id: str
    address: Address
    slots: tuple[SlotRange, ...]
    password: str = field(default="", repr=False)

    def owns(self, slot: int) -> bool:
        return any(share.holds(slot) for share in self.slots)


@dataclass(frozen=True)
class Plan:
    """`password` is for the servers that have none of their own, former members included."""

    members: tuple[Member, ...]
    password: str = field(default="", repr=False)


def parse(content: bytes) -> Plan:
    """Read and check a topology file. Raises ValueError, which never quotes a password."""
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}") from None
    _check_keys(document, "password", "shard")
    password = _password(document, "")
    tables = document.get("shard")
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise ValueError("it needs a [[shard]] table for each server")
    members = []
    divide = not any("slots" in table for table in tables)
    for number, (table, share) in enumerate(
        zip(tables, slots.equal_shares(len(tables)), strict=True), 1
    ):
        try:
            members.append(_member(table | {"slots": str(share)} if divide else table, password))
        except ValueError as error:
            raise ValueError(f"[[shard]] number {number}: {error}") from None
    _check_together(members)
    return Plan(tuple(members), password)


def _check_keys(table: dict[str, Any], *known: str) -> None:
    for key in table:
        if key not in known:
            raise ValueError(f"{key!r} is not one of the keys {', '.join(known)}")


def _password(table: dict[str, Any], default: str) -> str:
    password = table.get("password", default)
    if not isinstance(password, str):
        raise ValueError("password must be in quotes")
    return password


def _member(table: dict[str, Any], password: str) -> Member:
    _check_keys(table, "id", "address", "slots", "password")
    for key in ("id", "address", "slots"):
        if key not in table:
            raise ValueError(f"{key} is missing")
    shard_id = str(table["id"]).strip()
    if type(table["id"]) not in (str, int) or not re.fullmatch(r"[\w.-]{1,40}", shard_id, re.A):
        raise ValueError("id must be 1 to 40 letters, digits, dots, hyphens or underscores")
    return Member(
        shard_id.rjust(ID_LENGTH, "0"),
        parse_address(str(table["address"])),
        _ranges(table["slots"]),
        _password(table, password),
    )


def parse_address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", text.strip(), re.A)
    if not match or not 0 < int(match[3]) < 2**16:
        raise ValueError("an address must be host:port, with an IPv6 host in brackets")
    return Address((match[1] or match[2]).lower(), int(match[3]))


def _ranges(value: object) -> tuple[SlotRange, ...]:
    ranges = []
    for item in value if isinstance(value, list) else str(value).split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*", str(item), re.A)
        # TOML's [0, 99] would look like a range and mean two slots.
        if not match or not isinstance(item, str):
            raise ValueError(f'slots has {item!r}, which is not a range such as "0-8191"')
        ranges.append(SlotRange(int(match[1]), int(match[2] or match[1])))
        if not ranges[-1].first <= ranges[-1].last < SLOTS:
            raise ValueError(f"slots has {item!r}, but a range runs upwards within 0-{SLOTS - 1}")
    return slots.merged(ranges)


def _check_together(members: Sequence[Member]) -> None:
    for key, values in [
        ("id", [short_id(member.id) for member in members]),
        ("address", [str(member.address) for member in members]),
    ]:
        value, count = Counter(values).most_common(1)[0]
        if count > 1:
            raise ValueError(f"two shards have the {key} {value}")
    native.validate_topology(arguments(members, members[0].id))
    if gaps := slots.unassigned(share for member in members for share in member.slots):
        raise ValueError(f"no shard owns slots {slots.describe(gaps)}")


def short_id(shard_id: str) -> str:
    """Return an id as it was written. Redis Cluster's ids are never padded."""
    return (
        shard_id if re.fullmatch(r"(?!0{8})[0-9a-f]{40}", shard_id) else shard_id.lstrip("0") or "0"
    )


def arguments(members: Sequence[Member], my_id: str) -> list[bytes]:
    """Return what follows CLUSTERSET for the member `my_id`."""
    entries = [(member, share) for member in members for share in member.slots or [None]]
    words: list[object] = ["HASHFUNC", "CRC16", "NUMSLOTS", SLOTS, "MYID", my_id]
    words += ["RANGES", len(entries)]
    for member, share in entries:
        words += ["SHARD", member.id, *(["SLOTRANGE", *share] if share else [])]
        words += ["ADDR", f"{member.password}@{member.address}", "MASTER"]
    return [str(word).encode() for word in words]
