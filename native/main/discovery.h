/* The topology according to Redis Cluster. */
#pragma once

#include "base/topology.h"
#include "main/redis_api.h"

/* Returns NULL outside cluster mode, or if CLUSTER NODES cannot be read. */
Topology *discovery_read(RedisModuleCtx *ctx);
