/* What Redis Cluster says at this instant. */
#pragma once

#include "base/topology.h"
#include "main/redis_api.h"
#include "main/slot_set.h"

typedef struct {
    SlotSet slots;
    uint64_t epoch;
    bool is_moving; /* Whether a slot is on its way to or from this server. */
} Claim;

/* Returns NULL outside cluster mode, or if CLUSTER NODES cannot be read. */
Topology *cluster_topology(RedisModuleCtx *ctx);

Claim cluster_own_claim(RedisModuleCtx *ctx);

/* The other primaries that are not known to have failed, as ShardId values. */
Buffer cluster_other_primaries(RedisModuleCtx *ctx);
