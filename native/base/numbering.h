/* The next message number for each run of each shard. When the table is full, the run that has
 * been quiet the longest is forgotten. */
#pragma once

#include "base/shard_id.h"

enum { NUMBERING_CAPACITY = 4096 };

typedef struct {
    ShardId shard;
    ShardId run;
    uint64_t next;
} NumberingEntry;

/* A zeroed Numbering is empty. */
typedef struct {
    size_t count;
    NumberingEntry entries[NUMBERING_CAPACITY]; /* Most recently used first. */
} Numbering;

/* The counter, which starts at 0. The pointer holds until the next call. */
uint64_t *numbering_next(Numbering *table, const ShardId *shard, const ShardId *run);
