#include "base/numbering.h"

#include <string.h>

uint64_t *numbering_next(Numbering *table, const ShardId *shard, const ShardId *run) {
    NumberingEntry *entries = table->entries;
    size_t at = 0;
    while (at < table->count &&
           !(shard_id_equal(&entries[at].run, run) && shard_id_equal(&entries[at].shard, shard)))
        at++;

    NumberingEntry entry = {*shard, *run, 0};
    if (at < table->count)
        entry = entries[at];
    else if (table->count < NUMBERING_CAPACITY)
        table->count++;
    else
        at--;
    memmove(entries + 1, entries, at * sizeof entry);
    entries[0] = entry;
    return &entries[0].next;
}
