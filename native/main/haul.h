/* Jobs that were reserved for one waiter, from any number of tubes, as bytes that can be kept or
 * sent to the waiter's shard. */
#pragma once

#include "main/answer.h"

/* Adds the jobs of an answer, and returns how many they are. */
size_t haul_add(Buffer *haul, Bytes tube, const Answer *answer);
void haul_reply(RedisModuleCtx *ctx, Bytes haul);
uint64_t haul_shortest_ttr(Bytes haul);
/* Makes the jobs ready again, as if they had never been reserved. Takes the buffer. */
void haul_return(int db, Buffer haul);
