"""The module's own keys."""

from typing import Any

from pyctl.admin.models import Key, KeyValue, Page
from pyctl.admin.reading import PATIENCE, cursor_of
from pyctl.client.sync import Client
from pyctl.core.codec import options, pairs


def page(client: Client, match: str | None, after: str | None, count: int) -> Page[Key]:
    keys: list[Key] = []
    while True:
        words = options(MATCH=match, AFTER=after, COUNT=count - len(keys))
        cursor, records = client.command("KEYS", None, *words, patience=PATIENCE)
        keys += (_key(dict(pairs(record))) for record in records)
        after = cursor_of(cursor)
        if after is None or len(keys) >= count:
            return Page(keys, after)


def value(client: Client, key: str | bytes, after: str | None, count: int) -> KeyValue:
    fields = dict(pairs(client.command("KEY", None, key, *options(AFTER=after, COUNT=count))))
    items = [tuple(item) if isinstance(item, list) else (item,) for item in fields["items"]]
    return KeyValue(_key(fields), items, cursor_of(fields["next"]))


def _key(fields: dict[str, Any]) -> Key:
    shard = fields["shard"].decode() if fields["shard"] else None
    return Key(fields["key"], fields["type"].decode(), fields["size"], fields["ttl-ms"], shard)
