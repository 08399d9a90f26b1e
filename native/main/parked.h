/* Clients that wait for a job's end. Their call is made again when Lua says that the job is
 * settled, and once a second for what Lua cannot tell: a drop, a move of the slot, a failover. */
#pragma once

#include "main/tubes.h"

void parked_begin(RedisModuleCtx *ctx, RedisModuleString *tube, const Call *call, ParkPlan plan);
void parked_wake(uint64_t id);

size_t parked_clients(void);
void parked_start(void);
