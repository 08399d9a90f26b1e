/* One shard's answers to the commands that span all shards. */
#pragma once

#include "main/shards.h"

#define SLOTS_MOVING "TRYAGAIN slots are moving between shards, so totals would not be exact"

typedef enum {
    /* The slots that this shard answers for, as a SlotSet, then their tubes as rows. */
    CENSUS_OWNED = 'o',
    /* The same, but with every tube that is stored here. */
    CENSUS_STORED = 's',
    /* The name of the tube that holds a job, or nothing. */
    CENSUS_FIND = 'f',
} CensusKind;

typedef struct {
    CensusKind kind;
    int db;
    uint64_t job;
} Question;

/* `shard` is NULL for this server. */
void census_ask(RedisModuleCtx *ctx, const ShardId *shard, Question question,
                ResponseHandler *handler, void *data);
void census_start(void);
